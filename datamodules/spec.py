"""How data describes itself to a method."""

from base64 import b64decode, b64encode
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor

Level = Literal["node", "link", "graph"]
TargetKind = Literal["binary", "multiclass", "multilabel", "regression"]


class Spec(TypedDict):
    """The description of data that a method is built from, and that its checkpoints store.

    It is a dict of plain values, so that a checkpoint opens with `weights_only=True`.

    Attributes:
        level: What is predicted for.
        collection: Whether the data is many graphs or one.
        domains: Whether the graph is a source and a target, which `batch` tells apart.
        target_kind: What the labels are.
        metric: The name of the headline score.
        num_features: The width of `x`.
        num_edge_features: The width of `edge_attr`, or 0.
        node_categories: The sizes of the one-hot fields, if `x` consists of those.
        edge_categories: The same for `edge_attr`.
        num_outputs: The width of the logits.
        num_nodes: The number of nodes, over all graphs.
        has_edges: Whether the data came with edges.
        has_edge_weights: Whether those have weights.
        directed: Whether edges were kept in one direction.
        targets: The names of the target columns.
        classes: The class names in the order of the logits. Empty unless each item has one class.
        encoding: The source's own record of how it made the features.
        edge_fingerprint: A hash of the edges.
        split_fingerprint: A hash of the items that trained and validated.
        split_seed: The seed that drew the split.
        class_counts: Except in regression, the training examples of each class, or the negatives
            and positives of each multi-label target.
        target_mean: In regression, each target's training mean. Batches hold (y − mean) / std.
        target_std: In regression, each target's training deviation.
        target_spread: In regression, the deviation over training and validation, which is the unit
            of `normalised_mae`.
        table_columns: The columns of `x` that read as a table's, and not as words, codes or an
            embedding. `Context` describes these.
        largest_graph: In a collection, the most nodes that one graph has.
        num_graph_features: Present if a collection has `graph_attr`; its width.
        tokens: Present if `x` holds word numbers, as under `Documents`. Its `words` counts them,
            the unknown word 0 included, and its `vectors` are None or frozen word vectors.
        num_candidates: Present if links come from a table of events; how many nodes a link may
            lead to. `encoding["events"]` then says whether it has `two_kinds` of node, `values` to
            predict, and is `timed`.
        few_shot: Present under `FewShot`, where the other keys describe the target.
        new_target: Present in what `read` is given for fine-tuning. Only the encoding of the
            features then holds.
    """

    level: Level
    collection: bool
    domains: bool
    target_kind: TargetKind
    metric: str
    num_features: int
    num_edge_features: int
    node_categories: list[int]
    edge_categories: list[int]
    num_outputs: int
    num_nodes: int
    has_edges: bool
    has_edge_weights: bool
    directed: bool
    targets: list[str]
    classes: list[str]
    encoding: dict[str, Any]
    edge_fingerprint: str
    split_fingerprint: str
    split_seed: int
    class_counts: NotRequired[list[Any]]
    target_mean: NotRequired[list[float]]
    target_std: NotRequired[list[float]]
    target_spread: NotRequired[list[float]]
    table_columns: NotRequired[list[int]]
    largest_graph: NotRequired[int]
    num_graph_features: NotRequired[int]
    tokens: NotRequired[dict[str, Any]]
    num_candidates: NotRequired[int]
    few_shot: NotRequired[bool]
    new_target: NotRequired[bool]


def events_of(spec: Spec) -> dict[str, bool]:
    """Return what the spec says of its table of events, or nothing if the data is no such table."""
    return spec["encoding"].get("events", {})


def pack_vectors(vectors: Tensor) -> str:
    """Return [W, D] as text. Millions of floats in lists would slow every checkpoint down."""
    return b64encode(vectors.numpy().astype("<f4").tobytes()).decode("ascii")


def unpack_vectors(tokens: dict[str, Any]) -> Tensor | None:
    """Return the frozen word vectors [W, D] of a spec's `tokens`, if it has any."""
    if tokens["vectors"] is None:
        return None
    values = np.frombuffer(b64decode(tokens["vectors"]), "<f4").astype(np.float32)
    return torch.from_numpy(values).view(tokens["words"], -1)
