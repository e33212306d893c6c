"""`predict --coverage`: find a checkpoint's validation errors, or say why there are none."""

import json
import logging
from collections.abc import Iterator, Sequence

from torch import Tensor

from datamodules import DomainShift, GraphDataModule, Spec
from datamodules.errors import UsageError, require
from zoo.cli.parser import Command
from zoo.predict import conformal
from zoo.runs import calibration
from zoo.runs.stored_config import arguments_of
from zoo.runs.trainers import build_trainer

log = logging.getLogger(__name__)

_SERVING = ("num_parts", "num_neighbors", "batch_size")


def check(command: Command, coverage: float, has_output: bool) -> None:
    require(0 < coverage < 1, f"--coverage must lie between 0 and 1, as 0.9 does; not {coverage}.")
    require(has_output, "--coverage needs --output.")
    require(
        not command.model.task.links,
        "--coverage does not apply to links: they are validated against as many random pairs, "
        "which says nothing of the pairs that you score. Leave it out.",
    )
    require(
        not command._pretrained,
        "--coverage needs held-out labels, and a pretrained encoder predicts from all of them. "
        "Fit it first, with --init_from.",
    )
    if isinstance(data := command.datamodule, DomainShift) and not data._target_val:
        problem = (
            "--coverage would be calibrated on the source, and so need not hold in the target. Fit "
            "with --data.target_val 0.2, which validates on the target."
        )
        data._object([problem])


def validation_errors(command: Command, coverage: float) -> Tensor:
    """Return the model's errors [n, T], if they are enough for `coverage`."""
    assert command.checkpoint is not None
    fitted, now = command.checkpoint["hyper_parameters"], command.model.hparams
    changed = [key for key, value in now.items() if fitted.get(key, value) != value]
    errors = calibration.stored_errors(command.checkpoint)
    if changed:
        errors = _validate(command, f"--model.{changed[0]} changes the model")
    elif served := _served_otherwise(command):
        errors = _validate(command, f"its errors were calibrated with the fit's --data.{served[0]}")
    elif errors is None:
        errors = _validate(command, "this checkpoint holds no validation errors")
    _require_enough(errors, command.model.spec, coverage)
    return errors


def _served_otherwise(command: Command) -> list[str]:
    """Name the options under which a node now sees other neighbours than in the fit."""
    assert command.checkpoint is not None
    fitted = arguments_of(command.checkpoint["zoo"].get("config", {}), "data")
    now = command.config.data.get("init_args", {})
    names = _SERVING if command.datamodule._sharding else _SERVING[:2]
    return [name for name in names if fitted and fitted.get(name) != now.get(name)]


def _validate(command: Command, reason: str) -> Tensor:
    problem = "the data has another graph, split or labels."
    for data in _candidates(command):
        try:
            found = data.matches_spec()
        except (UsageError, OSError) as error:
            problem, found = str(error), False
        if found:
            require(len(data.split.val), "--coverage needs validation items, and the fit had none.")
            log.info("Calibrating on the fitted data, as %s.", reason)
            trainer, calibrator = build_trainer(command, None), calibration.Calibrator()
            trainer.callbacks.append(calibrator)  # type: ignore[attr-defined]
            trainer.validate(command.model, datamodule=data, verbose=False)
            if calibrator.errors is None:
                raise UsageError("--coverage needs validation, and none ran.")
            return calibrator.errors
    raise UsageError(
        f"--coverage needs the data of the fit, as {reason}, but: {problem}\n"
        "Put that data back as it was, or use the best.ckpt of a new fit, which needs none."
    )


def _candidates(command: Command) -> Iterator[GraphDataModule]:
    """The data that the checkpoint names, then the command's: it may be the same, but moved."""
    assert command.checkpoint is not None
    if "config" in command.checkpoint["zoo"]:
        now = command.config.data.get("init_args", {})
        flags = [f"--ckpt_path={command.ckpt_path}"]
        if _served_otherwise(command):
            flags += [f"--data.{name}={json.dumps(now.get(name))}" for name in _SERVING]
        try:
            yield Command("predict", flags, named=command._arguments).datamodule
        except (UsageError, OSError) as error:
            log.info("%s", error)
    yield command.datamodule


def _require_enough(errors: Tensor, spec: Spec, coverage: float) -> None:
    needed, (fewest, column) = conformal.items_needed(coverage), (~errors.isnan()).sum(0).min(0)
    known = f" with a value for {spec['targets'][int(column)]!r}" if errors.size(1) > 1 else ""
    way_out = ", or fit with a larger validation share in --data.split"
    if len(errors) == calibration.capacity(spec):
        way_out = f"; at most {len(errors):,} validation items are used"
    require(
        fewest >= needed,
        f"--coverage {coverage} needs at least {needed:,} validation items{known}, and there are "
        f"{int(fewest):,}. Lower it{way_out}.",
    )


def describe(splits: Sequence[conformal.Calibrated], coverage: float) -> None:
    """Say where less is guaranteed than was asked for."""
    if len(splits) > 2:
        log.info(
            "These checkpoints have %d different splits, which are calibrated apart and then vote. "
            "That aims at a coverage of %s, and guarantees %.4g.",
            *(len(splits), coverage, conformal.guaranteed(coverage, len(splits))),
        )
