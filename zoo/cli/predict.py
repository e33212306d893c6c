"""`predict`."""

from collections.abc import Sequence
from pathlib import Path

from datamodules.options import option
from zoo.cli.arguments import parse
from zoo.predict import extending
from zoo.predict.ensemble import configs_of
from zoo.predict.options import TABLES, PredictOptions
from zoo.predict.writing import write_predictions
from zoo.runs.resolving import resolve


class PredictFlags(PredictOptions):
    ckpt_path: list[str] = option([])
    """A checkpoint, or weights such as agentgfm-v2. Several give their mean and its spread."""
    output: str | None = None
    """A CSV, Parquet or XLSX file for the predictions."""
    embeddings: str | None = None
    """A .npy file for the embeddings, in the predictions' order; or a CSV, Parquet or XLSX file,
    which has the ids too."""
    learned_graph: str | None = None
    """A CSV, Parquet or XLSX file for the weighted edges of IDGL's learned graph."""
    patterns: str | None = None
    """A CSV, Parquet or XLSX file for the walks that GPM attends to most for each item."""
    explain: str | None = None
    """A CSV, Parquet or XLSX file for the columns and the neighbours, atoms or edges that moved the
    predictions. Their picture is written beside it, as a PNG file."""


def run(arguments: Sequence[str]) -> None:
    flags, settings = parse("predict", arguments, PredictFlags)
    files = {name: Path(file).expanduser() for name in TABLES if (file := getattr(flags, name))}
    settings, new = extending.part(settings, flags)
    configs = configs_of([(path, settings) for path in flags.ckpt_path])
    # Without the flag, a config file may name the checkpoint.
    for path in write_predictions(configs or [resolve(settings, "predict")], files, flags, new):
        print(f"wrote {path}")
