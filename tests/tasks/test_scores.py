"""The scores' values, the default headline, and what guessing scores."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from torch.utils._python_dispatch import TorchDispatchMode

import zoo
from datamodules import Benchmark, GraphDataModule, NodeGraph, UsageError
from datamodules.describe import usual_metric
from tests.support.helpers import read_rows, result, write_folder, write_rows
from zoo.runs.scoring import guessing
from zoo.tasks.scores import SCORES

FIT = "fit --model MLP --trainer.max_epochs 3 --diagnostics 0 --data GraphFiles --run_dir run"


class Labels(GraphDataModule):
    def __init__(self, y, kind, **options):
        super().__init__(**options)
        self.y, self.kind = y, kind

    def read(self, spec):
        y = self.y
        names = [str(n) for n in range(int(y.max()) + 1 if y.dim() == 1 else y.size(1))]
        named = {"classes" if y.dim() == 1 else "targets": names}
        return NodeGraph(x=torch.zeros(len(y), 1), y=y, target_kind=self.kind, **named)


def classes(*counts):
    y = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    return y, "binary" if len(counts) == 2 else "multiclass"


def labels(*ones):
    return (torch.arange(100)[:, None] < torch.tensor(ones)).double(), "multilabel"


def scored(folder, part):
    """Return the ids of a part of a run's split."""
    return [row["id"] for row in read_rows(f"{folder}/split.csv") if row["split"] == part]


@pytest.mark.parametrize(
    ("target", "metric"),
    [
        (classes(60, 40), "accuracy"),
        (classes(79, 21), "accuracy"),
        (classes(80, 20), "roc_auc"),
        (classes(1, 99), "roc_auc"),
        (classes(50, 30, 20), "accuracy"),
        (classes(50, 0, 50), "accuracy"),
        (classes(90, 5, 5), "balanced_accuracy"),
        (classes(49, 49, 2), "balanced_accuracy"),
        (labels(2, 50), "ap"),
        (labels(97, 50), "roc_auc"),
        ((torch.rand(9, 1), "regression"), "mae"),
        ((torch.rand(9, 2), "regression"), "normalised_mae"),
    ],
)
def test_the_usual_headline(target, metric):
    assert usual_metric(Labels(*target).graph) == metric


def test_unlabelled_rows_are_no_class_and_a_benchmark_keeps_its_own_score():
    graph = Labels(torch.tensor([-1] * 90 + [0, 1] * 5), "binary").graph
    assert usual_metric(graph) == "accuracy"
    graph = Labels(*classes(99, 1)).graph
    graph.metric = "accuracy"
    assert usual_metric(graph) == "accuracy"


def test_a_rare_class_is_scored_beside_guessing(cli):
    rows = [[f"n{i}", i * 37 % 11, "yes" if i % 20 == 7 else "no"] for i in range(200)]
    write_rows("nodes.csv", [["id", "size", "label"], *rows])
    outcome = cli(f"{FIT} --data.nodes nodes.csv")
    assert "Score: roc_auc, since a class is rare" in outcome.err
    said = outcome.out
    found = result("run")
    assert (found["metric"], found["baseline"], found["device"]) == ("roc_auc", 0.5, "cpu")
    assert said.startswith("roc_auc: val") and "guessing scores 0.5000" in said
    assert "guessing, on test</dt><dd>0.5000" in Path("run/report.html").read_text("utf-8")
    said = cli("validate --ckpt_path run/best.ckpt --data.metric accuracy").out
    assert said.startswith("accuracy: val") and "guessing scores 0.9500" in said


def test_guessing_goes_by_the_training_labels_alone():
    data = Labels(*classes(50, 30, 20), split="random")
    task = zoo.MLP(data.spec).task
    assert guessing(task, data, "test", ["accuracy", "balanced_accuracy", "roc_auc"]) == {
        "test/accuracy": pytest.approx(0.5),
        "test/balanced_accuracy": pytest.approx(1 / 3),
        "test/roc_auc": pytest.approx(0.5),
    }
    data = Labels(torch.arange(50.0).double()[:, None] ** 2, "regression")
    train, _, test = (data.graph.y[part] for part in data.split)
    found = guessing(zoo.MLP(data.spec).task, data, "test", ["mae"])
    assert found == {"test/mae": pytest.approx(float((test - train.mean()).abs().mean()))}
    data = Labels(*labels(10, 70))
    test = data.graph.y[data.split.test]
    found = guessing(zoo.MLP(data.spec).task, data, "test", ["ap", "accuracy"])
    assert found["test/ap"] == pytest.approx(float(test.mean()))
    assert found["test/accuracy"] == pytest.approx(
        float((test == torch.tensor([0, 1])).double().mean())
    )


@given(st.integers(-12, 12), st.sampled_from([0, 1e3, 1.7e9]), st.integers(0, 99))
def test_r2_is_scikit_learns_in_any_units(power, offset, seed):
    y, values = (np.random.default_rng(seed).normal(size=(2, 30, 2)) + offset) * 10.0**power
    ours = SCORES["regression"]["r2"](torch.tensor(values), torch.tensor(y))
    assert float(ours) == pytest.approx(metrics.r2_score(y, values), abs=1e-6)


@pytest.mark.parametrize(("mean", "unit"), [(0, 1e-7), (1.7e9, 1)])
def test_r2_survives_from_the_file_to_the_predictions(cli, mean, unit):
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    truth = {f"n{i}": float(mean + unit * value) for i, value in enumerate(x + noise)}
    write_rows("nodes.csv", [["id", "x", "y"], *zip(truth, x, truth.values(), strict=True)])
    cli(f"{FIT} --data.nodes nodes.csv --data.target y --data.metric r2")
    cli("predict --ckpt_path run/best.ckpt --output p.csv")
    predicted = {row["id"]: float(row["prediction"]) for row in read_rows("p.csv")}
    pairs = [(truth[name], predicted[name]) for name in scored("run", "test")]
    expected = metrics.r2_score(*zip(*pairs, strict=True))
    assert result("run")["test"] == pytest.approx(expected, abs=1e-5)


def test_a_targets_unit_does_not_change_the_selection(cli):
    x, z, *noise = np.random.default_rng(0).normal(size=(4, 60))
    found = []
    for unit in (1, 2**20):
        rows = zip(x, z, x + noise[0] / 3, unit * noise[1], strict=True)
        write_rows("nodes.csv", [["x", "z", "a", "b"], *rows])
        cli(f"{FIT}{unit} --data.nodes nodes.csv --data.target [a,b] --trainer.max_epochs 15")
        found.append([result(f"run{unit}")[key] for key in ("best_epoch", "val", "test")])
    assert found[0] == pytest.approx(found[1])


@given(st.integers(2, 12), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_class_scores_are_scikit_learns(size, seed):
    random = torch.Generator().manual_seed(seed)
    probs, y = torch.rand(15, size, generator=random), torch.randint(size, (15,), generator=random)
    chosen, ours = probs.argmax(1), SCORES["multiclass"]
    expected = {
        "accuracy": metrics.accuracy_score(y, chosen),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, chosen),
        "macro_f1": metrics.f1_score(y, chosen, average="macro"),
    }
    assert {name: float(ours[name](probs, y)) for name in expected} == pytest.approx(expected)


def test_deterministic_scores_need_no_more_memory_than_the_predictions():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            made = func(*args, **kwargs or {})
            self.size = max(self.size, made.numel() if torch.is_tensor(made) else 0)
            return made

    probs, y = torch.rand(60, 20).double().softmax(1), torch.arange(60) % 20
    torch.use_deterministic_algorithms(True)
    try:
        with Largest() as largest:
            for score in SCORES["multiclass"].values():
                score(probs, y)
    finally:
        torch.use_deterministic_algorithms(False)
    assert largest.size == probs.numel()


def test_hits_need_as_many_negatives_as_their_number(cli):
    pairs = [(f"n{i}", f"n{(i + step) % 70}") for i in range(70) for step in (1, 3)]
    write_rows("edges.csv", [["source", "target"], *pairs])
    line = f"{FIT} --data.edges edges.csv --data.task link"  # 7 negatives validate, and 21 test
    for owner in ("data", "model"):
        said = cli(f"{line} --{owner}.metric hits@10", status=2).err
        assert "hits@10 needs 10 pairs that are not links, and the val split has 7" in said
    cli(line)
    hits = {key for key in result("run")["scores"] if "hits" in key}
    assert hits == {"test/hits@10", "test/hits@20"} and result("run")["baseline"] == 0.5


@pytest.mark.parametrize(
    ("metric", "message"), [("loss", "--model.metric loss"), ("mae", "--data.metric cannot be")]
)
def test_a_headline_that_the_target_lacks_is_refused(metric, message):
    with pytest.raises(UsageError, match=message):
        zoo.MLP(Benchmark("Wine", metric=metric).spec)


def test_few_shot_is_scored_by_the_named_metric(cli):
    write_folder("target", 30)
    line = "test --ckpt_path agentgfm-base --data FewShot --data.target target --data.draws 3"
    said = cli(f"{line} --data.metric roc_auc --run_dir run").out
    found = result("run")
    assert said.startswith("roc_auc: test") and "over the draws" in said
    assert found["test"] > found["baseline"] == 0.5


def test_scores_equal_scikit_learns():
    y, probs = torch.arange(60) % 3, torch.randn(60, 3).double().softmax(1)
    ours = {name: float(score(probs, y)) for name, score in SCORES["multiclass"].items()}
    assert ours == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, probs.argmax(1)),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, probs.argmax(1)),
            "macro_f1": metrics.f1_score(y, probs.argmax(1), average="macro"),
            "roc_auc": metrics.roc_auc_score(y, probs, multi_class="ovr"),
            "ap": metrics.average_precision_score(y, probs),
        }
    )
    pair = torch.stack([1 - probs[:, 0], probs[:, 0]], dim=1)
    expected = metrics.average_precision_score(y == 0, probs[:, 0])
    assert float(SCORES["binary"]["ap"](pair, (y == 0).long())) == pytest.approx(expected)
    truth = probs + torch.randn(60, 3)
    assert float(SCORES["regression"]["r2"](probs, truth)) == pytest.approx(
        metrics.r2_score(truth.numpy(), probs.numpy())
    )
    expected = metrics.root_mean_squared_error(truth.numpy(), probs.numpy())
    assert float(SCORES["regression"]["rmse"](probs, truth)) == pytest.approx(expected)


def test_a_label_with_one_value_is_left_out_of_the_average():
    y = torch.tensor([[1.0, 0], [0, 0], [torch.nan, 0]])
    assert SCORES["multilabel"]["roc_auc"](torch.tensor([[0.9, 0.1], [0.2, 0.3], [1, 1]]), y) == 1
