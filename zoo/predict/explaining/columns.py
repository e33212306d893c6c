"""The user's own columns among a model's features: where each lies, and what hides it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from datamodules import GraphCollection, Spec
from datamodules.files.columns.vectors import whole_name
from datamodules.files.encoders import structure
from datamodules.files.encoders.features import width
from datamodules.graph import GraphData

_SPARSE = 0.05
_QUARTILE = 0.674  # of a normal distribution, in deviations
_SAMPLED_CELLS = 2**24


class UserColumn(NamedTuple):
    """The `places` in the batch's `tensor` that stand for one column, with their `encodings`."""

    name: str
    tensor: str
    places: slice
    encodings: Sequence[dict[str, Any]] = ()
    kind: str = "column"
    of_whole_graph: bool = False

    def value(self, row: Tensor) -> str:
        """Spell the cell that a `row` of the tensor was made from, if that can be told."""
        own = row[self.places].double()
        if not self.encodings:
            return f"{float(own[0]):.6g}" if len(own) == 1 else ""
        encoding = self.encodings[0]
        if "categories" in encoding:
            name = encoding["categories"][int(own.argmax())] if own.any() else ""
            return "" if name.startswith("D") else name  # a rare one is stored as a digest
        if "fill" not in encoding or len(own) > 1:
            return ""
        scale = encoding["scale"]
        value = float(own[0]) * scale + encoding["centre"]
        if math.isnan(value) or abs(value - encoding["fill"]) < 1e-7 * scale:  # a gap
            return ""
        value = round(value, 5 - math.floor(math.log10(scale)))  # the rest is float32's rounding
        if "log" in encoding:
            value = float(format(math.sinh(value) * encoding["log"], ".5g"))
        return f"{value + 0.0:.12g}"


def user_columns(spec: Spec) -> list[UserColumn]:
    """Return the columns of all the tables, and one for any features that the edges gave.

    Tensors that came without a table have one for each entry. Codes, such as an atom's, have none.
    """
    encoding, made = spec["encoding"], structure.width_in(spec["encoding"])
    coded, last = spec["node_categories"] or "tokens" in spec, spec["num_features"] - made
    tensors = {
        "x": (0 if coded else last, ("columns", "graph_columns")),
        "edge_attr": (
            0 if spec["edge_categories"] else spec["num_edge_features"],
            ("edge_columns",),
        ),
        "graph_attr": (spec.get("num_graph_features", 0), ("extra_columns",)),
    }
    found: list[UserColumn] = []
    for tensor, (count, keys) in tensors.items():
        named = list(_of_tables(tensor, [(key, e) for key in keys for e in encoding.get(key, ())]))
        bare = (UserColumn(f"{tensor}[{j}]", tensor, slice(j, j + 1)) for j in range(count))
        found += named if named and named[-1].places.stop == count else bare
    if made:
        name = "degree" if encoding["structure"] == "degrees" else "place in the graph"
        found.append(UserColumn(name, "x", slice(last, last + made), kind="statistic"))
    return found


def _of_tables(
    tensor: str, encodings: Sequence[tuple[str, dict[str, Any]]]
) -> Iterator[UserColumn]:
    """The entries of a vector are one column again."""
    start, own = 0, list[dict[str, Any]]()
    for (key, encoding), following in zip(encodings, [*encodings[1:], None], strict=False):
        own.append(encoding)
        name = whole_name(encoding["name"])
        if following is None or whole_name(following[1]["name"]) != name:
            places = slice(start, start := start + sum(map(width, own)))
            whole = key in ("graph_columns", "extra_columns")
            yield UserColumn(name, tensor, places, own, of_whole_graph=whole)
            own = []


def stand_ins(graph: GraphData, columns: Sequence[UserColumn]) -> dict[str, Tensor]:
    """Return [3, D] for each tensor with columns: a low value, a high one, and the usual one.

    A hidden column takes the low and the high value in turn, which lie evenly around its mean: at
    the mean alone, a model with a threshold there would always answer as for one side. What is
    rarely filled, such as a word, is simply absent.
    """
    found = {}
    for name in {column.tensor for column in columns}:
        rows = getattr(graph, name)
        rows = rows[:: rows.numel() // _SAMPLED_CELLS + 1].float().nan_to_num()
        rows = rows if len(rows) else rows.new_zeros(1, rows.size(1))
        mean, deviation = rows.mean(0), rows.std(0, correction=0)
        binary, absent = ((rows == 0) | (rows == 1)).all(0), (rows != 0).float().mean(0) < _SPARSE
        for column in (column for column in columns if column.tensor == name):
            absent[column.places] |= column.kind != "column"
            start = column.places.start
            for encoding in column.encodings:  # the fit's own statistics, as new rows may be few
                own = slice(start, start := start + width(encoding))
                share = _share_of_ones(encoding, graph, mean[own])
                binary[own], deviation[own] = share is not None, 1.0
                mean[own] = 0.0 if share is None else share
                absent[own] = "width" in encoding or (share is not None and mean[own] < _SPARSE)
        step = torch.where(binary, torch.minimum(mean, 1 - mean), _QUARTILE * deviation)
        values = torch.stack([mean - step, mean + step, torch.where(binary, mean.round(), mean)])
        found[name] = values.masked_fill(absent, 0.0)
    return found


def _share_of_ones(
    encoding: dict[str, Any], graph: GraphData, seen: Tensor
) -> Tensor | float | None:
    """Return the means of a column that is encoded as 0 and 1, and None for any other."""
    if "categories" in encoding:
        return 1 / width(encoding) if isinstance(graph, GraphCollection) else seen.clone()
    is_indicator = (encoding.get("centre"), encoding.get("scale")) == (0, 1)
    return encoding["fill"] if is_indicator else None
