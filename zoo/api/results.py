"""What a fit, a search or a comparison returns, and `load`, which opens that again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from datamodules import GraphDataModule
from datamodules.errors import require
from zoo.core import checkpoint_format
from zoo.core.method import Method
from zoo.predict import frames
from zoo.predict.ensemble import configs_of
from zoo.predict.options import PredictOptions
from zoo.records.folder import RunFolder, with_moved_inputs
from zoo.records.ranking import RESULT_COLUMNS, Ranking
from zoo.report import figures, pages
from zoo.report.stored_run import StoredRun
from zoo.runs.building import build
from zoo.runs.config import Purpose, RunConfig
from zoo.runs.fitting import evaluate
from zoo.runs.launching import on_devices
from zoo.runs.parsing import find_class
from zoo.runs.process import library_call
from zoo.runs.resolving import layers, resolve
from zoo.runs.settings import Settings, from_keywords, leaves
from zoo.studies.compare import read_ranking
from zoo.studies.folder import read_plan


class Run:
    """A fitted model, with the files of its fit. `zoo.fit`, `zoo.tune` and `zoo.load` return one.

    The methods that take `data` use the fitted data by default. New data is encoded as that was,
    so it needs no target and none of the column options. It may be:

    - a datamodule, such as `GraphFiles(nodes=new_nodes, edges=new_edges)`;
    - a DataFrame or a path, in place of the main table: the nodes, molecules or documents;
    - a networkx graph, or PyG data.

    They also take the command's other settings, under the names that `zoo.fit` has for them:
    `allow_drift`, `data_options`, `model_options` and `trainer_options`.

    Attributes:
        checkpoint: The file of the weights.
        folder: The folder that holds it.
    """

    def __init__(
        self, path: str | Path, trust: bool = False, config: RunConfig | None = None
    ) -> None:
        require(isinstance(path, str | PathLike), f"{path!r:.60} is not the path of a run.")
        path = checkpoint_format.locate(path).absolute()
        self.checkpoint = RunFolder(path).best if path.is_dir() else path
        self.folder = self.checkpoint.parent
        self._trust = trust
        self._settings: Settings = [("ckpt_path", str(self.checkpoint)), ("trust", trust)]
        if config is not None:  # no file can hold a notebook's classes, or its objects
            self._settings += [("model", config.model.kind), ("data", config.data.kind)]
            lost = config.left_out_of(self.config)
            given = ((f"data.{name}", value) for name, value in config.data.options.items())
            self._settings += [(key, value) for key, value in given if key in lost]

    @property
    def _stored(self) -> StoredRun:
        of_this_fit = self.checkpoint.name in ("best.ckpt", "last.ckpt")
        return StoredRun(self.folder if of_this_fit else self.checkpoint)

    @property
    def result(self) -> dict[str, Any]:
        """`result.json`: `metric`, `val`, `test` and more. Empty for a checkpoint on its own."""
        return self._stored.result

    @property
    def history(self) -> pd.DataFrame:
        """`metrics.csv`: a row for each `epoch`. Empty for a checkpoint on its own."""
        return self._stored.history

    @property
    def config(self) -> dict[str, Any]:
        """`config.yaml`, or else the checkpoint's copy of it."""
        stored = self._stored.config or checkpoint_format.load(self.checkpoint)["zoo"].get("config")
        return with_moved_inputs(stored or {}, self.folder)

    @cached_property
    def model(self) -> Method:
        """The model with the checkpoint's weights, on the CPU and in evaluation mode."""
        with library_call():
            stored, own, _ = layers(self._settings, "predict")  # refuses an untrusted class
            kind: Any = find_class("model", leaves([*stored, *own])["model"])
            return kind.load_from_checkpoint(self.checkpoint, "cpu", trust=self._trust).eval()

    @cached_property
    def data(self) -> GraphDataModule:
        """The fitted data, with the fit's encoding and split."""
        with library_call():
            return build(resolve(self._settings, "test")).data

    def predict(
        self,
        data: Any = None,
        *,
        pairs: str | Path | pd.DataFrame | None = None,
        coverage: float | None = None,
        links_top: int | None = None,
        ensemble: Sequence["Run | str | Path"] = (),
        **settings: Any,
    ) -> pd.DataFrame:
        """Return the table that `predict --output` writes.

        Args:
            data: What to predict for.
            pairs: For a link model, a table of the `source,target` pairs to score.
            coverage: Add intervals or label sets that hold the truth so often, such as 0.9.
            links_top: For a link model without `pairs`, the new links to list per node; 10 by
                default.
            ensemble: Further runs. The table then has the mean of all, and its `spread`.
            **settings: Such as `allow_drift=True`.

        Returns:
            A row for each item, in input order: `id`, `prediction` and, for classes,
            `prob_<class>`. For links: `source`, `target`, `prediction`, `prob_link` and `score`.
            It has the index of your DataFrame of items or pairs. Ids and classes have the types
            that they had, except that objects such as tuples come back as text.
        """
        require(isinstance(ensemble, list | tuple), "ensemble must be a list of runs.")
        options = PredictOptions(pairs=pairs, coverage=coverage, links_top=links_top)
        return self._table("output", data, options, settings, *ensemble)

    def embeddings(self, data: Any = None, **settings: Any) -> pd.DataFrame:
        """Return each item's `id` and `embedding_0`, `embedding_1` and so on, in input order."""
        return self._table("embeddings", data, PredictOptions(), settings)

    def patterns(self, data: Any = None, *, top: int = 9, **settings: Any) -> pd.DataFrame:
        """Return the `top` walks that GPM attends to most, for each item."""
        return self._table("patterns", data, PredictOptions(patterns_top=top), settings)

    def learned_graph(self, data: Any = None, *, top: int = 20, **settings: Any) -> pd.DataFrame:
        """Return the weighted edges of the graph that IDGL has learned, `top` for each node."""
        return self._table("learned_graph", data, PredictOptions(learned_graph_top=top), settings)

    def validate(self, data: Any = None, **settings: Any) -> dict[str, Any]:
        """Score the validation split. Returns a dict like `result`."""
        return self._score("validate", data, settings)

    def test(self, data: Any = None, **settings: Any) -> dict[str, Any]:
        """Score the validation and the test split. Returns a dict like `result`.

        To test on every labelled row that is new, add `data_options={"split": "0/0/100"}`.
        """
        return self._score("test", data, settings)

    def figures(self) -> dict[str, Figure]:
        """Return the report's charts: `score`, `loss`, `loss_terms` and `residuals/<target>`."""
        return figures.of_run(self._stored)

    def _with(self, data: Any, settings: dict[str, Any]) -> Settings:
        new = frames.in_place_of_main_table(data, self.checkpoint) if frames.is_bare(data) else []
        given = from_keywords(
            data=None if new else data, besides=PredictOptions.declared, **settings
        )
        return [*self._settings, *new, *given]

    def _table(
        self, name: str, data: Any, options: PredictOptions, settings: Any, *others: Any
    ) -> Any:
        with library_call():
            runs = [self, *(one if isinstance(one, Run) else Run(one) for one in others)]
            configs = configs_of([(run.checkpoint, run._with(data, settings)) for run in runs])
            return on_devices(configs[0], frames.predict_frame, configs, name, options)

    def _score(self, purpose: Purpose, data: Any, settings: dict[str, Any]) -> Any:
        with library_call():
            config = resolve(self._with(data, settings), purpose)
            return on_devices(config, lambda: evaluate(build(config)))

    def __repr__(self) -> str:
        if not (result := self.result):
            return f"Run({self.checkpoint})"
        parts = (part for part in ("val", "test") if result[part] is not None)
        scores = "".join(f"{part} {result['metric']} {result[part]:.4g}, " for part in parts)
        return f"Run({result['model']}, {scores}{self.folder})"

    def _repr_html_(self) -> str:
        return pages.run_html(self._stored, repr(self))


class Comparison:
    """Models that ran on the same splits, ranked on validation.

    `zoo.compare` returns one, and `zoo.load` opens a stored one. In a notebook, it displays as a
    table with its figures.

    Attributes:
        folder: Holds `results.csv`, `report.html` and each run's folder.
        metric: The score that ranks the models.
        verdict: Says which model leads, and whether by more than noise.
        best: The name of the model that ranks first. `runs[best]` are its runs.
    """

    def __init__(self, ranking: Ranking, trust: bool, configs: Mapping[str, RunConfig]) -> None:
        self.folder, self.metric = ranking.folder.absolute(), ranking.metric
        self._ranking = replace(ranking, folder=self.folder)
        self._trust, self._configs = trust, configs
        self.verdict, self.best = self._ranking.verdict(), self._ranking.standings[0].model

    @property
    def table(self) -> pd.DataFrame:
        """A row for each model, best first.

        `val` and `test` are means, and `val_std` and `test_std` sample deviations. `seconds` is
        the mean of the runs, and `peak_memory_mb` their largest. `runs` finished and `failed` did
        not. `p_value` is of the paired difference from the leader, which `note` puts in words.
        """
        numbers = ["val", "val_std", "test", "test_std", "seconds", "peak_memory_mb", "p_value"]
        rows = []
        for one in self._ranking.standings:
            scores = (*(one.val or (None, None)), *(one.test or (None, None)))
            costs = (one.seconds, one.peak_memory_mb, one.p_value)
            rows.append((one.model, *scores, *costs, len(one.finished), one.failed, one.note))
        table = pd.DataFrame(rows, columns=["model", *numbers, "runs", "failed", "note"])
        return table.astype(dict.fromkeys(numbers, float))

    @property
    def results(self) -> pd.DataFrame:
        """A row for each run, as in `results.csv`."""
        table = pd.DataFrame([run.row() for run in self._ranking.runs], columns=RESULT_COLUMNS)
        numbers = dict.fromkeys(("val", "test", "seconds", "peak_memory_mb"), "float")
        return table.astype(numbers | {"epochs": "Int64"})

    @cached_property
    def runs(self) -> dict[str, list[Run]]:
        """The finished runs of each model, best model first."""
        runs: dict[str, list[Run]] = {}
        for one in self._ranking.standings:
            config, folders = self._configs.get(one.model), (run.folder for run in one.finished)
            runs[one.model] = [Run(self.folder / f, self._trust, config) for f in folders]
        return runs

    def figures(self) -> dict[str, Figure]:
        """Return the report's charts: `score_against_time`, and `curves/MODEL` for each model."""
        return figures.of_comparison(self._ranking)

    def __repr__(self) -> str:
        return self._ranking.as_text()

    def _repr_html_(self) -> str:
        return pages.comparison_html(self._ranking)


def load(path: str | Path, *, trust: bool = False) -> Run | Comparison:
    """Open what a fit, a search or a comparison has stored, from Python or by a command.

    Args:
        path: A run's folder or checkpoint, the folder of `tune` or of `compare`, or
            `agentgfm-v2`. A folder may have been moved or copied.
        trust: Import whichever classes the checkpoint names. That runs their code.

    Returns:
        A `Run` or, for the folder of `compare`, a `Comparison`.

    Raises:
        UsageError: If there is no whole checkpoint, or it names a class that needs `trust`.
    """
    with library_call():
        run = Run(path, trust=trust)
        if read_plan(folder := Path(path).expanduser(), "compare"):
            return Comparison(read_ranking(folder), trust, {})
        run.model  # noqa: B018 (what cannot be opened is refused now)
        return run
