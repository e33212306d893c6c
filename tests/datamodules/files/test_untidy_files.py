"""Lines that are not data, and columns that are not what they seem."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from datamodules import GraphFiles, UsageError
from datamodules.files.tables import read_table
from tests.support.tables import labelled, load, noise, refusal

PAIRS = [(f"n{i}", f"n{(3 * i + 1) % 20}") for i in range(20)]
EDGES = [",".join(pair) for pair in PAIRS]
NODES = ["id,x,z,y", *(f"n{i},{i % 7}.5,{i % 4},{i % 5}.25" for i in range(20))]


def write(name, lines):
    Path(name).write_text("\n".join(lines) + "\n")
    return name


def edges_of(lines, name="e.csv"):
    graph = GraphFiles(edges=write(name, lines), split="100/0/0").graph
    return graph.ids, graph.edge_index.tolist()


SPACED = [line.replace(",", " ") for line in EDGES]


@pytest.mark.parametrize(
    "lines",
    [
        ["source,target", *EDGES[:5], "# second batch, added in March", "# n5,n9", *EDGES[5:]],
        ["#exported 2024", *SPACED[:5], "#second part", *SPACED[5:]],
        ["#my graph", *SPACED],
        ["0,1", *EDGES],
        ["id,caller,callee", *(f"{row},{line}" for row, line in enumerate(EDGES))],
        ['"source" "target"', *(f'"{row}" "{u}" "{v}"' for row, (u, v) in enumerate(PAIRS))],
    ],
)
def test_edges_are_those_of_the_clean_file(lines):
    assert edges_of(lines) == edges_of(["source,target", *EDGES])


def test_an_id_may_be_a_columns_usual_name():
    assert "graph" in edges_of(["graph n5", *SPACED], "e.txt")[0]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["Friends, 2024", "a,b", *EDGES], "line 1: .* could be a title"),
        (["Friendship network 2024", *(f"{i} {i + 1} 1.5" for i in range(20))], "be a title"),
        ([",a,b,c", "a,0,1,0", "b,1,0,1", "c,0,1,0"], "adjacency matrix"),
    ],
)
def test_what_is_no_edge_is_refused(lines, message):
    with pytest.raises(UsageError, match=message):
        edges_of(lines)


@pytest.mark.parametrize(
    "lines", [["Customers, Paris, 2024", *NODES], [*NODES[:4], "# n6,1,1,1", *NODES[4:]]]
)
def test_nodes_are_those_of_the_clean_file(lines):
    graph, clean = (GraphFiles(write("n.csv", own)).graph for own in (lines, NODES))
    assert graph.ids == clean.ids and torch.equal(graph.x, clean.x)


@pytest.mark.parametrize("last", ["Total:,9,9,9", "Average,2,2,2", "Source: CRM export,,,"])
def test_what_stands_below_a_table_is_refused(last):
    with pytest.raises(UsageError, match=r"line 22: .* looks like a"):
        _ = GraphFiles(write("n.csv", [*NODES, last])).graph


def test_a_missing_id_column_is_named(caplog):
    spec = GraphFiles(write("n.csv", NODES)).spec
    renamed = GraphFiles(write("a.csv", [NODES[0].replace("id", "who"), *NODES[1:]]))
    assert renamed.read(spec).ids[1] == "n1" and "fitted ids" not in caplog.text
    GraphFiles(write("b.csv", [line.partition(",")[2] for line in NODES])).read(spec)
    assert "The fitted ids were in column 'id'" in caplog.text


def test_units_and_customer_numbers():
    lines = ["x,mass,userid,y", *(f"{i % 3},{i}.5 kg,{900 + 7 * i},{i % 2}" for i in range(20))]
    assert GraphFiles(write("n.csv", lines)).graph.num_features == 2


def test_text_without_spaces():
    parts = ["质量很好", "物流很快", "不推荐", "包装破损", "价格合适"]
    rows = (f"{parts[i % 5]}{parts[i // 5]},{i % 2}" for i in range(25))
    [column] = GraphFiles(write("n.csv", ["review,y", *rows])).spec["encoding"]["columns"]
    assert {"质量", "破损"} <= set(column["words"])


def test_parquet_lists_of_whole_numbers_and_with_gaps():
    pd.DataFrame({"v": [[1, 0], None, [3, 4]]}).to_parquet("t.parquet")
    table = read_table(Path("t.parquet"))
    assert [table.column(name) for name in table.header] == [["1", "", "3"], ["0", "", "4"]]


def test_a_word_for_a_gap_may_end_in_a_point():
    data = load(labelled(size=20, x=["Unk.", *range(2, 40, 2)]), missing=["Unk."])
    assert data.spec["encoding"]["columns"][0]["fill"] == 20


def test_the_summary_names_a_vector_once():
    data = load(labelled(v=[str(noise(12, seed).tolist()) for seed in range(60)]))
    assert "  numbers: v (12 entries), x" in data.graph.notes


def test_a_fraction_among_ids_does_not_hide_two_spellings():
    Path("e.csv").write_text("source,target\n1.5e+00,2\n2,3\n3.0,4\n")
    assert "'3.0' and '3' (line 3) would be two nodes" in refusal(GraphFiles(edges="e.csv"))
