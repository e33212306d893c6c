"""The parts of a graph that may have moved an item's prediction, and how each is hidden."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.chemistry.codes import holds_molecules
from zoo.predict.explaining.ablation import MOST_PARTS
from zoo.predict.explaining.columns import UserColumn
from zoo.predict.explaining.scene import Hidden, Scene

_NONE = torch.empty(0, dtype=torch.long)


class Part(NamedTuple):
    """What a row of an explanation is about. A bare edge is between its two `ends`."""

    kind: str
    name: str
    value: str = ""
    column: UserColumn | None = None
    nodes: Tensor = _NONE
    edges: Tensor = _NONE
    ends: tuple[int, ...] = ()


def hiding(parts: Sequence[Part]) -> Hidden:
    columns = [part.column for part in parts if part.column is not None]
    nodes, edges = (torch.cat([_NONE, *(getattr(p, n) for p in parts)]) for n in ("nodes", "edges"))
    return Hidden(columns, nodes, edges)


def edges_of(scene: Scene) -> Tensor:
    """Return [2, E]: the given edges, or else the first that a step has made."""
    made = (value for name, value in scene.whole if name.endswith("edge_index"))
    return scene.graph.edge_index if "edge_index" in scene.graph else next(made, _NONE.view(2, 0))


def of_column(scene: Scene, column: UserColumn, target: Tensor) -> Part:
    """The value is the item's own cell, or the two ends' of a pair."""
    rows, level = scene.graph[column.tensor], scene.model.spec["level"]
    cells = []
    if column.of_whole_graph:
        cells = [column.value(rows[0])]
    elif column.tensor == "x" and level != "graph":
        cells = [column.value(rows[node]) for node in target.flatten()]
    return Part(column.kind, column.name, " and ".join(cells) if all(cells) else "", column)


def of_columns(
    scene: Scene, columns: Sequence[UserColumn], stand_ins: dict[str, Tensor], target: Tensor
) -> list[Part]:
    """Of many columns, those that are absent from the item and its neighbours are passed over."""
    if len(columns) > MOST_PARTS and "x" in stand_ins:
        near, edges = torch.arange(len(scene.graph.x)), edges_of(scene)
        if scene.model.spec["level"] != "graph":
            near = torch.cat(
                [target.flatten(), edges[:, torch.isin(edges, target).any(0)].unique()]
            )
        present = (scene.graph.x[near] != 0).any(0) | (stand_ins["x"][:2] != 0).any(0)
        columns = [c for c in columns if c.tensor != "x" or present[c.places].any()]
    return [of_column(scene, column, target) for column in columns]


def of_words(scene: Scene, columns: Sequence[UserColumn], target: Tensor) -> list[Part]:
    """The known words of the item's own texts, each with its column as the value."""
    found = []
    for column in (c for c in columns if c.encodings and "words" in c.encodings[0]):
        rows = scene.graph[column.tensor][:, column.places]
        if column.tensor == "x" and scene.model.spec["level"] != "graph":
            rows = rows[target.flatten()]
        elif column.tensor == "edge_attr":
            continue
        for place in rows.any(0).nonzero()[:, 0].tolist():
            word, start = column.encodings[0]["words"][place], column.places.start + place
            alone = UserColumn(word, column.tensor, slice(start, start + 1))
            found.append(Part("word", word, f"in {column.name}", alone))
    return found


def of_graph(scene: Scene, names: Sequence[str], target: Tensor) -> Iterator[list[Part]]:
    """Yield each family of nodes or of edges whose members are measured against each other."""
    spec, graph = scene.model.spec, scene.graph
    if spec["level"] != "graph":
        if scene.model.uses_edges or spec["encoding"].get("structure", "none") != "none":
            yield _neighbours(scene, names, target.flatten())
    elif "tokens" in spec:
        words = graph.x[:, 0]
        places = ((words == word).nonzero()[:, 0] for word in words.unique() if word)
        yield [Part("word", names[own[0]], nodes=own) for own in places]
    elif holds_molecules(spec):
        yield [Part("atom", name, nodes=torch.tensor([n])) for n, name in enumerate(names)]
    else:
        owners = _by_key(graph.edge_index.flatten(), torch.arange(graph.num_edges).repeat(2))
        yield [
            Part("node", name, nodes=torch.tensor([node]), edges=owners.get(node, _NONE))
            for node, name in enumerate(names)
        ]
        if scene.model.uses_edges:
            yield _edges(graph.edge_index, names, spec["directed"])


def _neighbours(scene: Scene, names: Sequence[str], own: Tensor) -> list[Part]:
    """A hidden neighbour loses its edges to the item, and its features.

    Or a model that attends to all nodes, or that learns its own graph, would still hear it.
    """
    edges, given = edges_of(scene), "edge_index" in scene.graph
    inside = torch.isin(edges, own)
    leaving = (inside.sum(0) == 1).nonzero()[:, 0]
    others, parts = edges[:, leaving].T[~inside[:, leaving].T], []
    for node, numbers in _by_key(others, leaving).items():
        touched = [names[end] for end in own.tolist() if end in edges[:, numbers]]
        value = "" if len(own) == 1 else f"of {' and '.join(touched)}"
        cut = numbers if given else _NONE
        parts.append(Part("neighbour", names[node], value, nodes=torch.tensor([node]), edges=cut))
    if len(own) == 2 and len(between := inside.all(0).nonzero()[:, 0]):
        ends = tuple(own.tolist())
        parts.append(Part("edge", " – ".join(names[end] for end in ends), edges=between, ends=ends))
    return parts


def _edges(edge_index: Tensor, names: Sequence[str], directed: bool) -> list[Part]:
    source, target = edge_index if directed else edge_index.sort(0).values
    parts, joint = [], " → " if directed else " – "
    for key, own in _by_key(source * len(names) + target, torch.arange(len(source))).items():
        ends = divmod(key, len(names))
        parts.append(Part("edge", joint.join(names[end] for end in ends), edges=own, ends=ends))
    return parts


def _by_key(keys: Tensor, values: Tensor) -> dict[int, Tensor]:
    """Group `values` [E] by their `keys` [E], in ascending order."""
    keys, order = keys.sort(stable=True)
    distinct, counts = keys.unique_consecutive(return_counts=True)
    return dict(zip(distinct.tolist(), values[order].split(counts.tolist()), strict=False))
