"""Build a config's data and model. What can be refused without building the model is."""

import inspect
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from pytorch_lightning import seed_everything

from datamodules import GraphDataModule, Spec
from datamodules.errors import UsageError, require
from zoo.core import checkpoint_format, memory, out_of_memory
from zoo.core.dry_build import dry_build
from zoo.core.method import Method
from zoo.core.weights import load_weights
from zoo.runs import earlier_fit, stored_config
from zoo.runs.config import Component, RunConfig
from zoo.runs.fine_tuning import FittedEncoder
from zoo.runs.parsing import RATES
from zoo.runs.process import follow_privacy


@dataclass(frozen=True)
class Built:
    """A config's model and data, ready for one run."""

    config: RunConfig
    model: Method
    data: GraphDataModule

    def stored_config(self) -> dict[str, Any]:
        """Return the config that repeats this run from any folder."""
        config = self.config.to_dict()
        config["data"]["init_args"] |= self.data.portable_arguments()
        listed, filled = config["model"]["init_args"], self.model.preset_values
        listed |= {name: value for name, value in filled.items() if name in listed}
        return config


def build(
    config: RunConfig, shelf: dict[Any, Any] | None = None, ready: Method | None = None
) -> Built:
    """Seed the run, read its data, build its model, and load any weights that it starts from.

    Builds that share a `shelf` read data that differs only in its split or its seed once. A model
    that is `ready` is that of an earlier build from the same checkpoint and options.
    """
    seed_everything(config.seed, workers=True, verbose=False)
    data, encoder = _build_data(config, shelf), None
    if ready is not None and not checkpoint_format.is_pretrained(config.checkpoint or {}):
        return Built(config, ready, data)
    if config.fine_tunes and config.checkpoint is not None:
        encoder = FittedEncoder(config.checkpoint, config.model.kind)
        encoder.require_same_inputs(data.spec)
        before, config = config, _for_new_target(config, encoder, data.spec)
        if config.data is not before.data:
            data = _build_data(config, shelf)
    arguments = config.model.arguments() | {"spec": data.spec}
    if encoder is not None:
        encoder.require_same_shapes(arguments)
    _require_memory(config, arguments, data)
    model = config.model.kind(**arguments)
    for name, reason in model.idle_options.items():
        if f"model.{name}" in config.explicit:
            raise UsageError(f"--model.{name} has no effect {reason}. Leave it out.")
    data.batch_size_for(model)  # refuses one that would have no effect
    if encoder is not None:
        encoder.start(model, config.freeze_encoder)
    elif config.checkpoint is not None:
        load_weights(model, config.checkpoint)
    if config.purpose == "fit":
        choices = config.optimizer, config.lr_scheduler
        model.use_optimizer(*(choice and partial(_for_training, choice) for choice in choices))
    return Built(config, model, data)


def _build_data(config: RunConfig, shelf: dict[Any, Any] | None) -> GraphDataModule:
    data: GraphDataModule = config.data.kind(**config.data.arguments())
    inputs = [*data.input_paths(), *config.files, config.start and config.start.path]
    if not type(data).__module__.startswith("datamodules."):  # it may not list its files
        inputs += config.data.options.values()
    follow_privacy(inputs)
    data.allow_drift = data.allow_drift or config.allow_drift
    if config.start is not None:
        given = {key.removeprefix("data.") for key in config.explicit if key.startswith("data.")}
        purpose: Any = "fine-tune" if config.fine_tunes else "resume" if config.resumed else "score"
        earlier_fit.inform(data, config.start.contents, config.start.path, given, purpose)
    elif shelf is not None:
        data.share_reading(shelf)
    return data


def _for_new_target(config: RunConfig, encoder: FittedEncoder, spec: Spec) -> RunConfig:
    """The new data decides which of the fitted options still hold."""
    assert config.start is not None
    fitted = stored_config.options_in(stored_config.read(config.start, ["model"]), "model")
    general = encoder.kept_options(fitted)
    restored = {
        name: value
        for name, value in encoder.kept_options(fitted, spec).items()
        if name not in general and f"model.{name}" not in config.chosen
    }
    config = replace(config, model=config.model | restored)
    before = encoder.spec["level"], encoder.spec["collection"]
    inherited = config.data.options.get("batch_size") and "data.batch_size" not in config.chosen
    if inherited and (spec["level"], spec["collection"]) != before:  # it counts other items
        return replace(config, data=config.data | {"batch_size": None})
    return config


def _require_memory(config: RunConfig, arguments: dict[str, Any], data: GraphDataModule) -> None:
    try:
        model = dry_build(config.model.kind, arguments)
    except UsageError:
        raise
    except Exception as error:
        too_wide = "overflow" in str(error).lower()
        require(not too_wide, "The model's parameters are too many to count. Lower its widths.")
        return  # an outside method may need its tensors' values; the real build reports errors
    out_of_memory.advise(memory.general_advice(model))  # until its step has been sized
    fitting = config.purpose == "fit"
    training = fitting and not config.freeze_encoder
    copies = 1 if not training else 4 if config.optimizer is None else 2
    accelerator = config.trainer.get("accelerator", "auto")
    gpu = torch.cuda.is_available() and accelerator in ("auto", "gpu", "cuda")
    memory.require_weights_fit(model, 1 if gpu else copies)
    # `predict` chooses how to read its data later; the method checks its steps when it starts.
    if config.purpose != "predict" and "few_shot" not in model.spec:
        size = replace(memory.Size.of(data, model, fitting), training=training)
        memory.require_step_fits(model, size, copies, config.trainer.get("precision"), gpu)


def _for_training(choice: Component, target: Any, **rates: float) -> Any:
    """Build an optimiser of parameters, with the model's `rates`, or an optimiser's scheduler."""
    arguments = {k: v for k, v in choice.arguments().items() if not rates or k not in RATES}
    if rates and "weight_decay" not in inspect.signature(choice.kind).parameters:
        require(not rates.pop("weight_decay"), f"{choice.class_path} needs --model.weight_decay 0.")
    try:
        return choice.kind(target, **arguments, **rates)
    except ValueError as error:
        raise UsageError(f"{choice.class_path}: {error}") from error
