"""What the training rows of an edge table say of a pair of nodes. These statistics are ours."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.errors import require
from datamodules.spec import Spec, events_of
from zoo.layers.memo import Memo

_CELLS_AT_ONCE = 2**22
_KEPT_CELLS = 2**25  # a validation's statistics are kept if they have no more
_HALF_LIFE = 4  # of a source's links, counted back from its latest
_LATEST, _WINDOW = 32, 10  # links of a source
_PERIODS = 64
_RECENT = 0.1  # of all links
_PRIOR = 3.0  # rows at the overall mean, in each node's mean
_MEANS = (
    *("given by the source", "received by the source", "given by the target"),
    *("received by the target", "given lately by the source", "received lately by the target"),
    *("of the source, beyond its targets'", "of the target, beyond its sources'"),
    *("of the reverse link", "of the same link, earlier"),
)
_ENDS = ("links given", "links received", "links received lately", "time since the last link")


class Form(NamedTuple):
    """What kind of table a `History` describes. Values are scaled as (value − `mean`) / `std`."""

    two_kinds: bool
    ordered: bool
    timed: bool
    values: tuple[str, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def of(cls, spec: Spec) -> Self:
        events = events_of(spec)
        values = tuple(spec["classes"] or spec["targets"]) if events["values"] else ()
        scale = spec.get("target_mean", [0.0]), spec.get("target_std", [1.0])
        ordered = events["two_kinds"] or spec["directed"]
        return cls(events["two_kinds"], ordered, events["timed"], values, *map(tuple, scale))

    @property
    def pair_names(self) -> list[str]:
        """The names of the columns that depend on both ends."""
        if self.values:
            means = [f"{value}, mean {how}" for how in _MEANS for value in self.values]
            return [*means, "reverse links", "earlier rows of the link"]
        names = ["paths of three edges"] + ["paths of two edges"] * (not self.two_kinds)
        names += ["reverse link"] * (self.ordered and not self.two_kinds)
        lately = ["paths from the latest links", "follows the latest links", "links at that time"]
        return names + lately * (self.timed and self.ordered)

    @property
    def names(self) -> list[str]:
        """The names of `History.describe`'s columns."""
        ends = [f"{name}, of the {end}" for end in ("source", "target") for name in _ENDS]
        return self.pair_names + ends


class History:
    """Describes pairs from the `link_*` tensors of a batch, on the CPU.

    A pair's own row is never among those, as training hides it and held-out rows are not served.

    Attributes:
        ends: [N, 4], what `_ENDS` names. Counts are log(1 + ·).
        candidates: [T] the nodes that a link may lead to.
    """

    def __init__(
        self, index: Tensor, time: Tensor, value: Tensor, mask: Tensor, form: Form
    ) -> None:
        index, time, value = index.cpu(), time.cpu().float(), value.cpu().float()
        if not form.ordered:
            index, time, value = (
                torch.cat([index, index.flip(0)], 1),
                time.repeat(2),
                value.repeat(2, 1),
            )
        self.form, self.size, self.candidates = form, len(mask), mask.cpu().nonzero()[:, 0]
        (self._source, self._target), self._value = index.numpy(), value.numpy()
        self._time = time.numpy() / max(float(time.max()) if len(time) else 0, 1e-9)
        self._lately = np.exp((self._time - 1) / _RECENT)
        self._last, active = np.zeros((2, self.size))
        np.maximum.at(self._last, self._source, self._time)
        np.maximum.at(active, self._target, self._time)
        counts = [self._sum(self._source), self._sum(self._target)]
        counts.append(self._sum(self._target, self._lately) * form.timed)
        idle = (1 - np.maximum(active, self._last)) * form.timed
        self.ends = torch.from_numpy(np.column_stack([*np.log1p(counts), idle])).float()
        self._kept: dict[tuple[int, bytes], Tensor] = {}

    def describe(self, pairs: Tensor) -> Tensor:
        """Shapes: [P, 2] -> [P, F], as `Form.names` lists."""
        pairs = pairs.cpu()
        both = self._of_values(*pairs.numpy().T) if self.form.values else self.of_pairs(pairs)
        return torch.cat([both, self.ends[pairs[:, 0]], self.ends[pairs[:, 1]]], 1)

    def linked(self, sources: Tensor) -> Tensor:
        """Return the mask [R, T] of the candidates that each source has linked to, or is."""
        known = self._links[sources.numpy()][:, self.candidates.numpy()].toarray() > 0
        return torch.from_numpy(known) | (sources[:, None] == self.candidates)

    @cached_property
    def _links(self) -> sp.csr_array:
        return self._matrix(np.ones(len(self._source))).sign()

    # Whether there will be a link

    def rows(self, sources: Tensor) -> Tensor:
        """Return [F, R, T]: log(1 + `Form.pair_names`), for `sources` and all candidates."""
        return self._keep(self._rows, sources)

    def of_pairs(self, pairs: Tensor) -> Tensor:
        """Pick `pairs` [P, 2] from their `rows`: [P, F]. A pair that is no possible link gets 0."""
        return self._keep(self._picked, pairs)

    def _keep(self, build: Callable[[Tensor], Tensor], nodes: Tensor) -> Tensor:
        name = nodes.dim(), nodes.cpu().numpy().tobytes()
        if (found := self._kept.get(name)) is None:
            found = build(nodes.cpu())
            if sum(kept.numel() for kept in self._kept.values()) + found.numel() <= _KEPT_CELLS:
                self._kept[name] = found
        return found

    def _rows(self, sources: Tensor) -> Tensor:
        found = np.empty((len(self._parts), len(sources), len(self.candidates)), np.float32)
        for own, part in zip(found, self._parts, strict=True):
            own[:] = part(sources.numpy())
        return torch.from_numpy(np.log1p(found, out=found))

    def _picked(self, pairs: Tensor) -> Tensor:
        found = np.zeros((len(pairs), len(self.form.pair_names)), np.float32)
        for sources, *places in in_blocks(pairs, self.candidates, self.size):
            own, rows, columns = (each.numpy() for each in places)
            found[own] = np.column_stack([p(sources.numpy())[rows, columns] for p in self._parts])
        return torch.from_numpy(np.log1p(found))

    @cached_property
    def _parts(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        form, columns, links = self.form, self.candidates.numpy(), self._links
        given, received = (_inverse_root(links.sum(axis)) for axis in (1, 0))
        across, onward = (given @ links @ received).tocsr(), links[:, columns].T.tocsr()

        def three(start: sp.csr_array) -> Callable[[np.ndarray], np.ndarray]:
            """Σ over u → a ← b → v of start(u, a) / √(d_a d_b)."""
            return lambda rows: (onward @ (across @ start[rows].T).toarray()).T

        def product(left: sp.csr_array, right: sp.csr_array) -> Callable[[np.ndarray], np.ndarray]:
            right = right.tocsr()[:, columns]
            return lambda rows: (left[rows] @ right).toarray()

        parts = [three(links)]
        if not form.two_kinds:
            either = (links + links.T).sign().tocsr()
            parts.append(product(either, _inverse_root(either.sum(1)) @ either))
            parts += [product(links.T.tocsr(), _inverse_root(np.ones(self.size)))] * form.ordered
        if form.timed and form.ordered:
            age = ages(self._source, self._time)
            latest = self._matrix(0.5 ** (age / _HALF_LIFE) * (age < _LATEST))
            latest.eliminate_zeros()
            parts += [three(10 * latest), product(10 * latest, received @ self._followers())]
            periods = self._periods()[:, columns]
            parts.append(lambda rows: periods[_period(self._last[rows])])
        return parts

    def _followers(self) -> sp.csr_array:
        """Return [N, N]: how often a source linked two targets within `_WINDOW` links."""
        order = np.argsort(self._source, kind="stable")
        source, target, total = self._source[order], self._target[order], self._matrix(None)
        for gap in range(1, _WINDOW + 1):
            near = np.flatnonzero(source[gap:] == source[:-gap])
            weights = np.full(len(near), gap**-0.5, np.float32)
            total += sp.csr_array((weights, (target[near], target[near + gap])), total.shape)
        return total + 0.5 * total.T

    def _periods(self) -> np.ndarray:
        """Return [B, N]: each target's links in and around each period."""
        counts = np.bincount(
            _period(self._time) * self.size + self._target, None, _PERIODS * self.size
        )
        steps = np.arange(_PERIODS)
        near = 0.6 ** np.abs(steps[:, None] - steps)
        return near.astype(np.float32) @ counts.reshape(_PERIODS, -1).astype(np.float32)

    def _matrix(self, weights: np.ndarray | None) -> sp.csr_array:
        shape = self.size, self.size
        if weights is None:
            return sp.csr_array(shape, dtype=np.float32)
        return sp.csr_array((weights.astype(np.float32), (self._source, self._target)), shape)

    # What a link's value will be

    @property
    def received_means(self) -> Tensor:
        """[N] the mean of the last column of values that each node has received."""
        return torch.from_numpy(self._means[1][:, -1]).float()

    def _of_values(self, u: np.ndarray, v: np.ndarray) -> Tensor:
        given, received, given_lately, received_lately, lenient, liked = self._means
        keys, values, counts = self._by_pair
        listed = []
        for wanted in (v * self.size + u, u * self.size + v):
            place = np.searchsorted(keys[:-1], wanted)
            listed.append(np.where(keys[place] == wanted, place, -1))
        columns = [
            given[u],
            received[u],
            given[v],
            received[v],
            given_lately[u],
            received_lately[v],
        ]
        columns += [lenient[u], liked[v], *(values[place] for place in listed)]
        columns += [np.log1p(counts[place]) for place in listed]
        return torch.from_numpy(np.column_stack(columns)).float()

    @cached_property
    def _centred(self) -> np.ndarray:
        values = (self._value - np.array(self.form.mean)) / np.array(self.form.std)
        known = ~np.isnan(values)
        return values - np.nansum(values, 0) / known.sum(0).clip(min=1)

    @cached_property
    def _means(self) -> list[np.ndarray]:
        """Each is [N, C]. The last two fit value = mean + source's term + target's term."""
        source, target, values = self._source, self._target, self._centred
        means = [
            self._mean(end, values, weight)
            for weight in (1, 4 * self._lately)
            for end in (source, target)
        ]
        liked = means[1]
        for _ in range(3):
            lenient = self._mean(source, values - liked[target], 1)
            liked = self._mean(target, values - lenient[source], 1)
        return [*means, lenient, liked]

    @cached_property
    def _by_pair(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sorted keys, with each one's mean and count. The last entry stands for no row."""
        keys, pair = np.unique(self._source * self.size + self._target, return_inverse=True)
        counts = np.bincount(pair, minlength=len(keys) + 1)
        sums = [np.bincount(pair, own, len(counts)) for own in np.nan_to_num(self._centred).T]
        return np.append(keys, -1), np.column_stack(sums) / counts.clip(min=1)[:, None], counts

    def _mean(self, nodes: np.ndarray, values: np.ndarray, weight: np.ndarray | int) -> np.ndarray:
        sums = (self._sum(nodes, weight * np.nan_to_num(own)) for own in values.T)
        counts = (self._sum(nodes, weight * 1.0 * ~np.isnan(own)) for own in values.T)
        return np.column_stack([s / (n + _PRIOR) for s, n in zip(sums, counts, strict=True)])

    def _sum(self, nodes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(nodes, weights, self.size)


class Histories:
    """Keeps the `History` of the training epoch, and that of the whole graph beside it."""

    def __init__(self, spec: Spec) -> None:
        self.form = Form.of(spec)
        self._memos = Memo[History](), Memo[History]()

    def __call__(self, graph: Data) -> History:
        tensors = links_of(graph), graph.link_time, graph.link_value, graph.link_candidate
        return self._memos["hiding" in graph](History, *tensors, self.form)


def links_of(graph: Data) -> Tensor:
    """Return a batch's training rows, [2, L]."""
    require("link_index" in graph, "This model reads a table of edges. Use Run.predict.")
    return graph.link_index


def ages(source: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return how many later links each link's source has. Links of one time share their mean."""
    order = np.lexsort((time, source))
    keys = source[order] + time[order].astype(float) / 2
    first, last = (np.searchsorted(keys, keys, side) for side in ("left", "right"))
    age = np.empty(len(order))
    age[order] = np.searchsorted(keys, source[order] + 1) - (first + last + 1) / 2
    return age


def in_blocks(pairs: Tensor, targets: Tensor, width: int) -> Iterator[tuple[Tensor, ...]]:
    """Group `pairs` [P, 2] by source, for scores that come as rows over the sorted `targets`.

    Yields some sources [R], the places of their pairs, and each of those pairs' row and column.
    A pair of a node with itself, or with no candidate, is left out.
    """
    columns = torch.searchsorted(targets, pairs[:, 1].contiguous()).clamp_max(len(targets) - 1)
    places = ((targets[columns] == pairs[:, 1]) & (pairs[:, 0] != pairs[:, 1])).nonzero()[:, 0]
    places = places[pairs[places, 0].argsort(stable=True)]
    sources, rows = pairs[places, 0].unique_consecutive(return_inverse=True)
    step = block_size(width)
    for first in range(0, len(sources), step):
        span = slice(*torch.searchsorted(rows, rows.new_tensor([first, first + step])).tolist())
        yield sources[first : first + step], places[span], rows[span] - first, columns[places[span]]


def block_size(width: int) -> int:
    """Return how many sources to score at once in a graph of so many nodes."""
    return max(1, _CELLS_AT_ONCE // width)


def _period(time: np.ndarray) -> np.ndarray:
    return (time * _PERIODS).astype(np.int64).clip(max=_PERIODS - 1)


def _inverse_root(degrees: np.ndarray) -> sp.dia_array:
    return sp.diags_array(degrees.clip(min=1).astype(np.float32) ** -0.5)
