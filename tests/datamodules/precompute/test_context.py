"""The context, against dense matrices and its equations."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data

from datamodules import Context
from datamodules.edges import clean
from datamodules.precompute.context import table_columns


def random_graph(seed, size, edges, weighted=False, directed=False, width=3):
    random = torch.Generator().manual_seed(seed)
    ends = torch.randint(size, (2, edges), generator=random)
    weight = torch.rand(edges, generator=random) + 0.1 if weighted else None
    ends, weight = clean(ends, weight, size, directed)
    return Data(torch.randn(size, width, generator=random), ends, edge_weight=weight)


def columns_of(step, graph):
    names = step.names([f"x{j}" for j in range(graph.x.size(1))])
    context = step.compute_on(graph)["context"]
    assert context.shape == (len(graph.x), step.width)
    return dict(zip(names, context.double().T, strict=True))


def plain(graph, step):
    size = len(graph.x)
    a = torch.zeros(size, size, dtype=torch.float64)
    a[graph.edge_index[1], graph.edge_index[0]] = graph.edge_weight.double() if step.weighted else 1

    def mean_of(a):
        a = a + torch.diag(a.sum(1) == 0)
        return a / a.sum(1, keepdim=True)

    p, back, degree = mean_of(a), mean_of(a.T), (a > 0).sum(1).double().log1p()
    lazy, rank = (torch.eye(size) + mean_of(a.maximum(a.T))) / 2, torch.ones(size).double()
    for _ in range(10):
        rank = 0.15 + 0.85 * rank @ back
    found = {"degree": degree, "PageRank": rank.log()}
    found |= {"total weight": a.sum(1).log1p()} if step.weighted else {}
    found |= {"out-degree": (a > 0).sum(0).double().log1p()} if step.directed else {}
    for name, v in {"degree": degree, **{f"x{j}": graph.x[:, j] for j in step.columns}}.items():
        v = v.double()
        found |= {
            f"{name}, neighbours' mean": p @ v,
            f"{name}, mean two hops away": p @ p @ v,
            f"{name}, neighbours' maximum": v.where(p > 0, -torch.inf).amax(1),
            f"{name}, neighbours' minimum": v.where(p > 0, torch.inf).amin(1),
            f"{name}, mean nearby": lazy.matrix_power(8) @ v,
            f"{name}, mean in the region": (lazy.matrix_power(64) - lazy.matrix_power(2**18)) @ v,
        }
        found |= {f"{name}, receivers' mean": back @ v} if step.directed else {}
    return found


@given(st.integers(0, 99), st.integers(1, 30), st.integers(0, 60), st.booleans(), st.booleans())
def test_every_column_follows_its_equation(seed, size, edges, weighted, directed):
    graph = random_graph(seed, size, edges, weighted, directed)
    step = Context((2, 0), weighted, directed)
    found, expected = columns_of(step, graph), plain(graph, step)
    assert list(found) == list(expected)
    for name, values in expected.items():
        assert_close(found[name], values, atol=2e-3 if "region" in name else 2e-5, rtol=0, msg=name)


def test_columns_beyond_one_block_keep_their_names():
    graph, step = random_graph(0, 20, 50, width=40), Context(tuple(range(40)))
    assert_close(columns_of(step, graph), plain(graph, step), atol=2e-3, rtol=0)


def test_weights_are_ignored_unless_asked_for():
    graph, step = random_graph(0, 20, 50, weighted=True), Context((0,))
    assert_close(columns_of(step, graph), columns_of(step, Data(graph.x, graph.edge_index)))


def test_another_component_changes_nothing():
    one, other, step = random_graph(0, 20, 40), random_graph(1, 9, 20), Context((0, 1))
    edges = torch.cat([one.edge_index, other.edge_index + 20], dim=1)
    both = Data(torch.cat([one.x, other.x + 5]), edges)
    assert_close(step.compute_on(both)["context"][:20], step.compute_on(one)["context"])


def test_codes_are_described_as_one_hot_columns():
    graph, codes = random_graph(0, 12, 30), torch.arange(12)[:, None] % 3
    coded = Context((0, 1, 2), categories=(3,)).compute_on(Data(codes, graph.edge_index))
    hot = Data(torch.eye(3)[codes[:, 0]], graph.edge_index)
    assert_close(coded, Context((0, 1, 2)).compute_on(hot))


@pytest.mark.parametrize(
    ("numbers", "words", "expected"),
    [(3, 97, 100), (3, 98, 3), (0, 500, 0), (200, 0, 200), (201, 0, 0)],
)
def test_a_tables_columns_are_told_from_words_and_embeddings(numbers, words, expected):
    random = torch.Generator().manual_seed(0)
    bag = torch.rand(50, words, generator=random) < torch.linspace(0.01, 0.9, words)
    x = torch.cat([torch.randn(50, numbers, generator=random), bag], dim=1)
    assert table_columns(x) == list(range(expected))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_common_word_is_no_column_of_a_table(weighted):
    words = torch.poisson(torch.cat([torch.full((200, 3), 2.0), torch.full((200, 300), 0.3)], 1))
    words = words / words.sum(1, keepdim=True) if weighted else words
    numbers = torch.stack([torch.randn(200), 100 * torch.arange(200.0), 1 + torch.rand(200)], 1)
    assert table_columns(words) == []
    rate = torch.linspace(0, 0.9, 200)[:, None]
    assert table_columns(torch.cat([rate, words], 1)) == [0]
    assert table_columns(torch.cat([numbers, words], 1)) == [0, 1, 2]
