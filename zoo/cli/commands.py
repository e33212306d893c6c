"""`fit`, `validate`, `test` and `precompute`."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from datamodules import Cache
from zoo.cli.arguments import parse
from zoo.records.folder import RunFolder
from zoo.runs import fitting
from zoo.runs.building import Built, build
from zoo.runs.config import Purpose
from zoo.runs.resolving import resolve


def fit(arguments: Sequence[str]) -> None:
    if (outcome := fitting.fit(_built("fit", arguments))) is not None:
        show_result(*outcome)


def _evaluate(command: Purpose, arguments: Sequence[str]) -> None:
    built = _built(command, arguments)
    if (result := fitting.evaluate(built)) is not None:
        show_result(result, RunFolder(built.config.run_dir) if built.config.run_dir else None)


validate, test = partial(_evaluate, "validate"), partial(_evaluate, "test")


def precompute(arguments: Sequence[str]) -> None:
    built = _built("precompute", arguments)
    start, steps = time.perf_counter(), built.model.precompute_steps()
    built.data.precompute(steps)
    if built.config.ckpt_path is None:
        built.data.prepare_fit(steps, validating=False)
    done = ", ".join(map(repr, steps)) or "the data only; this model has no precompute steps"
    print(f"ready in {time.perf_counter() - start:.1f} s: {done}\ncache: {Cache().root}")
    if later := built.model.prepared_in_fit:
        print(f"left to fit, which works them out itself: {later}")


def _built(command: Purpose, arguments: Sequence[str]) -> Built:
    return build(resolve(parse(command, arguments)[1], command))


def show_result(result: dict[str, Any], folder: RunFolder | None) -> None:
    """Print the headline, and the score that selected the checkpoint if that is another."""
    epoch = "" if result.get("best_epoch") is None else f" (best epoch {result['best_epoch']})"
    print(_line(result, result["metric"], epoch))
    if (other := result.get("selected_on", "loss")) not in ("loss", result["metric"]):
        print(_line(result, other))
    if spread := _spreading(result):
        print(spread)
    if folder is not None:
        print(f"run folder: {folder.path}")


def _spreading(result: dict[str, Any]) -> str | None:
    spread, metric = result.get("spread_labels") or {}, result["metric"]
    without = spread.get("scores_without", {}).get(f"val/{metric}")
    if spread.get("used"):
        before = "" if without is None else f"; without them, val {shown(without)}"
        return f"training labels: spread along the edges{before}"
    return None if without is None else "training labels: not spread, as validation saw no gain"


def _line(result: dict[str, Any], metric: str, epoch: str = "") -> str:
    scores = result["scores"]
    parts = [part for part in ("val", "test") if f"{part}/{metric}" in scores]
    if not parts:
        return f"{metric}: nothing was held out to score{epoch}"
    line = ", ".join(f"{part} {shown(scores[f'{part}/{metric}'])}" for part in parts)
    if (spread := scores.get(f"test/{metric}_std")) is not None:
        line += f" ± {spread:.4f} over the draws"
    guess = result.get("baselines", {}).get(f"{parts[-1]}/{metric}")
    guessed = "" if guess is None or math.isnan(guess) else f"; guessing scores {shown(guess)}"
    return f"{metric}: {line}{epoch}{guessed}"


def shown(score: float | None) -> str:
    if score is None or math.isnan(score):
        return "undefined"
    return f"{score:{'.3g' if 0 < abs(score) < 0.01 else '.4f'}}"
