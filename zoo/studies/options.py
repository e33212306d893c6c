"""The options of `compare` and `tune`, beside those of `fit`."""

from pathlib import Path
from typing import Any

from datamodules.errors import require
from datamodules.options import Options, option

_COUNT: dict[str, Any] = {"at_least": 1, "at_most": 10_000}


class StudyOptions(Options):
    jobs: int = option(1, **_COUNT)
    """Runs at once. They share the CPU's threads or the one GPU, and so run slower."""
    search_space: dict[str, Any] | str | Path | None = option(None, cli_type=str | None)
    """Changes the method's own space option by option: a YAML file, or YAML in braces."""


class TuneOptions(StudyOptions):
    trials: int = option(30, **_COUNT)
    """Settings to try in all, pruned and failed ones included."""


class CompareOptions(StudyOptions):
    models: list[str | type] = option([], cli_type=list[str])
    """Names or class paths. By default, all that fit the task."""
    recipes: list[str | Path] = option([], cli_type=list[str])
    """Config files of fit. They must agree on the labels and the split."""
    seeds: int = option(5, **_COUNT)
    """Runs of each model on each split, from seed 0 or yours."""
    splits: list[int | str | Path] = option([], cli_type=list[str])
    """Values of --data.split, or all for every standard split."""
    trials: int | None = option(None, **_COUNT)
    """Tune each model first, with so many trials."""

    def check(self) -> None:
        require(self.trials or not self.search_space, "--search_space needs --trials.")
