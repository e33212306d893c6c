import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning.loggers import CSVLogger
from torch_geometric.data import Data

import zoo
from callbacks import (
    AttentionLogger,
    ForestLogger,
    ForestTrace,
    GraphDeltaLogger,
    GraphTrace,
    HaltingLogger,
    HaltingTrace,
    PatternTrace,
    Report,
    TraceLogger,
)
from datamodules import InMemory
from tests.support.easy import small_flags
from tests.support.helpers import (
    WINE,
    blobs,
    checkpoint,
    read_rows,
    trainer,
    write_rows,
)


def test_graph_delta_on_a_known_graph():
    class Learner:
        device = torch.device("cpu")

        def trace(self, kind, batch, **options):
            # Node 0 swaps its input edge from 1 for one from 2; node 1 keeps its edge from 3.
            edge_index = torch.tensor([[0, 1, 2, 3, 3], [0, 0, 0, 0, 1]])
            given, learned = torch.tensor([[0.5, 0.5, 0, 0, 1], [0.9, 0.1, 0.5, 0.2, 1]])
            return GraphTrace([0.5, 0.01], edge_index, given, learned, given)

    def batch(nodes, labels):
        return Data(num_nodes=4, target_index=torch.tensor(nodes), y=torch.tensor(labels))

    batches = {"train": batch([0, 1], [0, 1]), "val": batch([2], [0])}  # node 3 is a test node
    report = GraphDeltaLogger().report(Learner(), batches)
    assert {name.removeprefix("graph/"): value for name, value in report.numbers.items()} == {
        "refinements": 2,
        "change_1": 0.5,
        "change_2": 0.01,
        "edges_gained": 1,
        "edges_lost": 1,
        "homophily_input": 0,
        "homophily_learned": 1,
        "homophily_gained": 1,
        "homophily_lost": 0,
    }


def test_the_forest_logger_by_hand():
    class Module:
        device = torch.device("cpu")

        def trace(self, kind, batch):
            square = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]])
            edges = torch.cat([square, square.flip(0)], dim=1)
            # The paths 0–1–2–3, rooted at 1, and 1–2–3–0, rooted at 3.
            node, parent = [[1, 0, 2, 3], [3, 0, 2, 1]], [[1, 1, 1, 2], [3, 3, 3, 2]]
            trees = map(torch.tensor, (node, parent, [[0, 1, 1, 2]] * 2))
            return ForestTrace(edges[:, [0, 4]], edges, torch.ones(8), *trees)

    # Node 3 is a test node.
    known = {"train": ([0, 1], [0, 0]), "val": ([2], [1])}
    batches = {
        part: Data(target_index=torch.tensor(nodes), y=torch.tensor(y), num_nodes=4)
        for part, (nodes, y) in known.items()
    }
    report = ForestLogger().report(Module(), batches)
    assert {name.removeprefix("forest/"): v for name, v in report.numbers.items()} == pytest.approx(
        {
            "homophily_input": 1,
            "homophily_augmented": 1 / 2,
            "homophily_trees": 1 / 3,
            "edges_added": 3,
            "depth": 2,
            "depth_max": 2,
            "overlap": 2 / 3,
        }
    )


def test_the_halting_logger_by_hand():
    class Module:
        def trace(self, kind, batch):
            depth, half = torch.tensor([[1, 1, 3, 3], [2, 2, 2, 2]]), torch.full((2, 4), 0.5)
            gates = [torch.tensor([0.2, 0.4]), torch.empty(0)]
            return HaltingTrace(3, depth, half, half, gates, gates)

    numbers = HaltingLogger().report(Module(), {"train": None}).numbers
    shares = [numbers[f"halting/round_{r}_step_{t}"] for r in (1, 2) for t in (1, 2, 3)]
    assert shares == [0.5, 0, 0.5, 0, 1, 0] and numbers["halting/depth"] == 2
    assert (
        numbers["halting/reception_1"] == pytest.approx(0.3) and numbers["halting/trust_2"] == 0.5
    )


def test_the_attention_logger_by_hand(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)  # it would choose a backend

    class Module:
        def trace(self, kind, batch, rows):
            walks = [[5, 6, -1, -1], [5, 6, -1, -1], [5, 6, 5, 6], [5, 6, 7, 5]]
            attention = torch.tensor([[0.125, 0.125, 0.25, 0.5]])
            return PatternTrace(torch.tensor([walks]), torch.tensor([1, 1, 3, 3]), attention)

    numbers = AttentionLogger().report(Module(), {"train": None}).numbers
    kinds = {"path": 0.25, "backtrack": 0.25, "cycle": 0.5}
    assert {name.removeprefix("attention/"): v for name, v in numbers.items()} == pytest.approx(
        {"entropy": 1.75 / 2, "scale_1": 0.25, "scale_3": 0.75, **kinds}
    )


@pytest.mark.draws
def test_diagnostics_change_no_weight_and_stay_on_beside_a_users_callbacks(cli):
    line = (
        f"fit --model IDGL --model.anchors 30 --model.batch_norm true {WINE} --trainer.max_epochs 4"
    )
    cli(line, "--run_dir=on", "--diagnostics=2", "--trainer.callbacks+=LearningRateMonitor")
    cli(line, "--run_dir=off", "--diagnostics=0")
    on, off = (checkpoint(f"{name}/last.ckpt")["state_dict"] for name in ("on", "off"))
    torch.testing.assert_close(on, off, rtol=0, atol=0)
    rows = read_rows("on/metrics.csv")
    assert [row["epoch"] for row in rows if row["graph/edges_gained"]] == ["0", "2", "3"]
    assert [row["lr-Adam"] for row in rows] == ["0.02"] * 4
    assert Path("on/figures/graph_delta.png").read_bytes().startswith(b"\x89PNG")
    assert not Path("off/figures").exists()


def test_graph_delta_never_reads_test_labels(monkeypatch):
    def numbers(graph):
        seen = []
        monkeypatch.setattr(
            "callbacks.base._publish", lambda report, *_: seen.append(report.numbers)
        )
        torch.manual_seed(0)
        data = InMemory(graph)
        trainer(max_epochs=1, callbacks=GraphDeltaLogger()).fit(zoo.IDGL(data.spec), data)
        return seen[0]

    graph, part = blobs(), torch.arange(90) // 30
    graph.train_mask, graph.val_mask, graph.test_mask = (part == k for k in range(3))
    before = numbers(graph)
    graph.y[graph.test_mask] = 0
    assert numbers(graph) == before and before["graph/homophily_input"] == 1


def test_a_logger_is_idle_without_its_trace_and_a_failing_one_ends_nothing(caplog):
    class Broken(TraceLogger):
        def report(self, module, batches):
            raise RuntimeError("no ink")

    data = InMemory(blobs())
    model, run = zoo.GCN(data.spec), trainer(max_epochs=2, callbacks=[GraphDeltaLogger(), Broken()])
    run.fit(model, data)
    assert run.current_epoch == 2 and model.training
    assert "no ink" in caplog.text and "GraphDeltaLogger" not in caplog.text
    assert not Path("figures").exists()


@pytest.mark.parametrize("name", ["IDGL", "GSSC", "GPM", "FGL", "AgentGFM"])
@pytest.mark.draws
def test_no_label_or_id_breaks_a_figure_a_log_line_or_a_bar(name, cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # so that the bars are drawn
    odd = ["$\\frac{_$ <b>", "[/x] %s {0}", "名前\nимя"]
    rows = [[f"{odd[i % 3]}{i}", i % 3 + i / 50, i % 2, odd[i % 3]] for i in range(30)]
    write_rows("nodes.csv", [["id", "a", "[/b]", "$^$[/y]"], *rows])
    line = f"fit --model {name} {small_flags(name)} --data GraphFiles --data.nodes nodes.csv"
    said = cli(line, "--data.target=$^$[/y]", "--trainer.max_epochs=1", "--run_dir=run").err
    assert "failed" not in said and "Logging error" not in said and "█" in said
    assert list(Path("run/figures").glob("*.png"))
    assert [row["id"] for row in read_rows("run/split.csv")] == [row[0] for row in rows]


def test_a_callback_whose_default_is_an_enum(cli):
    line = "fit --model MLP --data Benchmark --data.name Wine --trainer.max_epochs 1"
    cli(f"{line} --trainer.callbacks+=Timer --run_dir run")
    assert "interval: step" in Path("run/config.yaml").read_text()


def test_a_figure_that_fails_keeps_the_earlier_one_and_the_numbers(caplog):
    class Blotted(TraceLogger):
        def report(self, module, batches):
            def savefig(path, **_):
                path.write_text(f"epoch {module.current_epoch}")
                if module.current_epoch:
                    raise OSError("no ink")

            return Report({"blots": 1.0}, figures={"a": SimpleNamespace(savefig=savefig)})

    data = InMemory(blobs())
    run = trainer(max_epochs=2, callbacks=Blotted(1), logger=CSVLogger("."), log_every_n_steps=1)
    run.fit(zoo.GCN(data.spec), data)
    assert [path.read_text() for path in Path("figures").iterdir()] == ["epoch 0"]
    rows = read_rows(Path(run.logger.log_dir, "metrics.csv"))
    assert [row["epoch"] for row in rows if row["blots"]] == ["0", "1"] and "no ink" in caplog.text
