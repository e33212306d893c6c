"""What a source hands over: one graph with labelled nodes, or a collection of graphs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from datamodules.carried import Carried
from datamodules.segments import offsets, select_runs
from datamodules.spec import Level, TargetKind

UNKNOWN = -1  # the part of an item that is in none


class Split(NamedTuple):
    """The numbers of each part's items: nodes of a single graph, or graphs of a collection."""

    train: Tensor
    val: Tensor
    test: Tensor

    def parts(self, size: int) -> np.ndarray:
        """Return the part of each of so many items: 0, 1 or 2, or −1 if it is in none."""
        parts = np.full(size, UNKNOWN, np.int8)
        for part, items in enumerate(self):
            parts[items.numpy()] = part
        return parts

    @classmethod
    def of(cls, parts: np.ndarray) -> "Split":
        """The inverse of `parts`."""
        return cls(*(torch.from_numpy(np.flatnonzero(parts == part)) for part in range(3)))


def first_of(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return each item's earliest part: having been trained on outweighs having been scored."""
    return np.min([each.view(np.uint8) for each in parts], axis=0).view(np.int8)


class HeldOut(NamedTuple):
    """The [P, 2] pairs of nodes on which links are scored."""

    val: Tensor
    val_negatives: Tensor
    test: Tensor
    test_negatives: Tensor


class ListedPairs(NamedTuple):
    """What a table of edges says of its [P, 2] `pairs`: whether each is `linked`, and its `part`.

    A part is 0, 1 or 2 for training, validation or test. None if the table has no split.
    """

    pairs: Tensor
    linked: Tensor
    part: Tensor | None


@dataclass(kw_only=True)
class GraphData:
    """What one graph and a collection have in common. An item is what a split deals out.

    Attributes:
        x: [N, D] features.
        y: Class numbers [R] with −1 for unlabelled rows, or floats [R, T] with NaN for gaps.
        target_kind: What `y` holds.
        edge_index: [2, E] sources and targets, or None if the data has no graph.
        edge_weight: [E] positive weights.
        edge_attr: [E, F] edge features.
        classes: A name for each class number.
        targets: A name for each column of `y`.
        ids: A name for each item. Defaults to the row numbers, from 0.
        keys: What each item is, whatever its id and its place: a molecule's SMILES, say. Optional.
        groups: A number for each item, which its duplicates share. A drawn split keeps them in one
            part. None if no item is repeated.
        splits: The standard splits, if there are any.
        default_split: What to use when no split is asked for and there is no standard one.
        metric: The headline score. Defaults to the usual one for the kind of target.
        encoding: Plain values that the source needs to encode new data in the same way.
        label_error: Why the labels could not be read; raised only when they are needed.
        split_error: The same for the standard split.
        drift: A sentence for each column that is too unlike what a fitted model was trained on.
        notes: What the source understood, dropped and merged, as lines for the user.
        carried: The other fields of a user's PyG graphs, which every batch gets too.
    """

    x: Tensor
    y: Tensor
    target_kind: TargetKind
    edge_index: Tensor | None = None
    edge_weight: Tensor | None = None
    edge_attr: Tensor | None = None
    classes: Sequence[str] = ()
    targets: Sequence[str] = ("y",)
    ids: Sequence[str] = ()
    keys: Sequence[str] = ()
    groups: Tensor | None = None
    splits: Sequence[Split] = ()
    default_split: str = "random"
    metric: str | None = None
    encoding: dict[str, Any] = field(default_factory=dict)
    label_error: str | None = None
    split_error: str | None = None
    drift: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    carried: dict[str, Carried] = field(default_factory=dict)
    item_name: ClassVar[str] = "nodes"  # the plural that messages use

    def __post_init__(self) -> None:
        self.ids = self.ids or [str(row) for row in range(self.num_items)]

    @property
    def num_items(self) -> int:
        return len(self.x)

    @property
    def num_edges(self) -> int:
        return 0 if self.edge_index is None else self.edge_index.size(1)

    @property
    def num_features(self) -> int:
        return self.x.size(1)

    @property
    def num_edge_features(self) -> int:
        return 0 if self.edge_attr is None else self.edge_attr.size(1)

    @property
    def num_graph_features(self) -> int:
        return 0

    @property
    def has_classes(self) -> bool:
        return self.target_kind in ("binary", "multiclass")

    @cached_property
    def known(self) -> Tensor:
        """[R] mask of the rows of `y` with at least one target."""
        return self.y >= 0 if self.has_classes else ~torch.isnan(self.y).all(1)

    @cached_property
    def labelled(self) -> Tensor:
        """Mask of the items with at least one target."""
        return self.known

    def in_id_order(self, items: Tensor) -> Tensor:
        """Return distinct items in the order of their ids."""
        chosen = torch.zeros(len(self.ids), dtype=torch.bool).index_fill_(0, items, True)
        return self.id_order[chosen[self.id_order]]

    @cached_property
    def id_order(self) -> Tensor:
        """All items in the order of their ids."""
        order = pc.sort_indices(pa.array(self.ids, pa.large_string()))
        return torch.from_numpy(order.to_numpy().astype("int64"))

    @property
    def strata(self) -> Tensor | None:
        """Each item's class, if it has exactly one."""
        return self.y if self.has_classes else None

    @property
    def row_ids(self) -> Sequence[str]:
        """A name for each row of `y`, and so of the predictions."""
        return self.ids

    def rows_of(self, items: Tensor) -> Tensor:
        """Return the rows of `y` that belong to `items`."""
        return items

    def predicted_items(self) -> Tensor:
        """Return what a prediction covers: every node, or every graph that could be read."""
        return torch.arange(len(self.x))

    def features_with(self, edge_index: Tensor | None) -> Tensor:
        """Return `x`, with any features that wait for the final edges worked out from these."""
        return self.x


class Snapshot(NamedTuple):
    """The `graph` as it stood at some time, and the ascending numbers of its `nodes` today."""

    nodes: Tensor
    graph: GraphData


@dataclass(kw_only=True)
class NodeGraph(GraphData):
    """One graph, before it is split. Its items are its nodes, and `y` has a row for each.

    Attributes:
        held_out: A standard split for links, whose training edges are `edge_index`.
        domains: [3] bounds of a source's and a target's nodes, if the graph is their union.
        listed: The labels and the split that its table gives the links.
        sides: [N] 1 or -1 where links join two kinds of node, else 0. None if the source cannot
            tell.
        links_only: Whether the data has nothing to predict but its links.
        structure: Makes [N, S] features from edges. A link task joins them to `x` only once edges
            are held out, as they would give those away.
        snapshots: Under a split by time, the graphs that `train` and `val` are served.
    """

    held_out: HeldOut | None = None
    domains: Tensor | None = None
    listed: ListedPairs | None = None
    sides: Tensor | None = None
    links_only: bool = False
    structure: Callable[[Tensor], Tensor] | None = None
    snapshots: dict[str, Snapshot] = field(default_factory=dict)

    def features_with(self, edge_index: Tensor | None) -> Tensor:
        if self.structure is None or edge_index is None:
            return self.x
        return torch.cat([self.x, self.structure(edge_index)], dim=1)


@dataclass(kw_only=True)
class LinkGraph(GraphData):
    """One graph with its training edges only. Its items are pairs of nodes; `ids` name the nodes.

    Attributes:
        pairs: [P, 2]: the training edges, the held-out edges and their negatives, each one way.
        y: [P], 1 for an edge and 0 for a negative.
        sides: [N] 1 or -1, if every link joins two kinds of node; 0 for a node of unknown kind.
        all_edges: The fingerprint of the edges before any was held out.
        ordered: Whether a → b and b → a differ.
    """

    pairs: Tensor
    sides: Tensor | None = None
    all_edges: str = ""
    ordered: bool = False
    item_name = "pairs"

    @property
    def num_items(self) -> int:
        return len(self.pairs)

    @property
    def links(self) -> Tensor:
        """Mask [P] of the pairs that are links between two nodes of the graph."""
        return self.y == 1


@dataclass(kw_only=True)
class GraphCollection(GraphData):
    """Many graphs, stored as their disjoint union. Its items are its graphs.

    A graph without nodes stands for an input that could not be read. It is in no batch.

    Attributes:
        ptr: [G + 1]; graph g owns the nodes from `ptr[g]` up to `ptr[g + 1]`.
        edge_index: [2, E] in the union's node numbers, grouped by graph, in the graphs' order.
        level: Whether `y` has a row per graph or per node.
        node_categories: If given, column j of `x` holds codes below `node_categories[j]`. Batches
            hold them one-hot, side by side.
        edge_categories: The same for `edge_attr`.
        graph_attr: [G, F] features of whole graphs, which a head reads beside the read-out.
        scaffolds: Returns [G] group numbers for the scaffold split.
        node_ids: A name for each node. Defaults to `graph:number`.
        node_names: Arrow's [N] text: the id that each node has in its table, if there is one.
        input_order: [N], the nodes in the order in which the input listed them, if that differs.
        tokens: Set if `x` [N, 1] holds word numbers; it becomes the spec's `tokens`.
    """

    ptr: Tensor
    edge_index: Tensor
    level: Level = "graph"
    node_categories: Sequence[int] = ()
    edge_categories: Sequence[int] = ()
    graph_attr: Tensor | None = None
    scaffolds: Callable[[], Tensor] | None = None
    node_ids: Sequence[str] = ()
    node_names: Any = None
    input_order: Tensor | None = None
    tokens: dict[str, Any] | None = None
    item_name = "graphs"

    @property
    def num_items(self) -> int:
        return len(self.ptr) - 1

    @property
    def num_features(self) -> int:
        return sum(self.node_categories) or super().num_features

    @property
    def num_edge_features(self) -> int:
        return sum(self.edge_categories) or super().num_edge_features

    @property
    def num_graph_features(self) -> int:
        return 0 if self.graph_attr is None else self.graph_attr.size(1)

    @cached_property
    def labelled(self) -> Tensor:
        if self.level == "graph":
            return self.known & (self.ptr.diff() > 0)
        return offsets(self.known)[self.ptr].diff() > 0

    @property
    def strata(self) -> Tensor | None:
        return super().strata if self.level == "graph" else None

    @property
    def row_ids(self) -> Sequence[str]:
        if self.level == "graph":
            return self.ids
        if self.node_ids:
            return self.node_ids
        sizes = zip(self.ids, self.ptr.diff().tolist(), strict=True)
        return [f"{graph}:{node}" for graph, size in sizes for node in range(size)]

    def rows_of(self, items: Tensor) -> Tensor:
        return items if self.level == "graph" else select_runs(self.ptr, items)[0]

    def predicted_items(self) -> Tensor:
        return self.ptr.diff().nonzero()[:, 0]


def edge_bounds(edge_index: Tensor, ptr: Tensor) -> Tensor:
    """Return the [G + 1] bounds of each graph's edges, which must be grouped by graph."""
    # A binary search needs only that earlier graphs' edges come first.
    return torch.searchsorted(edge_index[0].contiguous(), ptr)


def one_hot(codes: Tensor, categories: Sequence[int]) -> Tensor:
    """Expand [N, F] codes to [N, Σ categories]. Without categories they are features already."""
    if not categories:
        return codes
    sizes = torch.tensor(categories, device=codes.device)
    hot = torch.zeros(len(codes), sum(categories), dtype=torch.float32, device=codes.device)
    return hot.scatter_(1, codes + (sizes.cumsum(0) - sizes), 1.0)


def no_labels(size: int) -> dict[str, Any]:
    """The label fields of a `NodeGraph` that is read for its links."""
    return {"y": torch.full((size,), -1), "target_kind": "binary", "targets": []}


def kind_of_classes(count: int) -> TargetKind:
    return "binary" if count == 2 else "multiclass"
