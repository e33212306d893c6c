"""Read a Pajek file. networkx's own reader takes only one section, of one edge to a line."""

import re
import shlex
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import datamodules.limits as limits
from datamodules.errors import UsageError, require
from datamodules.files.formats.matrices import require_nodes
from datamodules.files.tables.rows import is_number

VERTICES = re.compile(r"(?im)^[ \t]*\*vertices\b")
_VERTEX = re.compile(r'(\d+)\s*(?:"([^"]*)"|(\S*))(.*)')
_PLACE = re.compile(r"^(\s*[-+.\deE]*\d\b){0,3}\s*((ellipse|box|diamond|triangle|cross|empty)\b)?")
_COLUMNS = ("partition", "vector")
_EDGES = ("edges", "arcs", "edgeslist", "arcslist", "matrix")
_DRAWING = {"id", "x", "y", "shape", "x_fact", "y_fact", "s_size", "bc", "bw", "lc", "c", "w", "p"}


class _Section(NamedTuple):
    kind: str
    arguments: list[str]
    lines: list[tuple[int, str]]


def read(path: Path, text: str) -> Any:
    """Return the graph. Its nodes are named by their labels if each has its own, or numbered."""
    import networkx as nx

    vertices, *rest = _sections(path, text)
    require(
        vertices.kind == "vertices" and vertices.arguments,
        f"{path} must open with *Vertices and their number.",
    )
    size, *first_mode = map(int, vertices.arguments)
    require_nodes(size, path)
    directed = any(s.lines and s.kind in ("arcs", "arcslist", "matrix") for s in rest)
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    graph.add_nodes_from(names := [str(number + 1) for number in range(size)])
    labels = {}
    for line, cells in vertices.lines:
        if not (found := _VERTEX.match(cells)) or found[1] not in graph or found[1] in labels:
            raise UsageError(f"{path}, line {line}: list the vertices 1 to {size:,}, each once.")
        labels[found[1]] = found[2] or found[3]
        graph.nodes[found[1]].update(_attributes(_PLACE.sub("", found[4])))
    for before, section in pairwise([vertices, *rest]):
        if section.kind in _EDGES:
            both = directed and section.kind.startswith("edges")
            for u, v, own in _arcs(path, section, graph, first_mode[0] if first_mode else 0):
                graph.add_edges_from([(u, v, own), (v, u, own)][: 1 + both])
        elif section.kind == "vertices" and before.kind in _COLUMNS and len(section.lines) == size:
            name = " ".join(before.arguments).strip('"') or before.kind
            values = (cells for _, cells in section.lines)
            nx.set_node_attributes(graph, dict(zip(names, values, strict=True)), name)
        elif section.kind not in _COLUMNS:
            raise UsageError(
                f"{path}: its section *{section.kind} is not read. Keep one network, with any "
                "partitions and vectors of its vertices."
            )
    labels = {node: labels.get(node) or node for node in names}
    if len(set(labels.values())) == size:
        return nx.relabel_nodes(graph, labels)
    nx.set_node_attributes(graph, labels, "name")
    return graph


def _sections(path: Path, text: str) -> list[_Section]:
    sections = [_Section("network", [], [])]
    for line, cells in enumerate(map(str.strip, text.split("\n")), start=1):
        limits.CELL.check(len(cells), f"A line of {path}")
        if cells.startswith("*"):
            kind, *arguments = cells[1:].split() or [""]
            sections.append(_Section(kind.lower(), arguments, []))
        elif cells and not cells.startswith(("%", "#")):
            sections[-1].lines.append((line, cells))
    return [section for section in sections if section.kind != "network"]


def _attributes(text: str) -> dict[str, Any]:
    """Read pairs of a name and a value."""
    cells = shlex.split(text) if text else []
    return {k: v for k, v in zip(cells[::2], cells[1::2], strict=False) if k not in _DRAWING}


def _arcs(path: Path, section: _Section, nodes: Any, first_mode: int) -> Iterator[Any]:
    """Yield ends and attributes. A two-mode matrix's columns follow the `first_mode` vertices."""
    for row, (line, text) in enumerate(section.lines, start=1):
        source, *cells = text.split()
        if section.kind == "matrix":
            weights = enumerate([source, *cells], start=first_mode + 1)
            arcs = [[str(row), str(column), cell] for column, cell in weights if float(cell)]
        elif section.kind.endswith("list"):
            arcs = [[source, target] for target in cells]
        else:
            arcs = [[source, *(cells or [""])]]
        for u, v, *rest in arcs:
            if u not in nodes or v not in nodes:
                fault = f"an edge joins two of the vertices 1 to {len(nodes):,}."
                raise UsageError(f"{path}, line {line}: {fault}")
            own = {}
            if rest and not rest[0][0].isalpha():
                if not is_number((weight := rest.pop(0)).rstrip(".")):
                    raise UsageError(f"{path}, line {line}: the weight {weight!r} is not a number.")
                own["weight"] = float(weight.replace(",", "."))
            yield u, v, own | _attributes(" ".join(rest))
