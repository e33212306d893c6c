"""Statistics of each node's neighbourhood, and of its place in the graph."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch_geometric.data import Data

from datamodules.graph import one_hot
from datamodules.memory import require_memory
from datamodules.precompute.step import Step
from datamodules.progress import progress

NEARBY, REGION = 8, 64  # steps of a lazy walk
TERMS = 20  # Chebyshev polynomials; the later ones hold 0.03% of the longer walk's weight
PAGERANK_STEPS, DAMPING = 10, 0.85
MAX_COLUMNS = 200
FEW_COLUMNS = 100
ROUNDING = 1e-6
_COLUMNS_AT_ONCE = 16  # one cache line
_STATISTICS = (
    *("neighbours' mean", "mean two hops away", "neighbours' maximum", "neighbours' minimum"),
    *("mean nearby", "mean in the region"),
)


@dataclass(frozen=True)
class Context(Step):
    """Attaches `context` [N, C]: statistics of log(1 + degree), and of some columns of `x`.

    With P the mean over a node's neighbours, a column v gives P v, P² v, the neighbours' maximum
    and minimum, and two wider means. Those are Lᵗ v for the lazy walk L = (I + P) / 2: `nearby` for
    t = 8, and `region` for t = 64. The second is measured from its component's mean, so that it
    tells where in the graph a node lies. A node without neighbours counts as its own. The log
    degree itself and the log PageRank come first.

    Both walks are sums of the same 21 Chebyshev polynomials of P, so a column costs O(E).

    Attributes:
        columns: The numbers of the columns of `x` to describe.
        weighted: Weigh the means by `edge_weight`, and add the log of each node's total weight.
        directed: Take a node's senders as its neighbours, and add the out-degree and the mean over
            its receivers. The two walks go both ways.
        categories: The sizes of the one-hot fields, if `x` holds their codes.
    """

    columns: tuple[int, ...] = ()
    weighted: bool = False
    directed: bool = False
    categories: tuple[int, ...] = ()
    reads = ("x", "edge_index", "edge_weight")

    def names(self, features: Sequence[str]) -> list[str]:
        """Name the columns of `context`, given the names of all the columns of `x`."""
        described = ["degree", *(features[column] for column in self.columns)]
        return [*self._own, *(f"{name}, {how}" for name in described for how in self._statistics)]

    @property
    def width(self) -> int:
        """C."""
        return len(self._own) + (1 + len(self.columns)) * len(self._statistics)

    @property
    def _own(self) -> list[str]:
        extra = ["total weight"] * self.weighted + ["out-degree"] * self.directed
        return ["degree", "PageRank", *extra]

    @property
    def _statistics(self) -> list[str]:
        return [*_STATISTICS, *["receivers' mean"] * self.directed]

    def compute(self, graph: Data) -> dict[str, Tensor]:
        size, device = graph.num_nodes, graph.x.device
        require_memory(
            8 * size * self.width,  # the cache writes it through a copy
            f"The context of {size:,} nodes, {self.width:,} columns wide,",
            "Set --model.context to structure or none.",
        )
        adjacency = _adjacency(graph, self.weighted)
        near = _Neighbours(adjacency)
        back = _Neighbours(sp.csr_array(adjacency.T)) if self.directed else near
        wide = _Walks(_Neighbours(adjacency.maximum(adjacency.T)) if self.directed else near)
        own = [near.log_degree, _pagerank(back).log()]
        own += [torch.from_numpy(np.log1p(adjacency.sum(1)))] * self.weighted
        own += [back.log_degree] * self.directed
        context = torch.empty(size, self.width, dtype=torch.float32)
        context[:, : len(own)] = torch.stack(own, dim=1)
        rest = context[:, len(own) :].unflatten(1, (-1, len(self._statistics)))
        x = one_hot(graph.x.cpu(), self.categories)[:, list(self.columns)].float()
        x = torch.column_stack([near.log_degree, x])
        with progress("Context", x.size(1)) as advance:
            blocks = x.split(_COLUMNS_AT_ONCE, 1), rest.split(_COLUMNS_AT_ONCE, 1)
            for v, place in zip(*blocks, strict=True):
                mean = near.mean(v := v.contiguous())
                found = [mean, near.mean(mean), near.maximum(v), -near.maximum(-v), *wide.means(v)]
                place.copy_(torch.stack([*found, back.mean(v)] if self.directed else found, dim=2))
                advance(v.size(1))
        return {"context": context.to(device)}


def count_filled(x: Tensor) -> Tensor:
    """Return how many entries of each column are not 0. Shapes: [N, D] -> [D]."""
    # In blocks, since counting copies its input as 64-bit integers.
    return torch.stack([rows.count_nonzero(0) for rows in x.split(2**12)]).sum(0)


def table_columns(x: Tensor) -> list[int]:
    """Return the columns of `x` [N, D] that read as a table's, and so are worth describing.

    Those are all of up to 100. Of more, they are the numbers, which are mostly not 0 and not all 0
    or 1, unless there are over 200. So a bag of words or a wide embedding has none. Among counts or
    weights of words, a column that starts at 0 and has their scale is just a common word.
    """
    if x.size(1) <= FEW_COLUMNS:
        return list(range(x.size(1)))
    filled, (low, high) = count_filled(x) > len(x) / 2, x.aminmax(dim=0)
    weighed = high[~filled & (high != 1) & (high > 0)]
    if len(weighed) > FEW_COLUMNS:
        counts = torch.equal(weighed, weighed.round())
        filled &= (low != 0) | (x.mean(0) > weighed.median()) | (counts & (high != high.round()))
    found = filled.nonzero()[:, 0].tolist()
    numbers = [j for j in found if ((x[:, j] != 0) & (x[:, j] != 1)).any()]
    return numbers if len(numbers) <= MAX_COLUMNS else []


def _adjacency(graph: Data, weighted: bool) -> sp.csr_array:
    """Row i lists what node i receives."""
    source, target = graph.edge_index.cpu().numpy().astype(np.int32)
    given = graph.edge_weight if weighted else None
    weight = np.ones(len(source), np.float32) if given is None else given.cpu().float().numpy()
    return sp.csr_array((weight, (target, source)), shape=(graph.num_nodes,) * 2)


class _Neighbours:
    """Means and maxima over the rows of an adjacency matrix. Shapes: [N, K] -> [N, K]."""

    def __init__(self, adjacency: sp.csr_array) -> None:
        degree = np.diff(adjacency.indptr)
        self.log_degree = torch.from_numpy(np.log1p(degree, dtype=np.float32))
        if not degree.all():
            adjacency = sp.csr_array(adjacency + sp.diags_array(np.float32(degree == 0)))
        self.total = np.add.reduceat(adjacency.data, adjacency.indptr[:-1], dtype=np.float64)
        self.walk = adjacency.copy()
        self.walk.data /= self.total.repeat(np.diff(adjacency.indptr))
        self._senders, self._starts, self._shares = map(
            torch.from_numpy, (self.walk.indices, self.walk.indptr[:-1], self.walk.data)
        )

    def mean(self, v: Tensor) -> Tensor:
        shares = self._shares
        return F.embedding_bag(
            self._senders, v, self._starts, mode="sum", per_sample_weights=shares
        )

    def maximum(self, v: Tensor) -> Tensor:
        return F.embedding_bag(self._senders, v, self._starts, mode="max")


class _Walks:
    """The two lazy walks on an undirected graph."""

    def __init__(self, neighbours: _Neighbours) -> None:
        self._mean, total = neighbours.mean, neighbours.total
        _, self._component = connected_components(neighbours.walk, connection="strong")
        share = total / np.bincount(self._component, total)[self._component]
        self._stationary = sp.csr_array((share, (self._component, np.arange(len(share)))))

    def means(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """Return L⁸ v, and L⁶⁴ v less its limit. Shapes: [N, K] -> [N, K] twice."""
        limit = torch.from_numpy((self._stationary @ v.numpy())[self._component]).float()
        nearby, region = limit.clone(), torch.zeros_like(v)
        # Where a column is constant, only rounding would be left, and a network would scale it up.
        rest = (v - limit).masked_fill_((v - limit).abs() <= ROUNDING * limit.abs(), 0)
        for order, term in enumerate(self._chebyshev(rest)):
            nearby.add_(term, alpha=coefficient(NEARBY, order))
            region.add_(term, alpha=coefficient(REGION, order))
        return nearby, region

    def _chebyshev(self, v: Tensor) -> Iterator[Tensor]:
        before, latest = v, self._mean(v)
        yield from (before, latest)
        for _ in range(TERMS - 1):
            before, latest = latest, self._mean(latest).mul_(2).sub_(before)
            yield latest


def coefficient(steps: int, order: int) -> float:
    """Return cₖ in ((1 + λ) / 2)ᵗ = Σₖ cₖ Tₖ(λ)."""
    return math.comb(2 * steps, steps + order) / 4**steps * (2 if order else 1)


def _pagerank(receivers: _Neighbours) -> Tensor:
    """Ten steps from even ranks. They have a mean of 1, whatever the size of the graph."""
    rank = np.ones(len(receivers.total), np.float32)
    for _ in range(PAGERANK_STEPS):
        rank = 1 - DAMPING + DAMPING * (rank @ receivers.walk)
    return torch.from_numpy(rank)
