"""Every use of another library's private API. Each has a test that fails when that API moves."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from pytorch_lightning import Trainer

NO_INSTANTIATOR = {"_instantiator": None}
"""Keeps Lightning's `load_from_checkpoint` from importing a function that a checkpoint names."""


def replace_loaders(trainer: Trainer, stage: str, replace: Callable[[Any], Any]) -> None:
    """Pass the datamodule or the loaders that a stage was given through `replace`.

    Lightning shows them in public only once it is too late to replace them.
    """
    loops = {
        "fit": (trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop),
        "validate": (trainer.validate_loop,),
        "test": (trainer.test_loop,),
        "predict": (trainer.predict_loop,),
    }
    for source in (loop._data_source for loop in loops[stage]):
        source.instance = replace(source.instance)


def quiet_dataset(dataset: type, **members: Any) -> type:
    """Subclass a PyG data set, so that it prints nothing and pickles no transforms."""

    def process(self: Any) -> None:
        if not Path(self.processed_paths[0]).exists():
            with redirect_stderr(StringIO()):  # PyG's progress bars
                self.process()

    return type(dataset.__name__, (dataset,), members | {"_process": process})


@contextmanager
def downloading_with(download: Callable[..., Path], dataset: type) -> Iterator[None]:
    """Within the block, a PyG data set fetches its files by `download(url, folder, filename)`.

    PyG's own functions check neither the certificate nor the length.
    """
    from torch_geometric.io import fs

    def download_url(url: str, folder: str, log: bool = True, filename: str | None = None) -> str:
        return str(download(url, folder, filename))

    def cp(source: str, target: str, **options: Any) -> None:
        if urlsplit(source).scheme not in ("http", "https"):
            return copy(source, target, **options)
        with TemporaryDirectory(dir=Path(target).parent) as scratch:
            return copy(str(download(source, scratch)), target, **options)

    copy = fs.cp
    modules = [sys.modules[dataset.__module__], sys.modules["torch_geometric.data.download"]]
    swaps: list[tuple[Any, str, Any]] = [(fs, "cp", cp)]
    swaps += [(m, "download_url", download_url) for m in modules if hasattr(m, "download_url")]
    with ExitStack() as undo:
        for module, name, ours in swaps:
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, ours)
        yield
