"""Learning-rate schedules, and what a resumed optimiser takes from new settings."""

import inspect
import math
from typing import Any, Literal

from pytorch_lightning import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LambdaLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from datamodules.errors import require

Schedule = Literal["constant", "cosine", "inverse_sqrt", "plateau"]
CURVES = ("cosine", "inverse_sqrt")
_PEAK_STEP = 100


def make_scheduler(
    schedule: Schedule,
    warmup_epochs: float,
    optimizer: Optimizer,
    trainer: Trainer,
    mode: Literal["min", "max"],
) -> LRScheduler | None:
    """Return a plateau scheduler, to step per epoch, or a curve, to step per batch."""
    if schedule == "plateau":
        return ReduceLROnPlateau(optimizer, mode=mode, factor=0.5, patience=20)
    if schedule == "cosine":
        epochs = trainer.max_epochs or 0
        require(epochs > 0, "The cosine schedule needs trainer.max_epochs.")
        steps = trainer.estimated_stepping_batches
        warm = round(steps * min(1, warmup_epochs / epochs))
        return LambdaLR(optimizer, lambda step: _warm_cosine(step, warm, steps))
    if schedule == "inverse_sqrt":
        return LambdaLR(optimizer, lambda step: min(t := (step + 1) / _PEAK_STEP, t**-0.5))
    return None


def for_lightning(optimizer: Optimizer, scheduler: LRScheduler | None, schedule: Schedule) -> Any:
    """Return the two as `configure_optimizers` must."""
    if scheduler is None:
        return optimizer
    # The method steps a plateau scheduler itself; Lightning only needs a key that always exists.
    how = {"monitor": "train/loss"} if isinstance(scheduler, ReduceLROnPlateau) else {}
    how |= {"interval": "step"} if schedule in CURVES or _counts_steps(scheduler) else {}
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **how}}


def _counts_steps(scheduler: LRScheduler) -> bool:
    """torch's two cycles do, and so does a class with an argument such as `warmup_steps`."""
    return (
        isinstance(scheduler, CyclicLR | OneCycleLR)
        or any(name.endswith("_steps") for name in inspect.signature(type(scheduler)).parameters)
        or any(map(_counts_steps, getattr(scheduler, "_schedulers", ())))  # a chain or a sequence
    )


def require_long_enough(scheduler: LRScheduler, trainer: Trainer) -> None:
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


def refresh_rates(scheduler: Any) -> None:
    """Read the rates off the curve again, since a resumed run may have another `max_epochs`."""
    groups = scheduler.optimizer.param_groups
    for group, base, curve in zip(groups, scheduler.base_lrs, scheduler.lr_lambdas, strict=True):
        group["lr"] = base * curve(scheduler.last_epoch)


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
