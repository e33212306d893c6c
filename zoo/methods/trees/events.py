"""The columns that describe a pair in a table of events, and the candidates worth describing."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.splitting.pairs import among, link_keys
from zoo.methods.trees.columns import NodeColumns, rounded
from zoo.tasks.history import Form, History, block_size

SHORTLIST = 100
"""How many candidates of a source the trees rank. The others follow, by the quick score."""
_MOST_SOURCES = 2000  # of an epoch's, whose shortlists are learned from


def event_names(form: Form, nodes: NodeColumns) -> list[str]:
    ends = ("the source", "the target") if form.ordered else ("the lower end", "the higher end")
    return form.names + [f"{name}, of {end}" for end in ends for name in nodes.own_names]


class EventPairs:
    """Describes pairs by their `History` and by their ends' own features, on the CPU."""

    def __init__(self, history: History, graph: Data, nodes: NodeColumns) -> None:
        self._history, self._own = history, nodes.compact(graph.x.cpu().float())
        self._links = graph.link_index.cpu().T

    def __call__(self, pairs: Tensor) -> Tensor:
        """Shapes: [P, 2] -> [P, F]."""
        if not self._history.form.ordered:  # the end with fewer links comes first
            pairs, degree = pairs.sort(1).values, self._history.ends[:, 0]
            pairs = pairs.gather(1, degree[pairs].argsort(dim=1, stable=True))
        return rounded(torch.cat([self._history.describe(pairs), self._own[pairs].flatten(1)], 1))

    def embeddings(self) -> Tensor:
        return self._history.ends

    def shortlist(self, sources: Tensor) -> tuple[Tensor, Tensor]:
        """Return the quick scores [R, T], and the columns [R, K] of the best new candidates."""
        history, targets = self._history, self._history.candidates
        quick = 0.01 * history.ends[targets, 1].expand(len(sources), -1)
        if history.form.values:
            quick = quick + history.received_means[targets]
        else:
            quick = quick + history.rows(sources).sum(0)
        fresh = quick.masked_fill(history.linked(sources), -torch.inf)
        return quick, fresh.topk(min(SHORTLIST, len(targets))).indices

    def to_learn_from(self, pairs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Add to an epoch's `pairs` the rest of their sources' shortlists, as negatives."""
        history = self._history
        if history.form.values:
            return pairs, y
        sources = pairs[:, 0].unique()
        sources = sources[:: -(-len(sources) // _MOST_SOURCES)]
        blocks = sources.split(block_size(history.size))
        targets = history.candidates[torch.cat([self.shortlist(block)[1] for block in blocks])]
        more = torch.stack([sources[:, None].expand_as(targets), targets], 2).flatten(0, 1)
        form = history.size, history.form.ordered
        taken = link_keys(torch.cat([pairs, self._links]).numpy(), *form)
        taken.sort()
        more = more[~among(link_keys(more.numpy(), *form), taken)]
        own = torch.isin(pairs[:, 0], sources)
        return torch.cat([pairs[own], more]), torch.cat([y[own], y.new_zeros(len(more))])
