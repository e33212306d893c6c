"""Who takes part in a comparison, and the checks that it is a fair one."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datamodules.errors import UsageError, require, some, suggest
from datamodules.options import options_of
from zoo import plugins
from zoo.core.method import Method
from zoo.core.migrations import path_of
from zoo.runs import parsing
from zoo.runs.building import Built, build
from zoo.runs.settings import Settings, expand, leaves
from zoo.studies import fits, grid, identity
from zoo.studies.options import CompareOptions
from zoo.studies.space import Space, read_space, space_for
from zoo.studies.workers import Failure

log = logging.getLogger(__name__)


def as_name(text: str) -> str:
    """Return what can stand in a folder's name."""
    return re.sub(r"[^\w.+-]+", "-", text).strip("-.")


def choose(
    options: CompareOptions, settings: Settings, shelf: fits.Shelf
) -> tuple[dict[str, Built | Failure], dict[str, dict[str, str]]]:
    """Build each model and recipe once for each combination of the grid's values that it takes.

    If none is named, take all the models that fit. Also returns each one's `Ranking.settings`.
    """
    require("model" not in dict(settings), "compare takes --models, as in --models MLP GCN.")
    for name in options.models:
        if isinstance(name, str) and "." not in name and not plugins.is_declared(Method, name):
            raise UsageError(f"There is no model {name!r}. {suggest(name, plugins.models())}")
    named = options.models or options.recipes
    choices = [("model", one) for one in (options.models if named else plugins.models())]
    choices += [("config", str(file)) for file in options.recipes]
    asked = _with_values(choices, grid.read_grid(options.grid), settings)
    outcomes: list[Any] = []
    for choice, values in asked:
        try:
            outcomes.append(
                fits.plan([choice, *_for_model(choice, settings), *values.items()], shelf)
            )
        except Exception as error:  # an outside method's constructor may raise anything
            outcomes.append(error)
    if all(isinstance(outcome, Exception) for outcome in outcomes):
        raise outcomes[0]
    chosen: list[tuple[str, str, grid.Combination, Built | Failure]] = []
    for ((key, given), values), plan in zip(asked, outcomes, strict=True):
        text = path_of(given) if isinstance(given, type) else given
        short, long = text.rpartition(".")[2], as_name(text)
        if key == "config":  # named for its model or, where that is not enough, for its file
            long = as_name("-".join(Path(text).with_suffix("").parts[-2:]))
            short = type(plan.model).__name__ if isinstance(plan, Built) else long
        elif isinstance(plan, Built):
            kind = given if isinstance(given, type) else plugins.find(Method, given)
            require(
                kind in (None, type(plan.model)),
                f"A --config names the model {plan.config.model.class_path}. "
                "Give such a file to --recipes.",
            )
        if isinstance(plan, Exception):
            plan = Failure.of(plan)
            log.warning("%s is left out: %s", text + grid.suffix(values), plan.reason)
        if named or isinstance(plan, Built):
            chosen.append((short, long, values, plan))
    uses = Counter(short + grid.suffix(values) for short, _, values, _ in chosen)
    models = [short if uses[short + grid.suffix(v)] == 1 else long for short, long, v, _ in chosen]
    names = [model + grid.suffix(one[2]) for model, one in zip(models, chosen, strict=True)]
    folders = Counter(map(str.lower, names))  # as some file systems see them
    twice = dict.fromkeys(name for name in names if folders[name.lower()] > 1)
    require(not twice, f"Two entries are both named {some(twice)}. Leave one out, or rename it.")
    listed = list(zip(names, models, chosen, strict=True))
    varied = {name: {"model": model} | grid.spelt(one[2]) for name, model, one in listed if one[2]}
    return {name: one[3] for name, _, one in listed}, varied


def _with_values(
    choices: Sequence[tuple[str, Any]], values: dict[str, list[Any]], settings: Settings
) -> list[tuple[tuple[str, Any], grid.Combination]]:
    """A model that lacks one of the grid's options runs once for all of that option's values."""
    for key in values.keys() & dict(settings).keys():
        raise UsageError(f"--{key} is given both alone and in --grid. Leave one out.")
    asked, known = [], set[str]()
    for choice in choices:
        own = values
        if values:
            kind = parsing.find_class("model", leaves(expand([choice])).get("model"))
            known |= (taken := {f"model.{name}" for name in options_of(kind)})
            own = {k: v for k, v in values.items() if k in taken or not k.startswith("model.")}
        asked += [(choice, combination) for combination in grid.combinations(own)]
    for key in (key for key in values if key.startswith("model.") and key not in known):
        raise UsageError(f"--grid: none of the models has {key}. {suggest(key, known)}")
    return asked


def _for_model(choice: tuple[str, Any], settings: Settings) -> Settings:
    """A preset is for those of the models that have presets."""
    kind = parsing.find_class(*choice) if choice[0] == "model" else None
    if kind is None or "preset" in options_of(kind):
        return settings
    return [setting for setting in settings if setting[0] != "model.preset"]


def on_equal_terms(
    plans: dict[str, Built], asked: Sequence[object], shelf: fits.Shelf
) -> tuple[dict[str, Built], dict[str, str]]:
    """Return the plans on the first split and seed, and each split with a hash of its items.

    The data's usual split is named by a blank.
    """
    leader, first = next(iter(plans.items()))
    both = asked and "data.split" in first.config.explicit
    require(not both, "Give --splits or --folds, or else --data.split, but not both.")
    texts = (str(int(text)) if text.isdecimal() else text for text in map(str, asked))
    if (splits := list(dict.fromkeys(texts)) or [""]) == ["all"]:
        splits = [str(number) for number in range(len(first.data.graph.splits))]
        require(splits, "This data has no standard splits. Each of --seeds draws a random one.")
    require(
        len(set(map(as_name, splits))) == len(splits), "Two of --splits have much the same name."
    )
    # A recipe's own seed would give it splits of its own.
    seed = first.config.seed if "seed_everything" in first.config.explicit else 0

    def on(split: str, plan: Built) -> Built:
        if split or plan.config.seed != seed:
            plan = build(fits.varied(plan.config, seed, split), shelf)
        fits.require_validation(plan)
        return plan

    plans = {name: on(splits[0], plan) for name, plan in plans.items()}
    terms = {
        name: (identity.items(plan), identity.labels(plan), plan.config.data.options.get("seed"))
        for name, plan in plans.items()
    }
    for name in plans:
        require(
            terms[name] == terms[leader],
            f"{name} and {leader} differ in their labels, split or metric, so they cannot be "
            "ranked. Give both the same, for instance with --data.split.",
        )
    items = {splits[0]: terms[leader][0]} | {s: identity.items(on(s, first)) for s in splits[1:]}
    require(len(set(items.values())) == len(items), "Two of --splits are the same split.")
    return plans, items


def caveats(plans: dict[str, Built], metric: str) -> list[str]:
    """Say which entrants get other data than the first, or select their epoch by another score."""
    (leader, first), *others = ((n, plan.data.fingerprint_inputs()) for n, plan in plans.items())
    lines = []
    if names := [name for name, inputs in others if inputs != first]:
        lines.append(f"Other features or edges than {leader}'s are given to {some(names)}.")
    if names := [n for n, plan in plans.items() if plan.model.metric not in (metric, "loss")]:
        lines.append(
            f"{metric} ranks the runs, but another score selects the epochs of {some(names)}."
        )
    return lines


def spaces(plans: dict[str, Built], names: Sequence[str], given: Any) -> dict[str, Space]:
    """Give each its space. The `given` one has options for all, and under each name its own."""
    changes = read_space(given)
    own = {name: changes.pop(name, None) or {} for name in names}
    for name in plans:
        require(isinstance(own[name], dict), f"--search_space must map {name}'s options.")
    return {name: space_for(plan, changes | own[name]) for name, plan in plans.items()}
