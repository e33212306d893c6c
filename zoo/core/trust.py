"""Which classes a checkpoint may have imported. An import runs the module's code."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pkgutil import resolve_name
from threading import RLock, get_ident
from typing import Any

import torch
import yaml
from lightning_fabric.loggers import Logger
from pytorch_lightning import Callback, LightningDataModule
from pytorch_lightning.accelerators import Accelerator
from pytorch_lightning.callbacks.progress.rich_progress import RichProgressBarTheme
from pytorch_lightning.plugins import CheckpointIO, ClusterEnvironment, LayerSync, Precision
from pytorch_lightning.profilers import Profiler
from pytorch_lightning.strategies import Strategy

from datamodules import Step
from datamodules.errors import UsageError, some
from zoo import compat

PACKAGES: tuple[str, ...] = (
    *("zoo", "datamodules", "callbacks"),
    *("pytorch_lightning", "lightning_fabric", "torch"),
)
# Of their classes, only a run's parts. Another, such as LightningCLI, imports what it is told to.
_PARTS = (
    *(torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.device),
    *(LightningDataModule, Step, Callback, Logger, Profiler, RichProgressBarTheme),
    *(Accelerator, Strategy, Precision, CheckpointIO, ClusterEnvironment, LayerSync),
)
_ACTIVATIONS = ("torch.nn.functional", "torch._C._nn")
_OF_WANDB_LOGGER = ("wandb.Settings", "wandb.sdk.wandb_settings.Settings")
_patching = RLock()


def is_own(name: str) -> bool:
    """Whether this is a class of the project, of Lightning or of torch. Nothing else is imported.

    A prefix would not do: `zoo.cli.main.sys.exit` starts in `zoo`, and ends elsewhere.
    """
    package, *path = parts = name.split(".")
    if name in _OF_WANDB_LOGGER:
        return True
    if package not in PACKAGES or not all(p.isidentifier() and p[:2] != "__" for p in parts):
        return False
    found = import_module(package)
    try:
        while path[1:] and hasattr(found, "__path__") and find_spec(f"{found.__name__}.{path[0]}"):
            found = import_module(f"{found.__name__}.{path.pop(0)}")
        if name.rpartition(".")[0] in _ACTIVATIONS:
            function = resolve_name(name)
            return inspect.isroutine(function) and function.__module__ in _ACTIVATIONS
        for part in path:
            if not inspect.isclass(found := getattr(found, part)):
                return False
    except (ImportError, AttributeError, ValueError):
        return False
    if not inspect.isclass(found) or found.__module__.partition(".")[0] not in PACKAGES:
        return False
    return issubclass(found, _PARTS)


def paths_of(kind: Any) -> set[str]:
    """Return where a class is defined, and the shortest path to it, which configs store."""
    return {f"{kind.__module__}.{kind.__qualname__}", compat.shortest_path(kind)}


def loaded(text: str | bytes) -> Any:
    """Return what the text stands for as YAML, or else the text."""
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):
        return text


def class_paths(value: Any) -> Iterator[str]:
    """Every `class_path`, also in a text that holds YAML, which the parser would unfold."""
    if isinstance(value, str):
        if ":" in value or "\\" in value:
            inner = loaded(value)
            yield from () if inner == value else class_paths(inner)
    elif isinstance(value, dict):
        for key, item in value.items():
            if str(key).endswith("class_path") and isinstance(item, str):
                yield item
            yield from class_paths(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from class_paths(item)


def refusal(holder: object, names: Iterable[str], flag: str) -> UsageError:
    shown = some(ascii(name[:200]) for name in dict.fromkeys(names))
    return UsageError(
        f"{holder} names {shown}, which is not a class that the zoo, Lightning, torch or an "
        f"installed plug-in offers. Importing it would run its code. "
        f"If you trust the file, add {flag}."
    )


@contextmanager
def only_importing(allowed: Callable[[str], bool], holder: object, flag: str) -> Iterator[None]:
    """Refuse any other name that jsonargparse meets in the block, before it is imported.

    Only the parser knows which texts it takes for classes.
    """
    refused: list[str] = []
    thread = get_ident()

    def check(name: str, stock: Callable[[str], None]) -> None:
        if get_ident() != thread:
            stock(name)
        elif not allowed(name):
            refused.append(name)
            raise ImportError(name)

    with _patching, compat.checking_imports(check):
        try:
            yield
        except Exception:
            if not refused:
                raise
    if refused:  # the parser may have swallowed the error, and tried another type
        raise refusal(holder, refused, flag)


def only_own_classes(kind: type) -> AbstractContextManager[None]:
    """Guard `kind.load_from_checkpoint`, which may import the classes that a checkpoint names."""
    return only_importing(
        lambda name: is_own(name) or name in paths_of(kind), "The checkpoint", "trust=True"
    )
