"""Make one ordinary run of the finished attempts."""

import logging
import shutil
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from zoo.core import checkpoint_format
from zoo.core.migrations import path_of
from zoo.ensemble.module import Ensemble
from zoo.records.folder import RunFolder
from zoo.runs.building import Built, build
from zoo.runs.config import Component, RunConfig
from zoo.runs.fitting import fit
from zoo.runs.parsing import defaults
from zoo.runs.process import raised_level
from zoo.runs.scoring import with_headline
from zoo.runs.tracking import Place
from zoo.studies.auto.attempts import Attempt
from zoo.studies.auto.standings import Finished, Standings
from zoo.studies.fits import Study

_FOLDER = "ensemble"
_KEPT_OF_TRAINER = ("accelerator", "devices", "precision", "logger", "use_distributed_sampler")
_ONE_STEP = {"max_epochs": 1, "limit_train_batches": 1, "num_sanity_val_steps": 0}
_QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}


def seconds_to_combine(members: Collection[Finished], plan: Built) -> float:
    """Estimate it: each member is built, validates twice, and predicts the other two parts."""
    train, val, test = map(len, plan.data.split)
    passes = max(4, 2 + (test + train * (plan.model.spec["level"] == "node")) / val)
    return 2 + sum(0.3 + passes * one.scoring for one in members)


def affordable(standings: Standings, plan: Built, seconds: float) -> dict[Finished, float]:
    """Return the weights, less the lightest members if those could not be scored in time."""
    weights = dict(standings.weights)
    while len(weights) > 1 and seconds_to_combine(weights, plan) > seconds:
        weights.popitem()
    return {one: weight / sum(weights.values()) for one, weight in weights.items()}


def combine(
    study: Study, plans: dict[str, Built], weights: dict[Finished, float]
) -> dict[str, Any]:
    """Validate and test the ensemble, and give the study's folder all its files but the result."""
    stored = [checkpoint_format.load(one.folder.best) for one in weights]
    members = [
        {
            "model": path_of(type(plans[one.attempt.model].model)),
            "options": _options(checkpoint["hyper_parameters"]),
            "weight": weight,
            "sharpness": one.sharpness,
            "offset": one.offset,
        }
        for (one, weight), checkpoint in zip(weights.items(), stored, strict=True)
    ]
    folder, top = RunFolder(study.folder / _FOLDER), RunFolder(study.folder)
    shutil.rmtree(folder.path, ignore_errors=True)
    with raised_level("zoo", logging.WARNING):  # all has been said of this data
        built = build(_config(study, members, folder), study.shelf)
        assert isinstance(built.model, Ensemble)
        built.model.assemble([checkpoint["state_dict"] for checkpoint in stored])
        done = fit(built, report=False, group=Place(study.folder, _FOLDER, _FOLDER))
    assert done is not None
    top.result.unlink(missing_ok=True)  # it must not stand beside another ensemble's weights
    for name in ("best", "config", "split", "test_errors"):
        if (file := getattr(folder, name)).exists():
            file.replace(getattr(top, name))
    folder.clear()
    if not any(folder.path.iterdir()):  # a logger may have files there
        folder.path.rmdir()
    return with_headline(done[0], study.metric) | {"best_epoch": None}


def _options(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in arguments.items() if name != "spec" and name[0] != "_"}


def _config(study: Study, members: list[dict[str, Any]], folder: RunFolder) -> RunConfig:
    first = next(iter(study.configs.values()))
    own = {"members": members, "metric": study.metric}
    if "model.spread_labels" in first.chosen:
        own["spread_labels"] = first.model.options["spread_labels"]
    model = Component("model", Ensemble, defaults(Ensemble, "model") | own, frozenset(own))
    trainer = {name: first.trainer[name] for name in _KEPT_OF_TRAINER if name in first.trainer}
    return replace(
        first,
        model=model,
        optimizer=None,
        lr_scheduler=None,
        trainer=trainer | _ONE_STEP | _QUIET,
        diagnostics=0,
        run_dir=folder.path,
        explicit=frozenset(key for key in first.explicit if key.startswith("data.")),
    )


def described(
    tried: list[Attempt], standings: Standings, weights: dict[Finished, float]
) -> list[dict[str, Any]]:
    """Return `result.json`'s `members`: the heaviest first, and then in the order of trying."""
    rows = []
    for attempt in tried:
        row = {"model": attempt.model, "weight": 0.0} | dict.fromkeys(("val", "test", "seconds"))
        note = attempt.error or "the time ran out"
        if one := standings.finished.get(attempt.folder):
            row |= {name: one.result[name] for name in ("val", "test", "seconds")}
            row |= {"weight": weights.get(one, 0.0), "adds": standings.adds(weights, one)}
            note = "cut short" * one.cut_short
        about = {"kind": attempt.kind, "setting": attempt.setting, "folder": attempt.folder}
        rows.append(row | {"adds": row.get("adds"), **about, "note": note})
    return sorted(rows, key=lambda row: -row["weight"])
