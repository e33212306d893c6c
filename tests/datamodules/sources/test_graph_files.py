import re
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from datamodules import GraphFiles, UsageError
from tests.support.helpers import write_rows

NODES = """id,size,flag,colour,label
007,1.5,0,red,yes
7,2.5,1,blue,no
NA,,0,red,
None,5,1,blue,yes
e,3,1,red,no
"""
EDGES = "source,target,weight\n007,7,0.5\nNA,None,2\n"


def load(nodes=NODES, edges=EDGES, spec=None, **options):
    Path("nodes.csv").write_bytes(nodes.encode())
    Path("edges.csv").write_bytes((edges or "").encode())
    data = GraphFiles("nodes.csv", edges and "edges.csv", **options)
    if spec is not None:
        data.use_spec(spec)
    return data


def assert_clean(graph):
    assert graph.ids == ["007", "7", "NA", "None", "e"]
    assert (graph.classes, graph.y.tolist()) == (["no", "yes"], [1, 0, -1, 1, 0])
    size = (torch.tensor([1.5, 2.5, 3, 5, 3]) - 3) / 1.625**0.5
    rest = torch.tensor([[0.0, 1, 0], [1, 0, 1], [0, 1, 0], [1, 0, 1], [0, 1, 1]])
    assert_close(graph.x, torch.cat([rest, size[:, None]], dim=1))
    assert graph.edge_index.tolist() == [[0, 1, 2, 3], [1, 0, 3, 2]]
    assert graph.edge_weight.tolist() == [0.5, 0.5, 2, 2]


def in_header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


RESAVED = {
    "clean": str,
    "tabs": lambda t: t.replace(",", "\t"),
    "semicolons and decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "byte-order mark and CRLF": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "upper-case header": in_header(str.upper),
    "blank rows": lambda t: "\n" + t.replace("\n", "\n\n,,\n"),
    "padding": lambda t: t.replace(",", " , "),
    "title": lambda t: "Export of 3 May\n\n" + t,
    "padded title": lambda t: "Export,,\n" + t,
    "trailing separators": lambda t: t.replace("\n", ",\n"),
    "quotes": lambda t: re.sub(r"[^,\n]+", r'"\g<0>"', t),
    "columns reversed": lambda t: "".join(",".join(r.split(",")[::-1]) + "\n" for r in t.split()),
    "pandas index": lambda t: "".join(f"{i or ''},{r}\n" for i, r in enumerate(t.splitlines())),
}


@pytest.mark.parametrize("change", RESAVED.values(), ids=RESAVED)
def test_files_as_people_save_them(change):
    assert_clean(load(change(NODES), change(EDGES)).graph)


def test_a_fitted_spec_encodes_new_files():
    fitted = load()
    spec, expected = fitted.spec, fitted.graph.x[[1, 0]]
    expected[1, :2] = 0
    new = "extra,COLOUR,flag,size,id\nx,blue,1,2.5,p\ny,green,0,1.5,q\n"
    graph = load(new, "from,to,weight\np,q,1\n", spec).graph
    assert_close(graph.x, expected)
    assert graph.y.tolist() == [-1, -1]
    with pytest.raises(UsageError, match="no column 'size'"):
        _ = load(new.replace("size", "length"), "from,to\np,q\n", spec).graph


@pytest.mark.parametrize(
    ("values", "options", "kind"),
    [
        ("a b c a", {}, "multiclass"),
        ("1 2 10 1", {}, "multiclass"),
        ("1 2 10 1", {"target_kind": "regression"}, "regression"),
        ("0.5 2 NA 1", {}, "regression"),
        ("0.0 1.0 1.0 0.0", {}, "binary"),
    ],
)
def test_the_kind_of_target(values, options, kind):
    rows = "".join(f"{i},{value}\n" for i, value in enumerate(values.split()))
    graph = load("x,y\n" + rows, None, **options).graph
    assert (graph.target_kind, graph.ids, graph.edge_index) == (kind, list("0123"), None)


@pytest.mark.parametrize("name", ["", "paper", "paper_id"])
def test_ids_under_another_name_are_not_mistaken_for_row_numbers(name):
    graph = load(f"{name},x,y\n2,5.5,a\n0,6.5,b\n1,7.5,a\n", "from,to\n0,2\n", directed=True).graph
    assert (graph.ids, graph.edge_index.tolist(), graph.x.size(1)) == (list("201"), [[1], [0]], 1)


def test_a_split_column_is_the_split_and_no_feature():
    data = load("x,Split,y\n1,test,a\n2,Train,b\n3,train,a\n4,val,b\n5,,a\n", None)
    assert [part.tolist() for part in data.split] == [[1, 2], [3], [0]]
    assert data.spec["num_features"] == 1


def test_reordered_rows_keep_their_parts():
    header, *rows = ["id,x,y", *(f"n{i},{i},{'ab'[i % 2]}" for i in range(30))]
    spec = load("\n".join([header, *rows]), None).spec
    assert not load("\n".join([header, *rows[::-1]]), None, spec).changes_since_fit()


def test_odd_labels_stop_scoring_but_not_predicting():
    spec = load().spec
    data = load(NODES.replace("yes", "?"), spec=spec)
    assert len(next(iter(data.predict_dataloader())).target_index) == 5
    with pytest.raises(UsageError, match=r"line 2: '\?' in column 'label'"):
        data.test_dataloader()
    with pytest.raises(UsageError, match="line 3: 1e39 is far beyond"):
        _ = load(NODES.replace("2.5", "1e39"), spec=spec).graph


def test_several_targets():
    nodes = "x,p,q,r\n1,1,no,0.5\n2,,TRUE,2\n3,0,0,\n"
    labels = load(nodes, None, target=["p", "Q"], drop="r").graph
    assert labels.target_kind == "multilabel" and labels.x.size(1) == 1
    assert labels.y.nan_to_num(-1).tolist() == [[1, 0], [-1, 1], [0, 0]]
    assert load(nodes, None, target=["p", "r"], drop="q").graph.target_kind == "regression"


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES, EDGES + "\n7,07,1\n", r"edges.csv, line 5: '07' is not an id in nodes.csv"),
        (NODES, "007\nNA\n", "needs two columns"),
        (NODES, EDGES.replace("0.5", "-1"), "line 2: a weight must be above 0"),
        (NODES + "7,1,1,red,no\n", EDGES, "line 7: id '7' is also on line 3"),
        (NODES + ",1,1,red,no\n", EDGES, "line 7: the id is blank"),
        (NODES + "Total,12,3,,\n", EDGES, "line 7: 'Total' looks like a row of totals"),
        (NODES + "f,1,1\n", EDGES, "line 7: 3 cells"),
        (NODES + "f,1,5,1,red,no\n", EDGES, "line 7: 6 cells"),
        (NODES + 'f,1,1,"red,no\n', EDGES, "line 7: .*quotes"),
        (NODES + NODES, EDGES, "line 7: the header is repeated"),
        (NODES.replace("2.5", "big"), EDGES, "line 3: 'big' in column 'size'"),
        (NODES.replace("2.5", "inf"), EDGES, "line 3: 'inf' in column 'size'"),
        (NODES.replace("2.5", '"2,500"'), EDGES, "one decimal mark"),
        ('x,y\n"1,500",a\n20,b\n', None, "'1,500' .* thousands"),
        ("x;z;y\n1.500;0,5;a\n20;1;b\n", None, "'1.500' .* thousands"),
        ("x,y\n$5,a\n€7,b\n", None, "line 3: .* in one unit"),
        (NODES.replace("flag", "size"), EDGES, "two columns named 'size'"),
        (NODES.replace(",no\n", ",yes\n"), EDGES, "only the class 'yes'"),
        (NODES.replace("label", "outcome"), EDGES, "--data.target"),
        ("\n", EDGES, "is empty"),
        ("id,x,label\n", EDGES, "no rows"),
    ],
)
def test_faults_are_named(nodes, edges, message):
    with pytest.raises(UsageError, match=message):
        _ = load(nodes, edges).spec


def test_other_encodings_and_huge_files_are_refused(monkeypatch):
    data = load()
    Path("nodes.csv").write_text(NODES, encoding="utf-16")
    with pytest.raises(UsageError, match="UTF-8"):
        _ = data.graph
    monkeypatch.setattr("datamodules.limits.FILE.most", 10)
    with pytest.raises(UsageError, match="over the limit"):
        _ = load().graph


text = (
    st.text(st.sampled_from('aN07é,;"\t| =#'), min_size=1, max_size=6).map(str.strip).filter(bool)
)


@given(st.lists(text, min_size=4, max_size=12, unique=True))
def test_any_ids_survive(ids):
    rows = [[node, i, "ab"[i % 2]] for i, node in enumerate(ids)]
    write_rows("nodes.csv", [["id", "x", "label"], *rows])
    write_rows("edges.csv", [["source", "target"], ids[:2], ids[2:4]])
    graph = GraphFiles("nodes.csv", "edges.csv", directed=True).graph
    assert (graph.ids, graph.edge_index.tolist()) == (ids, [[0, 2], [1, 3]])
