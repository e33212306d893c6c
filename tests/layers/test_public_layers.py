"""`zoo.nn`, and the steps as transforms, in plain PyG."""

import copy
import re
import runpy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose

import datamodules as steps
import zoo
from datamodules import UsageError
from tests.support.easy import SMALL, Easy
from tests.support.graphs import any_graph, from_nx
from tests.support.helpers import ROOT
from zoo import nn

PREPARE = Compose([steps.Eigenpairs(4), steps.SpanningTrees(2), steps.CoveringWalks(4, 8)])
LAYERS = {
    "GSSC": (nn.GSSCConv, lambda g: (g.eigenvalues, g.eigenvectors, g.batch)),
    "FGL": (nn.ForestAggregator, lambda g: (g.tree_offset, g.tree_depth)),
    "GPM": (lambda width: nn.PatternEncoder(width, width), lambda g: (g.walk_choices,)),
    "AgentGFM": (nn.AgentPropagation, lambda g: ()),
}
few_graphs = st.lists(any_graph(), min_size=2, max_size=3)


@pytest.mark.parametrize("example", sorted((ROOT / "examples/layers").glob("*.py")), ids=str)
def test_each_example_is_short_and_beats_its_loop_without_the_layer(example, capsys):
    runpy.run_path(str(example))
    with_layer, without = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert with_layer > without + 0.04 and len(example.read_text().splitlines()) < 40


def test_the_methods_are_built_from_these_very_classes():
    spec = Easy().spec
    models = (getattr(zoo, name)(spec, **SMALL[name]) for name in (*LAYERS, "IDGL"))
    used = {type(part) for model in models for part in model.modules()}
    assert {getattr(nn, name) for name in nn.__all__} <= used


@pytest.mark.parametrize("name", LAYERS)
@settings(max_examples=6)
@given(graphs=few_graphs)
def test_a_batch_from_pygs_loader_gives_what_each_graph_does_alone(name, graphs):
    make, extras = LAYERS[name]
    layer, graphs = make(8).eval(), [PREPARE(from_nx(graph, 8)) for graph in graphs]
    batch = next(iter(DataLoader(graphs, len(graphs))))
    alone = torch.cat([layer(g.x, g.edge_index, *extras(g)) for g in graphs])
    assert_close(layer(batch.x, batch.edge_index, *extras(batch)), alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_needs_only_x_and_edges_and_can_be_reset_and_copied(name):
    graph, layer = Easy(width=8).graph, LAYERS[name][0](8).eval()
    x, first = graph.x.clone().requires_grad_(), copy.deepcopy(layer.state_dict())
    layer(x, graph.edge_index).square().sum().backward()
    torch.optim.SGD(layer.parameters(), 1.0).step()
    trained = copy.deepcopy(layer)
    layer.reset_parameters()
    moved = [key for key, value in trained.state_dict().items() if not value.equal(first[key])]
    assert x.grad.any() and moved
    assert all(not layer.state_dict()[key].equal(trained.state_dict()[key]) for key in moved)


@pytest.mark.parametrize("similarity", ["cosine", "rbf", "attention"])
def test_the_learners_edges_are_the_strongest_of_its_whole_graph(similarity):
    learner, x = nn.GraphLearner(5, 2, similarity, top=3, threshold=0.05), torch.randn(20, 5)
    batch = torch.arange(20) // 10
    (source, target), weight = learner(x, batch)
    whole = learner(x, whole=True).rows(None) * (batch[:, None] == batch)
    assert_close(weight, whole[target, source])
    assert_close(weight.sum(), whole.topk(3).values.sum())
    gradients = (
        torch.autograd.grad(w.sum(), learner.weight) for w in (weight, whole[target, source])
    )
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_mistakes_are_named():
    batch = Batch.from_data_list(
        [PREPARE(Data(torch.ones(3, 8), torch.tensor([[0, 1], [1, 0]])))] * 2
    )
    with pytest.raises(UsageError, match="Give their batch"):
        nn.GSSCConv(8)(batch.x, batch.edge_index, batch.eigenvalues, batch.eigenvectors)
    with pytest.raises(UsageError, match="largest scale is 9"):
        nn.PatternEncoder(8, scales=[9])(batch.x, batch.edge_index, batch.walk_choices)


@pytest.mark.parametrize(
    "step",
    [
        *(steps.Eigenpairs(3), steps.ReturnProbabilities(4), steps.RandomFeatures(2)),
        *(steps.Walks(3, 2), steps.GraphWalks(3, 2), steps.CoveringGraphWalks(3, 2)),
        *(steps.SpanningTrees(2), steps.KNNGraph(2), steps.Context((0,)), steps.SVDFeatures(2)),
    ],
    ids=lambda step: type(step).__name__,
)
@settings(max_examples=5)
@given(graphs=few_graphs)
def test_every_step_is_a_transform_that_batches(step, graphs):
    graphs = [from_nx(graph, 3) for graph in graphs]
    before = [set(graph.keys()) for graph in graphs]
    batch = next(iter(DataLoader([step(graph) for graph in graphs], 3)))
    assert [set(graph.keys()) for graph in graphs] == before
    for graph, own in zip(graphs, step(Batch.from_data_list(graphs)).to_data_list(), strict=True):
        for name, expected in step.compute_on(graph).items():
            assert name in step.shared or own[name].equal(expected.to(own[name].dtype))
    for name in set(batch.keys()) - before[0] - {"batch", "ptr"}:
        assert len(batch[name]) == (len(graphs) if name in step.per_graph else len(batch.x))
    if isinstance(step, steps.Walks):
        nodes, _ = step.decode(batch, torch.arange(len(batch.walk_choices)))
        assert (batch.batch[nodes] == batch.batch[nodes[..., :1]]).all()


def test_descriptors_follow_the_smiles_and_not_pygs_own_codes():
    from torch_geometric.utils import from_smiles

    weight = steps.Descriptors()(from_smiles("CCO")).descriptors
    assert weight[0, steps.Descriptors.names.index("MolWt")] == pytest.approx(46.07, abs=0.01)
