"""Pretrain on some graphs, and classify another from a few examples."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

import datamodules.privacy as privacy
import datamodules.serving.episodes as episodes
from datamodules.base import GraphDataModule, Part
from datamodules.benchmarks.catalogue import CATALOGUE
from datamodules.benchmarks.random_graphs import random_graph
from datamodules.cache import fingerprint
from datamodules.data_options import DataOptions
from datamodules.edges import clean_graph
from datamodules.errors import require
from datamodules.files.columns.targets import has_target
from datamodules.files.tables import read_table
from datamodules.fitted.records import Record
from datamodules.graph import GraphData, Split
from datamodules.nested import GraphInput, NestedGraph
from datamodules.options import option
from datamodules.precompute.step import Step
from datamodules.progress import progress
from datamodules.serving.loaders import Batches, Shuffler
from datamodules.sources.benchmark import Benchmark
from datamodules.sources.graph_files import GraphFiles
from datamodules.spec import Spec

log = logging.getLogger(__name__)

_GENERATED_PER_SOURCE = 4  # in an epoch


class FewShotOptions(DataOptions):
    """The options of `FewShot`."""

    positional = ("sources", "target")

    sources: list[GraphInput] | str | None = option(None, cli_type=list[str] | str | None)
    """The graphs to pretrain on. Each is a benchmark's name, a folder with the nodes.csv and
    edges.csv of `GraphFiles`, or a dict with the DataFrames `nodes` and `edges`. Only `fit` reads
    them, and they need no labels unless there are `episodes`."""
    generated: int = option(0, at_least=0, at_most=10_000)
    """Also pretrain on so many random labelled graphs of many kinds, and validate on a tenth as
    many others. The `sources` are repeated until they make up a fifth of an epoch."""
    episodes: int = option(0, at_least=0, at_most=1_000)
    """Give each training step its graph's labels, and so many new draws of examples. That makes
    pretraining supervised, which is ours."""
    target: GraphInput | None = option(None, cli_type=str | Path | None)
    """The graph to score, given likewise, with a class for each node or graph."""
    shots: int = option(1, at_least=1)
    """The examples of each class, k. A smaller class gives all that it has."""
    draws: int = option(100, at_least=1, at_most=10_000)
    """The sets of examples over which the score is averaged."""
    piece_nodes: int | None = option(None, at_least=2)
    """Train on a connected piece of at most so many nodes of each source, drawn anew in each
    epoch."""
    label: str | None = None
    """In tables, the column of classes. Defaults to `label`, `target`, `class` or `y`."""
    batch_size: int | None = option(None, at_least=1)
    """Sources per step. Defaults to 1, so that memory follows the largest."""

    def check(self) -> None:
        super().check()
        require(self.target, "FewShot needs a graph to score: give --data.target.")
        require(
            not self.episodes or (self.batch_size or 1) == 1,
            "With episodes, a step takes one graph. Leave out batch_size.",
        )
        require(self.split is None, "FewShot draws its examples; give shots, not split.")
        require(self.task != "link", "FewShot classifies nodes or graphs, not links.")
        require(not self.attacks, "delete_edges and add_edges do not apply to FewShot.")
        require(
            self.num_parts is None and self.num_neighbors is None,
            "num_parts and num_neighbors do not apply to FewShot; piece_nodes bounds a step.",
        )


class FewShot(GraphDataModule):
    """Source graphs to pretrain on, and a target to classify from k examples a class.

    Every batch's `x` is its data set's own SVD. Without `episodes`, training batches have no
    labels. Validation has a batch for each source, and testing one for the target, with
    `support_index` [draws, S]: the rows of `y` that each draw takes as examples.
    """

    options: FewShotOptions

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        given = self.options
        self._listed = [given.sources] if isinstance(given.sources, str) else given.sources or []
        self._sources = [NestedGraph.of(s, f"source {n}") for n, s in enumerate(self._listed, 1)]
        self._target = NestedGraph.of(given.target or "", "target").require_found("target")
        self._aligned_sources: tuple[tuple[Step, ...], list[Data]] | None = None
        self._generated: tuple[tuple[Step, ...], list[Data]] | None = None
        self._aligned_target: tuple[tuple[Step, ...], Data] | None = None
        self._fingerprints: dict[str, str] = {}
        self._contents: dict[str, str] = {}
        self._pretrained_on: list[str] | None = None
        named = all(graph.name in CATALOGUE for graph in (self._target, *self._sources))
        require(given.label is None or not named, "label applies to folders, not to benchmarks.")
        for source in self._sources:
            self._require_other(source.name, source.same_as(self._target))

    def _require_other(self, source: str, same: bool) -> None:
        require(
            not same,
            f"The target, {self._target.name}, is the source {source} or has its features. A score "
            "needs a graph that pretraining never saw: choose another target, or other weights.",
        )

    def require_unseen(self, sources: Mapping[str, str]) -> None:
        """Refuse a target that is one of these `source_fingerprints`."""
        own = _fingerprint(self.graph) if sources else None
        for name, features in sources.items():
            self._require_other(name, features == own or NestedGraph(name) == self._target)

    def source_fingerprints(self) -> dict[str, str]:
        """Return a hash of each source's features, by name. A model should store them."""
        self._read_sources(self._steps())
        return self._fingerprints

    def has_labelled_source(self) -> bool:
        """Whether validation has any draws to score."""
        return any("support_index" in batch for batch in self.val_dataloader())

    @property
    def tables(self) -> dict[str, Any]:
        target = self._target
        tables: dict[str, Any] = {"target": target.folder or target.tables} if target.tables else {}
        if any(own.in_memory for own in self._sources):
            tables["sources"] = [own.tables if own.in_memory else own.name for own in self._sources]
        return tables

    def input_paths(self) -> list[Path]:
        return [graph.folder for graph in (self._target, *self._sources) if graph.folder]

    def portable_arguments(self) -> dict[str, Any]:
        if "sources" in self.tables:
            return super().portable_arguments()  # `store_inputs` names them all
        places = zip(self._sources, self._listed, strict=True)
        return super().portable_arguments() | {"sources": [str(s.folder or n) for s, n in places]}

    def store_inputs(self, folder: Path) -> dict[str, Any]:
        stored = super().store_inputs(folder)
        if "sources" in self.tables:
            stored["sources"] = [
                self.store_table(own.tables, folder / f"source{n}") if own.in_memory else own.name
                for n, own in enumerate(self._sources, 1)
            ]
        return stored

    def read(self, spec: Spec | None) -> GraphData:
        graph = self._read(self._target)
        require(
            (episodes.classes_of(graph) >= 0).any(),
            f"The target needs a class for each node or graph, and {self._target.name} has none.",
        )
        graph.metric = "accuracy"
        return graph

    def _read(self, place: NestedGraph) -> GraphData:
        label, encoding = self.options.label, self.options.text_encoding
        if not place.tables:
            graph = Benchmark(place.name, scaling="none").read(None)
        else:
            labelled = place is self._target or has_target(
                read_table(place.tables["nodes"], encoding=encoding), label
            )
            options = {"target": label} if labelled else {"task": "link"}
            graph = GraphFiles(**place.tables, **options, text_encoding=encoding).read(None)
            graph.x = graph.features_with(graph.edge_index)  # no edge is held out here
        require(
            graph.edge_index is not None, f"FewShot needs graphs, and {place.name} has no edges."
        )
        return graph

    @property
    def spec(self) -> Spec:
        """The target's description, and `few_shot`."""
        spec = super().spec
        spec["few_shot"] = True
        return spec

    def use_spec(self, spec: Spec) -> None:
        require("few_shot" in spec, "FewShot scores only a model that was pretrained on FewShot.")

    def use_records(self, records: Sequence[Record]) -> None:
        """A pretraining's record is of its sources, and says nothing of the target's rows."""
        self._pretrained_on = records[0].get("sources") if records else self._pretrained_on

    def record_fit(self, module: object) -> list[Record]:
        return [{"sources": self._source_contents(module)}]

    def changes_since_fit(self, module: object = None) -> list[str]:
        if self._pretrained_on is None:
            return []
        return ["sources"] * (self._pretrained_on != self._source_contents(module))

    def _source_contents(self, module: object) -> list[str]:
        self._read_sources(getattr(module, "precompute_steps", list)())
        return list(self._contents.values())

    def choose_split(self, graph: GraphData) -> Split:
        """The first draw: its examples train, and all other labelled items test."""
        classes = episodes.classes_of(graph)
        train = episodes.draw_examples(classes, self.options.shots, 1, self.split_seed)[0]
        test = graph.labelled.index_fill(0, train, False).nonzero()[:, 0]
        return Split(train.sort().values, train[:0], test)

    def _prepare(self, steps: tuple[Step, ...]) -> None:
        if self.trainer is not None and self.trainer.state.fn == "fit":
            self._read_sources(steps)
        self.precompute(steps)

    def prepare_fit(self, steps: Sequence[Step], validating: bool) -> None:
        self.precompute(steps)
        self._read_sources(steps)

    def precompute(self, steps: Sequence[Step]) -> Data:
        if self._aligned_target is None or self._aligned_target[0] != tuple(steps):
            with privacy.like(self):
                self._aligned_target = tuple(steps), episodes.align(self.graph, steps)
        return self._aligned_target[1]

    def _read_sources(self, steps: Sequence[Step]) -> list[Data]:
        require(
            self._sources or self.options.generated,
            "Pretraining needs graphs: give --data.sources '[CiteSeer, PubMed]'.",
        )
        if self._aligned_sources is None or self._aligned_sources[0] != tuple(steps):
            aligned = []
            for name, source in {s.name: s.require_found("source") for s in self._sources}.items():
                with privacy.like(self):
                    graph = self._read(source)  # one at a time, since only its SVD is kept
                    clean_graph(graph, self.directed)
                    aligned.append(episodes.align(graph, steps))
                require(
                    not self.options.episodes or (aligned[-1].y >= 0).any(),
                    f"episodes needs classes in every source, and {name} has none.",
                )
                self._fingerprints[name] = _fingerprint(graph)
                self._contents[name] = fingerprint(graph.x, graph.edge_index, graph.y)[:16]
            self.require_unseen(self._fingerprints)
            self._aligned_sources = tuple(steps), aligned
            log.info("Sources: %s", ", ".join(self._fingerprints) or "generated graphs only")
        return self._aligned_sources[1]

    def _sets(self, part: Part, steps: tuple[Step, ...]) -> list[Data]:
        """The sources, and then the generated graphs for training or for validation."""
        count = self.options.generated
        if self._generated is None or self._generated[0] != steps:
            total, made = count + math.ceil(count / 10), []
            with progress("Generating graphs", total) as advance:
                for number in range(total):
                    graph = random_graph(np.random.RandomState([self.split_seed, number]))
                    clean_graph(graph, directed=False)
                    made.append(episodes.align(graph, steps))
                    advance(1)
            self._generated = steps, made
        named, made = self._read_sources(steps), self._generated[1]
        if part != "train":
            return [*named, *made[count:]]
        return named * max(1, count // (_GENERATED_PER_SOURCE * len(named) or 1)) + made[:count]

    def batch_size_for(self, module: object) -> int:
        return self.options.batch_size or 1

    def _loader(self, part: Part, steps: tuple[Step, ...]) -> Batches:
        options, seed = self.options, self.split_seed
        if part == "train":
            sources, sampler = self._sets(part, steps), Shuffler(seed, self._rank)
            join = partial(episodes.join_pieces, sources, options.piece_nodes, sampler)
            if options.episodes:
                sizes = options.piece_nodes, options.shots, options.episodes
                join = partial(episodes.training_episode, sources, *sizes, sampler)
            return Batches(torch.arange(len(sources)), join, self.batch_size_for(None), sampler)
        if part == "val":
            random, sources = np.random.RandomState(seed), self._sets(part, steps)
            sets = [episodes.cut_piece(source, options.piece_nodes, random) for source in sources]
        else:
            sets = [self.precompute(steps)]
        if part == "test":
            self._items("test")
        classes = len(self.graph.classes) if part == "predict" else None
        batches = [episodes.episode(s, options.shots, options.draws, seed, classes) for s in sets]
        return Batches(torch.arange(len(sets)), partial(episodes.pick, batches), 1)  # on every rank


def _fingerprint(graph: GraphData) -> str:
    """Of the features alone, as some copies of a set differ only in their edges."""
    featureless = graph.num_features == 1 or not graph.encoding.get("columns", True)
    return fingerprint(graph.x, graph.edge_index if featureless else None)[:16]
