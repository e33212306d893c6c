"""`predict`: which files it may write, and what goes into each."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser
from pytorch_lightning.strategies.launchers import _MultiProcessingLauncher
from torch import Tensor

from datamodules import DomainShift, FewShot, GraphFiles
from datamodules.errors import UsageError, require
from datamodules.files.edges.edge_table import read_pairs
from datamodules.graph import LinkGraph
from datamodules.splitting.splits import encoding_of
from zoo.cli.parser import Command
from zoo.core.method import Method
from zoo.core.options import require_at_least
from zoo.core.ranks import together
from zoo.predict import collecting, conformal, coverage, destinations, ensemble, outputs
from zoo.records import tables
from zoo.runs.trainers import build_trainer, launched
from zoo.tasks import links

log = logging.getLogger(__name__)

_FILES = ("output", "embeddings", "learned_graph", "patterns")


class _Predict(Command):
    """`predict` with one checkpoint."""

    def __init__(self, checkpoint: str | None, arguments: Sequence[str]) -> None:
        named = [] if checkpoint is None else [f"--ckpt_path={checkpoint}"]
        super().__init__("predict", [*named, *arguments])

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.epilog = "--ckpt_path a.ckpt b.ckpt gives several checkpoints' mean and spread."
        parser.add_argument(
            "--coverage",
            type=float | None,
            help="Add intervals or label sets that hold the truth so often, such as 0.9.",
        )


class _Predicted(NamedTuple):
    """One checkpoint's predictions [R, C] or links' logits [P], and what calibrates them."""

    values: Tensor
    errors: Tensor | None
    split: str


def predict(arguments: Sequence[str]) -> None:
    names, rest = ensemble.split_arguments(arguments)
    several = len(names) > 1
    in_use = ensemble.check_members(names) if several else []
    with _naming(names[0] if several else None):
        command = _Predict(names[0] if names else None, rest)
    files = _output_files(command, in_use)
    _check_options(command, files, several)
    trainer = build_trainer(command, None)
    require(
        not isinstance(trainer.strategy.launcher, _MultiProcessingLauncher),
        "Spawned or forked processes cannot hand their predictions back. "
        "Use --trainer.strategy ddp.",
    )
    with launched(trainer):
        _predict(command, trainer, files, names, rest)


def _predict(
    command: Command, trainer: Trainer, files: dict[str, Path], names: list[str], rest: list[str]
) -> None:
    model, data, config = command.model, command.datamodule, command.config
    with _naming(names[0] if len(names) > 1 else None):
        errors = _errors(command)
        with together():
            ids, pairs = _read(command, files)
    with together():
        _check_contents(command, files, ids, pairs, len(names))

    scored = "embedding" if model.task.links else "prediction"
    keys = {key for name, key in (("output", scored), ("embeddings", "embedding")) if name in files}
    top = config.patterns_top if "patterns" in files else 0
    collector = collecting.Collector(len(ids), list(keys), top)
    collecting.run(trainer, model, data, collector)
    # What a model may lack comes first, so that a refusal leaves no file behind.
    with together():
        if "learned_graph" in files and trainer.is_global_zero:
            trace = collecting.learned_graph(trainer, model, data, config.learned_graph_top)
    if "patterns" in files:
        patterns = collector.patterns()
    found = collector.tensors(trainer)
    others = []
    for name in names[1:]:  # one at a time, so that only two copies of the data are held
        with _naming(name):
            others.append(_other_member(_Predict(name, rest), command, pairs))
    if not trainer.is_global_zero:
        return
    order = outputs.input_order(data.graph, len(ids))
    id_column = tables.Column("id", order.numpy(), ids)
    for key, path in files.items():
        if key == "learned_graph":
            tables.write_table(path, outputs.learned_graph(ids, trace))
        elif key == "patterns":
            tables.write_table(path, outputs.patterns(id_column, patterns, data.graph))
        elif path.suffix.lower() == ".npy":
            outputs.write_array(path, found["embedding"][order])
        elif key == "embeddings":
            tables.write_table(path, outputs.embeddings(id_column, found["embedding"][order]))
        elif model.task.links:
            model.to(trainer.strategy.root_device)
            pairs = _best_links(command, found["embedding"]) if pairs is None else pairs
            logits = [_logits(model, found["embedding"], pairs), *(m.values for m in others)]
            tables.write_table(path, outputs.links(ids, pairs, torch.stack(logits)))
        else:
            first = _Predicted(found["prediction"][order], errors, model.spec["split_fingerprint"])
            tables.write_table(path, _predictions(command, id_column, [first, *others]))
        print(f"wrote {path}")


@contextmanager
def _naming(checkpoint: str | None) -> Iterator[None]:
    """Say which of several checkpoints a refusal is about."""
    try:
        yield
    except UsageError as error:
        if checkpoint is None:
            raise
        raise UsageError(f"{checkpoint}: {error}") from None


def _errors(command: Command) -> Tensor | None:
    level = command.config.coverage
    if level is None:
        return None
    return coverage.validation_errors(command, level)


def _read(command: Command, files: dict[str, Path]) -> tuple[Sequence[str], Tensor | None]:
    """Return the ids of the data's rows, and the pairs [P, 2] to score, if any are given."""
    data, config = command.datamodule, command.config
    edges = data.input_files().get("edges")
    if edges and "--data.nodes" in command.flags and "--data.edges" not in command.flags:
        log.info("Using the edges in %s; --data.edges names others.", edges)
    data.setup("predict")
    for note in data.graph.notes:
        log.info("%s", note)
    ids, pairs = data.graph.row_ids, None
    if config.pairs:
        file = Path(config.pairs).expanduser()
        pairs = read_pairs(file, data.graph, encoding_of(file, data._text_encoding))
        require(len(pairs), f"{config.pairs} has a header but no rows. List the pairs to score.")
    elif command.model.task.links and "output" in files:
        links.require_searchable(len(ids))
    return ids, pairs


def _other_member(command: Command, first: Command, pairs: Tensor | None) -> _Predicted:
    """Each reads the data anew, since its own fit decides how the features are encoded."""
    model, data, errors = command.model, command.datamodule, _errors(command)
    with together():
        data.setup("predict")
        ensemble.require_same_items(first.datamodule.graph, data.graph, str(first.ckpt_path))
    rows, key = len(data.graph.row_ids), "prediction" if pairs is None else "embedding"
    trainer, collector = build_trainer(command, None), collecting.Collector(rows, [key])
    collecting.run(trainer, model, data, collector)
    values = collector.tensors(trainer)[key]
    if pairs is None:
        values = values[outputs.input_order(data.graph, rows)]
    else:
        values = _logits(model.to(trainer.strategy.root_device), values, pairs)
    return _Predicted(values, errors, model.spec["split_fingerprint"])


def _predictions(
    command: Command, ids: tables.Column, members: list[_Predicted]
) -> list[tables.Column]:
    spec, level = command.model.spec, command.config.coverage
    mean = members[0].values
    values = mean[None]
    if len(members) > 1:
        values = torch.stack([member.values for member in members])
        mean = values.mean(0)
    columns = outputs.predictions(ids, mean, spec)
    if len(members) > 1:
        columns += outputs.spread(values, spec)
    if level is not None:
        errors = [member.errors for member in members if member.errors is not None]
        splits = conformal.calibrate(values, errors, [member.split for member in members], level)
        if len(mean):  # and not just the header
            coverage.describe(splits, level)
        columns += outputs.coverage(splits, mean, spec)
    return columns


def _best_links(command: Command, z: Tensor) -> Tensor:
    graph, model = command.datamodule.graph, command.model
    assert isinstance(graph, LinkGraph)
    z, known = z.to(model.device), graph.pairs[graph.y == 1].to(model.device)
    top, sides = command.config.links_top, graph.sides
    return links.best_new_links(model.score_links, z, known, top, sides).cpu()


def _logits(model: Method, z: Tensor, pairs: Tensor) -> Tensor:
    parts = (model.score_links(z[part[:, 0]], z[part[:, 1]]) for part in pairs.split(2**14))
    return torch.cat([part.cpu() for part in parts]).double()


def _check_contents(
    command: Command, files: dict[str, Path], ids: Sequence[str], pairs: Tensor | None, count: int
) -> None:
    """Refuse what is already known not to fit its format. The rest is checked when written."""
    config, spec, size = command.config, command.model.spec, len(ids)
    per_row = {
        "output": min(config.links_top, size) if command.model.task.links else 1,
        "embeddings": 1,
        "learned_graph": min(config.learned_graph_top, size),
        "patterns": config.patterns_top,
    }
    for key, path in files.items():
        if key == "output" and pairs is not None:
            tables.check_contents(path, len(pairs), 0, (ids[i] for i in pairs.unique().tolist()))
        elif key == "output" and not command.model.task.links:
            empty = _Predicted(torch.empty(0, spec["num_outputs"]), torch.empty(0, 1), "")
            header = _predictions(
                command, tables.Column("id", np.empty(0)), [empty] * max(count, 1)
            )
            tables.check_contents(path, size, len(header), chain((c.name for c in header), ids))
        else:
            tables.check_contents(path, size * per_row[key], 0, ids)


def _check_options(command: Command, files: dict[str, Path], several: bool) -> None:
    config, of_links = command.config, command.model.task.links and "output" in files
    for key in files:
        require(
            key == "output" or not several,
            f"--{key} belongs to one model, and has no mean over several. Give one checkpoint.",
        )
    require(
        config.pairs or not (several and of_links),
        "Several link models need --pairs: the search for each node's best links runs on one "
        "model. List its candidates first, and give their source and target as --pairs.",
    )
    if config.coverage is not None:
        coverage.check(command, config.coverage, "output" in files)
    require(of_links or not config.pairs, "--pairs needs --output, and a model fitted on links.")
    require(
        not command.model.task.links or "--data.seed" not in command.flags,
        "--data.seed would hide other edges than the fit did. Leave it out.",
    )
    require(
        "learned_graph" not in files or not command.model.spec["collection"],
        "--learned_graph needs IDGL on a single graph, and this model takes many.",
    )
    if "learned_graph" in files and (sharding := command.datamodule._sharding) is not None:
        raise UsageError(f"--learned_graph needs the whole graph. Add {sharding.option} null.")
    for option, applies, needs in (
        ("learned_graph_top", "learned_graph" in files, "--learned_graph"),
        ("patterns_top", "patterns" in files, "--patterns"),
        ("links_top", of_links and not config.pairs, "--output, a link model and no --pairs"),
    ):
        require_at_least(1, **{option: config[option]})
        require(applies or f"--{option}" not in command.flags, f"--{option} needs {needs}.")


def _output_files(command: Command, in_use: list[Path]) -> dict[str, Path]:
    config = command.config
    files = {key: Path(config[key]).expanduser() for key in _FILES if config[key]}
    require(
        files,
        "Say what to write: --output predictions.csv, --embeddings, --learned_graph or --patterns.",
    )
    for key, path in files.items():
        *others, last = (".npy", *tables.SUFFIXES) if key == "embeddings" else tables.SUFFIXES
        require(
            path.suffix.lower() in (*others, last),
            f"--{key} must name a {', '.join(others)} or {last} file.",
        )
        tables.check_format(path)
    by_name = isinstance(command.datamodule, GraphFiles | DomainShift | FewShot)
    destinations.check(files, _inputs(command) + in_use, by_name)
    return files


def _inputs(command: Command) -> list[Path]:
    """The files and folders that this command reads, and those of the fit."""
    assert command.checkpoint is not None and command.ckpt_path is not None
    data, pairs = command.datamodule, command.config.pairs
    inputs = [
        *ensemble.files_of(command.ckpt_path, command.checkpoint),
        *data.input_files().values(),
    ]
    inputs += map(Path, data._stored_arguments().get("sources", ()))
    inputs += [Path(pairs).expanduser()] if pairs else []
    return inputs
