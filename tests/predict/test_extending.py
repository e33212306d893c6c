"""`--extend` against predicting on the joined tables, and what it refuses."""

import builtins
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import zoo
from datamodules import GraphFiles, UsageError
from tests.support.growing import OLD, tables

EXTEND = "predict --ckpt_path run/best.ckpt --extend true --output out.csv"
NEW = "--data.nodes new.csv --data.edges new_edges.csv"


def fit(**data):
    return zoo.fit("GCN", GraphFiles(**data), max_epochs=2, diagnostics=0, run_dir="run")


def fit_files():
    names = ("nodes.csv", "edges.csv", "new.csv", "new_edges.csv")
    for name, table in zip(names, found := tables(), strict=True):
        table.to_csv(name, index=False)
    return fit(nodes="nodes.csv", edges="edges.csv", target="label"), *found


def test_the_command_equals_joined_files_and_names_the_new_line(cli):
    run, nodes, edges, new, links = fit_files()
    joined = GraphFiles(pd.concat([nodes, new]), pd.concat([edges, links]))
    expected = run.predict(joined, coverage=0.8)[OLD:]
    new[["town", "size", "id"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    cli(f"{EXTEND} {NEW} --coverage 0.8 --embeddings z.npy")
    pd.testing.assert_frame_equal(
        pd.read_csv("out.csv"), expected.reset_index(drop=True), check_dtype=False
    )
    assert np.array_equal(np.load("z.npy"), run.embeddings(joined).iloc[OLD:, 1:])

    def refusal(nodes=new, edges=links):
        nodes.to_csv("new.csv", index=False)
        edges.to_csv("new_edges.csv", index=False)
        with pytest.raises(UsageError) as error:
            run.predict(GraphFiles("new.csv", "new_edges.csv"), extend=True)
        return str(error.value)

    assert "new.csv, line 4: id 'n7' is already" in refusal(new.replace("n62", "n7"))
    assert "new_edges.csv, line 3: 'n99' is not an id" in refusal(edges=links.replace("n54", "n99"))
    assert "new.csv has no column 'town'" in refusal(new.drop(columns="town"))
    assert "new.csv: column 'size' lies mostly far" in refusal(new.assign(size=new["size"] + 1e4))
    assert "new_edges.csv have none" in refusal(edges=links.drop(columns="weight"))


def test_a_moved_or_changed_graph_is_reported():
    _, nodes, _, new, links = fit_files()

    def extend(**settings):
        return zoo.load("run").predict(GraphFiles(new, links), extend=True, **settings)

    expected = extend()
    Path("nodes.csv").rename("moved.csv")
    with pytest.raises(UsageError, match=r"nodes\.csv has been moved.*--fitted_nodes"):
        extend()
    assert extend(fitted_nodes="moved.csv").equals(expected)
    nodes.assign(size=nodes["size"].mask(nodes.index == 58, 1.0)).to_csv("nodes.csv", index=False)
    with pytest.raises(UsageError, match="has changed since the fit: it differs in its features"):
        extend()
    assert not extend(allow_drift=True).equals(expected)


def test_a_loaded_run_reads_its_files_and_weights_once(monkeypatch):
    *_, new, links = fit_files()
    run = zoo.load("run")
    calls = (run.predict, lambda: run.predict(GraphFiles(new, links), extend=True))
    first, opened, real = [call() for call in calls], [], io.open
    for name in ("nodes.csv", "edges.csv"):
        Path(name).unlink()
    monkeypatch.setattr(torch, "load", None)
    for module in (builtins, io):
        monkeypatch.setattr(module, "open", lambda f, *a, **k: opened.append(f) or real(f, *a, **k))
    assert all(call().equals(before) for call, before in zip(calls, first, strict=True))
    assert not [name for name in opened if str(name).endswith((".ckpt", ".yaml", ".csv"))]
    assert first[1].index.equals(new.index)


def test_rows_without_ids_or_edges_are_numbered_on():
    nodes, _, new, _ = tables()
    nodes, new = nodes.drop(columns="id"), new.drop(columns="id")
    run = fit(nodes=nodes, target="label")
    assert run.predict(new, extend=True).equals(run.predict(pd.concat([nodes, new]))[OLD:])


def test_a_link_model_of_edges_alone_lists_links_for_the_new_nodes():
    _, edges, new, links = tables()
    run = fit(edges=edges)
    whole = run.predict(pd.concat([edges, links]), links_top=2)
    expected = whole[whole["source"].isin(new["id"])].reset_index(drop=True)
    assert len(expected) == 12 and run.predict(links, extend=True, links_top=2).equals(expected)
