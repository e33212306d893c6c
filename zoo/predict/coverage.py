"""`predict --coverage`: find a checkpoint's validation errors, or say why there are none."""

import logging
from collections.abc import Iterator

import torch
from torch import Tensor

from datamodules import DomainShift, GraphDataModule, Spec
from datamodules.errors import UsageError, require
from zoo.core import checkpoint_format
from zoo.core.spreading import count_labels
from zoo.predict import conformal
from zoo.predict.options import fitted_options
from zoo.runs import calibration
from zoo.runs.building import Built, build
from zoo.runs.resolving import resolve
from zoo.runs.settings import Settings
from zoo.runs.stored_config import class_name
from zoo.runs.trainers import build_trainer

log = logging.getLogger(__name__)

_SERVING = ("num_parts", "num_neighbors", "batch_size")


def check(built: Built, coverage: float) -> None:
    require(0 < coverage < 1, f"--coverage must lie between 0 and 1, as 0.9 does; not {coverage}.")
    require(not built.model.task.values, "--coverage is not available for the values of links.")
    require(
        not built.model.task.links,
        "--coverage does not apply to links: they are validated against as many random pairs, "
        "which says nothing of the pairs that you score. Leave it out.",
    )
    require(
        not checkpoint_format.is_pretrained(built.config.checkpoint or {}),
        "--coverage needs held-out labels, and a pretrained encoder predicts from all of them. "
        "Fit it first, with --init_from.",
    )
    if isinstance(data := built.data, DomainShift) and not data.options.target_val:
        data.refuse_drift(
            "--coverage would be calibrated on the source, and so need not hold in the target. Fit "
            "with --data.target_val 0.2, which validates on the target."
        )


def validation_errors(built: Built, coverage: float | None) -> Tensor | None:
    """Return the errors that a `coverage` needs, or refuse it if they are too few.

    Shape [2, n, T]: the model's own, and those with the training labels spread, if they are.
    """
    if coverage is None or (checkpoint := built.config.checkpoint) is None:
        return None
    fitted, now = checkpoint["hyper_parameters"], built.model.hparams
    changed = [key for key, value in now.items() if fitted.get(key, value) != value]
    changed = [key for key in changed if key != "spread_labels"]  # the errors of both are stored
    own, choice = calibration.stored_errors(checkpoint), built.model.spreader.choice
    if changed:
        errors = _validate(built, f"--model.{changed[0]} changes the model")
    elif served := _served_otherwise(built):
        errors = _validate(built, f"its errors were calibrated with the fit's --data.{served[0]}")
    elif own is None:
        errors = _validate(built, "this checkpoint holds no validation errors")
    else:
        errors = torch.stack([own, own if choice is None else choice["errors"]])
    _require_enough(errors[0], built.model.spec, coverage)
    return errors


def errors_in_effect(built: Built, errors: Tensor | None) -> Tensor | None:
    """Of the `validation_errors`, return the two that bound those on the data just predicted.

    On another graph, or with fewer labels, the labels may not reach every node. So both count.
    """
    model, data, choice = built.model, built.data, built.model.spreader.choice
    if errors is None or choice is None:
        return errors
    nodes = model.spreader.labelled_nodes(data, scoring=False) if model.spreads_labels else None
    if nodes is None:
        return errors[[0, 0]]
    now = len(data.graph.x), data.graph.num_edges, count_labels(data, nodes)
    same = now == (model.spec["num_nodes"], choice["edges"], choice["labels"])
    return errors[[1, 1]] if same else errors


def _served_otherwise(built: Built) -> list[str]:
    """Name the options under which a node now sees other neighbours than in the fit."""
    fitted, now = fitted_options(built.config.start), built.config.data.options
    names = _SERVING if built.data.sharding else _SERVING[:2]
    return [name for name in names if fitted and fitted.get(name) != now.get(name)]


def _validate(built: Built, reason: str) -> Tensor:
    problem = "the data has another graph, split or labels."
    for data in _candidates(built):
        try:
            found = not data.changes_since_fit()
        except (UsageError, OSError) as error:
            problem, found = str(error), False
        if found:
            require(len(data.split.val), "--coverage needs validation items, and the fit had none.")
            log.info("Calibrating on the fitted data, as %s.", reason)
            spreader = built.model.spreader
            choice, spreader.choice = spreader.choice, None
            own = _errors_on(built, data)
            spreader.choice = choice
            return torch.stack([own, own if choice is None else _errors_on(built, data)])
    raise UsageError(
        f"--coverage needs the data of the fit, as {reason}, but: {problem}\n"
        "Put that data back as it was, or use the best.ckpt of a new fit, which needs none."
    )


def _errors_on(built: Built, data: GraphDataModule) -> Tensor:
    calibrator = calibration.Calibrator()
    trainer = build_trainer(built.config, callbacks=[calibrator])
    trainer.validate(built.model, datamodule=data, verbose=False)
    if calibrator.errors is None:
        raise UsageError("--coverage needs validation, and none ran.")
    return calibrator.errors


def _candidates(built: Built) -> Iterator[GraphDataModule]:
    """The data that the checkpoint names, then the command's: it may be the same, but moved."""
    config = built.config
    if stored := config.checkpoint and config.checkpoint["zoo"].get("config"):
        # Whichever classes the user has named stay allowed.
        settings: Settings = [("ckpt_path", str(config.ckpt_path)), ("trust", config.trust)]
        chosen = {f"model.{name}": value for name, value in config.model.options.items()}
        settings += [("model", config.model.kind)]
        settings += [(key, value) for key, value in chosen.items() if key in config.chosen]
        if class_name(stored["data"]["class_path"]) == class_name(config.data.kind):
            settings += [("data", config.data.kind)]
        if _served_otherwise(built):
            settings += [(f"data.{name}", config.data.options.get(name)) for name in _SERVING]
        try:
            yield build(resolve(settings, "predict")).data
        except (UsageError, OSError) as error:
            log.info("%s", error)
    yield built.data


def _require_enough(errors: Tensor, spec: Spec, coverage: float) -> None:
    needed, (fewest, column) = conformal.items_needed(coverage), (~errors.isnan()).sum(0).min(0)
    known = f" with a value for {spec['targets'][int(column)]!r}" if errors.size(1) > 1 else ""
    require(
        fewest >= needed,
        f"--coverage {coverage} needs at least {needed:,} validation items{known}, and there are "
        f"{int(fewest):,}. Lower it, or fit with a larger validation share in --data.split, of "
        f"which at most {calibration.capacity(spec):,} items are used.",
    )
