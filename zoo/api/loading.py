"""`zoo.load`."""

from pathlib import Path

from zoo.api.comparison import Comparison
from zoo.api.run import Run
from zoo.runs.process import library_call


def load(path: str | Path, *, trust: bool = False) -> Run | Comparison:
    """Open what a fit, a search or a comparison has stored, from Python or by a command.

    Args:
        path: A run's folder or checkpoint, the folder of `tune` or of `compare`, or
            `agentgfm-base`. A folder may have been moved or copied.
        trust: Import whichever classes the checkpoint names. That runs their code.

    Returns:
        A `Run` or, for the folder of `compare`, a `Comparison`.

    Raises:
        UsageError: If there is no whole checkpoint, or it names a class that needs `trust`.
    """
    with library_call():
        run = Run(path, trust=trust)
        if Comparison.is_stored(path):
            return Comparison.load(path, trust=trust)
        run.model  # noqa: B018 (what cannot be opened is refused now)
        return run
