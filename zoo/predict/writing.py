"""Write a prediction's tables, having refused any file that cannot or must not be written."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from datamodules import DomainShift, FewShot, GraphFiles
from datamodules.atomic import atomic_path
from datamodules.errors import UsageError, import_extra, require
from datamodules.folders import role_of
from zoo.predict.explaining.picture import draw
from zoo.predict.options import PredictOptions, fitted_files
from zoo.predict.predicting import Predictor
from zoo.records import tables
from zoo.records.folder import RunFolder
from zoo.runs.config import RunConfig
from zoo.runs.process import follow_privacy


def write_predictions(
    configs: Sequence[RunConfig],
    files: Mapping[str, Path],
    options: PredictOptions,
    new: GraphFiles | None = None,
) -> Iterator[Path]:
    """Write each of `options.TABLES` that has a file, and yield its path once it is whole."""
    require(
        files,
        "Say what to write: --output predictions.csv, --embeddings, --explain, --learned_graph or "
        "--patterns.",
    )
    for name, path in files.items():
        _check_format(name, path)
    follow_privacy([options.pairs, *(new.input_paths() if new else ())])
    predictor = Predictor(configs, files, options, new=new)
    by_name = isinstance(predictor.data, GraphFiles | DomainShift | FewShot)
    picture = (
        {"explain's picture": files["explain"].with_suffix(".png")} if "explain" in files else {}
    )
    check_places({**files, **picture}, list(_inputs(predictor)), by_name)
    if not predictor.run(lambda name, rows: tables.require_room(files[name], rows)):
        return
    for name, path in files.items():
        if path.suffix.lower() == ".npy":
            with atomic_path(path) as scratch, scratch.open("wb") as file:
                np.save(file, predictor.embeddings())
        else:
            tables.write_table(path, predictor.table(name))
        yield path
    for path in picture.values():
        with atomic_path(path) as scratch:
            draw(predictor.explained.panels).savefig(scratch, format="png", dpi=150)
        yield path


def _check_format(name: str, path: Path) -> None:
    *others, last = (".npy", *tables.SUFFIXES) if name == "embeddings" else tables.SUFFIXES
    require(
        path.suffix.lower() in (*others, last),
        f"--{name} must name a {', '.join(others)} or {last} file.",
    )
    if path.suffix.lower() == ".xlsx":
        import_extra("openpyxl", "tables", "Writing XLSX")


def _inputs(predictor: Predictor) -> Iterator[Path]:
    """The files and folders that the prediction reads, and those of each fit and its run."""
    yield from predictor.data.input_paths()
    yield from predictor.new.input_paths() if predictor.new else ()
    if isinstance(pairs := predictor.options.pairs, str | Path):
        yield Path(pairs).expanduser()
    for config in predictor.configs:
        assert config.ckpt_path is not None
        yield from (config.ckpt_path, *fitted_files(config.start))
        if (run := RunFolder(config.ckpt_path.resolve().parent)).holds_a_fit():
            yield from run.files()


def check_places(files: Mapping[str, Path], inputs: Sequence[Path], by_name: bool) -> None:
    """Refuse the first of `files` that cannot be written, or that would replace an input.

    The `inputs` need not exist. `by_name` says that of a folder among them, only the nodes, edges
    and graphs are read. Otherwise any file may be.
    """
    folders, taken = [path for path in inputs if path.is_dir()], list(inputs)
    for folder in folders:
        taken += filter(role_of, folder.iterdir()) if by_name else folder.rglob("*")
    for option, path in files.items():
        try:
            _probe(path)
        except OSError as error:
            raise UsageError(
                f"--{option} cannot be written to {path}: {error.strerror}. Choose another place."
            ) from None
        shadows = by_name and role_of(path) and _is_among(path.parent, folders)
        require(
            not (shadows or _is_among(path, taken)),
            f"--{option} would overwrite {path}, which is in use. Choose another name.",
        )
        taken.append(path)


def _is_among(path: Path, others: Sequence[Path]) -> bool:
    # Resolved first: "new/../a.csv" does not exist until the folder "new" has been made.
    # Unlike `resolve`, `realpath` bears a link to itself.
    path, *others = (Path(os.path.realpath(one)) for one in (path, *others))
    if path.exists():
        return any(other.exists() and path.samefile(other) for other in others)
    return path in others


def _probe(path: Path) -> None:
    """Make a nameless file in the nearest folder that exists, which leaves no trace."""
    if path.is_dir():
        raise OSError(0, "it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(0, "it is read-only")
    folder = next(up for up in path.absolute().parents if up.exists() or up.is_symlink())
    tempfile.TemporaryFile(dir=folder).close()
