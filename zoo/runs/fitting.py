"""One fit, from a parsed command to a finished run folder."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer

from datamodules import GraphDataModule
from zoo.cli.parser import Command
from zoo.core import fitted_data
from zoo.core.memory import Size
from zoo.core.method import PATIENCE, Method
from zoo.core.options import require_at_least
from zoo.core.ranks import require_agreement, together
from zoo.records.folder import RunFolder
from zoo.report import write_fit
from zoo.runs import earlier_fit, optimizers, scoring
from zoo.runs.folder_lock import holding
from zoo.runs.notes import Notes
from zoo.runs.recorder import Recorder
from zoo.runs.stored_config import check_resumable
from zoo.runs.summary import summarise
from zoo.runs.tracking import log_result, tracked
from zoo.runs.trainers import build_trainer, launched

log = logging.getLogger(__name__)

_NEW_NEGATIVES = (
    "So far, this run's negatives included pairs within one side of the graph, which flattered it. "
    "From here on they cross the sides, and the best epoch is chosen anew."
)


@dataclass(frozen=True)
class Member:
    """A fit that is one of many.

    Attributes:
        group: The folder of the comparison or the search.
        name: Its name among the others, such as `GCN/seed0`.
        trial: A search's trial sees validation only.
        callbacks: Added to the trainer, and not to the stored config.
    """

    group: Path
    name: str
    trial: bool = False
    callbacks: Sequence[Callback] = ()


def fit(
    command: Command, notes: Notes, member: Member | None = None
) -> tuple[dict[str, Any], RunFolder] | None:
    """Return the result and the folder that holds it; on other ranks than the first, None."""
    model, data, config = command.model, command.datamodule, command.resolved_config()
    if config["patience"] == "auto":  # stored as a number, so that the config repeats the run
        config["patience"] = _usual_patience(model, data)
    require_at_least(1, patience=config["patience"])
    require_at_least(0, diagnostics=config["diagnostics"])
    optimizers.attach(model, config)
    if command.checkpoint is not None:
        check_resumable(command.checkpoint, config)
        fitted_data.require_same_options(model, command.checkpoint["hyper_parameters"])
        if "few_shot" in model.spec:
            data._recall(fitted_data.records_of(command.checkpoint))
        earlier_fit.check_unrecorded(data, command.checkpoint)
        fitted_data.require_same_data(data, model)
    folder, earlier = _choose_folder(command)
    recorder = Recorder(folder, config, config["patience"])
    with notes.held():
        trainer = build_trainer(command, folder.path, recorder, member)
    if member is not None:
        trainer.callbacks[:0] = member.callbacks  # type: ignore[attr-defined]
    with launched(trainer), ExitStack() as held:
        require_agreement(
            command.checkpoint and command.checkpoint["global_step"],
            "The processes resume from different checkpoints. Copy the first machine's to all.",
        )
        with together():
            if trainer.is_global_zero:
                held.enter_context(holding(folder, earlier, command.ckpt_path, config, data))
                if data._had_easy_negatives():
                    log.info(_NEW_NEGATIVES)
                    folder.write_split(data)
        return _fit(command, notes, member, trainer, recorder)


def _fit(
    command: Command, notes: Notes, member: Member | None, trainer: Trainer, recorder: Recorder
) -> tuple[dict[str, Any], RunFolder] | None:
    model, data = command.model, command.datamodule
    folder, config, first = recorder.folder, recorder.config, trainer.is_global_zero
    with together():
        if first:
            log.info("%s", summary := summarise(data, model))
            notes.show()
    with together():  # the cache's lock leaves the work to one process of each machine
        data._prepare_fit(model.precompute_steps(), command.config.trainer.limit_val_batches != 0)
    with together():
        if first:
            log.info("Writing to %s", folder.path)
    trial = member is not None and member.trial
    with tracked(trainer.loggers):
        for logger in trainer.loggers:
            logger.log_hyperparams(config)
        result = scoring.fit(trainer, model, data, recorder, command.ckpt_path, test=not trial)
        if first:
            folder.write_result(result)
            log_result(trainer.loggers, result, None if trial else folder.best)
    if not first:
        return None
    if member is None:
        write_fit(folder, summary.splitlines())
    return result, folder


def _usual_patience(model: Method, data: GraphDataModule) -> int:
    return (
        PATIENCE if "few_shot" in model.spec else model.default_patience(Size.of(data, model, True))
    )


def _choose_folder(command: Command) -> tuple[RunFolder, RunFolder | None]:
    """Return the folder to write to, and the folder of the run that is resumed, if any.

    Only `last.ckpt` resumes in place: going on from an older epoch would discard the later ones.
    """
    path, run_dir, earlier = command.ckpt_path, command.config.run_dir, None
    folder = RunFolder(Path(run_dir).expanduser()) if run_dir else None
    if path and path.name in ("best.ckpt", "last.ckpt") and RunFolder(path.parent).holds_a_fit():
        earlier = RunFolder(path.parent)
        in_place = folder is None or folder.path.resolve() == earlier.path.resolve()
        if in_place and path.name == "last.ckpt":
            return earlier, earlier
        if in_place and folder is not None:
            folder.claim()  # refuses, and points to last.ckpt
    root = Path(command.config.trainer.default_root_dir or "runs")
    return folder or RunFolder.new_under(root, type(command.model).__name__.lower()), earlier
