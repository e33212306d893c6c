"""The options of `compare`, `tune` and `auto`, beside those of `fit`."""

from pathlib import Path
from typing import Any

from datamodules.errors import require
from datamodules.options import Options, option

_COUNT: dict[str, Any] = {"at_least": 1, "at_most": 10_000}


class StudyOptions(Options):
    jobs: int | None = option(None, **_COUNT)
    """Runs at once. They share the CPU's threads or the one GPU, and so run slower. The default is
    1, and with a grid, folds or several data sets one for each core that the memory allows."""
    search_space: dict[str, Any] | str | Path | None = option(None, cli_type=str | None)
    """Changes the method's own space option by option: a YAML file, or YAML in braces."""


class TuneOptions(StudyOptions):
    trials: int = option(30, **_COUNT)
    """Settings to try in all, pruned and failed ones included."""


class AutoOptions(Options):
    minutes: float = option(5.0, above=0, at_most=100_000)
    """The time in all, from the start of the command to its report."""
    models: list[str | type] = option([], cli_type=list[str])
    """Built-in models or plug-ins, by name. By default, all that fit the task."""
    trials: int = option(100, **_COUNT)
    """End after so many fits, even if time is left."""
    jobs: int | None = option(None, **_COUNT)
    """Fits at once. The default is one for each core that the memory allows."""


class CompareOptions(StudyOptions):
    models: list[str | type] = option([], cli_type=list[str])
    """Names or class paths. By default, all that fit the task."""
    recipes: list[str | Path] = option([], cli_type=list[str])
    """Config files of fit. They must agree on the labels and the split."""
    seeds: int | None = option(None, **_COUNT)
    """Runs of each model on each split, from seed 0 or yours. The default is 5, or 1 with folds."""
    splits: list[int | str | Path] = option([], cli_type=list[str])
    """Values of --data.split, or all for every standard split."""
    trials: int | None = option(None, **_COUNT)
    """Tune each model first, with so many trials."""
    grid: dict[str, Any] | str | Path | None = option(None, cli_type=str | None)
    """Run each model with every combination of these values: YAML in braces, such as
    {model.num_layers: [1, 2], model.dropout: [0, 0.5]}, or a file."""
    datasets: list[Any] | dict[str, Any] = option([], cli_type=list[str])
    """Compare on each of these: benchmarks' names, or YAML files with a data section."""
    folds: int | None = option(None, at_least=3, at_most=10_000)
    """Cross-validate: each of so many folds tests once, while the next one validates."""

    def check(self) -> None:
        require(not (self.folds and self.splits), "Give --folds or --splits, not both.")
        require(self.trials or not self.search_space, "--search_space needs --trials.")
