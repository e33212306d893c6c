"""A fitted model, with the files of its fit."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, cast

import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor

from datamodules import GraphDataModule, GraphFiles
from datamodules.cache import read_only
from datamodules.errors import UsageError, require
from datamodules.files.tables import typed
from zoo.core import checkpoint_format
from zoo.core.method import Method
from zoo.core.options import predicts_for_molecules
from zoo.export.program import export
from zoo.predict import extending, frames
from zoo.predict.ensemble import configs_of
from zoo.predict.explaining.picture import Explanation
from zoo.predict.options import PredictOptions, fitted_files, fitted_options
from zoo.records.folder import RunFolder, with_moved_inputs
from zoo.report import figures, pages
from zoo.report.stored_run import StoredRun
from zoo.runs import diagnostics
from zoo.runs.building import Built, build
from zoo.runs.config import Checkpoint, Purpose, RunConfig
from zoo.runs.fitting import evaluate
from zoo.runs.launching import on_devices
from zoo.runs.parsing import find_class
from zoo.runs.process import follow_privacy, library_call
from zoo.runs.resolving import layers, resolve
from zoo.runs.settings import Settings, from_keywords, leaves

log = logging.getLogger(__name__)

_FEW_MOLECULES = 32


class Run:
    """A fitted model, with the files of its fit. `zoo.fit`, `zoo.tune` and `zoo.load` return one.

    The methods that take `data` use the fitted data by default. New data is encoded as that was,
    so it needs no target and none of the column options. It may be:

    - a datamodule, such as `GraphFiles(nodes=new_nodes, edges=new_edges)`;
    - a DataFrame or a path, in place of the main table: the nodes, molecules or documents;
    - a networkx graph, or PyG data;
    - a list of SMILES strings.

    They also take the command's other settings, under the names that `zoo.fit` has for them:
    `allow_drift`, `data_options`, `model_options` and `trainer_options`. Those that return a table
    take `extend` as `predict` does.

    Predictions read the weights and the fitted data once, however many follow, and write no file.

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
        self._ready: Method | None = None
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
    def _opened(self) -> Checkpoint:
        return cast(Checkpoint, layers(self._settings, "predict")[2])

    @cached_property
    def _predicting(self) -> Built:
        return self._built([])

    @cached_property
    def _fitted_graph(self) -> extending.FittedGraph:
        return extending.FittedGraph(self._predicting)

    def _built(self, given: Settings) -> Built:
        """Predictions have a model of their own, since a Trainer changes it."""
        built = build(resolve(self._with(given), "predict"), ready=self._ready)
        self._ready = built.model
        return built

    @cached_property
    def _classes(self) -> pd.Series | None:
        spec, files = self.model.spec, fitted_files(self._opened)
        return typed(spec["classes"], files, spec["targets"][0]) if spec["classes"] else None

    @cached_property
    def model(self) -> Method:
        """The model with the checkpoint's weights, on the CPU and in evaluation mode.

        Call it on PyG's `Data` or `Batch` for a tensor of predictions.
        """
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
        extend: bool = False,
        pairs: str | Path | pd.DataFrame | None = None,
        coverage: float | None = None,
        links_top: int | None = None,
        ensemble: Sequence["Run | str | Path"] = (),
        **settings: Any,
    ) -> pd.DataFrame:
        """Return the table that `predict --output` writes.

        Args:
            data: What to predict for.
            extend: Join the nodes and edges of `data` to the fitted graph, and predict for the new
                nodes. If its files have moved, add `fitted_nodes`, `fitted_edges` or `fitted_path`.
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
        if frames.is_smiles_list(data):
            plain = not (settings or ensemble or extend) and pairs is coverage is links_top is None
            if plain and len(data) <= _FEW_MOLECULES and predicts_for_molecules(self.model.spec):
                with suppress(UsageError):  # the reader reports and skips what does not parse
                    return frames.of_smiles(self.model, data, self._classes)
            table = pd.DataFrame({"smiles": data})
            given: Any = {"pairs": pairs, "coverage": coverage, "links_top": links_top}
            return self.predict(
                table, extend=extend, ensemble=ensemble, **given, **settings
            ).assign(id=data)
        options = PredictOptions(extend=extend, pairs=pairs, coverage=coverage, links_top=links_top)
        return self._table("output", data, options, settings, *ensemble)

    def explain(
        self, items: Any = None, data: Any = None, *, top: int = 10, **settings: Any
    ) -> Explanation:
        """Return what moved some predictions, as `predict --explain` writes it.

        Args:
            items: An id, or a list of them. For a link model, a pair `(source, target)`, a list or
                a DataFrame of pairs, or a node for its best new link. By default, ten of the surest
                predictions are chosen.
            data: The data that the items are in.
            top: The reasons of each kind to list for an item.
            **settings: Such as `extend=True`.

        Returns:
            A DataFrame with a row for each reason, the strongest first: `id`, `prediction`, `rank`,
            `kind`, `name`, `value` and `effect`. Its `figure()` draws them.
        """
        if frames.is_smiles_list(data):
            data = pd.DataFrame({"id": data, "smiles": data})
            settings["data_options"] = {"id_column": "id", **settings.get("data_options", {})}
        asked = frames.asked_for(items, self._opened.contents["hyper_parameters"]["spec"])
        return self._table("explain", data, PredictOptions(**asked, explain_top=top), settings)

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
        """Return matplotlib figures by name, each about as wide as a paper's column.

        They are the report's charts, `score`, `loss`, `loss_terms` and `residuals/<target>`, and
        the method's diagnostics, such as `graph/edges`, which are drawn for these very weights.
        """
        found = figures.of_run(self._stored) | diagnostics.courses(self.history)
        with library_call():
            if type(self.model).trace is Method.trace:
                return found
            try:
                data = self.data
            except (UsageError, OSError) as error:
                log.warning("The diagnostics are left out, as they need the data: %s", error)
                return found
            return found | diagnostics.of_model(self.model, data)

    def export(self, path: str | Path) -> dict[str, Tensor]:
        """Write the network as a `.pt2` program, which plain torch loads by `torch.export.load`.

        Returns:
            An example of the program's inputs, in their order. The file holds it too.

        Raises:
            UsageError: With the reason, if this model cannot be exported.
        """
        with library_call():
            follow_privacy([self.checkpoint])
            return export(self.model, Path(path).expanduser())

    def _settings_for(self, data: Any, settings: dict[str, Any]) -> Settings:
        new = frames.in_place_of_main_table(data, self._opened) if frames.is_bare(data) else []
        given = from_keywords(
            data=None if new else data, besides=PredictOptions.declared, **settings
        )
        return [*new, *given]

    def _with(self, given: Settings) -> Settings:
        return [*self._settings, ("ckpt_path", self._opened), *given]

    def _at_hand(self, given: Settings, new: GraphFiles | None) -> Built | None:
        """Return the model and its data from what has been read before, if the settings allow."""
        if new is not None:
            own = {key.removeprefix("data."): value for key, value in given}
            fitted = own.pop("data", GraphFiles) is GraphFiles and fitted_options(self._opened)
            if not fitted or own.keys() - {"allow_drift"}:
                return None
            return self._fitted_graph.joined(new, bool(own.get("allow_drift")))
        if any(key.partition(".")[0] not in ("data", "allow_drift") for key, _ in given):
            return None
        return self._built(given) if given else self._predicting

    def _table(
        self, name: str, data: Any, options: PredictOptions, settings: Any, *others: Any
    ) -> Any:
        with library_call(), read_only():
            own = {key: settings.pop(key) for key in extending.OPTIONS if key in settings}
            options = PredictOptions(**vars(options) | own)
            given, new = extending.part(self._settings_for(data, settings), options)
            if not others and (built := self._at_hand(given, new)):
                return frames.predict_frame([built.config], name, options, built, new)
            runs = [self, *(one if isinstance(one, Run) else Run(one) for one in others)]
            each = (extending.part(run._settings_for(data, settings), options)[0] for run in runs)
            configs = configs_of([(r._opened, r._with(g)) for r, g in zip(runs, each, strict=True)])
            return on_devices(configs[0], frames.predict_frame, configs, name, options, None, new)

    def _score(self, purpose: Purpose, data: Any, settings: dict[str, Any]) -> Any:
        with library_call():
            config = resolve(self._with(self._settings_for(data, settings)), purpose)
            return on_devices(config, lambda: evaluate(build(config)))

    def __repr__(self) -> str:
        if not (result := self.result):
            return f"Run({self.checkpoint})"
        parts = (part for part in ("val", "test") if result[part] is not None)
        scores = "".join(f"{part} {result['metric']} {result[part]:.4g}, " for part in parts)
        return f"Run({result['model']}, {scores}{self.folder})"

    def _repr_html_(self) -> str:
        return pages.run_html(self._stored, repr(self))
