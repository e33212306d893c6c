"""Follow a fit's weights, which a callback may swap for an average at any time."""

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import StochasticWeightAveraging
from torch import Tensor

from zoo import compat

State = dict[str, Any]


def copy(model: LightningModule) -> State:
    state = model.state_dict()
    state.update({name: v.clone() for name, v in state.items() if isinstance(v, Tensor)})
    return state


def as_stored(weights: State, names: Container[str]) -> State:
    """Return those under a checkpoint's `names`, in which pruning has applied its masks."""
    masks = {key.removesuffix("_mask"): v for key, v in weights.items() if key.endswith("_mask")}
    masked = {n: weights[f"{n}_orig"] * masks[n] for n in masks if f"{n}_orig" in weights}
    return {name: value for name, value in (weights | masked).items() if name in names}


def same(first: Mapping[str, Any] | None, second: Mapping[str, Any]) -> bool:
    return first is not None and all(
        name in second and torch.equal(value, second[name].to(value.device))
        for name, value in first.items()
        if isinstance(value, Tensor)
    )


def _averaging(trainer: Trainer) -> list[StochasticWeightAveraging]:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return [one for one in callbacks if isinstance(one, StochasticWeightAveraging)]


def averaging_lies_ahead(trainer: Trainer) -> bool:
    return any(trainer.current_epoch < one.swa_start for one in _averaging(trainer))


@contextmanager
def averaged(trainer: Trainer) -> Iterator[None]:
    """Hold the averaged weights, if any. Lightning drops them when a fit stops early."""
    model = trainer.lightning_module
    averages = [compat.averaged_model(one) for one in _averaging(trainer) if one.n_averaged]
    own = copy(model) if averages else None
    for average in filter(None, averages):
        StochasticWeightAveraging.transfer_weights(average, model)
    yield
    if own is not None:
        model.load_state_dict(own)
