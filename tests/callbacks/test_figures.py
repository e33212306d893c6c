"""Diagnostics for the best checkpoint, under `test`, and as figures for a paper."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from matplotlib.text import Text
from torch.testing import assert_close

import zoo
from callbacks import GraphTrace, TraceLogger
from datamodules import InMemory, Molecules
from tests.support.easy import SMALL, Easy
from tests.support.graphs import rings_and_trees
from tests.support.helpers import ROOT


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


@pytest.mark.parametrize(
    ("name", "many", "drawn", "logged"),
    [
        ("IDGL", None, "graph/edges", "graph/edges_gained"),
        ("IDGL", "graphs", "graph/edges", "graph/edges_gained"),
        ("AgentGFM", "graphs", "halting/steps", "halting/depth"),
    ],
)
def test_a_short_fit_shows_a_course_and_its_best_checkpoint(name, many, drawn, logged, cli):
    run = zoo.fit(name, Easy(many=many), max_epochs=7, model_options=SMALL[name], run_dir="run")
    assert run.history.dropna(subset=logged).epoch.tolist() == [0, 1, 2, 4, 6]
    cli("test --ckpt_path run/best.ckpt --run_dir again")
    file = f"figures/{drawn.replace('/', '_')}.png"
    assert Path("run", file).exists() and Path("again", file).exists()
    figures = run.figures()
    assert {drawn, f"{drawn.partition('/')[0]}/course", "score"} <= figures.keys()
    assert all(figure.get_figwidth() <= 3.5 for figure in figures.values())
    assert name != "IDGL" or {"gained", "lost"} <= {t.split()[0] for t in texts(figures[drawn])}


@pytest.mark.draws
def test_a_pattern_on_a_molecule_shows_its_atoms_in_a_legible_pdf():
    table = pd.read_csv(ROOT / "examples/molecules/compounds.csv").head(20)[["smiles"]]
    data = Molecules(table.assign(smiles="BrC" + table.smiles, y=table.index * 0.5), "y")
    run = zoo.fit("GPM", data, max_epochs=1, diagnostics=0, model_options=SMALL["GPM"])
    figure = run.figures()["attention/top_patterns"]
    figure.savefig("a.pdf")
    assert "Br" in texts(figure) and b"Type3" not in Path("a.pdf").read_bytes()
    assert min(text.get_fontsize() for text in figure.findobj(Text)) >= 7


class Peeking(TraceLogger):
    def report(self, module, batches):
        self.weights = {name: value.clone() for name, value in module.state_dict().items()}
        self.labelled = {int(n) for b in batches.values() for n in b.target_index[b.y >= 0]}


def test_the_last_report_has_the_best_weights_and_no_test_label():
    options = {"trainer_options": {"callbacks": [seen := Peeking()]}, "model_options": {"lr": 3.0}}
    run = zoo.fit("GCN", Easy(), max_epochs=9, **options)
    assert run.result["best_epoch"] < 8
    assert_close(seen.weights, run.model.state_dict())
    assert seen.labelled == set(torch.cat(run.data.split[:2]).tolist())


def test_a_collections_learned_graph_stays_within_each_graph_and_sums_to_one():
    data = InMemory(rings_and_trees(8))
    model = zoo.IDGL(data.spec, threshold=0.0, max_refinements=2).eval()
    batch = next(iter(data.dataloader("predict", [])))
    trace = model.trace(GraphTrace, batch, top=99)
    source, target = trace.edge_index
    assert batch.batch[source].equal(batch.batch[target]) and trace.changes
    totals = torch.zeros(len(batch.x)).index_add(0, target, trace.learned_weight)
    assert totals.max() == pytest.approx(1, abs=1e-4) == totals.median()
