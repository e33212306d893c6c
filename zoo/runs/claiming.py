"""Hold a run folder for one fit, so that the fit can go on whenever it is stopped.

Until there is a `last.ckpt`, a marker says that the folder has nothing to lose, and going on means
starting again from its `config.yaml`.
"""

import logging
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from datamodules import UsageError, privacy
from datamodules.atomic import remove_scratch
from zoo.core import checkpoint_format, trust
from zoo.records.folder import RunFolder, copy
from zoo.records.metrics_file import MetricsFile
from zoo.runs.allowed_classes import AllowedClasses
from zoo.runs.building import Built
from zoo.runs.config import Checkpoint, RunConfig
from zoo.runs.process import is_whole_program

log = logging.getLogger(__name__)


def choose_folder(config: RunConfig) -> tuple[RunFolder, RunFolder | None]:
    """Return the folder to write to, and the folder of the run that is resumed, if any.

    Only `last.ckpt` resumes in place: going on from an older epoch would discard the later ones.
    """
    root = Path(config.trainer.get("default_root_dir") or "runs")
    new = RunFolder.new_under(root, config.model.kind.__name__.lower())
    folder = RunFolder(config.run_dir) if config.run_dir else new
    if (path := config.ckpt_path) is None:
        return folder, None
    home = RunFolder(path.parent)
    earlier = home if path in (home.best, home.last) and home.holds_a_fit() else None
    at_home = folder.path.resolve() == home.path.resolve()
    if earlier and path == home.last and (at_home or folder is new):
        return home, home
    if at_home:
        folder.require_free()
    return folder, earlier


@contextmanager
def claimed(
    folder: RunFolder, earlier: RunFolder | None, built: Built, config: dict[str, Any]
) -> Iterator[None]:
    """Lock `folder` and set it up. An error leaves with a note on how to go on, if that can be.

    The `config` gains the places of any data that had to be stored in the folder.
    """
    data, resumed = built.data, built.config.resumed
    if earlier is not None:
        _check_history(earlier)
    with _locked(folder):
        if folder != earlier and not folder.unstarted():
            folder.require_free()
        remove_scratch(folder.path, lambda name: folder.path / name in folder.files())
        mask = data.privacy_mask(resumed.path) if resumed else data.privacy_mask()
        for path in (*folder.files(), folder.path / "figures"):  # from before a resume
            privacy.restrict(path, mask)
        restarted, copied, had_inputs = folder.can_start_again(), None, folder.inputs.exists()
        try:
            if resumed and folder == earlier:
                folder.store_inputs(data, config)
                _ensure_best(folder, resumed)
            else:
                _set_up(folder, earlier, built, config)
                copied = resumed and _versions(folder)
            yield
        except BaseException as error:
            # So that the mended command finds the folder free. A restart keeps its config.
            if isinstance(error, Exception) and not restarted:
                if (folder.unstarted() and not folder.best.exists()) or copied == _versions(folder):
                    folder.clear()
                if not (had_inputs or folder.config.exists()):
                    shutil.rmtree(folder.inputs, ignore_errors=True)
            if folder.can_go_on() and not isinstance(error, UsageError):
                error.add_note(f"To go on: {_how_to_resume(folder, config)}")
            raise


@contextmanager
def _locked(folder: RunFolder) -> Iterator[None]:
    """The system frees the lock of a process that is killed. Folders that stay empty go again."""
    path = folder.path / ".lock"
    made = [parent for parent in path.parents if not parent.exists()]
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path).acquire(timeout=0)
    except OSError as error:
        reason = "another fit is running there" if isinstance(error, Timeout) else error.strerror
        advice = "Choose another --run_dir."
        raise UsageError(f"Cannot write to {folder.path}: {reason}. {advice}") from None
    try:
        with lock:
            yield
    finally:
        with suppress(OSError):  # a folder has files, or on Windows another fit has the lock open
            path.unlink(missing_ok=True)
            for parent in made:
                parent.rmdir()


def _how_to_resume(folder: RunFolder, config: dict[str, Any]) -> str:
    """A run with classes of the user's own needs trust."""
    known = all(map(AllowedClasses([]).allows, trust.class_paths(config)))
    if not is_whole_program():
        return f"zoo.fit(ckpt_path={str(folder.last)!r}{'' if known else ', trust=True'})"
    flag = "" if known else " --trust true"
    return f"python -m zoo fit --ckpt_path {shlex.quote(str(folder.last))}{flag}"


def _versions(folder: RunFolder) -> list[tuple[int, int]]:
    """This changes whenever one of the run's files is written."""
    found = (path.stat() for path in folder.files() if path.exists())
    return [(file.st_ino, file.st_mtime_ns) for file in found]


def _check_history(earlier: RunFolder) -> None:
    """Refuse damaged files before the wait for the steps, and before they are copied."""
    MetricsFile(earlier.metrics).restart_at(0)
    if earlier.best.exists():
        try:
            checkpoint_format.load(earlier.best)
        except UsageError as error:
            advice = "Restore it, or delete it to choose the best among the epochs to come."
            raise UsageError(f"{error}\n{advice}") from None


def _set_up(
    folder: RunFolder, earlier: RunFolder | None, built: Built, config: dict[str, Any]
) -> None:
    data, resumed = built.data, built.config.resumed
    if folder.unstarted():
        for path in folder.files():
            if path != folder.config or resumed is not None:  # other ranks may be reading it
                path.unlink(missing_ok=True)
    else:
        folder.marker.touch()
        folder.config.touch(exist_ok=False)  # the claim that `test --run_dir` respects
    folder.store_inputs(data, config)
    folder.write_split(data)
    if resumed is not None:  # before the config, which alone would start it from nothing
        MetricsFile(folder.metrics).flush()
        if earlier is not None:
            copy(earlier.metrics, folder.metrics)
            copy(earlier.best, folder.best)
        _ensure_best(folder, resumed)
        checkpoint_format.save(checkpoint_format.with_config(resumed.contents, config), folder.last)
        folder.marker.unlink()
    folder.write_config(config)


def _ensure_best(folder: RunFolder, resumed: Checkpoint) -> None:
    """Without a `best.ckpt`, the resumed weights are those to beat, if they were validated."""
    if folder.best.exists():
        return
    selection = resumed.contents["zoo"].get("selection", {})
    if selection.get("best") != selection.get("rank"):
        log.warning("%s's better epoch is left behind, and the best is chosen anew.", resumed.path)
    if selection.get("epoch") == checkpoint_format.epochs_done(resumed.contents) - 1:
        checkpoint_format.save(resumed.contents, folder.best)
