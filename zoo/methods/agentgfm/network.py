"""The encoder: R rounds of Predict, Act, Observe and Correct, and its label-free losses."""

from dataclasses import dataclass, field
from itertools import starmap

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.layers.sparse import Pattern
from zoo.methods.agentgfm.act import NODES_AT_ONCE, Acted, act, in_blocks
from zoo.methods.agentgfm.parts import Parts, Small
from zoo.methods.agentgfm.settings import WEIGHTED_LOSSES, Settings


@dataclass
class Encoded:
    """h [N, d]; unweighted losses if nodes were masked; each round's record and q if asked."""

    h: Tensor
    losses: dict[str, Tensor] = field(default_factory=dict)
    rounds: list[tuple[Acted, Tensor]] = field(default_factory=list)


class Encoder(nn.Module):
    """Aligned features [N, F] and a graph -> h [N, d]. Rounds share no weights."""

    def __init__(
        self,
        features: int,
        width: int,
        key_width: int,
        rounds: int,
        rate: float,
        settings: Settings,
    ) -> None:
        super().__init__()
        self.input, self.token = nn.Linear(features, width), nn.Parameter(torch.zeros(features))
        self.rounds = nn.ModuleList(Parts(width, key_width, rate, settings) for _ in range(rounds))
        self.decoder = Small(width, width, features, rate)
        self.act = act

    def forward(
        self,
        x: Tensor,
        graph: Pattern,
        masked: Tensor | None = None,
        generator: torch.Generator | None = None,
        record: bool = False,
    ) -> Encoded:
        """`masked` lists nodes whose features are hidden and then reconstructed.

        `generator`, on the CPU, flips the coins of `coin_depth`.
        """
        shown = x if masked is None else x.index_put((masked,), self.token.to(x.dtype))
        out, error = Encoded(F.normalize(self.input(shown).to(x.dtype), dim=1)), x.new_zeros(len(x))
        skip, terms = masked is None and not torch.is_grad_enabled(), []
        for parts in self.rounds:
            assert isinstance(parts, Parts)
            acted = self.act(parts, out.h, error, graph, parts.planned_depths(x, generator), skip)
            blocks = in_blocks((out.h, acted.heard, acted.carrier), NODES_AT_ONCE if skip else None)
            hs, errors, trusts, losses = zip(*starmap(parts.correct, blocks), strict=True)
            out.h, error = torch.cat(hs), torch.cat(errors)
            if masked is not None:
                terms.append(torch.cat([losses[0][None], torch.stack(acted.costs).mean(0)]))
            if record:
                out.rounds.append((acted, torch.cat(trusts)))
            del acted, blocks, hs, trusts  # on a large graph, gigabytes
        if masked is not None:
            # Summed over the dimensions: a mean would let the costs below shut the agents down.
            rebuilt = (x[masked] - self.decoder(out.h[masked])).abs().sum(1).mean()
            means = dict(zip(WEIGHTED_LOSSES, torch.stack(terms).mean(0), strict=True))
            out.losses = {"reconstruction": rebuilt, **means}
        return out
