"""Optimisers and their schedules, and what a resumed optimiser takes from new settings."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from pytorch_lightning import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LambdaLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from datamodules.errors import require

Schedule = Literal["constant", "cosine", "inverse_sqrt", "plateau"]
_CURVES = ("cosine", "inverse_sqrt")
_PEAK_STEP = 100


@dataclass
class Optimisation:
    """A method's optimiser and schedule: its own, or those that the user puts in their place."""

    schedule: Schedule
    warmup_epochs: float
    make_optimizer: Callable[..., Optimizer] | None = None
    make_scheduler: Callable[[Optimizer], LRScheduler] | None = None

    def configure(self, model: Any) -> Any:
        """Return the two for a `Method`, as its `configure_optimizers` must."""
        trainer, own = model.trainer, model.default_optimizer()
        # Small batches, and any on a GPU, spend much of their time in the unfused update. But
        # Lightning refuses to clip a fused optimiser's gradients in mixed precision.
        batched = model.spec["collection"] or model.default_batch_size or model.device.type != "cpu"
        if batched and trainer.precision in ("32-true", "64-true"):
            own = partial(own, fused=True)
        make = self.make_optimizer or own
        optimizer = make(list(model.parameters()), lr=model.lr, weight_decay=model.weight_decay)
        if self.make_scheduler is not None:
            _require_long_enough(scheduler := self.make_scheduler(optimizer), trainer)
        elif self.schedule == "plateau":
            scheduler = ReduceLROnPlateau(optimizer, mode=model.mode, factor=0.5, patience=20)
        elif self.schedule in _CURVES:
            scheduler = LambdaLR(optimizer, self._curve(trainer))
        else:
            return optimizer
        # The method steps a plateau scheduler itself; Lightning only needs a key that exists.
        how = {"monitor": "train/loss"} if isinstance(scheduler, ReduceLROnPlateau) else {}
        how |= {"interval": "step"} if self.schedule in _CURVES or _counts_steps(scheduler) else {}
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **how}}

    def _curve(self, trainer: Trainer) -> Callable[[int], float]:
        if self.schedule == "inverse_sqrt":
            return lambda step: min(t := (step + 1) / _PEAK_STEP, t**-0.5)
        epochs = trainer.max_epochs or 0
        require(epochs > 0, "The cosine schedule needs trainer.max_epochs.")
        steps = trainer.estimated_stepping_batches
        warm = round(steps * min(1, self.warmup_epochs / epochs))
        return lambda step: _warm_cosine(step, warm, steps)

    def refresh_rates(self, scheduler: Any) -> None:
        """Read the rates off the curve again, since a resumed run may have another `max_epochs`."""
        # Weight averaging puts a scheduler of its own in the curve's place.
        if self.schedule == "cosine" and isinstance(scheduler, LambdaLR):
            groups, curves = scheduler.optimizer.param_groups, scheduler.lr_lambdas
            for group, base, curve in zip(groups, scheduler.base_lrs, curves, strict=True):
                group["lr"] = base * curve(scheduler.last_epoch)


def _counts_steps(scheduler: LRScheduler) -> bool:
    """torch's two cycles do, and so does a class with an argument such as `warmup_steps`."""
    return (
        isinstance(scheduler, CyclicLR | OneCycleLR)
        or any(name.endswith("_steps") for name in inspect.signature(type(scheduler)).parameters)
        or any(map(_counts_steps, getattr(scheduler, "_schedulers", ())))  # a chain or a sequence
    )


def _require_long_enough(scheduler: LRScheduler, trainer: Trainer) -> None:
    """`OneCycleLR` would raise an error in the middle of the fit."""
    if isinstance(scheduler, OneCycleLR):
        own, steps = scheduler.total_steps, trainer.estimated_stepping_batches
        longer = f", or give the scheduler total_steps {steps}" if steps > 0 else ""
        require(
            0 <= steps <= own,
            f"OneCycleLR ends after {own} steps, and this fit may take more. Give "
            f"--trainer.max_steps {own}{longer}.",
        )


def _warm_cosine(step: int, warm: int, steps: float) -> float:
    if step < warm:
        return (step + 1) / warm
    return (1 + math.cos(math.pi * min(1, (step - warm) / max(1, steps - warm)))) / 2


def apply_new_settings(checkpoint: dict[str, Any], lr: float, weight_decay: float) -> None:
    """Edit a checkpoint's optimiser state, which would otherwise overrule changed settings.

    A schedule keeps its place: all its rates are scaled by the change in `lr`.
    """
    old = checkpoint.get("hyper_parameters", {})
    ratio = lr / old.get("lr", lr)
    for state in checkpoint.get("optimizer_states", ()):
        for group in state["param_groups"]:
            group.update({key: group[key] * ratio for key in ("lr", "initial_lr") if key in group})
            if weight_decay != old.get("weight_decay", weight_decay):
                group["weight_decay"] = weight_decay
    for state in checkpoint.get("lr_schedulers", ()):
        for key in state.keys() & {"base_lrs", "_last_lr"}:
            state[key] = [rate * ratio for rate in state[key]]


def idle_optimizer(device: torch.device, lr: float) -> tuple[torch.Tensor, torch.optim.Optimizer]:
    """For a model that learns no weights: a zero for its loss to depend on, and its optimiser.

    Lightning counts steps, and so writes checkpoints, only if an optimiser takes them.
    """
    anchor = torch.zeros((), dtype=torch.float32, device=device, requires_grad=True)
    return anchor, torch.optim.SGD([anchor], lr)
