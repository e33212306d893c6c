"""Which charts a run and a comparison have."""

from collections.abc import Mapping
from typing import Any

from zoo.records.ranking import Ranking
from zoo.report import charts
from zoo.report.charts import Chart
from zoo.report.stored_run import StoredRun
from zoo.tasks.scores import LOWER_IS_BETTER


def run_figures(run: StoredRun) -> dict[str, Chart]:
    """Return a run's learning curves and, for a regression, its test residuals."""
    drawn = curve_charts(run, run.result.get("metric", "")) | residual_charts(run.errors)
    return {name: chart.titled() for name, chart in drawn.items()}


def comparison_figures(ranking: Ranking) -> dict[str, Chart]:
    """Return the models' scores against their times, and each one's learning curves."""
    against_time = charts.score_against_time(ranking.standings(), ranking.metric, 720)
    drawn = {"score_against_time": against_time, **learning_charts(ranking)}
    return {name: chart.titled() for name, chart in drawn.items() if chart}


def curve_charts(run: StoredRun, metric: str) -> dict[str, Chart]:
    """One run's validation score, its loss, and the terms of its training loss."""
    best, prefix = run.result.get("best_epoch"), "train/loss/"
    terms = {key.removeprefix(prefix): key for key in run.curves if key.startswith(prefix)}
    wanted = {
        "score": (metric, {"validation": f"val/{metric}"}, best),
        "loss": ("loss", {"validation": "val/loss", "training": "train/loss"}, best),
        "loss_terms": ("terms of the training loss", terms, None),
    }
    drawn = {}
    for name, (quantity, keys, dot) in wanted.items():
        if curves := {label: run.curves[key] for label, key in keys.items() if key in run.curves}:
            may_log = name != "score" or metric in LOWER_IS_BETTER
            drawn[name] = charts.named_curves(quantity, curves, dot, may_log)
    return drawn


def residual_charts(errors: Mapping[str, Any]) -> dict[str, Chart]:
    targets = (target for target in errors.get("residuals", ()) if target["residual"])
    return {f"residuals/{target['name']}": charts.residual_plot(target) for target in targets}


def learning_charts(
    ranking: Ranking, stored: Mapping[str, StoredRun] | None = None
) -> dict[str, Chart]:
    """A chart for each model, on one scale: the validation score or, failing that, the loss."""
    stored, metric = stored or finished_runs(ranking), ranking.metric
    key, quantity = f"val/{metric}", f"validation {metric}"
    if not any(key in run.curves for run in stored.values()):
        key, quantity, metric = "train/loss", "training loss", "loss"
    curves = {
        folder: (run.curves[key], run.result.get("best_epoch"))
        for folder, run in stored.items()
        if key in run.curves
    }
    span = [end for curve, _ in curves.values() for end in (curve.min(), curve.max())]
    drawn = {}
    for number, one in enumerate(ranking.standings()):
        if runs := [curves[run.folder] for run in one.runs if run.folder in curves]:
            drawn[f"curves/{one.model}"] = charts.seed_curves(
                one.model, quantity, runs, charts.colour(number), span, metric in LOWER_IS_BETTER
            )
    return drawn


def finished_runs(ranking: Ranking) -> dict[str, StoredRun]:
    """Return the runs that did not fail, by their folders."""
    folders = (run.folder for run in ranking.runs if not run.error)
    return {folder: StoredRun(ranking.folder / folder) for folder in folders}
