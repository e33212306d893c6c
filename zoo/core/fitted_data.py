"""Keep a model and its data in step, however a `Trainer` is handed the two."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from lightning_utilities.core.apply_func import apply_to_collection
from pytorch_lightning import Trainer
from pytorch_lightning.utilities import CombinedLoader
from torch import Tensor

from datamodules import GraphDataModule, Spec
from datamodules.compat import replace_loaders
from datamodules.errors import require, some
from datamodules.fitted.records import Record, from_list, from_spec
from datamodules.graph import Split
from datamodules.serving.loaders import Batches
from datamodules.splitting.parts import UNKNOWN
from zoo.core import checkpoint_format
from zoo.core.dry_build import quietly
from zoo.core.ranks import together
from zoo.core.storable import defaults_of

if TYPE_CHECKING:
    from zoo.core.method import Method

# These leave an evaluation as it was. Any other option of any method may alter the loss.
_MAY_CHANGE_ON_RESUME = re.compile(r"lr|weight_decay|(\w+_)?dropout")


def records_of(checkpoint: Mapping[str, Any], path: object = None) -> list[Record]:
    """Return what the fits that made a checkpoint's weights remember of their data."""
    spec = checkpoint.get("hyper_parameters", {}).get("spec")
    if spec is None or "few_shot" in spec:
        return checkpoint["zoo"].get("known", [])
    return with_listed_rows(checkpoint["zoo"].get("known") or [from_spec(spec)], spec, path)


def with_listed_rows(known: list[Record], spec: Spec, checkpoint: object) -> list[Record]:
    """A checkpoint without a record may still lie beside its run's list of the split."""
    if not known or "by_id" in known[0] or "few_shot" in spec:
        return known
    if not isinstance(checkpoint, str | Path):
        return known
    split, curve = (Path(checkpoint).parent / name for name in ("split.csv", "metrics.csv"))
    if not (split.is_file() and curve.is_file()):
        return known
    with split.open(newline="", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file, restval="") if row.get("label") != "0"]
    ends = ("source", "target") if spec["level"] == "link" else ("id",)
    if not rows or not {*ends, "split"} <= rows[0].keys():
        return known
    number = {name: part for part, name in enumerate(Split._fields)}
    parts = np.array([number.get(row["split"], UNKNOWN) for row in rows], np.int8)
    return [from_list(spec, [[row[end] for row in rows] for end in ends], parts), *known[1:]]


def validated_alike(records: Sequence[Record], checkpoint: Mapping[str, Any]) -> bool:
    """Whether the checkpoint's validation scores compare with those of the fit with `records`."""
    then, now = (
        records_of(checkpoint),
        getattr(records, "fit_records", getattr(records, "_known", records)),
    )
    return not (then and now) or then[0].get("split") == now[0].get("split")


def set_up(model: "Method", stage: str) -> None:
    """Have the data served as the model needs it and, before a fit, remember it."""
    with together():
        data = _follow(model.trainer, stage)
        if stage == "fit" and data is not None:
            model._known = data.record_fit(model)


def restore(model: "Method", checkpoint: dict[str, Any]) -> None:
    """Take over what a checkpoint's weights were fitted on, whichever spec built the model."""
    model._known = records_of(checkpoint)
    stage = None if model._trainer is None else model.trainer.state.fn
    if stage is None or checkpoint_format.is_pretrained(checkpoint):
        return
    stored = checkpoint["hyper_parameters"]
    model._known = with_listed_rows(model._known, stored["spec"], model.trainer.ckpt_path)
    if stage == "fit":
        require_same_options(model, stored)
    if stored["spec"] | {"metric": model.spec["metric"]} != model.spec:
        _adopt(model, stored["spec"])
    with together():
        data = _follow(model.trainer, stage, resuming=stage == "fit")
        if stage == "fit" and data is not None:
            require_same_data(data, model)
            model._known, data.history.resuming = data.record_fit(model), False


def require_same_options(model: "Method", stored: Mapping[str, Any]) -> None:
    """Refuse other options than the `stored` ones. One that came later must have its default."""
    before = defaults_of(type(model)) | dict(stored)
    changed = [
        f"--model.{name} (it was {before.get(name)})"
        for name, value in model.hparams.items()
        if name != "spec"
        and not (name.startswith("_") or _MAY_CHANGE_ON_RESUME.fullmatch(name))
        and _as_stored(value) != _as_stored(before.get(name))
    ]
    require(
        not changed,
        f"{some(changed)} cannot change when a run resumes, as the loss would no longer be the "
        "same. Leave it out, or start a new run from these weights with --init_from.",
    )


def require_same_data(data: GraphDataModule, model: Any) -> None:
    """Refuse to resume a model on other data than it was fitted on."""
    changed = data.changes_since_fit(model) or ["seed"] * (
        data.split_seed != model.spec["split_seed"]
    )
    require(
        not changed,
        f"A resumed run must keep its graph, split and labels, but this data differs in its "
        f"{' and '.join(changed)}. Give the fitted data, or start a new run from these weights "
        "with --init_from.",
    )


def _as_stored(value: Any) -> Any:
    value = value.tolist() if isinstance(value, Tensor) else value
    return list(value) if isinstance(value, tuple) else value


def _adopt(model: "Method", spec: Spec) -> None:
    arguments: dict[str, Any] = {**model.hparams, "spec": spec}
    with quietly():
        twin = type(model)(**arguments)
    shapes = [
        {name: getattr(value, "shape", None) for name, value in each.state_dict().items()}
        for each in (model, twin)
    ]
    require(
        shapes[0] == shapes[1] and model.settled_options == twin.settled_options,
        "The checkpoint was fitted on other data than this model was built for. Build the model "
        f"with {type(model).__name__}.load_from_checkpoint(path).",
    )
    model.spec, model.task, model.hparams["spec"] = twin.spec, twin.task, twin.hparams["spec"]
    model.metric = twin.metric


def follow(trainer: Trainer, stage: str) -> None:
    """Have the data of a stage served as the trainer's module needs it."""
    with together():
        _follow(trainer, stage)


def record_fit(trainer: Trainer, resuming: bool = False) -> list[Record]:
    """`follow` for a fit. Return the module's `fit_records`, with that of this fit in front."""
    model: Any = trainer.lightning_module
    with together():
        if (data := _follow(trainer, "fit", resuming)) is None:
            return model.fit_records
        if resuming:
            require_same_data(data, model)
        records, data.history.resuming = data.record_fit(model), False
        return records


def _follow(trainer: Trainer, stage: str, resuming: bool = False) -> GraphDataModule | None:
    """Renew the loaders that were made before the model was known. Returns the first's data."""
    found: list[GraphDataModule] = []

    def renew(given: Any) -> Any:
        if isinstance(given, GraphDataModule):
            given.history.resuming = resuming
            given.follow(trainer)
            found.append(given)
        elif isinstance(given, CombinedLoader):
            given.flattened = list(map(renew, given.flattened))
        elif not isinstance(given, Batches):
            return apply_to_collection(given, Batches, renew)
        elif given.origin is not None:
            data, part = given.origin
            return renew(data).dataloader(part)
        return given

    replace_loaders(trainer, stage, renew)
    return found[0] if found else None
