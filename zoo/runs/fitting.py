"""Fit or score a built run, and write its folder."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from pytorch_lightning import Callback, Trainer

from callbacks import TraceLogger
from datamodules.errors import require, some
from zoo.core import checkpoint_format, fitted_data, hyperparameters
from zoo.core.memory import Size
from zoo.core.method import PATIENCE
from zoo.core.output import NonFiniteLoss
from zoo.core.ranks import require_agreement, together
from zoo.records.folder import RunFolder
from zoo.report.pages import write_fit
from zoo.runs import earlier_fit, scoring, spreading
from zoo.runs.building import Built
from zoo.runs.claiming import choose_folder, claimed
from zoo.runs.launching import launched
from zoo.runs.recorder import Recorder
from zoo.runs.stored_config import check_resumable
from zoo.runs.summary import summarise
from zoo.runs.tracking import Place, log_result, tracked
from zoo.runs.trainers import build_trainer

log = logging.getLogger(__name__)

_NEW_NEGATIVES = (
    "So far, this run's negatives included pairs within one side of the graph, which flattered it. "
    "From here on they cross the sides, and the best epoch is chosen anew."
)


def fit(
    built: Built,
    *,
    test: bool = True,
    report: bool = True,
    callbacks: Sequence[Callback] = (),
    group: Place | None = None,
) -> tuple[dict[str, Any], RunFolder] | None:
    """Train or resume. Return the result and its folder; on other ranks than the first, None.

    Args:
        test: Whether to test the best checkpoint. A search's trial sees validation only.
        report: Whether to write `report.html`.
        callbacks: Added to the trainer, and not to the stored config.
        group: The run's place in a comparison or a search.
    """
    config, model, data, stored = built.config, built.model, built.data, _checked_config(built)
    folder, earlier = choose_folder(config)
    recorder = Recorder(folder, stored)
    trainer = build_trainer(config, folder.path, recorder, callbacks, group)
    model.check_trainer(trainer)
    first, resumed = trainer.is_global_zero, config.resumed
    with launched(trainer), ExitStack() as held:
        require_agreement(
            resumed and resumed.contents["global_step"],
            "The processes resume from different checkpoints. Copy the first machine's to all.",
        )
        with together():
            if first:
                held.enter_context(claimed(folder, earlier, built, stored))
                if fitted_data.had_easy_negatives(data):
                    log.info(_NEW_NEGATIVES)
                    folder.write_split(data)
                log.info("%s", summary := summarise(data, model))
                if missing := config.left_out_of(stored):
                    log.info("config.yaml cannot hold the objects given as %s.", some(missing))
        with together():  # the cache's lock leaves the work to one process of each machine
            data.prepare_fit(model.precompute_steps(), trainer.limit_val_batches != 0)
        log.info("Writing to %s", folder.path)
        with tracked(trainer.loggers):
            for logger in trainer.loggers:
                logger.log_hyperparams(stored)
            result = _train_and_test(trainer, built, recorder, test)
            if first:
                folder.write_result(result)
                log_result(trainer.loggers, result, folder.best if test else None)
        if first and report:
            write_fit(folder, summary.splitlines())
    return (result, folder) if first else None


def evaluate(built: Built) -> dict[str, Any] | None:
    """Validate or test, as the config's purpose says. Only the first rank returns the result."""
    config, model, data = built.config, built.model, built.data
    part = "test" if config.purpose == "test" else "val"
    require(
        part == "test" or "few_shot" not in model.spec,
        "FewShot validates on its sources, during fit only. Score the target with test.",
    )
    trainer = build_trainer(config, config.run_dir)
    folder = RunFolder(config.run_dir) if config.run_dir and trainer.is_global_zero else None
    with launched(trainer):
        with together():
            data.precompute(model.precompute_steps())
            require(
                len(getattr(data.split, part)),
                f"The split has no labelled {part} {data.graph.item_name} to score.",
            )
            if folder is not None:
                folder.claim()
                stored = built.stored_config()
                folder.store_inputs(data, stored)
                folder.write_config(stored)
                folder.write_split(data)
        log.info("%s", summarise(data, model))
        with tracked(trainer.loggers):
            start, scores = time.perf_counter(), scoring.score(trainer, built, "val")
            if part == "test":
                scores |= scoring.score(trainer, built, "test")
            result = scoring.result_of(trainer, built, scores, time.perf_counter() - start)
            result["spread_labels"] = spreading.outcome_on(built)
            if folder is not None:
                folder.write_result(result)
            if trainer.is_global_zero:
                log_result(trainer.loggers, result)
    return result if trainer.is_global_zero else None


def _checked_config(built: Built) -> dict[str, Any]:
    """Return the config to store, and refuse one under which a run cannot resume."""
    config, model, data, stored = built.config, built.model, built.data, built.stored_config()
    if config.patience == "auto":  # stored as a number, so that the config repeats the run
        size = None if "few_shot" in model.spec else Size.of(data, model, True)
        stored["patience"] = PATIENCE if size is None else model.default_patience(size)
    if resumed := config.resumed:
        check_resumable(resumed.contents, stored)
        hyperparameters.require_same_options(model, resumed.contents["hyper_parameters"])
        earlier_fit.require_same_data(data, model, resumed.contents)
    return stored


def _train_and_test(
    trainer: Trainer, built: Built, recorder: Recorder, test: bool
) -> dict[str, Any]:
    model, folder, resumed = built.model, recorder.folder, built.config.resumed
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, TraceLogger):
            callback.test_follows = test and len(built.data.split.test) > 0
    recorder.start_clock(resumed.contents["zoo"].get("seconds", 0) if resumed else 0)
    try:
        trainer.fit(model, built.data, ckpt_path=built.config.ckpt_path, weights_only=True)
    except NonFiniteLoss as error:
        kept = f" The best checkpoint so far is kept: {folder.best}" if folder.best.exists() else ""
        raise NonFiniteLoss(f"{error}{kept}") from None
    done = trainer.current_epoch
    if not done and folder.last.exists():  # ddp_spawn counted the epochs in other processes
        done = checkpoint_format.epochs_done(checkpoint_format.load(folder.last))
    best = trainer.strategy.broadcast(recorder.read_best(trainer))
    selection = best["zoo"].get("selection", {}) if best else {}
    scores, spread = selection.get("scores", {}), None
    trainer.loggers = [logger for logger in trainer.loggers if logger is not recorder.metrics]
    if best:
        model.load_state_dict(best["state_dict"])
        if not fitted_data.validated_alike(model.fit_records, best):
            scores = scoring.score(trainer, built, "val")
        scores, spread = spreading.settle(trainer, built, best, folder.best, scores)
    if test:
        scores = scores | scoring.score(trainer, built, "test")
    result = scoring.result_of(trainer, built, scores, recorder.seconds)
    return result | {"epochs": done, "best_epoch": selection.get("epoch"), "spread_labels": spread}
