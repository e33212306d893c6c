"""Every use that `zoo` makes of another library's private parts.

Each has a test in tests/test_compat.py, which fails when the library moves that part.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from jsonargparse import _typehints, _util
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import StochasticWeightAveraging
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.strategies.launchers import _SubprocessScriptLauncher
from pytorch_lightning.trainer.connectors.checkpoint_connector import _CheckpointConnector
from torch import Tensor


def edit_count(tensor: Tensor) -> int:
    """Return a number that rises whenever the tensor is changed in place."""
    return tensor._version


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear` by oneDNN, on ordinary CPU tensors. It has no gradient."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def tracing_sizes_of_one() -> AbstractContextManager[object]:
    """Keep `torch.export` from taking every size to be at least 2. Early releases check none."""
    from torch.fx.experimental import _config

    known, patch = hasattr(_config, "backed_size_oblivious"), _config.patch  # type: ignore[attr-defined]
    return patch(backed_size_oblivious=True) if known else nullcontext()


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


def dump_checkpoint(trainer: Trainer) -> dict[str, Any]:
    """Call it on every rank, since a strategy or a callback may gather its state."""
    return trainer._checkpoint_connector.dump_checkpoint(weights_only=False)


class _NamedCheckpointsOnly(_CheckpointConnector):
    def _parse_ckpt_path(self, state_fn: Any, ckpt_path: Any, *_: Any, **__: Any) -> Any:
        return ckpt_path


def ignore_slurm_checkpoints(trainer: Trainer) -> None:
    """Given no path, Lightning would load any `hpc_ckpt_*.ckpt` that a SLURM job left behind."""
    trainer._checkpoint_connector = _NamedCheckpointsOnly(trainer)


def script_launcher(trainer: Trainer) -> _SubprocessScriptLauncher | None:
    """Return the trainer's launcher, if its processes each run the whole program, as ddp's do."""
    launcher = trainer.strategy.launcher
    return launcher if isinstance(launcher, _SubprocessScriptLauncher) else None


def can_stop_early(trainer: Trainer) -> bool:
    """Whether `min_epochs` and `min_steps` have been reached."""
    return trainer.fit_loop._can_stop_early


def averaged_model(callback: StochasticWeightAveraging) -> LightningModule | None:
    return callback._average_model


def validate_after_training(trainer: Trainer) -> None:
    """Run a fit's validation once more, from `on_train_end`, as a part of its last epoch."""
    epochs = trainer.fit_loop.epoch_progress.current
    epochs.completed -= 1
    trainer.validating = True
    trainer.fit_loop.epoch_loop.val_loop.run()
    trainer.training = True
    epochs.completed += 1


def close_epoch(checkpoint: dict[str, Any]) -> None:
    """Under `max_steps`, Lightning would go back into a finished epoch, and miscount the next."""
    loop = checkpoint["loops"]["fit_loop"]
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    if epochs["total"]["ready"] == epochs["total"]["processed"]:
        for counts in (epochs["total"], epochs["current"]):
            counts["completed"] = counts["processed"]
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)


def wandb_arguments(logger: WandbLogger) -> dict[str, Any]:
    """Return what the logger will pass to `wandb.init`. Changes to the dict count."""
    return logger._wandb_init


def workspace_spec(workspace: Any) -> dict[str, Any]:
    """Return the layout that saving a `wandb_workspaces` workspace would send."""
    return workspace._to_model().spec.model_dump(mode="json", by_alias=True, exclude_none=True)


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
