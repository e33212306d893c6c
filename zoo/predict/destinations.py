"""Refuse, before any work, an output file that cannot or must not be written."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from datamodules.errors import UsageError, require
from datamodules.folders import role_of


def check(files: Mapping[str, Path], inputs: Sequence[Path], by_name: bool) -> None:
    """Refuse the first of `files` that cannot be written, or that would replace an input.

    Args:
        files: Each option's path.
        inputs: Files or folders, which need not exist.
        by_name: Of a folder, only the nodes, edges and graphs are read. Otherwise any file may be.
    """
    folders, taken = [path for path in inputs if path.is_dir()], list(inputs)
    for folder in folders:
        taken += filter(role_of, folder.iterdir()) if by_name else folder.rglob("*")
    for option, path in files.items():
        try:
            _probe(path)
        except OSError as error:
            raise UsageError(
                f"--{option} cannot be written to {path}: {error.strerror}. Choose another place."
            ) from None
        shadows = by_name and role_of(path) and _is_among(path.parent, folders)
        require(
            not (shadows or _is_among(path, taken)),
            f"--{option} would overwrite {path}, which is in use. Choose another name.",
        )
        taken.append(path)


def _is_among(path: Path, others: Sequence[Path]) -> bool:
    # Resolved first: "new/../a.csv" does not exist until the folder "new" has been made.
    path = _resolved(path)
    if path.exists():
        return any(other.exists() and path.samefile(other) for other in map(_resolved, others))
    return path in map(_resolved, others)


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike `resolve`, it bears a link to itself


def _probe(path: Path) -> None:
    """Make a nameless file in the nearest folder that exists, which leaves no trace."""
    if path.is_dir():
        raise OSError(0, "it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(0, "it is read-only")
    folder = next(up for up in path.absolute().parents if up.exists() or up.is_symlink())
    tempfile.TemporaryFile(dir=folder).close()
