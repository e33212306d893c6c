"""A run as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from datamodules.errors import require
from datamodules.options import Options, option
from zoo.core import checkpoint_format
from zoo.core.hyperparameters import plain
from zoo.runs import parsing
from zoo.runs.parsing import COMPONENTS, is_plain

Purpose = Literal["fit", "validate", "test", "predict", "precompute"]
TRAINER_DEFAULTS = {
    "devices": 1,  # further devices would only repeat a full-batch step
    "max_epochs": 1000,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 1,  # an epoch is one step
    "enable_model_summary": False,
    "use_distributed_sampler": False,  # the loaders share items out themselves, without padding
}


class RunOptions(Options):
    """A run's own options, beside those of its model, data, optimiser and trainer."""

    seed_everything: int = 0
    """Seeds the weights, dropout, random splits and edge attacks."""
    ckpt_path: Path | None = option(None, cli_type=str | None)
    """A checkpoint, or weights such as agentgfm-v2. Its config comes before all other settings."""
    trust: bool = False
    """Import whichever classes the checkpoint names, and so run them."""
    allow_drift: bool = False
    """Go on although a column is blank, or far outside what the model was fitted on."""
    init_from: str | None = None
    """Fine-tune a checkpoint, or agentgfm-base: keep its encoder and make a new head."""
    freeze_encoder: bool = False
    """With init_from, train the new head only."""
    patience: int | Literal["auto"] | None = option("auto", at_least=1)
    """Stop after so many validations without a better one. auto is 100, or less for the slowest
    methods on a large graph."""
    diagnostics: int | Literal["auto"] = option("auto", at_least=0)
    """Epochs between diagnostics; 0 for none. auto is epochs 0, 1, 2, 4 and so on up to 64, and
    then every 100."""
    run_dir: Path | None = option(None, cli_type=str | None)
    """The folder for this run's files. A fit makes one under runs/."""

    def check(self) -> None:
        seed = self.seed_everything
        require(0 <= seed < 2**32, f"seed_everything must lie in [0, 2³²), not {seed}.")
        is_file = self.run_dir and self.run_dir.is_file()
        require(not is_file, f"{self.run_dir} is a file; run_dir must be a folder.")


@dataclass(frozen=True)
class Component:
    """A class and the options to build it with.

    Attributes:
        section: `model`, `data`, `optimizer` or `lr_scheduler`.
        verbatim: The options that came from Python as they are, and need no parsing.
    """

    section: str
    kind: type
    options: dict[str, Any]
    verbatim: frozenset[str]

    @property
    def class_path(self) -> str:
        return parsing.class_path(self.kind)

    def __or__(self, options: Mapping[str, Any]) -> Self:
        verbatim = self.verbatim.difference(options)
        return replace(self, options={**self.options, **options}, verbatim=verbatim)

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments, checked and converted."""
        return parsing.arguments(self.kind, self.section, self.options, self.verbatim)

    def to_dict(self) -> dict[str, Any]:
        known, stored = parsing.defaults(self.kind, self.section), _storable(self.options)
        unlisted = {name: stored.pop(name) for name in list(stored) if name not in known}
        config = {"class_path": self.class_path, "init_args": stored}
        return config | ({"dict_kwargs": unlisted} if unlisted else {})


@dataclass(frozen=True, eq=False)
class Checkpoint:
    path: Path
    contents: dict[str, Any] = field(repr=False)


class RunConfig(RunOptions):
    """All that decides a run. `resolve` makes one, and `build` makes its model and data.

    Attributes:
        trainer: The arguments of Lightning's `Trainer` that are not its defaults.
        start: What `ckpt_path` names, or else `init_from`.
        explicit: The keys that the user has set by flag or keyword, such as `model.lr`.
        chosen: Those, and the keys of the user's config files.
        files: The config files that were read.
    """

    purpose: Purpose
    model: Component
    data: Component
    optimizer: Component | None
    lr_scheduler: Component | None
    trainer: dict[str, Any]
    start: Checkpoint | None
    explicit: frozenset[str]
    chosen: frozenset[str]
    files: list[Path]

    @property
    def seed(self) -> int:
        return self.seed_everything

    @property
    def checkpoint(self) -> dict[str, Any] | None:
        return None if self.start is None else self.start.contents

    @property
    def resumed(self) -> Checkpoint | None:
        return self.start if self.purpose == "fit" and self.ckpt_path else None

    @property
    def fine_tunes(self) -> bool:
        return self.start is not None and self.ckpt_path is None

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """Return the config with other values for keys such as `seed_everything` or `model.lr`."""
        changes: dict[str, Any] = {}
        for key, value in options.items():
            section, _, name = key.partition(".")
            before = changes.get(section, getattr(self, section))
            changes[section] = before | {name: value} if name else value
        keys = frozenset(options)
        return replace(self, **changes, explicit=self.explicit | keys, chosen=self.chosen | keys)

    def with_checkpoint(self, path: Path, purpose: Purpose) -> Self:
        """Return the config on weights that it has trained. No class of the file's is imported."""
        start = Checkpoint(path, checkpoint_format.load(path))
        config = self if purpose == "fit" else replace(self, trainer=TRAINER_DEFAULTS, run_dir=None)
        return replace(config, purpose=purpose, ckpt_path=path, start=start, explicit=frozenset())

    def to_dict(self) -> dict[str, Any]:
        """Return what a config file can hold of it, which leaves out any live objects."""
        config: dict[str, Any] = {"seed_everything": self.seed, "trainer": _storable(self.trainer)}
        for section in COMPONENTS:
            component = getattr(self, section)
            config[section] = component and component.to_dict()
        config["data"]["init_args"].pop("allow_drift", None)
        tuning = {"init_from": self.init_from, "freeze_encoder": self.freeze_encoder}
        config |= {key: value for key, value in tuning.items() if value}
        return config | {"patience": self.patience, "diagnostics": self.diagnostics}

    def left_out_of(self, stored: dict[str, Any]) -> list[str]:
        """Return the keys of the live objects for which a `stored` config has no stand-in."""
        keys = [f"trainer.{k}" for k, value in self.trainer.items() if not is_plain(plain(value))]
        for section in filter(stored.get, COMPONENTS):
            kept = {*stored[section]["init_args"], *stored[section].get("dict_kwargs", ())}
            given = getattr(self, section).options.items()
            keys += [f"{section}.{k}" for k, v in given if k not in kept and not is_plain(v)]
        return keys


def _storable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Of a list such as the callbacks, keep the items that are plain."""
    kept = {}
    for name, given in options.items():
        value = given if isinstance(given, np.ndarray) else plain(given)
        if is_plain(value):
            kept[name] = list(value) if isinstance(value, tuple) else value
        elif isinstance(value, list) and (items := list(filter(is_plain, value))):
            kept[name] = items
    return kept
