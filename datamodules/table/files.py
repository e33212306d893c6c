"""Open a user's file, compressed or not."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from datamodules.errors import UsageError, require
from datamodules.memory import require_memory

MAX_BYTES = 2**32
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip", ".tar")
_COPIES = 4  # of a file's bytes, while its cells are parsed


def suffix(path: Path) -> str:
    """Return the suffix that gives the format: `.csv` for `Nodes.CSV.gz`."""
    return next((s for s in map(str.lower, reversed(path.suffixes)) if s not in _COMPRESSED), "")


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    from pandas.io.common import get_handle

    path, limit = path.expanduser(), limit or MAX_BYTES
    require(not path.is_dir(), f"{path} is a folder, not a file.")
    require(path.is_file(), f"There is no file {path}.")
    too_large = f"{path} is over the limit of {limit >> 20:,} MB for its format, uncompressed."
    require((size := path.stat().st_size) <= limit, too_large)
    require_memory(_COPIES * size, f"Reading {path}", "Use a part of it.")
    blocks, size, block = [], 0, max(size + 1, 2**24)
    with (
        as_format(path, "its suffix says"),
        get_handle(path.absolute(), "rb", compression="infer", is_text=False) as opened,
    ):
        while read := opened.handle.read(block):
            blocks.append(read)
            require((size := size + len(read)) <= limit, too_large)
    require(size, f"{path} is empty.")
    return b"".join(blocks)


@contextmanager
def as_format(path: Path, name: str) -> Iterator[None]:
    """Report a parser's failure as the file's. Each library fails in its own many ways."""
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise UsageError(f"{path} cannot be read as {name}: {cause}") from error
