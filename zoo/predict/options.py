"""What can be asked of a prediction, and what the data options of its fit were."""

from pathlib import Path
from typing import Any

import pandas as pd

from datamodules.options import Options, option
from zoo.runs import stored_config
from zoo.runs.config import Checkpoint

TABLES = ("output", "embeddings", "learned_graph", "patterns", "explain")
"""The tables that a prediction can give, by the names of their flags."""
TOPS = {"links_top": 10, "learned_graph_top": 20, "patterns_top": 9, "explain_top": 10}


class PredictOptions(Options):
    """The options that `predict` has both in Python and on the command line."""

    extend: bool = False
    """Join the given nodes and edges to the graph of the fit, and predict for the new nodes."""
    fitted_nodes: str | Path | pd.DataFrame | None = option(None, cli_type=str | None)
    """With `extend`, where the fit's table of nodes is now, if it has moved."""
    fitted_edges: str | Path | pd.DataFrame | None = option(None, cli_type=str | None)
    """The same for its table of edges."""
    fitted_path: str | Path | None = option(None, cli_type=str | None)
    """The same for its graph file or folder."""
    pairs: str | Path | pd.DataFrame | None = option(None, cli_type=str | None)
    """A table of the `source,target` pairs to score. Without it, a link model lists each node's
    best new links."""
    coverage: float | None = None
    """Add intervals or label sets that hold the truth so often, such as 0.9."""
    links_top: int | None = option(None, at_least=1)
    """New links to list per node; 10 by default."""
    learned_graph_top: int | None = option(None, at_least=1)
    """Learned edges to list per node; 20 by default."""
    patterns_top: int | None = option(None, at_least=1)
    """Walks to list per item; 9 by default."""
    items: list[str] | None = option(None)
    """The ids whose predictions to explain. By default, ten of the surest are chosen."""
    explain_top: int | None = option(None, at_least=1)
    """Reasons of each kind to list per item; 10 by default."""

    def top(self, name: str) -> int:
        """Return one of the `TOPS`. As an option it stays None, so that an idle one is noticed."""
        return getattr(self, name) or TOPS[name]


def fitted_options(checkpoint: Checkpoint | None) -> dict[str, Any]:
    """Return the fit's data options. A plain `Trainer`'s checkpoint has none."""
    config = {} if checkpoint is None else stored_config.read(checkpoint, ["data"])
    return stored_config.options_in(config, "data")


def fitted_files(checkpoint: Checkpoint | None) -> list[Path]:
    values = fitted_options(checkpoint).values()
    paths = (Path(value) for value in values if isinstance(value, str))
    return [path for path in paths if path.is_absolute()]
