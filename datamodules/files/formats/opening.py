"""Open the files of `GraphFiles`, whatever their format, as up to three tables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datamodules.errors import require
from datamodules.files.edges.end_names import HEADER_WORDS, usual_ends
from datamodules.files.edges.ids import positions, row_numbers
from datamodules.files.formats import matrices, networks
from datamodules.files.tables import Frame, Table, files, read_grid, read_table, workbook
from datamodules.files.tables.cells import Cells, in_threads
from datamodules.files.tables.headers import headed_nodes
from datamodules.folders import ROLES, tables_in
from datamodules.folders import role_of as role_of

_PLAIN = (".csv", ".tsv", ".txt")
_EDGE_LISTS = (".edges", ".edgelist", ".el", ".ncol", ".cites")


@dataclass
class Parts:
    """The tables. That of the edges may not have been `headed` yet.

    Attributes:
        matrix_size: The edges name rows of a matrix of this size, and not ids.
    """

    nodes: Table | None = None
    edges: Table | None = None
    graphs: Table | None = None
    matrix_size: int | None = None


def open_parts(
    given: Mapping[str, Path | Frame | networks.Network], text_encoding: str | None = None
) -> Parts:
    """Read `path`, then let each table that is named for its role replace that part."""
    parts, path = Parts(), given.get("path")
    named: dict[str, Any] = dict(given)
    if isinstance(path, networks.Network):
        named = path._asdict() | named
    elif isinstance(path, Path) and path.is_dir():
        named = tables_in(path) | named
    elif isinstance(path, Path) and (roles := _sheets(path)):
        named = dict.fromkeys(roles, path) | named
    elif path is not None:
        parts = _whole_graph(path, text_encoding) or _one_table(path, text_encoding)
    roles = [role for role in ("edges", "nodes") if role in named]
    # Much of reading a large table takes one core. Other formats' readers are not thread-safe.
    each = in_threads if all(files.suffix(named[role]) in _PLAIN for role in roles) else map
    opened = each(lambda role: _open(role, named[role], text_encoding), roles)
    for role, own in zip(roles, opened, strict=True):
        if role == "edges":
            parts = replace(own, nodes=own.nodes if parts.nodes is None else parts.nodes)
        elif own.edges is not None and parts.edges is None:
            parts = own
        else:
            parts.nodes = own.nodes
    if "graphs" in named:
        parts.graphs = read_table(named["graphs"], "graphs", text_encoding)
    for table in (parts.nodes, parts.graphs):
        if table is not None:
            table.require_rows()
    return parts


def _open(role: str, path: Path | Frame, text_encoding: str | None) -> Parts:
    if (whole := _whole_graph(path, text_encoding)) is not None:
        return whole
    if role == "edges":
        return Parts(edges=read_grid(path, "edges", HEADER_WORDS, text_encoding))
    return Parts(nodes=headed_nodes(read_grid(path, "nodes", encoding=text_encoding), path))


def _sheets(path: Path) -> list[str]:
    if files.suffix(path) not in files.WORKBOOKS:
        return []
    return [name for name in workbook.sheet_names(path, files.read_bytes(path)) if name in ROLES]


def _whole_graph(path: Path | Frame, text_encoding: str | None) -> Parts | None:
    if isinstance(path, Frame):
        return None
    if files.suffix(path) in networks.FORMATS and (found := networks.read(path, text_encoding)):
        return Parts(*found)
    if files.suffix(path) in matrices.FORMATS:
        nodes, edges = matrices.read(path, text_encoding)
        return Parts(nodes, edges, matrix_size=len(nodes))
    return None


def _one_table(path: Path | Frame, text_encoding: str | None) -> Parts:
    table = read_grid(path, names=HEADER_WORDS, encoding=text_encoding)
    top = table.row(0) if table.header_line is None else table.header
    numbered = len(top) in (2, 3) and all(cell.isdecimal() for cell in top[:2])
    if usual_ends(top) or numbered or files.suffix(path) in _EDGE_LISTS:
        return Parts(edges=table)
    return Parts(nodes=headed_nodes(table, path))


def matrix_ids(nodes: Table, ids: Cells, size: int) -> Cells:
    """Return the id of each row of a matrix.

    Ids that count from 0 or from 1 are its row numbers. Others stand in the order of its rows.
    """
    require(
        len(nodes) == size,
        f"{nodes.path} has {len(nodes):,} rows, but the matrix of edges has {size:,}.",
    )
    for numbered in (row_numbers(size), row_numbers(size + 1).slice(1)):
        if (positions(numbered, ids) >= 0).all():
            return numbered
    return ids
