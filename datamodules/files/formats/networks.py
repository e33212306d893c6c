"""A networkx graph, in memory or from GraphML, GML, GEXF or Pajek, as nodes and edges."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd

import datamodules.limits as limits
from datamodules.errors import require
from datamodules.files.formats import gml, graph_xml, pajek
from datamodules.files.tables import Frame, Table, opening, parquet
from datamodules.files.tables.frames import to_arrow
from datamodules.files.tables.table import Cells, text_cells
from datamodules.memory import require_memory

FORMATS = {".graphml": "GraphML", ".gml": "GML", ".gexf": "GEXF", ".net": "Pajek", ".paj": "Pajek"}
# How a graph is drawn or edited, and not what it says.
_LAYOUT = ("viz", "graphics", "LabelGraphics", "spells", "parents", "networkx_key")
_BYTES_PER_BYTE = 20  # of the file, as a tree and then as networkx's dicts
_IN_MEMORY = "The networkx graph"

Columns = dict[str, Cells]
Convert = Callable[[list[Any]], Cells]
"""Makes a column of values, among which None is a gap."""


@runtime_checkable
class NetworkX(Protocol):
    """A networkx graph of any kind, known without importing that library."""

    def is_multigraph(self) -> bool: ...


class Network(NamedTuple):
    """A copy of a networkx graph."""

    nodes: Frame
    edges: Frame


@opening.without_collection()
def read(path: Path, text_encoding: str | None) -> tuple[Table, Table] | None:
    """Return the nodes and the edges, or None for a `.net` file that is a plain list of edges."""
    data, name = opening.read_bytes(path, limits.GRAPH_FILE), FORMATS[opening.suffix(path)]
    require_memory(_BYTES_PER_BYTE * len(data), f"Reading {path}", limits.GRAPH_FILE.remedy)
    with opening.as_format(path, name):
        if name in ("GraphML", "GEXF"):  # XML declares its own encoding
            xml = opening.decode(path, data, text_encoding) if text_encoding else data
            reader = graph_xml.read_gexf if name == "GEXF" else graph_xml.read_graphml
            graph = reader(path, xml.lstrip())
        else:
            text = opening.unix(opening.decode(path, data, text_encoding))
            if name == "Pajek" and not pajek.VERTICES.search(text):
                return None
            graph = (gml.read if name == "GML" else pajek.read)(path, text)
    nodes, edges = _columns(path, graph, _as_text)
    labels = zip(graph, nodes["label"].to_pylist(), strict=True) if "label" in nodes else ()
    if all(label in (str(node), "") for node, label in labels):  # the ids again, for display
        nodes.pop("label", None)
    ids = [repr(str(node)) for node in graph]
    pairs = [f"{str(u)!r} to {str(v)!r}" for u, v in graph.edges()]
    both_ways = not graph.is_directed()
    return (
        Table(path, [*nodes], [*nodes.values()], ids, unit="node"),
        Table(path, [*edges], [*edges.values()], pairs, unit="edge", undirected=both_ways),
    )


def copy_graph(graph: Any) -> Network:
    """Return a graph as two tables, in which its names and attributes keep their types."""
    require(len(graph), f"{_IN_MEMORY} has no nodes.")
    name, count = Counter(map(str, graph)).most_common(1)[0]
    require(count == 1, f"{_IN_MEMORY} has {count} nodes that are written {name!r}. Rename them.")
    nodes, edges = _columns(_IN_MEMORY, graph, lambda own: to_arrow(pd.Series(own, dtype=object)))
    ids, pairs = (pd.Index(list(own), tupleize_cols=False) for own in (graph, graph.edges()))
    listed = parquet.write([*edges.items()], undirected=not graph.is_directed())
    return Network(
        Frame(_IN_MEMORY, parquet.write([*nodes.items()]), ids, "node"),
        Frame(_IN_MEMORY, listed, pairs, "edge"),
    )


def _as_text(values: list[Any]) -> Cells:
    return text_cells(["" if value is None else str(value).strip() for value in values])


def _columns(path: Path | str, graph: Any, convert: Convert) -> tuple[Columns, Columns]:
    """Return the columns of the nodes, and those of the edges."""
    node_default, edge_default = (graph.graph.get(f"{k}_default", {}) for k in ("node", "edge"))
    ids, place = convert(list(graph)), {node: row for row, node in enumerate(graph)}
    nodes = _attributes(path, list(graph.nodes.values()), node_default, convert)
    rows = list(graph.edges.values())
    weights = {name for about in rows for name in about if str(name).casefold() == "weight"}
    # A weight of 1 may be left out.
    edges = _attributes(path, rows, dict.fromkeys(weights, 1) | edge_default, convert)
    edges.pop("id", None)
    index = np.array([(place[u], place[v]) for u, v in graph.edges()], np.int64).reshape(-1, 2)
    ends = {"source": ids.take(index[:, 0]), "target": ids.take(index[:, 1])}
    return _beside({"id": ids}, nodes), _beside(ends, edges)


def _attributes(path: Path | str, rows: list[Any], defaults: Any, convert: Convert) -> Columns:
    """Return a column for each name in the dicts `rows` and `defaults`."""
    filled: dict[Any, dict[int, Any]] = defaultdict(dict, {name: {} for name in defaults})
    for row, about in enumerate(rows):
        for name, value in about.items():
            if value is not None and name not in _LAYOUT:
                filled[name][row] = value
    limits.COLUMNS.check(len(filled), path)
    limits.GRAPH_CELLS.check(len(filled) * len(rows), path)
    columns = {}
    for name, cells in filled.items():
        size, places = len(str(defaults.get(name, ""))), np.zeros(len(rows), dtype=np.int32)
        limits.GRAPH_FILE.check(size * len(rows), f"{path}, with its defaults written out,")
        places[list(cells)] = np.arange(1, len(cells) + 1)
        columns[str(name)] = convert([defaults.get(name), *cells.values()]).take(places)
    return columns


def _beside(first: Columns, attributes: Columns) -> Columns:
    """An attribute that is named like one of the `first` columns repeats it, or is renamed."""
    columns = dict(first)
    for name, cells in attributes.items():
        if name.casefold() not in first:
            columns[name] = cells
        elif cells != first[name.casefold()]:
            columns[f"attribute {name}"] = cells
    return columns
