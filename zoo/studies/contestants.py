"""Who takes part in a comparison, and the checks that it is a fair one."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datamodules.errors import UsageError, require, some, suggest
from zoo import plugins
from zoo.core.method import Method
from zoo.runs import recipes
from zoo.runs.notes import Notes
from zoo.studies import jobs, study_folder, trials
from zoo.studies.jobs import Plan
from zoo.studies.workers import Failure

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """A model or a recipe. One that cannot be built has an `error` in place of a `plan`."""

    name: str
    arguments: tuple[str, ...]
    plan: Plan | None = None
    error: str = ""
    space: trials.Space | None = None


def as_name(text: str) -> str:
    """Return what can stand in a folder's name."""
    return re.sub(r"[^\w.+-]+", "-", text).strip("-.")


def choose(models: Sequence[str], files: Sequence[str], rest: Sequence[str]) -> list[Entry]:
    """Build each model once. Without any names, those that do not fit are left out."""
    chosen, refusals = [], []
    for name in models:
        if "." not in name and not plugins.is_declared(Method, name):
            raise UsageError(f"There is no model {name!r}. {suggest(name, plugins.models())}")
    names = models if models or files else list(plugins.models())
    asked = [(name, (f"--model={name}", *rest)) for name in names]
    asked += [(file, (f"--config={recipes.resolve(file)}", *rest)) for file in files]
    for name, arguments in asked:
        try:
            chosen.append(Entry(name, arguments, jobs.plan(arguments)))
        except Exception as error:  # an outside method's constructor may raise anything
            refusals.append(error)
            chosen.append(Entry(name, arguments, error=Failure.of(error).reason))
    if len(refusals) == len(chosen):
        raise refusals[0]
    for entry in chosen:
        if entry.error:
            log.warning("%s is left out: %s", entry.name, entry.error)
        elif entry.plan and entry.name not in files:
            built = entry.plan.config.model.class_path
            require(
                plugins.find(Method, entry.name) in (None, type(entry.plan.model)),
                f"A --config names the model {built}. Give such a file to --recipes.",
            )
    return _named([entry for entry in chosen if entry.plan or models or files], files)


def _named(chosen: list[Entry], files: Sequence[str]) -> list[Entry]:
    """Name each for its model or, where that is not enough, for its file or its class's path."""

    def short(entry: Entry) -> str:
        if entry.name not in files:
            return entry.name.rpartition(".")[2]
        return type(entry.plan.model).__name__ if entry.plan else long(entry)

    def long(entry: Entry) -> str:
        parts = Path(entry.name).with_suffix("").parts[-2:] if entry.name in files else [entry.name]
        return as_name("-".join(parts))

    uses = Counter(map(short, chosen))
    named = [replace(e, name=short(e) if uses[short(e)] == 1 else long(e)) for e in chosen]
    twice = [name for name, n in Counter(e.name.lower() for e in named).items() if n > 1]
    require(not twice, f"Two entries are both named {some(twice)}. Leave one out, or rename it.")
    return named


def check_splits(chosen: Sequence[Entry], asked: Sequence[str]) -> dict[str, str]:
    """Return a hash of the items for each value of `--data.split`; blank is the usual one."""
    plans = {entry.name: entry.plan for entry in chosen if entry.plan}
    leader, first = next(iter(plans.items()))
    splits = list(dict.fromkeys(str(int(s)) if s.isdecimal() else s for s in asked)) or [""]
    if splits == ["all"]:
        splits = [str(number) for number in range(len(first.datamodule.graph.splits))]
        require(splits, "This data has no standard splits. Each of --seeds draws a random one.")
    require(
        len(set(map(as_name, splits))) == len(splits), "Two of --splits have much the same name."
    )
    # A recipe's own seed would give it splits of its own.
    seed = first.config.seed_everything if "--seed_everything" in first.flags else 0
    items = {}
    for split in reversed(splits):  # so that every plan is left on the first
        for name, plan in plans.items() if split == splits[0] else [(leader, first)]:
            if split or plan.config.seed_everything != seed:
                with Notes().held():
                    plan.rebuild(seed, split)
            study_folder.require_validation(plan)
            require(
                _terms(plan) == _terms(first),
                f"{name} and {leader} differ in their labels, split or metric, so they cannot be "
                "ranked. Give both the same, for instance with --data.split.",
            )
        items[split] = first.items()
    require(len(set(items.values())) == len(items), "Two of --splits are the same split.")
    return {split: items[split] for split in splits}


def _terms(plan: Plan) -> tuple[Any, ...]:
    return plan.labels(), plan.items(), plan.config.data.get("init_args.seed")


def other_inputs(chosen: Sequence[Entry]) -> list[str]:
    """Recipes may scale or attack the data in their own ways, which the reader should know."""
    (leader, first), *others = ((e.name, e.plan.inputs()) for e in chosen if e.plan)
    names = [name for name, inputs in others if inputs != first]
    return [f"Other features or edges than {leader}'s are given to {some(names)}."] if names else []


def other_metrics(chosen: Sequence[Entry], metric: str) -> list[str]:
    """Say which entries select their checkpoints on another score than ranks them."""
    names = [e.name for e in chosen if e.plan and e.plan.model.metric not in (metric, "loss")]
    return (
        [f"{metric} ranks the runs, but another score selects the epochs of {some(names)}."]
        if names
        else []
    )


def for_tuning(chosen: Sequence[Entry], changes: dict[str, Any]) -> list[Entry]:
    """Give each its space. `changes` holds options for all, and a model's name for its own."""
    names = {entry.name for entry in chosen}
    common = {key: value for key, value in changes.items() if key not in names}
    ready = []
    for entry in chosen:
        if (plan := entry.plan) is not None:
            own = changes.get(entry.name) or {}
            require(isinstance(own, dict), f"--search_space must map {entry.name}'s options.")
            arguments = jobs.on_one_split(plan, entry.arguments)
            entry = replace(entry, space=trials.space_for(plan, common | own), arguments=arguments)
        ready.append(entry)
    return ready
