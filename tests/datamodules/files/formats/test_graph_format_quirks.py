"""Graph files as tools other than networkx write them, and files beyond the limits."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

from datamodules import GraphFiles, UsageError, limits
from datamodules.files.graphs.input_tables import open_tables
from tests.support.capped import refusal


def read(name, text, encoding=None):
    """Return the nodes' columns, the edges' rows, and whether those go both ways."""
    Path(name).write_bytes(text.encode(encoding or "utf-8"))
    parts = open_tables({"path": Path(name)}, encoding)
    nodes = {column: parts.nodes.column(column) for column in parts.nodes.header}
    return nodes, sorted(map(parts.edges.row, range(len(parts.edges)))), parts.edges.undirected


def gml(edges, node='label "é"'):
    return (
        f'Creator "igraph"\ngraph\n[\n node [ id 0 {node} ]\n node [ id 1 label "b" ]\n{edges}\n]'
    )


@pytest.mark.parametrize("number", ["5e-05", "5E-5", "5.0e-05", "+50e-6"])
def test_gml_exponents(number):
    nodes, edges, _ = read(
        "g.gml", gml(f"edge [ source 0 target 1 weight {number} ]", 'label "5e3"')
    )
    assert (nodes, edges) == ({"id": ["5e3", "b"]}, [["5e3", "b", "5e-05"]])


def test_gml_with_gaps_comments_and_long_strings():
    node = '# 5" disk\n label "a # [" size NaN mass -1e+3 note "two\n lines"'
    nodes = read("g.gml", gml("", node))[0]
    assert [cells[0] for cells in nodes.values()] == ["a # [", "nan", "-1000.0", "two lines"]


@pytest.mark.parametrize("head", ["", "directed 1", "multigraph 0", "multigraph 1"])
def test_gml_with_a_repeated_edge(head):
    Path("g.gml").write_text(gml(head + " edge [ source 0 target 1 ]" * 2, 'label "a"'))
    graph = GraphFiles(path="g.gml", task="link", split="100/0/0").graph
    assert "Edges: 2 listed, 1 repeats or reverses merged; 1 kept" in "".join(graph.notes)


def gexf(declared="", values="", edges="", namespace="http://www.gexf.net/1.3"):
    return (
        f'<?xml version="1.0" encoding="UTF-8"?><gexf xmlns="{namespace}"><graph>{declared}<nodes>'
        f'<node id="a"><attvalues>{values}</attvalues></node><node id="é"/><node id="c"/></nodes>'
        f"<edges>{edges}</edges></graph></gexf>"
    )


@pytest.mark.parametrize(
    "namespace",
    ["http://www.gexf.net/1.3", "http://gexf.net/1.3", "http://www.gexf.net/1.3draft", ""],
)
def test_gexf_with_every_type(namespace):
    values = dict.fromkeys(("integer", "long", "byte", "short", "biginteger"), "7")
    values |= dict.fromkeys(("float", "double", "bigdecimal"), "0.5")
    values |= {"boolean": "True", "char": "x", "string": "x y"}
    values |= {f"list{kind}": f"[{value}, {value}]" for kind, value in values.items()}
    values["anyURI"] = "urn:a"
    declared = "".join(f'<attribute id="{k}" title="{k}" type="{k}"/>' for k in values)
    given = "".join(f'<attvalue for="{k}" value="{value}"/>' for k, value in values.items())
    text = gexf(f'<attributes class="node">{declared}</attributes>', given, "", namespace)
    expected = {kind: [value, "", ""] for kind, value in values.items()}
    assert read("g.gexf", text)[0] == {"id": ["a", "é", "c"], **expected}


def test_gexf_with_mixed_edges_and_a_label_that_changes():
    declared = '<attributes class="node" mode="dynamic"><attribute id="0" title="label" type="string"/></attributes>'  # noqa: E501
    values = '<attvalue for="0" value="new" start="10"/><attvalue for="0" value="old" start="9"/>'
    edges = '<edge source="a" target="c" type="directed" weight="2"/><edge source="c" target="é"/>'
    nodes, found, undirected = read("g.gexf", gexf(declared, values, edges))
    assert nodes["label"] == ["new", "", ""] and not undirected
    assert found == [["a", "c", "2.0"], ["c", "é", "1"], ["é", "c", "1"]]


def graphml(body, keys="", head=""):
    return f'{head}<graphml>{keys}<graph edgedefault="undirected">{body}</graph></graphml>'


def test_graphml_with_groups_defaults_and_undeclared_keys():
    keys = '<key id="k" attr.name="size" attr.type="short"><default>3</default></key>'
    body = '<node id="g"><graph><node id="a"><data key="k">4</data><data key="team">red</data></node></graph></node>'  # noqa: E501
    nodes, edges, _ = read(
        "g.graphml", graphml(body + '<edge id="0" source="g" target="a"/>' * 2, keys)
    )
    assert nodes == {"id": ["g", "a"], "size": ["3", "4"], "team": ["", "red"]}
    assert edges == [["g", "a", "3"]] * 2


def test_streets_with_lists_where_ways_were_merged():
    body = "".join(
        f'<node id="{n}"><data key="kind">{"ab"[n % 2]}</data></node>' for n in range(30)
    )
    for n in range(29):
        lanes, speed = ("['1', '2']", "['30', '50']") if n % 9 == 4 else (n % 3, 30 + n % 2 * 20)
        data = f'<data key="lanes">{lanes}</data><data key="speed">{speed}</data>'
        body += f'<edge source="{n}" target="{n + 1}">{data}</edge>'
    Path("g.graphml").write_text(graphml(body))
    with pytest.raises(UsageError, match=r"(?s)lanes.*speed"):
        _ = GraphFiles(path="g.graphml", target="kind").graph
    graph = GraphFiles(path="g.graphml", target="kind", drop=["lanes", "speed"]).graph
    assert graph.edge_index.size(1) == 58


VERTICES = '% A network\n*Vertices 3\n1 "O\'Neil x" 0.1 0.2 0.5\n2 b\n3 "é" 0.1 0.2 box team red\n'


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ("*Arcs\n*Edges\n1 2\n% later\n2 3 2.5 c Blue\n", ["12 1", "23 2.5"]),
        ("*Arcs\n1 2\n*Edges\n2 3\n", ["12", "23", "32"]),
        ("*Edgeslist\n1 2 3\n", ["12", "13"]),
        ("*Matrix\n0 0.5 0\n0 0 2\n0 0 0\n", ["12 0.5", "23 2.0"]),
    ],
)
def test_pajek(edges, expected):
    nodes, found, _ = read("g.net", VERTICES + edges)
    assert nodes == {"id": ["O'Neil x", "b", "é"], "team": ["", "", "red"]}
    number = {node: str(place + 1) for place, node in enumerate(nodes["id"])}
    assert [" ".join([number[u] + number[v], *rest]) for u, v, *rest in found] == expected


def test_a_graph_without_attributes_is_read_for_its_links():
    Path("g.net").write_text(
        "*Vertices 30\n*Edges\n" + "".join(f"{n} {n + 1}\n" for n in range(1, 30))
    )
    graph = GraphFiles(path="g.net").graph
    assert (len(graph.ids), graph.targets, int(graph.y.sum())) == (30, ("link",), 29)


def test_pajek_with_repeated_and_missing_labels_and_a_partition():
    text = "*Vertices 3 1\n1 x\n2 x\n*Edges\n1 3\n*Partition team\n*Vertices 3\n5\n5\n6\n"
    nodes, edges, _ = read("g.paj", text)
    assert (nodes["id"], nodes["team"], edges) == (["1", "2", "3"], ["5", "5", "6"], [["1", "3"]])
    with pytest.raises(UsageError, match="line 5: an edge joins two of the vertices 1 to 3"):
        read("g.net", text.replace("1 3", "1 4"))


@pytest.mark.parametrize(
    ("name", "text"),
    [("g.gml", gml("")), ("g.net", VERTICES), ("g.gexf", gexf())],
    ids=["gml", "pajek", "gexf"],
)
def test_other_encodings(name, text):
    for encoding in ("utf-16", "cp1252"):
        assert "é" in read(name, text, encoding)[0]["id"]
    with pytest.raises(UsageError, match=r"--data\.text_encoding"):
        open_tables({"path": Path(name)})


def test_matrix_market_is_read_whole_or_refused():
    text = "%MatrixMarket matrix coordinate real symmetric\r\n% note\r\n3 3 2\r\n2 1 0.5\r\n3 2 1e1"
    assert [row[2] for row in read("a.mtx", text)[1]] == ["0.5", "0.5", "10", "10"]
    for old, new in (("0.5", "0,5"), ("real", "integer"), ("real", "pattern")):
        with pytest.raises(UsageError, match="line 4: this is no entry"):
            read("a.mtx", text.replace(old, new))


def test_npz_with_a_split_of_numbers():
    ends = np.array([[0.0, 1, 2], [1, 2, 3]])
    np.savez("g.npz", edges=ends, y=[0, 1, 0, 1], idx_train=[0, 3], valid_idx=[1], test_idx=[2])
    assert [part.tolist() for part in GraphFiles(path="g.npz").split] == [[0, 3], [1], [2]]


def test_npz_labels_of_minus_one_are_a_class_if_they_are_trained_on():
    arrays = {"edges": [[0, 1, 2], [1, 2, 3]], "y": [0, 1, -1, 1]}
    for train, labels in (([0, 1], ["0", "1", "", "1"]), ([0, 2], ["0", "1", "-1", "1"])):
        np.savez("g.npz", **arrays, train_idx=train)
        assert open_tables({"path": Path("g.npz")}).nodes.column("label") == labels


def saved(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def declaring(shape, kind="<f8"):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive, archive.open("x.npy", "w") as x:
        np.lib.format.write_array_header_1_0(
            x, {"descr": kind, "fortran_order": False, "shape": shape}
        )
    return file.getvalue()


def zeros(megabytes):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(megabytes * limits.MB))
    return file.getvalue()


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
LAUGHS = f'<!DOCTYPE graphml [<!ENTITY e0 "ha">{LAUGHS}]>'
MARKET = "%%MatrixMarket matrix "
CSR = {"data": [1], "indices": [0], "indptr": [0, 1], "format": "csr"}


def attributes(count, nodes):
    own = (" ".join(f"a{n}_{k} 1" for k in range(count)) for n in range(nodes))
    return "graph [" + "".join(f" node [ id {n} {text} ]" for n, text in enumerate(own)) + "]"


BEYOND = {
    "deep.gml": (lambda: "graph [" + " a [" * 10**6, "100 levels"),
    "deep.graphml": (lambda: graphml("<node><graph>" * 10**6), "100 levels"),
    "deep.gexf": (lambda: "<gexf>" + "<nodes><node>" * 10**6, "100 levels"),
    "laughs.graphml": (lambda: graphml('<node id="&e9;"/>', head=LAUGHS), "XML entity"),
    "cell.graphml": (lambda: graphml(f'<node id="{"a" * 2**25}"/>'), "characters in a cell"),
    "cell.gml": (lambda: gml("", f'label "{"a" * 2**25}"'), "characters in a cell"),
    "wide.gml": (lambda: attributes(100_001, 1), "100,000 columns"),
    "sparse.gml": (lambda: attributes(1, 10_001), "100,000,000 cells"),
    "wide.graphml": (lambda: graphml("", "<key/>" * 100_001), "100,000 columns"),
    "nodes.net": (lambda: "*Vertices 2000000000\n", "declared nodes"),
    "nodes.mtx": (lambda: MARKET + "coordinate real general\n2000000000 2000000000 0", "declared"),
    "entries.mtx": (lambda: MARKET + "coordinate real general\n9 9 9000000000\n", "too short"),
    "dense.mtx": (lambda: MARKET + "array real general\n90000 90000\n1\n", "too short"),
    "shape.npz": (lambda: declaring((10**6, 10**6)), "too short"),
    "empty.npz": (lambda: declaring((10**10,), "<U0"), "too short"),
    "wide.npz": (lambda: saved(x=np.ones((1, 100_001), bool), edges=[[0], [0]]), "columns"),
    "nodes.npz": (lambda: saved(edges=[[0], [10**10]]), "declared nodes"),
    "scipy.npz": (lambda: saved(**CSR, shape=[10**10] * 2), "declared nodes"),
    "index.npz": (lambda: saved(**CSR | {"indices": [10**9]}, shape=[1, 1]), "cannot be read"),
}


@pytest.mark.parametrize("name", BEYOND)
def test_files_beyond_a_limit_are_refused_at_little_cost(name):
    make, message = BEYOND[name]
    Path(name).write_bytes(data.encode() if isinstance(data := make(), str) else data)
    assert message in refusal(lambda: open_tables({"path": Path(name)}))


@pytest.mark.parametrize(("name", "limit"), [("g.npz", limits.FILE), ("g.gml", limits.GRAPH_FILE)])
def test_the_unpacked_size_is_limited(name, limit, monkeypatch):
    monkeypatch.setattr(limit, "most", limits.MB)
    Path(name).write_bytes(zeros(2) if name == "g.npz" else bytes(2 * limits.MB))
    assert "limit of 1 MB" in refusal(lambda: open_tables({"path": Path(name)}))
