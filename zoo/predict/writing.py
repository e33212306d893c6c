"""Write a prediction's tables to files."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from datamodules import DomainShift, FewShot, GraphFiles
from datamodules.atomic import atomic_path
from datamodules.errors import require
from zoo.core.ranks import together
from zoo.predict import destinations
from zoo.predict.inputs import fitted_files
from zoo.predict.options import PredictOptions
from zoo.predict.predicting import Predictor
from zoo.records import tables
from zoo.records.folder import RunFolder
from zoo.runs.config import RunConfig
from zoo.runs.process import follow_privacy


def write_predictions(
    configs: Sequence[RunConfig], files: Mapping[str, Path], options: PredictOptions
) -> Iterator[Path]:
    """Write each of `options.TABLES` that has a file, and yield its path once it is whole."""
    _check_formats(files)
    follow_privacy([options.pairs])
    predictor = Predictor(configs, files, options)
    by_name = isinstance(predictor.data, GraphFiles | DomainShift | FewShot)
    destinations.check(files, list(_inputs(predictor)), by_name)
    with predictor.reading():
        with together():
            for name, path in files.items():
                _check_contents(predictor, name, path)
        if not predictor.run():
            return
        for name, path in files.items():
            if path.suffix.lower() == ".npy":
                with atomic_path(path) as scratch, scratch.open("wb") as file:
                    np.save(file, predictor.embeddings().numpy())
            else:
                tables.write_table(path, predictor.table(name))
            yield path


def _check_formats(files: Mapping[str, Path]) -> None:
    require(
        files,
        "Say what to write: --output predictions.csv, --embeddings, --learned_graph or --patterns.",
    )
    for name, path in files.items():
        *others, last = (".npy", *tables.SUFFIXES) if name == "embeddings" else tables.SUFFIXES
        require(
            path.suffix.lower() in (*others, last),
            f"--{name} must name a {', '.join(others)} or {last} file.",
        )
        tables.check_format(path)


def _inputs(predictor: Predictor) -> Iterator[Path]:
    """The files and folders that the prediction reads, and those of each fit and its run."""
    yield from predictor.data.input_paths()
    if isinstance(pairs := predictor.options.pairs, str | Path):
        yield Path(pairs).expanduser()
    for config in predictor.configs:
        assert config.ckpt_path is not None
        yield from (config.ckpt_path, *fitted_files(config))
        if (run := RunFolder(config.ckpt_path.resolve().parent)).holds_a_fit():
            yield from run.files()


def _check_contents(predictor: Predictor, name: str, path: Path) -> None:
    """Refuse what is already known not to fit its format. The rest is checked when written."""
    ids, pairs, top = predictor.ids, predictor.pairs, predictor.options.top
    if name == "output" and pairs is not None:
        tables.check_contents(path, len(pairs), 0, (ids[i] for i in pairs.unique().tolist()))
    elif name == "output" and not predictor.lists_links:
        header = predictor.header()
        tables.check_contents(path, len(ids), len(header), chain(header, ids))
    else:
        per_id = {
            "output": min(top("links_top"), len(ids)),
            "embeddings": 1,
            "learned_graph": min(top("learned_graph_top"), len(ids)),
            "patterns": top("patterns_top"),
        }
        tables.check_contents(path, len(ids) * per_id[name], 0, ids)
