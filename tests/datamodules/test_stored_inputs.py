"""A run that was given its data in memory finds it again in its own folder."""

from pathlib import Path

import pandas as pd
import pytest

import zoo
from datamodules import DomainShift, GraphFiles, InMemory, UsageError
from tests.support.graphs import rings_and_trees
from tests.support.helpers import blobs, result, write_folder


def frames(name, size):
    write_folder(name, size)
    return {role: pd.read_csv(f"{name}/{role}.csv") for role in ("nodes", "edges")}


SOURCES = {
    "one graph": lambda: InMemory(blobs(), split={"train": range(30), "test": range(60, 90)}),
    "many": lambda: InMemory(rings_and_trees(30), classes=["tree", "ring"]),
    "domains": lambda: DomainShift(frames("a", 30), frames("b", 45)),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_it_repeats_from_its_config(kind, cli):
    run = zoo.fit("GCN", SOURCES[kind](), max_epochs=2, seed=3, run_dir="first")
    cli("fit --config first/config.yaml --run_dir second")
    assert result("second")["scores"] == run.result["scores"]


@pytest.mark.parametrize("moved", [False, True])
def test_other_nodes_may_not_inherit_the_stored_edges(moved):
    graph = blobs()
    nodes = pd.DataFrame(graph.x.numpy(), columns=list("abcdef")).assign(label=graph.y.numpy())
    edges = pd.DataFrame(graph.edge_index.T.numpy(), columns=["source", "target"])
    zoo.fit("GCN", GraphFiles(nodes, edges), max_epochs=1, run_dir="run")
    run = zoo.load(Path("run").rename("moved") if moved else "run")
    assert run.predict(GraphFiles(nodes)).equals(run.predict())
    others = pd.DataFrame(blobs(seed=1).x.numpy(), columns=list("abcdef"))
    with pytest.raises(UsageError, match="other nodes than the fit's"):
        run.predict(GraphFiles(others))
