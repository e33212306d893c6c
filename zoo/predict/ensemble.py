"""Whether several checkpoints can be averaged."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from datamodules.errors import UsageError, require, some
from datamodules.graph import GraphData, LinkGraph
from zoo.core import checkpoint_format
from zoo.runs.config import RunConfig
from zoo.runs.resolving import resolve
from zoo.runs.settings import Settings

_TASK = {
    "level": "task",
    "target_kind": "kind of target",
    "targets": "targets",
    "classes": "classes",
}


def configs_of(members: Sequence[tuple[str | Path, Settings]]) -> list[RunConfig]:
    """Return the config of each checkpoint's prediction, under its settings."""
    if several := len(members) > 1:
        _require_one_task([path for path, _ in members])
    configs = []
    for path, settings in members:
        with naming(path, several):
            configs.append(resolve([*settings, ("ckpt_path", str(path))], "predict"))
    return configs


@contextmanager
def naming(checkpoint: object, several: bool) -> Iterator[None]:
    """Say which of `several` checkpoints a refusal is about."""
    try:
        yield
    except UsageError as error:
        if not several:
            raise
        raise UsageError(f"{checkpoint}: {error}") from None


def _require_one_task(names: Sequence[str | Path]) -> None:
    seen: list[Path] = []
    first = None
    for name in names:
        path = checkpoint_format.locate(name)
        checkpoint = checkpoint_format.load(path)
        require(
            not any(map(path.samefile, seen)),
            f"{name} is given twice, which would understate the spread. Give it once.",
        )
        require(
            not checkpoint_format.is_pretrained(checkpoint),
            f"{name} is a pretrained encoder, with no task to average over. Predict with it "
            "alone, or fit it first with --init_from.",
        )
        spec = checkpoint["hyper_parameters"]["spec"]
        first = first or spec
        for key, what in _TASK.items():
            require(
                spec[key] == first[key],
                f"{names[0]} and {name} differ in their {what}: {_shown(first[key])} against "
                f"{_shown(spec[key])}. Give checkpoints of one task.",
            )
        seen.append(path)


def _shown(value: str | list[str]) -> str:
    return value if isinstance(value, str) else f"[{some(map(repr, value))}]"


def require_same_items(first: GraphData, other: GraphData, first_name: object) -> None:
    """Each checkpoint names its own data. Labels tell apart files whose ids are row numbers."""
    same = list(first.row_ids) == list(other.row_ids)
    if same and not isinstance(first, LinkGraph):  # whose labels follow the split
        same = first.y.nan_to_num(-1.5).equal(other.y.nan_to_num(-1.5))
    require(
        same,
        f"its data has other rows than that of {first_name}. Name the data that all should "
        "predict, as with --data.nodes or --data.path.",
    )
