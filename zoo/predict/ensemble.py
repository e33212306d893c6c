"""Whether several checkpoints can be averaged."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations

from datamodules.errors import UsageError, require
from datamodules.graph import GraphData, LinkGraph
from zoo.core import checkpoint_format
from zoo.runs.config import Checkpoint, RunConfig
from zoo.runs.resolving import resolve
from zoo.runs.settings import Settings


def configs_of(members: Sequence[tuple[str | Checkpoint, Settings]]) -> list[RunConfig]:
    """Return the config of each checkpoint's prediction, under its settings."""
    configs = []
    for path, settings in members:
        with naming(getattr(path, "path", path), several=len(members) > 1):
            configs.append(resolve([*settings, ("ckpt_path", path)], "predict"))
    for pair in combinations((config.start for config in configs if config.start), 2):
        _require_one_task(*pair)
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


def _require_one_task(one: Checkpoint, other: Checkpoint) -> None:
    require(
        not one.path.samefile(other.path),
        f"{other.path} is given twice, which would understate the spread. Give it once.",
    )
    require(
        not any(map(checkpoint_format.is_pretrained, (one.contents, other.contents))),
        "A pretrained encoder has no task to average over. Predict with it alone, or fit it first "
        "with --init_from.",
    )
    first, second = (each.contents["hyper_parameters"]["spec"] for each in (one, other))
    for key in ("level", "target_kind", "targets", "classes"):
        require(
            first[key] == second[key],
            f"{one.path} and {other.path} differ in their {key.replace('_', ' ')}: "
            f"{first[key]!r:.200} against {second[key]!r:.200}. Give checkpoints of one task.",
        )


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
