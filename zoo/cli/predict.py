"""`predict`: which files it may write, and what goes into each."""

import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from datamodules import DomainShift, FewShot, GraphFiles
from datamodules.errors import require
from datamodules.graph import LinkGraph
from datamodules.sources.edge_table import EdgeTable
from zoo.cli.parser import Command
from zoo.cli.stored import fitted_files
from zoo.cli.trainers import build_trainer
from zoo.experiments import destinations, outputs, predicting, tables
from zoo.experiments.folder import RunFolder
from zoo.options import require_at_least
from zoo.tasks import links

log = logging.getLogger(__name__)

_FILES = ("output", "embeddings", "learned_graph", "patterns")


def predict(command: Command) -> None:
    model, data, config = command.model, command.datamodule, command.config
    files = _output_files(command)
    _check_options(command, files)
    edges = data.input_files().get("edges")
    if edges and "--data.nodes" in command.flags and "--data.edges" not in command.flags:
        log.info("Using the edges in %s; --data.edges names others.", edges)
    data.setup("predict")
    for note in data.graph.notes:
        log.info("%s", note)
    ids, pairs = data.graph.row_ids, None
    if config.pairs:
        pairs = EdgeTable(Path(config.pairs), also=("split", "label")).index(ids, "the data").T
        require(len(pairs), f"{config.pairs} has a header but no rows. List the pairs to score.")
    elif model.task.links and "output" in files:
        links.require_searchable(len(ids))
    _check_contents(command, files, ids, pairs)

    scored = "embedding" if model.task.links else "prediction"
    keys = {key for name, key in (("output", scored), ("embeddings", "embedding")) if name in files}
    top = config.patterns_top if "patterns" in files else 0
    collector = predicting.Collector(len(ids), list(keys), top)
    trainer = build_trainer(command, None)
    predicting.run(trainer, model, data, collector)
    # What a model may lack comes first, so that a refusal leaves no file behind.
    if "learned_graph" in files:
        trace = predicting.learned_graph(trainer, model, data, config.learned_graph_top)
    if "patterns" in files:
        patterns = collector.patterns()
    found = collector.tensors(trainer)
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
            tables.write_table(path, _links(command, found["embedding"], pairs))
        else:
            values = found["prediction"][order]
            tables.write_table(path, outputs.predictions(id_column, values, model.spec))
        print(f"wrote {path}")


def _links(command: Command, z: Tensor, pairs: Tensor | None) -> list[tables.Column]:
    graph, score = command.datamodule.graph, command.model.score_links
    assert isinstance(graph, LinkGraph)
    if pairs is None:
        z = z.to(command.model.device)
        known = graph.pairs[graph.y == 1].to(z.device)
        pairs = links.best_new_links(score, z, known, command.config.links_top).cpu()
    logits = torch.cat([score(z[part[:, 0]], z[part[:, 1]]).cpu() for part in pairs.split(2**14)])
    return outputs.links(graph.ids, pairs, logits.double())


def _check_contents(
    command: Command, files: dict[str, Path], ids: Sequence[str], pairs: Tensor | None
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
            empty = torch.empty(0, spec["num_outputs"])
            header = outputs.predictions(tables.Column("id", empty.numpy()), empty, spec)
            tables.check_contents(path, size, len(header), chain((c.name for c in header), ids))
        else:
            tables.check_contents(path, size * per_row[key], 0, ids)


def _check_options(command: Command, files: dict[str, Path]) -> None:
    config, of_links = command.config, command.model.task.links and "output" in files
    require(of_links or not config.pairs, "--pairs needs --output, and a model fitted on links.")
    require(
        not command.model.task.links or "--data.seed" not in command.flags,
        "--data.seed would hide other edges than the fit did. Leave it out.",
    )
    require(
        "learned_graph" not in files or not command.model.spec["collection"],
        "--learned_graph needs IDGL on a single graph, and this model takes many.",
    )
    for option, applies, needs in (
        ("learned_graph_top", "learned_graph" in files, "--learned_graph"),
        ("patterns_top", "patterns" in files, "--patterns"),
        ("links_top", of_links and not config.pairs, "--output, a link model and no --pairs"),
    ):
        require_at_least(1, **{option: config[option]})
        require(applies or f"--{option}" not in command.flags, f"--{option} needs {needs}.")


def _output_files(command: Command) -> dict[str, Path]:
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
    destinations.check(files, _inputs(command), by_name)
    return files


def _inputs(command: Command) -> list[Path]:
    """The files and folders that this command reads, and those of the fit."""
    assert command.checkpoint is not None and command.ckpt_path is not None
    data, pairs = command.datamodule, command.config.pairs
    inputs = [command.ckpt_path, *data.input_files().values(), *fitted_files(command.checkpoint)]
    inputs += map(Path, data._stored_arguments().get("sources", ()))
    inputs += [Path(pairs).expanduser()] if pairs else []
    if (run := RunFolder(command.ckpt_path.resolve().parent)).holds_a_fit():
        inputs += run.files()
    return inputs
