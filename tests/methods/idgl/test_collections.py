"""IDGL on documents and other collections, against the literal equations on one graph at a time."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_adj

from datamodules import Documents, InMemory, UsageError
from tests.support.helpers import blobs, write_rows
from zoo import IDGL
from zoo.core.memory import Size
from zoo.methods.idgl import collection, reference, words
from zoo.methods.idgl.collection import draw_anchor_mask
from zoo.methods.idgl.module import first_plus_mean
from zoo.methods.idgl.options import IDGLOptions

SIZES = [9, 1, 24, 2, 17, 24, 5, 30, 12, 7]
OPTIONS = {
    **{"hidden_channels": 6, "heads": 2, "input_share": 0.3, "refined_share": 0.6},
    **{"smoothness": 0.3, "connectivity": 0.2, "sparsity": 0.4, "max_refinements": 4},
    **{"threshold": 0.3, "tolerance": 1e-3},
}
VARIANTS = [{}, {"anchor_share": 0.4}, {"anchors": 6}]


def documents():
    texts = [" ".join(f"w{word}" for word in torch.randint(14, (n,)).tolist()) for n in SIZES]
    write_rows("texts.csv", [["text", "label"], *([t, "ab"[i % 2]] for i, t in enumerate(texts))])
    return Documents("texts.csv", split="100/0/0")


def graphs(level="graph"):
    def graph(i, n):
        edges = torch.randint(n, (2, 2 * n)).unique(dim=1)
        y = (i + torch.arange(n if level == "node" else 1)) % 2
        return Data(torch.randn(n, 4), edges, edge_weight=0.5 + edges.sum(0) % 3, y=y)

    return InMemory([graph(i, n) for i, n in enumerate(SIZES)], split="100/0/0")


def build(data, **options):
    if "tokens" in data.spec:
        options = {"word_channels": 5, "knn": 6} | options
    return IDGL(data.spec, **OPTIONS | options).double().eval()


def batches_of(data):
    for batch in data.examples_dataloader(every_label=False):
        batch.x = batch.x.double() if batch.x.is_floating_point() else batch.x
        yield batch


def batch_of(data):
    (batch,) = batches_of(data)
    return batch


def bilstm(encoder, e):
    """PyTorch's own bidirectional layer, with the encoder's weights."""
    layer = nn.LSTM(e.size(1), encoder.forwards.hidden_size, bidirectional=True)
    weights = dict(encoder.forwards.named_parameters())
    weights |= {f"{name}_reverse": p for name, p in encoder.backwards.named_parameters()}
    return torch.func.functional_call(layer, weights, e)[0]


def literal(model, batch):
    """Return the logits, each graph's refinements and the loss, from each graph by itself."""
    net, chosen = model.network, draw_anchor_mask(model.options, batch.ptr, int(model.seed))
    pools = {"max": torch.amax, "mean": torch.mean, "sum": torch.sum}
    pools["sqrt"] = lambda z, *given, **named: z.sum(*given, **named) / len(z) ** 0.5
    pool = pools.get(model.task.pooling)
    logits, counts, task, penalty = [], [], 0, 0
    for g, (start, end) in enumerate(pairwise(batch.ptr.tolist())):
        if "tokens" in model.spec:
            x = net.encoder.vectors[batch.x[start:end, 0].long()]
            signal, initial = bilstm(net.encoder, x), reference.word_graph(x, model.options.knn)
        else:
            x = batch.x[start:end]
            a = to_dense_adj(batch.edge_index, None, batch.edge_weight.double(), batch.num_nodes)
            a = a[0, start:end, start:end] + torch.eye(len(x))
            signal, initial = net.encoder(x), a / (a.sum(1)[:, None] * a.sum(1)).sqrt()
        if chosen is None:
            passes = reference.dense_forward(net.graphs, x, initial, signal)
        else:
            anchors = chosen[start:end].nonzero()[:, 0]
            passes = reference.anchor_forward(net.graphs, x, initial, anchors, signal)
        own = [model.head.logits(pool(z, 0)[None] if pool else z) for z in passes.logits]
        y = batch.y[g : g + 1] if pool else batch.y[start:end]
        task += first_plus_mean([F.cross_entropy(z, y, reduction="sum") for z in own])
        penalty += first_plus_mean([sum(terms.values()) for terms in passes.regularisers])
        logits.append(own[-1])
        counts += [len(own) - 1] * len(y)
    return torch.cat(logits), counts, task / len(batch.y) + penalty / (len(batch.ptr) - 1)


def compare(model, batch):
    output, (logits, counts, expected) = model(batch), literal(model, batch)
    loss = sum(model.loss_terms(output, batch).values())
    assert output.refinements.tolist() == counts
    assert_close((output.logits, loss), (logits, expected))
    ours, theirs = (
        torch.autograd.grad(value, list(model.parameters()), materialize_grads=True)
        for value in (loss, expected)
    )
    assert_close(ours, theirs)
    return counts


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize("make", [documents, graphs, lambda: graphs("node")])
def test_the_fast_path_is_the_equations_and_each_graph_stops_by_itself(make, variant):
    data = make()
    assert len(set(compare(build(data, **variant), batch_of(data)))) > 1


@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    make=st.sampled_from([documents, graphs]),
    variant=st.sampled_from(VARIANTS),
    slack=st.sampled_from([0, 30, 300]),
    options=st.fixed_dictionaries(
        {
            "similarity": st.sampled_from(["cosine", "rbf", "attention"]),
            "pooling": st.sampled_from(["max", "mean", "sum", "sqrt"]),
            "num_layers": st.integers(2, 3),
            "max_refinements": st.sampled_from([2, 0]),
            "threshold": st.sampled_from([0.2, 0.0]),
        }
    ),
)
def test_any_settings_and_any_bucketing(seed, make, variant, slack, options):
    torch.manual_seed(seed)
    data = make()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collection, "_SLACK", slack)
        patch.setattr(words, "_SLACK", slack)
        compare(build(data, **variant, **options), batch_of(data))


@pytest.mark.parametrize(
    ("make", "variant"),
    [
        *((make, v) for make in (documents, graphs) for v in VARIANTS),
        (documents, {"num_layers": 0}),
    ],
)
def test_a_graph_is_the_same_alone_and_in_a_batch(make, variant):
    data = make()
    model = build(data, **variant)

    def run(batch):
        output = model(batch)
        return output.logits, output.refinements, sum(model.loss_terms(output, batch).values())

    logits, refinements, losses = zip(
        *map(run, batches_of(data.replace(batch_size=1))), strict=True
    )
    assert len(logits) == len(SIZES)
    assert_close(
        run(batch_of(data)), (torch.cat(logits), torch.cat(refinements), torch.stack(losses).mean())
    )


def test_the_bilstm_alone_is_its_pooled_output():
    data = documents()
    model, batch = build(data, num_layers=0), batch_of(data)
    encoder = model.network.encoder
    texts = encoder.vectors[batch.x[:, 0].long()].split(SIZES)
    assert_close(model(batch).embeddings, torch.stack([bilstm(encoder, e).amax(0) for e in texts]))
    assert not any("similarity" in name for name in model.state_dict())


def test_a_documents_tokens_share_one_dropout_mask():
    encoder, ptr = words.WordEncoder(9, 40, None, 40).train(), torch.tensor([0, 5, 12])
    for dropped in encoder(torch.randint(9, (12,)), ptr, 0.5):
        first, second = (dropped == 0).split([5, 7])
        assert (first == first[0]).all() and (second == second[0]).all()
        assert (first[0] != second[0]).any()


def test_anchors_are_a_share_of_each_graph_and_one_at_least():
    options, ptr = IDGLOptions(anchor_share=0.4), F.pad(torch.tensor(SIZES).cumsum(0), (1, 0))
    drawn = draw_anchor_mask(options, ptr, None)
    assert [int(own.sum()) for own in drawn.split(SIZES)] == [3, 1, 9, 1, 6, 9, 2, 12, 4, 2]
    assert not torch.equal(drawn, draw_anchor_mask(options, ptr, None))


@pytest.mark.parametrize("variant", [{}, {"anchors": 6}])
@pytest.mark.parametrize("make", [documents, graphs])
def test_mixed_precision_gives_finite_gradients(make, variant):
    data = make()
    model, batch = build(data, **variant).float().train(), batch_of(data)
    with torch.autocast("cpu"):
        loss = sum(model.loss_terms(model(model.cast_batch(batch)), batch).values())
    loss.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (graphs, {"num_layers": 0}, "num_layers must be at least 2"),
        (documents, {"num_layers": 1}, "num_layers must be at least 2"),
        (graphs, {"word_channels": 8}, "only to documents"),
        (graphs, {"batch_norm": True}, "rest of its batch"),
        (graphs, {"anchors": 3, "anchor_share": 0.5}, "not both"),
        (graphs, {"anchor_share": 40.0}, "at most 1"),
    ],
)
def test_options_that_do_not_apply_are_refused(make, options, message):
    with pytest.raises(UsageError, match=message):
        build(make(), **options)


@pytest.mark.parametrize("variant", [{}, {"anchors": 40}])
@pytest.mark.parametrize("count", [1, 12])
def test_the_memory_estimate_is_near_what_a_step_saves(count, variant):
    data = InMemory(blobs(500) if count == 1 else [blobs(100)] * count, split="100/0/0")
    model, saved = IDGL(data.spec, max_refinements=1, **variant), {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(next(iter(data.train_dataloader())))
    held = sum(tensor.untyped_storage().nbytes() for tensor in saved.values())
    # A step's peak also holds gradients.
    assert 0.8 < 4 * model.estimate_memory(Size.of(data, model, True)).floats / held < 2


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize("make", [documents, graphs])
def test_the_gpus_path_is_the_equations(make, variant, device):
    data = make()
    model, batch = build(data, **variant), batch_of(data)
    expected, counts, _ = literal(model, batch)
    output = model.to(device)(batch.to(device))
    assert output.refinements.tolist() == counts
    assert_close(output.logits.cpu(), expected)
