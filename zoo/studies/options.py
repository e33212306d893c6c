"""The options of `compare` and `tune`, beside those of `fit`."""

from pathlib import Path
from typing import Any

from datamodules.errors import require
from datamodules.options import Options, option

_COUNT: dict[str, Any] = {"at_least": 1, "at_most": 10_000}


class StudyOptions(Options):
    jobs: int = option(
        1, "Runs at once. They share the CPU's threads or the one GPU, and so run slower.", **_COUNT
    )
    search_space: dict[str, Any] | str | Path | None = option(
        None,
        "Changes the method's own space option by option: a YAML file, or YAML in braces.",
        cli_type=str | None,
    )


class TuneOptions(StudyOptions):
    trials: int = option(30, "Settings to try in all, pruned and failed ones included.", **_COUNT)


class CompareOptions(StudyOptions):
    models: list[str | type] = option(
        [], "Names or class paths. By default, all that fit the task.", cli_type=list[str]
    )
    recipes: list[str | Path] = option(
        [], "Config files of fit. They must agree on the labels and the split.", cli_type=list[str]
    )
    seeds: int = option(5, "Runs of each model on each split, from seed 0 or yours.", **_COUNT)
    splits: list[int | str | Path] = option(
        [], "Values of --data.split, or all for every standard split.", cli_type=list[str]
    )
    trials: int | None = option(None, "Tune each model first, with so many trials.", **_COUNT)

    def check(self) -> None:
        require(self.trials or not self.search_space, "--search_space needs --trials.")
