"""Each node's best new links, against a search of every pair."""

import networkx as nx
import pytest
import torch
import torch.nn.functional as F

from tests.support.gpu_paths import Operations
from zoo.tasks.links import best_new_links

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", id="on_a_gpu", marks=needs_gpu)])
@pytest.mark.parametrize("entries", [1, 150, 10**6])
@pytest.mark.parametrize("two_sided", [False, True])
def test_the_best_new_links_read_one_value_however_many_blocks(
    entries, two_sided, device, monkeypatch
):
    monkeypatch.setattr("zoo.layers.devices.is_gpu", lambda _: True)
    monkeypatch.setattr("zoo.tasks.links._GPU_ENTRIES_AT_ONCE", entries)
    graph, z = nx.gnp_random_graph(12, 0.5, seed=0), F.normalize(torch.randn(12, 4))
    side = [u % 3 - 1 if two_sided else 0 for u in graph]
    known, sides = torch.tensor(list(graph.edges)), torch.tensor(side, dtype=torch.int8)
    given = [t.to(device) for t in (z, known, sides)]
    with Operations() as seen:
        found = best_new_links(lambda u: given[0][u] @ given[0].T, z.shape, given[1], 3, given[2])
    assert seen.reads <= 1
    assert found.tolist() == [
        [u, v]
        for u in graph
        for v in sorted(
            (v for v in nx.non_neighbors(graph, u) if side[u] * side[v] <= 0),
            key=lambda v: -z[u] @ z[v],
        )[:3]
    ]
