"""Graph-learning methods as LightningModules.

Names resolve on first use, so that `python -m zoo --help` need not import torch.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from datamodules.errors import UsageError
    from datamodules.options import option
    from zoo.api.fitting import fit
    from zoo.api.results import Comparison, Run, load
    from zoo.api.studies import compare, tune
    from zoo.core.memory import Need, Size
    from zoo.core.method import Method
    from zoo.core.options import HeadOptions, KNNOptions, MethodOptions, dropout_rate
    from zoo.core.output import NonFiniteLoss, Output
    from zoo.methods.agentgfm.module import AgentGFM
    from zoo.methods.baselines.module import GAT, GCN, GIN, GPS, MLP, SAGE
    from zoo.methods.fgl.module import FGL
    from zoo.methods.gpm.module import GPM
    from zoo.methods.gssc.module import GSSC
    from zoo.methods.idgl.module import IDGL

__version__ = "0.1.0"
__all__ = [
    "FGL",
    "GAT",
    "GCN",
    "GIN",
    "GPM",
    "GPS",
    "GSSC",
    "IDGL",
    "MLP",
    "SAGE",
    "AgentGFM",
    "Comparison",
    "HeadOptions",
    "KNNOptions",
    "Method",
    "MethodOptions",
    "Need",
    "NonFiniteLoss",
    "Output",
    "Run",
    "Size",
    "UsageError",
    "compare",
    "dropout_rate",
    "fit",
    "load",
    "option",
    "tune",
]

# The imports above, which only type checkers and editors run, also say where each name lives.
_HOMES = {
    alias.name: str(node.module)
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
}
MODELS = [name for name in __all__ if _HOMES[name].startswith("zoo.methods.")]


def __getattr__(name: str) -> Any:
    if name in ("plugins", "testing"):
        return import_module(f"zoo.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
