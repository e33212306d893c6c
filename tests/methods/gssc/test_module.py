"""GSSC as a whole model."""

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_adj

from callbacks import SpectrumLogger, SpectrumTrace
from datamodules import Eigenpairs, InMemory, UsageError
from tests.support.graphs import any_graph, batch_of, collection, from_nx
from tests.support.helpers import WINE, blobs, read_rows, result
from zoo import GSSC
from zoo.layers.messages import Edges
from zoo.methods.gssc.filters import Polynomials
from zoo.methods.gssc.local import GINE

OPTIONS = {
    "default": {},
    "gatedgcn": {
        "local": "gatedgcn",
        "gain": "per_channel",
        "gate": True,
        "laplacian": "normalised",
    },
    "pna": {"local": "pna", "layout": "simple", "jumping_knowledge": True, "head": "normalised"},
    "selection": {"selection": True, "self_term": "tied"},
    "gine_mean": {"local": "gine_mean"},
    "polynomial": {"phi": "polynomial", "laplacian": "normalised", "head": "wide"},
    "adjacency": {"phi": "polynomial", "laplacian": "adjacency", "edge_kernel": True},
    "adjacency with a network": {"laplacian": "adjacency", "edge_kernel": True, "local": "pna"},
    "local only": {"global_branch": False},
    "lappe": {"eigen_channels": 2},
    "random": {"random_features": 4},
}
EQUIVARIANT = [name for name in OPTIONS if name not in ("lappe", "random")]


def make(graphs, **options):
    other = graphs[0].clone().update({"y": graphs[0].y + 1})  # one graph leaves nothing to learn
    spec = collection([*graphs, other]).spec
    return GSSC(spec, hidden_channels=16, num_layers=2, **options).eval()


def embed(model, graphs):
    return model(batch_of(graphs, model.precompute_steps())).embeddings


def relabelled(graph):
    order = torch.randperm(graph.num_nodes)
    return Data(graph.x[order], order.argsort()[graph.edge_index], y=graph.y), order


@pytest.mark.parametrize("name", EQUIVARIANT)
@given(any_graph())
def test_relabelling_the_nodes_permutes_the_output(name, graph):
    graph = from_nx(graph, 3)
    model, (other, order) = make([graph], eigenpairs=4, **OPTIONS[name]), relabelled(graph)
    assert_close(embed(model, [other]), embed(model, [graph])[order], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("split_ties", [False, True])
def test_the_five_cube_is_equivariant_only_if_ties_stay_whole(split_ties):
    graph = from_nx(nx.hypercube_graph(5), 3)
    model, (other, order) = make([graph], split_ties=split_ties), relabelled(graph)
    error = (embed(model, [other]) - embed(model, [graph])[order]).abs().max()
    assert error > 1e-3 if split_ties else error < 1e-5


@pytest.mark.parametrize("name", [*EQUIVARIANT, "random"])
@given(st.lists(any_graph(), min_size=2, max_size=4))
def test_a_graph_gives_the_same_alone_and_in_a_batch(name, graphs):
    graphs = [from_nx(graph, 3) for graph in graphs]
    model = make(graphs, **OPTIONS[name])
    alone = torch.cat([embed(model, [graph]) for graph in graphs])
    assert_close(embed(model, graphs), alone, atol=1e-4, rtol=1e-4)


AWKWARD = {
    "one node": nx.empty_graph(1),
    "no edges": nx.empty_graph(5),
    "isolated nodes": nx.disjoint_union(nx.path_graph(3), nx.empty_graph(2)),
    "one edge": nx.path_graph(2),
    "many components": nx.disjoint_union_all([nx.path_graph(2 + i % 3) for i in range(30)]),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_awkward_graphs_give_finite_outputs_and_gradients(name):
    graphs = [from_nx(graph, 3) for graph in AWKWARD.values()]
    model = make(graphs, **OPTIONS[name]).train()
    for chosen in [*([graph] for graph in graphs), graphs]:
        model.zero_grad()
        logits = model(batch_of(chosen, model.precompute_steps())).logits
        logits.sum().backward()
        assert logits.isfinite().all()
        assert all(p.grad.isfinite().all() for p in model.parameters())
    assert all(buffer.isfinite().all() for buffer in model.buffers())


def shrikhande():
    steps = [(0, 1), (1, 0), (1, 1)]
    cells = [(i, j) for i in range(4) for j in range(4)]
    return nx.Graph(((i, j), ((i + a) % 4, (j + b) % 4)) for i, j in cells for a, b in steps)


def test_it_is_stronger_than_1_wl_and_no_stronger_than_3_wl():
    def gap(first, second, **options):
        graphs = [from_nx(first), from_nx(second)]
        one, other = embed(make(graphs, walk_steps=0, **options), graphs).chunk(2)
        return (one.mean(0) - other.mean(0)).abs().max()

    rings = nx.cycle_graph(6), nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(3))
    rook = nx.cartesian_product(nx.complete_graph(4), nx.complete_graph(4))
    assert gap(*rings) > 1e-3 and gap(*rings, global_branch=False) < 1e-6
    assert gap(rook, shrikhande()) < 1e-5


@given(st.lists(any_graph(), min_size=1, max_size=3))
def test_polynomials_of_the_adjacency_matrix_count_walks_at_nodes_and_along_edges(graphs):
    given = [from_nx(graph) for graph in graphs]
    network = make(given, **OPTIONS["adjacency"], eigenpairs=12, walk_steps=0).network
    batch = batch_of(given, [Eigenpairs(12, "adjacency")])
    network.phi.radius.fill_(12)
    cube = torch.tensor([0, 3, 0, 1, 0, 0, 0, 0]) * 12**3 / 4  # 4 t³ = 3 T₁ + T₃
    network.edge_kernel.weight.data = cube.expand(16, -1) / 4
    _, spectrum = network.prepare(batch)
    walks = to_dense_adj(batch.edge_index, max_num_nodes=len(batch.x))[0].matrix_power(3)
    at_nodes = (batch.eigenvectors.square() * (spectrum.phi @ cube)[batch.batch]).sum(1)
    along = network._embed_edges(batch, spectrum) - network.edges(batch)
    assert_close(at_nodes, walks.diag(), atol=0.01, rtol=0)
    assert_close(along[:, 0], walks[tuple(batch.edge_index)], atol=0.01, rtol=0)


def test_the_polynomials_keep_the_range_of_the_first_training_batch():
    phi = Polynomials(3, "combinatorial")
    phi(torch.tensor([[1.0, 10.0]]))
    found = phi(torch.tensor([[11 / 4, 99.0, 0.0]]))
    assert_close(found, torch.tensor([[[1.0, 0, -1], [1, 1, 1], [0, 0, 0]]]), atol=1e-5, rtol=0)


def test_the_gate_starts_as_the_plain_block():
    graphs = [from_nx(nx.path_graph(6), 3)]
    plain, gated = make(graphs), make(graphs, gate=True)
    gated.load_state_dict(plain.state_dict(), strict=False)
    assert_close(embed(gated, graphs), embed(plain, graphs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"selection": True, "gain": "shared"}, "selection needs"),
        ({"global_branch": False, "gate": True}, "gate needs"),
        ({"random_features": 8, "eigenpairs": 8}, "no eigenvectors"),
        ({"random_features": 8, "phi": "polynomial"}, "no eigenvectors"),
        ({"laplacian": "adjacency", "eigen_channels": 2}, "needs a Laplacian"),
        ({"walk_channels": 64}, "leave none"),
        ({"walk_steps": 0, "walk_channels": 4}, "needs walk_steps"),
        ({"eigenpairs": 0}, "at least 1 and at most 1,024"),
        ({"local": "gin"}, "Did you mean 'gine'"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(UsageError, match=message):
        GSSC(collection([from_nx(nx.path_graph(n)) for n in (3, 4)]).spec, **options)


@pytest.mark.parametrize(
    ("many", "options", "expected"),
    [
        (True, {}, ("combinatorial", 20, 28, 32, "shared", "batch")),
        (False, {}, ("normalised", 0, None, 32, "shared", "batch")),
        (False, {"selection": True}, ("normalised", 0, None, 64, "per_channel", "batch")),
        (True, {"layout": "simple", "random_features": 2}, (None, 20, 28, 32, "shared", "layer")),
    ],
)
def test_the_defaults_follow_the_data_and_the_other_options(many, options, expected):
    chosen = GSSC(
        InMemory([blobs(9)] * 10 if many else blobs()).spec, preset="classic", **options
    ).options
    names = "laplacian", "walk_steps", "walk_channels", "phi_channels", "gain", "norm"
    assert tuple(getattr(chosen, name) for name in names) == expected


@pytest.mark.parametrize("rows", [1, 3])
def test_gine_mean_averages_the_messages_and_gives_a_lone_node_none(rows):
    layer, x, e = GINE(4, mean=True), torch.randn(4, 4), torch.randn(rows, 4)
    edges = Edges(torch.tensor([[1, 2, 0], [0, 0, 1]]), 4)
    sent = (x[[1, 2, 0]] + e).relu()
    heard = torch.stack([sent[:2].mean(0), sent[2], *torch.zeros(2, 4)])
    assert_close(layer(x, e, edges)[0], layer.mlp(x + heard))


def test_random_features_need_no_eigenvectors():
    steps = GSSC(InMemory(blobs()).spec, random_features=8).precompute_steps()
    assert [type(step).__name__ for step in steps] == ["Context", "RandomFeatures"]


def test_the_trace_holds_the_gains_and_shares_that_the_layers_apply():
    graphs = [from_nx(nx.path_graph(7), 3)]
    model = make(graphs, self_term="none", degree_scaling=False, output_map=False)
    batch = batch_of(graphs, model.precompute_steps())
    trace, conv = model.trace(SpectrumTrace, batch), model.network.blocks[1].conv
    assert_close(trace.eigenvalues, batch.eigenvalues[0, :6])
    mode = batch.eigenvectors[:, 2:3] * torch.randn(16)
    assert_close(conv(mode, model.network.prepare(batch)[1]), trace.gain[1, 2] * conv.value(mode))
    spread = {}
    for name in ("local", "conv"):
        getattr(model.network.blocks[0], name).register_forward_hook(
            lambda _, given, h, name=name: spread.update(
                {name: float((h[0] if name == "local" else h).detach().var(0).sum().sqrt())}
            )
        )
    model(batch)
    share = spread["conv"] / sum(spread.values())
    torch.nn.init.zeros_(conv.value.weight)
    assert model.trace(SpectrumTrace, batch).global_share == pytest.approx([share, 0], abs=1e-6)
    assert trace.self_gain is None


@pytest.mark.parametrize("name", OPTIONS)
def test_the_logger_reports_on_every_variant_with_a_global_branch(name):
    graphs = [from_nx(nx.path_graph(7), 3), from_nx(nx.empty_graph(1), 3)]
    model = make(graphs, **OPTIONS[name])
    for chosen in (graphs, graphs[1:]):
        batch = batch_of(chosen, model.precompute_steps())
        report = SpectrumLogger().report(model, {"train": batch})
        assert (report is None) == (name == "local only")
        if report is not None:
            shares = model.trace(SpectrumTrace, batch).global_share
            assert report.numbers["spectrum/global_share"] == pytest.approx(sum(shares) / 2)
            assert (shares == [0, 0]) == (len(chosen) == 1)  # a lone node has no spread


@pytest.mark.draws
def test_the_logger_writes_to_the_run_folder_and_changes_no_score(cli, tmp_path):
    line = f"fit --model GSSC --model.dropout 0.2 {WINE} --trainer.max_epochs 3"
    cli(line, "--run_dir=on", "--diagnostics=1")
    cli(line, "--run_dir=off", "--diagnostics=0")
    assert result("on")["scores"] == result("off")["scores"]
    assert all(row["spectrum/global_share_3"] for row in read_rows("on/metrics.csv"))
    assert (tmp_path / "on/figures/spectrum_gains.png").exists()
