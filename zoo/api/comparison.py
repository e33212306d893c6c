"""The outcome of `compare`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from zoo.api.run import Run
from zoo.records.ranking import RESULT_COLUMNS, Ranking
from zoo.report import comparison_figures, comparison_html
from zoo.runs.config import RunConfig
from zoo.studies.compare import read_ranking
from zoo.studies.folder import read_plan


class Comparison:
    """Models that ran on the same splits, ranked on validation.

    `zoo.compare` returns one, and `zoo.load` opens a stored one. In a notebook, it displays as a
    table with its figures.

    Attributes:
        folder: Holds `results.csv`, `report.html` and each run's folder.
        metric: The score that ranks the models.
        verdict: Says which model leads, and whether by more than noise.
    """

    def __init__(
        self, ranking: Ranking, trust: bool = False, configs: Mapping[str, RunConfig] | None = None
    ) -> None:
        self.folder, self.metric = ranking.folder.absolute(), ranking.metric
        self.verdict, self._ranking = ranking.verdict(), replace(ranking, folder=self.folder)
        self._trust, self._configs = trust, configs or {}

    @staticmethod
    def is_stored(folder: str | Path) -> bool:
        """Whether a comparison has been started in this folder."""
        return read_plan(Path(folder).expanduser(), "compare") is not None

    @classmethod
    def load(cls, folder: str | Path, *, trust: bool = False) -> "Comparison":
        """Open a stored comparison. With `trust`, its runs may import whichever class they name."""
        return cls(read_ranking(Path(folder).expanduser()), trust)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each model, best first.

        `val` and `test` are means, and `val_std` and `test_std` sample deviations. `seconds` is
        the mean of the runs, and `peak_memory_mb` their largest. `runs` finished and `failed` did
        not. `p_value` is of the paired difference from the leader, which `note` puts in words.
        """
        figures = ["val", "val_std", "test", "test_std", "seconds", "peak_memory_mb", "p_value"]
        rows = []
        for one in self._ranking.standings():
            failed = sum(bool(run.error) for run in one.runs)
            scores = (*(one.val or (None, None)), *(one.test or (None, None)))
            costs = (one.seconds, one.peak_memory_mb, one.p_value)
            rows.append((one.model, *scores, *costs, len(one.runs) - failed, failed, one.note))
        table = pd.DataFrame(rows, columns=["model", *figures, "runs", "failed", "note"])
        return table.astype(dict.fromkeys(figures, float))

    @property
    def results(self) -> pd.DataFrame:
        """A row for each run, as in `results.csv`."""
        table = pd.DataFrame([run.row() for run in self._ranking.runs], columns=RESULT_COLUMNS)
        figures = dict.fromkeys(("val", "test", "seconds", "peak_memory_mb"), "float")
        return table.astype(figures | {"epochs": "Int64"})

    @cached_property
    def runs(self) -> dict[str, list[Run]]:
        """The finished runs of each model, best model first."""
        return {
            one.model: [
                Run(
                    self.folder / run.folder, trust=self._trust, config=self._configs.get(one.model)
                )
                for run in one.runs
                if not run.error
            ]
            for one in self._ranking.standings()
        }

    @property
    def best(self) -> str:
        """The name of the model that ranks first. `runs[best]` are its runs."""
        return self._ranking.standings()[0].model

    def figures(self) -> dict[str, Figure]:
        """Return the report's charts: `score_against_time`, and `curves/MODEL` for each model."""
        return dict(comparison_figures(self._ranking))

    def __repr__(self) -> str:
        return self._ranking.as_text()

    def _repr_html_(self) -> str:
        return comparison_html(self._ranking)
