"""The combinations of option values that an ablation runs."""

import json
import math
import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

from datamodules.errors import require
from zoo.runs.parsing import SECTIONS
from zoo.runs.resolving import check_key
from zoo.studies.space import read_space

MAX_COMBINATIONS = 1000
Combination = dict[str, Any]


def read_grid(given: Mapping[str, Any] | str | Path | None) -> dict[str, list[Any]]:
    """Return each key's values. A key without a section is an option of the model."""
    grid: dict[str, list[Any]] = {}
    for name, values in read_space(given, "--grid").items():
        key = name if name.partition(".")[0] in (*SECTIONS, "patience") else f"model.{name}"
        check_key(key)
        require(key not in grid, f"--grid names {key} twice.")
        require(key != "data.split", "To vary the split, give --splits or --folds, and not --grid.")
        require(key != "model", "To vary the model, give --models, and not --grid.")
        listed = isinstance(values, list | tuple) and len(values)
        require(listed, f"--grid must give {name} a list of values, as in {{{name}: [1, 2]}}.")
        grid[key] = list(values)
    count = math.prod(map(len, grid.values()))
    require(
        count <= MAX_COMBINATIONS,
        f"--grid has {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}. Use tune.",
    )
    return grid


def combinations(grid: Mapping[str, list[Any]]) -> list[Combination]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def spelt(combination: Combination) -> dict[str, str]:
    """Return the keys and the values as a table shows them."""
    return {
        key.removeprefix("model."): value if isinstance(value, str) else json.dumps(value)
        for key, value in combination.items()
    }


def suffix(combination: Combination) -> str:
    """Return what follows a model's name in that of its folder, such as `,num_layers=2`."""
    pairs = (f",{key}={value}" for key, value in spelt(combination).items())
    return "".join("," + re.sub(r"[^\w.+=-]+", "_", pair[1:]).strip("_") for pair in pairs)
