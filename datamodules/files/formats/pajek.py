"""Hand a Pajek file to networkx, which by itself reads one section of one edge to a line."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import datamodules.limits as limits
from datamodules.errors import UsageError, require
from datamodules.files.formats.matrices import require_nodes
from datamodules.files.tables.rows import is_number

VERTICES = re.compile(r"(?im)^[ \t]*\*vertices\b")
_VERTEX = re.compile(r'(\d+)\s*(?:"([^"]*)"|(\S*))(.*)')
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

    sections = list(_sections(path, text))
    vertices, *rest = [section for section in sections if section.kind != "network"]
    require(
        vertices.kind == "vertices" and vertices.arguments,
        f"{path} must open with *Vertices and their number.",
    )
    size, *first_mode = map(int, vertices.arguments)
    require_nodes(size, path)
    directed = any(s.lines and s.kind in ("arcs", "arcslist", "matrix") for s in rest)
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    graph.add_nodes_from(names := [str(number + 1) for number in range(size)])
    labels, lines = {}, []
    for line, cells in vertices.lines:
        if not (found := _VERTEX.match(cells)) or found[1] not in graph or found[1] in labels:
            raise UsageError(f"{path}, line {line}: list the vertices 1 to {size:,}, each once.")
        labels[found[1]] = found[2] or found[3]
        lines.append(f"{found[1]} {found[1]} {_attributes(found[4])}")
    for node, about in nx.parse_pajek([f"*Vertices {len(lines)}", *lines]).nodes.items():
        graph.add_node(node, **{k: v for k, v in about.items() if k not in _DRAWING})
    for section, before in zip(rest, [vertices, *rest], strict=False):
        if section.kind in _EDGES:
            arcs = _arcs(path, section, graph, first_mode[0] if first_mode else 0)
            for u, v, about in nx.parse_pajek(["*Vertices 0", "*Arcs", *arcs]).edges(data=True):
                own = {k: value for k, value in about.items() if k not in _DRAWING}
                both = directed and section.kind.startswith("edges")
                graph.add_edges_from([(u, v, own), (v, u, own)][: 1 + both])
        elif section.kind == "vertices" and before.kind in _COLUMNS and len(section.lines) == size:
            name = " ".join(before.arguments).strip('"') or before.kind
            values = (cells for _, cells in section.lines)
            nx.set_node_attributes(graph, dict(zip(names, values, strict=True)), name)
        else:
            require(
                section.kind in _COLUMNS,
                f"{path}: its section *{section.kind} is not read. Keep one network, with any "
                "partitions and vectors of its vertices.",
            )
    labels = {node: labels.get(node) or node for node in names}
    if len(set(labels.values())) == size:
        return nx.relabel_nodes(graph, labels)
    nx.set_node_attributes(graph, labels, "name")
    return graph


def _sections(path: Path, text: str) -> Iterator[_Section]:
    section = _Section("network", [], [])
    for line, cells in enumerate(map(str.strip, text.split("\n")), start=1):
        limits.CELL.check(len(cells), f"A line of {path}")
        if cells.startswith("*"):
            yield section
            kind, *arguments = cells[1:].split() or [""]
            section = _Section(kind.lower(), arguments, [])
        elif cells and not cells.startswith(("%", "#")):
            section.lines.append((line, cells))
    yield section


def _attributes(rest: str) -> str:
    """networkx expects just two coordinates and a shape before a vertex's pairs of attributes."""
    rest = re.sub(
        r"^(\s*[-+.\deE]*\d\b){0,3}\s*((ellipse|box|diamond|triangle|cross|empty)\b)?", "", rest
    )
    return f"0 0 box {rest}"


def _arcs(path: Path, section: _Section, nodes: Any, first_mode: int) -> Iterator[str]:
    """Yield a line for each edge. A two-mode matrix's columns follow the `first_mode` vertices."""
    for row, (line, text) in enumerate(section.lines, start=1):
        source, *cells = text.split()
        if section.kind == "matrix":
            weights = enumerate([source, *cells], start=first_mode + 1)
            arcs = [[str(row), str(column), cell] for column, cell in weights if float(cell)]
        elif section.kind.endswith("list"):
            arcs = [[source, target] for target in cells]
        else:
            arcs = [[source, *(cells or [""])]]
        for arc in arcs:
            if arc[0] not in nodes or arc[1] not in nodes:
                raise UsageError(
                    f"{path}, line {line}: an edge joins two of the vertices 1 to {len(nodes):,}."
                )
            if len(arc) > 2 and arc[2][0].isalpha():
                arc.insert(2, "none")  # attributes, but no weight
            elif len(arc) > 2 and not is_number(arc[2].rstrip(".")):
                raise UsageError(f"{path}, line {line}: the weight {arc[2]!r} is not a number.")
            yield " ".join([*arc[:2], *(cell.replace(",", ".") for cell in arc[2:3]), *arc[3:]])
