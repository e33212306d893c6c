"""Refuse the strategies that give each process only a part of the weights."""

from pkgutil import resolve_name
from typing import Any

from pytorch_lightning.strategies import (
    DeepSpeedStrategy,
    FSDPStrategy,
    ModelParallelStrategy,
    StrategyRegistry,
)

from datamodules.errors import require

_SHARDING = (DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy)


def require_whole_weights(strategy: Any) -> None:
    """`strategy` is one of Lightning's names, a config with a `class_path`, or a built one."""
    kind = type(strategy)
    if isinstance(strategy, str) and strategy in StrategyRegistry:
        kind = StrategyRegistry[strategy]["strategy"]
    elif hasattr(strategy, "class_path"):
        kind = resolve_name(strategy.class_path)
    require(
        not issubclass(kind, _SHARDING),
        f"{kind.__name__} divides the weights among the processes, but checkpoints and the choice "
        "of the best epoch need them whole. Use the strategy ddp: --config configs/ddp.yaml.",
    )
