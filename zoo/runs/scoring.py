"""Score a model with a ready trainer, and summarise the outcome."""

import sys
from collections.abc import Iterable
from typing import Any

import psutil
import torch
from pytorch_lightning import Trainer

from datamodules import GraphDataModule
from datamodules.events import EventGraph
from zoo.runs.building import Built
from zoo.tasks.ranking import RANKING_SCORES, hits
from zoo.tasks.scores import HITS
from zoo.tasks.task import Task


def score(trainer: Trainer, built: Built, part: str) -> dict[str, float]:
    """Return the scores on `val` or `test`; none if the split lacks that part."""
    if not len(getattr(built.data.split, part)):
        return {}
    run = trainer.test if part == "test" else trainer.validate
    of_loaders = run(built.model, datamodule=built.data, verbose=False)
    return {name: value for scores in of_loaders for name, value in scores.items()}


def result_of(
    trainer: Trainer, built: Built, scores: dict[str, float], seconds: float
) -> dict[str, Any]:
    """Return the contents of `result.json`."""
    model, data = built.model, built.data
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
    """Score one answer for all: each target's training mean, or each class's training share.

    A ranking's one answer is the popular targets.
    """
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
    scores = {}
    for name in names:
        given = values, y
        if name in RANKING_SCORES and isinstance(graph, EventGraph):
            given = hits(None, graph.ranking("test" if part == "test" else "val"))
        scores[f"{part}/{name}"] = float(task.scores[name](*given))
    return scores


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
