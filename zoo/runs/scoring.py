"""Fit or score with a ready trainer, and summarise the outcome."""

import sys
import time
from collections.abc import Iterable
from typing import Any

import psutil
import torch
from pytorch_lightning import Trainer

from datamodules import GraphDataModule
from zoo.core import checkpoint_format, fitted_data
from zoo.core.method import Method
from zoo.core.output import NonFiniteLoss
from zoo.runs.config import Checkpoint
from zoo.runs.recorder import Recorder
from zoo.tasks.scores import HITS
from zoo.tasks.task import Task


def fit_and_test(
    trainer: Trainer,
    model: Method,
    data: GraphDataModule,
    recorder: Recorder,
    resumed: Checkpoint | None,
    test: bool,
) -> dict[str, Any]:
    """Train, then test the best checkpoint once. Returns the contents of `result.json`."""
    best, path = recorder.folder.best, resumed.path if resumed else None
    recorder.start_clock(resumed.contents["zoo"].get("seconds", 0) if resumed else 0)
    try:
        trainer.fit(model, datamodule=data, ckpt_path=path, weights_only=True)
    except NonFiniteLoss as error:
        kept = f" The best checkpoint so far is kept: {best}" if best.exists() else ""
        raise NonFiniteLoss(f"{error}{kept}") from None
    done, last = trainer.current_epoch, recorder.folder.last
    if not done and last.exists():  # ddp_spawn counted the epochs in other processes
        done = checkpoint_format.epochs_done(checkpoint_format.load(last))
    checkpoint = trainer.strategy.broadcast(
        checkpoint_format.load(best) if trainer.is_global_zero and best.exists() else None
    )
    selection = {}
    if checkpoint is not None:
        model.load_state_dict(checkpoint["state_dict"])
        selection = checkpoint["zoo"].get("selection", {})
    trainer.loggers = [logger for logger in trainer.loggers if logger is not recorder.metrics]
    scores = selection.get("scores", {})
    if checkpoint is not None and not fitted_data.validated_alike(model.fit_records, checkpoint):
        scores = _score_part(trainer, model, data, "val")
    scores = scores | (_score_part(trainer, model, data, "test") if test else {})
    result = _result(trainer, model, data, scores, recorder.seconds)
    return result | {"epochs": done, "best_epoch": selection.get("epoch")}


def score(trainer: Trainer, model: Method, data: GraphDataModule, test: bool) -> dict[str, Any]:
    """Score the validation split and, with `test`, the test split."""
    start = time.perf_counter()
    scores = _score_part(trainer, model, data, "val")
    scores |= _score_part(trainer, model, data, "test") if test else {}
    return _result(trainer, model, data, scores, time.perf_counter() - start)


def _score_part(
    trainer: Trainer, model: Method, data: GraphDataModule, part: str
) -> dict[str, float]:
    if not len(getattr(data.split, part)):
        return {}
    run = trainer.test if part == "test" else trainer.validate
    return {
        k: v for scores in run(model, datamodule=data, verbose=False) for k, v in scores.items()
    }


def _result(
    trainer: Trainer, model: Method, data: GraphDataModule, scores: dict[str, float], seconds: float
) -> dict[str, Any]:
    metric = model.spec["metric"]
    if metric in HITS and not scores.keys() & {f"val/{metric}", f"test/{metric}"}:
        metric = "mrr"  # a source's own score, on a split with too few negatives for it
    names = dict.fromkeys([metric, *model.watched_scores])
    baselines: dict[str, float] = {}
    for part in ("val", "test"):
        scored = [name for name in names if f"{part}/{name}" in scores]
        baselines |= guessing(model.task, data, part, scored)
    result = {
        "model": type(model).__name__,
        **dict.fromkeys(("metric", "val", "test", "baseline")),
        "selected_on": model.metric,
        "device": str(trainer.strategy.root_device),
        "seconds": round(seconds, 3),
        "peak_memory_mb": round(peak_memory_mb(), 1),
        "scores": scores,
        "baselines": baselines,
    }
    return with_headline(result, metric)


def guessing(
    task: Task, data: GraphDataModule, part: str, names: Iterable[str]
) -> dict[str, float]:
    """Score one answer for all: each target's training mean, or each class's training share."""
    graph, spec = data.graph, task.spec
    rows = graph.rows_of(getattr(data.split, part))
    y = graph.y[rows[graph.known[rows]]]
    if not len(y):
        return {}
    if spec["target_kind"] == "regression":
        guess = torch.tensor(spec["target_mean"], dtype=torch.float64)
    else:
        counts = torch.tensor(spec["class_counts"], dtype=torch.float64)
        shares = counts / counts.sum(-1, keepdim=True).clamp_min(1)
        guess = shares[:, 1] if spec["target_kind"] == "multilabel" else shares
    values, y = guess.expand(len(y), -1), y.double() if y.is_floating_point() else y
    return {f"{part}/{name}": float(task.scores[name](values, y)) for name in names}


def with_headline(result: dict[str, Any], metric: str) -> dict[str, Any]:
    """Return `result` with `metric`'s figures in front. The baseline is the test's, if any."""
    scores, baselines = result["scores"], result.get("baselines", {})
    return result | {
        "metric": metric,
        "val": scores.get(f"val/{metric}"),
        "test": scores.get(f"test/{metric}"),
        "baseline": baselines.get(f"test/{metric}", baselines.get(f"val/{metric}")),
    }


def peak_memory_mb() -> float:
    """The most memory that this process has held, libraries included."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 2**20
    import resource

    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
