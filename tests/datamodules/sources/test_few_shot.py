"""`FewShot`'s batches and draws, and their scores."""

import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from datamodules import FewShot, UsageError
from datamodules.serving.episodes import cut_piece, draw_examples
from tests.support import miniature_sets
from tests.support.helpers import write_folder
from zoo.tasks.prototypes import score_draws
from zoo.tasks.scores import SCORES


@given(st.lists(st.integers(-1, 3), min_size=1).filter(lambda y: max(y) >= 0), st.integers(1, 3))
def test_a_draw_has_k_of_each_class_and_does_not_depend_on_the_others(labels, shots):
    y = torch.tensor(labels)
    draws = draw_examples(y, shots, 4, seed=1)
    for rows in draws:
        assert len(rows.unique()) == len(rows)
        assert torch.equal(y[rows].bincount(), y[y >= 0].bincount().clamp_max(shots))
    assert torch.equal(draw_examples(y, shots, 2, seed=1), draws[:2])


def test_the_score_by_hand_with_a_class_of_one_and_an_unlabelled_row():
    h = torch.tensor([[1.0, 0], [9, 1], [1, 2], [0, 5], [-1, -1], [1, 0]])
    y, draws = torch.tensor([0, 0, 0, 1, 3, -1]), torch.tensor([[0, 3, 4], [2, 3, 4]])
    assert score_draws(SCORES["multiclass"]["accuracy"], h, y, draws, 0).tolist() == [0.5, 1]


@given(st.integers(2, 40), st.integers(0, 99))
def test_a_piece_is_a_connected_induced_subgraph(limit, seed):
    graph = nx.connected_watts_strogatz_graph(30, 4, 0.3, seed=seed)
    edges = torch.tensor(list(graph.to_directed().edges)).T
    whole = Data(torch.arange(30)[:, None], edges, y=torch.arange(30))
    piece = cut_piece(whole, limit, np.random.RandomState(seed))
    found = nx.Graph(piece.y[piece.edge_index].T.tolist())
    assert torch.equal(piece.x[:, 0], piece.y) and len(found) == min(limit, 30)
    assert nx.is_connected(found) and nx.utils.graphs_equal(found, graph.subgraph(found))


def test_training_takes_one_source_at_a_time_and_no_label():
    for name, size in {"a": 30, "b": 90, "target": 45}.items():
        write_folder(name, size, labelled=name != "a")
    miniature_sets.write("MUTAG")
    data = FewShot(["a", "b", "MUTAG"], "target", piece_nodes=40, draws=7, shots=2)
    first, second = (list(loader) for loader in [data.train_dataloader()] * 2)
    assert len(first) == 3 and all(b.y is None and b.x.size(1) == 50 for b in first)
    assert all(len(b.x) <= 40 and b.edge_index.max() < len(b.x) for b in first)
    assert {float(b.x.sum()) for b in first} != {float(b.x.sum()) for b in second}
    assert ["support_index" in b for b in data.val_dataloader()][:2] == [False, True]
    (test,), (predict,) = data.test_dataloader(), data.predict_dataloader()
    assert test.support_index.shape == (7, 6) and len(test.x) == 45 and predict.y is None
    assert data.split.train.tolist() == sorted(test.support_index[0].tolist())
    (union,) = FewShot(["a", "b"], "target", batch_size=2).train_dataloader()
    assert len(union.x) == 120 and union.edge_index.max() == 119


def test_a_target_among_the_sources_is_refused_by_name_path_or_features():
    write_folder("a", 30)
    shutil.copytree("a", "copy")
    Path("copy/edges.csv").write_text("source,target\nn1,n2\n")
    for build in (
        lambda: FewShot(["citeseer", "CORA"], "Cora"),
        lambda: FewShot(["./a/"], Path("a").absolute()),
        lambda: FewShot(["a"], "copy").train_dataloader(),
    ):
        with pytest.raises(UsageError, match="pretraining never saw"):
            build()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": None}, "give --data.target"),
        ({"target": "Wine"}, "has no edges"),
        ({"split": 0}, "give shots, not split"),
        ({"shots": 10}, "no test nodes"),
        ({"draws": 0}, "draws must be at least 1"),
    ],
)
def test_refusals(options, cause):
    write_folder("a", 30)
    with pytest.raises(UsageError, match=cause):
        FewShot(**{"target": "a"} | options).test_dataloader()
