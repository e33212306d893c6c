"""What the zoo adds to a Lightning checkpoint, and how one is opened safely.

`checkpoint["zoo"]` holds `format`, the `model` class's path and, if a command wrote it, the
resolved `config` and the `selection` state; docs/architecture.md lists its optional keys.
Everything is a tensor or a plain value.
"""

import io
import pickle
import zipfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
import torch

from datamodules.atomic import atomic_path
from datamodules.errors import UsageError, require
from datamodules.memory import is_out_of_memory
from zoo.core import migrations


def current(checkpoint: Any, name: object = "The checkpoint", **options: Any) -> dict[str, Any]:
    """Return a zoo checkpoint in today's format. The options are `upgrade_checkpoint`'s."""
    entries = checkpoint if isinstance(checkpoint, dict) else {}
    if isinstance(entries.get("zoo"), dict) and isinstance(entries["zoo"].get("format"), int):
        return migrations.upgrade_checkpoint(entries, name, **options)
    kind = ""
    if "pytorch-lightning_version" in entries:
        kind = ": it is another Lightning model's"
    elif entries and all(isinstance(value, torch.Tensor) for value in entries.values()):
        kind = ": it is a bare state dict, which does not say how to build the model"
    raise UsageError(f"{name} was not written by a zoo method{kind}. Name a fit's best.ckpt.")


def for_lightning(source: str | Path | BinaryIO, kind: type, weights_only: bool) -> BinaryIO:
    """Return a checkpoint's bytes in today's format, since Lightning has no hook for migrating."""
    with fsspec.open(source) if isinstance(source, str | Path) else nullcontext(source) as file:
        stored = torch.load(file, map_location="cpu", weights_only=weights_only)
    torch.save(current(stored, kind=kind), buffer := io.BytesIO())
    buffer.seek(0)
    return buffer


def is_pretrained(checkpoint: dict[str, Any]) -> bool:
    """Whether it was fitted on `FewShot`, and so is bound to no data's features or classes."""
    return "few_shot" in checkpoint["hyper_parameters"]["spec"]


def shipped() -> dict[str, Path]:
    """Return the files of the weights that come with the package, by name."""
    files = (Path(__file__).parents[1] / "weights").glob("*.ckpt")
    return {file.stem: file for file in sorted(files)}


def locate(name: str | Path) -> Path:
    """Return the user's own file if there is one, or else the shipped weights of that name."""
    path = Path(name).expanduser()
    return path if path.is_file() else shipped().get(str(name), path)


def load(path: Path, **options: Any) -> dict[str, Any]:
    """Open a checkpoint in today's format. `trusted=` names the classes that may be imported."""
    require(
        not path.is_dir(), f"{path} is a folder. Name a checkpoint, such as {path / 'best.ckpt'}."
    )
    hint = "" if path.suffix else f" The shipped weights are {' and '.join(shipped())}."
    if path.name == "last.ckpt":
        hint = " If its fit was stopped while starting, repeat that command."
    require(path.is_file(), f"There is no checkpoint {path}.{hint}")
    with path.open("rb") as file:
        try:
            checkpoint = _unpack(file)
        except Exception as error:  # a damaged archive fails in many ways
            if is_out_of_memory(error):
                raise
            raise UsageError(f"{path} {_fault(path, error)}") from error
    checkpoint = current(checkpoint, path, **options)
    lacks = [key for key in ("state_dict", "hyper_parameters") if key not in checkpoint]
    require(not lacks, f"{path} is not a whole checkpoint: it has no {' and no '.join(lacks)}.")
    return checkpoint


def _unpack(file: BinaryIO) -> Any:
    if zipfile.is_zipfile(file):  # torch.load does not look at the checksums, which may be off
        with zipfile.ZipFile(file) as archive:
            if (part := archive.testzip()) is not None and archive.getinfo(part).CRC:
                raise zipfile.BadZipFile(part)
    file.seek(0)
    return torch.load(file, map_location="cpu", weights_only=True)


def _fault(path: Path, error: Exception) -> str:
    if not zipfile.is_zipfile(path):
        how = "it is cut short, or no checkpoint at all" if path.stat().st_size else "it is empty"
    elif isinstance(error, pickle.UnpicklingError):
        return "holds more than tensors and plain values. That can run code, so it was not opened."
    else:
        how = "some of its bytes have changed"
    return f"is damaged: {how}. Use another copy, or the run's other checkpoint."


def save(checkpoint: dict[str, Any], path: Path) -> None:
    """Write beside `path`, then rename. Lightning's own goes by way of the temporary folder."""
    buffer = io.BytesIO()  # on a file, torch.save would hide the system's error behind its own
    torch.save(checkpoint, buffer)
    with atomic_path(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def epochs_done(checkpoint: dict[str, Any]) -> int:
    return checkpoint["loops"]["fit_loop"]["epoch_progress"]["total"]["processed"]


def with_config(checkpoint: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Return the checkpoint as the start of a run that goes on under `config`."""
    kept = {key: value for key, value in checkpoint["zoo"].items() if key != "stopped"}
    return checkpoint | {"zoo": kept | {"config": config}}
