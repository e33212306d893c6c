"""Graphs that a source of sources is given by name: benchmarks, or folders of two tables."""

from pathlib import Path

from datamodules.benchmarks.catalogue import CATALOGUE
from datamodules.errors import require, suggest
from datamodules.sources.benchmark import find_name


def find_place(name: str | Path, role: str) -> str | Path:
    """Return the catalogue's spelling of a benchmark, or a folder's absolute path."""
    if (known := find_name(str(name))) is not None:
        return known
    folder = Path(name).expanduser()
    require(
        folder.is_dir(),
        f"The {role}, {str(name)!r}, is neither a folder nor a benchmark. "
        f"{suggest(str(name), CATALOGUE)}",
    )
    return folder.absolute()
