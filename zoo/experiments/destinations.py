"""Refuse, before any work, an output file that cannot or must not be written."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from datamodules.errors import UsageError, require

# What the sources read from a folder, under any suffix.
_READ_IN_FOLDERS = ("nodes", "edges", "graphs")


def check(files: Mapping[str, Path], inputs: Sequence[Path]) -> None:
    """`files` maps each option to its path. `inputs` are files or folders, and need not exist."""
    folders = [path for path in inputs if path.is_dir()]
    taken = [*inputs, *(file for folder in folders for file in folder.iterdir() if _is_read(file))]
    for option, path in files.items():
        try:
            _probe(path)
        except OSError as error:
            raise UsageError(
                f"--{option} cannot be written to {path}: {error.strerror}. Choose another place."
            ) from None
        shadows = _is_read(path) and any(_same(path.parent, folder) for folder in folders)
        require(
            not (shadows or any(_same(path, other) for other in taken)),
            f"--{option} would overwrite {path}, which is in use. Choose another name.",
        )
        taken.append(path)


def _is_read(file: Path) -> bool:
    return file.name.partition(".")[0].casefold() in _READ_IN_FOLDERS


def _same(one: Path, other: Path) -> bool:
    # Resolved first: "new/../a.csv" does not exist until the folder "new" has been made.
    one, other = one.resolve(), other.resolve()
    return one == other or (one.exists() and other.exists() and one.samefile(other))


def _probe(path: Path) -> None:
    """Make a nameless file in the nearest folder that exists, which leaves no trace."""
    if path.is_dir():
        raise OSError(0, "it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(0, "it is read-only")
    folder = next(up for up in path.absolute().parents if up.exists() or up.is_symlink())
    tempfile.TemporaryFile(dir=folder).close()
