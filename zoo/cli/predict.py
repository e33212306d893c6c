"""`predict`: which files it may write, and what goes into each."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from callbacks import GraphTrace, PatternTrace
from datamodules.errors import require
from datamodules.graph import LinkGraph
from datamodules.sources.edge_table import EdgeTable
from zoo.cli.parser import Command
from zoo.cli.stored import fitted_files
from zoo.cli.trainers import build_trainer
from zoo.experiments import outputs, runs
from zoo.experiments.folder import RunFolder
from zoo.options import require_at_least
from zoo.tasks import links

log = logging.getLogger(__name__)

_SUFFIXES = {"output": ".csv", "embeddings": ".npy", "learned_graph": ".csv", "patterns": ".csv"}


def predict(command: Command) -> None:
    model, data, config = command.model, command.datamodule, command.config
    files = _output_files(command)
    _check_options(command, files)
    edges = data.input_files().get("edges")
    if edges and "--data.nodes" in command.flags and "--data.edges" not in command.flags:
        log.info("Using the edges in %s; --data.edges names others.", edges)
    data.setup("predict")
    ids, pairs, name = data.graph.row_ids, None, type(model).__name__
    if config.pairs:
        pairs = EdgeTable(Path(config.pairs), also=("split", "label")).index(ids, "the data").T
    elif model.task.links and "output" in files:
        links.require_searchable(len(ids))
    trainer = build_trainer(command, None)
    predictions = runs.predict(trainer, model, data)
    # What a model may lack comes first, so that a refusal leaves no file behind.
    if "learned_graph" in files:
        batch = next(runs.batches(trainer, model, data))
        graph = model.trace(GraphTrace, batch, top=config.learned_graph_top)
        require(graph is not None, f"{name} learns no graph; --learned_graph needs IDGL.")
    if "patterns" in files:
        first = model.trace(PatternTrace, next(runs.batches(trainer, model, data)), rows=slice(1))
        require(first is not None, f"{name} reads no patterns; --patterns needs GPM.")
        patterns = runs.top_patterns(trainer, model, data, config.patterns_top)
    if not trainer.is_global_zero:
        return
    for key, path in files.items():
        if key == "learned_graph" and graph is not None:
            outputs.write_learned_graph(path, ids, graph)
        elif key == "patterns":
            outputs.write_patterns(path, ids, patterns, named=not model.spec["collection"])
        elif key == "embeddings":
            outputs.write_embeddings(path, predictions["embedding"])
        elif model.task.links:
            model.to(trainer.strategy.root_device)
            _write_links(command, path, predictions["embedding"], pairs)
        else:
            outputs.write_predictions(path, ids, predictions["prediction"], model.spec)
        print(f"wrote {path}")


def _write_links(command: Command, path: Path, z: Tensor, pairs: Tensor | None) -> None:
    graph, score = command.datamodule.graph, command.model.score_links
    assert isinstance(graph, LinkGraph)
    if pairs is None:
        z = z.to(command.model.device)
        known = graph.pairs[graph.y == 1].to(z.device)
        pairs = links.best_new_links(score, z, known, command.config.links_top).cpu()
    logits = torch.cat([score(z[part[:, 0]], z[part[:, 1]]).cpu() for part in pairs.split(2**14)])
    outputs.write_links(path, graph.ids, pairs, logits.double())


def _check_options(command: Command, files: dict[str, Path]) -> None:
    config, of_links = command.config, command.model.task.links and "output" in files
    require(of_links or not config.pairs, "--pairs needs --output, and a model fitted on links.")
    require(
        not command.model.task.links or "--data.seed" not in command.flags,
        "--data.seed would hide other edges than the fit did. Leave it out.",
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
    files = {key: Path(config[key]).expanduser() for key in _SUFFIXES if config[key]}
    require(
        files,
        "Say what to write: --output predictions.csv, --embeddings, --learned_graph or --patterns.",
    )
    assert command.checkpoint is not None and command.ckpt_path is not None
    inputs = [*command.datamodule.input_files().values(), *fitted_files(command.checkpoint)]
    inputs += [file for folder in inputs for file in (folder / "nodes.csv", folder / "edges.csv")]
    inputs += [Path(config.pairs).expanduser()] if config.pairs else []
    if (run := RunFolder(command.ckpt_path.parent)).holds_a_fit():
        inputs += run.files()
    taken = {path.resolve() for path in inputs}
    for key, path in files.items():
        suffix = _SUFFIXES[key]
        require(path.suffix.lower() == suffix, f"--{key} must name a {suffix} file.")
        require(path.resolve() not in taken, f"--{key} would overwrite {path}, which is in use.")
        taken.add(path.resolve())
    return files
