"""Explanations: planted causes, exact effects, the user's names, and what is refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import zoo
from datamodules import Eigenpairs, GraphFiles, InMemory, UsageError, Walks
from tests.support import planted
from tests.support.easy import SMALL
from tests.support.growing import tables
from tests.support.reports import read_back
from zoo.predict.explaining import ablation, surroundings
from zoo.predict.explaining.scene import Hidden, Scene


def fit(model, data, epochs=2, **options):
    return zoo.fit(
        model, data, max_epochs=epochs, diagnostics=0, run_dir="run", model_options=options
    )


@pytest.mark.parametrize(
    ("model", "task", "epochs"),
    [("MLP", "column", 30), ("Trees", "neighbour", 2), ("GCN", "atom", 15)],
)
def test_a_planted_cause_is_found_but_not_by_untrained_weights(model, task, epochs):
    task = planted.TASKS[task]()
    run = fit(
        model, task.data, epochs, **({} if model == "Trees" else {"context": "none", "lr": 0.02})
    )
    items = planted.rightly_predicted(run, task)[:6]
    assert run.result["test"] > 0.85 and len(items) == 6
    assert planted.share_found(run, task, items) >= 0.8
    assert planted.share_by_chance(run, task, items, draws=3) <= 0.5


def test_effects_are_exact_and_find_a_few_among_many():
    calls = []

    def game(hidden):
        calls.append(shown := torch.ones(1000).index_fill(0, hidden, 0))
        return (shown[7].maximum(shown[900]) + 4 * shown[3] * shown[500] - 3 * shown[41])[None]

    parts, effects = ablation.effects(game, 1000)
    found = {int(part): float(own) for part, own in zip(parts, effects[:, 0], strict=True) if own}
    assert found.items() >= {3: 2.0, 500: 2.0, 41: -3.0}.items() and len(calls) < 150
    few = ablation.effects(lambda hidden: game(torch.tensor([7, 900, 41])[hidden]), 3)[1]
    assert few[:, 0].tolist() == [0.5, 0.5, -3]


def test_trees_contributions_add_up_and_keep_a_users_degree_apart():
    nodes, edges, *_ = tables(300, 300)
    degree = edges[["source", "target"]].stack().value_counts()[nodes["id"]].to_numpy()
    nodes = nodes.drop(columns="label").assign(degree=np.arange(300) % 7)
    nodes["cost"] = 3 * nodes["degree"] + nodes["size"] + 20 * degree
    run = fit("Trees", GraphFiles(nodes, edges, target="cost"), spread_labels=False)
    why = run.explain(["n0", "n100"], top=99)
    own = why[why["kind"] != "neighbour"].groupby("id")
    bases = own["prediction"].first() - own["effect"].sum()
    assert bases["n0"] == pytest.approx(bases["n100"], abs=0.01)
    named = why[(why["id"] == "n100") & (why["kind"] == "column")].set_index("name")["value"]
    assert named["degree"] == "2" and named["size"] == str(nodes["size"][100])
    assert named.index.is_unique and {*named.index} <= {"degree", "size", "town"}
    assert "statistic" in why["kind"].to_numpy()


@pytest.mark.draws
def test_the_command_writes_the_table_and_its_picture(cli):
    nodes, edges, new, links = (t.replace("n58", "=$\\x$") for t in tables())
    run = fit("GCN", GraphFiles(nodes.rename(columns={"town": "$\\y$"}), edges, target="label"))
    new.rename(columns={"town": "$\\y$"}).to_csv("new.csv", index=False)
    links.to_csv("links.csv", index=False)
    predict = "predict --ckpt_path run/best.ckpt --explain why.xlsx"
    cli(f"{predict} --extend true --data.nodes new.csv --data.edges links.csv --items n60")
    header, *rows = read_back("why.xlsx")
    why = run.explain("n60", GraphFiles("new.csv", "links.csv"), extend=True)
    assert header == [*why] == ["id", "prediction", "rank", "kind", "name", "value", "effect"]
    assert [row[4] for row in rows] == why["name"].tolist()
    assert {*why["name"]} == {"size", "$\\y$", "=$\\x$", "n54", "n62"}
    assert why["effect"].abs().is_monotonic_decreasing
    assert Path("why.png").read_bytes().startswith(b"\x89PNG")
    assert why.figure().axes[0].get_title() == f"n60: label = {why['prediction'][0]}"

    unasked, said = run.explain(top=1), run.predict().set_index("id")["prediction"]
    assert unasked["id"].nunique() == 10
    assert unasked["prediction"].tolist() == said[unasked["id"]].tolist()
    assert "no id 'n600'. Did you mean" in cli(f"{predict} --items n600", status=2).err
    idle = "predict --ckpt_path run/best.ckpt --output a.csv --items n1"
    assert "--items needs --explain" in cli(idle, status=2).err


def test_a_pair_is_explained_by_the_neighbours_of_its_ends():
    nodes, edges, *_ = tables()
    run = fit("GCN", GraphFiles(nodes, edges, target="label", task="link"), link_paths=False)
    why = run.explain(("n3", "n7")).set_index("name")
    assert why["value"][["n1", "n13"]].tolist() == ["of n3 and n7", "of n7"]
    best = run.predict(links_top=1).set_index("source")["target"]["n3"]
    assert {*run.explain("n3")["target"]} == {best}
    with pytest.raises(UsageError, match="'n999'"):
        run.explain(("n3", "n999"))


def test_the_nodes_and_edges_of_many_graphs_have_the_users_names():
    rows = [(g, f"v{g}{end}", (g * 7 + len(end)) % 5) for end in ("a", "bb") for g in range(20)]
    nodes = pd.DataFrame(rows, columns=["graph", "id", "charge"])
    edges = pd.DataFrame(
        [(g, f"v{g}a", f"v{g}bb") for g in range(20)], columns=["graph", "from", "to"]
    )
    graphs = pd.DataFrame({"graph": range(20), "heat": np.arange(20) % 3 / 2, "label": [0, 1] * 10})
    why = fit("GIN", GraphFiles(nodes, edges, graphs), **SMALL["GIN"]).explain(4).set_index("name")
    kinds = {"v4a": "node", "v4bb": "node", "v4a – v4bb": "edge", "charge": "column"}
    assert why["kind"].to_dict() == kinds | {"heat": "column"}
    assert why["value"]["heat"] == "0.5" and {*why["id"]} == {4}


def test_spread_labels_are_a_reason_of_their_own():
    x, y = torch.randn(400, 2, generator=torch.manual_seed(0)), torch.arange(400) // 40 % 2
    edges = torch.stack([torch.arange(399), torch.arange(1, 400)])
    run = fit("MLP", InMemory(Data(x, edges, y=y)), context="none", spread_labels=True)
    item = int(run.data.split.test[5])
    why, final = run.explain(item), run.predict().iloc[item]
    own = run.model(Data(x, edges))[item, int(final["prediction"])].detach()
    moved = torch.tensor(final[f"prob_{int(final['prediction'])}"]).logit() - own.logit()
    assert why["kind"][0] == "labels" and why["effect"][0] == pytest.approx(float(moved), abs=1e-3)


def test_a_large_graph_is_cut_to_the_items_surroundings(monkeypatch):
    nodes, edges, *_ = tables()
    run = fit("SAGE", GraphFiles(nodes, edges, target="label"), context="none", num_layers=2)
    whole = run.explain("n30")
    monkeypatch.setattr(surroundings, "MOST_NODES", 20)
    monkeypatch.setattr(surroundings, "_NEAREST", 14)
    assert len(surroundings.of_item(run.data.graph, run.model.spec, torch.tensor(30)).names) == 15
    pd.testing.assert_frame_equal(run.explain("n30"), whole, atol=1e-4)


def test_a_cut_keeps_the_eigenvectors_and_draws_the_walks_again():
    class Probe(zoo.MLP):
        def precompute_steps(self):
            return [Eigenpairs(2), Walks(8, 2)]

        def forward(self, batch):
            self.seen = batch
            return super().forward(batch)

    data = GraphFiles(*tables()[:2], target="label")
    model = Probe(data.spec, context="none").eval()
    scene = Scene(model, data.precompute(()), {}, None)
    scene.logits(torch.tensor([0]), Hidden(edges=torch.tensor([0])))
    assert model.seen.eigenvectors is scene.whole.eigenvectors
    assert model.seen.walk_choices[0, :, 0].max() == 0 < scene.whole.walk_choices[0, :, 0].max()


def test_fgl_keeps_its_trees(monkeypatch):
    run = fit("FGL", GraphFiles(*tables()[:2], target="label"), 1, **SMALL["FGL"])
    monkeypatch.setattr(type(run.model.guide), "augment", None)
    assert {*run.explain("n30")["kind"]} == {"column", "neighbour"}
