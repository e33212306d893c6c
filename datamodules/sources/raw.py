"""Find, download and parse a benchmark's raw files."""

import logging
import os
import shutil
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import platformdirs
import torch
from filelock import FileLock
from torch import Tensor
from torch_geometric.data import Data, download_url, extract_zip

from datamodules.cache import APPLICATION, Cache, Tensors
from datamodules.errors import UsageError
from datamodules.sources.catalogue import Entry

log = logging.getLogger(__name__)

OGB_URL = "https://snap.stanford.edu/ogb/data/nodeproppred"
_FIELDS = ("x", "y", "edge_index", "train_mask", "val_mask", "test_mask")


def data_dir() -> Path:
    folder = os.environ.get("ZOO_DATA_DIR") or platformdirs.user_data_dir(APPLICATION)
    return Path(folder).expanduser().absolute()


def find(entry: Entry) -> Path | None:
    """Return the folder that holds the benchmark's files, if it is on disk."""
    for root in (data_dir(), Cache().root / "downloads"):
        if any(path.is_file() for path in (root / entry.folder).rglob("*")):
            return root / entry.folder
    return None


def load(name: str, entry: Entry) -> Data:
    """Return the benchmark, parsed once per content of its files."""
    cache, folder = Cache(), find(entry) or _download(name, entry)
    files = sorted(p for p in folder.rglob("*") if p.is_file() and p.parent.name != "processed")

    def parse() -> Tensors:
        try:
            data = _parse_ogb(entry, folder) if entry.reader == "ogb" else _parse_pyg(entry, folder)
        except (UsageError, MemoryError):
            raise
        except Exception as error:  # each format's parser fails in ways of its own
            raise UsageError(
                f"Cannot read {name} from {folder}: {error}. Delete the folder to download it anew."
            ) from error
        return _pack(data)

    parameters = {"reader": entry.reader, **entry.arguments}
    return _unpack(cache.fetch(name, parse, version=1, parameters=parameters, contents=files))


def _pack(data: Data) -> Tensors:
    """Keep bags of words as their non-zero entries, which are a hundredth of their size."""
    tensors = {field: data[field] for field in _FIELDS if field in data}
    x = tensors["x"] = tensors["x"].to_dense().float()
    if 10 * x.count_nonzero() < x.numel():
        where = x.flatten().nonzero()[:, 0]
        tensors |= {"x": x.flatten()[where], "where": where, "shape": torch.tensor(x.shape)}
    return tensors


def _unpack(tensors: Tensors) -> Data:
    if "where" in tensors:
        x = torch.zeros(tensors.pop("shape").tolist(), dtype=torch.float32)
        x.view(-1)[tensors.pop("where")] = tensors["x"]
        tensors["x"] = x
    return Data(**tensors)


def _pyg_dataset(entry: Entry, raw: Path, scratch: str, **overrides: Any) -> Any:
    """Instantiate PyG's class over `raw`. Its `processed/` is thrown away, so it is never stale."""
    from torch_geometric import datasets

    base = getattr(datasets, entry.reader)
    members = {"raw_dir": str(raw), "processed_dir": scratch, **overrides}
    members["_process"] = lambda self: self.process()  # without PyG's progress lines
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecations inside PyG and inside its pickles
        return type(entry.reader, (base,), members)(scratch, **entry.arguments)


def _parse_pyg(entry: Entry, folder: Path) -> Data:
    def refuse(dataset: Any) -> None:
        missing = [Path(path).name for path in dataset.raw_paths if not Path(path).exists()]
        raise UsageError(f"{folder} lacks {', '.join(missing)}. Delete it to download it anew.")

    root = Cache().root
    root.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=root, prefix=".processed-") as scratch:
        return _pyg_dataset(entry, folder, scratch, download=refuse)[0]


def _parse_ogb(entry: Entry, folder: Path) -> Data:
    """Read OGB's CSV files directly: its package unpickles, and goes online when imported."""
    import pandas as pd

    def table(name: str, dtype: str = "int64") -> Tensor:
        frame = pd.read_csv(folder / f"{name}.csv.gz", header=None, dtype=dtype)
        return torch.from_numpy(frame.to_numpy(copy=True)).contiguous()

    data = Data(table("raw/node-feat", "float32"), table("raw/edge").T, y=table("raw/node-label"))
    if entry.arguments["name"] == "products":  # undirected, with each edge stored once
        data.edge_index = torch.cat([data.edge_index, data.edge_index.flip(0)], dim=1)
    for part, name in {"train": "train", "val": "valid", "test": "test"}.items():
        nodes = table(f"split/{entry.arguments['split']}/{name}")[:, 0]
        data[f"{part}_mask"] = torch.zeros(len(data.x), dtype=torch.bool).index_fill_(
            0, nodes, True
        )
    return data


def _download(name: str, entry: Entry) -> Path:
    """Download into the data directory or, if that is read-only, into the cache."""
    cache = Cache().root
    nearest = next(p for p in (data_dir() / entry.folder).parents if p.exists())
    writable = os.access(nearest, os.W_OK) and nearest.stat().st_mode & 0o222
    folder = (data_dir() if writable else cache / "downloads") / entry.folder
    cache.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(cache / f".{name}.lock"),
        TemporaryDirectory(dir=cache, prefix=".raw-") as scratch,
    ):
        if found := find(entry):
            return found
        log.info("Downloading %s into %s.", name, folder)
        try:
            if entry.reader == "ogb":
                archive = entry.arguments["name"]
                extract_zip(download_url(f"{OGB_URL}/{archive}.zip", scratch), scratch)
                fetched = Path(scratch) / archive
            else:
                fetched = Path(scratch) / "raw"
                _pyg_dataset(entry, fetched, scratch)
        except Exception as error:  # urllib, aiohttp and the parsers share no base class
            raise UsageError(
                f"{name} is not in {data_dir() / entry.folder} and the download failed ({error}). "
                "Put its files there, or point ZOO_DATA_DIR at the folder that has them."
            ) from error
        # Moved beside its place and then renamed, so that a half-copied set is never found.
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent, prefix=".partial-") as beside:
            Path(shutil.move(fetched, beside)).replace(folder)
    return folder
