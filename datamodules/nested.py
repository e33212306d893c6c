"""The graphs that `DomainShift` and `FewShot` are made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeAlias

from datamodules.benchmarks.catalogue import CATALOGUE, find_name
from datamodules.errors import require, suggest
from datamodules.files.tables import Frame, TableInput, as_input

GraphInput: TypeAlias = str | Path | Mapping[str, TableInput | Frame]
_TABLES = ("nodes", "edges")


@dataclass(frozen=True)
class NestedGraph:
    """A benchmark, a folder of two tables, or two DataFrames.

    Attributes:
        name: The catalogue's spelling, the folder's absolute path, or what messages call it.
        tables: Its `nodes` and `edges`. Empty for a benchmark, and for what was not found.
        folder: Set for a folder.
    """

    name: str
    tables: dict[str, Path | Frame] = field(default_factory=dict)
    folder: Path | None = None

    @classmethod
    def of(cls, given: GraphInput, role: str) -> Self:
        """Find a graph. One that is not there is refused only by `require_found`."""
        if isinstance(given, Mapping):
            tables = {key: as_input(table, key) for key, table in given.items()}
            both = tables.keys() == {*_TABLES} and all(
                isinstance(t, Frame) for t in tables.values()
            )
            require(both, f"As a dict, the {role} needs two DataFrames: 'nodes' and 'edges'.")
            return cls(role, tables)
        known, folder = find_name(str(given)), Path(given).expanduser().absolute()
        if known is not None or not folder.is_dir():
            return cls(known or str(given))
        return cls(str(folder), {key: _table_in(folder, key) for key in _TABLES}, folder)

    @property
    def in_memory(self) -> bool:
        return bool(self.tables) and self.folder is None

    def require_found(self, role: str) -> Self:
        require(
            self.tables or self.name in CATALOGUE,
            f"The {role}, {self.name!r}, is neither a folder nor a benchmark. "
            f"{suggest(self.name, CATALOGUE)}",
        )
        return self

    def same_as(self, other: Self) -> bool:
        if self.folder is not None and other.folder is not None:
            return self.folder.samefile(other.folder)
        return self.name == other.name


def _table_in(folder: Path, key: str) -> Path:
    text, stored = folder / f"{key}.csv", folder / f"{key}.parquet"
    return stored if stored.is_file() and not text.exists() else text
