"""What a comparison returns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from zoo.api.run import Run
from zoo.records.ranking import Ranking
from zoo.report import figures, pages
from zoo.runs.config import RunConfig


class Comparison:
    """Models that ran on the same splits, ranked on validation.

    `zoo.compare` returns one, and `zoo.load` opens a stored one. In a notebook, it displays as a
    table with its figures.

    Attributes:
        folder: Holds `results.csv`, `report.html`, `table.tex`, `table.md` and each run's folder.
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
        Each option of a grid has a column too.
        """
        numbers = ["val", "val_std", "test", "test_std", "seconds", "peak_memory_mb", "p_value"]
        rows = []
        for one in self._ranking.standings:
            scores = (*(one.val or (None, None)), *(one.test or (None, None)))
            costs = (one.seconds, one.peak_memory_mb, one.p_value)
            rows.append((one.model, *scores, *costs, len(one.finished), one.failed, one.note))
        table = pd.DataFrame(rows, columns=["model", *numbers, "runs", "failed", "note"])
        varied = pd.DataFrame(map(self._ranking.setting_of, table.model), table.index)
        return table.astype(dict.fromkeys(numbers, float)).join(varied)

    @property
    def results(self) -> pd.DataFrame:
        """A row for each run, as in `results.csv`."""
        table = pd.DataFrame(self._ranking.results())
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


class Comparisons(Mapping[str, Comparison]):
    """A `Comparison` for each data set, by name. `zoo.compare` returns it if given `datasets`.

    Attributes:
        folder: Holds `table.tex`, `table.md` and `results.csv` of all, and each one's folder.
    """

    def __init__(self, folder: Path, comparisons: Mapping[str, Comparison]) -> None:
        self.folder, self._each = folder.absolute(), dict(comparisons)

    def __getitem__(self, name: str) -> Comparison:
        return self._each[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._each)

    def __len__(self) -> int:
        return len(self._each)

    @property
    def table(self) -> pd.DataFrame:
        """The rows of each one's `table`, behind a column `data`."""
        return _stacked({name: one.table for name, one in self.items()})

    @property
    def results(self) -> pd.DataFrame:
        """The same for their `results`."""
        return _stacked({name: one.results for name, one in self.items()})

    def __repr__(self) -> str:
        return "\n\n".join(f"{name}\n{one!r}" for name, one in self.items())


def _stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["data"]).reset_index("data").reset_index(drop=True)
