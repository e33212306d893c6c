"""Bring what an earlier release stored up to date: checkpoints, configs and the plans of studies.

`MIGRATIONS` is the only place that says how one format differs from the next. A stored run lists
all of its options, so a new default needs no entry here, but a new option does.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from datamodules.errors import UsageError, require

Stored = dict[str, Any]
Trusted = Callable[[str], bool]
"""Says whether a class may be imported, to find its bases. One that is imported already may be."""


@dataclass(frozen=True)
class Migration:
    """How the next format differs. The options of a class are also those of its subclasses.

    Attributes:
        moved: The new path of each class that has moved.
        added: For a class, each new option and the value that gives the old behaviour.
        dropped: For a class, the options that are gone. They must not have shaped the network.
    """

    moved: Mapping[str, str] = field(default_factory=dict)
    added: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    dropped: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


def _exported(*paths: str) -> dict[str, str]:
    return {path: f"{path.partition('.')[0]}.{path.rpartition('.')[2]}" for path in paths}


_CLASSIC = {"preset": "classic", "context": "none", "rescale": False}
_STACK = _CLASSIC | {"input_layer": False}

MIGRATIONS = {
    1: Migration(
        moved=_exported(
            "zoo.methods.agentgfm.module.AgentGFM",
            "zoo.methods.baselines.gps.GPS",
            "zoo.methods.baselines.modules.GAT",
            "zoo.methods.baselines.modules.GCN",
            "zoo.methods.baselines.modules.GIN",
            "zoo.methods.baselines.modules.MLP",
            "zoo.methods.baselines.modules.SAGE",
            "zoo.methods.fgl.module.FGL",
            "zoo.methods.gpm.module.GPM",
            "zoo.methods.gssc.module.GSSC",
            "zoo.methods.idgl.module.IDGL",
            "datamodules.sources.benchmark.Benchmark",
            "datamodules.sources.documents.Documents",
            "datamodules.sources.domain_shift.DomainShift",
            "datamodules.sources.few_shot.FewShot",
            "datamodules.sources.graph_files.GraphFiles",
            "datamodules.sources.in_memory.InMemory",
            "datamodules.sources.molecules.Molecules",
            "callbacks.attention.AttentionLogger",
            "callbacks.forest.ForestLogger",
            "callbacks.graph_delta.GraphDeltaLogger",
            "callbacks.halting.HaltingLogger",
            "callbacks.spectrum.SpectrumLogger",
        ),
        added={
            "zoo.Method": {"spread_labels": False, "descriptors": False, "link_paths": False},
            **dict.fromkeys(("zoo.MLP", "zoo.GCN", "zoo.SAGE", "zoo.GAT", "zoo.GIN"), _STACK),
            "zoo.GPS": _CLASSIC | {"local": "gine", "norm": "batch", "head_dropout": 0.0},
            "zoo.GPM": _CLASSIC
            | {"input_dropout": 0.0, "sampling": "independent", "end_product": False}
            | {"consistency": 0.0}
            | {"encoding_norm": False, "head": "linear", "head_layers": 2, "head_dropout": 0.0},
            "zoo.AgentGFM": _CLASSIC
            | {"gate_channels": 16, "input_dropout": 0.0, "input_norm": "unit"}
            | {"encoder": "paper", "refinements": 0},
            "zoo.GSSC": _CLASSIC
            | {"head_dropout": 0.0, "phi": "network", "edge_kernel": False, "pretrained": False},
            "zoo.IDGL": _STACK | {"consistency": 0.0},
            "zoo.FGL": _STACK
            | {"least_squares": False, "pseudo_label_hops": 1, "distillation": 0.0},
            "datamodules.GraphDataModule": dict.fromkeys(
                ("metric", "text_encoding", "num_parts", "num_neighbors")
            ),
            "datamodules.GraphFiles": dict.fromkeys(
                ("link_column", "bipartite", "missing", "source_nodes", "target_nodes")
            )
            | dict.fromkeys(("time_column", "day_first", "time_cut")),
            "datamodules.InMemory": {"transform": None},
            "datamodules.FewShot": {"generated": 0, "episodes": 0},
            "datamodules.Documents": {"split_column": None, "missing": None},
            "datamodules.Molecules": dict.fromkeys(
                ("split_column", "missing", "numeric", "categorical")
            ),
        },
    ),
}
"""The step from each format to the next."""

FORMAT = len(MIGRATIONS) + 1
_PACKAGES = ("zoo", "datamodules", "callbacks")
# One of these lies beside every config that a fit or a search has written.
_BESIDE = {"config.yaml": ("split.csv", "last.ckpt", ".starting"), "best.yaml": ("plan.json",)}


def path_of(kind: type) -> str:
    """Return the path under which a class is stored: `zoo.GCN`, or a user's `module.Class`."""
    package, name = kind.__module__.partition(".")[0], kind.__qualname__
    exported = package in _PACKAGES and getattr(sys.modules[package], name, None) is kind
    return f"{package if exported else kind.__module__}.{name}"


def current_path(path: str) -> str:
    """Return where the class is now that some release had at `path`."""
    for step in MIGRATIONS.values():
        path = step.moved.get(path, path)
    return path


def _nobody(path: str) -> bool:
    return False


def upgrade_config(config: Stored, file: Path | None = None, trusted: Trusted = _nobody) -> Stored:
    """Return a config in today's terms, without its `format`.

    A config that has no `format` is of the first if its `file` lies in a run's folder. Any other is
    a user's own: only its class paths change, and what it leaves out gets today's default.
    """
    beside = (file.with_name(name) for name in _BESIDE.get(file.name, ())) if file else ()
    found = config.get("format", 1 if any(path.exists() for path in beside) else FORMAT)
    steps = _steps_from(found, file or "The config")
    if found == 1 and file and (headline := _first_headline(file.with_name("best.ckpt"))):
        steps.insert(0, Migration(added={"datamodules.GraphDataModule": {"metric": headline}}))
    return _upgraded({k: v for k, v in config.items() if k != "format"}, steps, trusted)


def upgrade_checkpoint(
    checkpoint: Stored,
    name: object = "The checkpoint",
    trusted: Trusted = _nobody,
    kind: type | None = None,
) -> Stored:
    """Return a checkpoint in today's format. `kind` is its model's class, if that is known."""
    entry = checkpoint["zoo"]
    if not (steps := _steps_from(entry["format"], name)):
        return checkpoint
    entry = entry | {"format": FORMAT}
    if "config" in entry:
        entry["config"] = _upgraded(entry["config"], steps, trusted)
    if isinstance(entry.get("model"), str):
        entry["model"] = current_path(entry["model"])
        kind = kind or _class_at(entry["model"], trusted)
    upgraded = checkpoint | {"zoo": entry}
    for key, owner in (("hyper_parameters", kind), ("datamodule_hyper_parameters", None)):
        if isinstance(arguments := checkpoint.get(key), dict):
            given = {k: v for k, v in arguments.items() if k != "spec"}
            given = _arguments(owner, _upgraded(given, steps, trusted), steps)
            upgraded[key] = {k: v for k, v in arguments.items() if k == "spec"} | given
    return upgraded


def upgrade_plan(plan: Stored) -> Stored:
    """Return the `plan.json` of a comparison or a search in today's format."""
    steps = _steps_from(plan["format"], "The plan")
    return _upgraded(plan, steps, _nobody) | {"format": FORMAT}


def _first_headline(checkpoint: Path) -> str | None:
    """Return a first-format run's score if its targets are uneven, which now get another."""
    try:
        spec = torch.load(checkpoint, "meta", weights_only=True)["hyper_parameters"]["spec"]
        counts = torch.tensor(spec.get("class_counts") or [1]).double()
        uneven = len(spec["targets"]) > 1 or counts.min() < 0.75 * counts.mean()
        return spec["metric"] if uneven and "few_shot" not in spec else None
    except Exception:  # the config is whole without it
        return None


def _steps_from(found: object, name: object) -> list[Migration]:
    if type(found) is not int or found < 1:
        raise UsageError(f"{name} has the format {found!r}, which no release writes.")
    require(
        found <= FORMAT,
        f"{name} has format {found} and this release reads up to {FORMAT}. Upgrade the package.",
    )
    return [MIGRATIONS[number] for number in range(found, FORMAT)]


def _upgraded(value: Any, steps: list[Migration], trusted: Trusted) -> Any:
    """Follow every class to its path, and upgrade the arguments beside it, an ensemble's too."""
    if isinstance(value, str):
        return current_path(value)
    if type(value) is list:
        return [_upgraded(item, steps, trusted) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: _upgraded(item, steps, trusted) for key, item in value.items()}
    for kind, given in (("class_path", "init_args"), ("model", "options")):  # or a member's
        path, arguments = value.get(kind), value.get(given)
        if steps and isinstance(path, str) and isinstance(arguments, dict):
            value[given] = _arguments(_class_at(path, trusted), arguments, steps)
    return value


def _arguments(kind: type | None, arguments: Stored, steps: list[Migration]) -> Stored:
    if kind is None:
        return arguments
    bases = {path_of(base) for base in kind.__mro__}
    taken = inspect.signature(kind).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in taken.values())
    for step in steps:
        gone = {name for base in bases for name in step.dropped.get(base, ())} - taken.keys()
        arguments = {name: value for name, value in arguments.items() if name not in gone}
        for base, options in step.added.items():
            for name, value in options.items():
                if base in bases and (takes_any or name in taken):
                    arguments.setdefault(name, value)
    return arguments


def _class_at(path: str, trusted: Trusted) -> type | None:
    """None if it may not be imported or is not there, which building it will then report."""
    module, _, name = path.rpartition(".")
    try:
        if module in sys.modules and module not in _PACKAGES:
            found = vars(sys.modules[module]).get(name)  # getattr could import on demand
        else:
            found = resolve_name(path) if module in _PACKAGES or trusted(path) else None
    except (ImportError, AttributeError, ValueError):
        return None
    return found if isinstance(found, type) else None
