"""Put new nodes and edges below those that a model was fitted on, as if the files were joined."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from datamodules.errors import require
from datamodules.files.columns import vectors
from datamodules.files.columns.id_column import find_ids
from datamodules.files.columns.numbers import numbers
from datamodules.files.edges import spellings
from datamodules.files.edges.edge_table import EdgeTable, read_weights
from datamodules.files.edges.listed_pairs import is_inverted
from datamodules.files.graphs.features import KEYS, TableFeatures
from datamodules.files.graphs.input_tables import InputTables
from datamodules.files.graphs.joining import IDS, JoinedTables, edge_table
from datamodules.files.options import GraphOptions
from datamodules.files.tables import Table, matching
from datamodules.files.tables.stacked import stack
from datamodules.files.tables.table import Cells, as_text, key, text_cells
from datamodules.spec import Spec


class Extended(NamedTuple):
    """The joined `tables`, the ids of the nodes that were `known`, and the new rows' `drift`."""

    tables: InputTables
    known: Cells
    drift: list[str]


class FittedTables:
    """The tables of one fitted graph, to which new rows can be joined any number of times.

    Each file's numbers are read on their own, so the two may differ in format and decimal mark.
    Of the new rows, only what the model reads is taken, and never a node's label.
    """

    def __init__(self, tables: InputTables, options: GraphOptions, spec: Spec) -> None:
        self._options, self._encoding, self._targets = options, spec["encoding"], spec["targets"]
        joined = JoinedTables(tables, options, spec, spec["level"])
        self._ids, self._id_column = joined.ids, joined.id_column
        self._nodes, self._edges = None, None
        if tables.nodes is not None:  # without the rows that only the edges have added
            listed = np.arange(min(len(joined.nodes), len(tables.nodes)))
            if joined.id_column is not None:
                listed = np.flatnonzero(joined.nodes.lines)
            self._nodes = self._with_numbers(joined.nodes.take(listed), "nodes")
        if tables.edges is not None and joined.edges is not None:
            # Opened again, since an edge that was dropped may lead to a new node.
            self._edges = edges = edge_table(tables.edges, options, self._encoding)
            edges.settle(None if tables.nodes is None else joined.ids)
            table = self._with_numbers(edges.table, "edges")
            if tables.matrix_size is not None:  # its ends are rows, and the new ones are ids
                ends = map(joined.ids.take, joined.edge_index)
                table = _with_columns(table, dict(zip(edges.ends, ends, strict=True)))
            self._weight = self._weight_column(edges, options.weight_column)
            edges.table = _with_columns(table, _weights(table, self._weight, self._weight))

    def join(self, new: InputTables, options: GraphOptions) -> Extended:
        """Return the tables with the `new` rows, whose own `options` name their columns."""
        require(new.matrix_size is None, "New edges need ids. Give them as source,target rows.")
        nodes, edges = self._nodes, None if self._edges is None else self._edges.table
        ids, known, drift = self._ids, self._ids, list[str]()
        if new.nodes is not None and new.nodes.header:
            nodes, own = self._join_nodes(new.nodes, options, drift)
            ids, known = matching.chain(ids, own), ids.filter(matching.positions(ids, own) < 0)
        if new.edges is not None:
            edges = self._join_edges(new.edges, options, ids, drift)
        return Extended(InputTables(nodes, edges), known, drift)

    def _join_nodes(
        self, new: Table, options: GraphOptions, drift: list[str]
    ) -> tuple[Table, Cells]:
        old, name = self._nodes, self._id_column
        require(
            old is not None,
            "This model was fitted without --data.nodes, so a new node is one that an edge names. "
            "Give only --data.edges.",
        )
        assert old is not None
        new, own = self._with_ids(new, old, options.id_column)
        if own is None:
            require(
                name is None,
                f"{new.path} has no column of ids, like {name or 'the first'!r} in {old.path}. Add "
                "it, or name it with --data.id_column.",
            )
            ids = matching.row_numbers(len(old) + len(new)).slice(len(old))
            return stack(old, new, self._features(new, old, "nodes", drift)), ids
        if name is None:
            name = own
            old = _with_columns(old, {name: matching.row_numbers(len(old))})
        new.require_filled(own, "id")
        spellings.require_exact(new, own)
        new = matching.merge_repeats(new, new.cells(own), own)
        taken = matching.positions(ids := new.cells(own), old.cells(name))
        if len(clashes := np.flatnonzero(taken >= 0)):
            row, more = int(clashes[0]), len(clashes) - 1
            raise new.error(
                row,
                f"id {new.cell(own, row)!r} is already in the fitted graph "
                f"({old.where(taken[row])}){f', and so are {more:,} more' if more else ''}. Give "
                "only new nodes, each with an id of its own.",
            )
        return stack(old, new, self._features(new, old, "nodes", drift) | {name: ids}), ids

    def _with_ids(self, new: Table, old: Table, given: str | None) -> tuple[Table, str | None]:
        """Return the new nodes' table and its column of ids, which may be a DataFrame's index."""
        before, features = self._id_column, [e["name"] for e in self._encoding["columns"]]
        if given is None and before is None:
            name = new.find(*(name for name in IDS if old.find(name) is None))
        else:
            name = find_ids(new, given, [before, *IDS], [*features, *self._targets])
        if name is None and new.left_over is not None and self._edges is not None:
            index = as_text(new.left_over)
            if before == "" or (before is None and matching.positions(index, self._ids).max() < 0):
                return _with_columns(new, {"": index}), ""
        if name == new.header[0]:
            new = matching.drop_comments(new)
        return new, name

    def _join_edges(
        self, table: Table, options: GraphOptions, ids: Cells, drift: list[str]
    ) -> Table:
        require(
            self._edges is not None,
            "This model was fitted on a table without edges, and links each row to its nearest "
            "ones. Give only --data.nodes.",
        )
        assert self._edges is not None
        old, fitted = self._edges.table, None if self._edges.headless else self._edges.ends
        edges = edge_table(table, options, {"ends": fitted} if fitted else {})
        if not len(edges.table):
            return old
        is_open = self._nodes is None or self._edges.two_kinds  # both ends may well be new
        edges.settle(None if is_open else ids)
        edges.require_ends()
        new = edges.table
        cells = self._features(new, old, "edges", drift)
        cells |= dict(zip(self._edges.ends, map(new.cells, edges.ends), strict=True))
        if self._weight is not None:
            own = self._weight_column(edges, options.weight_column or new.find(self._weight))
            require(
                own,
                f"The fitted edges have weights, and those in {new.path} have none. Add the column "
                f"{'weight' if self._edges.headless else self._weight!r}, or name it with "
                "--data.weight_column.",
            )
            cells |= _weights(new, own, self._weight)
        if "events" in self._encoding:  # whose rows' times and values are history
            if name := old.find(self._encoding.get("time_column")):
                cells[name] = new.cells(name)
            for name in filter(None, map(old.find, self._targets)):
                cells |= {name: new.cells(name)} if new.find(name) else {}
        if name := old.find(self._encoding.get("link_column")):
            linked = text_cells(["0" if is_inverted(name) else "1"] * len(new))
            cells[name] = new.cells(name) if new.find(name) else linked
        return stack(old, new, cells)

    def _weight_column(self, edges: EdgeTable, given: str | None) -> str | None:
        name = edges.find_weights() if given is None else edges.table.name(given)
        features = {key(encoding["name"]) for encoding in self._encoding.get("edge_columns", ())}
        return None if name is None or key(name) in {*self._options.named, *features} else name

    def _features(self, new: Table, old: Table, role: str, drift: list[str]) -> dict[str, Cells]:
        """Return the new rows' cells of each column that the model reads, by its fitted name.

        They are compared with the training data alone, as the fitted rows would outvote them.
        """
        features = TableFeatures({role: new}, self._options, self._encoding)
        features.encodings = {r: own if r == role else [] for r, own in features.encodings.items()}
        drift += features.compare_with_training(features.encode(), record=False)
        new = self._with_numbers(features.tables[role], role)
        return {old.name(e["name"]): new.stored(e["name"]) for e in features.encodings[role]}

    def _with_numbers(self, table: Table, role: str) -> Table:
        encodings = self._encoding.get(KEYS[role], ())
        table = vectors.as_fitted(table, (encoding["name"] for encoding in encodings))
        read = {
            table.name(e["name"]): numbers(table, e["name"], e.get("gaps", ()))
            for e in encodings
            if "fill" in e
        }
        return _with_columns(table, {n: pa.array(v, from_pandas=True) for n, v in read.items()})


def _weights(table: Table, column: str | None, name: str | None) -> dict[str, Cells]:
    if column is None or name is None:
        return {}
    return {name: pa.array(read_weights(table, column).to(torch.float64).numpy())}


def _with_columns(table: Table, cells: Mapping[str, Cells]) -> Table:
    """Return the table with these columns in place of its own, or else before them."""
    added = [name for name in cells if name not in table.header]
    columns = [cells.get(name, own) for name, own in zip(table.header, table.columns, strict=True)]
    return replace(
        table, header=[*added, *table.header], columns=[*map(cells.get, added), *columns]
    )
