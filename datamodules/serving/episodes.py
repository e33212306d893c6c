"""The batches of `FewShot`: whole data sets or pieces of them, and draws of examples."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import breadth_first_order
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import subgraph

from datamodules.cache import Cache
from datamodules.files.encoders.structure import width_in
from datamodules.graph import GraphCollection, GraphData, one_hot
from datamodules.precompute.aligned import AlignedFeatures
from datamodules.precompute.step import Step
from datamodules.precompute.svd import SVDFeatures
from datamodules.segments import select_runs
from datamodules.serving.loaders import Shuffler


def classes_of(graph: GraphData) -> Tensor:
    """Return each item's class, or −1 where it has none."""
    if graph.has_classes and len(graph.y) == graph.num_items:
        return graph.y.where(graph.labelled, -1)
    return torch.full((graph.num_items,), -1)


def align(graph: GraphData, steps: Sequence[Step]) -> Data:
    """Return a data set with the steps' results, its `svd_features` as `x`, and classes as `y`."""
    data = Data(one_hot(graph.x, getattr(graph, "node_categories", ())), graph.edge_index)
    if isinstance(graph, GraphCollection):
        data.ptr, data.batch = graph.ptr, torch.repeat_interleave(graph.ptr.diff())
    aligns = any(isinstance(step, SVDFeatures | AlignedFeatures) for step in steps)
    for step in steps if aligns else (SVDFeatures(), *steps):
        if isinstance(step, AlignedFeatures):
            step = replace(step, featureless=width_in(graph.encoding) == graph.num_features)
        results = step.run(data, Cache())
        data.update({k: v for k, v in results.items() if k not in (*step.shared, *step.per_graph)})
    return data.update({"x": data.svd_features, "y": classes_of(graph)})


def draw_examples(y: Tensor, shots: int, draws: int, seed: int) -> Tensor:
    """Return [draws, S] rows: `shots` of each class, or all that it has, class by class.

    A draw depends on the labels, the seed and its own number alone.
    """
    labels = y.numpy()
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0])]
    streams = (np.random.RandomState([seed, number]) for number in range(draws))
    rows = [np.concatenate([s.permutation(each)[:shots] for each in classes]) for s in streams]
    return torch.from_numpy(np.stack(rows))


def cut_piece(whole: Data, limit: int | None, random: np.random.RandomState) -> Data:
    """Return at most `limit` nodes, grown breadth first; of a collection, whole random graphs.

    `whole` has tensors with a row per node, `edge_index`, `y` and perhaps `ptr`.
    """
    size = len(whole.x)
    if limit is None or size <= limit:
        return copy(whole)
    if "ptr" in whole:
        order = torch.from_numpy(random.permutation(len(whole.y))).long()
        fitting = int((whole.ptr.diff()[order].cumsum(0) <= limit).sum())
        items = order[: max(fitting, 1)]
        nodes, owner, ptr = select_runs(whole.ptr, items)
        fields = {"batch": owner, "ptr": ptr}
    else:
        items = nodes = _grow(whole.edge_index, size, limit, random)
        fields = {}
    for name, tensor in whole:
        if name not in ("edge_index", "y", *fields):
            fields[name] = tensor[nodes]
    edge_index, _ = subgraph(nodes, whole.edge_index, relabel_nodes=True, num_nodes=size)
    return Data(edge_index=edge_index, y=whole.y[items], **fields)


def _grow(edge_index: Tensor, size: int, limit: int, random: np.random.RandomState) -> Tensor:
    # Under random names, or the last layer would always favour the lowest numbers.
    name = random.permutation(size)
    ends = tuple(name[edge_index.numpy()])
    graph = sp.csr_array((np.ones(len(ends[0])), ends), shape=(size, size))
    taken, left = np.zeros(size, bool), limit
    while left:
        found = breadth_first_order(graph, taken.argmin(), return_predecessors=False)
        found = found[~taken[found]][:left]
        taken[found], left = True, left - len(found)
    return torch.from_numpy(np.flatnonzero(taken[name]))


def join_pieces(sets: Sequence[Data], limit: int | None, sampler: Shuffler, items: Tensor) -> Data:
    """Return a training batch, without labels: the union of a new piece of each chosen set."""
    pieces = [cut_piece(sets[item], limit, sampler.random) for item in items.tolist()]
    starts = np.cumsum([0, *(len(piece.x) for piece in pieces[:-1])]).tolist()
    edges = [piece.edge_index + start for piece, start in zip(pieces, starts, strict=True)]
    names = set(pieces[0].keys()) - {"edge_index", "y", "batch", "ptr"}
    rows = {name: torch.cat([piece[name] for piece in pieces]) for name in names}
    return Data(edge_index=torch.cat(edges, dim=1), **rows)


def training_episode(
    sets: Sequence[Data], limit: int | None, shots: int, draws: int, sampler: Shuffler, item: Tensor
) -> Data:
    """Return a training batch with labels: a new piece of one set, with new draws of examples."""
    piece = cut_piece(sets[int(item)], limit, sampler.random)
    return episode(piece, shots, draws, sampler.random.randint(2**31), None)


def episode(data: Data, shots: int, draws: int, seed: int, num_classes: int | None) -> Data:
    """Return a data set as one batch, with `draws` of `shots` examples a class.

    With `num_classes`, the batch is for prediction, and holds the examples' labels only.
    """
    rows, labelled = torch.arange(len(data.y)), int((data.y >= 0).sum())
    batch = Data(**data.to_dict(), target_index=rows, row_index=rows)
    if labelled:
        support = draw_examples(data.y, shots, draws, seed)
        if num_classes or support.size(1) < labelled:  # something is left to score
            batch.support_index, batch.support_y = support, data.y[support[0]]
    if num_classes:
        batch.y, batch.num_classes = None, num_classes
    return batch


def pick(batches: Sequence[Data], item: Tensor) -> Data:
    return copy(batches[int(item)])
