"""Find each node's best new links."""

from collections.abc import Callable

import torch
from torch import Tensor

from datamodules.errors import require
from datamodules.progress import progress
from zoo.layers import devices

MAX_NODES = 50_000
_ENTRIES_AT_ONCE, _GPU_ENTRIES_AT_ONCE = 2**19, 2**27


def require_searchable(size: int) -> None:
    require(
        size <= MAX_NODES,
        f"Listing the best links scores every pair, and is limited to {MAX_NODES:,} nodes; this "
        f"graph has {size:,}. Give the pairs to score with --pairs.",
    )


def best_new_links(
    score: Callable[[Tensor, Tensor], Tensor],
    embeddings: Tensor,
    known: Tensor,
    top: int,
    sides: Tensor | None = None,
) -> Tensor:
    """Return [P, 2]: for each node in turn, its `top` best partners outside the `known` [E, 2].

    `score` maps two embeddings, which broadcast, to their logit. Nodes whose `sides` [N] have one
    sign are of one kind, and are never partners.
    """
    size, device, best = len(embeddings), embeddings.device, []
    entries = _GPU_ENTRIES_AT_ONCE if devices.is_gpu(device) else _ENTRIES_AT_ONCE
    step, nodes = max(1, entries // embeddings.numel()), torch.arange(size, device=device)
    taken = torch.cat([known, known.flip(1), nodes[:, None].expand(-1, 2)])
    taken = (taken[:, 0] * size + taken[:, 1]).sort().values
    bounds = torch.searchsorted(taken, nodes[::step] * size)[1:].tolist()
    with progress("Best links", size) as advance:
        for start, own in zip(range(0, size, step), taken.tensor_split(bounds), strict=True):
            rows = slice(start, start + step)
            logits = score(embeddings[rows, None], embeddings).contiguous()
            logits.view(-1).index_fill_(0, own - start * size, -torch.inf)
            if sides is not None:
                logits.masked_fill_(sides[rows, None] * sides > 0, -torch.inf)
            best.append(logits.topk(min(top, size)))
            advance(len(logits))
    values, partners = map(torch.cat, zip(*best, strict=True))
    return torch.stack([nodes[:, None].expand_as(partners), partners], dim=2)[values > -torch.inf]
