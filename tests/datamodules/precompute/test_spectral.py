"""Eigenpairs, return probabilities and random features, against dense linear algebra."""

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.transforms import AddRandomWalkPE
from torch_geometric.utils import to_undirected

from datamodules import Cache, Eigenpairs, RandomFeatures, ReturnProbabilities, UsageError
from tests.support.graphs import any_graph, batch_of, collection, from_nx, laplacian

KINDS = ("combinatorial", "normalised")
several = st.lists(any_graph(), min_size=1, max_size=5)


def assert_are_its_eigenpairs(values, vectors, graph, kind):
    matrix, count = laplacian(graph, kind), len(values)
    spectrum = torch.linalg.eigvalsh(matrix)[nx.number_connected_components(graph) :]
    expected = spectrum[:count]
    if len(spectrum) > count:
        expected = expected[expected < spectrum[count] * (1 - 1e-7)]
    used = len(expected)
    assert_close(values[:used], expected.float(), rtol=1e-5, atol=0)
    assert not values[used:].any() and not vectors[:, used:].any()
    basis = vectors[:, :used].double()
    assert_close(basis.T @ basis, torch.eye(used).double(), atol=1e-5, rtol=0)
    assert_close(matrix @ basis, basis * expected, atol=1e-4, rtol=0)


@given(several, st.integers(1, 12), st.sampled_from(KINDS))
def test_eigenpairs_of_a_collection(graphs, count, kind):
    batch = batch_of([from_nx(graph) for graph in graphs], [Eigenpairs(count, kind)])
    for g, graph in enumerate(graphs):
        own = batch.batch == g
        assert_are_its_eigenpairs(batch.eigenvalues[g], batch.eigenvectors[own], graph, kind)
        null = batch.null_vector[own].double()
        assert (null > 0).all() and (laplacian(graph, kind) @ null).abs().max() < 1e-5


@given(several, st.integers(1, 12))
def test_the_adjacency_matrix_gives_its_largest_eigenpairs_with_ties_whole(graphs, count):
    batch = batch_of([from_nx(graph) for graph in graphs], [Eigenpairs(count, "adjacency")])
    for g, graph in enumerate(graphs):
        values, vectors = torch.linalg.eigh(torch.tensor(nx.to_numpy_array(graph)))
        first_out = [*values.abs().sort(descending=True).values, *[0] * count][count]
        kept = values.abs() > first_out + 1e-6
        found, own = batch.eigenvalues[g].double(), batch.eigenvectors[batch.batch == g].double()
        assert found.count_nonzero() == kept.sum() and not own[:, found == 0].any()
        assert_close(own * found @ own.T, vectors * (values * kept) @ vectors.T, atol=1e-5, rtol=0)


def test_the_adjacency_matrix_of_a_huge_component_is_refused():
    with pytest.raises(UsageError, match="components of 10,000 nodes"):
        batch_of([from_nx(nx.path_graph(10_001))], [Eigenpairs(4, "adjacency")])


LARGE = {
    "path": nx.path_graph(400),  # its slowest mode is under 1e-4
    "grid": nx.grid_2d_graph(15, 15),
    "cube": nx.hypercube_graph(7),
    "star": nx.star_graph(150),
    "clique": nx.complete_graph(110),
    "hubs": nx.barabasi_albert_graph(300, 2, seed=0),
    "barbell": nx.barbell_graph(60, 20),
    "parts": nx.disjoint_union_all(
        [nx.cycle_graph(120), nx.empty_graph(20), nx.cycle_graph(120), nx.path_graph(30)]
    ),
}


@pytest.mark.parametrize("factorise", [True, False])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", LARGE)
def test_the_sparse_solver_agrees_with_the_dense_one(name, kind, factorise, monkeypatch):
    monkeypatch.setattr("datamodules.precompute.eigenpairs._DENSE_NODES", 50)
    monkeypatch.setattr("datamodules.precompute.eigensolver._MAX_ENVELOPE", 1e9 * factorise)
    found = Eigenpairs(16, kind).compute(from_nx(LARGE[name]))
    assert_are_its_eigenpairs(found["eigenvalues"][0], found["eigenvectors"], LARGE[name], kind)


@pytest.mark.parametrize("name", ["planted", "cube", "grid"])
def test_a_large_component_may_stop_at_the_loose_tolerance(name, monkeypatch):
    graph = LARGE.get(name) or nx.planted_partition_graph(4, 200, 0.06, 0.005, seed=0)
    monkeypatch.setattr("datamodules.precompute.eigenpairs._DENSE_NODES", 50)
    monkeypatch.setattr("datamodules.precompute.eigensolver._LARGE", 50)
    found = Eigenpairs(16, "normalised").compute(from_nx(graph))
    values, vectors = found["eigenvalues"][0].double(), found["eigenvectors"].double()
    if name != "planted":  # these converge in time, and keep their ties
        assert_are_its_eigenpairs(values.float(), vectors.float(), graph, "normalised")
        return
    matrix = laplacian(graph, "normalised")
    residual = (matrix @ vectors - vectors * values).norm(dim=0) / values[-1]
    assert residual[:3].max() < 1e-5 < residual.max() <= 1e-2
    assert_close(values, torch.linalg.eigvalsh(matrix)[1:17], rtol=1e-3, atol=0)
    assert_close(vectors.T @ vectors, torch.eye(16).double(), rtol=0, atol=1e-5)


def test_a_solver_that_does_not_converge_says_so(monkeypatch):
    monkeypatch.setattr("datamodules.precompute.eigenpairs._MAX_DENSE_NODES", 100)
    monkeypatch.setattr("datamodules.precompute.eigenpairs._DENSE_NODES", 50)
    monkeypatch.setattr("datamodules.precompute.eigensolver._MAX_PRODUCTS", 1)
    with pytest.raises(UsageError, match="400 nodes did not converge"):
        Eigenpairs().compute(from_nx(LARGE["path"]))


@pytest.mark.parametrize(("split_ties", "kept"), [(False, 15), (True, 16)])
def test_a_cut_inside_a_repeated_eigenvalue(split_ties, kept):
    found = Eigenpairs(16, split_ties=split_ties).compute(from_nx(nx.hypercube_graph(5)))
    assert found["eigenvalues"].count_nonzero() == kept


@given(several, st.integers(1, 9))
def test_return_probabilities_equal_pygs(graphs, steps):
    graphs = [from_nx(graph) for graph in graphs]
    both_ways = [Data(g.x, to_undirected(g.edge_index, num_nodes=len(g.x))) for g in graphs]
    expected = torch.cat([AddRandomWalkPE(steps)(graph).random_walk_pe for graph in both_ways])
    assert_close(batch_of(graphs, [ReturnProbabilities(steps)]).return_probabilities, expected)


@pytest.mark.parametrize(
    "step", [Eigenpairs(4), ReturnProbabilities(5), RandomFeatures(3)], ids=repr
)
def test_working_in_pieces_or_alone_changes_nothing(step, monkeypatch):
    graphs = [from_nx(nx.gnm_random_graph(n, n + 2, seed=n)) for n in (9, 1, 20, 9, 5, 14)]
    whole = batch_of(graphs, [step])
    monkeypatch.setattr("datamodules.precompute.components._NODES_AT_ONCE", 7)
    monkeypatch.setattr("datamodules.precompute.return_probabilities._COLUMNS", 4)
    Cache().clear()
    pieces, alone = batch_of(graphs, [step]), batch_of(graphs[2:3], [step])
    for name in step.compute(graphs[0]):
        if name == "eigenvectors":  # their signs and bases are arbitrary, their projector is not
            for batch in (whole, pieces, alone):
                own = batch.batch == (0 if batch is alone else 2)
                batch.projector = batch[name][own] @ batch[name][own].T
            assert_close([pieces.projector, alone.projector], [whole.projector] * 2)
            continue
        assert_close(pieces[name], whole[name])
        assert_close(
            alone[name], whole[name][2:3] if name in step.per_graph else whole[name][10:30]
        )


def test_random_features_estimate_the_squared_filter():
    graph = nx.karate_club_graph()
    graph = nx.Graph(graph.edges)  # without its weights
    features = RandomFeatures(4096, (1, 6)).compute(from_nx(graph))["random_features"].double()
    lazy = torch.eye(34) - laplacian(graph, "normalised") / 2
    for part, time in zip(features.chunk(2, 1), (1, 6), strict=True):
        expected = lazy.matrix_power(2 * time)
        assert (part @ part.T - expected).norm() < 0.08 * expected.norm()


@pytest.mark.parametrize("kind", [Eigenpairs, ReturnProbabilities, RandomFeatures])
def test_a_second_run_recomputes_nothing(kind, monkeypatch):
    graphs = [from_nx(nx.path_graph(n), 2) for n in (3, 4)]
    collection(graphs).precompute([kind(4)])
    monkeypatch.setattr(kind, "compute", lambda *_: 1 / 0)
    graphs[0].x += 1
    collection(graphs).precompute([kind(4)])
    for other, step in ((graphs, kind(5)), (graphs[::-1], kind(4))):
        with pytest.raises(ZeroDivisionError):
            collection(other).precompute([step])


def test_limits_are_refused_before_any_work(monkeypatch):
    with pytest.raises(UsageError, match="limit is 16 GB"):
        Eigenpairs(1024).compute(Data(num_nodes=10**7))
    monkeypatch.setattr("datamodules.precompute.return_probabilities.MAX_WORK", 100)
    with pytest.raises(UsageError, match="walk_steps 0"):
        ReturnProbabilities().compute(from_nx(nx.path_graph(20)))


def test_a_wheels_crowded_eigenvalues_are_found(monkeypatch):
    monkeypatch.setattr("datamodules.precompute.eigensolver._MAX_PRODUCTS", 500)
    values = batch_of([from_nx(nx.wheel_graph(850))], [Eigenpairs(4)]).eigenvalues[0]
    assert_close(values, 3 - 2 * torch.cos(2 * torch.pi * torch.tensor([1, 1, 2, 2]) / 849))
