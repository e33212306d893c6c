"""Refuse what a spreadsheet has below its data: a row of totals, or a note."""

import re

import numpy as np
import pyarrow.compute as pc

from datamodules.table import Table

TOTALS = re.compile(r"(?i)((grand )?totals?|sum):?")
_AVERAGES = re.compile(r"(?i)(average|mean):?")
_NOTE = re.compile(r"(?i)(sources?|notes?|exported|generated|created|printed)\b.*[: ].*")


def about_totals(cell: str) -> str:
    return f"{cell!r} looks like a row of totals. Delete or rename it."


def refuse_last_row(table: Table, edge_index: np.ndarray | None) -> None:
    """A row that an edge names is a node, whatever it is called."""
    cells, problem = table.row(len(table) - 1), None
    for place, (cell, column) in enumerate(zip(cells, table.columns, strict=True)):
        sums = TOTALS.fullmatch(cell) or (not place and _AVERAGES.fullmatch(cell))
        if sums and pc.sum(pc.equal(column, cell)).as_py() == 1:
            problem = about_totals(cell)
    if len(cells) > 2 and not any(cells[1:]) and _NOTE.fullmatch(cells[0]):
        problem = f"{cells[0]!r} looks like a note below the table. Delete it."
    if problem and (edge_index is None or not (edge_index == len(table) - 1).any()):
        raise table.error(-1, problem)
