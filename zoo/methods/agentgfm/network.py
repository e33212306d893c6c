"""The encoder: R rounds of Predict, Act, Observe and Correct, and its label-free losses."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from callbacks import HaltingTrace
from zoo.layers.dropout import dropout
from zoo.layers.memo import Memo
from zoo.layers.sparse import Matrix, Pattern, compress
from zoo.methods.agentgfm.options import WEIGHTED_LOSSES, AgentGFMOptions, RoundOptions
from zoo.methods.agentgfm.propagation import AgentPropagation, Round, SmallMLP


@dataclass
class Encoded:
    """h [N, d], the weighted losses of a training step, and if asked, its `rounds` or `trace`."""

    h: Tensor
    losses: dict[str, Tensor] = field(default_factory=dict)
    rounds: list[Round] = field(default_factory=list)
    trace: HaltingTrace | None = None


class Encoder(nn.Module):
    """Features [N, F] and a graph -> h [N, d]. Rounds share no weights."""

    def __init__(self, options: AgentGFMOptions, features: int) -> None:
        super().__init__()
        self.options, width = options, options.hidden_channels
        self.input, self.token = nn.Linear(features, width), nn.Parameter(torch.zeros(features))
        each = {name: getattr(options, name) for name in RoundOptions.declared}
        self.rounds = nn.ModuleList(AgentPropagation(**each) for _ in range(options.rounds))
        self.weights = {name: getattr(options, f"{name}_weight") for name in WEIGHTED_LOSSES}
        self.decoder = SmallMLP(width, width, features, options.dropout)
        self._compressed: Memo[Matrix] = Memo()

    def forward(
        self,
        x: Tensor,
        graph: Pattern,
        masked: Tensor | None = None,
        coins: torch.Generator | None = None,
        record: bool = False,
    ) -> Encoded:
        """The features of the `masked` nodes are hidden and then reconstructed. It may be empty."""
        hides = masked is not None and len(masked) > 0
        shown = x.index_put((masked,), self.token.to(x.dtype)) if hides else x
        out, error = Encoded(self.embed(shown)), x.new_zeros(len(x))
        skip, terms = masked is None and not torch.is_grad_enabled(), []
        for layer in self.rounds:
            out.h, error, done = layer(
                out.h, graph, error, return_round=True, coins=coins, skip=skip
            )
            if masked is not None:
                terms.append(torch.cat([done.prediction[0][None], torch.stack(done.costs).mean(0)]))
            out.rounds += [done] * record
            del done  # on a large graph, gigabytes
        if masked is not None:
            if hides:
                # Summed over the dimensions: a mean would let the costs below shut the agents down.
                missed = x[masked] - self.decoder(out.h[masked])
                out.losses["reconstruction"] = missed.abs().sum(1).mean()
            means = zip(WEIGHTED_LOSSES, torch.stack(terms).mean(0), strict=True)
            out.losses |= {name: self.weights[name] * mean for name, mean in means}
        return out

    def embed(self, x: Tensor) -> Tensor:
        """The first h: L2normalise(W x + b), or ReLU(LN(W x + b)). Shapes: [N, F] -> [N, d]."""
        options, layer = self.options, self.input
        rows = x if options.svd_channels else self._compressed(compress, x)
        rows = dropout(rows, options.input_dropout, self.training)
        h = layer(rows) if isinstance(rows, Tensor) else rows @ layer.weight.T + layer.bias
        if options.input_norm == "unit":
            return F.normalize(h.to(x.dtype), dim=1)
        h = F.layer_norm(h, h.shape[1:]).relu().to(x.dtype)
        return dropout(h, options.dropout, self.training)


def trace_of(steps: int, rounds: list[Round]) -> HaltingTrace:
    return HaltingTrace(
        steps=steps,
        depth=torch.stack([done.depth for done in rounds]).long(),
        budget=torch.stack([done.budget for done in rounds]),
        trust=torch.stack([torch.cat(done.trust).mean(1) for done in rounds]),
        reception=[torch.cat(done.reception) for done in rounds],
        channel=[torch.cat(done.channel) for done in rounds],
    )
