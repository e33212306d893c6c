"""The encoder: R rounds of Predict, Act, Observe and Correct, and its label-free losses."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.layers.sparse import Pattern
from zoo.methods.agentgfm.options import WEIGHTED_LOSSES, AgentGFMOptions, RoundOptions
from zoo.methods.agentgfm.propagation import AgentPropagation, Round, SmallMLP


@dataclass
class Encoded:
    """h [N, d]; the weighted losses if nodes were masked; each round's record if asked."""

    h: Tensor
    losses: dict[str, Tensor] = field(default_factory=dict)
    rounds: list[Round] = field(default_factory=list)


class Encoder(nn.Module):
    """Aligned features [N, F] and a graph -> h [N, d]. Rounds share no weights."""

    def __init__(self, options: AgentGFMOptions) -> None:
        super().__init__()
        features, width = options.svd_channels, options.hidden_channels
        self.input, self.token = nn.Linear(features, width), nn.Parameter(torch.zeros(features))
        each = {name: getattr(options, name) for name in RoundOptions.declared}
        self.rounds = nn.ModuleList(AgentPropagation(**each) for _ in range(options.rounds))
        self.weights = {name: getattr(options, f"{name}_weight") for name in WEIGHTED_LOSSES}
        self.decoder = SmallMLP(width, width, features, options.dropout)

    def forward(
        self,
        x: Tensor,
        graph: Pattern,
        masked: Tensor | None = None,
        coins: torch.Generator | None = None,
        record: bool = False,
    ) -> Encoded:
        """The features of the `masked` nodes are hidden and then reconstructed."""
        shown = x if masked is None else x.index_put((masked,), self.token.to(x.dtype))
        out, error = Encoded(F.normalize(self.input(shown).to(x.dtype), dim=1)), x.new_zeros(len(x))
        skip, terms = masked is None and not torch.is_grad_enabled(), []
        for layer in self.rounds:
            out.h, error, done = layer(out.h, error, graph, coins, skip)
            if masked is not None:
                terms.append(torch.cat([done.prediction[0][None], torch.stack(done.costs).mean(0)]))
            out.rounds += [done] * record
            del done  # on a large graph, gigabytes
        if masked is not None:
            # Summed over the dimensions: a mean would let the costs below shut the agents down.
            rebuilt = (x[masked] - self.decoder(out.h[masked])).abs().sum(1).mean()
            means = zip(WEIGHTED_LOSSES, torch.stack(terms).mean(0), strict=True)
            weighted = {name: self.weights[name] * mean for name, mean in means}
            out.losses = {"reconstruction": rebuilt, **weighted}
        return out
