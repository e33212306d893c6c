"""Bring GML as other tools write it into the form that networkx reads."""

import re
from pathlib import Path
from typing import Any

import datamodules.limits as limits

_TOKEN = re.compile(
    r'(?P<text>"[^"]*+")|(?P<comment>#.*)|(?P<graph>\bgraph\s*+\[)|(?P<open>\[)|(?P<close>\])'
    r"|(?P<flag>\bmultigraph\s++\d)|(?<![\w.])(?P<whole>\d++)(?=[eE][+-]?\d)"
    r"|(?<=\s)(?P<special>[+-]?(Inf|NaN))\b|(?P<key>[A-Za-z]\w*+)"
)


def read(path: Path, text: str) -> Any:
    """Return the graph. Its nodes are named by their labels, if each has its own."""
    import networkx as nx

    depth, keys = 0, set()

    def mend(token: re.Match[str]) -> str:
        nonlocal depth
        kind, found = token.lastgroup, token[0]
        depth += (kind in ("graph", "open")) - (kind == "close")
        limits.NESTING.check(depth, path)
        if kind == "key":
            keys.add(found)
            limits.COLUMNS.check(len(keys), path)
        if kind == "text":
            limits.CELL.check(len(found), f"A string in {path}")
            return " ".join(map(str.strip, found.splitlines()))
        if kind == "graph" and depth == 1:  # or else networkx refuses a repeated edge
            return found + " multigraph 1 "
        if kind == "whole":  # without a point, networkx takes 5e-05 for 5 and a key e
            return found + ".0"
        if kind == "special":
            return found.upper()
        return "" if kind == "comment" or (kind == "flag" and depth == 1) else found

    graph = nx.parse_gml(_TOKEN.sub(mend, text), label=None)
    names = [str(about.get("label", "")) for about in graph.nodes.values()]
    if all(names) and len(set(names)) == len(names):
        return nx.relabel_nodes(graph, dict(zip(graph, names, strict=True)))
    return graph
