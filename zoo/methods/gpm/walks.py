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


def draw_walks(
    batch: Data, neighbours: Neighbours, rows: Tensor, size: int | None = None
) -> DrawnWalks:
    """Return `size` of each row's stored walks, drawn with replacement, or else all of them."""
    stored = batch.walk_choices.size(1)
    if size is None:
        picked = torch.arange(stored, device=rows.device).expand(len(rows), -1)
    else:
        picked = torch.randint(stored, (len(rows), size), device=rows.device)
    rows = rows[:, None].expand_as(picked)
    starts = batch.ptr[rows] + batch.walk_starts[rows, picked] if "walk_starts" in batch else rows
    return DrawnWalks(*neighbours.follow(starts, batch.walk_choices[rows, picked]))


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
