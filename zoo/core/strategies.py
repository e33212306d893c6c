"""Check and prepare the strategy by which a trainer runs a method in several processes."""

import logging
from pkgutil import resolve_name
from typing import Any

from pytorch_lightning.strategies import (
    DDPStrategy,
    DeepSpeedStrategy,
    FSDPStrategy,
    ModelParallelStrategy,
    StrategyRegistry,
)
from torch import nn

from datamodules.errors import require
from zoo import compat
from zoo.core import ranks

log = logging.getLogger(__name__)

_SHARDING = (DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy)


def require_whole_weights(strategy: Any) -> None:
    """`strategy` is one of Lightning's names, a config with a `class_path`, or a built one."""
    kind = type(strategy)
    if isinstance(strategy, str) and strategy in StrategyRegistry:
        kind = StrategyRegistry[strategy]["strategy"]
    elif isinstance(strategy, dict):
        kind = resolve_name(strategy["class_path"])
    require(
        not issubclass(kind, _SHARDING),
        f"{kind.__name__} divides the weights among the processes, but checkpoints and the choice "
        "of the best epoch need them whole. Use the strategy ddp: --config configs/ddp.yaml.",
    )


def prepare(model: Any, stage: str) -> None:
    """Refuse a strategy that cannot run a `Method`, and let ddp pass over unused parameters."""
    require_whole_weights(strategy := model.trainer.strategy)
    name, data, spec = type(model).__name__, model.trainer_data, model.spec
    if isinstance(strategy, DDPStrategy):
        # Warm-ups and data-dependent stopping leave parameters without a gradient on some steps.
        compat.allow_unused_parameters(strategy)
        synced = stage == "fit" and compat.syncs_batch_norm(strategy)
        if synced and any(isinstance(part, nn.BatchNorm1d) for part in model.modules()):
            with ranks.together():
                require(
                    not model.passes_vary,
                    f"With sync_batchnorm the processes would wait for ever: {name} takes a "
                    "different number of passes on each. Leave it out.",
                )
                on_gpu = strategy.root_device.type != "cpu"
                require(on_gpu, "sync_batchnorm needs GPUs. Leave it out.")
    if model.trainer.world_size == 1 or data is None:
        return
    ranks.require_agreement(
        (data.split_seed, data.graph.x.shape, spec["edge_fingerprint"], spec["split_fingerprint"]),
        "The processes have different data, splits or seeds. Give all of them the same files and "
        "the same seed.",
    )
    whole = stage == "fit" and not spec["collection"] and data.batch_size_for(model) is None
    if whole and model.trainer.is_global_zero:
        advice = "--data.num_parts or --data.num_neighbors would divide it."
        if model.task.links or model.prepared_in_fit or spec["domains"]:
            advice = "One process is as fast."
        log.warning(
            "%s takes the whole graph in each step, so %d processes only repeat the work. %s",
            *(name, model.trainer.world_size, advice),
        )
