"""Our mixing encoder: what it cannot depend on, how it is pretrained, and `agentgfm-v2`."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_adj, to_undirected

import zoo
from callbacks import HaltingTrace
from datamodules import FewShot, GraphFiles, InMemory
from tests.support.graphs import any_graph, from_nx, rings_and_trees
from tests.support.helpers import FILES, ROOT, blobs, read_rows, write_files, write_folder
from zoo import AgentGFM, UsageError
from zoo.core import checkpoint_format
from zoo.methods.agentgfm.mixing import on_sphere

SPEC = InMemory(blobs()).spec


def encode(x, edges, **options):
    model = AgentGFM.from_pretrained(SPEC, "agentgfm-v2", **options).double()
    return model._run(Data(edge_index=edges, svd_features=x), record=True)


def edges_of(graph):
    return to_undirected(from_nx(graph).edge_index, num_nodes=len(graph))


@given(any_graph())
def test_neither_the_order_of_the_nodes_nor_the_order_and_signs_of_the_axes_matter(graph):
    x, edges = torch.randn(len(graph), 5).double(), edges_of(graph)
    nodes, axes, signs = torch.randperm(len(x)), torch.randperm(5), torch.randn(5).sign()
    turned = encode(F.pad(3 * x[nodes][:, axes] * signs, (0, 2)), nodes.argsort()[edges]).h
    assert turned.isfinite().all()
    assert_close(turned[:, :5], encode(x, edges).h[nodes][:, axes] * signs, atol=1e-2, rtol=0)


def test_with_every_gate_fixed_it_sums_the_powers_of_the_adjacency():
    x, edges = torch.randn(20, 4).double(), edges_of(nx.wheel_graph(20))
    model = AgentGFM(SPEC, encoder="mixing", variant="no_feedback", fixed_depth=2).double()
    for gate in (
        model.encoder.reception,
        model.encoder.channel_in[2],
        model.encoder.channel_out[2],
    ):
        torch.nn.init.zeros_(gate.weight)
    linked = to_dense_adj(edges)[0].double() + torch.eye(20)
    step = linked / (linked.sum(0) * linked.sum(1)[:, None]).sqrt()
    own = on_sphere(x) - on_sphere(x).mean(0)
    expected = on_sphere(on_sphere(own + step @ own + step @ step @ own))
    assert_close(model._run(Data(edge_index=edges, svd_features=x)).h, expected)


def table(within, columns, shots, size=600):
    """Three classes. So great a share of the edges stays `within` one, and the rest are random."""
    random, y = np.random.RandomState(0), np.arange(size) % 3
    source, target = np.arange(size).repeat(3), random.randint(size, size=3 * size)
    target = np.where(random.rand(3 * size) < within, target - target % 3 + source % 3, target)
    x = 1.8 * np.eye(3, columns)[y] + random.randn(size, columns)
    nodes = (
        pd.DataFrame(x * 10.0 ** (np.arange(columns) % 3)).add_prefix("x").assign(id=range(size))
    )
    nodes["label"] = np.where(np.arange(size) < 3 * shots, np.array(list("abc"))[y], "")
    edges = pd.DataFrame({"source": source, "target": target})
    return GraphFiles(nodes, edges, target="label"), np.array(list("abc"))[y]


@pytest.mark.parametrize("shots", [1, 5, 20])
@pytest.mark.parametrize(
    ("within", "columns", "least"), [(0.9, 4, 0.9), (0.9, 0, 0.7), (0, 4, 0.55)]
)
def test_the_shipped_weights_label_a_table(within, columns, least, shots):
    data, truth = table(within, columns, shots)
    assert (zoo.load("agentgfm-v2").predict(data)["prediction"] == truth).mean() > least


def test_they_look_further_where_neighbours_are_alike():
    def depth(within):
        data = table(within, 8, 20)[0]
        model = AgentGFM.from_pretrained(data.spec, "agentgfm-v2").eval()
        return model.trace(HaltingTrace, data.precompute(model.precompute_steps())).depth.float()

    assert depth(0.9).mean() > depth(0).mean() + 2


def test_no_target_is_among_their_sources():
    file = checkpoint_format.locate("agentgfm-v2")
    sources = checkpoint_format.load(file)["state_dict"]["_extra_state"]["sources"]
    assert sources.keys() == {"ACMv9", "BlogCatalog", "Actor"} and file.stat().st_size < 5e6


def test_the_recipe_learns_from_episodes_and_resumes_exactly(cli):
    write_folder("a", 30, 3), write_folder("c", 45, 6)
    fit = f"fit --config {ROOT}/configs/agentgfm/v2.yaml --data.sources [a] --data.target c"
    fit += " --data.generated 2 --data.piece_nodes 100 --trainer.check_val_every_n_epoch 1"
    fit += " --model.schedule constant --model.lr_warmup_epochs 0"
    cli(f"{fit} --trainer.max_epochs 3 --run_dir whole")
    cli(f"{fit} --trainer.max_epochs 1 --run_dir cut")
    cli("fit --ckpt_path cut/last.ckpt --trainer.max_epochs 3")
    whole, cut = (AgentGFM.load_from_checkpoint(f"{run}/last.ckpt") for run in ("whole", "cut"))
    assert_close(list(whole.parameters()), list(cut.parameters()))
    assert whole.encoder.halter[2].bias.any()
    last = read_rows("whole/metrics.csv")[-1]
    assert 0 < float(last["train/loss/episodes"]) < 1 and "halting/round_1_step_0" in last


def test_what_it_cannot_do_is_refused(cli):
    write_files(), write_folder("a", 30, 3), write_folder("c", 45, 6)
    few = "fit --model AgentGFM --data FewShot --data.sources [a] --data.target c"
    for command, message in {
        f"fit --init_from agentgfm-v2 {FILES}": "fine-tune agentgfm-base",
        f"test --ckpt_path agentgfm-v2 {FILES} --data.num_parts 2": "one whole graph",
        f"{few} --model.encoder mixing": "needs --data.episodes",
        f"{few} --data.episodes 2": "the paper's takes none",
        f"{few} --data.episodes 2 --data.batch_size 2": "Leave out batch_size",
    }.items():
        assert message in cli(command, status=2).err
    with pytest.raises(UsageError, match="use agentgfm-base"):
        zoo.load("agentgfm-v2").predict(rings_and_trees())


def test_generated_graphs_for_validation_are_not_trained_on():
    write_folder("c", 45, 6)
    data = FewShot(target="c", generated=3, episodes=2)
    train, val = ([len(batch.x) for batch in data.dataloader(p, [])] for p in ("train", "val"))
    assert (len(train), len(val)) == (3, 1) and not set(train) & set(val)


def test_one_example_of_each_of_two_classes_is_enough():
    y = np.arange(200) % 2
    nodes = pd.DataFrame(np.random.RandomState(0).randn(200, 4) + 3 * y[:, None]).add_prefix("x")
    nodes = nodes.assign(id=range(200), label=["no", "yes", *[""] * 198])
    edges = pd.DataFrame({"source": range(198), "target": range(2, 200)})
    run, data = zoo.load("agentgfm-v2"), GraphFiles(nodes, edges, target="label")
    for options in ({}, {"variant": "svd"}):
        assert ((run.predict(data, model=options)["prediction"] == "yes") == y).mean() > 0.95


def test_with_many_labels_a_rare_class_stays_rare():
    rare = np.arange(1000) % 20 == 0
    x = np.random.RandomState(0).randn(1000, 8) + 3 * rare[:, None] * (np.arange(8) < 2)
    labels = np.where(np.arange(1000) < 500, np.where(rare, "rare", "usual"), "")
    nodes = pd.DataFrame(x).add_prefix("x").assign(id=range(1000), label=labels)
    edges = pd.DataFrame({"source": range(980), "target": range(20, 1000)})
    found = zoo.load("agentgfm-v2").predict(GraphFiles(nodes, edges, target="label"))
    assert ((found["prediction"] == "rare") == rare)[500:].mean() > 0.97
