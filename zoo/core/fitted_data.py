"""Keep a model and its data in step, however a `Trainer` is handed the two."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_utilities.core.apply_func import apply_to_collection
from pytorch_lightning import Trainer
from pytorch_lightning.utilities import CombinedLoader

from datamodules import GraphDataModule, Spec
from datamodules.compat import replace_loaders
from datamodules.describe import fingerprint_split
from datamodules.errors import require
from datamodules.events import EventGraph
from datamodules.fitted.records import Record, from_spec, from_split_file
from datamodules.graph import LinkGraph, NodeGraph
from datamodules.serving.loaders import Batches
from datamodules.splitting import links
from zoo.core.ranks import together


def records_of(checkpoint: Mapping[str, Any], path: object = None) -> list[Record]:
    """Return what the fits that made a checkpoint's weights remember of their data."""
    spec = checkpoint.get("hyper_parameters", {}).get("spec")
    if spec is None or "few_shot" in spec:
        return checkpoint["zoo"].get("known", [])
    return with_listed_rows(checkpoint["zoo"].get("known") or [from_spec(spec)], spec, path)


def with_listed_rows(known: list[Record], spec: Spec, checkpoint: object) -> list[Record]:
    """A checkpoint without a record may still lie beside its run's list of the split."""
    lacking = known and "by_id" not in known[0] and "few_shot" not in spec
    if not lacking or not isinstance(checkpoint, str | Path):
        return known
    split, curve = (Path(checkpoint).parent / name for name in ("split.csv", "metrics.csv"))
    if not (split.is_file() and curve.is_file()):
        return known
    return [from_split_file(spec, split) or known[0], *known[1:]]


def validated_alike(records: Sequence[Record], checkpoint: Mapping[str, Any]) -> bool:
    """Whether the checkpoint's validation scores compare with those of the fit with `records`."""
    then = records_of(checkpoint)
    return not (then and records) or then[0].get("split") == records[0].get("split")


def had_easy_negatives(data: GraphDataModule) -> bool:
    """Whether the model's fit held out these very links, but had negatives within a side too.

    The first release, whose records have no digest, drew them so.
    """
    own, graph, rule = data.history.own, data.graph, data.split_rule
    if not isinstance(graph, LinkGraph) or graph.sides is None:
        return False
    if own is None or "digest" in own or isinstance(graph, EventGraph) or rule.table is not None:
        return False
    assert isinstance(data.cleaned_graph, NodeGraph)
    before = links.hold_out(replace(data.cleaned_graph, sides=0 * graph.sides), rule)
    then, now = (fingerprint_split(each, each.splits[0]) for each in (before, graph))
    return own["split"] == then != now


def require_same_data(data: GraphDataModule, model: Any) -> None:
    """Refuse to resume a model on other data than it was fitted on."""
    changed = [] if had_easy_negatives(data) else data.changes_since_fit(model)
    changed = changed or ["seed"] * (data.split_seed != model.spec["split_seed"])
    require(
        not changed,
        f"A resumed run must keep its graph, split and labels, but this data differs in its "
        f"{' and '.join(changed)}. Give the fitted data, or start a new run from these weights "
        "with --init_from.",
    )


def follow(trainer: Trainer, stage: str, resuming: bool = False) -> list[Record]:
    """Have the data of a stage served as the trainer's module needs it.

    Loaders that were made before the model was known are renewed. Returns the module's
    `fit_records`, and under a fit the record of that one in front of them.
    """
    model: Any = trainer.lightning_module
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

    with together():
        replace_loaders(trainer, stage, renew)
        if stage != "fit" or not found:
            return model.fit_records
        if resuming:
            require_same_data(found[0], model)
        records, found[0].history.resuming = found[0].record_fit(model), False
        return records
