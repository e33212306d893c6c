"""What decides a run, as hashes and plain data, so that a later attempt can tell what changed."""

import json
import sys
from itertools import starmap
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from torch import Tensor

from datamodules.cache import fingerprint
from zoo.core.memory import Size
from zoo.core.migrations import path_of
from zoo.core.trust import class_paths
from zoo.records.folder import RunFolder
from zoo.runs.building import Built
from zoo.runs.parsing import COMPONENTS, Setting, defaults, is_plain
from zoo.runs.settings import leaves
from zoo.studies.source_code import OURS, outside_code

Parts = dict[str, dict[str, Any]]
"""What decides each entrant, split or task of a study, by its name."""
_FOR_SHOW = ("logger", "enable_progress_bar", "enable_model_summary", "default_root_dir")
_IN_MEMORY = "in memory: "


def of(plan: Built) -> dict[str, Any]:
    """Return the config and the data's content: all that decides a run but its split and code."""
    config = plan.stored_config()
    config["trainer"] = {k: v for k, v in config["trainer"].items() if k not in _FOR_SHOW}
    usual = patience(plan)
    if config["patience"] in ("auto", usual):  # a run's config.yaml has the number
        config["patience"] = ["auto", usual]
    model = config["model"]["init_args"]
    in_use = {"spread_labels": plan.model.spreads_labels, "link_paths": plan.model.task.link_paths}
    # As the runs from before those options have them.
    model |= {name: False for name, used in in_use.items() if name in model and not used}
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


def patience(plan: Built) -> int:
    """Return the model's own patience on this data."""
    return plan.model.default_patience(Size.of(plan.data, plan.model, True))


def labels(plan: Built) -> str:
    graph, links = plan.data.cleaned_graph, plan.model.task.links
    return fingerprint(plan.model.spec["metric"], graph.edge_index if links else graph.y)[:16]


def items(plan: Built) -> str:
    """Hash which items are in each part of the split."""
    return fingerprint(plan.model.spec["split_fingerprint"], *plan.data.split)[:16]


def code(plan: Built) -> str:
    """Hash the outside code that a run uses. It is blank for the zoo's own."""
    config = plan.config
    parts = list(filter(None, (config.model, config.data, config.optimizer, config.lr_scheduler)))
    named = class_paths([*(part.options for part in parts), config.trainer | {"logger": None}])
    used = [*(part.kind for part in parts), *map(resolve_name, named), *map(type, _objects(plan))]
    # Runs from before plans had a hash tested other weights, or stepped too seldom, with these.
    mended = config.trainer.get("val_check_interval") or any(
        kind.__name__.endswith(("WeightAveraging", "OneCycleLR", "CyclicLR")) for kind in used
    )
    return outside_code(used) or ("zoo" if mended else "")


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


def difference(known: Parts, parts: Parts) -> str:
    """Name the first setting in which `parts` differ from the `known` ones of the same name."""
    for name in (name for name in parts if name in known):
        old, new = (leaves(starmap(Setting, each[name].items())) for each in (known, parts))
        old = _outside_defaults(parts[name].get("config", {})) | old
        for key in old | new:
            if not _alike(key, old.get(key), new.get(key)):
                what = "labels or --data.metric" if key == "labels" else key.removeprefix("config.")
                return f"{what} ({name})"
    return ""


def _outside_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """An option that an outside class has gained counts as having had its default.

    For the zoo's own, a migration has filled in the old value, which may not be the default.
    """
    found: dict[str, Any] = {}
    for section in filter(config.get, COMPONENTS):
        path = config[section].get("class_path", "zoo")
        module, _, name = path.rpartition(".")
        if path.partition(".")[0] not in OURS and hasattr(sys.modules.get(module), name):
            usual = defaults(getattr(sys.modules[module], name), section)
            kept = usual.keys() & config[section]["init_args"].keys()
            found |= leaves(Setting(f"config.{section}.{key}", usual[key]) for key in kept)
    return found


def _alike(key: str, old: Any, new: Any) -> bool:
    if key == "config.patience" and isinstance(new, list):
        return old in (new, *new)
    # Data that was given in memory has no place of its own. The hash of its content decides.
    in_memory = [str(value).startswith(_IN_MEMORY) for value in (old, new)]
    stored = RunFolder(Path()).inputs.name in {Path(str(value)).parent.name for value in (old, new)}
    as_text = str(old) == str(new)  # which is how a flag gives `devices`
    return old == new or as_text or stored or sum(in_memory) == 1
