"""The fits of a study: planned in the calling process, and run in workers."""

import json
import logging
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from importlib import import_module
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import loky
import torch
from pytorch_lightning import Callback

from datamodules.errors import require
from datamodules.memory import total_memory
from datamodules.progress import hidden_bars, progress_bar
from zoo.core.memory import Size
from zoo.records.folder import RunFolder
from zoo.records.ranking import Spread
from zoo.runs.building import Built, build
from zoo.runs.config import RunConfig
from zoo.runs.fitting import fit
from zoo.runs.parsing import is_plain
from zoo.runs.process import library_call
from zoo.runs.resolving import resolve
from zoo.runs.scoring import with_headline
from zoo.runs.settings import Settings
from zoo.runs.tracking import Place
from zoo.studies.workers import Failure, run_in_workers

log = logging.getLogger(__name__)

_PROCESS_BYTES = 1e9
_TRACEBACK = "error.txt"
# What a first fit would import, in every worker.
_LATE_IMPORTS = ("torch._dynamo", "matplotlib.backends.backend_agg")


class Shelf(dict[str, Any]):
    """The data that has been read. A fork inherits it, and any other worker reads for itself."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelf, ()


def plan(settings: Settings, shelf: Shelf) -> Built:
    """Build a fit without running it, so that a mistake is refused before any run starts."""
    config = resolve(settings)
    require(config.ckpt_path is None, "--ckpt_path does not apply: each run starts afresh.")
    devices = config.trainer.get("devices", 1)
    require(
        devices in (1, "1") or (isinstance(devices, list) and not devices[1:]),
        "Each run takes one device. Leave out --trainer.devices; --jobs runs several at once.",
    )
    require(
        is_plain(config.trainer.get("logger")),
        "Each run needs a logger of its own. In place of the object, give "
        '{"class_path": "pytorch_lightning.loggers.WandbLogger", "init_args": {...}}.',
    )
    return build(config, shelf)


def require_validation(plan: Built) -> None:
    require(
        "few_shot" not in plan.model.spec,
        "FewShot has no validation labels to choose by. Use fit, or --data Benchmark.",
    )
    require(
        len(plan.data.split.val) and plan.config.trainer.get("limit_val_batches") != 0,
        "Models and settings are chosen on validation, and this split has none.",
    )


def room_for(plans: Iterable[Built]) -> int:
    """Return how many fits may run at once: one on a GPU, and else one a core, if they fit."""
    if torch.cuda.is_available():
        return 1
    needs = (plan.model.estimate_memory(Size.of(plan.data, plan.model, True)) for plan in plans)
    each = _PROCESS_BYTES + 2 * max(4 * need.floats + need.stored for need in needs)
    return max(1, min(torch.get_num_threads(), loky.cpu_count(), int(total_memory() // each)))


def varied(config: RunConfig, seed: int, split: str) -> RunConfig:
    """Return the config with another seed and, unless it is blank, another split."""
    own = {"data.split": int(split) if split.isdecimal() else split} if split else {}
    return config.with_options({"seed_everything": seed, **own})


@dataclass(frozen=True)
class Study:
    """What the fits of one comparison or search share.

    Attributes:
        metric: The score that ranks them.
        configs: Each entrant's, with any data in memory now named by its file in `folder`.
        jobs: How many run at once.
        one_bar: Whether one bar stands for them all, in place of a bar and a line for each.
    """

    folder: Path
    metric: str
    configs: dict[str, RunConfig]
    shelf: Shelf
    jobs: int
    one_bar: bool


@dataclass(frozen=True)
class Fit:
    """One fit, as a job for a worker. `name` is its run folder, within the study's."""

    study: Study
    entrant: str
    config: RunConfig
    name: str

    @property
    def kind(self) -> tuple[str, str]:
        return self.entrant, repr(self.config.model.options)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.study.folder / self.name)

    def __call__(self) -> tuple[str, list[str]]:
        """Return what `work` does and its warnings, which the parent says once for all fits."""
        logging.root.handlers = [kept := BufferingHandler(sys.maxsize)]  # the worker's own
        kept.setLevel(logging.WARNING)
        alone = self.study.jobs == 1 and not self.study.one_bar
        with library_call(), nullcontext() if alone else hidden_bars():
            return self.work(), [record.getMessage() for record in kept.buffer]

    def work(self) -> str:
        """Train, from `last.ckpt` if there is one, and say how it went."""
        result = self.train(self.config)
        val = "undefined" if result["val"] is None else Spread(result["val"])
        return f"val {self.study.metric} {val}, {result['seconds']:.1f} s"

    def train(self, config: RunConfig, pruner: Callback | None = None) -> dict[str, Any]:
        """Return the result. With a `pruner` it is a trial: begun afresh, and not tested."""
        is_trial = pruner is not None
        built = self.prepare(config, afresh=is_trial)
        place = Place(self.study.folder, self.name, "trial" if is_trial else self.entrant)
        callbacks = [] if pruner is None else [pruner]
        fit(built, test=not is_trial, report=False, callbacks=callbacks, group=place)
        return read_result(self.folder, self.study.metric)

    def prepare(self, config: RunConfig, afresh: bool = False) -> Built:
        """Build the run in its folder, to go on from `last.ckpt` if there is one."""
        folder = self.folder
        config = config.with_options({"run_dir": folder.path})
        if given := config.trainer.get("callbacks"):  # objects would carry state from run to run
            config = config.with_options({"trainer.callbacks": deepcopy(given)})
        if folder.last.is_file() and not afresh:
            config = config.with_checkpoint(folder.last, "fit")
        else:
            folder.clear()  # of an attempt that cannot go on
        (folder.path / _TRACEBACK).unlink(missing_ok=True)
        built = build(config, self.study.shelf)
        built.model.ranked_by = self.study.metric
        return built


def read_result(folder: RunFolder, metric: str) -> dict[str, Any]:
    """Return what a run wrote, with the figures of `metric` in front; nothing if unfinished."""
    try:
        return with_headline(json.loads(folder.result.read_bytes()), metric)
    except (FileNotFoundError, ValueError):
        return {}


class Runner:
    """Runs a study's fits, and says how each ended and each warning once."""

    def __init__(self, study: Study, bar: Any) -> None:
        self._study, self._bar, self._said = study, bar, set[str]()

    @classmethod
    @contextmanager
    def open(cls, study: Study, total: int | None) -> Iterator["Runner"]:
        """Yield one for `total` fits in all, if that is known."""
        for name in _LATE_IMPORTS:
            import_module(name)
        with progress_bar("run", total, leave=True) if study.one_bar else nullcontext() as bar:
            yield cls(study, bar)

    def advance(self, fits: int = 0, news: str = "") -> None:
        """Count fits that have ended or need not run: on the bar, or else by saying the `news`."""
        if self._bar is not None:
            self._bar.postfix = news or self._bar.postfix
            self._bar.update(fits)
        elif news:
            log.info("%s", news)

    def run(
        self,
        fits: Sequence[Fit],
        more: Callable[[], Any] = tuple,
        tick: Callable[[], object] = tuple,
    ) -> Generator[tuple[Any, str], None, None]:
        """Yield each fit as it ends, with the reason if it failed. A traceback goes to a file.

        `more` and `tick` are those of `run_in_workers`.
        """

        def each_second() -> None:
            self.advance()
            tick()

        with closing(run_in_workers(fits, self._study.jobs, each_second, more)) as ended:
            yield from self._reported(ended)

    def _reported(self, ended: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, str]]:
        for one, outcome in ended:
            if isinstance(outcome, Failure):
                file = one.folder.path / _TRACEBACK
                if outcome.details:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_text(outcome.details, encoding="utf-8")
                where = f" (see {file})" if outcome.details else ""
                self._warn(f"{one.name} failed: {outcome.reason}{where}")
                self.advance(1, "" if self._bar is None else f"{one.name} failed")
                yield one, outcome.reason
            else:
                news, warnings = outcome
                for text in warnings:
                    self._warn(text)
                self.advance(1, f"{one.name}: {news}")
                yield one, ""

    def _warn(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            if self._bar is not None:
                self._bar.clear()
            log.warning("%s", text)
