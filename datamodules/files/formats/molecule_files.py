"""Read a file of molecules as a table with a column of SMILES: an SD file, a list, or any table."""

import re
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

import datamodules.limits as limits
from datamodules.chemistry.pool import in_blocks
from datamodules.chemistry.strings import from_records
from datamodules.errors import require
from datamodules.files.encoders import smiles
from datamodules.files.tables import Frame, Table, opening, read_table
from datamodules.files.tables.table import key, text_cells

SMILES, TITLE = "smiles", "title"
"""The columns that a file without a header gets."""
STRUCTURE_FILES = (".sdf", ".sd", ".mol")
_LISTS = (".smi", ".smiles", ".ism", ".can", ".cxsmiles")
_TITLE_ROWS = 10
# ChemAxon's extension stands between bars, after a space.
_ENTRY = re.compile(r"([^\s,;]+(?: \|[^|]*\|)?)[\s,;]*(.*)")
_WORD = re.compile(r'[\w"]+(?<!\d)"?')
_RECORD_END = re.compile(r"^\$\$\$\$.*\n?", re.MULTILINE)
_V3000_COUNTS = re.compile(r"^M  V30 COUNTS +(\d{1,18}) +(\d{1,18})", re.MULTILINE)


def read(path: Path | Frame, encoding: str | None, names: set[str]) -> Table:
    """Return the file's table. `names` are what its column of SMILES may be called."""
    suffix = opening.suffix(path)
    if isinstance(path, Path) and suffix in STRUCTURE_FILES:
        return _structures(path, _text(path, encoding))
    if isinstance(path, Path) and suffix in (*_LISTS, ".txt"):
        table = _listed(path, _text(path, encoding), names, sure=suffix in _LISTS)
        if table is not None:
            return table
    return _below_titles(read_table(path, encoding=encoding), names)


def _text(path: Path, encoding: str | None) -> str:
    return opening.unix(opening.decode(path, opening.read_bytes(path, lines=True), encoding))


def _below_titles(table: Table, names: set[str]) -> Table:
    """In a single column, only its name tells the header from a title above it."""
    if len(table.header) > 1 or key(table.header[0]) in names:
        return table
    for row in range(min(len(table), _TITLE_ROWS)):
        if key(table.row(row)[0]) in names:
            return replace(table.take(np.arange(row, len(table))), header_line=None).headed()
    return table


def _listed(path: Path, text: str, names: set[str], sure: bool) -> Table | None:
    """Read lines of a SMILES string and perhaps its name. Return None if the file is a table."""
    lines: list[int] = []
    strings, titles, header = [], [], None
    for number, line in enumerate(text.split("\n"), start=1):
        if not (line := line.strip()) or line.startswith("#"):
            continue
        entry = _ENTRY.fullmatch(line)
        string, rest = entry.groups() if entry else (line, "")
        if len(lines) < _TITLE_ROWS and ("smiles" in string.casefold() or key(string) in names):
            # Only the names of a list in two columns may hold spaces.
            if not sure or not rest.isidentifier() or lines:
                return None
            header = string, rest
            continue
        if not lines:  # this may still be a table's header
            doubted = not header and (_WORD.fullmatch(string) or not sure)
            if "smiles" in rest.casefold() or (doubted and not smiles.mostly_parse([string])):
                return None
        lines.append(number)
        strings.append(string)
        titles.append(rest.partition("\t")[0].strip())
    require(lines, f"{path} is empty.")
    return _table(path, dict(zip(header or (SMILES, TITLE), (strings, titles), strict=True)), lines)


def _structures(path: Path, text: str) -> Table:
    """A record that RDKit rejects keeps its row, its title and its properties."""
    rdkit = smiles.import_rdkit()
    reader = rdkit.Chem.SDMolSupplier()
    lines, sound, titles, rows, records = [], [], [], [], _RECORD_END.split(text)
    starts = accumulate((record.count("\n") + 1 for record in records), initial=1)
    with rdkit.rdBase.BlockLogs():
        for line, record in zip(starts, records, strict=False):
            if not record.strip():
                continue
            place = f"{path}, line {line}"
            if counts := _V3000_COUNTS.search(record):
                limits.ATOMS.check(int(counts[1]), place)
                limits.RINGS.check(int(counts[2]) - int(counts[1]), place)
            reader.SetData(f"{record.rstrip()}\n\n$$$$\n", sanitize=False)
            drawn = next(iter(reader), None)
            if drawn is not None:
                smiles.check_size(drawn, place)
            lines.append(line)
            sound.append("" if drawn is None else record)
            titles.append(record.partition("\n")[0].strip())
            own = {} if drawn is None else {n: drawn.GetProp(n) for n in drawn.GetPropNames()}
            rows.append({name.strip(): value.strip() for name, value in own.items()})
    blocks = in_blocks("Reading structures", from_records, sound.__getitem__, len(sound))
    strings = [string for block in blocks for string in block]
    require(any(strings), f"{path} cannot be read as an SD file: no record holds a valid molecule.")
    names = dict.fromkeys(name for row in rows for name in row)
    limits.COLUMNS.check(len(names), path)
    limits.SHEET_CELLS.check(len(names) * len(rows), path)
    columns = {SMILES: strings, TITLE: titles}
    for name in names:
        label = f"property {name}" if key(name) in (SMILES, TITLE) else name
        columns[label] = [row.get(name, "") for row in rows]
    return _table(path, columns, lines)


def _table(path: Path, columns: dict[str, list[str]], lines: list[int]) -> Table:
    header = [name for name, cells in columns.items() if name != TITLE or any(cells)]
    return Table(path, header, [text_cells(columns[name]) for name in header], lines).checked()
