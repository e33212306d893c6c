"""Download a file over verified TLS, and keep it only if it is whole."""

import logging
import zipfile
from contextlib import suppress
from functools import cache, partial
from io import BufferedWriter, FileIO
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from requests.exceptions import ChunkedEncodingError

import datamodules.limits as limits
from datamodules.atomic import atomic_path
from datamodules.errors import require

log = logging.getLogger(__name__)

_BLOCK = 2**20
_SILENT_SECONDS = 60
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


@cache
def checksums() -> dict[str, str]:
    """Return the SHA-256 of each address for which one is known."""
    lines = Path(__file__).with_name("checksums.txt").read_text(encoding="ascii").splitlines()
    return {url: digest for digest, url in map(str.split, lines)}


def download(url: str, folder: str | Path, filename: str | None = None) -> Path:
    """Fetch `url` into `folder`, and return the file."""
    # Not `pooch.retrieve`: it prints past the logging set-up, and leaves files that only their
    # owner can read.
    import pooch

    address, known = urlsplit(url), checksums().get(url)
    if address.hostname not in _THIS_MACHINE:
        url = address._replace(scheme="https").geturl()
    path, ended = Path(folder, filename or PurePosixPath(address.path).name), False
    log.info("Downloading %s.", url)
    fetch = pooch.HTTPDownloader(
        headers={"Accept-Encoding": "identity"},
        hooks={"response": partial(_check_response, url, known)},
        timeout=_SILENT_SECONDS,
        chunk_size=_BLOCK,
    )
    with atomic_path(path) as scratch:
        with _Capped(FileIO(scratch, "w"), url) as file, suppress(ChunkedEncodingError):
            fetch(url, file, None)
            ended = True
        size, digest = scratch.stat().st_size, pooch.file_hash(scratch)
        require(ended and size, f"{url} was cut short after {size:,} bytes")
        require(
            known in (None, digest), f"{url} has the checksum {digest}, and should have {known}"
        )
        if path.suffix in (".zip", ".npz"):
            with zipfile.ZipFile(scratch) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
            limits.DOWNLOAD.check(unpacked, f"{url}, unpacked,")
    return path


class _Capped(BufferedWriter):
    def __init__(self, file: FileIO, url: str) -> None:
        super().__init__(file)
        self._url = url

    def write(self, block: Any) -> int:
        limits.DOWNLOAD.check(self.tell() + len(block), self._url)
        return super().write(block)


def _check_response(url: str, checksum: str | None, response: Any, **_: Any) -> None:
    """Refuse a redirect out of TLS, and an answer that may not be the whole file."""
    headers = response.headers
    if response.is_redirect:
        schemes = urlsplit(response.url).scheme, urlsplit(target := headers["Location"]).scheme
        safe = schemes[0] != "https" or schemes[1] in ("", "https")
        require(safe, f"{response.url} leads to {target}, which is not encrypted")
        return
    response.raise_for_status()
    require(response.status_code == 200, f"{url} gave status {response.status_code}, not a file")
    page = "text/html" in headers.get("Content-Type", "")
    require(not page, f"{url} gave a web page, not a file")
    response.raw.headers.discard("Content-Encoding")  # some servers say so of a .gz file
    response.raw.enforce_content_length = True  # as urllib3 does itself from version 2 on
    # A body in chunks has no length, but its last chunk marks its end.
    if "chunked" not in headers.get("Transfer-Encoding", "").lower():
        stated = headers.get("Content-Length", "")
        require(stated or checksum, f"{url} states no length, so nothing shows that it is whole")
        limits.DOWNLOAD.check(int(stated or 0), url)
