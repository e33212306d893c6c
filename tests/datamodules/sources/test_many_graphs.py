"""Many graphs in a user's tables."""

from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules import GraphFiles, UsageError
from tests.support.helpers import read_rows, result, write_rows

NODES = "graph,id,on\nB,0,1\nA,0,0\nB,1,0\nA,1,1\nA,2,1\n"
EDGES = "graph,source,target\nA,0,2\nB,0,1\nA,1,2\n"
GRAPHS = "graph,label\nA,big\nB,small\n"


def with_column(text, name, cells):
    return "".join(f"{r},{c}\n" for r, c in zip(text.split(), [name, *cells], strict=True))


def load(nodes=NODES, edges=EDGES, graphs=GRAPHS, **options):
    files = {"nodes": nodes, "edges": edges, "graphs": graphs}
    for name, text in files.items():
        Path(f"{name}.csv").write_text(text or "")
    return GraphFiles(**{n: f"{n}.csv" for n, text in files.items() if text}, **options)


def by_graph(graphs):
    """Each graph's label, first features and edges, in its own numbers."""
    found = {}
    for g, name in enumerate(graphs.ids):
        start, stop = graphs.ptr[g : g + 2].tolist()
        edges = [
            (u - start, v - start)
            for u, v in graphs.edge_index.T.tolist()
            if start <= u < min(v, stop)
        ]
        found[name] = graphs.classes[graphs.y[g]], graphs.x[start:stop, 0].tolist(), edges
    return found


EXPECTED = {"A": ("big", [0, 1, 1], [(0, 2), (1, 2)]), "B": ("small", [1, 0], [(0, 1)])}
LAYOUTS = {
    "three tables": {},
    "id in the graphs": {"graphs": GRAPHS.replace("graph", "ID")},
    "labels on the nodes": {
        "nodes": with_column(NODES, "label", ["small", "big", "", "big", "big"]),
        "graphs": None,
    },
    "labels on the edges": {
        "edges": with_column(EDGES, "label", ["big", "small", "big"]),
        "graphs": None,
    },
    "ids across graphs": {
        "nodes": "graph,id,on\nB,p,1\nA,a,0\nB,q,0\nA,b,1\nA,c,1\n",
        "edges": "a c\np q\nb c\n",
    },
    "a named column": {
        "nodes": NODES.replace("graph", "mol"),
        "edges": EDGES.replace("graph", "Mol"),
        "graphs": GRAPHS.replace("graph", "mol"),
        "graph_column": "mol",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(layout):
    assert by_graph(load(**layout).graph) == EXPECTED


def test_a_graphs_columns_reach_its_nodes_and_give_the_split():
    graphs = with_column(with_column(GRAPHS, "wet", "01"), "split", ["test", "train"])
    data = load(graphs=graphs)
    assert data.graph.x[:, 1].tolist() == [0, 0, 0, 1, 1]
    assert [part.tolist() for part in data.split] == [[1], [], [0]]


def test_edges_alone():
    graphs = load(None).graph
    assert graphs.ptr.tolist() == [0, 3, 5]
    assert graphs.x.argmax(1).tolist() == [1, 1, 2, 1, 1]


def test_a_graph_column_in_the_nodes_alone_stays_a_feature():
    nodes = with_column("graph,id\nB,p\nA,a\nB,q\nA,b\n", "label", "xyyx")
    assert load(nodes, "a b\np q\n", None).spec["collection"] is False
    assert load(nodes, "a b\np q\n", None, graph_column="graph").spec["collection"] is True


@given(st.permutations(range(3)))
def test_weights_and_attributes_follow_their_edges(order):
    header, *rows = with_column(with_column(EDGES, "weight", "234"), "new", "011").split()
    graphs = load(edges="\n".join([header, *(rows[i] for i in order)])).graph
    assert graphs.edge_index.tolist() == [[0, 1, 2, 2, 3, 4], [2, 2, 0, 1, 4, 3]]
    assert graphs.edge_weight.tolist() == [2, 4, 2, 4, 3, 3]
    assert graphs.edge_attr[:, 0].tolist() == [0, 1, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": EDGES + "B,0,2\n"}, "edges.csv, line 5: '2' is not an id"),
        ({"nodes": NODES + "A,1,0\n"}, "line 7: id '1' is also on line 5"),
        ({"nodes": NODES + ",3,0\n"}, "line 7: the graph is blank"),
        ({"graphs": GRAPHS + "A,small\n"}, "graphs.csv, line 4: id 'A' is also on line 2"),
        ({"graphs": GRAPHS.replace("A", "a").replace("B", "b")}, "No graph of nodes.csv"),
        ({"nodes": NODES.replace("graph", "mol")}, "--data.graph_column"),
        ({"graphs": GRAPHS + "Total,\n"}, "graphs.csv: 'Total' looks like a row of totals"),
        ({"edges": None}, "need their edges"),
        ({"task": "link"}, "single graph"),
        ({**LAYOUTS["ids across graphs"], "edges": "a c\np a\n"}, "line 2: this joins the graphs"),
        (
            {"nodes": with_column(NODES, "y", "abbbb"), "graphs": None, "task": "graph"},
            "line 4: 'y' differs from line 2",
        ),
    ],
)
def test_faults_are_named(change, message):
    with pytest.raises(UsageError, match=message):
        _ = load(**change).graph


def write_rings(count, prefix=""):
    """Graphs of five nodes, closed into a ring or not, with their rows shuffled together."""
    nodes = [
        [f"{prefix}{g}", n, g * n % 2, "end" if g % 2 and n in (0, 4) else "mid"]
        for g in range(count)
        for n in range(5)
    ]
    nodes = [nodes[i] for i in torch.randperm(len(nodes))]
    edges = [[f"{prefix}{g}", n, (n + 1) % 5] for g in range(count) for n in range(5 - g % 2)]
    write_rows("nodes.csv", [["graph", "id", "on", "place"], *nodes])
    write_rows("edges.csv", [["graph", "source", "target"], *edges])
    return nodes


FIT = (
    "fit --model GIN --data GraphFiles --data.nodes nodes.csv --data.edges edges.csv --run_dir run"
)


def test_new_graphs_are_predicted_without_their_table(cli):
    write_rings(60)
    write_rows(
        "graphs.csv", [["graph", "label"], *([g, ["ring", "path"][g % 2]] for g in range(60))]
    )
    cli(f"{FIT} --data.graphs graphs.csv --trainer.max_epochs 15 --diagnostics 0")
    assert result("run")["test"] == 1
    write_rings(4, "new")
    files = "--data.nodes nodes.csv --data.edges edges.csv"
    cli(f"predict --ckpt_path run/best.ckpt {files} --output p.csv")
    predicted = {row["id"]: row["prediction"] for row in read_rows("p.csv")}
    assert predicted == {f"new{g}": ["ring", "path"][g % 2] for g in range(4)}


def test_nodes_of_many_graphs_are_predicted_in_the_files_order(cli):
    nodes = write_rings(60)
    cli(f"{FIT} --data.target place --trainer.max_epochs 30 --diagnostics 0")
    cli("predict --ckpt_path run/best.ckpt --output p.csv")
    predicted = [[row["id"], row["prediction"]] for row in read_rows("p.csv")]
    assert predicted == [[f"{graph}:{node}", place] for graph, node, _, place in nodes]
