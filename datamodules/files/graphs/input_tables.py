"""Open the inputs of `GraphFiles`, whatever their format, as up to three tables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datamodules.errors import require
from datamodules.files.edges.end_names import HEADER_WORDS, usual_ends
from datamodules.files.formats import matrices, networks
from datamodules.files.tables import Frame, Table, opening, read_grid, read_table, workbook
from datamodules.files.tables.rows import headed_nodes
from datamodules.files.tables.table import in_threads
from datamodules.folders import ROLES, tables_in

_PLAIN = (".csv", ".tsv", ".txt")
_EDGE_LISTS = (".edges", ".edgelist", ".el", ".ncol", ".cites")


@dataclass
class InputTables:
    """The tables as they were read. That of the edges may not have been `headed` yet."""

    nodes: Table | None = None
    edges: Table | None = None
    graphs: Table | None = None
    matrix_size: int | None = None  # the edges name rows of a matrix of this size, and not ids


def open_tables(given: Mapping[str, Any], encoding: str | None = None) -> InputTables:
    """Read the input named `path`, then let `nodes`, `edges` and `graphs` replace its tables."""
    tables, named, path = InputTables(), dict(given), given.get("path")
    if isinstance(path, networks.Network):
        named = path._asdict() | named
    elif isinstance(path, Path) and path.is_dir():
        named = tables_in(path) | named
    elif isinstance(path, Path) and opening.suffix(path) in opening.WORKBOOKS:
        sheets = [name for name in workbook.sheet_names(path) if name in ROLES]
        named = dict.fromkeys(sheets, path) | named
        tables = tables if sheets else _open("path", path, encoding)
    elif path is not None:
        tables = _open("path", path, encoding)
    roles = [role for role in ("edges", "nodes") if role in named]
    # Much of reading a large table takes one core. Other formats' readers are not thread-safe.
    each = in_threads if all(opening.suffix(named[role]) in _PLAIN for role in roles) else map
    opened = each(lambda role: _open(role, named[role], encoding), roles)
    for role, own in zip(roles, opened, strict=True):
        if role == "edges":
            tables = replace(own, nodes=own.nodes if tables.nodes is None else tables.nodes)
        elif own.edges is not None and tables.edges is None:
            tables = own
        else:
            tables.nodes = own.nodes
    if "graphs" in named:
        tables.graphs = read_table(named["graphs"], "graphs", encoding)
    absent = tables.nodes is None and tables.edges is None
    require(not absent, "Give --data.nodes, --data.edges or --data.path.")
    for table in (tables.nodes, tables.graphs):
        if table is not None:
            table.require_rows()
    return tables


def _open(role: str, path: Path | Frame, encoding: str | None) -> InputTables:
    """A graph file gives two tables. A table that is given as `path` may be either of them."""
    suffix = opening.suffix(path)
    if isinstance(path, Path):
        if suffix in networks.FORMATS and (found := networks.read(path, encoding)):
            return InputTables(*found)
        if suffix in matrices.FORMATS:
            nodes, edges = matrices.read(path, encoding)
            return InputTables(nodes, edges, matrix_size=len(nodes))
    names = () if role == "nodes" else HEADER_WORDS
    table = read_grid(path, None if role == "path" else role, names, encoding)
    if role == "edges" or (role == "path" and (suffix in _EDGE_LISTS or _holds_edges(table))):
        return InputTables(edges=table)
    return InputTables(nodes=headed_nodes(table, suffix))


def _holds_edges(table: Table) -> bool:
    top = table.row(0) if table.header_line is None else table.header
    return usual_ends(top) or (len(top) in (2, 3) and all(cell.isdecimal() for cell in top[:2]))
