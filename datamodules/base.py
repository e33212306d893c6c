"""The datamodule that every source extends."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch_geometric.data import Data

from datamodules import edges, links
from datamodules.cache import Cache
from datamodules.describe import (
    check_fit,
    check_options,
    describe,
    fingerprint_edges,
    fingerprint_split,
    target_statistics,
)
from datamodules.errors import require
from datamodules.graph import GraphCollection, GraphData, LinkGraph, NodeGraph, Split
from datamodules.loaders import Batches, GraphBatches, Shuffler, Targets, TrainingLinks
from datamodules.precompute.knn import KNNGraph
from datamodules.precompute.step import Step
from datamodules.spec import Level, Spec
from datamodules.splits import choose_split, names_a_file

log = logging.getLogger(__name__)

_BATCH_SIZE = 32
_PART_NAMES = {"train": "training", "val": "validation", "test": "test"}


class GraphDataModule(LightningDataModule, ABC):
    """Splits a source's data, runs a method's precompute steps on it, and serves it.

    A source implements `read`. From the LightningModule being run, the datamodule takes `spec`, so
    that new data is encoded as the fitted data was, `precompute_steps()` and `default_batch_size`.
    All are optional.

    Args:
        task: What to predict for. Defaults to what the data has labels for; `link` needs none.
        split: A standard split's number, `random`, shares (`60/20/20`), training and validation
            counts (`10/20`), a fold (`fold:0/10`), `scaffold`, or a CSV of `id,split`. Defaults
            to the data's usual split.
        batch_size: Graphs, edges or, for a model that takes them in batches, nodes per step.
            Defaults to the model's choice, or else to 32 graphs or all edges.
        directed: Keep edges as given, from source to target. By default they go both ways.
        seed: Seeds random splits, batch order and edge attacks. Defaults to `seed_everything`'s.
        delete_edges: Drop each edge with this probability.
        add_edges: Link each unlinked pair of nodes with this probability.
    """

    def __init__(
        self,
        *,
        task: Level | None = None,
        split: int | str | None = None,
        batch_size: int | None = None,
        directed: bool | None = None,
        seed: int | None = None,
        delete_edges: float = 0.0,
        add_edges: float = 0.0,
    ) -> None:
        super().__init__()
        require(
            task in (None, *get_args(Level)), f"task must be node, link or graph, not {task!r}."
        )
        require(
            batch_size is None or batch_size > 0,
            f"batch_size must be at least 1, not {batch_size}.",
        )
        require(seed is None or 0 <= seed < 2**32, f"seed must lie in [0, 2³²), not {seed}.")
        for name, p in {"delete_edges": delete_edges, "add_edges": add_edges}.items():
            require(0 <= p <= 1, f"{name} is a probability and must lie in [0, 1], not {p}.")
            require(not (p and directed), f"{name} works on undirected graphs only.")
        self._task, self._batch_size = task, batch_size
        self._split_option = str(split) if isinstance(split, Path) else split
        self._directed, self._attack = bool(directed), (delete_edges, add_edges)
        self._own_seed, self._own_directed = seed, directed
        self._seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        self._spec: Spec | None = None
        self._inherited: Spec | None = None
        self._predicting_links = False
        self._forget()

    def __str__(self) -> str:
        # Lightning's would read the data once for each of the four loaders.
        return type(self).__name__

    def _forget(self) -> None:
        self._graph: GraphData | None = None
        self._split: Split | None = None
        self._edges_read: str | None = None
        self._prepared: tuple[tuple[Step, ...], Data] | None = None

    @abstractmethod
    def read(self, spec: Spec | None) -> GraphData:
        """Return a `NodeGraph` or a `GraphCollection`, encoded as a fitted `spec` says if given."""

    def input_files(self) -> dict[str, Path]:
        """Return the arguments that name files, as absolute paths."""
        if names_a_file(self._split_option):
            return {"split": Path(str(self._split_option)).expanduser().absolute()}
        return {}

    def _stored_arguments(self) -> dict[str, Any]:
        """The arguments as a config must hold them to work from any folder."""
        return {key: str(path) for key, path in self.input_files().items()}

    @property
    def graph(self) -> GraphData:
        """The graph or the collection, read on first use, with its edges cleaned."""
        if self._graph is None:
            graph = self.read(self._spec or self._inherited)
            task = "link" if self._for_links else self._task
            check_options(graph, task, self._directed, any(self._attack))
            if graph.edge_index is not None:
                edges.clean_graph(graph, self._directed)
                if any(self._attack):
                    graph.edge_index, graph.edge_weight = edges.attack(
                        graph.edge_index, graph.edge_weight, len(graph.x), *self._attack, self._seed
                    )
            if self._for_links:
                graph = self._hold_out(graph)
            if self._spec is not None:
                check_fit(graph, self._spec)
            self._graph = graph
        return self._graph

    @property
    def _for_links(self) -> bool:
        return (self._task or (self._spec or {}).get("level")) == "link"

    def _hold_out(self, graph: GraphData) -> LinkGraph:
        assert isinstance(graph, NodeGraph) and graph.edge_index is not None
        self._edges_read = links.fingerprint_pairs(graph.ids, graph.edge_index.T)
        split = self._split_option
        # Predictions on the fitted graph repeat its scores. Another graph has nothing to hide.
        if self._predicting_links and self._edges_read != self.spec["edge_fingerprint"]:
            log.info("This is not the fitted graph, so all its edges are used.")
            split = "100/0/0"
        return links.hold_out(graph, split, self._seed)

    @property
    def split(self) -> Split:
        """Each part's labelled nodes, graphs of a collection, or rows of a link task's `pairs`."""
        if self._split is None:
            if isinstance(graph := self.graph, LinkGraph):
                self._split = graph.splits[0]
            else:
                self._split = choose_split(graph, self._split_option, self._seed)
            only_tested = not len(self._split.val if self._for_links else self._split.train)
            fitted = self._spec and not only_tested and self._spec["split_fingerprint"]
            if fitted and fitted != fingerprint_split(graph, self._split):
                log.warning(
                    "This is not the split that the model was fitted on, or its labels differ. If "
                    "it is the same data, the model may have been trained on items that are scored "
                    "here. If it is new data, --data.split %s tests on it.",
                    "85/0/15" if self._for_links else "0/0/100",
                )
        return self._split

    def matches_spec(self) -> bool:
        """Whether the edges, the split and its labels are as the spec records."""
        recorded = self.spec["edge_fingerprint"], self.spec["split_fingerprint"]
        return recorded == (self._edge_fingerprint(), fingerprint_split(self.graph, self.split))

    def _edge_fingerprint(self) -> str:
        graph = self.graph
        return self._edges_read or fingerprint_edges(graph)

    @property
    def spec(self) -> Spec:
        """The description that a method is built from; see `Spec`."""
        if self._spec is None:
            self._items("train")
            self._spec = {
                **describe(self.graph),
                **target_statistics(self.graph, self.split),
                "directed": self._directed,
                "edge_fingerprint": self._edge_fingerprint(),
                "split_seed": self._seed,
                "split_fingerprint": fingerprint_split(self.graph, self.split),
            }
        return self._spec

    def use_spec(self, spec: Spec) -> None:
        """Let a fitted model's spec govern the encoding, and `seed` and `directed` if unset."""
        require(
            "few_shot" not in spec,
            "This model has no head. For this data, use from_pretrained(data.spec, path).",
        )
        if spec != self._spec:
            self._spec = spec
            self._seed = spec["split_seed"] if self._own_seed is None else self._own_seed
            self._directed = spec["directed"] if self._own_directed is None else self._own_directed
            self._forget()

    def _keep_encoding(self, spec: Spec) -> None:
        """Encode the features as a fitted model's were, but read the target afresh."""
        self._inherited, self._spec = spec | {"new_target": True}, None
        self._forget()

    def precompute(self, steps: Sequence[Step]) -> Data:
        """Return the graph, without labels, with the results of `steps` attached."""
        if self._prepared is None or self._prepared[0] != tuple(steps):
            graph = self.graph
            data = Data(graph.x, graph.edge_index, graph.edge_attr, edge_weight=graph.edge_weight)
            if isinstance(graph, GraphCollection):
                data.ptr = graph.ptr
            elif isinstance(graph, NodeGraph) and graph.domains is not None:
                data.ptr, data.batch = graph.domains, torch.repeat_interleave(graph.domains.diff())
            for step in steps:
                data.update(step.run(data, Cache()))
            self._prepared = (tuple(steps), data)
        return self._prepared[1]

    def _prepare_fit(self, steps: Sequence[Step], validating: bool) -> None:
        self.precompute(steps)
        require(
            not validating or len(self.split.val),
            f"The split has no validation {self.graph.item_name} to select the best epoch on.",
        )

    def batch_size_for(self, module: object) -> int | None:
        """Return the items per step under `module`, or None for all at once."""
        if not hasattr(module, "default_batch_size"):
            return self._batch_size
        whole = module.default_batch_size is None and not self.spec["collection"]
        require(
            self._batch_size is None or not whole or self._for_links,
            f"batch_size does not apply: {type(module).__name__} trains a single graph whole.",
        )
        return self._batch_size or module.default_batch_size

    @property
    def _module(self) -> object:
        return None if self.trainer is None else self.trainer.lightning_module

    def _data(self) -> Data:
        module = self._module
        if (spec := getattr(module, "spec", None)) is not None:
            self.use_spec(spec)
        if self.trainer is not None:
            self._enter(self.trainer.state.fn)
        if (steps := getattr(module, "precompute_steps", None)) is not None:
            return self.precompute(steps())
        return self.precompute([KNNGraph()] if self.graph.edge_index is None else [])

    def _enter(self, stage: str | None) -> None:
        if self._for_links and self._spec and (stage == "predict") != self._predicting_links:
            self._predicting_links = stage == "predict"
            self._forget()

    def prepare_data(self) -> None:
        # Fills the cache once per machine; `setup` then reads it on every rank.
        self._data()

    def setup(self, stage: str | None = None) -> None:
        self._enter(stage)
        self._data()

    def _items(self, part: str) -> Tensor:
        items, name = getattr(self.split, part), self.graph.item_name
        require(
            len(items),
            f"The split has no {_PART_NAMES[part]} {name} ({int(self.graph.labelled.sum())} {name} "
            f"are labelled). Label more {name} or choose another split.",
        )
        return items

    def _labels(self) -> Tensor:
        y = self.graph.y
        if self.graph.target_kind == "regression":
            y = (y - y.new_tensor(self.spec["target_mean"])) / y.new_tensor(self.spec["target_std"])
        return y if self.graph.has_classes else y.float()

    @property
    def _rank(self) -> tuple[int, int]:
        trainer = self.trainer
        return (0, 1) if trainer is None else (trainer.global_rank, trainer.world_size)

    def _examples_dataloader(self, every_label: bool) -> Batches:
        """On every rank, the training items, or all labelled ones but a standard split's test."""
        items = self._items("train")
        if every_label:
            held_out = self.split.test if self.graph.splits else items[:0]
            items = self.graph.labelled.index_fill(0, held_out, False).nonzero()[:, 0]
            log.info("Predicting from %d labelled %s.", len(items), self.graph.item_name)
        return self._loader("examples", items)

    def _loader(self, part: str, items: Tensor | None = None) -> Batches:
        data, graph, (rank, ranks) = self._data(), self.graph, self._rank
        if items is not None:
            y, rank, ranks = self._labels(), 0, 1
        elif part != "predict":
            items, y = self._items(part), self._labels()
        elif isinstance(graph, GraphCollection):
            items, y = graph.ptr.diff().nonzero()[:, 0], None
        else:
            items, y = torch.arange(len(graph.x)), None
        # Strided and unpadded, so that each item is scored exactly once.
        own = items if part == "train" else items[rank::ranks]
        size = self.batch_size_for(self._module)
        sampler = Shuffler(self._seed, rank, ranks) if part == "train" else None
        if isinstance(graph, LinkGraph):
            if sampler is not None:
                return TrainingLinks(data, graph, size, sampler)
            # One batch, so each node is embedded once. To predict, a node is paired with itself.
            return Targets(
                data, own, y, pairs=items[:, None].expand(-1, 2) if y is None else graph.pairs
            )
        if not isinstance(graph, GraphCollection):
            return Targets(data, own, y, size, sampler if size else None)
        require(len(items) >= ranks, f"{len(items)} graphs are too few for {ranks} processes.")
        assert self._prepared is not None
        per_graph = [name for step in self._prepared[0] for name in step.per_graph]
        given = ("x", "edge_index", "edge_attr", "edge_weight", "ptr")
        attached = {name: tensor for name, tensor in data if name not in given}
        shared = [name for step in self._prepared[0] for name in step.shared]
        size = size or _BATCH_SIZE
        return GraphBatches(graph, attached, per_graph, own, y, size, sampler, shared)

    def train_dataloader(self) -> Batches:
        return self._loader("train")

    def val_dataloader(self) -> Batches:
        return self._loader("val")

    def test_dataloader(self) -> Batches:
        return self._loader("test")

    def predict_dataloader(self) -> Batches:
        return self._loader("predict")

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        # `to` works in place. All loaders share the graph, so it moves once and is held once.
        many = isinstance(self._graph, GraphCollection)
        if not many and self._prepared is not None and batch.x.device != device:
            with torch.inference_mode(False):  # a later fit may use the same tensors
                batch.update(self._prepared[1].to(device))
        return batch.to(device)
