"""GraphML, GML and GEXF, read by networkx and turned into a node table and an edge table."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from datamodules.errors import require
from datamodules.table import Table, files
from datamodules.table.cells import text_cells

FORMATS = {".graphml": "GraphML", ".gml": "GML", ".gexf": "GEXF"}
MAX_BYTES = 2**29
# How a graph is drawn or edited, and not what it says.
_LAYOUT = ("viz", "graphics", "spells", "parents", "networkx_key")


def read(path: Path) -> tuple[Table, Table, bool]:
    """Return the nodes, the edges, and whether the file says that those are directed."""
    import networkx as nx

    data, suffix = files.read_bytes(path, MAX_BYTES), files.suffix(path)
    with files.as_format(path, FORMATS[suffix]):
        if suffix == ".gml":
            graph = nx.parse_gml(data.decode("utf-8-sig"), label=None)
            names = [about.get("label") for about in graph.nodes.values()]
            if None not in names and len(set(map(str, names))) == len(names):
                graph = nx.relabel_nodes(graph, dict(zip(graph, map(str, names), strict=True)))
        else:
            _check_ids(path, data)
            graph = (nx.read_gexf if suffix == ".gexf" else nx.read_graphml)(io.BytesIO(data))
    node_default, edge_default = (graph.graph.get(f"{k}_default", {}) for k in ("node", "edge"))
    nodes = [node_default | about for about in graph.nodes.values()]
    ids = [str(node) for node in graph]
    if all(str(about.get("label", node)) == node for node, about in zip(ids, nodes, strict=True)):
        nodes = [{k: v for k, v in about.items() if k != "label"} for about in nodes]
    listed = list(graph.edges(data=True))
    edges = [edge_default | about for _, _, about in listed]
    if any("weight" in about for about in edges):  # these formats leave out a weight of 1
        edges = [{"weight": 1} | about for about in edges]
    edges = [{k: v for k, v in about.items() if k != "id"} for about in edges]
    sources, targets = ([str(edge[end]) for edge in listed] for end in (0, 1))
    pairs = [f"{u!r} to {v!r}" for u, v in zip(sources, targets, strict=True)]
    return (
        _table(path, {"id": ids}, nodes, list(map(repr, ids)), "node"),
        _table(path, {"source": sources, "target": targets}, edges, pairs, "edge"),
        graph.is_directed(),
    )


def _check_ids(path: Path, data: bytes) -> None:
    """networkx would merge nodes that share an id, invent missing ones and skip later graphs."""
    root = ElementTree.fromstring(data)
    graphs = len(root.findall("{*}graph"))
    require(graphs <= 1, f"{path} holds {graphs} graphs. Give many graphs as tables.")
    seen: set[str | None] = set()
    for node in root.iterfind(".//{*}node"):
        require(node.get("id") not in seen, f"{path}: two nodes have the id {node.get('id')!r}.")
        seen.add(node.get("id"))
    for edge in root.iterfind(".//{*}edge"):
        source, target = edge.get("source"), edge.get("target")
        require(
            {source, target} <= seen,
            f"{path}, edge {source!r} to {target!r}: one end is not a node of the file.",
        )


def _table(
    path: Path,
    first: dict[str, list[str]],
    rows: Sequence[Mapping[Any, Any]],
    places: list[str],
    unit: str,
) -> Table:
    columns = dict(first)
    for name in dict.fromkeys(name for row in rows for name in row if name not in _LAYOUT):
        cells = [str(row.get(name, "")).strip() for row in rows]
        if cells != first.get(str(name).casefold()):
            columns[f"attribute {name}" if str(name).casefold() in first else str(name)] = cells
    return Table(path, list(columns), list(map(text_cells, columns.values())), places, unit=unit)
