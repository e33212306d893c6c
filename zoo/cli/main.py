"""Choose the command, and turn a user's mistake into a short message."""

import gc
import sys
import time
from collections.abc import Sequence
from difflib import get_close_matches
from pkgutil import resolve_name

import zoo.cli
from zoo.cli import COMMANDS
from zoo.runs import interrupts

_HANDLERS = {
    **{name: f"commands:{name}" for name in ("fit", "validate", "test", "precompute")},
    **{name: f"studies:{name}" for name in ("auto", "compare", "tune")},
    **{name: f"{name}:run" for name in ("predict", "export", "dashboard")},
    "list": "overview:show_list",
    "cache": "overview:show_cache",
}
_RESUMING = ("fit", "auto", "compare", "tune", "precompute")

_HELP = """usage: python -m zoo COMMAND [options]

{commands}

examples:
  python -m zoo fit --config configs/idgl/wine.yaml
  python -m zoo auto --data GraphFiles --data.nodes nodes.csv --data.target label
  python -m zoo predict --ckpt_path runs/NAME/best.ckpt --output predictions.csv
  python -m zoo compare --models MLP GCN IDGL --data Benchmark --data.name Wine

A command's options:  python -m zoo fit --help
A model's options:    python -m zoo fit --model.help IDGL"""


def main(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    zoo.cli.started = time.time()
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
    try:
        return interrupts.run(lambda: _run(command, rest), advice)
    except (zoo.UsageError, OSError) as error:
        return _refuse("\n".join([str(error), *getattr(error, "__notes__", ())]))


def _run(command: str, rest: list[str]) -> None:
    # Imported late: the libraries take seconds, and the answers above need none of them. Their
    # million objects are never garbage, and looking through them would cost seconds more.
    if fresh := "torch" not in sys.modules:
        gc.disable()
    from zoo.runs.process import library_call

    handler = resolve_name(f"zoo.cli.{_HANDLERS[command]}")
    if fresh:
        gc.freeze()
        gc.enable()
    with library_call(whole_program=True):
        handler(rest)


def _refuse(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 2
