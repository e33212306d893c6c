import multiprocessing
import os
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data

from datamodules import Cache, KNNGraph, Step
from datamodules.atomic import atomic_path
from datamodules.cache import fingerprint
from tests.support.crashes import room_for


class Builder:
    def __init__(self):
        self.calls = 0

    def __call__(self):
        self.calls += 1
        time.sleep(0.02)
        return {"value": torch.arange(500)}

    def fetch(self, version=1, k=1, content=0):
        key = {"version": version, "parameters": {"k": k}, "contents": [torch.tensor([content])]}
        return Cache().fetch("thing", self, **key)["value"]


@pytest.mark.parametrize("change", ["version", "k", "content"])
def test_the_key(change):
    build = Builder()
    assert torch.equal(build.fetch(), build.fetch())
    assert build.calls == 1
    build.fetch(**{change: 2})
    assert build.calls == 2


def test_a_file_is_keyed_by_content_and_a_tensor_by_shape_too(tmp_path):
    a, b, c = (tmp_path / name for name in "abc")
    for path, text in ((a, "same"), (b, "same"), (c, "other")):
        path.write_text(text)
    assert fingerprint(a) == fingerprint(b) != fingerprint(c)
    assert fingerprint(torch.zeros(2, 3)) != fingerprint(torch.zeros(3, 2))
    assert fingerprint(torch.zeros(2, 0)) != fingerprint(None)


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-100], lambda b: b[:3000] + bytes([b[3000] ^ 1]) + b[3001:]],
    ids=["empty", "truncated", "one bit"],
)
def test_a_damaged_entry_is_rebuilt(damage):
    build = Builder()
    build.fetch()
    (path,) = Cache().entries()
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        assert torch.equal(build.fetch(), torch.arange(500))
    assert build.calls == 2


def test_concurrent_readers_build_once():
    build = Builder()
    threads = [threading.Thread(target=build.fetch) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert build.calls == 1


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "out" / "file"
    with atomic_path(path) as scratch:
        assert scratch.parent == path.parent
        scratch.write_text("old")
    with pytest.raises(OSError, match="disk full"), atomic_path(path) as scratch:
        scratch.write_text("ne")
        raise OSError("disk full")
    assert [p.read_text() for p in path.parent.iterdir()] == ["old"]


def test_a_step_sees_only_what_it_declares():
    @dataclass(frozen=True)
    class Peek(Step):
        def compute(self, graph):
            return {"saw_x": torch.tensor(graph.x is not None), "n": torch.tensor(graph.num_nodes)}

    graph = Data(torch.ones(3, 1), torch.tensor([[0], [1]]))
    assert Peek().run(graph, Cache()) == {"saw_x": False, "n": 3}


def test_knn_is_never_stale_and_includes_the_node_itself():
    graph = Data(torch.ones(9, 2))
    for k in (2, 3):
        source, target = KNNGraph(k, directed=True).run(graph, Cache())["edge_index"]
        assert source.bincount().tolist() == [k] * 9
        assert (source == target).sum() == 9


def test_processes_that_share_a_cache_outlive_one_that_is_killed_while_writing():
    def fetch():
        build = Builder()
        assert torch.equal(build.fetch(), torch.arange(500))
        with Path("builds").open("a") as file:
            file.write("x" * build.calls)

    def die():
        Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        fetch()

    def statuses(*jobs):
        processes = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
        for process in processes:
            process.start()
        return [process.join() or process.exitcode for process in processes]

    folder = Cache().root / "entries"
    assert statuses(die) == [-9] and list(folder.glob(".*")) and not Cache().entries()
    assert statuses(fetch, fetch, fetch) == [0, 0, 0] and Path("builds").read_text() == "x"
    assert not list(folder.glob(".*"))
    Cache().clear()
    assert statuses(die) == [-9]
    Cache().clear()
    assert not list(folder.glob("*.entry"))


@pytest.mark.parametrize("fault", ["no room", "Not a directory"])
def test_a_cache_that_cannot_be_written_loses_no_result(fault, caplog):
    if fault != "no room":
        Cache().root.touch()
    with room_for(1000):
        assert torch.equal(Builder().fetch(), torch.arange(500))
    assert "not cached" in caplog.text and fault in caplog.text
    assert not list(Cache().root.rglob("*.entry"))
