"""The fits of a comparison or a search: each parsed once, on data that is read once."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from pytorch_lightning import Callback, seed_everything

from datamodules import GraphDataModule
from datamodules.cache import fingerprint
from datamodules.errors import require
from datamodules.files.encoders.structure import with_structure
from datamodules.reading import Shared
from zoo.cli.main import configure_logging
from zoo.cli.parser import Command
from zoo.core.trust import class_paths
from zoo.records.folder import RunFolder
from zoo.runs.fitting import Member, fit
from zoo.runs.notes import Notes
from zoo.runs.refusals import lightning_refusals
from zoo.runs.scoring import with_headline
from zoo.studies.source_code import outside_code

# What a first fit would import, in every worker.
_LATE_IMPORTS = ("torch._dynamo", "matplotlib.figure", "matplotlib.backends.backend_agg")
_FOR_SHOW = ("logger", "enable_progress_bar", "enable_model_summary", "default_root_dir")
_PER_RUN = ("split", "seed", "batch_size", "metric")


class Plan(Command):
    """A fit that can be built again for another seed or split. A fork inherits the `kept` ones."""

    kept: ClassVar[dict[tuple[str, ...], "Plan"]] = {}
    shelf: ClassVar[dict[str, Shared]] = {}

    def __init__(self, arguments: Sequence[str], named: Sequence[str] = ()) -> None:
        with lightning_refusals(), Notes().held():
            super().__init__("fit", arguments, named)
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
        """The config and the data's content: all that decides a run, but the split and the code."""
        config = self.resolved_config()
        config["trainer"] = {k: v for k, v in config["trainer"].items() if k not in _FOR_SHOW}
        for name in ("split", "metric"):  # `items` and `labels` have what they come to
            config["data"].get("init_args", {}).pop(name, None)
        return json.loads(json.dumps({"config": config, "data": self.inputs()}))

    def code(self) -> str:
        """Hash the outside code that a run uses. It is blank for the zoo's own."""
        config = self.resolved_config()
        config["trainer"].pop("logger", None)
        # Runs from before plans had a hash tested other weights, or stepped too seldom, with these.
        mended = config["trainer"].get("val_check_interval") or any(
            path.endswith(("WeightAveraging", "OneCycleLR", "CyclicLR"))
            for path in class_paths(config)
        )
        return outside_code(config) or ("zoo" if mended else "")

    def inputs(self) -> str:
        """Hash the features and the edges, with the settings of any attack on them."""
        graph = self.datamodule._cleaned()
        x = with_structure(graph) if self.model.task.links else graph.x
        held = (x, graph.edge_index, graph.edge_weight, graph.edge_attr)
        return fingerprint(*held, repr(self.datamodule._attack))[:16]

    def labels(self) -> str:
        graph = self.datamodule._cleaned()
        links = self.model.task.links
        return fingerprint(self.model.spec["metric"], graph.edge_index if links else graph.y)[:16]

    def items(self) -> str:
        """Hash which items are in each part of the split."""
        return fingerprint(self.model.spec["split_fingerprint"], *self.datamodule.split)[:16]


@contextmanager
def planning() -> Iterator[None]:
    """Hold, for the block, what the workers should inherit: imports, plans and data."""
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


def on_one_split(made: Plan, arguments: Sequence[str]) -> tuple[str, ...]:
    """Pin a random split: another seed's would test on items whose labels chose the setting."""
    if made.config.data.get("init_args.seed") is not None:
        return tuple(arguments)
    return (*arguments, f"--data.seed={made.config.seed_everything}")


@dataclass(frozen=True)
class Fit:
    """One fit, as a job for a worker. It goes on from its `last.ckpt`, if it has one.

    Attributes:
        arguments: Those of `fit`.
        group: The folder of the comparison or the search.
        name: Its run folder, relative to `group`.
        alone: No other runs beside it, so it may draw a progress bar.
        metric: The score that ranks it.
    """

    arguments: tuple[str, ...]
    seed: int
    split: str
    group: Path
    name: str
    alone: bool
    metric: str

    @property
    def kind(self) -> tuple[str, ...]:
        return self.arguments

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.group / self.name)

    def result(self) -> dict[str, Any] | None:
        """Return what a finished run wrote, with the figures of `metric` in front."""
        try:
            return with_headline(json.loads(self.folder.result.read_bytes()), self.metric)
        except (FileNotFoundError, ValueError):
            return None

    def __call__(self) -> list[str]:
        with warnings_kept() as warnings:
            self.run()
        return warnings

    def run(self, settings: Sequence[str] = (), trial: Callback | None = None) -> dict[str, Any]:
        """Fit with further flags. With a `trial`, which may stop it early, nothing is tested."""
        folder, arguments = self.folder, (*self.arguments, *settings)
        if folder.last.is_file() and trial is None:
            command = Plan(["--ckpt_path", str(folder.last)], self.arguments)
        else:
            for file in folder.files():  # of an attempt that cannot go on
                file.unlink(missing_ok=True)
            command = (Plan.kept.get(arguments) or Plan(arguments)).rebuild(self.seed, self.split)
        (folder.path / "error.txt").unlink(missing_ok=True)
        command.config.run_dir = str(folder.path)
        command.model._ranked_by = self.metric
        if not self.alone:
            command.config_init.trainer.enable_progress_bar = False
        member = Member(self.group, self.name, trial is not None, [] if trial is None else [trial])
        with lightning_refusals():
            outcome = fit(command, Notes(), member)
        assert outcome is not None
        return with_headline(outcome[0], self.metric)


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
