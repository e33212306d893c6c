"""The data that a checkpoint was fitted on, and what a Python user may put in its place."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from datamodules import GraphFiles
from datamodules.files.formats import networks
from datamodules.files.tables import opening
from zoo.runs import stored_config
from zoo.runs.config import Checkpoint, RunConfig
from zoo.runs.settings import Settings


def fitted_options(checkpoint: Checkpoint | None) -> dict[str, Any]:
    """Return the fit's data options. A plain `Trainer`'s checkpoint has none."""
    config = {} if checkpoint is None else stored_config.read(checkpoint, ["data"])
    return stored_config.options_in(config, "data")


def fitted_files(config: RunConfig) -> list[Path]:
    values = fitted_options(config.start).values()
    paths = (Path(value) for value in values if isinstance(value, str))
    return [path for path in paths if path.is_absolute()]


def is_bare(data: Any) -> bool:
    """Whether it is a table, a file or a networkx graph, which does not say what reads it."""
    return isinstance(data, str | os.PathLike | pd.DataFrame | pd.Series | networks.NetworkX)


def in_place_of_main_table(data: Any, fitted: Mapping[str, Any]) -> Settings:
    """Return the settings under which bare `data` replaces the `fitted` options' main input."""
    if "path" in fitted and "nodes" not in fitted:  # molecules or documents
        return [("data.path", data)]
    if _is_whole_graph(data):
        name = "path"
    elif _is_whole_graph(fitted.get("path")):
        name = "nodes"
    else:
        name = next(filter(fitted.get, ("nodes", "path", "edges")), "nodes")
    source: Settings = [] if "nodes" in fitted else [("data", GraphFiles)]
    return [*source, (f"data.{name}", data)]


def _is_whole_graph(data: Any) -> bool:
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        return path.is_dir() or opening.suffix(path) in networks.FORMATS
    return isinstance(data, networks.NetworkX)
