"""Open a user's file, compressed or not, as bytes or as text."""

import bz2
import codecs
import gc
import gzip
import io
import lzma
import tarfile
import zipfile
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

import pyarrow as pa

import datamodules.limits as limits
from datamodules.errors import UsageError, require, some
from datamodules.limits import Limit
from datamodules.memory import is_out_of_memory, require_memory

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm")
_STREAMS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": pa.input_stream}
_ARCHIVES = (".zip", ".tar", ".tgz")
_COPIES = 4  # of a file's bytes, while its cells are parsed
_BLOCK = 2**22
_HELD = 128 * limits.MB


def suffix(path: object) -> str:
    """Return the suffix that gives the format: `.csv` for `Nodes.CSV.gz`.

    That of an archive is its file's, and a table in memory has none.
    """
    if not isinstance(path, Path):
        return ""
    name: PurePath = path
    if _archive(path):
        with suppress(Exception), closing(_members(path.expanduser())) as members:
            name = next(members)[0]  # if that fails, reading says why
    suffixes = [*map(str.lower, reversed(name.suffixes)), *map(str.lower, reversed(path.suffixes))]
    return next((s for s in suffixes if s not in (*_STREAMS, *_ARCHIVES)), "")


def _archive(path: Path) -> str | None:
    suffixes = [s.lower() for s in path.suffixes[-2:] if s.lower() not in _STREAMS]
    return suffixes[-1] if suffixes and suffixes[-1] in _ARCHIVES else None


def is_clutter(name: PurePath) -> bool:
    """Whether a path in an archive or a folder is hidden, or the operating system's own."""
    system = ("__macosx", "thumbs.db", "desktop.ini")
    return any(p.startswith(".") or p.lower() in system for p in name.parts if p != "..")


def _members(path: Path) -> Generator[tuple[PurePath, Any], None, None]:
    """Yield an archive's files, each with its name and opened."""
    if _archive(path) == ".zip":
        with zipfile.ZipFile(path) as zipped:
            limits.ARCHIVE_MEMBERS.check(len(zipped.infolist()), path)
            for entry in zipped.infolist():
                if not entry.is_dir() and not is_clutter(name := PurePosixPath(entry.filename)):
                    yield name, zipped.open(entry)
        return
    with tarfile.open(path) as tarred:
        for count, member in enumerate(tarred, start=1):
            limits.ARCHIVE_MEMBERS.check(count, path)
            check_unpacked(path, member.offset_data + member.size, limits.FILE)
            if member.isfile() and not is_clutter(name := PurePosixPath(member.name)):
                yield name, tarred.extractfile(member)


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """Open a file, or the one file of an archive, for reading its uncompressed bytes."""
    path = path.expanduser()
    require(not path.is_dir(), f"{path} is a folder, not a file.")
    require(path.is_file(), f"There is no file {path}.")
    with as_format(path, "its suffix says"):
        if not _archive(path):
            with _STREAMS.get(path.suffix.lower(), lambda plain: plain.open("rb"))(path) as file:
                yield file
            return
        names = [str(name) for name, _ in _members(path)]
        require(names, f"{path} is empty.")
        require(len(names) == 1, f"{path} holds {some(names)}. Unpack it, and name the files.")
        with closing(_members(path)) as members, next(members)[1] as file:
            yield file


def check_unpacked(path: Path | str, size: int, limit: Limit) -> None:
    """Refuse a file that unpacks to `size` bytes, if that is too many or out of all proportion."""
    limit.check(size, path)
    if size > limits.PACKED_FREELY and isinstance(path, Path):
        limits.PACKING.check(size / path.expanduser().stat().st_size, f"{path}, unpacked,")


def check_zip(path: Path, data: bytes, limit: Limit) -> int:
    """Refuse a format that is a zip inside, as XLSX and NPZ are, or return its unpacked size."""
    members = zipfile.ZipFile(io.BytesIO(data)).infolist()
    limits.ARCHIVE_MEMBERS.check(len(members), path)
    check_unpacked(path, size := sum(member.file_size for member in members), limit)
    return size


def read_bytes(path: Path, limit: Limit = limits.FILE, lines: bool = False) -> bytes:
    """Return a file's uncompressed bytes. With `lines`, each line's length is limited too."""
    blocks: list[bytes] = []
    size = open_line = 0
    with unpacked(path) as file:
        limit.check(path.expanduser().stat().st_size, path)
        while block := file.read(_BLOCK):
            check_unpacked(path, size := size + len(block), limit)
            if lines:
                mark = b"\n" if b"\n" in block else b"\r"
                first, last = block.find(mark), block.rfind(mark)
                limits.LINE.check(open_line + (len(block) if first < 0 else first), path)
                open_line = open_line + len(block) if last < 0 else len(block) - last - 1
            # A large file is measured first and then read again, so a refusal takes no memory.
            blocks = [*blocks, block] if size <= _HELD else []
    require(size, f"{path} is empty.")
    require_memory(_COPIES * size, f"Reading {path}", "Use a part of it.")
    if blocks:
        return b"".join(blocks)
    with unpacked(path) as file:
        return file.read(size)


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise UsageError(
            f"text_encoding must name an encoding, such as cp1252 or utf-16, not {encoding!r}."
        ) from None


def decode(path: Path, data: bytes, encoding: str | None) -> str:
    """Return the text of a file's bytes, without a byte order mark. The default is UTF-8."""
    try:
        # Unlike `bytes.decode`, this refuses UTF-16 that does not state its byte order.
        text = codecs.getincrementaldecoder(encoding or "utf-8")().decode(data, final=True)
        if "\0" not in text:
            return text.removeprefix("\ufeff")
        line = text.count("\n", 0, text.index("\0")) + 1
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
    raise UsageError(
        f"{path}, line {line:,} is not {encoding or 'UTF-8'} text. Name the "
        "file's encoding with --data.text_encoding, such as cp1252 or utf-16, or save it as UTF-8."
    )


def unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector, whose passes grow with the objects that a parser has made."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@contextmanager
def reported_as(problem: str, subject: object) -> Iterator[None]:
    """Report a library's failure as a `problem` of the user's. Each fails in its own many ways."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UsageError) or is_out_of_memory(error):
            raise
        if isinstance(error, RecursionError) or "too deeply nested" in str(error):  # from Parquet
            raise limits.NESTING.error(subject) from None
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise UsageError(f"{subject} {problem}: {cause}") from error


def as_format(path: Path | str, name: str) -> AbstractContextManager[None]:
    return reported_as(f"cannot be read as {name}", path)
