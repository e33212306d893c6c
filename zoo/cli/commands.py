"""`fit`, `validate`, `test` and `precompute`."""

import time
from collections.abc import Sequence
from functools import partial

from datamodules import Cache
from zoo.cli.arguments import parse
from zoo.cli.results import show_result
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
        print(f"left to fit, since they need a trained network: {later}")


def _built(command: Purpose, arguments: Sequence[str]) -> Built:
    return build(resolve(parse(command, arguments)[1], command))
