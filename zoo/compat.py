"""Every use that `zoo` makes of another library's private parts.

Each has a test in tests/test_compat.py, which fails when the library moves that part.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from jsonargparse import _typehints, _util
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor


def edit_count(tensor: Tensor) -> int:
    """Return a number that rises whenever the tensor is changed in place."""
    return tensor._version


def allow_unused_parameters(strategy: DDPStrategy) -> None:
    """Switch `find_unused_parameters` on, unless the user has chosen."""
    strategy._ddp_kwargs.setdefault("find_unused_parameters", True)


def syncs_batch_norm(strategy: DDPStrategy) -> bool:
    """Whether the trainer was given `sync_batchnorm`."""
    return strategy._layer_sync is not None


def leave_logged_in_place(trainer: Trainer, names: Collection[str]) -> None:
    """Stop Lightning from moving the records of these logged keys, which are on the CPU for good.

    It copies a key's whole record to the device each time that the key is logged, which is a sixth
    of a small graph's epoch.
    """
    for record in (trainer._results or {}).values():
        if record.meta.name in names:
            vars(record).setdefault("to", partial(_unmoved, record))


def _unmoved(record: object, *_: object, **__: object) -> object:
    return record


def shortest_path(kind: type) -> str:
    """Return the import path under which jsonargparse writes a class into a config."""
    return str(_util.get_import_path(kind))


@contextmanager
def checking_imports(check: Callable[..., None]) -> Iterator[None]:
    """Have jsonargparse call `check(path, stock=its_own_check)` before an import, in every thread.

    Its public list of allowed paths goes by prefix and cannot be undone.
    """
    stock = _util.check_import_path
    with ExitStack() as undo:
        for module in (_util, _typehints):
            undo.callback(setattr, module, "check_import_path", stock)
            vars(module)["check_import_path"] = partial(check, stock=stock)
        yield
