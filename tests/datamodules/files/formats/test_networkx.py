"""A networkx graph in memory."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from datamodules import GraphFiles, UsageError
from datamodules.files.tables import typed
from tests.support.tables import assert_same_data, linked_ids, noise, refusal, used


def labelled(graph):
    for number, (about, x) in enumerate(zip(graph.nodes.values(), noise(len(graph)), strict=True)):
        about |= {"x": float(x), "label": "ab"[number % 2]}
    return graph


@pytest.mark.parametrize("directed", [False, True])
def test_a_graph_gives_what_its_file_gives(directed):
    graph = nx.karate_club_graph()
    del graph.edges[0, 1]["weight"]
    nx.write_graphml(graph, "g.graphml")
    data = GraphFiles(path=graph, target="club", directed=directed)
    graph.clear()
    assert_same_data(data, GraphFiles(path="g.graphml", target="club", directed=directed))
    stored = data.replace(**data.store_inputs(Path("run")))
    assert stored.input_paths() == [Path("run/graph").absolute()]
    assert_same_data(stored, data)
    assert typed(["7"], stored.tables.values(), "club").tolist() == ["7"]
    assert (data.graph.classes, data.graph.edge_index.size(1)) == (["Mr. Hi", "Officer"], 156)


def test_a_directed_multigraph_keeps_its_direction():
    graph = labelled(nx.MultiDiGraph([(0, 1), (0, 1), *((n, n + 1) for n in range(1, 11))]))
    index = GraphFiles(path=graph, directed=True).graph.edge_index
    assert index.T.tolist() == [[n, n + 1] for n in range(11)]


def test_nodes_of_any_name():
    graph = labelled(nx.grid_2d_graph(3, 4))
    graph.add_edges_from([("hub", (0, 0)), (7, "hub"), (2.5, 7)])
    read = GraphFiles(path=graph).graph
    assert list(read.ids) == list(map(str, graph))
    assert linked_ids(read) == {frozenset(map(str, edge)) for edge in graph.edges}
    graph.add_node("7")
    with pytest.raises(UsageError, match="2 nodes that are written '7'"):
        GraphFiles(path=graph)


def test_arrays_are_features_and_names_keep_their_type():
    graph, vectors = labelled(nx.cycle_graph(12)), noise(24).reshape(12, 2)
    nx.set_node_attributes(graph, dict(enumerate(vectors)), "v")
    data = GraphFiles(path=graph, drop="x")
    assert used(data) == ["v[0]", "v[1]"]
    np.testing.assert_allclose(data.graph.x, (vectors - vectors.mean(0)) / vectors.std(0), 1e-5)
    assert typed(data.graph.ids, data.tables.values(), "id").tolist() == list(graph)


def test_a_frame_replaces_the_nodes_and_a_bare_graph_has_links_to_predict():
    graph, nodes = nx.cycle_graph(30), pd.DataFrame({"x": noise(30), "label": [0, 1] * 15})
    assert used(GraphFiles(nodes, path=graph)) == ["x"]
    assert GraphFiles(path=graph).spec["level"] == "link"


def test_mistakes():
    graph = labelled(nx.path_graph("abcdefghijkl"))
    graph.edges["c", "d"]["weight"] = -1
    assert refusal(GraphFiles(path=graph)).startswith(
        "The networkx graph, edge ('c', 'd'): a weight"
    )
    with pytest.raises(UsageError, match="has no nodes"):
        GraphFiles(path=nx.Graph())
    with pytest.raises(UsageError, match=r"path=graph"):
        GraphFiles(graph)
    with pytest.raises(UsageError, match="many as tables with a graph column"):
        GraphFiles(path=[graph, graph])
