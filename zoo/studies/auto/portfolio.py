"""What `auto` tries next."""

import math
import random
import time
from collections import Counter
from dataclasses import replace
from typing import Any

from datamodules import UsageError
from datamodules.options import options_of
from zoo.core.options import predicts_for_molecules
from zoo.runs.building import Built
from zoo.studies.auto.attempts import Attempt, reads_graph
from zoo.studies.auto.standings import Finished, Standings
from zoo.studies.space import is_fractional, usual_space

# From cheap to dear, but for a model that is often worth its time. Plug-ins follow.
_FIRST = "Popularity", "EASE", "LightGCN", "Trees"
_ON_ONE_GRAPH = (*_FIRST, "GCN", "MLP", "SAGE", "FGL", "GSSC", "GAT", "IDGL", "GPM", "GIN", "GPS")
_ON_MANY = (*_FIRST, "GSSC", "GIN", "GPS", "GCN", "GPM", "MLP", "SAGE", "GAT", "IDGL")
_WITHOUT_GRAPH = "Trees", "MLP"
_HEAD_START = 6  # attempts
_FOR_NEW_MODELS = 0.6  # of the time, while any is left to try
_FAVOURITES = 3  # attempts
_SHARES = 0.12, 0.35  # of the limit, for one later fit and for one of those
_SAME_SETTING = 0.25  # the share of variations that change the seed alone


class Portfolio:
    """Each model once with its defaults, and between those, variations of the ones that help.

    A model's share of the variations' time follows its weight in the ensemble so far.
    """

    def __init__(self, plans: dict[str, Built], tried: list[Attempt], standings: Standings) -> None:
        self._plans, self._tried, self._standings = plans, tried, standings
        first = next(iter(plans.values()))
        self._seed, self._spec = first.config.seed, first.model.spec
        self._started: dict[str, float] = {}
        self._unfinished = [a for a in tried if not (a.error or a.folder in standings.finished)]
        folders = {attempt.folder for attempt in tried}
        self._untried = [one for one in self._defaults() if one.folder not in folders]

    def _defaults(self) -> list[Attempt]:
        order = _ON_MANY if self._spec["collection"] else _ON_ONE_GRAPH
        names = [name for name in dict.fromkeys([*order, *self._plans]) if name in self._plans]
        attempts = [Attempt(name, f"{name}/default", "default", self._seed) for name in names]
        for name in _WITHOUT_GRAPH if self._spec["level"] == "node" else ():
            model = self._plans[name].model if name in self._plans else None
            if model and "context" in options_of(type(model)) and reads_graph(model):
                blind = {"context": "none", "spread_labels": False}
                attempts.insert(3, Attempt(name, f"{name}/no-graph", "no graph", self._seed, blind))
        return attempts

    def next(self, left: float, limit: float, most: int) -> tuple[Attempt, float] | None:
        """Return an attempt that suits the seconds `left`, with those that it may take, if any."""
        if self._unfinished:
            attempt = self._unfinished.pop(0)
        elif len(self._tried) < most and (found := self._choose(left)):
            self._tried.append(attempt := found)
        else:
            return None
        self._started[attempt.folder] = time.time()
        return attempt, min(left, self._longest(limit))

    def _longest(self, limit: float) -> float:
        if len(self._plans) == 1 or not self._standings.finished:
            return limit
        early = len(self._tried) <= _FAVOURITES
        return max(_SHARES[early] * limit, 2 * self._standings.best.result["seconds"])

    def _choose(self, left: float) -> Attempt | None:
        on_new = sum(self._seconds(one) for one in self._tried if one.kind != "variation")
        due = on_new > _FOR_NEW_MODELS * sum(map(self._seconds, self._tried))
        due &= len(self._tried) >= _HEAD_START
        if (due or not self._untried) and (variation := self._variation(left)):
            return variation
        times = [one.result["seconds"] for one in self._standings.finished.values()]
        return self._untried.pop(0) if self._untried and left > min(times, default=0) else None

    def _seconds(self, attempt: Attempt) -> float:
        """What it took or, while it runs, is likely to take."""
        finished = self._standings.finished
        if attempt.error or attempt.folder in finished:
            return 1.0 if attempt.error else finished[attempt.folder].result["seconds"] + 0.5
        alike = (o.result["seconds"] for o in finished.values() if o.attempt.model == attempt.model)
        so_far = time.time() - self._started.get(attempt.folder, time.time())
        return max(so_far, next(alike, 0))

    def _variation(self, left: float) -> Attempt | None:
        standings, parents, merit = self._standings, dict[str, Finished](), dict[str, float]()
        for one in sorted(standings.finished.values(), key=standings.error):
            parents.setdefault(name := one.attempt.model, one)
            own = standings.weights.get(one, 0) + 0.2 * (one is standings.best)
            merit[name] = merit.get(name, 0.01) + own
        failures = Counter(one.model for one in self._tried if one.error)

        def cost(name: str) -> float:
            spent = sum(self._seconds(one) for one in self._tried if one.model == name)
            return spent * 2 ** failures[name] / merit[name]

        in_time = [name for name, one in parents.items() if 0.7 * one.result["seconds"] + 1 < left]
        if not in_time:
            return None
        name, number = min(in_time, key=cost), len(self._tried)
        while any(one.folder == f"{name}/variation{number}" for one in self._tried):
            number += 1
        setting = self._changed(parents[name].attempt, random.Random(self._seed * 7919 + number))
        seed = (self._seed + number) % 2**32
        return Attempt(name, f"{name}/variation{number}", "variation", seed, setting)

    def _changed(self, parent: Attempt, dice: random.Random) -> dict[str, Any]:
        plan = self._plans[parent.model]
        space = usual_space(plan)
        if predicts_for_molecules(self._spec) and "model.descriptors" not in plan.config.chosen:
            space["descriptors"] = [True]
        count = 0 if dice.random() < _SAME_SETTING else min(len(space), dice.randint(1, 3))
        drawn = {name: _draw(space[name], dice) for name in dice.sample(list(space), count)}
        setting, options = parent.setting | drawn, plan.model.options
        try:
            replace(options, **{name: setting[name] for name in setting.keys() & options.declared})
        except UsageError:  # values that do not go together
            return parent.setting
        return setting


def _draw(values: Any, dice: random.Random) -> Any:
    if isinstance(values, list):
        return dice.choice(values)
    low, high = values["low"], values["high"]
    if values["log"]:
        value = math.exp(dice.uniform(math.log(low), math.log(high)))
    elif step := values.get("step"):
        value = low + step * dice.randint(0, int((high - low) / step + 1e-9))
    else:
        value = dice.uniform(low, high)
    return float(f"{value:.4g}") if is_fractional(values) else round(value)
