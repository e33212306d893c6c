"""GPM's network: the fast path against the reference, and its invariants."""

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from callbacks import PatternTrace
from datamodules import InMemory, UsageError
from tests.support.graphs import any_graph, batch_of, collection, from_nx, rings_and_trees
from tests.support.helpers import FILES, blobs, read_rows, trainer, write_files, write_rows
from tests.support.molecules import COMMON
from zoo import GPM
from zoo.methods.gpm import reference
from zoo.methods.gpm.walks import DrawnWalks, distinct_rows, first_visits

SMALL = {"preset": "classic", "hidden_channels": 8, "eval_patterns": 12, "dropout": 0.0}
OPTIONS = st.fixed_dictionaries(
    {
        "semantic": st.sampled_from(["transformer", "transformer", "gru", "mean"]),
        "anonymous": st.sampled_from(["gru", "mean"]),
        "scale_mode": st.sampled_from(["truncate", "mask"]),
        "layout": st.sampled_from(["release", "paper"]),
        "read_out": st.sampled_from(["mean", "class_token", "start_node"]),
        "encoding": st.sampled_from(["none", "rwse", "laplacian"]),
        "mix": st.sampled_from(["sum", "convex"]),
        "mix_weight": st.sampled_from([0.0, 0.3, 1.0]),
        "scales": st.sampled_from([[2, 4, 6, 8], [3], [1, 2, 5, 7, 20]]),
        "num_layers": st.integers(1, 2),
        "end_product": st.booleans(),
        "sampling": st.sampled_from(["covering", "independent"]),
    }
)


def build(graphs, **options):
    """Return a model in evaluation mode and double precision, a batch, and the batch's walks."""
    model = GPM(collection(graphs).spec, **SMALL | {"semantic_dropout": 0.0} | options)
    batch = model.double().eval().cast_batch(batch_of(graphs, model.precompute_steps()))
    return model, batch, model._walks(batch, batch.target_index)


def changed(walks, change):
    return DrawnWalks(*(None if part is None else change(part) for part in walks))


def assert_twins(network, batch, walks, **tolerance):
    fast, plain = network.embed(batch, walks), reference.embed(network, batch, walks)
    assert_close(fast, plain, **tolerance)
    direction, parameters = torch.randn_like(fast), list(network.parameters())
    assert_close(
        *(
            torch.autograd.grad(z, parameters, direction, materialize_grads=True)
            for z in (fast, plain)
        ),
        **tolerance,
    )


@given(st.lists(any_graph(7), min_size=1, max_size=3), OPTIONS, st.booleans(), st.booleans())
def test_the_fast_path_equals_the_reference(graphs, options, edge_features, training):
    graphs = [from_nx(graph, 3) for graph in [*graphs, nx.complete_graph(4)]]
    for graph in graphs * edge_features:
        graph.edge_attr = torch.randn(graph.num_edges, 2)
    model, batch, walks = build(graphs, **options)
    assert_twins(model.network.train(training), batch, walks)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("scale_mode", ["truncate", "mask"])
def test_so_it_does_on_sparse_features_and_in_small_chunks(scale_mode, training, monkeypatch):
    for module in ("encoders", "transformer"):
        monkeypatch.setattr(f"zoo.methods.gpm.{module}._ENTRIES_AT_ONCE", 200)
    graph = blobs(width=40)
    graph.x *= torch.rand_like(graph.x) < 0.1
    data = InMemory(graph)
    model = GPM(data.spec, **SMALL, semantic_dropout=0.0, scale_mode=scale_mode).double()
    batch = model.cast_batch(data.precompute(model.precompute_steps()))
    assert_twins(model.network.train(training), batch, model._walks(batch, torch.arange(9)))


@pytest.mark.parametrize("training", [False, True])
def test_so_it_does_through_onednn_and_with_a_standardised_encoding(training, monkeypatch):
    monkeypatch.setattr("zoo.layers.linear._LEAST_WORK", 1)
    model, batch, _ = build(rings_and_trees(3), encoding_norm=True)
    network, batch = model.float().network.train(training), model.cast_batch(batch)
    assert_twins(network, batch, model._walks(batch, batch.target_index), atol=1e-4, rtol=1e-4)


def test_a_block_is_torchs_transformer_layer():
    block = build(rings_and_trees(2))[0].network.transformer.blocks[0]
    stock = nn.TransformerEncoderLayer(8, 4, 32, 0.0, batch_first=True).double()
    stock.linear1, stock.linear2 = block.feed_forward.first, block.feed_forward.second
    stock.self_attn.out_proj = block.output
    maps = (block.query, block.key, block.value)
    stock.self_attn.in_proj_weight.data = torch.cat([linear.weight for linear in maps])
    stock.self_attn.in_proj_bias.data = torch.cat([maps[0].bias, torch.randn(8), maps[2].bias])
    x = torch.randn(3, 5, 8).double()
    assert_close(block(x), stock(x))


@given(st.integers(1, 30), st.integers(1, 12), st.sampled_from([2, 5, 2**40]))
def test_distinct_rows_and_first_visits(count, length, bound):
    rows = torch.randint(3, (count, length)) * (bound // 3)
    found, inverse = distinct_rows(rows, bound)
    assert_close((found, inverse), rows.unique(dim=0, return_inverse=True))
    assert first_visits(rows).tolist() == [[*map(row.index, row)] for row in rows.tolist()]


def test_anonymous_paths_number_bell_and_ignore_names():
    walks = torch.cartesian_prod(*[torch.arange(6)] * 6)
    moving = walks[(walks.diff() != 0).all(1)]
    assert [len(distinct_rows(first_visits(w), 6)[0]) for w in (moving, walks)] == [52, 203]
    assert torch.equal(first_visits(torch.randperm(6)[walks]), first_visits(walks))


@given(OPTIONS)
def test_an_embedding_depends_on_its_own_patterns_alone(options):
    model, batch, walks = build(rings_and_trees(4), **options | {"scales": [2, 4, 6, 8]})
    network = model.network
    expected = network.embed(batch, walks)
    with torch.no_grad():
        assert_close(network.embed(batch, changed(walks, lambda t: t[2:3])), expected[2:3])
    within_scales = torch.arange(12).view(4, 3).flip(1).flatten()
    assert_close(network.embed(batch, changed(walks, lambda t: t[:, within_scales])), expected)
    if options["read_out"] == "mean":
        twice = changed(walks, lambda t: t.repeat_interleave(2, 1))
        total = 1 if twice.shares is None else 2
        assert_close(network.embed(batch, twice) / total, expected)


@pytest.mark.parametrize("scale_mode", ["truncate", "mask"])
def test_only_truncation_hides_what_follows_the_cut(scale_mode):
    model, batch, walks = build(rings_and_trees(4, edge_features=False), scale_mode=scale_mode)
    before = model.network.embed(batch, walks)
    walks.nodes[:, :3, 3:] = 0
    assert torch.allclose(model.network.embed(batch, walks), before) == (scale_mode == "truncate")


@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_only_the_anonymous_path_tells_two_triangles_from_a_hexagon(weight):
    triangles = nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(3))
    graphs = [from_nx(triangles), from_nx(nx.cycle_graph(6))]
    model, batch, walks = build(graphs, encoding="none", mix_weight=weight, eval_patterns=128)
    z = model.network.embed(batch, walks)
    assert ((z[0] - z[1]).abs().max() > 1e-3) == bool(weight) != torch.allclose(*z)
    nn.init.normal_(model.network.anonymous.output.weight)
    assert torch.equal(model.network.embed(batch, walks), z) != bool(weight)


def test_an_edgeless_graph_keeps_its_features():
    graphs = [from_nx(nx.empty_graph(size), 3) for size in (1, 1, 4)]
    model, batch, _ = build(graphs)
    z = model(batch).embeddings
    assert z.isfinite().all() and not torch.allclose(z[0], z[1])
    data = collection(graphs)
    trainer(max_epochs=2, limit_val_batches=0).fit(GPM(data.spec, **SMALL), data)


@pytest.mark.parametrize("read_out", ["mean", "class_token", "start_node"])
def test_the_trace_merges_repeats_and_numbers_nodes_within_their_graph(read_out):
    graphs = [from_nx(nx.cycle_graph(5)), from_nx(nx.path_graph(2))]
    model, batch, _ = build(graphs, read_out=read_out, scales=[1, 3], eval_patterns=40)
    trace = model.trace(PatternTrace, batch)
    assert_close(trace.attention.sum(1), torch.ones(2))
    top = trace.top(1)
    assert {pattern.nodes for pattern in top} == {(0, 1), (1, 0), (0, 1, 0, 1), (1, 0, 1, 0)}
    assert {pattern.anonymous for pattern in top} == {(0, 1), (0, 1, 0, 1)}
    assert sum(p.repeats for p in top) == 40 and sum(p.attention for p in top) == pytest.approx(1)
    assert top[0].attention >= top[1].attention and trace.top(1, 1) == top[:1]


@pytest.mark.parametrize(
    ("data", "encoding", "smoothing"),
    [
        (lambda: InMemory(blobs()), ("none", None), 0.05),
        (lambda: InMemory(blobs(), task="link"), ("none", None), 0),
        (lambda: collection(rings_and_trees(4)), ("rwse", 8), 0.05),
    ],
)
def test_the_defaults_follow_the_data(data, encoding, smoothing):
    chosen = GPM(data().spec, preset="classic").options
    assert (chosen.encoding, chosen.encoding_size) == encoding
    assert (chosen.label_smoothing, chosen.scales) == (smoothing, [2, 4, 6, 8])


def test_a_table_gets_short_walks_and_reads_out_at_the_start_node():
    data = InMemory(blobs())
    model = GPM(data.spec).eval()
    assert (model.options.scales, model.options.label_smoothing) == ([2], 0)
    batch, rows = data.precompute(model.precompute_steps()), torch.tensor([7, 3])
    joined, network = model.inputs(batch), model.network
    assert joined.x.size(1) > batch.x.size(1)
    token = network.bags(joined, model._walks(batch, rows))[:, 0]
    assert_close(token, network.inputs.features(joined.x[rows]))


def test_a_semantic_dropout_selects_the_transformer():
    spec = InMemory(blobs()).spec
    chosen = [GPM(spec, semantic_dropout=rate).options.semantic for rate in (None, 0.2)]
    assert chosen == ["mean", "transformer"]


def test_input_dropout_hides_features_in_training_only():
    graph = blobs(600, width=8)
    data = InMemory(graph)
    model = GPM(data.spec, **SMALL, input_dropout=0.25)
    batch, layer = data.precompute(model.precompute_steps()), model.network.inputs
    nn.init.eye_(layer.features.weight), nn.init.zeros_(layer.features.bias)
    walks = model._walks(batch, torch.arange(600))
    kept = layer(batch, walks)[0] / batch.x
    assert float((kept == 0).float().mean()) == pytest.approx(0.25, abs=0.03)
    assert_close(kept[kept != 0], torch.full_like(kept[kept != 0], 4 / 3))
    assert_close(layer.eval()(batch, walks)[0], batch.x)


def test_nodes_come_in_batches_and_each_once():
    data = InMemory(blobs(), batch_size=20)
    model = GPM(data.spec, **SMALL)
    run = trainer(max_epochs=1)
    run.fit(model, data)
    first, second = ([b.target_index for b in run.train_dataloader] for _ in range(2))
    assert [len(rows) for rows in first] == [20, 20, 14] and not torch.equal(first[0], second[0])
    assert torch.equal(torch.cat(first).sort().values, data.split.train)
    parts = [batch["prediction"] for batch in run.predict(model, data)]
    assert_close(
        torch.cat(parts), run.predict(model, InMemory(blobs()))[0]["prediction"], atol=1e-6, rtol=0
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scales": [4, 2]}, "ascend"),
        ({"scales": []}, "ascend"),
        ({"train_patterns": 3}, "at least 4"),
        ({"heads": 5}, "multiple of heads"),
        ({"mix": "convex", "mix_weight": 2}, "at most 1"),
        ({"dann": 1.0}, "DomainShift"),
        ({"pooling": "max"}, "no pooling max"),
        ({"consistency": 1.0}, "one graph's nodes"),
        ({"encoding": "none", "encoding_norm": True}, "needs an encoding"),
        ({"encoding": "none", "encoding_size": 4}, "needs an encoding"),
        ({"link_head": "dot"}, "task link"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(UsageError, match=message):
        GPM(collection(rings_and_trees(4)).spec, **options)


def test_predict_lists_patterns_in_the_users_ids(cli):
    ids = write_files()
    flags = "--model.hidden_channels 8 --model.scales [2,4,6,8] --trainer.max_epochs 1"
    cli(f"fit --model GPM {FILES} {flags} --run_dir run")
    epoch = read_rows("run/metrics.csv")[0]
    for keys in (("path", "backtrack", "cycle"), [f"scale_{s}" for s in (2, 4, 6, 8)]):
        assert sum(float(epoch[f"attention/{key}"]) for key in keys) == pytest.approx(1, abs=1e-4)
    assert 0.5 < float(epoch["attention/entropy"]) <= 1
    cli("predict --ckpt_path run/best.ckpt --patterns p.csv --patterns_top 3")
    rows, graph = read_rows("p.csv"), nx.Graph(tuple(r.values()) for r in read_rows("edges.csv"))
    assert [(row["id"], row["rank"]) for row in rows] == [(i, r) for i in ids for r in "123"]
    for row in rows:
        walk = [node for key, node in row.items() if key.startswith("node_") and node]
        assert walk[0] == row["id"] and nx.is_path(graph, walk)
        assert len(row["anonymous"].split()) == len(walk)


def test_a_molecule_predicts_the_same_alone_and_among_others(cli):
    write_rows("m.csv", [["smiles", "y"], *([s, i + 0.5] for i, s in enumerate(["bad(", *COMMON]))])
    write_rows("one.csv", [["smiles"], [COMMON[9]]])
    cli("fit --model GPM --data Molecules --data.path m.csv --trainer.max_epochs 1 --run_dir run")
    cli("predict --ckpt_path run/best.ckpt --output all.csv --patterns p.csv")
    cli("predict --ckpt_path run/best.ckpt --output alone.csv --data.path one.csv")
    among, alone = read_rows("all.csv")[10]["prediction"], read_rows("alone.csv")[0]["prediction"]
    assert float(among) == pytest.approx(float(alone), abs=1e-4)
    assert {row["id"] for row in read_rows("p.csv")} == set(map(str, range(1, 49)))


@given(OPTIONS, st.booleans())
def test_the_gpus_path_equals_the_reference(device, options, training):
    model, batch, walks = build(rings_and_trees(3), **options)
    network = model.network.to(device).train(training)
    for part in network.modules():  # cuDNN differentiates only in training mode
        part.training |= isinstance(part, torch.nn.GRU)
    assert_twins(network, batch.to(device), changed(walks, lambda t: t.to(device)))
