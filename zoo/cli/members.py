"""The fits of a comparison or a search: each parsed once, on data that is read once."""

import json
import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer, seed_everything

from datamodules import GraphDataModule
from datamodules.cache import fingerprint
from datamodules.errors import require
from datamodules.reading import Shared
from zoo.cli.fitting import Member, fit
from zoo.cli.main import configure_logging
from zoo.cli.notes import Notes
from zoo.cli.parser import Command
from zoo.cli.refusals import lightning_refusals
from zoo.experiments.folder import RunFolder

# What a first fit would import, in every worker.
_LATE_IMPORTS = ("torch._dynamo", "matplotlib.figure", "matplotlib.backends.backend_agg")
_PER_RUN = ("split", "seed", "batch_size")


class Plan(Command):
    """A fit that can be built again for another seed or split. A fork inherits the `kept` ones."""

    kept: dict[tuple[str, ...], "Plan"] = {}  # noqa: RUF012
    shelf: dict[str, Shared] = {}  # noqa: RUF012

    def __init__(self, arguments: Sequence[str]) -> None:
        with lightning_refusals(), Notes().held():
            super().__init__("fit", arguments)
        self._asked = self.config.clone()

    def _spec(self, data: GraphDataModule) -> Any:
        if self.checkpoint is None and self.origin is None:
            options = dict(self.config.data.get("init_args", {}))
            source = [type(data), *(item for item in options.items() if item[0] not in _PER_RUN)]
            data._share(self.shelf.setdefault(repr(source), Shared()))
        return super()._spec(data)

    def rebuild(self, seed: int, split: str) -> "Plan":
        """Become what `--seed_everything` and, unless it is blank, `--data.split` would give."""
        self.config = self._asked.clone()
        self.config.seed_everything = seed
        if split:
            self.config["data.init_args.split"] = int(split) if split.isdecimal() else split
        seed_everything(seed, workers=True, verbose=False)
        with lightning_refusals():
            self.instantiate_classes()
        return self

    def identity(self) -> dict[str, Any]:
        """The config and the data's content: all that decides a run, but for the code."""
        graph = self.datamodule.graph
        held = (graph.x, graph.y, graph.edge_index, graph.edge_weight, graph.edge_attr)
        config = self.resolved_config()
        # Where the curves go changes no score.
        config["trainer"] = {k: v for k, v in config["trainer"].items() if k != "logger"}
        content = fingerprint(*held, self.datamodule.spec["split_fingerprint"])[:16]
        return json.loads(json.dumps({"config": config, "data": content}))


@contextmanager
def planning() -> Iterator[None]:
    try:
        for name in _LATE_IMPORTS:
            import_module(name)
        yield
    finally:
        Plan.kept.clear()
        Plan.shelf.clear()


def plan(arguments: Sequence[str]) -> Plan:
    made = Plan(arguments)
    require(made.checkpoint is None, "--ckpt_path does not apply: each run starts afresh.")
    trainer = made.config.trainer
    require(
        trainer.devices in (1, "1")
        or (isinstance(trainer.devices, list) and not trainer.devices[1:]),
        "Each run takes one device. Leave out --trainer.devices; --jobs runs several at once.",
    )
    return Plan.kept.setdefault(tuple(arguments), made)


@dataclass(frozen=True)
class Fit:
    """One fit, as a job for a worker. It goes on from its `last.ckpt`, if it has one.

    Attributes:
        arguments: Those of `fit`.
        group: The folder of the comparison or the search.
        name: Its run folder, relative to `group`.
        alone: No other runs beside it, so it may draw a progress bar.
    """

    arguments: tuple[str, ...]
    seed: int
    split: str
    group: Path
    name: str
    alone: bool

    @property
    def kind(self) -> tuple[str, ...]:
        return self.arguments

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.group / self.name)

    def result(self) -> dict[str, Any] | None:
        """Return what a finished run wrote."""
        file = self.folder.path / "result.json"
        return json.loads(file.read_text(encoding="utf-8")) if file.is_file() else None

    def __call__(self) -> list[str]:
        with warnings_kept() as warnings:
            self.run()
        return warnings

    def run(self, settings: Sequence[str] = (), trial: Callback | None = None) -> dict[str, Any]:
        """Fit with further flags. With a `trial`, which may stop it early, nothing is tested."""
        folder, arguments = self.folder, (*self.arguments, *settings)
        if folder.last.is_file() and trial is None:
            command = Plan(["--ckpt_path", str(folder.last)])
        else:
            shutil.rmtree(folder.path, ignore_errors=True)  # an attempt that cannot go on
            command = (Plan.kept.get(arguments) or Plan(arguments)).rebuild(self.seed, self.split)
        command.config.run_dir = str(folder.path)
        if not self.alone:
            command.config_init.trainer.enable_progress_bar = False
        clock = _Clock(command.checkpoint)
        member = Member(self.group, self.name, trial is not None, [clock, *filter(None, [trial])])
        with lightning_refusals():
            outcome = fit(command, Notes(), member)
        assert outcome is not None
        if clock.earlier:
            outcome[0]["seconds"] = round(outcome[0]["seconds"] + clock.earlier, 3)
            folder.write_result(outcome[0])
        return outcome[0]


class _Clock(Callback):
    """Carries the time that a run has taken over an interruption."""

    def __init__(self, checkpoint: dict[str, Any] | None) -> None:
        self.earlier = 0.0 if checkpoint is None else checkpoint["zoo"].get("seconds", 0.0)
        self._start = time.perf_counter()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        seconds = self.earlier + time.perf_counter() - self._start
        checkpoint.setdefault("zoo", {})["seconds"] = seconds


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())


@contextmanager
def warnings_kept() -> Iterator[list[str]]:
    """In a worker: gather the warnings, so that the parent can say each once."""
    configure_logging()
    root, handler = logging.getLogger(), _Warnings()
    before, root.handlers = root.handlers, [handler]
    try:
        yield handler.texts
    finally:
        root.handlers = before
