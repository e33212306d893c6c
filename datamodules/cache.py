"""The one disk cache, keyed by content, parameters and algorithm version."""

import hashlib
import io
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import platformdirs
import torch
from filelock import FileLock
from torch import Tensor

import datamodules.privacy as privacy
from datamodules.atomic import atomic_path, remove_scratch

log = logging.getLogger(__name__)

APPLICATION = "lightning-graph-zoo"
Tensors = dict[str, Tensor]
_DIGEST_BYTES = hashlib.sha256().digest_size
_read_only = ContextVar("read_only", default=False)
_NOT_STORED = "%s is not cached, and will be computed again; ZOO_CACHE_DIR moves the cache. %s"


def fingerprint(*contents: Tensor | Path | str | None) -> str:
    """Hash what tensors, files and strings hold, whatever their names or places."""
    digest = hashlib.sha256()
    for item in contents:
        if isinstance(item, Tensor):
            digest.update(f"{item.dtype}{tuple(item.shape)}".encode())
            digest.update(item.detach().cpu().flatten().contiguous().numpy().data)
        elif isinstance(item, Path):
            with item.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        else:
            digest.update(repr(item).encode())
    return digest.hexdigest()


@contextmanager
def read_only() -> Iterator[None]:
    """Within the block, this thread adds nothing to the cache."""
    token = _read_only.set(True)
    try:
        yield
    finally:
        _read_only.reset(token)


class Cache:
    """Named tensors on disk. An entry is a SHA-256 of its payload, then the payload.

    Args:
        root: The folder. Defaults to `ZOO_CACHE_DIR`, then to the user's cache folder.
    """

    def __init__(self, root: str | Path | None = None) -> None:
        root = root or os.environ.get("ZOO_CACHE_DIR") or platformdirs.user_cache_dir(APPLICATION)
        self.root = Path(root).expanduser().absolute()

    def fetch(
        self,
        name: str,
        build: Callable[[], Tensors],
        *,
        version: int,
        parameters: Mapping[str, Any],
        contents: Sequence[Tensor | Path | None],
        keep: bool = True,
    ) -> Tensors:
        """Return the entry for this key, calling `build` if it is missing or damaged.

        Without `keep`, what had to be built is not stored. If it cannot be, that is a warning.
        """
        key = fingerprint(json.dumps([version, parameters], sort_keys=True), *contents)
        path = self.root / "entries" / f"{name}-{key[:32]}.entry"
        mask = privacy.current_mask()
        privacy.restrict(path, mask)  # its input may have been public when it was made
        if (entry := _read(path)) is not None:
            return entry
        if not keep or _read_only.get():
            return build()
        with ExitStack() as held:
            try:
                privacy.make_folder(path.parent, mask)
                held.enter_context(FileLock(lock := path.with_suffix(".lock")))
                privacy.restrict(lock, mask)
            except OSError as error:
                log.warning(_NOT_STORED, name, error)
                return build()
            # Another process may have built it while this one waited.
            if (entry := _read(path)) is not None:
                return entry
            if path.exists():
                log.warning("Rebuilding the damaged cache entry %s.", path.name)
            entry = build()
            try:
                _write(path, entry, mask)
            except OSError as error:
                log.warning(_NOT_STORED, name, error)
        return entry

    def entries(self) -> list[Path]:
        return sorted((self.root / "entries").glob("[!.]*.entry"))

    def clear(self) -> None:
        """Delete the entries and nothing else, since the root may be a folder with other uses."""
        for path in self.entries():
            path.unlink(missing_ok=True)
        remove_scratch(self.root / "entries", lambda name: name.endswith(".entry"))


def _read(path: Path) -> Tensors | None:
    try:
        with path.open("rb") as file:
            # In two passes, so that the payload is never held beside its tensors.
            if file.read(_DIGEST_BYTES) != hashlib.file_digest(file, "sha256").digest():
                return None
            file.seek(_DIGEST_BYTES)
            return torch.load(file, weights_only=True)
    except OSError:  # missing, or another user's
        return None


def _write(path: Path, entry: Tensors, mask: int) -> None:
    buffer = io.BytesIO()  # on a file, torch.save would hide the system's error behind its own
    torch.save(entry, buffer)
    with atomic_path(path, mask=mask, durable=False) as scratch, scratch.open("wb") as file:
        file.write(hashlib.sha256(buffer.getbuffer()).digest())
        file.write(buffer.getbuffer())
