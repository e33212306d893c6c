"""The first seam: how data describes itself to a method."""

from base64 import b64decode, b64encode
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

Level = Literal["node", "link", "graph"]
TargetKind = Literal["binary", "multiclass", "multilabel", "regression"]

Spec: TypeAlias = dict[str, Any]
"""Plain values only, so that a checkpoint stores them and opens with `weights_only=True`.

level: what is predicted for; a `Level`.
collection: whether the data is many graphs or one.
domains: whether the graph is a source and a target, told apart by `batch`.
target_kind: a `TargetKind`.
metric: the name of the data's headline score.
num_features, num_outputs: the widths of a model's input and of its logits.
num_edge_features: the width of `edge_attr`, or 0.
node_categories, edge_categories: the sizes of the one-hot fields, if the features are just those.
num_nodes, has_edges, has_edge_weights, directed, edge_fingerprint: the graph that was fitted.
targets: the target columns' names.
classes: the class names in the order of the logits; empty unless each item has one class.
class_counts: training examples per class, or [negatives, positives] per multi-label target.
target_mean, target_std: per regression target; batches hold (y − mean) / std.
target_spread: the deviation over training and validation, which is `normalised_mae`'s unit.
split_seed, split_fingerprint: what drew the split, and a hash of what trained and validated.
few_shot: present only under `FewShot`, where all else describes the target.
new_target: present only in what `read` is given for fine-tuning; only the features are fixed.
tokens: present only if `x` holds word numbers, as under `Documents`. Its `words` counts them, the
    unknown word 0 included; its `vectors` is None, or frozen ones for `unpack_vectors`.
largest_graph: present only for a collection; the most nodes that one of its graphs has.
encoding: the source's own record of how it made the features.
"""


def pack_vectors(vectors: Tensor) -> str:
    """Return [W, D] as text. Millions of floats in lists would slow every checkpoint down."""
    return b64encode(vectors.numpy().astype("<f4").tobytes()).decode("ascii")


def unpack_vectors(tokens: dict[str, Any]) -> Tensor | None:
    """Return the frozen word vectors [W, D] of a spec's `tokens`, if it has any."""
    if tokens["vectors"] is None:
        return None
    values = np.frombuffer(b64decode(tokens["vectors"]), "<f4").astype(np.float32)
    return torch.from_numpy(values).view(tokens["words"], -1)
