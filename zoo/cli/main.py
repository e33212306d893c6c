"""Choose the command, and turn a user's mistake into a short message."""

import gc
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module

import zoo
from zoo.runs import interrupts

COMMANDS = {
    "fit": "Train a model, or resume with --ckpt_path; then test the best checkpoint.",
    "validate": "Score a checkpoint on the validation split.",
    "test": "Score a checkpoint on the test split.",
    "predict": "Write a checkpoint's predictions, links, embeddings, patterns or learned graph.",
    "compare": "Run models or recipes on the same splits; rank them and write a report.",
    "tune": "Search a model's settings on validation; test the best and write it as a recipe.",
    "precompute": "Fill the cache for a model and its data, without training.",
    "dashboard": "Save a W&B workspace with panels for the scores and the diagnostics.",
    "list": "Show the models, data sources, benchmarks, callbacks and recipes.",
    "cache": "Show what the cache holds; --clear empties it.",
}

_RESUMING = ("fit", "compare", "tune", "precompute")

_HELP = """usage: python -m zoo COMMAND [options]

{commands}

examples:
  python -m zoo fit --config configs/idgl/wine.yaml
  python -m zoo fit --model GCN --data GraphFiles --data.nodes nodes.csv --data.target label
  python -m zoo predict --ckpt_path runs/NAME/best.ckpt --output predictions.csv
  python -m zoo compare --models MLP GCN IDGL --data Benchmark --data.name Wine

A command's options:  python -m zoo fit --help
A model's options:    python -m zoo fit --model.help IDGL"""


def main(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    command, *rest = arguments or ["--help"]
    if command in ("-h", "--help"):
        rows = (f"  {name:<12}{text}" for name, text in COMMANDS.items())
        print(_HELP.format(commands="\n".join(rows)))
        return 0
    if command == "--version":
        print(zoo.__version__)
        return 0
    if command not in COMMANDS:
        choices = get_close_matches(command, COMMANDS, n=1) or COMMANDS
        return _refuse(f"{command!r} is not a command. Try {', '.join(choices)}.")
    advice = "The same command goes on from here." if command in _RESUMING else "Run it again."
    return interrupts.run(lambda: _run(command, rest), advice)


def _run(command: str, rest: list[str]) -> int:
    # Imported late: these take seconds, and the answers above need none of them.
    with _without_collections():
        from datamodules import UsageError
        from datamodules.memory import is_out_of_memory
        from zoo.cli import commands, overview
        from zoo.core import out_of_memory
        from zoo.runs import dashboard, file_modes

    configure_logging()
    try:
        with file_modes.command():
            if command in ("list", "cache"):
                overview.run(command, rest)
            elif command in ("compare", "tune"):
                import_module(f"zoo.studies.{command}").run(rest)
            elif command == "dashboard":
                dashboard.run(rest)
            else:
                commands.run(command, rest)
    except Exception as error:
        full = is_out_of_memory(error)
        if interrupts.interrupted() or not (full or isinstance(error, UsageError | OSError)):
            raise
        message = out_of_memory.explain(error) if full else str(error)
        return _refuse("\n".join([message, *getattr(error, "__notes__", ())]))
    return 0


@contextmanager
def _without_collections() -> Iterator[None]:
    """The libraries' million objects are never garbage; looking through them costs seconds."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _refuse(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 2


def configure_logging() -> None:
    logging.basicConfig(format="%(message)s")
    for package in ("zoo", "datamodules", "callbacks"):
        logging.getLogger(package).setLevel(logging.INFO)
    for package in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(package).setLevel(logging.WARNING)
        logging.getLogger(package).propagate = False
    # Lightning's own noise: nothing in these is the user's to act on.
    for message in (
        r".*isinstance\(treespec, LeafSpec\)",
        "GPU available but not used",
        "Using `DistributedSampler` with the dataloaders",
    ):
        warnings.filterwarnings("ignore", message)
