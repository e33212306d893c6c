"""Say which of many graphs each row is in, and regroup the rows by graph."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from datamodules.errors import require, some
from datamodules.files.graphs.joining import JoinedTables
from datamodules.files.tables import Table, matching
from datamodules.files.tables.table import mask
from datamodules.graph import GraphCollection
from datamodules.segments import offsets
from datamodules.spec import Level

log = logging.getLogger(__name__)


class ManyGraphs:
    """The graphs that joined nodes and edges belong to.

    Attributes:
        table: The user's table of graphs, with a row for each, if there is one.
        id_column: The column of `table` that holds their ids.
        ids: [G].
        owners: For `nodes` and `edges`, the number of each row's graph.
    """

    def __init__(self, joined: JoinedTables, table: Table | None) -> None:
        self._joined, self.table, self.id_column = joined, table, None
        self.ids = pc.unique(joined.node_graphs)
        if table is not None:
            self.id_column = joined.graphs_of(table, fallback=table.find("id"))
            self._join(table, self.id_column)
        owner = matching.positions(joined.node_graphs, self.ids).astype(np.int64)
        ends = owner[joined.edge_index]
        if len(across := np.flatnonzero(ends[0] != ends[1])) and joined.edges is not None:
            first, second = (self.ids[int(end)].as_py() for end in ends[:, across[0]])
            fault = f"this joins the graphs {first!r} and {second!r}."
            raise joined.edges.table.error(across[0], fault)
        self.owners = {"nodes": owner, "edges": ends[0]}

    def _join(self, table: Table, name: str) -> None:
        """The table's graphs come first, and then any others that the nodes name."""
        table = matching.merge_repeats(table, table.cells(name), name)
        listed, used = table.cells(name), self.ids
        new = used.filter(matching.positions(used, listed) < 0)
        require(len(new) < len(used), f"No graph of {self._joined.nodes.path} is in {table.path}.")
        empty = listed.filter(matching.positions(listed, used) < 0)
        for ids, what in ((new, "are not in it, and so unlabelled"), (empty, "have no nodes")):
            if len(ids):
                log.warning("%s: these graphs %s: %s.", table.path, what, some(ids.to_pylist()))
        self.ids = matching.chain(listed, new)
        self.table = table.padded(len(self.ids))

    def first_rows(self, role: str, among: np.ndarray | None = None) -> np.ndarray:
        """Return each graph's first row of the `nodes` or the `edges`, or −1."""
        rows = (np.arange(len(self.owners[role])) if among is None else among)[::-1]
        first = np.full(len(self.ids), -1)
        first[self.owners[role][rows]] = rows
        return first

    def per_graph(self, role: str, table: Table, names: Sequence[str]) -> Table:
        """Return a row per graph of columns that the nodes or the edges repeat within it."""
        if role == "graphs":
            return table
        columns, first, owner = [], np.full(len(self.ids), -1), self.owners[role]
        for name in names:
            cells = table.cells(name)
            filled = np.flatnonzero(mask(pc.not_equal(cells, "")))
            rows = self.first_rows(role, filled)
            differ = mask(pc.not_equal(cells.take(filled), cells.take(rows[owner[filled]])))
            if differ.any():
                row = filled[differ.argmax()]
                other = table.place(rows[owner[row]])
                raise table.error(row, f"{name!r} differs from {other}, in the same graph.")
            columns.append(cells.take(pa.array(rows, mask=rows < 0)).fill_null(""))
            first = np.where(first < 0, rows, first)
        lines = np.append(table.lines, 0)[first]
        return replace(table, header=list(names), columns=columns, lines=lines)

    def collect(self, fields: dict[str, Any], level: Level) -> GraphCollection:
        """Return the collection, from `fields` whose rows are in the order of the tables."""
        owner, edge_owner = map(torch.from_numpy, self.owners.values())
        order, by_graph = owner.argsort(stable=True), edge_owner.argsort(stable=True)
        place = order.argsort()
        fields |= {"x": fields["x"][order], "edge_index": place[fields["edge_index"][:, by_graph]]}
        for name in ("edge_weight", "edge_attr"):
            fields[name] = None if fields[name] is None else fields[name][by_graph]
        fields["node_names"] = self._joined.ids.take(order.numpy())
        if level == "node":
            ids = self._joined.ids
            if pc.count_distinct(ids).as_py() < len(ids):
                ids = matching.within(self._joined.node_graphs, ids, ":")
            fields |= {"y": fields["y"][order], "input_order": place}
            fields["node_ids"] = ids.take(order.numpy()).to_pylist()
        ptr = offsets(owner.bincount(minlength=len(self.ids)))
        return GraphCollection(**fields, ptr=ptr, ids=self.ids.to_pylist(), level=level)
