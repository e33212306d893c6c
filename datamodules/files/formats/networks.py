"""GraphML, GML, GEXF and Pajek, read by networkx and turned into a node table and an edge table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from datamodules import limits
from datamodules.files.formats import gml, graph_xml, pajek
from datamodules.files.tables import Table, files
from datamodules.files.tables.cells import Cells, text_cells
from datamodules.memory import require_memory

FORMATS = {".graphml": "GraphML", ".gml": "GML", ".gexf": "GEXF", ".net": "Pajek", ".paj": "Pajek"}
# How a graph is drawn or edited, and not what it says.
_LAYOUT = ("viz", "graphics", "LabelGraphics", "spells", "parents", "networkx_key")
_BYTES_PER_BYTE = 20  # of the file, as a tree and then as networkx's dicts


@files.without_collection()
def read(path: Path, text_encoding: str | None) -> tuple[Table, Table, bool] | None:
    """Return the nodes, the edges, and whether the file says that those are directed.

    A `.net` file may also be a plain list of edges, and then there is nothing to return.
    """
    data, name = files.read_bytes(path, limits.GRAPH_FILE), FORMATS[files.suffix(path)]
    require_memory(_BYTES_PER_BYTE * len(data), f"Reading {path}", limits.GRAPH_FILE.remedy)
    with files.as_format(path, name):
        if name in ("GraphML", "GEXF"):  # XML declares its own encoding
            xml = files.decode(path, data, text_encoding) if text_encoding else data
            reader = graph_xml.read_gexf if name == "GEXF" else graph_xml.read_graphml
            graph = reader(path, xml.lstrip())
        else:
            text = files.decode(path, data, text_encoding).replace("\r\n", "\n").replace("\r", "\n")
            if name == "Pajek" and not pajek.VERTICES.search(text):
                return None
            graph = (gml.read if name == "GML" else pajek.read)(path, text)
    return (*_tables(path, graph), graph.is_directed())


def _tables(path: Path, graph: Any) -> tuple[Table, Table]:
    node_default, edge_default = (graph.graph.get(f"{k}_default", {}) for k in ("node", "edge"))
    ids, listed = [str(node) for node in graph], list(graph.edges(data=True))
    nodes = _columns(path, list(graph.nodes.values()), node_default)
    if "label" in nodes:
        labels = zip(ids, nodes["label"].to_pylist(), strict=True)
        if all(label in (node, "") for node, label in labels):
            del nodes["label"]
    rows = [about for _, _, about in listed]
    weights = {name for about in rows for name in about if str(name).casefold() == "weight"}
    # These formats leave out a weight of 1.
    edges = _columns(path, rows, dict.fromkeys(weights, 1) | edge_default)
    edges.pop("id", None)
    sources, targets = ([str(edge[end]) for edge in listed] for end in (0, 1))
    pairs = [f"{u!r} to {v!r}" for u, v in zip(sources, targets, strict=True)]
    return (
        _table(path, {"id": ids}, nodes, list(map(repr, ids)), "node"),
        _table(path, {"source": sources, "target": targets}, edges, pairs, "edge"),
    )


def _columns(
    path: Path, rows: Sequence[Mapping[Any, Any]], defaults: Mapping[Any, Any]
) -> dict[str, Cells]:
    filled: dict[Any, dict[int, str]] = defaultdict(dict, {name: {} for name in defaults})
    for row, about in enumerate(rows):
        for name, value in about.items():
            if value is not None and name not in _LAYOUT:
                filled[name][row] = str(value).strip()
    limits.COLUMNS.check(len(filled), path)
    limits.GRAPH_CELLS.check(len(filled) * len(rows), path)
    columns = {}
    for name, cells in filled.items():
        usual, places = str(defaults.get(name, "")).strip(), np.zeros(len(rows), dtype=np.int32)
        limits.GRAPH_FILE.check(len(usual) * len(rows), f"{path}, with its defaults written out,")
        places[list(cells)] = np.arange(1, len(cells) + 1)
        columns[str(name)] = text_cells([usual, *cells.values()]).take(places)
    return columns


def _table(
    path: Path, first: dict[str, list[str]], others: dict[str, Cells], places: list[str], unit: str
) -> Table:
    columns = {name: text_cells(cells) for name, cells in first.items()}
    for name, cells in others.items():
        if name.casefold() not in first:
            columns[name] = cells
        elif cells != columns[name.casefold()]:
            columns[f"attribute {name}"] = cells
    return Table(path, list(columns), list(columns.values()), places, unit=unit)
