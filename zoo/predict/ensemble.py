"""Which checkpoints `predict` was given, and whether they can be averaged."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from datamodules.errors import UsageError, require, some
from datamodules.graph import GraphData, LinkGraph
from zoo.core import checkpoint_format
from zoo.records.folder import RunFolder
from zoo.runs.stored_config import fitted_files

_TASK = {
    "level": "task",
    "target_kind": "kind of target",
    "targets": "targets",
    "classes": "classes",
}


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return what every `--ckpt_path` names, and the other arguments."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--ckpt_path", nargs="+", action="extend", default=[])
    try:
        given, rest = parser.parse_known_args(arguments)
    except argparse.ArgumentError:
        raise UsageError("--ckpt_path needs a checkpoint, such as runs/NAME/best.ckpt.") from None
    return [name for value in given.ckpt_path for name in _names(value)], rest


def _names(value: str) -> list[str]:
    if not (value.startswith("[") and value.endswith("]")):
        return [value]
    try:
        names = yaml.load(value, yaml.BaseLoader)  # strings only: 007 stays a name
    except yaml.YAMLError:
        names = None
    require(
        isinstance(names, list) and names and all(isinstance(n, str) and n for n in names),
        f"--ckpt_path {value} is not a list of checkpoints. Write --ckpt_path a.ckpt b.ckpt.",
    )
    return names


def files_of(path: Path, checkpoint: dict[str, Any]) -> list[Path]:
    """Return a checkpoint, the data that it was fitted on, and the files of its run."""
    run = RunFolder(path.resolve().parent)
    return [path, *fitted_files(checkpoint), *(run.files() if run.holds_a_fit() else ())]


def check_members(names: Sequence[str]) -> list[Path]:
    """Refuse checkpoints that have no common mean. Returns the `files_of` them all."""
    files: list[Path] = []
    seen: list[Path] = []
    first = None
    for name in names:
        path = checkpoint_format.locate(name)
        checkpoint = checkpoint_format.load(path)
        require(
            not any(map(path.samefile, seen)),
            f"{name} is given twice, which would understate the spread. Give it once.",
        )
        require(
            not checkpoint_format.is_pretrained(checkpoint),
            f"{name} is a pretrained encoder, with no task to average over. Predict with it "
            "alone, or fit it first with --init_from.",
        )
        spec = checkpoint["hyper_parameters"]["spec"]
        first = first or spec
        for key, what in _TASK.items():
            require(
                spec[key] == first[key],
                f"{names[0]} and {name} differ in their {what}: {_shown(first[key])} against "
                f"{_shown(spec[key])}. Give checkpoints of one task.",
            )
        seen.append(path)
        files += files_of(path, checkpoint)
    return files


def _shown(value: str | list[str]) -> str:
    return value if isinstance(value, str) else f"[{some(map(repr, value))}]"


def require_same_items(first: GraphData, other: GraphData, first_name: str) -> None:
    """Each checkpoint names its own data. Labels tell apart files whose ids are row numbers."""
    same = list(first.row_ids) == list(other.row_ids)
    if same and not isinstance(first, LinkGraph):  # whose labels follow the split
        same = first.y.nan_to_num(-1.5).equal(other.y.nan_to_num(-1.5))
    require(
        same,
        f"its data has other rows than that of {first_name}. Name the data that all should "
        "predict, as with --data.nodes or --data.path.",
    )
