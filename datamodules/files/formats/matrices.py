"""Matrix Market and NPZ files, turned into a node table and an edge table."""

import io
import logging
import math
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

import datamodules.limits as limits
from datamodules.errors import UsageError, require, some
from datamodules.files.columns.target_kinds import stand_in
from datamodules.files.tables import Table, opening
from datamodules.files.tables.parquet import as_table
from datamodules.files.tables.table import any_match
from datamodules.memory import require_memory

log = logging.getLogger(__name__)

FORMATS = (".mtx", ".npz")
_FEATURES = ("x", "features", "node_features", "node_feat", "attr_matrix")
_LABELS = ("y", "label", "labels", "node_labels")
_CSR = ("data", "indices", "indptr", "shape")
_BYTES_PER_NODE = 1000
_PARTS = {"train": ("train",), "val": ("val", "valid"), "test": ("test",)}
_VALUES = {"pattern": 0, "complex": 2}  # in each entry of a Matrix Market file; otherwise 1
_REAL = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"

Named = list[tuple[str, np.ndarray]]


def read(path: Path, text_encoding: str | None) -> tuple[Table, Table]:
    """Return a row for each node, and the edges between those rows' numbers."""
    if opening.suffix(path) == ".mtx":
        with opening.as_format(path, "Matrix Market"):
            return _tables(path, *_from_adjacency(path, _matrix_market(path, text_encoding)), [])
    data = opening.read_bytes(path)
    with opening.as_format(path, "NPZ"):
        _check_arrays(path, data)
        arrays = _Arrays(np.load(io.BytesIO(data), allow_pickle=False))
        if "format" in arrays.unused:
            require_nodes(int(arrays.take("shape").max()), path)
            matrix = sp.load_npz(io.BytesIO(data))
            if matrix.format in ("csr", "csc", "bsr"):  # SciPy would follow any index unchecked
                matrix.check_format()
            return _tables(path, *_from_adjacency(path, matrix), [])
        tables = _from_arrays(path, arrays)
    if arrays.unused:
        log.warning("%s: these arrays are not used: %s.", path, some(arrays.unused.values()))
    return tables


def require_nodes(count: int, path: Path) -> None:
    """Refuse a number of nodes that a file states, before anything of that size is made."""
    limits.NODES.check(count, path)
    require_memory(_BYTES_PER_NODE * count, f"The {count:,} nodes of {path}", "Use a part of it.")


def _matrix_market(path: Path, encoding: str | None) -> Any:
    from scipy.io import mminfo, mmread

    text = opening.decode(path, opening.read_bytes(path), encoding)
    # The Network Repository's files open with one % too few.
    text = re.sub(r"(?i)\A\s*%+MatrixMarket", "%%MatrixMarket", text)
    data = opening.unix(text).rstrip().encode() + b"\n"
    rows, columns, entries, form, field, _ = mminfo(io.BytesIO(data))
    require_nodes(max(rows, columns), path)
    require(
        entries <= len(data),
        f"{path} declares {entries:,} entries, but is too short for them. Correct that number.",
    )
    # SciPy reads as much of a line as it can, so 0,5 would be 0 and no edge.
    cells = [r"\d+"] * 2 * (form == "coordinate")
    cells += [r"[-+]?\d+(\.0*)?" if "integer" in field else _REAL] * _VALUES.get(field, 1)
    entry = r"[ \t]*(" + r"[ \t]+".join(cells) + r")?[ \t]*\n"
    start = next(re.finditer(rb"(\s*+%.*+)*+\s*+.*+\n", data)).end()
    if not any_match(pa.array([data[start:]], pa.large_binary()), f"^({entry})*$"):
        sound = next(re.compile(f"({entry})*+".encode()).finditer(data, start))
        line = data.count(b"\n", 0, sound.end()) + 1
        raise UsageError(
            f"{path}, line {line:,}: this is no entry of a {field} matrix. Write {len(cells)} "
            "plain number(s), with a decimal point, or correct the first line."
        )
    return sp.coo_array(mmread(io.BytesIO(data), spmatrix=False))


def _check_arrays(path: Path, data: bytes) -> None:
    """NumPy makes room for the shape that an array declares, whatever follows."""
    size = opening.check_zip(path, data, limits.FILE)
    require_memory(2 * size, f"Reading {path}", "Use a part of it.")
    archive, npy = zipfile.ZipFile(io.BytesIO(data)), np.lib.format
    for member in (own for own in archive.infolist() if own.filename.endswith(".npy")):
        with archive.open(member) as file:
            old = npy.read_magic(file) == (1, 0)
            shape, _, kind = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        require(
            kind.hasobject or math.prod(shape) * max(1, kind.itemsize) <= member.file_size,
            f"{path}: {member.filename} declares the shape {shape}, but is too short to hold it.",
        )


class _Arrays:
    """An archive's arrays, by names in any letter case."""

    def __init__(self, archive: Any) -> None:
        self._archive, self.unused = archive, {name.casefold(): name for name in archive.files}

    def take(self, *names: str) -> Any:
        found = next((name for name in names if name in self.unused), None)
        return None if found is None else self._archive[self.unused.pop(found)]

    def take_csr(self, prefix: str, path: Path) -> Any:
        *parts, shape = (self.take(f"{prefix}_{part}", f"{prefix}_matrix.{part}") for part in _CSR)
        if shape is None:
            return None
        require_nodes(int(shape[0]), path)
        matrix = sp.csr_array(tuple(parts), shape=tuple(shape))
        matrix.check_format()
        return matrix


def _from_adjacency(path: Path, matrix: Any) -> tuple[int, Named]:
    rows, columns = matrix.shape
    require(
        rows == columns,
        f"{path} is {rows:,} × {columns:,}; an adjacency matrix is square. For two kinds of node, "
        "list the edges in a table.",
    )
    require(not np.iscomplexobj(matrix), f"{path} holds complex numbers, which are no weights.")
    matrix = matrix.tocoo()
    matrix.eliminate_zeros()
    weights = [] if (matrix.data == 1).all() else [("weight", matrix.data)]
    return rows, [("source", matrix.row), ("target", matrix.col), *weights]


def _from_arrays(path: Path, arrays: _Arrays) -> tuple[Table, Table]:
    names, nodes = some(arrays.unused.values()), _node_columns(path, arrays)
    dense = arrays.take("adj", "adjacency")
    matrix = arrays.take_csr("adj", path) if dense is None else sp.coo_array(dense)
    if matrix is not None:
        size, edges = _from_adjacency(path, matrix)
    else:
        by_columns, index = "edge_index" in arrays.unused, arrays.take("edge_index", "edges")
        require(index is not None, f"{path} has no edge_index, edges or adj. It has: {names}.")
        if index.dtype.kind == "f" and (index % 1 == 0).all() and (abs(index) < 2**24).all():
            index = index.astype(np.int64)
        require(
            index.ndim == 2 and 2 in index.shape and index.dtype.kind in "iu",
            f"{path}: the edges must be whole numbers of shape [2, E] or [E, 2].",
        )
        index = index if len(index) == 2 and (by_columns or index.shape[1] != 2) else index.T
        size = len(nodes[0][1]) if nodes else int(index.max(initial=-1)) + 1
        edges = [("source", index[0]), ("target", index[1])]
        edges += _columns("weight", arrays.take("edge_weight", "weight", "weights"))
        edges += _columns("edge_attr", arrays.take("edge_attr", "edge_features"))
    return _tables(path, size, edges, nodes)


def _node_columns(path: Path, arrays: _Arrays) -> Named:
    x, y = arrays.take(*_FEATURES), arrays.take(*_LABELS)
    if x is None and (sparse := arrays.take_csr("attr", path)) is not None:
        limits.COLUMNS.check(sparse.shape[1], path)
        size = 12.0 * sparse.shape[0] * sparse.shape[1]
        require_memory(size, f"The features in {path}", "Keep fewer of them.")
        x = sparse.astype(np.float32).toarray(order="F")
    nodes = _columns("id", arrays.take("id", "ids", "node_ids")) + _columns("x", x)
    first = nodes[0][1] if nodes else y
    split = [] if first is None else _split(path, arrays, len(first))
    if y is not None and y.dtype.kind == "i" and stand_in(y) == -1:
        # That is PyG's mark for an unlabelled node, unless the split trains on one.
        trained = y[split[0][1] == "train"] if split and len(y) == len(first) else y[:0]
        y = y if (trained < 0).any() else np.where(y < 0, np.nan, y)
    return nodes + _columns("label", y) + split


def _split(path: Path, arrays: _Arrays, size: int) -> Named:
    """Each part is a mask, or a list of its nodes' numbers."""
    split = np.full(size, "", dtype="U5")
    for part, names in _PARTS.items():
        chosen = arrays.take(*(f"{name}_{end}" for name in names for end in ("mask", "masks")))
        if chosen is not None and chosen.ndim == 2:
            chosen = chosen[:, 0] if len(chosen) == size else chosen[0]
            log.info("%s: of its %s masks, the first is used.", path, part)
        forms = ("{}_idx", "idx_{}", "{}_index", "{}_indices")
        lists = (form.format(name) for name in names for form in forms)
        chosen = arrays.take(*lists) if chosen is None else chosen.astype(bool)
        if chosen is not None:
            require(not (split[chosen] != "").any(), f"{path}: its masks overlap.")
            split[chosen] = part
    return [("split", split)] if (split != "").any() else []


def _columns(name: str, array: np.ndarray | None) -> Named:
    if array is None:
        return []
    array = array.reshape(len(array), -1)
    limits.COLUMNS.check(width := array.shape[1], f"The array {name}")
    return [(name if width == 1 else f"{name}[{j}]", array[:, j]) for j in range(width)]


def _tables(path: Path, size: int, edges: Named, nodes: Named) -> tuple[Table, Table]:
    require_nodes(size, path)
    return _table(path, nodes, size, "node"), _table(path, edges, len(edges[0][1]), "edge")


def _table(path: Path, named: Named, size: int, unit: str) -> Table:
    columns = []
    for name, values in named:
        require(len(values) == size, f"{path}: {name} has {len(values):,} rows, not {size:,}.")
        wider = {"b": np.uint8, "S": str}.get(values.dtype.kind, values.dtype)
        values = values.astype(np.float32 if values.dtype == np.float16 else wider, copy=False)
        columns.append((name, pa.array(values)))
    return as_table(path, columns, range(size), unit=unit)
