"""Find each node's best new links."""

from collections.abc import Callable

import torch
from torch import Tensor

from datamodules.errors import require
from datamodules.progress import progress

MAX_NODES = 50_000
_ENTRIES_AT_ONCE = 2**19


def require_searchable(size: int) -> None:
    require(
        size <= MAX_NODES,
        f"Listing the best links scores every pair, and is limited to {MAX_NODES:,} nodes; this "
        f"graph has {size:,}. Give the pairs to score with --pairs.",
    )


def best_new_links(
    score: Callable[[Tensor, Tensor], Tensor], embeddings: Tensor, known: Tensor, top: int
) -> Tensor:
    """Return [P, 2]: for each node in turn, its `top` best partners outside the `known` [E, 2].

    `score` maps two embeddings, which broadcast, to their logit.
    """
    size, found = len(embeddings), []
    known = torch.cat([known, known.flip(1)])
    known = known[known[:, 0].argsort()]
    nodes = torch.arange(size, device=embeddings.device)
    bounds = torch.searchsorted(
        known[:, 0].contiguous(), torch.arange(size + 1, device=known.device)
    )
    with progress("Best links", size) as advance:
        for rows in nodes.split(max(1, _ENTRIES_AT_ONCE // embeddings.numel())):
            logits = score(embeddings[rows, None], embeddings)
            own = known[bounds[rows[0]] : bounds[rows[-1] + 1]]
            logits[own[:, 0] - rows[0], own[:, 1]] = logits[rows - rows[0], rows] = -torch.inf
            best = logits.topk(min(top, size))
            pairs = torch.stack([rows[:, None].expand_as(best.indices), best.indices], dim=2)
            found.append(pairs[best.values > -torch.inf])
            advance(len(rows))
    return torch.cat(found)
