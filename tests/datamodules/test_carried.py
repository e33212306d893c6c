"""What `InMemory` hands to a method of the user's own."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Batch, InMemoryDataset
from torch_geometric.transforms import RandomJitter

import zoo
from datamodules import InMemory, UsageError
from tests.support.graphs import any_graph, from_nx
from tests.support.helpers import blobs
from zoo.tasks.paths import hide_own_edges


def dressed(graph):
    """Each field can be told from the features, wherever its rows end up."""
    source, target = graph.edge_index
    graph.pos, graph.edge_type = 2 * graph.x, graph.x[source, 0] + graph.x[target, 0]
    return graph


def assert_aligned(batch):
    assert_close(batch.pos, 2 * batch.x)
    assert_close(batch.edge_type, batch.x[batch.edge_index, 0].sum(0))


@pytest.mark.parametrize(
    "options", [{}, {"task": "link"}, {"num_neighbors": [2]}, {"delete_edges": 0.3}]
)
def test_fields_follow_cleaning_holding_out_and_sampling(options):
    data = InMemory(dressed(blobs()).update({"city": "Rome"}), **options)
    batch = next(iter(data.dataloader("train", [])))
    assert_aligned(hide_own_edges(batch) if "task" in options else batch)
    assert batch.city == "Rome" and "edge_type, pos" in " ".join(data.graph.notes)


@given(st.lists(any_graph().filter(lambda graph: graph.edges), min_size=3, max_size=5))
def test_a_collections_batch_has_what_pygs_would(graphs):
    graphs = [dressed(from_nx(graph, 2)) for graph in graphs]
    for number, graph in enumerate(graphs):
        own = {"u": torch.randn(1, 3), "pair_index": graph.edge_index[:, :1], "name": f"g{number}"}
        graph.update(own | {"y": torch.tensor([number + 0.5]), "age": number})
    batch = next(iter(InMemory(graphs, split="100/0/0").dataloader("train", [])))
    assert_aligned(batch)
    theirs = Batch.from_data_list([graphs[row] for row in batch.row_index])
    assert batch.name == theirs.name
    for name in ("u", "pair_index", "age"):
        assert batch[name].equal(theirs[name])


class Seeing(zoo.MLP):
    seen = []  # noqa: RUF012

    def forward(self, batch):
        self.seen.append((self.training, batch.pos.clone()))
        return super().forward(batch)


class Jittered(InMemoryDataset):
    def __init__(self, graph):
        super().__init__(transform=RandomJitter(0.5))
        self.data, self.slices = self.collate([graph])


@pytest.mark.parametrize("own", [True, False])
def test_a_random_transform_is_drawn_for_each_epoch_and_repeats_with_the_seed(own, caplog):
    graph, draws = dressed(blobs()), []
    for _ in range(2):
        Seeing.seen.clear()
        data = InMemory(Jittered(graph)) if own else InMemory(graph, transform=RandomJitter(0.5))
        run = zoo.fit(Seeing, data, max_epochs=3, diagnostics=0)
        draws.append([float(pos.sum()) for training, pos in Seeing.seen if training])
    scored = [pos for training, pos in Seeing.seen if not training]
    assert draws[0] == draws[1] and len(set(draws[0])) == 3 and graph.pos.equal(2 * graph.x)
    assert all(pos.equal(scored[0]) for pos in scored)
    assert zoo.load(run.folder).test()["test"] == run.result["test"]
    assert Seeing.seen[-1][1].equal(scored[0])
    zoo.fit(ckpt_path=run.folder / "last.ckpt", max_epochs=4)
    assert "one draw of a random transform" in caplog.text


def test_a_fixed_transform_runs_once_and_a_random_one_cannot_leak_links():
    assert not InMemory(blobs(), transform=dressed).redraws
    data = InMemory(dressed(blobs()), transform=RandomJitter(0.5), task="link")
    with pytest.raises(UsageError, match="held-out"):
        next(iter(data.dataloader("train", [])))
