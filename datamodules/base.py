"""The datamodule that every source extends."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules import privacy
from datamodules.errors import require
from datamodules.fitted import unlike
from datamodules.graph import GraphCollection
from datamodules.precompute.knn import KNNGraph
from datamodules.precompute.step import Step
from datamodules.reading import Shared, Source
from datamodules.serving import attaching, chunks
from datamodules.serving.loaders import Batches, Shuffler
from datamodules.serving.sharding import Sharding
from datamodules.serving.subgraphs import Cutter, SubgraphBatches
from datamodules.spec import Level

log = logging.getLogger(__name__)


class _Origin(NamedTuple):
    data: "GraphDataModule"
    part: str


class GraphDataModule(Source):
    """Splits a source's data, runs a method's precompute steps on it, and serves it.

    A source implements `read`. From the LightningModule being run, the datamodule takes `spec`, so
    that new data is encoded as the fitted data was, `precompute_steps()` and `default_batch_size`.
    All are optional.

    Args:
        task: What to predict for. Defaults to what the data has labels for; `link` needs none.
        split: A standard split's number, `random`, shares (`60/20/20`), training and validation
            counts (`10/20`), a fold (`fold:0/10`), `scaffold`, or a CSV of `id,split`. Defaults
            to the data's usual split.
        metric: The score that is printed, stored and ranked by, such as `roc_auc`. It also selects
            the checkpoint, unless the model names another. Defaults to one that suits the target.
        batch_size: Graphs, edges, parts or, where they come in batches, target nodes per step.
            Defaults to the model's choice, or else to 32 graphs, all edges, 1 part or 1,024 nodes.
        num_parts: Cut a single graph into so many parts with METIS, and take a few per step.
        num_neighbors: In each step, take some of a single graph's targets and a sample of their
            surroundings: so many neighbours a node for each hop, as in `[15,10]`, or -1 for all.
        directed: Keep edges as given, from source to target. By default they go both ways.
        seed: Seeds random splits, batch order and edge attacks. Defaults to `seed_everything`'s.
        delete_edges: Drop each edge with this probability.
        add_edges: Link each unlinked pair of nodes with this probability.
        text_encoding: The encoding of text files, such as `cp1252` or `utf-16`. Defaults to UTF-8.
        allow_drift: Serve a fitted model data that is unlike its training's, with a warning.
    """

    def __init__(
        self,
        *,
        task: Level | None = None,
        split: int | str | None = None,
        metric: str | None = None,
        batch_size: int | None = None,
        num_parts: int | None = None,
        num_neighbors: list[int] | None = None,
        directed: bool | None = None,
        seed: int | None = None,
        delete_edges: float = 0.0,
        add_edges: float = 0.0,
        text_encoding: str | None = None,
        allow_drift: bool = False,
    ) -> None:
        attack = delete_edges, add_edges
        super().__init__(task, split, metric, directed, seed, attack, text_encoding, allow_drift)
        require(
            batch_size is None or batch_size > 0,
            f"batch_size must be at least 1, not {batch_size}.",
        )
        self._batch_size = batch_size
        whole = num_parts is None and num_neighbors is None
        self._sharding = None if whole else Sharding(num_parts, num_neighbors)

    def __str__(self) -> str:
        # Lightning's would read the data once for each of the four loaders.
        return type(self).__name__

    def _forget(self) -> None:
        super()._forget()
        self._prepared: tuple[tuple[Step, ...], Data] | None = None
        self._cut: tuple[Data, Cutter] | None = None

    def precompute(self, steps: Sequence[Step]) -> Data:
        """Return the graph, without labels, with the results of `steps` attached."""
        shared = self._shared if self.graph is self._shared.graph else Shared()
        self._prepared = self._prepared or shared.prepared
        if self._prepared is None or self._prepared[0] != tuple(steps):
            self._check_nearest_rows(steps)
            with privacy.like(self):
                self._prepared = shared.prepared = tuple(steps), attaching.attach(self.graph, steps)
        data = self._prepared[1]
        if self._sharding is not None and (self._cut is None or self._cut[0] is not data):
            self._sharding.check(self.graph, self._module)
            with privacy.like(self):
                self._cut = data, self._sharding.cutter(data, steps)
        return data

    def _check_nearest_rows(self, steps: Sequence[Step]) -> None:
        rows, fitted = len(self.graph.x), (self._own_fit or {}).get("nodes", 0)
        nearest = [step.k for step in steps if isinstance(step, KNNGraph)]
        if nearest and unlike.too_few_rows(rows, fitted, nearest[0]) and not self._resuming:
            problem = (
                f"The graph of nearest rows would be built from these {rows:,} rows alone, but had "
                f"{fitted:,} when the model was fitted, so unlike rows would be neighbours. Add "
                "the fitted rows to the table, or fit an MLP, which takes each row alone."
            )
            self._object([problem])

    def _prepare_fit(self, steps: Sequence[Step], validating: bool) -> None:
        validated = len(self.split.val)
        for part in ("val", "test"):
            self._require_kept(part)
        require(
            not validating or validated,
            f"The split has no validation {self.graph.item_name} to select the best epoch on. "
            "Give --data.split a share for them, as in 60/20/20.",
        )
        self.precompute(steps)

    def batch_size_for(self, module: object) -> int | None:
        """Return the items per step under `module`, or None for all at once."""
        if self._sharding is not None:
            self._sharding.check(self.graph, module)
            return self._batch_size or self._sharding.default_batch_size
        if not hasattr(module, "default_batch_size"):
            return self._batch_size
        whole = module.default_batch_size is None and not self.spec["collection"]
        require(
            self._batch_size is None or not whole or self._for_links,
            f"batch_size does not apply: {type(module).__name__} trains a single graph whole. "
            "For subgraphs, give --data.num_neighbors or --data.num_parts too.",
        )
        return self._batch_size or module.default_batch_size

    def _shares_steps(self, module: object) -> bool:
        """Whether several processes would divide the work of an epoch under `module`."""
        return self.spec["collection"] or self.batch_size_for(module) is not None

    @property
    def _module(self) -> object:
        return None if self.trainer is None else self.trainer.lightning_module

    def _follow_trainer(self) -> None:
        if (spec := getattr(self._module, "spec", None)) is not None:
            self.use_spec(spec)
            self._recall(getattr(self._module, "_known", None) or self._known)
        if self.trainer is not None:
            self._enter(self.trainer.state.fn)

    def _wanted_steps(self) -> tuple[Step, ...]:
        if (steps := getattr(self._module, "precompute_steps", None)) is not None:
            return tuple(steps())
        return (KNNGraph(),) if self.graph.edge_index is None else ()

    def _data(self) -> Data:
        self._follow_trainer()
        return self.precompute(self._wanted_steps())

    def _in_chunks(self) -> bool:
        """Whether the steps are left to the prediction loader. Results at hand are used instead."""
        self._follow_trainer()
        if not self._predicting:
            return False
        steps = self._wanted_steps()
        at_hand = self._prepared is not None and self._prepared[0] == steps
        return not at_hand and chunks.suits(self.graph, steps)

    def prepare_data(self) -> None:
        # Fills the cache once per machine; `setup` then reads it on every rank.
        if not self._in_chunks():
            self._data()

    def setup(self, stage: str | None = None) -> None:
        self._enter(stage)
        if self._predicting and self.trainer is None:
            _ = self.graph  # which steps to run is not known yet
        elif not self._in_chunks():
            self._data()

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
        if part == "predict" and self._in_chunks():
            size = self.batch_size_for(self._module)
            return attaching.chunked_loader(self.graph, self._wanted_steps(), size, self._rank)
        data, graph, rank = self._data(), self.graph, self._rank if items is None else (0, 1)
        if items is None:
            items = attaching.every_item(graph) if part == "predict" else self._items(part)
        y, size = None if part == "predict" else self._labels(), self.batch_size_for(self._module)
        sampler = Shuffler(self._seed, *rank) if part == "train" else None
        if self._cut is not None:
            is_target = torch.zeros(len(graph.x), dtype=torch.bool).index_fill_(0, items, True)
            return SubgraphBatches(self._cut[1], is_target, y, size or 1, sampler, rank, self._seed)
        assert self._prepared is not None
        steps = self._prepared[0]
        return attaching.loader(graph, steps, data, items, y, size=size, rank=rank, sampler=sampler)

    def _handed_out(self, part: str) -> Batches:
        """A loader that a model can ask for again, in its own encoding."""
        loader = self._loader(part)
        loader.origin = _Origin(self, part)  # type: ignore[attr-defined]
        return loader

    def train_dataloader(self) -> Batches:
        return self._handed_out("train")

    def val_dataloader(self) -> Batches:
        return self._handed_out("val")

    def test_dataloader(self) -> Batches:
        return self._handed_out("test")

    def predict_dataloader(self) -> Batches:
        return self._handed_out("predict")

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        # `to` works in place. All loaders share the graph, so it moves once and is held once.
        whole = self._sharding is None and not isinstance(self._graph, GraphCollection)
        if whole and self._prepared is not None and batch.x.device != device:
            with torch.inference_mode(False):  # a later fit may use the same tensors
                batch.update(self._prepared[1].to(device))
        return batch.to(device)
