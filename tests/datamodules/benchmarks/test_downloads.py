"""Downloads, from a server of the tests' own on this machine."""

import gzip
import hashlib
import shutil
import ssl
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import requests
from requests import get

from datamodules import Benchmark, UsageError, limits
from datamodules.benchmarks import downloads, raw_files
from datamodules.benchmarks.catalogue import CATALOGUE
from tests.support import miniature_sets, miniatures

BODY = b"0123456789" * 100


class Handler(BaseHTTPRequestHandler):
    """Serves the folder `served`, in the manner that the first part of the address names."""

    def do_GET(self):
        manner, name = self.path.split("/")[1], self.path.rpartition("/")[2]
        body = Path("served", name).read_bytes()
        headers = {
            "unsized": {},
            "chunks": {"Transfer-Encoding": "chunked"},
            "torn": {"Transfer-Encoding": "chunked"},
            "page": {"Content-Length": len(body), "Content-Type": "text/html"},
            "labelled": {"Content-Length": len(body), "Content-Encoding": "gzip"},
            "huge": {"Content-Length": 2**40},
            "moved": {"Content-Length": 0, "Location": f"/whole/{name}"},
            "plain": {"Location": f"http://127.0.0.1:{self.server.server_port}/whole/{name}"},
        }.get(manner, {"Content-Length": len(body)})
        if manner in ("chunks", "torn"):
            body = b"%x\r\n%s\r\n" % (len(body), body) + b"0\r\n\r\n" * (manner == "chunks")
        self.send_response(302 if "Location" in headers else 200)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if "Location" in headers else body[:-10] if manner == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    path = tmp_path_factory.mktemp("tls") / "own.pem"
    line = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=tests"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", f"{path}.key", "-out", path]
    subprocess.run([*line.split(), *more], check=True, capture_output=True)
    return path


@pytest.fixture
def server(certificate, monkeypatch):
    """The address of a server whose certificate is trusted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, f"{certificate}.key")
    with HTTPServer(("127.0.0.1", 0), Handler) as own:
        own.socket = context.wrap_socket(own.socket, server_side=True)
        address = f"https://127.0.0.1:{own.server_port}"

        def only_here(url, **options):
            assert url.startswith(f"{address}/")
            return get(url, **options)

        monkeypatch.setattr("requests.get", only_here)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Path("served").mkdir()
        Path("served/file").write_bytes(BODY)
        threading.Thread(target=own.serve_forever, args=(0.01,)).start()
        yield address
        own.shutdown()


@pytest.mark.parametrize("manner", ["whole", "chunks", "moved"])
def test_a_whole_file_is_kept(manner, server):
    assert downloads.download(f"{server}/{manner}/file", "got").read_bytes() == BODY


@pytest.mark.parametrize(
    ("manner", "message"),
    [
        ("cut", "cut short"),
        ("torn", "cut short"),
        ("unsized", "states no length"),
        ("page", "a web page"),
        ("huge", "over the limit"),
        ("plain", "not encrypted"),
    ],
)
def test_what_may_not_be_the_file_is_not_kept(manner, message, server):
    with pytest.raises(UsageError, match=message):
        downloads.download(f"{server}/{manner}/file", "got")
    assert not list(Path().glob("got/*"))


def test_a_compressed_file_stays_so_and_is_as_readable_as_any_other(server):
    Path("served/file").write_bytes(packed := gzip.compress(BODY))
    path = downloads.download(f"{server}/labelled/file", "got")
    assert path.read_bytes() == packed
    assert path.stat().st_mode == Path("served/file").stat().st_mode


def test_a_body_without_a_length_ends_at_the_limit(server, monkeypatch):
    monkeypatch.setattr(limits.DOWNLOAD, "most", len(BODY) - 1)
    with pytest.raises(UsageError, match="over the limit"):
        downloads.download(f"{server}/chunks/file", "got")
    assert not list(Path().glob("got/*"))


def test_an_unknown_certificate_is_refused(server, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.certs.where())
    with pytest.raises(requests.exceptions.SSLError):
        downloads.download(f"{server}/whole/file", "got")


def test_a_known_checksum_decides(server, monkeypatch):
    url = f"{server}/unsized/file"
    monkeypatch.setitem(downloads.checksums(), url, hashlib.sha256(BODY).hexdigest())
    assert downloads.download(url, "got").read_bytes() == BODY
    Path("served/file").write_bytes(BODY[::-1])
    with pytest.raises(UsageError, match="checksum"):
        downloads.download(url, "got")
    assert Path("got/file").read_bytes() == BODY


@pytest.mark.parametrize("name", ["Questions", "COLLAB"])
def test_a_benchmark_that_was_cut_short_is_fetched_again(name, server, monkeypatch):
    if name == "COLLAB":  # which PyG fetches in another way
        miniature_sets.write(name)
        Path("packed").mkdir()
        raw_files.find(CATALOGUE[name]).rename("packed/COLLAB")
        shutil.make_archive("served/COLLAB", "zip", "packed")
    else:
        miniatures.write(name, Path("served"))
    option = f"torch_geometric.datasets.{CATALOGUE[name].reader}.url"
    monkeypatch.setattr(option, f"{server}/cut")
    with pytest.raises(UsageError, match=r"download failed.*cut short"):
        _ = Benchmark(name).graph
    assert raw_files.find(CATALOGUE[name]) is None
    monkeypatch.setattr(option, f"{server}/whole")
    assert Benchmark(name).graph.labelled.all()


def test_every_benchmark_is_fetched_by_the_verified_download_over_tls(monkeypatch):
    def note(url, **options):
        asked[name] = url
        raise OSError("no network in tests")

    monkeypatch.setattr("requests.get", note)
    asked, made = {}, (*raw_files.NO_DOWNLOAD, "sklearn", "cycles", "trees", "descriptors")
    names = [name for name, entry in CATALOGUE.items() if entry.reader not in made]
    for name in names:
        with pytest.raises(UsageError, match="download failed"):
            raw_files.locate(name, CATALOGUE[name])
    assert list(asked) == names and all(url.startswith("https://") for url in asked.values())
    known = [name for name in names if asked[name] in downloads.checksums()]
    filtered = ["Chameleon-filtered", "Squirrel-filtered"]
    assert known == ["Cora", "CiteSeer", "PubMed", "Texas", "Wisconsin", "Actor", *filtered]


def test_sets_that_share_a_folder_are_fetched_one_by_one(server, monkeypatch):
    for name in ("Chameleon-filtered", "Squirrel-filtered"):
        miniatures.write(name, Path("served"))
        entry = CATALOGUE[name]
        monkeypatch.setitem(CATALOGUE, name, replace(entry, url=f"{server}/cut/{entry.files}"))
        with pytest.raises(UsageError, match=r"download failed.*cut short"):
            _ = Benchmark(name).graph
        monkeypatch.setitem(CATALOGUE, name, replace(entry, url=f"{server}/whole/{entry.files}"))
        assert Benchmark(name).graph.x.tolist() == miniatures.contents(name)[0].tolist()
    assert len(list((raw_files.data_dir() / entry.folder).iterdir())) == 2
