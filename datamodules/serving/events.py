"""Serve the rows of an edge table: to learn from, with a past to go by, and to be ranked."""

from collections.abc import Iterator
from copy import copy
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.events import EventGraph
from datamodules.serving.loaders import Batches, Shuffler
from datamodules.splitting.negatives import other_targets
from datamodules.splitting.pairs import among, link_keys, pair_keys

_SHARE = 4  # an epoch that hides its rows learns from one in so many


class EventBatches(Batches):
    """Training rows, each with a fresh negative of the same source unless values are predicted.

    With `hiding`, each epoch takes its rows out of the graph, as held-out rows are. Under a split
    by time, all rows after a random moment go with them, so that the past predicts the future.
    """

    sampler: Shuffler

    def __init__(
        self,
        graph: EventGraph,
        data: Data,
        items: Tensor,
        y: Tensor,
        size: int | None,
        sampler: Shuffler,
        hiding: bool,
    ) -> None:
        count = -(-len(items) // _SHARE) if hiding else len(items)
        super().__init__(items[:count], partial(self._batch, data), size, sampler)
        self._graph, self._data, self._all, self._y, self._hiding = graph, data, items, y, hiding
        self._links = graph.history["link_index"].T.numpy()
        self._keys = link_keys(self._links, len(graph.x), graph.ordered)
        self._taken = np.sort(self._keys)

    def __iter__(self) -> Iterator[Data]:
        if self._hiding:
            random = np.random.RandomState([self.sampler.seed, self.sampler.epoch, 2])
            hidden, items = self._hidden(random), self._all.numpy()
            hidden[items[-1]] |= not hidden[items].any()
            chosen = random.permutation(items[hidden[items]])
            self._items = torch.from_numpy(np.resize(chosen, len(self._items)))
            self._collate = partial(self._batch, self._without(hidden))
        yield from super().__iter__()

    def _hidden(self, random: np.random.RandomState) -> np.ndarray:
        """Return a mask [L]. Rows of one time, or else of one pair, are hidden together."""
        graph, source = self._graph, self._links[:, 0]
        time = graph.history["link_time"].numpy()
        if graph.time_cut is None:
            pair = np.unique(self._keys, return_inverse=True)[1]
            return (random.permutation(pair.max() + 1) % _SHARE == 0)[pair]
        if graph.time_cut == "global":
            return time >= min(random.uniform(0.25, 0.75), time[-1])
        order = np.argsort(source, kind="stable")
        counts = np.bincount(source)
        places = counts.cumsum() - counts + counts * random.uniform(0.5, 1, len(counts))
        return time >= time[order[places.astype(int).clip(max=len(order) - 1)]][source]

    def _without(self, hidden: np.ndarray) -> Data:
        data, size, shown = copy(self._data), len(self._data.x), torch.from_numpy(~hidden)
        left = np.sort(pair_keys(torch.from_numpy(self._links[~hidden]), size))
        edges = torch.from_numpy(among(pair_keys(data.edge_index.cpu().T, size), left))
        data.edge_index, data.link_index = data.edge_index[:, edges], data.link_index[:, shown]
        data.hiding = True
        data.link_time, data.link_value = data.link_time[shown], data.link_value[shown]
        return data.update({n: data[n][edges] for n in ("edge_weight", "edge_attr") if n in data})

    def _batch(self, data: Data, items: Tensor) -> Data:
        graph, batch, random = self._graph, copy(data), self.sampler.random
        pairs = graph.pairs[items]
        if graph.has_values:
            return batch.update({"target_index": pairs, "y": self._y[items]})
        if not graph.ordered:
            turned = torch.from_numpy(random.rand(len(pairs), 1) < 0.5)
            pairs = pairs.flip(1).where(turned, pairs)
        about = graph.candidates.numpy(), self._taken, len(graph.x), graph.ordered
        others = torch.from_numpy(other_targets(pairs.numpy(), *about, random)[0])
        y = torch.cat([torch.ones_like(items), torch.zeros_like(items)])
        return batch.update({"target_index": torch.cat([pairs, others]), "y": y})
