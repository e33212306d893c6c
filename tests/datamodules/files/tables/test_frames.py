"""DataFrames as people have them, beside the same data in files."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data

from datamodules import Documents, GraphFiles, Molecules, UsageError
from datamodules.files.edges.edge_table import read_pairs
from datamodules.files.tables import as_input, index_of, read_table, typed
from tests.support.tables import assert_same_data, contents, linked_ids, noise, refusal, used

SIZE = 40
RING = [(i, (i + 1) % SIZE) for i in range(SIZE)]


def nodes_of(**columns):
    return pd.DataFrame({"x": noise(SIZE), "label": ["no", "yes"] * (SIZE // 2), **columns})


def edges_of(ids):
    return pd.DataFrame([(ids[u], ids[v]) for u, v in RING], columns=["source", "target"])


def cells(frame, name="nodes"):
    return contents(read_table(as_input(frame, name)))


def written(frame, name, **options):
    writer = {"csv": "to_csv", "parquet": "to_parquet", "xlsx": "to_excel"}[name.split(".")[1]]
    getattr(frame, writer)(name, **{"index": False} | options)
    return name


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_frames_give_what_their_files_give(suffix):
    ids, gaps = np.arange(SIZE) * 7 + 100, np.arange(SIZE) % 9 == 0
    nodes = nodes_of(
        id=ids,
        label=pd.array(np.where(gaps, None, noise(SIZE, 1) > 0), "boolean"),
        visits=pd.array(np.where(gaps, None, np.arange(SIZE) % 7), "Int64"),
        city=pd.Categorical(np.where(gaps, None, ["Oslo", "Rome"] * 20), ["Rome", "Oslo", "Bern"]),
        height=pd.array(noise(SIZE, 2), pd.ArrowDtype(pa.float64())),
        member=noise(SIZE, 3) > 0,
        joined=pd.date_range("2020-01-01", periods=SIZE),
    ).sample(frac=1, random_state=0)
    edges = edges_of(ids).assign(weight=np.arange(SIZE) + 0.5, kind=["a", "b"] * 20)[::-1]
    data = GraphFiles(nodes, edges)
    files = written(nodes, f"nodes.{suffix}"), written(edges, f"edges.{suffix}")
    assert_same_data(data, GraphFiles(*files))
    assert used(data) == ["city", "height", "member", "visits", "x"]
    assert data.graph.classes == ["False", "True"]


@pytest.mark.parametrize("name", ["customer", None])
def test_a_named_index_or_one_of_text_holds_the_ids(name):
    ids = list(range(500, 500 - SIZE, -1)) if name else [f"n{i}" for i in range(SIZE)]
    nodes = nodes_of().set_axis(pd.Index(ids, name=name))
    for edges in (None, edges_of(ids)):
        data = GraphFiles(nodes, edges)
        assert (list(data.graph.ids), used(data)) == (list(map(str, ids)), ["x"])
    assert_same_data(data, GraphFiles(written(nodes, "n.csv", index=True), written(edges, "e.csv")))


def test_a_leftover_index_is_no_feature_and_no_id():
    nodes = nodes_of().sample(30, random_state=0)
    assert_same_data(GraphFiles(nodes), GraphFiles(written(nodes, "n.csv")))
    twice = pd.concat([nodes, nodes.assign(x=noise(30, 1))])
    assert_same_data(GraphFiles(twice), GraphFiles(written(twice, "n.csv")))


@pytest.mark.parametrize("kept", [SIZE, 30, 12])
def test_a_leftover_index_holds_the_ids_that_the_edges_use(kept):
    nodes = nodes_of().sample(kept, random_state=0)
    graph = GraphFiles(nodes, edges_of(range(SIZE)), unknown_nodes="drop").graph
    assert list(graph.ids) == list(map(str, nodes.index))
    assert linked_ids(graph) == {
        frozenset(map(str, pair)) for pair in RING if {*pair} <= {*nodes.index}
    }


def test_edges_may_count_the_rows_that_a_filter_left():
    nodes, edges = nodes_of().set_axis(np.arange(SIZE) * 3), edges_of(range(SIZE))
    assert_same_data(GraphFiles(nodes, edges), GraphFiles(written(nodes, "n.csv"), edges))


def test_a_column_of_ids_comes_before_a_leftover_index():
    nodes = nodes_of(paper=range(SIZE)).sample(frac=1, random_state=0)
    assert GraphFiles(nodes, edges_of(range(SIZE))).spec["encoding"]["id_column"] == "paper"


def test_a_multiindex_names_the_graphs_and_their_nodes():
    index = pd.MultiIndex.from_product([range(20), range(2)], names=["graph", "id"])
    nodes = pd.DataFrame({"x": noise(SIZE)}, index)
    edges = pd.DataFrame({"graph": range(20), "source": 0, "target": 1})
    graphs = pd.Series(["a", "b"] * 10)
    flat = nodes.reset_index(), edges, pd.DataFrame({"graph": range(20), "label": graphs})
    files = (written(table, f"{n}.csv") for n, table in enumerate(flat))
    assert_same_data(GraphFiles(nodes, edges, graphs), GraphFiles(*files))


def test_a_stacked_matrix_is_edges_and_a_square_one_is_refused():
    matrix = pd.DataFrame(np.roll(np.eye(SIZE), 1, axis=1) * 2)
    weights = matrix.stack()
    graph = GraphFiles(nodes_of(), weights[weights > 0]).graph
    assert linked_ids(graph) == {frozenset(map(str, pair)) for pair in RING}
    assert graph.edge_weight.unique().tolist() == [2]
    named = matrix.add_prefix("n").add_prefix("n", axis=0)
    for square in (matrix, named):
        assert "looks like an adjacency matrix" in refusal(GraphFiles(edges=square))


def test_columns_named_by_numbers_or_tuples():
    nodes = pd.DataFrame(np.c_[noise(SIZE), noise(SIZE, 1), np.arange(SIZE) % 2])
    data = GraphFiles(nodes, pd.DataFrame(RING), target=2, drop=[0])
    assert (used(data), data.graph.classes, data.graph.edge_index.size(1)) == (
        ["1"],
        ["0", "1"],
        80,
    )
    wide = pd.DataFrame([[1, 2]], columns=pd.MultiIndex.from_tuples([("age", "max"), ("y", "")]))
    assert cells(wide) == {"age_max": ["1"], "y": ["2"]}


def test_two_columns_of_one_name_are_refused():
    nodes = pd.concat([nodes_of(), pd.DataFrame({"x": noise(SIZE, 1)})], axis=1)
    assert refusal(GraphFiles(nodes)) == "DataFrame 'nodes' has two columns named 'x'."


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([1.0, np.nan, 12345678901.0], ["1", "", "12345678901"]),
        (pd.array([2**60 + 1, None], "Int64"), [str(2**60 + 1), ""]),
        ([" a ", None, np.nan, pd.NA], ["a", "", "", ""]),
        ([1, "b", 2.5, True, None, pd.NaT], ["1", "b", "2.5", "True", "", ""]),
        ([2**70, 1], [str(2**70), "1"]),
        ([True, None], ["True", ""]),
        (pd.Series([torch.tensor(3), None], dtype=object), ["3", ""]),
        ([None, None], ["", ""]),
        ([(0, 1), (1, 1)], ["(0, 1)", "(1, 1)"]),
        ([{}, {"a": 1}], ["{}", "{'a': 1}"]),
        ([["a"], ["b", 1]], ["['a']", "['b', 1]"]),
        (pd.Categorical([3, None, "a"]), ["3", "", "a"]),
        (pd.cut([1, 5], [0, 2, 9]), ["0 to 2", "2 to 9"]),
        (pd.arrays.SparseArray([0, 3]), ["0", "3"]),
        (pd.period_range("2020-01", periods=2, freq="M"), ["2020-01", "2020-02"]),
        (np.array([0.5, np.nan], np.float16), ["0.5", ""]),
        (np.array([1j]), ["1j"]),
    ],
)
def test_cells_of_any_type(values, texts):
    assert cells(pd.DataFrame({"c": values})) == {"c": texts}


@pytest.mark.parametrize("kind", [list, tuple, np.array, torch.tensor, lambda v: np.array([v])])
def test_vectors_in_cells(kind):
    vectors = np.arange(2 * SIZE).reshape(-1, 2) % 7 / 4
    nodes = nodes_of(v=pd.Series([None, *map(kind, vectors[1:].tolist())], dtype=object))
    vectors[0] = np.nan
    plain = nodes_of(**{"v[0]": vectors[:, 0], "v[1]": vectors[:, 1]})
    assert_same_data(GraphFiles(nodes), GraphFiles(plain))


def test_ids_that_became_floats_still_match():
    nodes, edges = nodes_of(id=np.arange(SIZE) + 10**10), edges_of(np.arange(SIZE) + 10**10)
    assert_same_data(GraphFiles(nodes, edges.astype(float)), GraphFiles(nodes, edges))
    assert "not exact" in refusal(GraphFiles(nodes, edges.astype("float32")))


def test_a_message_names_the_frame_and_the_label_of_the_row():
    nodes = nodes_of(id=range(SIZE)).astype({"x": object})[::-1]
    nodes.loc[7, "x"] = "oops"
    assert refusal(GraphFiles(nodes)).startswith("DataFrame 'nodes', row 7: 'oops' in column 'x'")
    edges = edges_of(range(1, SIZE + 1)).add_prefix("e", axis=0)
    assert refusal(GraphFiles(nodes.drop(columns="x"), edges)).startswith(
        "DataFrame 'edges', row 'e38': '40' is not an id in DataFrame 'nodes'"
    )


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (pd.DataFrame(), "DataFrame 'nodes' is empty"),
        (nodes_of()[:0], "DataFrame 'nodes' has a header but no rows"),
        (Data(x=torch.ones(2, 1)), "InMemory"),
        ([Data(x=torch.ones(2, 1))], "InMemory"),
        (np.ones((2, 2)), "DataFrame.*not .*ndarray"),
    ],
)
def test_what_is_no_table(nodes, message):
    with pytest.raises(UsageError, match=message):
        _ = GraphFiles(nodes).graph


def test_the_frame_and_the_source_do_not_change_each_other():
    values = noise(SIZE)
    nodes = pd.DataFrame({"x": values, "label": [0, 1] * 20, "v": [[0.5, 1]] * SIZE}, copy=False)
    before = pickle.loads(pickle.dumps(nodes))
    read, unread = GraphFiles(nodes), GraphFiles(nodes)
    _ = read.spec
    pd.testing.assert_frame_equal(nodes, before)
    values[:], nodes["label"], nodes.v[0][0] = 0, 5, 9
    assert_same_data(unread, read)


cell = st.none() | st.integers() | st.floats() | st.booleans() | st.text(max_size=3) | st.dates()


@settings(max_examples=60)
@given(st.lists(cell | st.lists(cell, max_size=2), min_size=1, max_size=4))
def test_any_objects_are_read_and_stored_alike(values):
    frame = as_input(pd.Series(values, dtype=object), "nodes")
    frame.save(Path("stored.parquet"))
    assert contents(read_table(Path("stored.parquet"))) == contents(read_table(frame))
    assert len(read_table(frame)) == len(values)


def test_molecules_and_documents():
    labels = {"label": [0, 1] * 6}
    molecules = pd.DataFrame({"smiles": ["C" * n + "O" for n in range(1, 13)], **labels})[::-1]
    assert_same_data(Molecules(molecules), Molecules(written(molecules, "m.csv")))
    texts = pd.DataFrame({"text": [f"a good film {n}" for n in range(12)], **labels})[::-1]
    data = Documents(texts)
    assert_same_data(data, Documents(written(texts, "d.csv")))
    new = Documents(pd.Series(["a film", "good"], pd.Index([7, 3], name="doc")))
    new.use_spec(data.spec)
    assert (list(new.graph.ids), new.graph.ptr.tolist()) == (["7", "3"], [0, 2, 3])


def test_a_split_and_pairs_to_score():
    parts = pd.Series(["train", "test"], [4, 9], name="part")
    assert cells(parts, "split") == {"id": ["4", "9"], "split": ["train", "test"]}
    graph = GraphFiles(nodes_of(id=range(SIZE, 0, -1))).graph
    pairs = as_input(pd.DataFrame({"from": [40, 1], "to": [39, 2]}, [5, 2]), "pairs")
    assert read_pairs(pairs, graph).tolist() == [[0, 1], [39, 38]]


@pytest.mark.parametrize(
    "values", [[7, 3], [True, False], [0.5, 2.0], ["007", "7"], pd.date_range("2020", periods=2)]
)
def test_ids_and_classes_return_to_their_type(values):
    column = pd.Series(values, name="c")
    frame = as_input(column, "nodes")
    frame.save(Path("stored.parquet"))
    for table in (frame, Path("stored.parquet")):
        found = typed(read_table(table).column("c"), [Path("t.csv"), table], "c")
        pd.testing.assert_series_equal(found, column, check_names=False)
    assert typed(["user:7"], [frame], "c").tolist() == ["user:7"]


def test_without_a_typed_column_only_plain_integers_are_integers():
    assert typed(["7", "-3"], [Path("t.csv")], None).tolist() == [7, -3]
    assert typed(["7", "007"], [], "id").tolist() == ["7", "007"]
    assert typed(["7"], [as_input(pd.DataFrame({"id": ["7"]}), "nodes")], "id").tolist() == ["7"]


def test_what_a_run_stores_is_read_as_the_frames_were():
    nodes = nodes_of(v=list(noise(2 * SIZE).reshape(-1, 2))).sample(30, random_state=0)
    split = pd.Series(["train", "val", "test"] * 10, nodes.index)
    data = GraphFiles(nodes, edges_of(range(SIZE)), split=split, unknown_nodes="drop")
    index, nodes["x"] = nodes.index, 0
    stored = data.replace(**data.store_inputs(Path("run")))
    assert sorted(stored.input_files()) == ["edges", "nodes", "split"]
    assert_same_data(stored, data)
    assert_same_data(data.replace(), data)
    assert stored.split.val.tolist() == list(range(1, 30, 3))
    assert (
        index_of(stored.tables["nodes"]).equals(index) and index_of(stored.tables["edges"]) is None
    )


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 3, 5]),
        pd.Index(["b", "a", "c"]),
        pd.Index([7, 3, 5], name="key"),
        pd.Index([7, 3, 5], name="n"),
    ],
)
def test_the_index_of_a_frame_and_of_its_stored_copy(index):
    frame = as_input(pd.DataFrame({"n": [7, 3, 5], "label": list("xyx")}, index), "nodes")
    frame.save(stored := Path("nodes.parquet"))
    assert index_of(frame).equals(index) and index_of(stored).tolist() == index.tolist()
    assert index_of(stored).name == (None if index.name == "n" else index.name)
    assert read_table(stored).header.count("n") == 1 and index_of(Path()) is None


def test_a_column_is_not_taken_for_the_names_of_targets():
    nodes = nodes_of()
    with pytest.raises(UsageError, match="target takes a column's name"):
        GraphFiles(nodes, target=nodes.label)
