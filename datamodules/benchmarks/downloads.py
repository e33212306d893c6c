"""Download a file over verified TLS, and keep it only if it is whole.

PyG's own `download_url` checks neither the certificate nor the length, so its data sets are made
to use this one.
"""

import hashlib
import logging
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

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
    import requests
    from urllib3.exceptions import ProtocolError

    address, known = urlsplit(url), checksums().get(url)
    if address.hostname not in _THIS_MACHINE:
        url = address._replace(scheme="https").geturl()
    path, digest = Path(folder, filename or PurePosixPath(address.path).name), hashlib.sha256()
    log.info("Downloading %s.", url)
    with (
        requests.get(
            url,
            headers={"Accept-Encoding": "identity"},
            hooks={"response": _stay_encrypted},
            stream=True,
            timeout=_SILENT_SECONDS,
        ) as response,
        atomic_path(path) as scratch,
    ):
        response.raise_for_status()
        length, ended = _stated_length(url, response, known), False
        with scratch.open("wb") as file, suppress(ProtocolError):
            for block in response.raw.stream(_BLOCK, decode_content=False):
                digest.update(block)
                file.write(block)
                limits.DOWNLOAD.check(file.tell(), url)
            ended = True
        size = scratch.stat().st_size
        require(
            ended and size and length in (None, size), f"{url} was cut short after {size:,} bytes"
        )
        require(
            known in (None, digest.hexdigest()),
            f"{url} has the checksum {digest.hexdigest()}, and should have {known}",
        )
        if path.suffix in (".zip", ".npz"):
            with zipfile.ZipFile(scratch) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
            limits.DOWNLOAD.check(unpacked, f"{url}, unpacked,")
    return path


def _stay_encrypted(response: Any, **_: Any) -> None:
    target = response.headers.get("Location", "") if response.is_redirect else ""
    require(
        urlsplit(response.url).scheme != "https" or urlsplit(target).scheme in ("", "https"),
        f"{response.url} leads to {target}, which is not encrypted",
    )


def _stated_length(url: str, response: Any, checksum: str | None) -> int | None:
    """A body in chunks has no length, but its last chunk marks its end."""
    headers = response.headers
    require(response.status_code == 200, f"{url} gave status {response.status_code}, not a file")
    require(
        "text/html" not in headers.get("Content-Type", ""), f"{url} gave a web page, not a file"
    )
    if "chunked" in headers.get("Transfer-Encoding", "").lower():
        return None
    stated = headers.get("Content-Length", "")
    require(stated or checksum, f"{url} states no length, so nothing shows that it is whole")
    limits.DOWNLOAD.check(int(stated or 0), url)
    return int(stated) if stated else None
