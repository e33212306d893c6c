"""Draw each item's walks from the stored ones, and find the repeats among them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.precompute.walks import Neighbours


class DrawnWalks(NamedTuple):
    """R items with m walks each, of T = L + 1 positions."""

    nodes: Tensor  # [R, m, T]
    edges: Tensor  # [R, m, T], the edge that led to each position, or −1
    shares: Tensor | None = None  # [R, m] of the mean over patterns, unless they are even


def draw_walks(
    batch: Data, neighbours: Neighbours, rows: Tensor, size: int | None, covering: bool
) -> DrawnWalks:
    """Return `size` of each row's stored walks, or else all of them.

    `covering` walks are drawn without replacement, and a graph's from its nodes in turn.
    """
    stored, of_graphs, shares = batch.walk_choices.size(1), "walk_starts" in batch, None
    picked = torch.arange(size or stored, device=rows.device).expand(len(rows), -1)
    if covering and of_graphs:
        starts = batch.ptr.diff()[rows, None].clamp(1, stored)
        shares = _per_start(picked % starts, starts, picked.size(1)).to(batch.x.dtype).reciprocal()
        shares = shares / shares.sum(1, keepdim=True)
        if size is not None:
            turn = (picked + _below(starts)) % starts
            picked = turn + starts * _below(_per_start(turn, starts, stored))
    elif size is not None and covering:
        picked = torch.rand(len(rows), stored, device=rows.device).argsort(1)[:, picked[0] % stored]
    elif size is not None:
        picked = torch.randint(stored, picked.shape, device=rows.device)
    rows = rows[:, None].expand_as(picked)
    starts = batch.ptr[rows] + batch.walk_starts[rows, picked] if of_graphs else rows
    return DrawnWalks(*neighbours.follow(starts, batch.walk_choices[rows, picked]), shares)


def _per_start(turn: Tensor, starts: Tensor, walks: int) -> Tensor:
    """How many of so many `walks` fall to a `turn`, when `starts` nodes take turns."""
    return (walks - turn + starts - 1) // starts


def _below(bounds: Tensor) -> Tensor:
    return torch.randint_like(bounds, 2**62) % 2**31 % bounds


def scale_blocks(size: int, scales: Sequence[int]) -> Iterator[tuple[slice, int]]:
    """Cut an item's walks into a block per scale. Yields the block and the positions they keep."""
    for block, steps in enumerate(scales):
        yield slice(block * size // len(scales), (block + 1) * size // len(scales)), steps + 1


def first_visits(nodes: Tensor) -> Tensor:
    """Name each position of [W, T] walks by the first one at the same node: the anonymous path."""
    columns = nodes.T.contiguous()
    first = torch.arange(len(columns), device=nodes.device)[:, None].expand_as(columns).clone()
    for position in reversed(range(len(columns) - 1)):
        later = slice(position + 1, None)
        first[later].masked_fill_(columns[later] == columns[position], position)
    return first.T


def distinct_rows(rows: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """`unique(dim=0, return_inverse=True)` of [W, T] numbers below `bound`, by sorting integers."""
    key, room = torch.zeros_like(rows[:, 0]), 1
    for column in rows.unbind(1):
        if room * bound >= 2**63:
            values, key = key.unique(return_inverse=True)
            room = len(values)
        key, room = key * bound + column, room * bound
    values, inverse = key.unique(return_inverse=True)
    numbers = torch.arange(len(key), device=key.device)
    return rows[torch.empty_like(values).scatter_(0, inverse, numbers)], inverse
