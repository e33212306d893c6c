"""Pretrain on some graphs without labels; classify another from a few examples."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from datamodules import edges, privacy
from datamodules.base import GraphDataModule
from datamodules.cache import Cache, fingerprint
from datamodules.errors import require
from datamodules.files.columns import roles
from datamodules.files.encoders.structure import with_structure
from datamodules.files.tables import read_table
from datamodules.fitted.records import Record
from datamodules.graph import GraphCollection, GraphData, Split
from datamodules.precompute.step import Step
from datamodules.precompute.svd import SVDFeatures
from datamodules.serving.episodes import Episodes, SourceBatches, cut_piece, draw_examples
from datamodules.serving.loaders import Batches, Shuffler, one_hot
from datamodules.sources._named_graphs import find_place
from datamodules.sources.benchmark import Benchmark, find_name
from datamodules.sources.graph_files import GraphFiles
from datamodules.spec import Spec

log = logging.getLogger(__name__)

MAX_DRAWS = 10_000


class FewShot(GraphDataModule):
    """Unlabelled source graphs to pretrain on, and a target to classify from k examples a class.

    Every batch's `x` is its data set's own `SVDFeatures`. Training batches have no labels.
    Validation has a batch for each source, and testing one for the target, with `support_index`
    [draws, S]: the rows of `y` that each draw takes as examples.

    Args:
        sources: Benchmarks' names, or folders with the nodes.csv and edges.csv of `GraphFiles`.
            Only `fit` reads them.
        target: One more, with a class for each node or graph.
        shots: k. A smaller class gives all that it has.
        draws: The sets of examples over which the score is averaged.
        piece_nodes: Take from a larger source so many connected nodes, anew in each epoch.
        label: In folders, the column of classes. Defaults to `label`, `target`, `class` or `y`.
        **options: The options of `GraphDataModule`. `batch_size` is sources per step, by default 1.
    """

    def __init__(
        self,
        sources: list[str] | str | None = None,
        target: str | Path | None = None,
        *,
        shots: int = 1,
        draws: int = 100,
        piece_nodes: int | None = None,
        label: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        require(target, "FewShot needs a graph to score: give --data.target.")
        require(self._split_option is None, "FewShot draws its examples; give shots, not split.")
        require(self._task != "link", "FewShot classifies nodes or graphs, not links.")
        require(not any(self._attack), "delete_edges and add_edges do not apply to FewShot.")
        require(
            self._sharding is None,
            "num_parts and num_neighbors do not apply to FewShot; piece_nodes bounds a step.",
        )
        require(shots >= 1, f"shots must be at least 1, not {shots}.")
        require(1 <= draws <= MAX_DRAWS, f"draws must lie in [1, {MAX_DRAWS:,}], not {draws}.")
        require(piece_nodes is None or piece_nodes >= 2, "piece_nodes must be at least 2.")
        self._names, self._target = roles.as_list(sources), find_place(str(target), "target")
        self._shots, self._draws, self._limit, self._label = shots, draws, piece_nodes, label
        self._sources: tuple[tuple[Step, ...], list[Data]] | None = None
        self._fingerprints: dict[str, str] = {}
        self._contents: dict[str, str] = {}
        self._pretrained_on: list[str] | None = None
        named = all(find_name(str(name)) for name in (self._target, *self._names))
        require(label is None or not named, "label applies to folders, not to benchmarks.")
        for name in self._names:
            self._require_other(name, _same_place(name, self._target))

    def _require_other(self, source: str, same: bool) -> None:
        require(
            not same,
            f"The target, {self._target}, is the source {source} or has its features. A score "
            "needs a graph that pretraining never saw: choose another target, or other weights.",
        )

    def require_unseen(self, sources: Mapping[str, str]) -> None:
        """Refuse a target that is one of these `source_fingerprints`."""
        own = _fingerprint(self.graph) if sources else None
        for name, features in sources.items():
            self._require_other(name, name == self._target or features == own)

    def source_fingerprints(self) -> dict[str, str]:
        """Return a hash of each source's features, by name. A model should store them."""
        self._read_sources(self._steps())
        return self._fingerprints

    def has_labelled_source(self) -> bool:
        """Whether validation has any draws to score."""
        return any("support_index" in batch for batch in self.val_dataloader())

    def input_files(self) -> dict[str, Path]:
        return {"target": self._target} if isinstance(self._target, Path) else {}

    def _stored_arguments(self) -> dict[str, Any]:
        places = [str(Path(n).expanduser().absolute()) if _is_folder(n) else n for n in self._names]
        return super()._stored_arguments() | {"sources": places}

    def read(self, spec: Spec | None) -> GraphData:
        graph = self._read(self._target)
        require(
            _has_classes(graph) and graph.labelled.any(),
            f"The target needs a class for each node or graph, and {self._target} has none.",
        )
        graph.metric = "accuracy"
        return graph

    def _read(self, place: str | Path) -> GraphData:
        if isinstance(place, str):
            graph = Benchmark(place, scaling="none").read(None)
        else:
            labelled = place == self._target or roles.has_target(
                read_table(place / "nodes.csv", encoding=self._text_encoding), self._label
            )
            options: dict[str, Any] = {"target": self._label} if labelled else {"task": "link"}
            options["text_encoding"] = self._text_encoding
            graph = GraphFiles(place / "nodes.csv", place / "edges.csv", **options).read(None)
            graph.x = graph.x if labelled else with_structure(graph)  # no edge is held out here
        require(graph.edge_index is not None, f"FewShot needs graphs, and {place} has no edges.")
        return graph

    @property
    def spec(self) -> Spec:
        """The target's description, and `few_shot`."""
        spec = super().spec
        spec["few_shot"] = True
        return spec

    def use_spec(self, spec: Spec) -> None:
        require("few_shot" in spec, "FewShot scores only a model that was pretrained on FewShot.")

    def _recall(self, known: Sequence[Record]) -> None:
        """A pretraining's record is of its sources, and says nothing of the target's rows."""
        self._pretrained_on = known[0].get("sources") if known else self._pretrained_on

    def _remember(self, module: object) -> list[Record]:
        return [{"sources": self._source_contents(module)}]

    def _changes(self, module: object = None) -> list[str]:
        if self._pretrained_on is None:
            return []
        return ["sources"] * (self._pretrained_on != self._source_contents(module))

    def _source_contents(self, module: object) -> list[str]:
        self._read_sources(getattr(module, "precompute_steps", list)())
        return list(self._contents.values())

    @property
    def split(self) -> Split:
        """The first draw: its examples train, and all other labelled items test."""
        if self._split is None:
            graph = self.graph
            train = draw_examples(self._classes(graph), self._shots, 1, self._seed)[0].sort().values
            test = graph.labelled.clone().index_fill_(0, train, False).nonzero()[:, 0]
            self._split = Split(train, train[:0], test)
        return self._split

    def _prepare_fit(self, steps: Sequence[Step], validating: bool) -> None:
        self.precompute(steps)
        self._read_sources(steps)

    def precompute(self, steps: Sequence[Step]) -> Data:
        if self._prepared is None or self._prepared[0] != tuple(steps):
            with privacy.like(self):
                self._prepared = tuple(steps), self._align(self.graph, steps)
        return self._prepared[1]

    def _steps(self) -> Sequence[Step]:
        return getattr(self._module, "precompute_steps", list)()

    def _read_sources(self, steps: Sequence[Step]) -> list[Data]:
        require(self._names, "Pretraining needs graphs: give --data.sources '[CiteSeer, PubMed]'.")
        if self._sources is None or self._sources[0] != tuple(steps):
            aligned = []
            for place in dict.fromkeys(find_place(name, "source") for name in self._names):
                with privacy.like(self):
                    graph = self._read(place)  # one at a time, since only its SVD is kept
                    edges.clean_graph(graph, self._directed)
                    aligned.append(self._align(graph, steps))
                self._fingerprints[str(place)] = _fingerprint(graph)
                self._contents[str(place)] = fingerprint(graph.x, graph.edge_index, graph.y)[:16]
            self.require_unseen(self._fingerprints)
            self._sources = tuple(steps), aligned
            log.info("Sources: %s", ", ".join(self._fingerprints))
        return self._sources[1]

    def _align(self, graph: GraphData, steps: Sequence[Step]) -> Data:
        data = Data(one_hot(graph.x, getattr(graph, "node_categories", ())), graph.edge_index)
        if isinstance(graph, GraphCollection):
            data.ptr, data.batch = graph.ptr, torch.repeat_interleave(graph.ptr.diff())
        aligns = any(isinstance(step, SVDFeatures) for step in steps)
        for step in steps if aligns else (SVDFeatures(), *steps):
            results = step.run(data, Cache())
            data.update(
                {k: v for k, v in results.items() if k not in (*step.shared, *step.per_graph)}
            )
        return data.update({"x": data.svd_features, "y": self._classes(graph)})

    @staticmethod
    def _classes(graph: GraphData) -> torch.Tensor:
        """Each item's class, or −1."""
        if _has_classes(graph):
            return graph.y.where(graph.labelled, -1)
        return torch.full((graph.num_items,), -1)

    def _episode(self, data: Data, predicting: bool = False) -> Data:
        rows = torch.arange(len(data.y))
        batch = Data(**data.to_dict(), target_index=rows, row_index=rows)
        if (data.y >= 0).any():
            support = draw_examples(data.y, self._shots, self._draws, self._seed)
            if predicting or support.size(1) < (data.y >= 0).sum():  # something is left to score
                batch.support_index, batch.support_y = support, data.y[support[0]]
        if predicting:
            batch.y, batch.num_classes = None, len(self.graph.classes)
        return batch

    def batch_size_for(self, module: object) -> int:
        return self._batch_size or 1

    def _data(self) -> Data:
        if (spec := getattr(self._module, "spec", None)) is not None:
            self.use_spec(spec)
        if self.trainer is not None and self.trainer.state.fn == "fit":
            self._read_sources(self._steps())
        return self.precompute(self._steps())

    def _loader(self, part: str, items: torch.Tensor | None = None) -> Batches:
        if part == "train":
            sources, sampler = self._read_sources(self._steps()), Shuffler(self._seed, *self._rank)
            return SourceBatches(sources, self._limit, self.batch_size_for(None), sampler)
        if part == "val":
            random, sources = np.random.RandomState(self._seed), self._read_sources(self._steps())
            return Episodes([self._episode(cut_piece(s, self._limit, random)) for s in sources])
        if part == "test":
            self._items("test")
        batch = self._episode(self._data(), predicting=part == "predict")
        return Episodes([batch])

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch.to(device)


def _has_classes(graph: GraphData) -> bool:
    return graph.has_classes and len(graph.y) == graph.num_items


def _fingerprint(graph: GraphData) -> str:
    """Of the features alone, as some copies of a set differ only in their edges."""
    featureless = graph.num_features == 1 or not graph.encoding.get("columns", True)
    return fingerprint(graph.x, graph.edge_index if featureless else None)[:16]


def _is_folder(name: str) -> bool:
    return find_name(name) is None and Path(name).expanduser().is_dir()


def _same_place(name: str, place: str | Path) -> bool:
    if isinstance(place, str):
        return find_name(name) == place
    return _is_folder(name) and Path(name).expanduser().samefile(place)
