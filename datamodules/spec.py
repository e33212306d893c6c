"""The first seam: how data describes itself to a method."""

from typing import Any, Literal, TypeAlias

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
classes: the class names in the order of the logits; empty unless there is one label per node.
class_counts: training examples per class, or [negatives, positives] per multi-label target.
target_mean, target_std: per regression target; batches hold (y − mean) / std.
target_spread: the deviation over training and validation, which is `normalised_mae`'s unit.
split_seed, split_fingerprint: what drew the split, and a hash of what trained and validated.
few_shot: present only under `FewShot`, where all else describes the target.
new_target: present only in what `read` is given for fine-tuning; only the features are fixed.
tokens: present only if `x` holds word numbers, as under `Documents`.
encoding: the source's own record of how it made the features.
"""
