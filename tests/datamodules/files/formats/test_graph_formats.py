"""One small graph in every format, and edge lists as tools write them."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from scipy.io import mmwrite
from torch.testing import assert_close

from datamodules import GraphFiles, UsageError
from tests.support.helpers import blobs, result

NODES = pd.DataFrame(
    {"id": ["007", "7", "NA", "e"], "size": [1.5, 2, 4, 3], "label": ["x", "y", "x", "y"]}
)
EDGES = pd.DataFrame({"source": ["007", "NA"], "target": ["7", "e"], "weight": [0.5, 2.0]})
MATRIX = sp.coo_array(([0.5, 2.0], ([0, 2], [1, 3])), shape=(4, 4))


def network(kind=nx.Graph):
    graph = kind()
    graph.add_nodes_from((n, {"size": s, "class": c}) for n, s, c in NODES.itertuples(index=False))
    graph.add_weighted_edges_from(EDGES.itertuples(index=False))
    return graph


def tables(write, suffix):
    def files():
        write(NODES, f"nodes{suffix}")
        write(EDGES, f"edges{suffix}")
        return {"nodes": f"nodes{suffix}", "edges": f"edges{suffix}"}

    return files


def whole(write, name):
    def files():
        write(network(), name)
        return {"path": name}

    return files


def matrix(write, name):
    def files():
        NODES.to_csv("nodes.csv", index=False)
        write(name, MATRIX)
        return {"nodes": "nodes.csv", "edges": name}

    return files


def workbook():
    with pd.ExcelWriter("book.xlsx") as book:
        EDGES.to_excel(book, sheet_name="Edges", index=False)
        NODES.to_excel(book, sheet_name="Nodes", index=False)
    return {"path": "book.xlsx"}


def folder():
    Path("mine").mkdir()
    NODES.to_parquet("mine/nodes.parquet")
    EDGES.to_csv("mine/Edges.tsv.gz", sep="\t", index=False)
    return {"path": "mine"}


def arrays():
    x, y, ids = NODES[["size"]].to_numpy(), list(NODES["label"]), list(NODES["id"])
    np.savez("g.npz", x=x, y=y, ids=ids, edge_index=MATRIX.coords, edge_weight=MATRIX.data)
    return {"path": "g.npz"}


FORMATS = {
    "csv": tables(lambda frame, name: frame.to_csv(name), ".csv.gz"),
    "spaces": tables(lambda frame, name: frame.to_string(name, index=False), ".txt"),
    "parquet": tables(lambda frame, name: frame.to_parquet(name), ".parquet"),
    "xlsx": tables(lambda frame, name: frame.to_excel(name), ".xlsx"),
    "workbook": workbook,
    "folder": folder,
    "graphml": whole(nx.write_graphml, "g.graphml.gz"),
    "gml": whole(nx.write_gml, "g.gml"),
    "gexf": whole(nx.write_gexf, "g.GEXF"),
    "mtx": matrix(mmwrite, "a.mtx"),
    "scipy": matrix(sp.save_npz, "a.npz"),
    "npz": arrays,
}


@pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)
def test_every_format_gives_the_same_graph(write):
    graph = GraphFiles(**write()).graph
    assert (graph.ids, graph.classes) == (list(NODES["id"]), ["x", "y"])
    assert graph.y.tolist() == [0, 1, 0, 1] and graph.edge_attr is None
    size = torch.tensor([[1.5], [2], [4], [3]])
    assert_close(graph.x, (size - size.mean()) / size.std(correction=0))
    assert graph.edge_index.tolist() == [[0, 1, 2, 3], [1, 0, 3, 2]]
    assert graph.edge_weight.tolist() == [0.5, 0.5, 2, 2]


@pytest.mark.parametrize(("kind", "count"), [(nx.Graph, 4), (nx.DiGraph, 2)])
def test_directed_keeps_what_the_file_says(kind, count):
    nx.write_graphml(network(kind), "g.graphml")
    assert len(GraphFiles(path="g.graphml", directed=True).graph.edge_weight) == count


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('<node id="e"', '<node id="7"', "two nodes have the id '7'"),
        ('target="e"', 'target="f"', "edge 'NA' to 'f': one end is not a node"),
        (">4.0<", ">INF<", "node 'NA': 'inf' in column 'size'"),
        ("</graph>", "", "cannot be read as GraphML"),
    ],
)
def test_faults_in_graph_files(old, new, message):
    Path("g.graphml").write_text("\n".join(nx.generate_graphml(network())).replace(old, new))
    with pytest.raises(UsageError, match=message):
        _ = GraphFiles(path="g.graphml").graph


@pytest.mark.parametrize("first", [0, 1])
def test_numbered_ids_are_a_matrixs_rows_in_any_order(first):
    NODES.assign(id=np.array([3, 1, 2, 0]) + first).to_csv("nodes.csv", index=False)
    mmwrite("a.mtx", MATRIX)
    graph = GraphFiles("nodes.csv", "a.mtx", directed=True).graph
    assert graph.edge_index.tolist() == [[2, 3], [0, 1]]


def test_npz_with_sparse_parts_and_masks():
    parts = {"adj": MATRIX.tocsr(), "attr": sp.csr_array(np.eye(4, 2))}
    named = {
        f"{name}_{part}": getattr(own, part)
        for name, own in parts.items()
        for part in ("data", "indices", "indptr", "shape")
    }
    np.savez(
        "g.npz", **named, labels=[0, 1, -1, 1], train_mask=[1, 1, 0, 0], test_mask=[0, 0, 0, 1]
    )
    data = GraphFiles(path="g.npz")
    assert (data.graph.x.tolist(), data.graph.classes) == (np.eye(4, 2).tolist(), ["0", "1"])
    assert [part.tolist() for part in data.split] == [[0, 1], [], [3]]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{}], dtype=object)}, "allow_pickle"),
        ({"x": np.eye(2)}, "no edge_index"),
        ({"x": np.eye(2), "edge_index": [[0], [2]]}, "edge 0: '2' is not an id"),
        ({"adj": np.ones((2, 3))}, "2 × 3"),
    ],
)
def test_faults_in_npz(arrays, message):
    np.savez("g.npz", **arrays)
    with pytest.raises(UsageError, match=message):
        _ = GraphFiles(path="g.npz").graph


def edges_of(text, **options):
    Path("e.txt").write_text(text)
    graph = GraphFiles(edges="e.txt", **options).read(None)
    weights = None if graph.edge_weight is None else graph.edge_weight.tolist()
    return [graph.ids[u] + graph.ids[v] for u, v in graph.edge_index.T.tolist()], weights


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 2\n2 3\n", (["12", "23"], None)),
        (
            "# A graph, of May\n# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n",
            (["12", "23"], None),
        ),
        ("% sym positive\n% 2 3 3\n1 2 4\n2 3 5\n", (["12", "23"], [4, 5])),
        ("% 2 3\n1 2\n2 3\n", (["12", "23"], None)),
        ("% 2 3 3\n1 2 4\n2 3 5\n", (["12", "23"], [4, 5])),
        ("# my edges\na b\n# more here\nb c\n", (["ab", "bc"], None)),
        ("1,2,1700000000\n2,3,1700000001\n", (["12", "23"], None)),
        ("a b {'weight': 4}\nb c {'weight': 5}\n", (["ab", "bc"], [4, 5])),
        ("a b {}\nb c {}\n", (["ab", "bc"], None)),
        ("user,friend\n1,2\n2,3\n", (["12", "23"], None)),
        ("Friends, May\nDST,SRC\nb,a\nc,b\n", (["ab", "bc"], None)),
        ("#a,#b\n#b,#c\n", (["#a#b", "#b#c"], None)),
        ("source target weight\na b 0,5\nb c 1,5\n", (["ab", "bc"], [0.5, 1.5])),
    ],
)
def test_edge_lists(text, expected):
    assert edges_of(text) == expected


def test_a_first_row_that_may_be_either_is_refused():
    text = "ann,bob\ncy,di\ndi,ed\n"
    with pytest.raises(UsageError, match="line 1: 'ann' and 'bob' could be an edge or the header"):
        edges_of(text)
    assert edges_of(text, source_column="bob", target_column="ann")[0] == ["dicy", "eddi"]
    Path("n.csv").write_text(
        "id,label\n" + "".join(f"{n},{len(n)}\n" for n in text.replace(",", " ").split())
    )
    assert edges_of(text, nodes="n.csv")[0] == ["annbob", "cydi", "died"]


def write_blob_edges():
    graph = blobs(150)
    np.savetxt("edges.txt", graph.edge_index.T, fmt="%d")
    pd.DataFrame({"id": range(150), "label": graph.y}).to_csv("labels.csv", index=False)


def test_edges_alone_predict_links_and_their_features_hide_the_held_out_ones():
    write_blob_edges()
    data = GraphFiles(edges="edges.txt")
    assert data.spec["level"] == "link"
    np.savetxt("seen.txt", data.graph.edge_index.T, fmt="%d")
    assert_close(data.graph.x, GraphFiles("labels.csv", "seen.txt").graph.x)
    assert not torch.allclose(data.graph.x, GraphFiles("labels.csv", "edges.txt").graph.x)


def test_labels_and_edges_are_enough_to_learn_from(cli):

    write_blob_edges()
    files = "--data GraphFiles --data.nodes labels.csv --data.edges edges.txt"
    cli(f"fit --model GCN {files} --run_dir run --trainer.max_epochs 30 --diagnostics 0")
    assert result("run")["test"] > 0.9
