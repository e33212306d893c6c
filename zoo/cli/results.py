"""Print a result."""

import math
from typing import Any

from zoo.records.folder import RunFolder


def show_result(result: dict[str, Any], folder: RunFolder | None) -> None:
    """Print the headline, and the score that selected the checkpoint if that is another."""
    epoch = "" if result.get("best_epoch") is None else f" (best epoch {result['best_epoch']})"
    print(_line(result, result["metric"], epoch))
    if (other := result.get("selected_on", "loss")) not in ("loss", result["metric"]):
        print(_line(result, other))
    if folder is not None:
        print(f"run folder: {folder.path}")


def _line(result: dict[str, Any], metric: str, epoch: str = "") -> str:
    scores = result["scores"]
    parts = [part for part in ("val", "test") if f"{part}/{metric}" in scores]
    if not parts:
        return f"{metric}: nothing was held out to score{epoch}"
    line = ", ".join(f"{part} {_shown(scores[f'{part}/{metric}'])}" for part in parts)
    if (spread := scores.get(f"test/{metric}_std")) is not None:
        line += f" ± {spread:.4f} over the draws"
    guess = result.get("baselines", {}).get(f"{parts[-1]}/{metric}")
    guessed = "" if guess is None or math.isnan(guess) else f"; guessing scores {_shown(guess)}"
    return f"{metric}: {line}{epoch}{guessed}"


def _shown(score: float | None) -> str:
    if score is None or math.isnan(score):
        return "undefined"
    return f"{score:{'.3g' if 0 < abs(score) < 0.01 else '.4f'}}"
