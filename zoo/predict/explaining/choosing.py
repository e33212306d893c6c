"""Choose the predictions to explain: those that the user names, or else a telling few."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
import torch
from torch import Tensor

from datamodules import Spec
from datamodules.errors import UsageError, require

log = logging.getLogger(__name__)

UNASKED = 10
_COMPARED = 20_000


def named(items: Sequence[str], ids: Sequence[str]) -> Tensor:
    """Return the rows [R] that have these ids, in the order in which they were asked for."""
    wanted, rows = dict.fromkeys(items), defaultdict[str, list[int]](list)
    for row, name in enumerate(ids):
        if name in wanted:
            rows[name].append(row)
    for name in (name for name in wanted if name not in rows):
        near = get_close_matches(name, ids[:_COMPARED], 1)
        hint = f"Did you mean {near[0]!r}?" if near else f"Its ids are such as {ids[0]!r}."
        raise UsageError(f"The data has no id {name!r:.100}. {hint}")
    return torch.tensor([row for name in wanted for row in rows[name]])


def telling(values: Tensor, among: Tensor, spec: Spec) -> Tensor:
    """Return up to ten of the rows `among` [R], given all the predictions `values` [N, C].

    They are the surest of each class in turn, from the rarest, or else the first target's highest
    and lowest. Rows that could not be read are passed over.
    """
    among = among[~values[among].isnan().any(1)]
    require(len(among), "No item could be read, so there is nothing to explain.")
    if len(among) <= UNASKED:
        return among
    own = values[among]
    if spec["classes"]:
        sureness, group = own.max(1)
    else:
        gap = own[:, 0] - own[:, 0].median()
        sureness, group = gap.abs(), (gap <= 0).long()
    order = sureness.argsort(descending=True, stable=True)
    queues = sorted((order[group[order] == one] for one in group.unique()), key=len)
    turns = torch.cat([torch.arange(len(queue)) for queue in queues])
    _note(len(among))
    return among[torch.cat(queues)[turns.argsort(stable=True)[:UNASKED]]]


def links(pairs: Tensor, scores: Tensor, nodes: Tensor | None, listed: bool) -> Tensor:
    """Return places among the `pairs` [P, 2]: the ten of highest `scores` [P], or some `nodes`'.

    Those are all that the user has `listed` for them, or else the best of each.
    """
    if nodes is None and len(pairs) <= UNASKED:
        return torch.arange(len(pairs))
    order = scores.argsort(descending=True, stable=True)
    if nodes is None:
        first = np.unique(pairs[order].sort(1).values.numpy(), axis=0, return_index=True)[1]
        _note(len(first))
        return order[np.sort(first)[:UNASKED]]
    each = [order[pairs[order, 0] == node] for node in nodes]
    require(all(map(len, each)), "Each of the --items must be the source of a pair to explain.")
    return torch.cat([own if listed else own[:1] for own in each])


def _note(count: int) -> None:
    log.info("Explaining %d of the %s predictions. --items names others.", UNASKED, f"{count:,}")
