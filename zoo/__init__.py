"""Graph-learning methods as LightningModules.

Names resolve on first use, so that `python -m zoo --help` need not import torch.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from datamodules.errors import UsageError as UsageError
    from datamodules.options import by_preset as by_preset
    from datamodules.options import option as option
    from zoo.api.comparisons import Comparison as Comparison
    from zoo.api.comparisons import Comparisons as Comparisons
    from zoo.api.fitting import fit as fit
    from zoo.api.loading import load as load
    from zoo.api.run import Run as Run
    from zoo.api.studies import auto as auto
    from zoo.api.studies import compare as compare
    from zoo.api.studies import tune as tune
    from zoo.core.memory import Need as Need
    from zoo.core.memory import Size as Size
    from zoo.core.method import Method as Method
    from zoo.core.options import HeadOptions as HeadOptions
    from zoo.core.options import KNNOptions as KNNOptions
    from zoo.core.options import MethodOptions as MethodOptions
    from zoo.core.options import dropout_rate as dropout_rate
    from zoo.core.output import NonFiniteLoss as NonFiniteLoss
    from zoo.core.output import Output as Output
    from zoo.core.presets import PresetOptions as PresetOptions
    from zoo.core.soap import SOAP as SOAP
    from zoo.ensemble.module import Ensemble as Ensemble
    from zoo.methods.agentgfm.module import AgentGFM as AgentGFM
    from zoo.methods.baselines.module import GAT as GAT
    from zoo.methods.baselines.module import GCN as GCN
    from zoo.methods.baselines.module import GIN as GIN
    from zoo.methods.baselines.module import GPS as GPS
    from zoo.methods.baselines.module import MLP as MLP
    from zoo.methods.baselines.module import SAGE as SAGE
    from zoo.methods.fgl.module import FGL as FGL
    from zoo.methods.gpm.module import GPM as GPM
    from zoo.methods.gssc.module import GSSC as GSSC
    from zoo.methods.idgl.module import IDGL as IDGL
    from zoo.methods.recommenders.module import EASE as EASE
    from zoo.methods.recommenders.module import LightGCN as LightGCN
    from zoo.methods.recommenders.module import Popularity as Popularity
    from zoo.methods.trees.module import Trees as Trees

__version__ = "0.1.0"

# The imports above, which only type checkers and editors run, say where each exported name lives.
_HOMES = {
    alias.name: str(node.module)
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
    if alias.asname
}
__all__ = sorted(_HOMES, key=lambda name: (not name.isupper(), name))  # acronyms first
MODELS = [name for name in __all__ if _HOMES[name].startswith("zoo.methods.")]


def __getattr__(name: str) -> Any:
    if name in ("nn", "plugins", "testing"):
        return import_module(f"zoo.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
