"""Check that a command's model fits in memory, before it is built."""

from dataclasses import replace
from typing import Any

import torch
from jsonargparse import Namespace

from datamodules import GraphDataModule, UsageError
from zoo.core import memory, out_of_memory
from zoo.core.dry_build import rehearse
from zoo.core.method import Method

MAX_DEPTH = 1000
_DEPTHS = ("num_layers", "head_layers", "rounds")


def check_room(
    command: str,
    config: Namespace,
    kind: type[Method],
    arguments: dict[str, Any],
    data: GraphDataModule,
) -> None:
    for name in _DEPTHS:  # even without their weights, so many layers take long to build
        if isinstance(depth := arguments.get(name), int) and depth > MAX_DEPTH:
            raise UsageError(f"--model.{name} is limited to {MAX_DEPTH:,}, not {depth:,}.")
    try:
        model = rehearse(kind, arguments)
    except UsageError:
        raise
    except Exception as error:
        if "overflow" in str(error).lower():
            raise UsageError(
                f"{kind.__name__}'s parameters are too many to count. Lower "
                "--model.hidden_channels, or whichever width was raised."
            ) from None
        return  # an outside method may need its tensors' values; the real build reports errors
    out_of_memory.advise(memory.general_way_out(model))  # until its step has been sized
    fitting = command == "fit"
    training = fitting and not config.freeze_encoder
    copies = 1 if not training else 4 if config.optimizer is None else 2
    gpu = torch.cuda.is_available() and config.trainer.accelerator in ("auto", "gpu", "cuda")
    memory.require_weights(model, 1 if gpu else copies)
    # `predict` chooses how to read its data later; the method checks its steps when it starts.
    if command != "predict" and "few_shot" not in model.spec:
        size = replace(memory.Size.of(data, model, fitting), training=training)
        memory.require_room(model, size, copies, config.trainer.precision, gpu)
