"""One round's networks, and the steps that the fast path and the reference have in common."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.layers.dropout import dropout
from zoo.methods.agentgfm.settings import TINY, Settings

_GATE_WIDTH, _STEP_WIDTH = 16, 4


class Small(nn.Module):
    """Linear, PReLU, dropout, linear, on its inputs side by side. [R] inputs count as columns."""

    def __init__(self, inputs: int, width: int, outputs: int, rate: float) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.activation, self.rate = nn.PReLU(), rate

    def forward(self, *inputs: Tensor) -> Tensor:
        x = inputs[0] if len(inputs) == 1 else torch.column_stack(inputs)
        return self.second(dropout(self.activation(self.first(x)), self.rate, self.training))


class Parts(nn.Module):
    """The weights of one round. All exist in every variant, so that any checkpoint can try any."""

    def __init__(self, width: int, key_width: int, rate: float, settings: Settings) -> None:
        super().__init__()
        self.settings, self.rate = settings, rate
        self.predictor = Small(width, width, width, rate)
        # The query and the key of γ, then those of ρ.
        self.keys = nn.Linear(width, 4 * key_width, bias=False)
        self.reception, self.channel = (Small(n, _GATE_WIDTH, 1, rate) for n in (3, 5))
        # Random matrices would scramble what the neighbours add.
        self.low, self.high = nn.Parameter(torch.eye(width)), nn.Parameter(torch.eye(width))
        self.updater = Small(2 * width, width, width, rate)
        self.gainer = Small(width, width, width, rate)
        self.step_embedding = nn.Parameter(torch.randn(settings.steps, _STEP_WIDTH))
        self.halter = Small(3 * width + 2 + _STEP_WIDTH, max(width // 2, 1), 1, rate)
        nn.init.zeros_(self.halter.second.bias)
        self.truster = Small(4 * width, width, width, rate)
        self.observed_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def candidate(self, carrier: Tensor, context: Tensor) -> Tensor:
        """c̃ = L2normalise(c + f_c(c ‖ r))."""
        return F.normalize(carrier + self.updater(carrier, context), dim=1)

    def gain(self, carrier: Tensor, context: Tensor, candidate: Tensor) -> Tensor:
        """g = (‖r − f_gain(c)‖₁ − ‖r − f_gain(c̃)‖₁) / d. Shapes: three [R, d] -> [R]."""
        before, after = ((context - self.gainer(c)).abs().mean(1) for c in (carrier, candidate))
        return before - after

    def stops(
        self, carrier: Tensor, context: Tensor, candidate: Tensor, budget: Tensor, step: int
    ) -> Tensor:
        """z [R]: exactly 1[κ ≥ θ₀], with the gradient of κ."""
        blind = self.settings.variant == "blind_halting"
        gain = torch.zeros_like(budget) if blind else self.gain(carrier, context, candidate)
        when = self.step_embedding[step].expand(len(carrier), -1)
        logit = self.halter(carrier, context, candidate, gain, budget, when)[:, 0]
        kappa = logit.to(budget.dtype).sigmoid()
        return (kappa >= self.settings.halt_threshold) + (kappa - kappa.detach())

    def planned_depths(self, like: Tensor, generator: torch.Generator | None) -> Tensor:
        """The steps [N] that each node takes under a stand-in; one too many if it never halts."""
        settings = self.settings
        if settings.coin_depth:
            heads = torch.rand(len(like), settings.steps, generator=generator)
            return ((heads >= settings.stop_chance).cumprod(1).sum(1) + 1).to(like.device)
        depth = settings.fixed_depth or settings.steps + 1
        return torch.full((len(like),), depth, device=like.device)

    def budget(self, strength: Tensor) -> Tensor:
        """b̃ = clip(η_b Σ μ, 0, 1), or 0 below b_min."""
        budget = (self.settings.budget_gain * strength).clamp(0, 1)
        return budget * (budget >= self.settings.min_budget)

    def correct(self, h: Tensor, heard: Tensor, carrier: Tensor) -> tuple[Tensor, ...]:
        """Predict, Observe and Correct. Returns the next h [N, d], ε [N], q [N, d] and L_pred.

        o = ReLU(LN(Σ_t r)), δ = |o − ô|, and the next h = LN(h + dropout(ô + q ⊙ (o − ô))).
        """
        variant, fixed = self.settings.variant, self.settings.fixed_trust
        observed = mixed = self.observed_norm(heard).relu()
        error, trust, loss = h.new_zeros(len(h)), h.new_ones(()).expand_as(h), h.new_zeros(())
        if variant != "no_feedback":
            predicted = self.predictor(h)
            miss = (observed - predicted).abs()
            if fixed is None:
                trust = self.truster(h, predicted, observed, miss).sigmoid()
            else:
                trust = fixed * trust
            mixed = predicted + trust * (observed - predicted)
            error = error if variant == "no_errors" else miss.detach().mean(1)
            aim = observed.detach()
            lengths = predicted.norm(dim=1) * aim.norm(dim=1) + TINY
            loss = 1 - ((predicted * aim).sum(1) / lengths).mean()
        h = self.output_norm(h + dropout(mixed, self.rate, self.training))
        return carrier if variant == "carrier_output" else h, error, trust, loss
