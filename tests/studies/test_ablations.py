"""Grids, several data sets, folds, and the tables for a paper."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import zoo
from datamodules import UsageError
from tests.support.easy import Easy
from tests.support.helpers import WINE, read_rows, write_files
from zoo.records.paper_table import write_tables
from zoo.records.ranking import Ranking, RunRow

QUICK = "--trainer.max_epochs 2 --diagnostics 0"
ODD = "50% a_b & #1 $x$ {y} ~^\\input{z} [w] <i>|`*é名'\"--"


def ranking(scores, metric="accuracy"):
    rows = [
        RunRow(model, seed, "", metric, "", val=0.5, test=score)
        for model, own in scores.items()
        for seed, score in enumerate(own)
    ]
    return Ranking(Path(), metric, rows, "", [])


def test_an_ablation_on_two_data_sets_is_one_command_that_resumes(cli):
    write_files()
    own = {"class_path": "GraphFiles", "init_args": {"nodes": "nodes.csv", "edges": "edges.csv"}}
    Path("mine.yaml").write_text(yaml.safe_dump({"data": own}))
    line = f"compare --models GCN --datasets mine.yaml Wine --seeds 2 --jobs 2 {QUICK} --run_dir a"
    grid = "--grid={model.num_layers: [1, 2], dropout: [0.5]}"
    assert "a/table.tex" in cli(line, grid).out
    rows, stamps = (
        read_rows("a/results.csv"),
        lambda: [p.stat().st_mtime_ns for p in Path().rglob("*.ckpt")],
    )
    assert len(rows) == 8 and not any(row["error"] for row in rows)
    splits = {}
    for row in rows:
        folder = Path("a", row["data"], row["folder"])
        options = yaml.safe_load((folder / "config.yaml").read_text())["model"]["init_args"]
        assert (str(options["num_layers"]), options["dropout"]) == (row["num_layers"], 0.5)
        splits.setdefault((row["data"], row["seed"]), set()).add((folder / "split.csv").read_text())
    assert [len(each) for each in splits.values()] == [1] * 4
    header = "| model | num_layers | dropout | mine accuracy ↑ | Wine accuracy ↑ |"
    assert Path("a/table.md").read_text().startswith(header)
    before = stamps()
    cli(line, grid)
    loaded = zoo.load("a")
    assert stamps() == before and list(loaded) == ["mine", "Wine"]
    assert sorted(loaded.table.num_layers) == ["1", "1", "2", "2"]


def test_a_model_without_an_option_runs_once_and_folds_cover_every_item():
    options = {"max_epochs": 1, "diagnostics": 0, "grid": {"heads": [1, 2]}, "folds": 3}
    found = zoo.compare(["MLP", "GAT"], Easy(), **options)
    assert sorted(found.table.model) == ["GAT,heads=1", "GAT,heads=2", "MLP"]
    tested = [
        [int(row["id"]) for row in read_rows(run.folder / "split.csv") if row["split"] == "test"]
        for run in found.runs["MLP"]
    ]
    assert sorted(node for own in tested for node in own) == list(range(90))
    assert all(sum(node % 3 == 0 for node in own) == 10 for own in tested)


def test_folds_of_links_test_each_edge_once():
    tested = []
    for fold in range(4):
        data = Easy(task="link", split=f"fold:{fold}/4")
        rows = data.split.test[data.graph.y[data.split.test] == 1]
        tested += map(frozenset, data.graph.pairs[rows].tolist())
    assert len(tested) == len(set(tested)) == data.cleaned_graph.num_edges // 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--grid={model.layers: [1]}"], "none of the models has model.layers"),
        (["--grid={lr: 0.1}"], "a list of values"),
        (["--grid={lr: [0.1]}", "--model.lr=0.2"], "both alone and in --grid"),
        (["--grid={lr: [0.1, 0.1]}"], "both named"),
        (["--datasets=Wine"], "--datasets or --data"),
        (["--folds=3", "--splits=0"], "--folds or --splits"),
    ],
)
def test_mistakes_are_refused_before_any_run(flags, message, cli):
    assert message in cli(f"compare --models GCN {WINE}", *flags, status=2).err
    assert not Path("runs").exists()


def test_a_mistake_in_the_last_data_set_is_found_first():
    with pytest.raises(UsageError, match="second: "):
        zoo.compare("GCN", datasets={"first": Easy(), "second": Easy(split="100/0/0")})
    assert not Path("runs").exists()


def test_the_best_is_bold_and_its_equals_are_marked():
    scores = {"A": [0.9, 0.8, 0.7], "B": [0.88, 0.83, 0.66], "C": [0.5, 0.41, 0.3]}
    write_tables(Path(), {"up": ranking(scores), "down": ranking(scores, "mae")})
    assert Path("table.md").read_text().splitlines()[2:5] == [
        "| A | **0.800 ± 0.100** | 0.800 ± 0.100 |",
        "| B | *0.790 ± 0.115* | 0.790 ± 0.115 |",
        "| C | 0.403 ± 0.100 | **0.403 ± 0.100** |",
    ]
    assert r"B & \underline{0.790 $\pm$ 0.115} & 0.790" in Path("table.tex").read_text()


@given(st.text(min_size=1))
def test_no_name_adds_a_row_or_a_column(name):
    write_tables(Path(), {name: ranking({name: [0.5, 0.6]})})
    lines = Path("table.md").read_text().splitlines()
    assert [line.replace("\\\\", "").replace("\\|", "").count("|") for line in lines[:4]] == [
        3,
        3,
        3,
        0,
    ]
    tex = Path("table.tex").read_text()
    assert tex.replace("\\&", "").count("&") == 2 and "%" not in tex.replace("\\%", "")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_table_compiles_alone_and_within_a_paper():
    write_tables(Path(), {ODD: ranking({ODD: [-0.9, 0.8], "[B]": [0.1, 0.2]})})
    paper = r"\documentclass{article}\usepackage{booktabs}"
    paper += r"\begin{document}\input{table}End\end{document}"
    Path("paper.tex").write_text(paper)
    for name in ("table", "paper"):
        done = subprocess.run(["pdflatex", "-halt-on-error", name], capture_output=True, input=b"")
        assert done.returncode == 0 and Path(f"{name}.pdf").exists(), done.stdout.decode()[-900:]
