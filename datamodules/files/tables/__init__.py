"""Tables, from files or from memory, as named columns whose rows know where they stand."""

from datamodules.files.tables.frames import Frame, TableInput, as_input
from datamodules.files.tables.reading import index_of, read_grid, read_table, typed
from datamodules.files.tables.table import Table

__all__ = [
    "Frame",
    "Table",
    "TableInput",
    "as_input",
    "index_of",
    "read_grid",
    "read_table",
    "typed",
]
