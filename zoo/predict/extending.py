"""`predict --extend`: join new nodes and edges to the graph that a model was fitted on."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules import GraphFiles
from datamodules.errors import UsageError, require
from datamodules.files.graphs.extending import FittedTables
from datamodules.files.graphs.input_tables import open_tables
from datamodules.files.tables.table import text_cells
from datamodules.spec import events_of
from zoo.core import checkpoint_format
from zoo.core.fitted_data import had_easy_negatives
from zoo.predict.options import PredictOptions
from zoo.runs.building import Built
from zoo.runs.settings import Settings

_TABLES = ("nodes", "edges", "path")
_SIDES = ("source_nodes", "target_nodes")
OPTIONS = ("extend", *(f"fitted_{name}" for name in _TABLES))
_READING = ("text_encoding", "id_column", "source_column", "target_column", "weight_column")


def part(settings: Settings, options: PredictOptions) -> tuple[Settings, GraphFiles | None]:
    """Return the settings of the fitted graph and, under `extend`, the new tables."""
    moved = {name: at for name in _TABLES if (at := getattr(options, f"fitted_{name}")) is not None}
    if not options.extend:
        for name in moved:
            raise UsageError(f"--fitted_{name} needs --extend true.")
        return settings, None
    for key, value in settings:
        given = (
            value.given_arguments
            if isinstance(value, GraphFiles)
            else {key.removeprefix("data."): value}
        )
        for name in (name for name in _SIDES if given.get(name) is not None):
            raise UsageError(
                f"--extend joins no rows to {name}. Leave it out, and give the whole grown tables."
            )
    rest: Settings = []
    new: dict[str, Any] = {}
    for key, value in settings:
        if key == "data" and isinstance(value, GraphFiles):
            rest += [(key, type(value)), *(("data." + k, v) for k, v in _others(value).items())]
            new |= {k: v for k, v in value.given_arguments.items() if k in (*_TABLES, *_READING)}
        elif key.startswith("data.") and key.removeprefix("data.") in (*_TABLES, *_READING):
            new[key.removeprefix("data.")] = (
                None if isinstance(value, str) and value == "null" else value
            )
        else:
            rest.append((key, value))
    require(
        any(new.get(name) is not None for name in _TABLES),
        "--extend needs tables of new rows. Give them as --data.nodes and --data.edges.",
    )
    return [*rest, *((f"data.{name}", at) for name, at in moved.items())], GraphFiles(**new)


def _others(data: GraphFiles) -> dict[str, Any]:
    """The options that hold for the joined graph. The fit has settled the columns' roles."""
    names = ("unknown_nodes", "allow_drift", "batch_size", "num_parts", "num_neighbors")
    return {name: value for name, value in data.given_arguments.items() if name in names}


class FittedGraph:
    """The graph of a fit, read and checked once, to which new rows can be joined many times."""

    def __init__(self, built: Built) -> None:
        data, spec = built.data, built.model.spec
        require(
            not checkpoint_format.is_pretrained(built.config.checkpoint or {}),
            "--extend needs a fitted graph, and a pretrained encoder has none. Give all the nodes.",
        )
        require(
            not spec["collection"],
            "--extend is for one graph. This model takes each of many graphs on its own, so give "
            "the new ones without it.",
        )
        if not isinstance(data, GraphFiles):
            raise UsageError(
                f"--extend joins tables, and this model was fitted on {data}. Fit it on "
                "GraphFiles, or give the whole graph, with its new nodes, without --extend."
            )
        self._built, self._data = built, data
        for name, path in data.input_files().items():
            _require_in_place(name, path)
        try:
            tables = open_tables(data.tables, data.options.text_encoding)
            fitted = data.reading(tables)
            fitted.allow_drift = True  # a change is reported as one, below
            changed = [] if had_easy_negatives(fitted) else fitted.changes_since_fit()
            self._tables = FittedTables(tables, data.options, spec)
            # Only the graph knows the nodes of each kind's own table.
            self._known = text_cells(fitted.cleaned_graph.ids) if events_of(spec) else None
        except UsageError as error:
            raise UsageError(f"The graph of the fit can no longer be read. {error}") from None
        files = " and ".join(str(table) for table in data.input_files().values())
        self._change = changed and (
            f"The graph in {files or 'these tables'} has changed since the fit: it differs in its "
            f"{' and '.join(changed)}. Put it back as it was, or fit again."
        )

    def joined(self, new: GraphFiles, allow_drift: bool = False) -> Built:
        """Return the model with the data in which the `new` rows follow the fitted ones."""
        tables = open_tables(new.tables, new.options.text_encoding)
        joined, known, drift = self._tables.join(tables, new.options)
        data = self._data.reading(joined, known if self._known is None else self._known, drift)
        data.allow_drift = data.allow_drift or allow_drift
        data.refuse_drift(self._change or "")
        return replace(self._built, data=data)


def _require_in_place(name: str, path: Path) -> None:
    remedy = f", or say where it is now with --fitted_{name}" if name in _TABLES else ""
    require(
        path.exists(),
        f"--extend needs the graph of the fit, but {path} has been moved or deleted. Put it "
        f"back{remedy}.",
    )
