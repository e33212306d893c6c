"""A folder of documents, with a sub-folder for each class."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import datamodules.limits as limits
from datamodules.errors import require, some
from datamodules.files.columns.names import plain
from datamodules.files.columns.split_columns import PART
from datamodules.files.columns.targets import fixing_target, no_target
from datamodules.files.tables import opening
from datamodules.graph import Split, kind_of_classes
from datamodules.memory import require_memory
from datamodules.spec import Spec

_UNLABELLED = ("na", "unlabeled", "unlabelled", "unsup", "unsupervised")
_VALIDATION_SHARE = 0.3


def read_document(path: Path, encoding: str | None) -> str:
    limits.DOCUMENT.check(path.stat().st_size, path)
    return opening.decode(path, path.read_bytes(), encoding)


def read_folder(
    folder: Path,
    spec: Spec | None,
    seed: int,
    read: Callable[[Path], str],
    missing: Sequence[str] | None = None,
) -> tuple[list[str], dict[str, Any]]:
    """Return the texts of `[part/]class/file`, and the fields of `GraphData` that describe them.

    A file outside any class's folder, or in one that is named in `missing`, is unlabelled. Its id
    is its path within `folder`.
    """
    paths = [path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file()]
    paths = [path for path in paths if not opening.is_clutter(path)]
    require(paths, f"{folder} holds no files.")
    ids = [path.as_posix() for path in paths]
    size = sum((folder / path).stat().st_size for path in paths)
    limits.FILE.check(size, folder)
    require_memory(2 * size, f"Reading {folder}", "Use a part of it.")
    texts = [read(folder / path) for path in paths]
    parts = _parts(paths)
    depth = 0 if parts is None else 1
    labels = [path.parts[depth] if len(path.parts) > depth + 1 else "" for path in paths]
    fields = _labels(folder, labels, spec, missing) | {"ids": ids}
    fields["notes"] = [f"Each file in {folder} is a document, and its folder is its class."]
    if parts is not None:
        if 1 not in parts:
            train = np.random.RandomState(seed).permutation(np.flatnonzero(parts == 0))
            parts[train[: round(_VALIDATION_SHARE * len(train))]] = 1
            fields["notes"].append(f"{_VALIDATION_SHARE:.0%} of the training folder validates.")
        fields["splits"] = [Split(*(torch.tensor(np.flatnonzero(parts == k)) for k in range(3)))]
    return texts, fields


def _parts(paths: list[Path]) -> np.ndarray | None:
    """Return each file's part, or −1, if the top folders are named for the parts of a split."""
    ends = [re.split("[-_ ]", path.parts[0].lower())[-1] for path in paths]
    parts = [PART.get(end) if path.parts[1:] else -1 for path, end in zip(paths, ends, strict=True)]
    return None if None in parts or 0 not in parts else np.array(parts)


def _labels(
    folder: Path, labels: list[str], spec: Spec | None, missing: Sequence[str] | None
) -> dict[str, Any]:
    fitted = fixing_target(spec)
    # `train/Spam` and `test/spam` are one class, and macOS writes accents in its own way.
    known = [] if fitted is None else fitted["classes"]
    spelling = {plain(name): name for name in (*sorted(set(labels), reverse=True), *known)}
    spelling |= dict.fromkeys(map(plain, missing or ()), "")
    labels = [label if label in known else spelling[plain(label)] for label in labels]
    found = sorted(set(labels) - {""})
    if fitted is None:
        for name in found if missing is None else ():
            require(
                plain(name) not in _UNLABELLED,
                f"{folder}: the folder {name!r} could be a class, or hold documents without one. "
                f"Give --data.missing '[{name}]' if they are unlabelled, or '[]' if it is a class.",
            )
        require(
            len(found) > 1,
            f"{folder} needs a sub-folder of documents for each class, and has {len(found)}.",
        )
        limits.CLASSES.check(len(found), folder)
        kind, classes, targets = kind_of_classes(len(found)), found, ["class"]
    else:
        kind, classes, targets = fitted["target_kind"], known, fitted["targets"]
    number = {label: i for i, label in enumerate(classes)}
    y = torch.tensor([number.get(label, -1) for label in labels])
    unknown = [label for label in found if label not in number]
    problem = f"{folder} has folders that are not the model's classes: {some(unknown)}."
    y = y if classes else no_target(len(labels), targets, classes)
    fields = {"y": y, "target_kind": kind, "classes": classes, "targets": targets}
    return fields | {"label_error": problem if unknown else None}
