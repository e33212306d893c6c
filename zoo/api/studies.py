"""`auto`, `compare` and `tune`."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules.errors import require
from zoo.api.comparisons import Comparison, Comparisons
from zoo.api.run import Run
from zoo.ensemble.module import Ensemble
from zoo.runs.process import library_call
from zoo.runs.settings import from_keywords
from zoo.studies.auto.running import run_auto
from zoo.studies.compare import run_comparison
from zoo.studies.datasets import run_on_each
from zoo.studies.options import AutoOptions, CompareOptions, TuneOptions
from zoo.studies.tune import run_search


def auto(
    data: Any = None,
    *,
    minutes: float = AutoOptions().minutes,
    models: Iterable[str | type] | str | type = (),
    trials: int = AutoOptions().trials,
    jobs: int | None = None,
    **options: Any,
) -> Run:
    """Fit models from cheap to dear until the time is up, and combine them on validation.

    An interruption keeps the best so far. The same call goes on from there, and so does one with
    more `minutes`.

    Args:
        data: As for `fit`.
        minutes: The time in all.
        models: Built-in models or plug-ins. By default, all that fit the task.
        trials: End after so many fits, even if time is left.
        jobs: Fits at once. The default is one for each core that the memory allows.
        **options: Those of `fit`, such as `seed` and `run_dir`.

    Returns:
        The run of an `Ensemble`. Its `result` also has `members`, and `graph` says whether the
        graph helped.

    Raises:
        UsageError: For a mistake in the arguments or the data, or if no model could finish.
    """
    started = time.time()
    with library_call():
        own = AutoOptions(minutes=minutes, models=_listed(models), trials=trials, jobs=jobs)
        settings = from_keywords(data=data, besides=own.declared, **options)
        _, study = run_auto(own, settings, started)
        first = next(iter(study.configs.values()))
        return Run(study.folder, True, replace(first, model=replace(first.model, kind=Ensemble)))


def compare(
    models: Iterable[str | type] | str | type = (),
    data: Any = None,
    *,
    recipes: Iterable[str | Path] | str | Path = (),
    seeds: int | None = None,
    grid: dict[str, Any] | str | Path | None = None,
    datasets: Iterable[Any] | Mapping[str, Any] = (),
    folds: int | None = None,
    splits: Iterable[int | str | Path] | int | str | Path = (),
    trials: int | None = None,
    search_space: dict[str, Any] | str | Path | None = None,
    jobs: int | None = None,
    **options: Any,
) -> Comparison | Comparisons:
    """Run models or recipes on the same splits, and rank them on validation.

    A run that fails becomes a row with the reason. After an interruption, the same call goes on
    where it stopped, and it may add seeds, or with `run_dir` also splits and models.

    Args:
        models: Names, class paths or classes. With no recipes either, all that fit the task.
        data: As for `fit`. Recipes may name their own.
        recipes: Config files. They must agree on the labels and the split.
        seeds: Runs of each model on each split, from seed 0 or `seed`. Each draws its own random
            split, which all models share. The default is 5, or 1 with `folds`.
        grid: Run each model with every combination of these values, such as
            `{"model.num_layers": [1, 2], "model.dropout": [0, 0.5]}`.
        datasets: In place of `data`: datamodules, benchmarks' names or config files. A dict names
            them. The result is then a `Comparisons`.
        folds: Cross-validate: each of so many folds tests once, while the next one validates.
        splits: Values of the data's `split`, or `"all"` for every standard split.
        trials: Tune each model first, with so many trials. The seeds then share one split.
        search_space: As for `tune`. Under a model's name, it holds that model's own changes.
        jobs: Runs at once. They share the CPU's threads or the one GPU. The default is 1, and with
            `grid`, `datasets` or `folds` one for each core that the memory allows.
        **options: Those of `fit`, for every run, such as `max_epochs` or `model_options`.
            `run_dir` is the comparison's folder; by default it is named for settings and data.

    Raises:
        UsageError: For a mistake in the arguments or the data, or if every run failed.
    """
    require(
        not isinstance(models, Mapping), "models is a list. To give each its options, use recipes."
    )
    with library_call():
        lists = {"models": _listed(models), "recipes": _listed(recipes), "splits": _listed(splits)}
        lists["datasets"] = dict(datasets) if isinstance(datasets, Mapping) else _listed(datasets)
        own = CompareOptions(
            **lists,
            grid=grid,
            folds=folds,
            seeds=seeds,
            trials=trials,
            search_space=search_space,
            jobs=jobs,
        )
        settings = from_keywords(data=data, besides=own.declared, **options)
        if own.datasets:
            folder, done = run_on_each(own, settings)
            for ranking, _ in done.values():
                ranking.require_a_result()
            return Comparisons(
                folder, {k: Comparison(r, True, s.configs) for k, (r, s) in done.items()}
            )
        ranking, study = run_comparison(own, settings)
        ranking.require_a_result()
        return Comparison(ranking, True, study.configs)


def tune(
    model: str | type | None = None,
    data: Any = None,
    *,
    trials: int = TuneOptions().trials,
    search_space: dict[str, Any] | str | Path | None = None,
    jobs: int = 1,
    **options: Any,
) -> Run:
    """Search a model's options on validation, and test the best setting once.

    After an interruption, the same call goes on where it stopped, and it may add trials. This needs
    the `tune` extra.

    Args:
        model: A name, a class path or a class. A `config` may name it instead.
        data: As for `fit`.
        trials: Settings to try in all, pruned and failed ones included. The first is as given.
        search_space: Changes to the method's own space, as a dict or a YAML file. An option takes
            a list of choices, a range such as `{"low": 0.001, "high": 0.05, "log": True}` (or
            with a `step`), or None to leave it alone.
        jobs: Trials at once. What is drawn then depends on which trials end first.
        **options: Those of `fit`, for every trial. What `model_options` sets is not searched.

    Returns:
        The best trial. Its `result` also has `trial` and `setting`, and its folder holds
        `trials.csv` and the recipe `best.yaml`.
    """
    with library_call():
        own = TuneOptions(trials=trials, search_space=search_space, jobs=jobs)
        settings = from_keywords(model, data, besides=own.declared, **options)
        _, study = run_search(own, settings, one_bar=True)
        return Run(study.folder, True, study.configs[""])


def _listed(given: Any) -> Any:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
