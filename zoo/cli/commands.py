"""`fit`, `validate`, `test` and `precompute`."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from pytorch_lightning.utilities import rank_zero_only

from datamodules import Cache
from datamodules.errors import require
from zoo.cli.parser import Command
from zoo.cli.results import show_result
from zoo.core.ranks import together
from zoo.predict.predicting import predict
from zoo.records.folder import RunFolder
from zoo.runs import scoring
from zoo.runs.fitting import fit
from zoo.runs.notes import Notes
from zoo.runs.refusals import lightning_refusals
from zoo.runs.summary import summarise
from zoo.runs.tracking import log_result, tracked
from zoo.runs.trainers import build_trainer, launched, silenced

log = logging.getLogger(__name__)


def run(name: str, arguments: Sequence[str]) -> None:
    with lightning_refusals(), silenced(getattr(rank_zero_only, "rank", 0) > 0):
        if name == "fit":
            _fit(arguments)
        elif name == "predict":
            predict(arguments)
        else:
            handler = _precompute if name == "precompute" else _evaluate
            handler(Command(name, arguments))


def _fit(arguments: Sequence[str]) -> None:
    notes = Notes()
    with notes.held():
        command = Command("fit", arguments)
    if (outcome := fit(command, notes)) is not None:
        show_result(*outcome)


def _evaluate(command: Command) -> None:
    model, data, run_dir = command.model, command.datamodule, command.config.run_dir
    part = "test" if command.name == "test" else "val"
    require(
        part == "test" or "few_shot" not in model.spec,
        "FewShot validates on its sources, during fit only. Score the target with test.",
    )
    folder = RunFolder(Path(run_dir).expanduser()) if run_dir else None
    trainer = build_trainer(command, folder.path if folder else None)
    with launched(trainer):
        with together():
            data.precompute(model.precompute_steps())
            require(
                len(getattr(data.split, part)),
                f"The split has no labelled {part} {data.graph.item_name} to score.",
            )
            if folder is not None and trainer.is_global_zero:
                folder.claim()
                folder.write_config(command.resolved_config())
                folder.write_split(data)
        log.info("%s", summarise(data, model))
        with tracked(trainer.loggers):
            result = scoring.evaluate(trainer, model, data, test=part == "test")
            if trainer.is_global_zero:
                if folder is not None:
                    folder.write_result(result)
                log_result(trainer.loggers, result)
    if trainer.is_global_zero:
        show_result(result, folder)


def _precompute(command: Command) -> None:
    start, steps = time.perf_counter(), command.model.precompute_steps()
    command.datamodule.precompute(steps)
    if command.checkpoint is None:
        command.datamodule._prepare_fit(steps, validating=False)
    done = ", ".join(map(repr, steps)) or "the data only; this model has no precompute steps"
    print(f"ready in {time.perf_counter() - start:.1f} s: {done}\ncache: {Cache().root}")
    if later := command.model.prepared_in_fit:
        print(f"left to fit, since they need a trained network: {later}")
