"""`zoo.load`."""

from pathlib import Path

from zoo.api.comparisons import Comparison, Comparisons
from zoo.api.run import Run
from zoo.runs.process import library_call
from zoo.studies import datasets
from zoo.studies.compare import read_ranking
from zoo.studies.folder import read_plan


def load(path: str | Path, *, trust: bool = False) -> Run | Comparison | Comparisons:
    """Open what a fit, a search or a comparison has stored, from Python or by a command.

    Args:
        path: A run's folder or checkpoint, the folder of `tune` or of `compare`, or
            `agentgfm-v2`. A folder may have been moved or copied.
        trust: Import whichever classes the checkpoint names. That runs their code.

    Returns:
        A `Run` or, for the folder of `compare`, a `Comparison` or several.

    Raises:
        UsageError: If there is no whole checkpoint, or it names a class that needs `trust`.
    """
    with library_call():
        run = Run(path, trust=trust)
        if read_plan(folder := Path(path).expanduser(), "compare"):
            return Comparison(read_ranking(folder), trust, {})
        if read_plan(folder, datasets.COMMAND):
            rankings = datasets.read_rankings(folder).items()
            return Comparisons(folder, {name: Comparison(own, trust, {}) for name, own in rankings})
        run.model  # noqa: B018 (what cannot be opened is refused now)
        return run
