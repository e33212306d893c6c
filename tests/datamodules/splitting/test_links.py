"""Link prediction: the split, its secrecy, the scores and the predictions."""

import sys
from dataclasses import dataclass
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from torch_geometric.data import Data

import zoo
from datamodules import InMemory, Step, UsageError
from tests.support.graphs import from_nx, rings_and_trees
from tests.support.helpers import FILES, read_rows, result, trainer, write_files, write_rows
from tests.support.models import MODELS, make
from zoo.tasks.links import best_new_links
from zoo.tasks.scores import LINK_SCORES

FIT = f"fit {FILES} --data.task link --trainer.max_epochs 3 --run_dir run"
PREDICT = "predict --ckpt_path run/best.ckpt --output out.csv"


def undirected(pairs):
    return {frozenset(pair) for pair in pairs.tolist()}


def communities():
    graph = from_nx(nx.planted_partition_graph(6, 15, 0.6, 0.005, seed=0))
    x = 2 * torch.eye(6).repeat_interleave(15, 0) + torch.randn(90, 6) / 3
    return Data(x, graph.edge_index, edge_weight=torch.rand(graph.num_edges) + 1)


@given(st.integers(12, 30), st.sampled_from([0.2, 0.5, 0.7]), st.integers(0, 99))
def test_the_split_keeps_every_pair_in_one_place(size, density, seed):
    graph = from_nx(nx.gnm_random_graph(size, int(density * size * (size - 1) / 2), seed=seed))
    data = InMemory(graph, task="link", seed=seed)
    links, edges = data.graph, undirected(graph.edge_index.T)
    assert len(undirected(links.pairs)) == len(links.pairs) and (links.pairs.diff() != 0).all()
    assert undirected(links.pairs[links.y == 1]) == edges
    assert len(data.split.train) == round(0.8 * len(edges))
    assert [2 * links.y[part].sum() for part in data.split[1:]] == [*map(len, data.split[1:])]
    training = undirected(links.pairs[data.split.train])
    assert undirected(links.edge_index.T) == training and links.edge_index.size(1) == 2 * len(
        training
    )
    loader = data.train_dataloader()
    (first,), (second,) = loader, loader
    assert undirected(first.target_index[first.y == 1]) == training
    negatives = [undirected(batch.target_index[batch.y == 0]) for batch in (first, second)]
    assert not negatives[0] & undirected(links.pairs) and all(len(n) == 2 for n in negatives[0])
    assert not torch.equal(first.target_index[first.y == 0], second.target_index[second.y == 0])


@pytest.mark.parametrize("name", [name for name in MODELS if "FGL-" not in name])
def test_every_method_learns_links_and_sees_no_held_out_edge(name, monkeypatch):
    data, seen = InMemory(communities(), task="link"), []

    @dataclass(frozen=True)
    class Spy(Step):
        def compute(self, graph):
            return {}

    model = make(name, data, lr=0.02, **({"encoding": "rwse"} if name == "GPM" else {}))
    steps, run_step = [*model.precompute_steps(), Spy()], Step.run
    monkeypatch.setattr(model, "precompute_steps", lambda: steps)
    monkeypatch.setattr(Step, "run", lambda s, g, c: seen.append(g.edge_index) or run_step(s, g, c))
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].edge_index))
    run = trainer(max_epochs=12 if name == "GPM" else 50, check_val_every_n_epoch=6)
    run.fit(model, data)
    assert run.test(model, data, verbose=False)[0]["test/roc_auc"] > 0.8
    assert run.predict(model, data)[0]["embedding"].size(0) == 90
    held_out = undirected(data.graph.pairs[torch.cat(data.split[1:])])
    assert len(seen) > len(steps) and not any(undirected(edges.T) & held_out for edges in seen)


def test_scores_equal_the_open_graph_benchmarks(monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)  # or importing ogb goes online
    evaluator = pytest.importorskip("ogb.linkproppred").Evaluator
    y = torch.arange(400) % 2
    scores = ((torch.rand(400) + y / 3) / 2).round(decimals=2).double()  # with ties
    probs, links, negatives = torch.stack([1 - scores, scores], 1), scores[y == 1], scores[y == 0]
    hits = evaluator("ogbl-collab").eval({"y_pred_pos": links, "y_pred_neg": negatives})
    assert float(LINK_SCORES["hits@50"](probs, y)) == pytest.approx(hits["hits@50"])
    each = {"y_pred_pos": links, "y_pred_neg": negatives.expand(200, -1)}
    expected = evaluator("ogbl-citation2").eval(each)["mrr_list"].mean()
    assert float(LINK_SCORES["mrr"](probs, y)) == pytest.approx(float(expected))


def test_large_logits_keep_their_order():
    task, y = zoo.GCN(InMemory(communities(), task="link").spec).task, torch.tensor([0, 0, 1, 1])
    logits = torch.tensor([[0, 100.0], [0, 101], [0, 102], [0, 103]])
    assert set(task.score(task.scores, "test", task.predict(logits), y).values()) == {1}


def test_the_best_new_links_equal_a_full_search(monkeypatch):
    monkeypatch.setattr("zoo.tasks.links._ENTRIES_AT_ONCE", 100)
    graph, z = nx.star_graph(8), torch.randn(9, 4)  # the hub has no new link
    found = best_new_links(lambda u: z[u] @ z.T, z.shape, torch.tensor(list(graph.edges)), 3)
    assert found.tolist() == [
        [u, v]
        for u in graph
        for v in sorted(nx.non_neighbors(graph, u), key=lambda v: -z[u] @ z[v])[:3]
    ]


@pytest.mark.parametrize("model", ["GCN --model.link_head dot", "GPM", "IDGL"])
def test_from_files_to_scored_pairs(model, cli, monkeypatch):
    monkeypatch.setattr("zoo.tasks.links._PAIRS_AT_ONCE", 7)
    ids = write_files()
    outcome = cli(f"{FIT} --model {model}")
    assert result("run")["metric"] == "roc_auc" and "failed" not in outcome.err
    assert {"test/ap", "test/mrr"} <= result("run")["scores"].keys()
    split = read_rows("run/split.csv")
    cli(f"{PREDICT} --pairs run/split.csv --embeddings z.npy")
    scored = read_rows("out.csv")
    assert [(r["source"], r["target"]) for r in scored] == [
        (r["source"], r["target"]) for r in split
    ]
    tested = [
        (int(a["label"]), float(b["score"]))
        for a, b in zip(split, scored, strict=True)
        if a["split"] == "test"
    ]
    assert roc_auc_score(*zip(*tested, strict=True)) == pytest.approx(result("run")["test"])
    assert len(np.load("z.npy")) == len(ids)

    cli(f"{PREDICT} --links_top 2")
    listed, known = read_rows("out.csv"), {frozenset(r.values()) for r in read_rows("edges.csv")}
    assert [row["source"] for row in listed] == [node for node in ids for _ in range(2)]
    assert not known & {frozenset((row["source"], row["target"])) for row in listed}
    assert float(listed[0]["prob_link"]) >= float(listed[1]["prob_link"])


def test_a_split_can_be_given_back_and_ignores_the_order_of_rows(cli):
    def parts(folder):
        rows = read_rows(f"{folder}/split.csv")
        return {(frozenset((r["source"], r["target"])), r["split"], r["label"]) for r in rows}

    write_files()
    cli(f"{FIT} --model GCN --data.target label")
    cli(f"{FIT}2 --model GCN --data.target label --data.split run/split.csv")
    Path("new.csv").write_text(Path("nodes.csv").read_text().replace(",label", ",other"))
    cli(f"{PREDICT} --data.nodes new.csv")
    assert "split" in cli("fit --ckpt_path run/last.ckpt --data.split 80/15/5", status=2).err
    assert parts("run2") == parts("run") and result("run2")["scores"] == result("run")["scores"]
    header, *rows = Path("nodes.csv").read_text().splitlines()
    Path("nodes.csv").write_text("\n".join([header, *reversed(rows)]))
    assert "not the" not in cli(PREDICT).err + cli("test --ckpt_path run/best.ckpt").err
    cli(f"{FIT}3 --model GCN")
    assert parts("run3") == parts("run")
    write_rows("own.csv", [["Split", "From", "To"], ["val", "007", "7"], ["test", "n5", "n6"]])
    cli(f"{FIT}4 --model GCN --data.split own.csv")
    assert sorted(part[1:] for part in parts("run4") if part[1] != "train") == [
        (name, label) for name in ("test", "val") for label in "01"
    ]


def test_a_new_graph_is_predicted_from_all_its_edges():
    data = InMemory(communities(), task="link")
    model, new = (
        zoo.GCN(data.spec),
        InMemory(Data(torch.randn(5, 6), torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]]))),
    )
    trainer().predict(model, new)
    assert new.graph.edge_index.size(1) == 8


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["007", "zz", "val", 1], "'zz' is not an id"),
        (["7", "007", "test", 1], "also on line 2"),
        (["7", "7", "test", 1], "two different nodes"),
        (["n5", "n6", "train", 1], "must be an edge"),
        (["n5", "n6", "test", 2.0], "label must be"),
    ],
)
def test_a_split_files_mistakes_are_named(row, message, cli):
    write_files()
    write_rows("own.csv", [["source", "target", "split", "label"], ["007", "7", "val", 1.0], row])
    error = cli(f"{FIT} --model GCN --data.split own.csv", status=2).err
    assert "line 3" in error and message in error


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (from_nx(nx.complete_graph(9)), {}, "too dense"),
        (from_nx(nx.empty_graph(9)), {}, "has none"),
        (from_nx(nx.path_graph(9)), {"directed": True}, "from a table of edges"),
        (from_nx(nx.path_graph(9)), {"split": "10/20"}, "For links, split"),
        (from_nx(nx.path_graph(9)), {"split": "0/0/100"}, "holds out every edge"),
        (Data(torch.eye(3)), {}, "single graph with edges"),
        (rings_and_trees(3), {}, "single graph with edges"),
    ],
)
def test_refusals(graph, options, message):
    with pytest.raises(UsageError, match=message):
        _ = InMemory(graph, task="link", **options).spec


def test_predict_refuses_options_of_other_models(cli):
    write_files()
    cli(f"fit {FILES} --model GCN --trainer.max_epochs 1 --run_dir run")
    for flags in ("--pairs edges.csv", "--links_top 3", "--patterns p.csv", "--patterns_top 2"):
        assert f"{flags.split()[0]} needs" in cli(f"{PREDICT} {flags}", status=2).err
    assert not Path("out.csv").exists()
