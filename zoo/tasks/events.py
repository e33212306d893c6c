"""The heads for a table of events: whether a source will link to a target, or with what value."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules.spec import Spec
from zoo.layers.precision import precise
from zoo.tasks.history import Histories, links_of
from zoo.tasks.links import LinkHead, LinkHeadKind
from zoo.tasks.ranking import Scorer

_WIDTH = 32
_ENTRIES_AT_ONCE = 2**22


class RankingHead(LinkHead):
    """s(u, v) = `LinkHead`'s of W z_u and z_v, + w · history(u, v). Without direction, W is I.

    The history's term is linear, so that all candidates can be ranked in every epoch.
    """

    def __init__(self, width: int, kind: LinkHeadKind, history: bool, spec: Spec) -> None:
        super().__init__(width, kind)
        self._histories = histories = Histories(spec)
        form = histories.form
        self.as_source = nn.Linear(width, width) if form.ordered else nn.Identity()
        self.scale = nn.Parameter(torch.tensor(0.1 if history else 1.0))
        self.by_pair = self.by_end = None
        if history:
            count = len(form.pair_names)
            self.by_pair = nn.Parameter(torch.full((count,), 2 / count))
            self.by_end = nn.Linear(4, 1 + form.ordered)
            nn.init.zeros_(self.by_end.weight)
            nn.init.constant_(self.by_end.bias, -1.0)

    def score(self, source: Tensor, target: Tensor) -> Tensor:
        return self.scale * super().score(self.as_source(source), target)

    def _by_paths(self, graph: Data, pairs: Tensor) -> Tensor:
        if self.by_pair is None or self.by_end is None:
            return pairs.new_zeros(len(pairs))
        history = self._histories(graph)
        ends = self.by_end(history.ends.to(self.by_pair))
        own = history.of_pairs(pairs.cpu()).to(self.by_pair) @ self.by_pair
        return own + ends[pairs[:, 0], 0] + ends[pairs[:, 1], -1]

    def scorer(self, graph: Data, z: Tensor) -> Scorer:
        targets = graph.link_candidate.to(z.device).nonzero()[:, 0]
        of_targets, step = z[targets], max(1, _ENTRIES_AT_ONCE // (len(targets) * z.size(1)))

        def score(sources: Tensor) -> Tensor:
            own = z[sources := sources.to(z.device)]
            if self.layers is None:
                scores = self.as_source(own) * (self.scale * z.size(1) ** -0.5) @ of_targets.T
            else:
                scores = torch.cat(
                    [self.score(part[:, None], of_targets) for part in own.split(step)]
                )
            if self.by_pair is None or self.by_end is None:
                return scores
            history = self._histories(graph)
            ends = precise(self.by_end(history.ends.to(self.by_pair)))
            scores = precise(scores) + ends[sources, :1] + ends[targets, -1]
            rows = history.rows(sources).to(scores)
            return scores + torch.tensordot(self.by_pair.to(scores), rows, 1)

        return score


class ValueHead(LinkHead):
    """Logits [R, C] = MLP(a z_u + b z_v + c (z_u ⊙ z_v)) + linear(h) + MLP(h), h = history(u, v).

    Without direction they are the mean over both orders.
    """

    def __init__(self, width: int, history: bool, spec: Spec) -> None:
        super().__init__(width, "dot")
        self._histories, outputs = Histories(spec), spec["num_outputs"]
        self.by_embeddings = _small_network(3 * width, outputs)
        self.by_history = self.linear = None
        self._featureless = not spec["encoding"]["columns"]
        if history:
            count = len(self._histories.form.names)
            self.by_history, self.linear = _small_network(count, outputs), nn.Linear(count, outputs)
            nn.init.zeros_(self.linear.weight)

    def forward(self, embeddings: Tensor, batch: Data, rows: Tensor | None = None) -> Tensor:
        return self.score_pairs(batch, embeddings, batch.target_index, rows)

    def score_pairs(
        self, graph: Data, embeddings: Tensor, pairs: Tensor, rows: Tensor | None = None
    ) -> Tensor:
        """Return the logits [P, C]."""
        rows = pairs if rows is None else rows
        logits = self._one_way(graph, embeddings, pairs, rows)
        if self._histories.form.ordered:
            return logits
        return (logits + self._one_way(graph, embeddings, pairs.flip(1), rows.flip(1))) / 2

    def _one_way(self, graph: Data, z: Tensor, pairs: Tensor, rows: Tensor) -> Tensor:
        ends = z.index_select(0, rows.flatten()).view(len(rows), 2, z.size(1))
        if self._featureless:  # or training would know a new node by the links that are hidden
            met = links_of(graph).flatten().bincount(minlength=len(graph.x)).to(z.device) > 0
            ends = ends * met[pairs][..., None]
        ends = F.normalize(ends, dim=2)
        logits = self.by_embeddings(torch.cat([ends.flatten(1), ends[:, 0] * ends[:, 1]], 1))
        if self.by_history is None or self.linear is None:
            return logits
        described = self._histories(graph).describe(pairs).to(self.linear.weight)
        return logits + self.linear(described) + self.by_history(described)

    def scorer(self, graph: Data, z: Tensor) -> Scorer:
        targets = graph.link_candidate.to(z.device).nonzero()[:, 0]

        def score(sources: Tensor) -> Tensor:
            pairs = torch.cartesian_prod(sources.to(z.device), targets)
            logits = [self.score_pairs(graph, z, part) for part in pairs.split(2**14)]
            return one_score(torch.cat(logits)).view(len(sources), -1)

        return score


def one_score(logits: Tensor) -> Tensor:
    """Return [P] to rank by, of logits [P, C]: a value, or the log-odds of the second class."""
    return logits[:, 0] if logits.size(1) == 1 else logits[:, 1] - logits[:, 0]


def _small_network(inputs: int, outputs: int) -> nn.Sequential:
    last = nn.Linear(_WIDTH, outputs, bias=False)
    with torch.no_grad():
        last.weight.mul_(0.1)
    return nn.Sequential(nn.Linear(inputs, _WIDTH), nn.ReLU(), last)
