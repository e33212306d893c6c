"""The encoder: its fast paths against the per-edge form, and the invariants of its equations."""

from dataclasses import replace
from functools import partial

import networkx as nx
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close
from torch_geometric.utils import to_undirected

from tests.support.graphs import any_graph, from_nx
from zoo.layers.edgewise import edge_dots, edge_sums
from zoo.layers.sparse import Pattern
from zoo.methods.agentgfm import propagation, reference
from zoo.methods.agentgfm.network import Encoder
from zoo.methods.agentgfm.options import AgentGFMOptions
from zoo.methods.agentgfm.propagation import AgentPropagation, sources_by_target

WIDTH = 8
VARIANTS = ("full", "no_reception", "no_channel_selection", "no_halting", "no_feedback")
STAND_INS = [{"variant": v} for v in (*VARIANTS, "no_errors", "carrier_output", "blind_halting")]
STAND_INS += [{"fixed_channel": 0.0}, {"fixed_trust": 0.5}, {"fixed_depth": 2}, {"coin_depth": 2.5}]
STAND_INS += [{"budget_gain": 0.3, "min_budget": 0.2, "smooth_bias": 1, "channel_temperature": 2}]
FIRST = torch.tensor([0])
SMALL = {"hidden_channels": WIDTH, "key_channels": 4, "dropout": 0.0}


def one_layer(width=WIDTH, **settings):
    return AgentPropagation(**SMALL | {"hidden_channels": width} | settings)


def classic(features, **settings):
    asked = AgentGFMOptions(**SMALL | {"preset": "classic", "svd_channels": features} | settings)
    return Encoder(replace(asked, **asked.from_preset({"has_edges": True})), features)


def per_edge(network):
    for layer in network.rounds:
        layer.act = partial(reference.act, layer)
    return network


def encoder(seed=0, **settings):
    """Weights far from their start, under which nodes halt at many different steps."""
    torch.manual_seed(seed)
    network = classic(3, **settings).double()
    for parameter in network.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    for layer in network.rounds:
        layer.halter.first.weight.data[:, 3 * WIDTH] *= 10  # the gain's column
        layer.halter.register_forward_hook(lambda _, given, logit: (20 * logit).sin() - 0.3)
    return network


def inputs(graph, directed=False):
    data = from_nx(graph, 3)
    edges = data.edge_index if directed else to_undirected(data.edge_index, num_nodes=len(graph))
    return data.x.double(), sources_by_target(edges, len(graph))


def coins():
    return torch.Generator().manual_seed(0)


class Constant(nn.Module):
    def __init__(self, value):
        super().__init__()
        self.value = value

    def forward(self, first, *_):
        return self.value.expand(len(first), -1)


def one_round(graph, h, edit=None, **settings):
    torch.manual_seed(0)
    layer, (_, pattern) = one_layer(h.size(1), **settings).double(), inputs(graph)
    if edit:
        edit(layer)
    zeros = h.new_zeros(len(h))
    return layer.act(h, zeros, pattern, layer.planned_depths(h, coins()), False)


@given(any_graph())
def test_the_edge_products_equal_dense_ones(graph):
    (rows, pattern), size = inputs(graph, directed=True), len(graph)
    columns, weight = torch.randn(size, 3).double(), torch.randn(len(pattern.col)).double()
    leaves = [t.requires_grad_() for t in (rows, columns, weight)]
    dense = rows.new_zeros(size, size).index_put((pattern.row, pattern.col), weight)
    for fast, plain in (
        (edge_dots(pattern, rows, columns), (rows @ columns.T)[pattern.row, pattern.col]),
        (edge_sums(pattern, weight, columns), dense @ columns),
    ):
        probe = torch.randn_like(plain)
        assert_close(fast, plain)
        grads = (
            torch.autograd.grad(y, leaves, probe, materialize_grads=True) for y in (fast, plain)
        )
        assert_close(*grads)


@given(any_graph(), st.sampled_from(STAND_INS), st.booleans(), st.integers(0, 99))
def test_sparse_products_equal_per_edge_messages(graph, settings, directed, seed):
    data, sides = inputs(graph, directed), []
    for network in (encoder(seed, **settings), per_edge(encoder(seed, **settings))):
        out = network(*data, FIRST, coins())
        total = sum(out.losses.values()) + out.h.sin().sum()
        weights = list(network.parameters())
        sides.append(
            (out.h, out.losses, torch.autograd.grad(total, weights, materialize_grads=True))
        )
    assert_close(*sides)


@pytest.mark.parametrize("settings", STAND_INS, ids=str)
def test_skipping_halted_nodes_is_exact_and_each_stand_in_matters(settings):
    network, data = encoder(3, **settings), inputs(nx.gnp_random_graph(40, 0.08, seed=1))
    with torch.no_grad():
        fast = network(*data, coins=coins(), record=True)
        assert torch.equal(fast.h, encoder(3)(*data).h) == (settings == {"variant": "full"})
        plain = per_edge(network)(*data, coins=coins(), record=True)
    assert_close(fast.h, plain.h)
    for ours, theirs in zip(fast.rounds, plain.rounds, strict=True):
        for name in ("depth", "budget", "carrier"):
            assert_close(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize("settings", [{}, {"coin_depth": 2.5}, {"variant": "no_feedback"}], ids=str)
def test_inference_in_blocks_equals_the_per_edge_form(settings, monkeypatch):
    network, data = encoder(3, **settings), inputs(nx.gnp_random_graph(40, 0.08, seed=1))
    with torch.no_grad():
        whole = network(*data, coins=coins(), record=True)
        for name in ("NODES_AT_ONCE", "EDGES_AT_ONCE"):
            monkeypatch.setattr(propagation, name, 7)
        blocks = network(*data, coins=coins(), record=True)
    assert_close(blocks.h, per_edge(network)(*data, coins=coins()).h)
    for ours, theirs in zip(blocks.rounds, whole.rounds, strict=True):
        assert len(ours.channel) > len(theirs.channel)
        for name in ("channel", "trust"):
            assert_close(torch.cat(getattr(ours, name)), torch.cat(getattr(theirs, name)))


def test_halted_nodes_enter_no_node_network_and_the_loop_ends():
    network, data, rows = encoder(3), inputs(nx.gnp_random_graph(40, 0.08, seed=1)), []
    for layer in network.rounds:
        layer.updater.register_forward_hook(lambda _, given, out: rows.append(len(out)))
    with torch.no_grad():
        depths = torch.cat([acted.depth for acted in network(*data, record=True).rounds])
        assert sum(rows) == depths.sum() and len(depths.unique()) == 5
        rows.clear()
        for layer in network.rounds:
            layer.halter = Constant(torch.tensor([9.0]))
        network(*data)
    assert rows == [40, 40]


@pytest.mark.parametrize(("logit", "depth", "activity"), [(9.0, 1, 0), (-9.0, 5, 1)])
def test_the_activity_loss_at_its_extremes(logit, depth, activity):
    def edit(layer):
        layer.halter = Constant(torch.tensor([logit]))

    acted = one_round(nx.wheel_graph(6), torch.randn(6, WIDTH).double(), edit=edit)
    gamma, strength, active = torch.stack(acted.costs).mean(0)
    assert active == activity and (acted.depth == depth).all() and 0 <= strength <= gamma <= 1
    assert_close(acted.carrier.norm(dim=1), torch.ones(6).double())


def test_the_stop_is_exactly_0_or_1_with_the_gradient_of_kappa():
    layer, logit = one_layer(), torch.linspace(-3, 3, 50).requires_grad_()
    layer.halter = Constant(logit[:, None])
    stops = layer.stops(*torch.randn(3, 50, WIDTH), torch.ones(50), 0)
    kappa = logit.sigmoid()
    assert torch.equal(stops, (kappa >= 0.55).float())
    assert_close(torch.autograd.grad(stops.sum(), logit)[0], kappa * (1 - kappa))


def test_halting_keeps_that_steps_message_and_then_freezes_the_node():
    h, graph = torch.randn(9, WIDTH).double(), nx.cycle_graph(9)

    def same_start(layer):  # the step embedding's size moves the random stream
        torch.manual_seed(1)
        for name, parameter in layer.named_parameters():
            if name != "step_embedding":
                nn.init.normal_(parameter, std=0.3)

    halted, short = (one_round(graph, h, edit=same_start, fixed_depth=2, steps=t) for t in (5, 2))
    for name in ("heard", "carrier", "budget"):
        assert_close(getattr(halted, name), getattr(short, name))


def test_the_message_by_hand():
    # Node 0 holds 1, and its neighbours 2, 4 and 9: low = 5 and high = −4. Leaves hear only it.
    def edit(layer):
        nn.init.zeros_(layer.keys.weight)
        layer.reception = Constant(torch.tensor([0.6]).double().logit())

    h = torch.tensor([[1.0], [2], [4], [9]]).double()
    acted = one_round(nx.star_graph(3), h, edit=edit, steps=1, fixed_channel=0.4)
    assert acted.heard[1:, 0].tolist() == pytest.approx([0.6 * (0.4 * 5 - 0.18 * 4)] * 3)
    assert acted.budget.tolist() == pytest.approx([1, 0.6, 0.6, 0.6])


def test_one_step_reaches_two_hops():
    h = torch.randn(6, WIDTH).double().requires_grad_()
    heard = one_round(nx.path_graph(6), h, steps=1).heard[0].sum()
    assert torch.autograd.grad(heard, h)[0].any(1).tolist() == [True] * 3 + [False] * 3


def test_observe_and_correct_by_hand():
    layer, h = one_layer(4), torch.zeros(1, 4)
    predicted, trust = torch.tensor([[0.5, 0.1, 0.4, 0]]), torch.tensor([[0.25, 0.5, 0.9, 0.5]])
    layer.predictor, layer.truster = Constant(predicted), Constant(trust.logit())
    layer.output_norm, heard = nn.Identity(), torch.tensor([[3.0, 0, 1, 4]], requires_grad=True)
    observed = torch.tensor([[0.6325, 0, 0, 1.2649]])
    mixed, error, _, loss = layer.correct(h, heard, h)
    assert_close(mixed, trust * observed + (1 - trust) * predicted, atol=1e-4, rtol=0)
    assert_close(error, (observed - predicted).abs().mean(1), atol=1e-4, rtol=0)
    assert float(loss) == pytest.approx(1 - float(F.cosine_similarity(observed, predicted)), 1e-4)
    assert not (loss.requires_grad or error.requires_grad)  # neither may train the observation


def test_the_gain_and_the_reconstruction_by_hand():
    layer = one_layer(2)
    layer.gainer = nn.Identity()
    before, after = torch.tensor([[0.1, -0.3]]), torch.tensor([[0.35, 0.35]])
    assert float(layer.gain(before, torch.zeros(1, 2), after)) == pytest.approx(-0.15)
    network = classic(4, rounds=1)
    network.decoder = Constant(torch.tensor([1.5, 0, 0, 1.25]))
    x = torch.tensor([[2.0, -1, 0, 1], [9, 9, 9, 9]])
    assert network(x, inputs(nx.path_graph(2))[1], FIRST).losses["reconstruction"] == 1.75


@given(any_graph(), any_graph(), st.integers(0, 99))
def test_nodes_may_be_renumbered_and_graphs_joined(graph, other, seed):
    network, size = encoder(seed), len(graph)
    x, joined = inputs(nx.disjoint_union(graph, other))
    name = torch.randperm(len(x))
    renamed = sources_by_target(name[torch.stack([joined.col, joined.row])], len(x))
    with torch.no_grad():
        together = network(x[name.argsort()], renamed).h[name]
        assert_close(together[:size], network(x[:size], inputs(graph)[1]).h)


def test_a_masked_nodes_features_do_not_reach_the_output():
    network, (x, graph) = encoder(), inputs(nx.wheel_graph(7))
    assert torch.equal(*(network(v, graph, FIRST).h for v in (x, x.index_fill(0, FIRST, 5))))


@pytest.mark.parametrize("share", [0.05, 1.0])
def test_the_input_layer_by_hand_on_sparse_and_dense_features(share):
    network = classic(40, svd_channels=0, input_norm="layer").double()
    x = (torch.randn(30, 40) * (torch.rand(30, 40) < share)).double()
    z = network.input(x)
    plain = ((z - z.mean(1, True)) / (z.var(1, False, True) + 1e-5).sqrt()).relu()
    assert_close(fast := network.embed(x), plain)
    probe, weights = torch.randn_like(plain), list(network.input.parameters())
    assert_close(*(torch.autograd.grad(h, weights, probe) for h in (fast, plain)))


def test_input_dropout_hides_features_in_training_only():
    network = classic(WIDTH, svd_channels=0, input_dropout=0.25)
    nn.init.eye_(network.input.weight), nn.init.zeros_(network.input.bias)
    x = torch.ones(1000, WIDTH)
    assert float((network.embed(x) == 0).float().mean()) == pytest.approx(0.25, abs=0.02)
    assert network.eval().embed(x).all()


def test_an_empty_mask_gives_every_loss_but_the_reconstruction():
    network, (x, graph) = encoder(), inputs(nx.wheel_graph(7))
    found = network(x, graph, FIRST[:0])
    assert list(found.losses) == ["prediction", "reception", "strength", "activity"]
    assert torch.equal(found.h, network(x, graph).h)


def test_the_rounds_share_no_weights_and_every_weight_learns():
    network = encoder()
    first, second = ({id(p) for p in layer.parameters()} for layer in network.rounds)
    sum(network(*inputs(nx.wheel_graph(30)), FIRST).losses.values()).backward()
    assert not first & second and all(p.grad.any() for p in network.parameters())


@pytest.mark.parametrize("mean", [1, 2.2, 5])
def test_coin_flips_have_the_mean_depth_asked_for(mean):
    layer = one_layer(coin_depth=mean)
    depths = layer.planned_depths(torch.empty(20_000), coins()).clamp_max(5)
    assert float(depths.float().mean()) == pytest.approx(mean, abs=0.03)


def test_the_gpus_path_skips_halted_nodes_in_large_blocks(device, monkeypatch):
    x, graph = inputs(nx.gnp_random_graph(600, 0.005, seed=1))
    there = Pattern(graph.ptr.to(device), graph.col.to(device), len(x))
    monkeypatch.setattr(propagation, "NODES_AT_ONCE", 1)
    with torch.no_grad():
        fast = encoder(3).to(device)(x.to(device), there).h.cpu()
        monkeypatch.setattr(propagation, "NODES_AT_ONCE", len(x))
        assert_close(fast, per_edge(encoder(3))(x, graph).h)
