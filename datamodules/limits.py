"""The largest input of each kind that the readers take. docs/limits.md lists them for users."""

from dataclasses import dataclass

from datamodules.errors import UsageError

MB = 2**20
_PART = "Use a part of it."


@dataclass
class Limit:
    """So many `unit`s are read, and more are refused with the `remedy`."""

    most: int
    unit: str
    remedy: str

    def __str__(self) -> str:
        if self.unit.startswith("bytes"):
            return f"{self.most // MB:,} MB{self.unit.removeprefix('bytes')}"
        return f"{self.most:,} {self.unit}"

    def error(self, subject: object) -> UsageError:
        return UsageError(f"{subject} is over the limit of {self}. {self.remedy}")

    def check(self, amount: float, subject: object) -> None:
        """Refuse `subject`, which is a file or a place in one, if its `amount` is too large."""
        if amount > self.most:
            raise self.error(subject)


FILE = Limit(4096 * MB, "bytes, uncompressed", _PART)
WORKBOOK = Limit(1024 * MB, "bytes, uncompressed", "Save it as CSV or Parquet.")
GRAPH_FILE = Limit(512 * MB, "bytes, uncompressed", "Save its nodes and edges as two tables.")
# Small files may pack as tightly as they like, since they do no harm.
PACKED_FREELY = 256 * MB
PACKING = Limit(500, "times its packed size", "If it is sound, unpack it or save it uncompressed.")
ARCHIVE_MEMBERS = Limit(10_000, "entries in an archive", "Pack only the file to read.")
DOWNLOAD = Limit(32 * 1024 * MB, "bytes", "No benchmark is so large.")

LINE = Limit(32 * MB, "bytes in a line", "Shorten its longest cell, or check that it is a table.")
CELL = Limit(2**24, "characters in a cell", "Shorten the cell, or close its quotes.")
COLUMNS = Limit(100_000, "columns", "Keep fewer, or check that each row ends in a line break.")
CELLS = Limit(10**9, "cells", _PART)
ROWS = Limit(200_000_000, "rows", _PART)
SHEET_ROWS = Limit(2**20, "rows in a sheet", "Save it as CSV or Parquet.")
SHEET_CELLS = Limit(50_000_000, "cells, blank ones included", "Delete stray cells, or use CSV.")
EDGE_ATTRIBUTES = Limit(2**18, "characters in a line from networkx", "Save the edges as CSV.")
GRAPH_CELLS = Limit(100_000_000, "cells, blank ones included", "Keep fewer attributes.")
NESTING = Limit(100, "levels of nesting", "Flatten it.")
NODES = Limit(100_000_000, "declared nodes", "Check the size that the file states.")

CLASSES = Limit(10_000, "classes", "Is it the column to predict?")
ATOMS = Limit(5_000, "atoms in a molecule", "Delete that molecule.")
SMILES = Limit(20_000, "characters in a SMILES string", "Delete that molecule.")
RINGS = Limit(500, "rings in a molecule", "Delete that molecule.")
DOCUMENT = Limit(64 * MB, "bytes in a document", "Shorten it, or move it out of the folder.")
VECTOR_WIDTH = Limit(10_000, "numbers in a vector", "Keep fewer, or check the line breaks.")
