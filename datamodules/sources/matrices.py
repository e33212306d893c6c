"""Matrix Market and NPZ files, turned into a node table and an edge table."""

import io
import logging
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from datamodules.errors import require, some
from datamodules.memory import require_memory
from datamodules.table import Table, files
from datamodules.table.parquet import plain_columns

log = logging.getLogger(__name__)

FORMATS = (".mtx", ".npz")
_FEATURES = ("x", "features", "node_features", "node_feat", "attr_matrix")
_LABELS = ("y", "label", "labels", "node_labels")
_CSR = ("data", "indices", "indptr", "shape")
_BYTES_PER_NODE = 1000

Named = list[tuple[str, np.ndarray]]


def read(path: Path) -> tuple[Table, Table]:
    """Return a row for each node, and the edges between those rows' numbers."""
    from scipy.io import mmread

    data = files.read_bytes(path)
    if files.suffix(path) == ".mtx":
        with files.as_format(path, "Matrix Market"):
            matrix = sp.coo_array(mmread(io.BytesIO(data), spmatrix=False))
            return _tables(path, *_from_adjacency(path, matrix), [])
    with files.as_format(path, "NPZ"):
        unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        require_memory(2 * unpacked, f"Reading {path}", "Use a part of it.")
        arrays = _Arrays(np.load(io.BytesIO(data), allow_pickle=False))
        if "format" in arrays.unused:
            return _tables(path, *_from_adjacency(path, sp.load_npz(io.BytesIO(data))), [])
        tables = _from_arrays(path, arrays)
    if arrays.unused:
        log.warning("%s: these arrays are not used: %s.", path, some(arrays.unused.values()))
    return tables


class _Arrays:
    """An archive's arrays, by names in any letter case."""

    def __init__(self, archive: Any) -> None:
        self._archive, self.unused = archive, {name.casefold(): name for name in archive.files}

    def take(self, *names: str) -> Any:
        found = next((name for name in names if name in self.unused), None)
        return None if found is None else self._archive[self.unused.pop(found)]

    def take_csr(self, prefix: str) -> Any:
        *parts, shape = (self.take(f"{prefix}_{part}", f"{prefix}_matrix.{part}") for part in _CSR)
        if shape is None:
            return None
        matrix = sp.csr_array(tuple(parts), shape=tuple(shape))
        matrix.check_format()
        return matrix


def _from_adjacency(path: Path, matrix: Any) -> tuple[int, Named]:
    rows, columns = matrix.shape
    require(rows == columns, f"{path} is {rows:,} × {columns:,}; an adjacency matrix is square.")
    require(not np.iscomplexobj(matrix), f"{path} holds complex numbers, which are no weights.")
    matrix = matrix.tocoo()
    matrix.eliminate_zeros()
    weights = [] if (matrix.data == 1).all() else [("weight", matrix.data)]
    return rows, [("source", matrix.row), ("target", matrix.col), *weights]


def _from_arrays(path: Path, arrays: _Arrays) -> tuple[Table, Table]:
    names, nodes = some(arrays.unused.values()), _node_columns(path, arrays)
    if (dense := arrays.take("adj", "adjacency")) is not None:
        size, edges = _from_adjacency(path, sp.coo_array(dense))
    elif (matrix := arrays.take_csr("adj")) is not None:
        size, edges = _from_adjacency(path, matrix)
    else:
        by_columns, index = "edge_index" in arrays.unused, arrays.take("edge_index", "edges")
        require(index is not None, f"{path} has no edge_index, edges or adj. It has: {names}.")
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
    if x is None and (sparse := arrays.take_csr("attr")) is not None:
        size = 12.0 * sparse.shape[0] * sparse.shape[1]
        require_memory(size, f"The features in {path}", "Keep fewer of them.")
        x = sparse.astype(np.float32).toarray(order="F")
    nodes = _columns("id", arrays.take("id", "ids", "node_ids")) + _columns("x", x)
    if y is not None and y.dtype.kind == "i" and y.min(initial=0) == -1 and len(np.unique(y)) > 2:
        y = np.where(y < 0, np.nan, y)  # PyG's mark for an unlabelled node
    nodes += _columns("label", y)
    masks = {
        part: arrays.take(f"{part}_mask", f"{part}_masks") for part in ("train", "val", "test")
    }
    if nodes and masks["train"] is not None:
        split = np.full(len(nodes[0][1]), "", dtype="U5")
        for part, chosen in masks.items():
            if chosen is not None and chosen.ndim == 2:
                chosen = chosen[:, 0] if len(chosen) == len(split) else chosen[0]
                log.info("%s: of its %s masks, the first is used.", path, part)
            if chosen is not None:
                require(not any(split[chosen.astype(bool)]), f"{path}: its masks overlap.")
                split[chosen.astype(bool)] = part
        nodes.append(("split", split))
    return nodes


def _columns(name: str, array: np.ndarray | None) -> Named:
    if array is None:
        return []
    array = array.reshape(len(array), -1)
    width = array.shape[1]
    return [(name if width == 1 else f"{name}[{j}]", array[:, j]) for j in range(width)]


def _tables(path: Path, size: int, edges: Named, nodes: Named) -> tuple[Table, Table]:
    require_memory(_BYTES_PER_NODE * size, f"The {size:,} nodes of {path}", "Use a part of it.")
    return _table(path, nodes, size, "node"), _table(path, edges, len(edges[0][1]), "edge")


def _table(path: Path, named: Named, size: int, unit: str) -> Table:
    header, columns = [], []
    for name, values in named:
        require(len(values) == size, f"{path}: {name} has {len(values):,} rows, not {size:,}.")
        wider = {"b": np.uint8, "S": str}.get(values.dtype.kind, values.dtype)
        values = values.astype(np.float32 if values.dtype == np.float16 else wider, copy=False)
        for title, cells in plain_columns(name, pa.array(values)):
            header.append(title)
            columns.append(cells)
    return Table(path, header, columns, range(size), unit=unit)
