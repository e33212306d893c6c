"""The role that each of a user's columns gets, and what `fit` says of it."""

import logging
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from torch.testing import assert_close

from datamodules import GraphFiles, UsageError
from datamodules.files.encoders import sentence_vectors, text_features
from tests.support.helpers import FILES, read_rows, result, write_files

SIZE = 60
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = (["cats", "dogs", "horses", "birds"], ["stocks", "bonds", "loans", "taxes"])


def people(**columns):
    random = np.random.RandomState(0)
    return pd.DataFrame({"x": random.randn(SIZE), "label": ["a", "b"] * (SIZE // 2), **columns})


def sentences():
    return [f"we talked about {TOPICS[i % 2][i // 2 % 4]} for {i + 10} hours" for i in range(SIZE)]


def load(frame, spec=None, edges=None, **options):
    frame.to_csv("nodes.csv", index=False)
    if edges is not None:
        Path("edges.csv").write_text(edges)
    data = GraphFiles("nodes.csv", edges and "edges.csv", **options)
    if spec is not None:
        data.use_spec(spec)
    return data


def role_of(name, cells, **options):
    notes = load(people(**{name: cells}), **options).graph.notes
    return next(line.partition(":")[0].strip() for line in notes if name in line.partition(":")[2])


@pytest.mark.parametrize(
    ("name", "cell", "role"),
    [
        (
            "who",
            lambda i: f"Ann {chr(65 + i % 26)}{'aeo'[i % 3]}n Lee",
            "left out, as only naming a row",
        ),
        ("home", lambda i: f"{i} rue de la Paix, Lyon", "left out, as only naming a row"),
        ("contact", lambda i: f"p{i}@example.org", "left out, as only naming a row"),
        ("userId", lambda i: 7919 * i, "left out, as only naming a row"),
        ("Phone number", lambda i: f"+1 555 01{i:02}", "left out, as only naming a row"),
        ("joined", lambda i: f"{i % 28 + 1:02}.03.2021", "left out, as dates"),
        ("nothing", lambda i: "", "left out, as empty"),
        ("paid", lambda i: 7919 * i, "numbers"),
        ("NO", lambda i: i / 7, "numbers"),
        ("city name", lambda i: ["New York", "Rio de Janeiro"][i % 3 > 0], "categories"),
        ("said", lambda i: sentences()[i], "text"),
        ("title", lambda i: f"Graph Networks {i}", "text"),
    ],
)
def test_roles(name, cell, role):
    assert role_of(name, [cell(i) for i in range(SIZE)]) == role


@pytest.mark.parametrize(
    ("option", "role"),
    [("numeric", "numbers"), ("categorical", "categories"), ("drop", "left out, as asked")],
)
def test_roles_can_be_forced(option, role):
    assert role_of("part_no", range(SIZE), **{option: "PART_NO"}) == role
    with pytest.raises(UsageError, match="no column 'xx'"):
        _ = load(people(), **{option: "xx"}).graph


def test_only_the_commonest_categories_are_kept():
    towns = [f"t{i:03}" for i in range(150) for _ in range(2 + (i >= 50))]
    graph = load(pd.DataFrame({"town": towns, "label": ["a", "b"] * 200})).graph
    assert graph.x.size(1) == 100 and graph.x.sum(1).tolist() == [0] * 100 + [1] * 300


def test_a_few_huge_values_do_not_flatten_the_rest():
    frame = people(views=[10 + i for i in range(SIZE - 1)] + [10**8]).drop(columns="x")
    fitted = load(frame)
    logs = np.arcsinh(frame["views"].to_numpy() / 20)  # the lowest tenth ends at 15, rounded
    np.testing.assert_allclose(fitted.graph.x[:, 0], (logs - logs.mean()) / logs.std(), atol=1e-5)
    assert_close(load(frame[:5], fitted.spec).graph.x, fitted.graph.x[:5])


def test_tf_idf_is_scikit_learns_and_is_kept():
    fitted = load(people(said=sentences()))
    expected = TfidfVectorizer(min_df=2, sublinear_tf=True).fit_transform(sentences()).toarray()
    assert_close(fitted.graph.x[:, :-1], 3 * torch.tensor(expected).float())
    new = pd.DataFrame({"x": 0, "SAID": [sentences()[3] + " unheard", ""]})
    x = load(new, fitted.spec).graph.x[:, :-1]
    assert_close(x[0], fitted.graph.x[3, :-1])
    assert not x[1].any()


def test_a_repeated_text_counts_towards_idf_each_time():
    said = [*sentences()[:-4], *sentences()[:1] * 4]
    [column] = (c for c in load(people(said=said)).spec["encoding"]["columns"] if "idf" in c)
    expected = TfidfVectorizer(vocabulary=column["words"]).fit(said).idf_
    assert column["idf"] == pytest.approx(expected) and "10" not in column["words"]


def test_sentence_embeddings(cli, monkeypatch):
    try:
        model = sentence_vectors._load.__wrapped__(sentence_vectors.Encoder.find(MODEL))
    except UsageError as error:
        pytest.skip(str(error))
    model.save("model")
    people(said=sentences()).drop(columns="x").to_csv("nodes.csv", index=False)
    data = "--data GraphFiles --data.nodes nodes.csv --data.text_model model"
    cli(f"fit --model MLP {data} --run_dir run --trainer.max_epochs 40 --diagnostics 0")
    assert result("run")["test"] == 1
    Path("new.csv").write_text("said\nmy kitten and my puppy\nthe bank raised interest rates\n")
    predict = "predict --ckpt_path run/best.ckpt --data.nodes new.csv --output p.csv"
    shutil.rmtree("model")
    assert "neither a model's folder" in cli(predict, status=2).err
    cli(predict, "--data.text_model", MODEL)  # the same model, from another place
    assert [row["prediction"] for row in read_rows("p.csv")] == ["a", "b"]
    monkeypatch.setattr(sentence_vectors, "_load", None)  # the cache has all that is needed
    cli(predict, "--data.text_model", MODEL)
    monkeypatch.setattr(text_features, "_PROBE", "my kitten and my puppy")
    monkeypatch.setattr(sentence_vectors, "_load", lambda *_: model)
    assert "is not the one" in cli(predict, "--data.text_model", MODEL, status=2).err


@pytest.mark.parametrize(
    ("columns", "warned"),
    [
        ({"code": ["p", "q", "r", "s"] * 15}, True),
        ({"code": np.arange(SIZE) % 2 * 100 + np.arange(SIZE) / 7}, True),
        ({"code": ["p", "q"] * 24 + ["q", "p"] * 6}, False),
        ({"code": 5, "label": ["a"] * 30 + ["b"] * 30}, False),
        (
            {
                "code": np.arange(SIZE) + 1.1 * np.random.RandomState(1).randn(SIZE),
                "label": np.arange(SIZE) / 7,
            },
            True,
        ),
        ({"code": np.arange(SIZE) // 20, "label": np.arange(SIZE) / 7}, False),
    ],
)
def test_a_feature_that_gives_away_the_target(columns, warned, caplog):
    _ = load(people(**columns)).graph
    assert ("Column 'code' nearly gives away" in caplog.text) == warned
    assert "'x'" not in caplog.text


def test_repeated_rows_are_merged_and_lone_classes_named(caplog):
    frame = people(id=range(SIZE))
    frame.loc[7, "label"] = "c"
    assert len(load(pd.concat([frame, frame[3:5]])).graph.ids) == SIZE
    assert "merged 2 row(s) that repeat an earlier one, the first on line 62" in caplog.text
    assert "one example" in caplog.text and "'c' (line 9)" in caplog.text


def test_unknown_nodes_can_be_dropped_or_added():
    frame, edges = people(id=range(SIZE)), "from,to,weight\n0,zed,2\n0,1,3\n"
    assert load(frame, None, edges, unknown_nodes="drop").graph.edge_weight.tolist() == [3, 3]
    graph = load(frame, None, edges, unknown_nodes="add").graph
    assert (graph.ids[-1], graph.y[-1], graph.edge_index[1].tolist()) == (
        "zed",
        -1,
        [1, SIZE, 0, 0],
    )


def test_the_column_that_fits_the_edges_is_offered():
    frame = people(id=np.arange(SIZE) + 1000, new_id=range(SIZE))
    with pytest.raises(UsageError, match=r"try --data\.id_column new_id"):
        _ = load(frame, None, "from,to\n0,1\n").graph
    assert load(frame, None, "from,to\n0,1\n", id_column="new_id").spec["num_features"] == 1


def test_columns_can_be_named():
    frame = people(key=range(SIZE), fold=["train", "val", "test"] * 20)
    names = {"source_column": "b", "target_column": "a", "weight_column": "w"}
    edges = "w,a,b,kind,new\n2,0,1,u,0\n3,2,3,u,1\n"
    data = load(frame, None, edges, **names, split_column="fold", id_column="key", directed=True)
    graph = data.graph
    assert (graph.edge_index.tolist(), graph.edge_weight.tolist()) == ([[1, 3], [0, 2]], [2, 3])
    assert (graph.edge_attr.tolist(), graph.x.size(1)) == ([[0], [1]], 1)
    assert data.split.val.tolist() == list(range(1, SIZE, 3))


def test_an_encoding_from_before_edge_features_and_text_still_governs():
    frame = people(id=range(SIZE), said=sentences())
    spec = load(frame, None, "from,to\n0,1\n", drop="said").spec
    spec["encoding"] = {key: spec["encoding"][key] for key in ("columns", "id_column")}
    graph = load(frame, spec, "from,to,since\n0,1,1999\n1,2,2001\n").graph
    assert graph.x.size(1) == 1 and graph.edge_attr is None


def test_fit_says_what_it_understood_and_takes_its_split_back(cli, caplog):
    caplog.set_level(logging.INFO)
    write_files()
    with Path("edges.csv").open("a") as file:
        file.write("7,7\n")
    said = cli(f"fit --model MLP {FILES} --run_dir a --trainer.max_epochs 1").err
    for part in (
        "nodes.csv: 60 nodes\n  id: id\n  target: label\n",
        "  numbers: a, b, c\n  categories: colour (2)",
        "Edges: 121 listed, 1 self-loops dropped",
        "made undirected",
        "6 unlabelled\n  train: 11 × NA, 11 × cat, 10 × 007\n",
    ):
        assert part in said
    again = "--data.split a/split.csv --data.seed 5"
    cli(f"fit --model MLP {FILES} --run_dir b --trainer.max_epochs 1 {again}")
    assert read_rows("a/split.csv") == read_rows("b/split.csv")


def test_a_split_column_that_is_overridden_draws_a_warning(caplog):
    Path("t.csv").write_text("x,fold,y\n" + "1,train,a\n2,val,b\n3,test,a\n4,train,b\n" * 5)
    assert len(GraphFiles("t.csv", split_column="fold").split.train) == 10
    assert "not by column" not in caplog.text
    assert len(GraphFiles("t.csv", split_column="fold", split="random").split.train) == 12
    assert "not by column 'fold'" in caplog.text


@pytest.mark.parametrize(
    ("pattern", "is_id"),
    [("{:04}", True), ("C{}", True), ("{}", False), ("{}0", False), ("{}.5", False)],
)
def test_a_first_column_of_codes_is_the_id_of_a_table_alone(pattern, is_id):
    cells = [pattern.format(number) for number in range(20, 0, -1)]
    rows = (f"{cell},{row % 3},{'ab'[row % 2]}\n" for row, cell in enumerate(cells))
    Path("t.csv").write_text("customer,x,y\n" + "".join(rows))
    graph = GraphFiles("t.csv").graph
    assert (graph.ids == cells, graph.num_features) == (is_id, 2 - is_id)
    assert GraphFiles("t.csv", categorical="customer").graph.num_features == 21


def test_accents_are_the_same_however_they_are_encoded():
    rows = [
        f"Zürich{row % 2},a café or a bar{row % 7} in a crêperie{row % 5},a" for row in range(35)
    ]
    text = "\n".join(["city,review,y", *rows, "Bern,,b"])
    Path("a.csv").write_text(text)
    Path("b.csv").write_text(text[:300] + unicodedata.normalize("NFD", text[300:]))
    assert torch.equal(GraphFiles("a.csv").graph.x, GraphFiles("b.csv").graph.x)
