"""Check GraphML and GEXF, and bring what other tools write into the form that networkx reads."""

import copy
import io
import logging
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

import datamodules.limits as limits
from datamodules.errors import UsageError, require

log = logging.getLogger(__name__)

_GRAPHML, _GEXF = "http://graphml.graphdrawing.org/xmlns", "http://www.gexf.net/1.2draft"
# Every other type is read as text, and its cells then say what it is.
_TYPES = {kind: kind for kind in ("int", "integer", "long", "float", "double", "boolean")}
_OWN = "@"  # marks a declared attribute, which networkx would overwrite if it is named `label`
_BLOCK = 2**22


def read_graphml(path: Path, data: bytes | str) -> Any:
    import networkx as nx

    root, graph = _parse(path, data, "graphml")
    keys = {key.get("id", ""): key for key in root.findall("key")}
    for holder in root.iter():
        for child in list(holder):
            blank = child.tag in ("data", "default") and not len(child) and not _text(child)
            if child.tag == "port" or (blank and child.tag == "default"):
                holder.remove(child)
            elif child.tag == "data":
                child.text = None if blank else _text(child)
                if (name := child.get("key", "")) not in keys:  # Neo4j declares none
                    keys[name] = Element("key", id=name)
    declared = list(keys.values())
    for name, key in keys.items():
        key.set("attr.name", key.get("attr.name", name))
        key.set("attr.type", _TYPES.get(key.get("attr.type", ""), "string"))
        if key.get("for", "all") == "all" and key.find("default") is not None:
            for owner in ("node", "edge"):
                declared.append(copy.deepcopy(key))
                declared[-1].attrib |= {"id": f"{key.get('id')} {owner}", "for": owner}
    edges = []
    for inner in root.iter("graph"):
        usual = "true" if inner.get("edgedefault") == "directed" else "false"
        for edge in inner.findall("edge"):
            edge.attrib.pop("id", None)  # networkx would merge edges that share one
            edges.append((edge, edge.attrib.pop("directed", usual) in ("true", "1")))
    directed = any(one_way for _, one_way in edges)
    back = [_reversed(edge) for edge, one_way in edges if directed and not one_way]
    require(root.find(".//hyperedge") is None, f"{path} has hyperedges, which are not read.")
    nodes = list(root.iter("node"))
    for node in nodes:  # groups are flattened
        node.attrib.pop("yfiles.foldertype", None)
        node[:] = node.findall("data")
    graph[:] = [*nodes, *(edge for edge, _ in edges), *back]
    graph.set("edgedefault", "directed" if directed else "undirected")
    root[:] = [*declared, graph]
    return nx.read_graphml(_written(root, _GRAPHML))


def read_gexf(path: Path, data: bytes | str) -> Any:
    import networkx as nx

    root, graph = _parse(path, data, "gexf")
    graph.set("timeformat", "string")
    for declarations in graph.findall("attributes"):
        declarations.set("mode", "static")
        for attribute in declarations.findall("attribute"):
            attribute.set("title", _OWN + attribute.get("title", attribute.get("id", "")))
            attribute.set("type", _TYPES.get(attribute.get("type", ""), "string"))
            attribute[:] = [default for default in attribute.findall("default") if _text(default)]
    edges, usual = list(graph.iter("edge")), graph.get("defaultedgetype", "undirected")
    changing = False
    for item in (*graph.iter("node"), *edges):
        item[:] = [child for child in item if child.tag in ("attvalues", "nodes")]
        for values in item.findall("attvalues"):
            changing |= _keep_latest(values)
    if changing:
        log.info("%s: attributes that change over time have their latest value.", path)
    directed = any(edge.get("type", usual) == "directed" for edge in edges)
    graph.set("defaultedgetype", "directed" if directed else "undirected")
    for edge in edges:
        edge.attrib.pop("id", None)
        if edge.attrib.pop("type", usual) != "directed" and directed:
            edge.set("type", "mutual")
    found = nx.read_gexf(_written(root, _GEXF))
    defaults = (found.graph.get(f"{owner}_default", {}) for owner in ("node", "edge"))
    for about in (*found.nodes.values(), *found.edges.values(), *defaults):
        marked = [name for name in about if name.startswith(_OWN)]
        about |= {name.removeprefix(_OWN): about.pop(name) for name in marked}
    return found


def _keep_latest(values: Element) -> bool:
    """Leave one value for each attribute, and return whether any had several."""

    def start(value: Element) -> tuple[float, str]:
        time = value.get("timestamp") or value.get("start") or value.get("startopen") or "-inf"
        try:
            return float(time), ""
        except ValueError:  # a date, which sorts as text
            return 0, time

    filled = [value for value in values if value.get("value", "").strip()]
    latest = {value.get("for", value.get("id", "")): value for value in sorted(filled, key=start)}
    for name, value in latest.items():
        value.set("for", name)
    values[:] = latest.values()
    return len(latest) < len(filled)


def _text(element: Element) -> str:
    return (element.text or "").strip()


def _reversed(edge: Element) -> Element:
    back = Element("edge", source=edge.get("target", ""), target=edge.get("source", ""))
    back.extend(edge)
    return back


def _written(root: Element, namespace: str) -> io.BytesIO:
    root.attrib = {"xmlns": namespace}
    return io.BytesIO(ElementTree.tostring(root, encoding="utf-8"))


def _parse(path: Path, data: bytes | str, name: str) -> tuple[Element, Element]:
    """Return the checked tree and its graph, without the namespace, which has many spellings."""
    _check_shape(path, data)
    root = ElementTree.fromstring(data)
    namespace, _, found = root.tag.rpartition("}")
    require(found == name, f"{path} opens with <{found}>, and not <{name}>. Correct its suffix.")
    for element in root.iter() if namespace else ():
        element.tag = element.tag.removeprefix(namespace + "}")
    graphs = len(root.findall("graph"))
    require(graphs == 1, f"{path} holds {graphs} graphs. Give one, or many graphs as tables.")
    # networkx would merge nodes that share an id, and invent missing ones.
    seen: set[str | None] = set()
    for node in root.iter("node"):
        require(node.get("id"), f"{path}: a node has no id.")
        require(node.get("id") not in seen, f"{path}: two nodes have the id {node.get('id')!r}.")
        seen.add(node.get("id"))
    for edge in root.iter("edge"):
        source, target = edge.get("source"), edge.get("target")
        if source not in seen or target not in seen:
            place = f"{path}, edge {source!r} to {target!r}"
            raise UsageError(f"{place}: one end is not a node of the file.")
    return root, root.findall("graph")[0]


def _check_shape(path: Path, data: bytes | str) -> None:
    """Refuse what would grow or recurse without bound, before any tree is built."""
    parser, depth, tags, columns = expat.ParserCreate(), 0, 0, 0

    def opened(tag: str, _: object) -> None:
        nonlocal depth, tags, columns
        depth, tags = depth + 1, tags + 1
        if tag in ("key", "attribute"):
            limits.COLUMNS.check(columns := columns + 1, path)
        limits.NESTING.check(depth, path)

    def closed(_: str) -> None:
        nonlocal depth
        depth -= 1

    def declared(name: str, *_: object) -> None:
        raise UsageError(
            f"{path} declares the XML entity or default {name!r}. Those are not read, since they "
            "can expand without limit. Write the values out, and delete the DOCTYPE."
        )

    parser.StartElementHandler, parser.EndElementHandler = opened, closed
    parser.EntityDeclHandler = parser.AttlistDeclHandler = declared
    untagged = 0
    try:
        for start in range(0, len(data), _BLOCK):
            before = tags
            parser.Parse(data[start : start + _BLOCK], start + _BLOCK >= len(data))
            untagged = untagged + _BLOCK if tags == before else 0
            limits.CELL.check(untagged, f"{path}, line {parser.CurrentLineNumber},")
    except expat.ExpatError as error:
        if "invalid token" not in str(error) and "encoding" not in str(error):
            raise
        raise UsageError(
            f"{path} is not well-formed XML: {error}. Write & as &amp; and < as &lt;. If the file "
            "is not in the encoding that it declares, name the right one with --data.text_encoding."
        ) from None
