"""What decides a run, as hashes and plain data, so that a later attempt can tell what changed."""

import inspect
import json
from collections.abc import Iterable, Mapping
from pkgutil import resolve_name
from typing import Any

from torch import Tensor

from datamodules.cache import fingerprint
from zoo.core.migrations import path_of
from zoo.core.trust import class_paths
from zoo.runs.building import Built
from zoo.runs.parsing import is_plain
from zoo.studies.source_code import OURS, outside_code

_FOR_SHOW = ("logger", "enable_progress_bar", "enable_model_summary", "default_root_dir")
_IN_MEMORY = "in memory: "


def of(plan: Built) -> dict[str, Any]:
    """Return the config and the data's content: all that decides a run but its split and code."""
    config = plan.stored_config()
    config["trainer"] = {k: v for k, v in config["trainer"].items() if k not in _FOR_SHOW}
    data, graph = config["data"]["init_args"], plan.data.cleaned_graph
    # No path tells data in memory apart, so the names of its classes and columns do.
    for name in plan.config.data.options.keys() - data.keys() - {"allow_drift"}:
        data[name] = _IN_MEMORY + fingerprint(repr([graph.classes, graph.encoding]))[:16]
    for name in ("split", "metric"):  # `items` and `labels` have what they come to
        data.pop(name, None)
    found = {"config": config, "data": plan.data.fingerprint_inputs()}
    if objects := _objects(plan):
        found["objects"] = fingerprint(*map(_settings_of, objects))[:16]
    return json.loads(json.dumps(found))


def labels(plan: Built) -> str:
    graph, links = plan.data.cleaned_graph, plan.model.task.links
    return fingerprint(plan.model.spec["metric"], graph.edge_index if links else graph.y)[:16]


def items(plan: Built) -> str:
    """Hash which items are in each part of the split."""
    return fingerprint(plan.model.spec["split_fingerprint"], *plan.data.split)[:16]


def code(plan: Built) -> str:
    """Hash the outside code that a run uses. It is blank for the zoo's own."""
    used = classes(plan)
    # Runs from before plans had a hash tested other weights, or stepped too seldom, with these.
    mended = plan.config.trainer.get("val_check_interval") or any(
        kind.__name__.endswith(("WeightAveraging", "OneCycleLR", "CyclicLR")) for kind in used
    )
    return outside_code(used) or ("zoo" if mended else "")


def classes(plan: Built) -> list[type]:
    """Return every class that a run is made of, but for its loggers."""
    config = plan.config
    parts = list(filter(None, (config.model, config.data, config.optimizer, config.lr_scheduler)))
    named = class_paths([*(part.options for part in parts), config.trainer | {"logger": None}])
    return [*(part.kind for part in parts), *map(resolve_name, named), *map(type, _objects(plan))]


def _objects(plan: Built) -> list[Any]:
    """The model's and the trainer's arguments that a config cannot hold, such as callbacks."""
    given = [*plan.config.model.options.values(), *plan.config.trainer.values()]
    each = (one for value in given for one in (value if isinstance(value, list) else [value]))
    return [one for one in each if not is_plain(one)]


def _settings_of(value: Any) -> Tensor | str:
    if isinstance(value, Tensor):
        return value
    own = {name: v for name, v in getattr(value, "__dict__", {}).items() if is_plain(v)}
    return repr(value.tolist() if hasattr(value, "tolist") else (path_of(type(value)), own))


def difference(known: dict[str, Any], parts: dict[str, Any], used: Iterable[type] = ()) -> str:
    """Name the first setting in which `parts` differ from the `known` ones of the same name.

    An option that one of the `used` classes has gained counts as having had its default, unless
    the class is the zoo's: its migration has filled in the old value, which may not be the default.
    """
    outside = {path_of(k): k for k in used if k.__module__.partition(".")[0] not in OURS}
    for name, part in parts.items():
        if change := _change(known.get(name, part), part, outside):
            return f"{'labels or --data.metric' if change == 'labels' else change} ({name})"
    return ""


def _change(old: Any, new: Any, outside: Mapping[str, type]) -> str:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        # A file may stand in for data in memory: the hashes of their content are compared too.
        swapped = str(old).startswith(_IN_MEMORY) != str(new).startswith(_IN_MEMORY)
        alike = old == new or str(old) == str(new)  # a flag gives `devices` as text
        return "" if alike or swapped else "value"
    if (kind := outside.get(new.get("class_path", ""))) and "init_args" in new:
        old = old | {"init_args": _as_by_default(kind, new["init_args"]) | old.get("init_args", {})}
    for key in old | new:
        if found := _change(old.get(key), new.get(key), outside):
            path = f"{key}.{found}".removesuffix(".value")
            return path.removeprefix("config.").replace("init_args.", "")
    return ""


def _as_by_default(kind: type, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with their defaults, where those are plain enough to compare."""
    signatures = (inspect.signature(base) for base in kind.__mro__[-2::-1])
    defaults = {name: p.default for each in signatures for name, p in each.parameters.items()}
    simple = {k: v for k, v in defaults.items() if v is None or type(v) in (bool, int, float, str)}
    return {name: simple.get(name, value) for name, value in options.items()}
