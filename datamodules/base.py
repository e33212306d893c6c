"""The datamodule that every source extends."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any, Literal

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch_geometric.data import Data

from datamodules import edges
from datamodules.cache import Cache, fingerprint
from datamodules.errors import require
from datamodules.graph import NodeGraph, Split
from datamodules.loaders import WholeGraph
from datamodules.precompute.knn import KNNGraph
from datamodules.precompute.step import Step
from datamodules.spec import Spec
from datamodules.splits import choose_split, names_a_file

log = logging.getLogger(__name__)

_USUAL_METRIC = {"multilabel": "ap", "regression": "mae"}
_PART_NAMES = {"train": "training", "val": "validation", "test": "test"}


class GraphDataModule(LightningDataModule, ABC):
    """Splits a source's graph, runs a method's precompute steps on it, and serves it.

    A source implements `read`. From the LightningModule being run, the datamodule takes `spec`, so
    that new data is encoded as the fitted data was, and `precompute_steps()`. Both are optional.

    Args:
        task: What to predict for.
        split: A standard split's number, `random`, shares (`60/20/20`), training and validation
            counts (`10/20`), or a CSV of `id,split`. Defaults to the data's usual split.
        batch_size: A single graph is trained whole, so this must stay unset.
        directed: Keep edges as given, from source to target. By default they go both ways.
        seed: Seeds random splits and edge attacks. Defaults to the seed of `seed_everything`.
        delete_edges: Drop each edge with this probability.
        add_edges: Link each unlinked pair of nodes with this probability.
    """

    def __init__(
        self,
        *,
        task: Literal["node"] = "node",
        split: int | str | None = None,
        batch_size: int | None = None,
        directed: bool | None = None,
        seed: int | None = None,
        delete_edges: float = 0.0,
        add_edges: float = 0.0,
    ) -> None:
        super().__init__()
        require(task == "node", f"task must be 'node', not {task!r}.")
        require(batch_size is None, "batch_size does not apply: a single graph is trained whole.")
        require(seed is None or 0 <= seed < 2**32, f"seed must lie in [0, 2³²), not {seed}.")
        for name, p in {"delete_edges": delete_edges, "add_edges": add_edges}.items():
            require(0 <= p <= 1, f"{name} is a probability and must lie in [0, 1], not {p}.")
            require(not (p and directed), f"{name} works on undirected graphs only.")
        self._split_option = str(split) if isinstance(split, Path) else split
        self._directed, self._attack = bool(directed), (delete_edges, add_edges)
        self._own_seed, self._own_directed = seed, directed
        self._seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        self._spec: Spec | None = None
        self._forget()

    def __str__(self) -> str:
        # Lightning's would read the data once for each of the four loaders.
        return type(self).__name__

    def _forget(self) -> None:
        self._graph: NodeGraph | None = None
        self._split: Split | None = None
        self._prepared: tuple[tuple[Step, ...], Data] | None = None

    @abstractmethod
    def read(self, spec: Spec | None) -> NodeGraph:
        """Load the graph. Given a fitted model's `spec`, encode it as that model expects."""

    def input_files(self) -> dict[str, Path]:
        """Return the arguments that name files, as absolute paths."""
        if names_a_file(self._split_option):
            return {"split": Path(str(self._split_option)).expanduser().absolute()}
        return {}

    @property
    def graph(self) -> NodeGraph:
        """The graph, read on first use, with its edges cleaned."""
        if self._graph is None:
            graph = self.read(self._spec)
            if self._spec is not None:
                _check_fit(graph, self._spec)
            if graph.edge_index is None:
                require(
                    not self._directed and not any(self._attack),
                    "directed, delete_edges and add_edges need edges, and this data has none.",
                )
            else:
                size = len(graph.x)
                pair = edges.clean(graph.edge_index, graph.edge_weight, size, self._directed)
                if any(self._attack):
                    pair = edges.attack(*pair, size, *self._attack, self._seed)
                graph.edge_index, graph.edge_weight = pair
            self._graph = graph
        return self._graph

    @property
    def split(self) -> Split:
        """The labelled nodes of each part."""
        if self._split is None:
            self._split = choose_split(self.graph, self._split_option, self._seed)
            if self._spec and self._spec["split_fingerprint"] != self._split_fingerprint():
                log.warning(
                    "This is not the split that the model was fitted on. If it is the same graph, "
                    "the model may have been trained on nodes that are scored here. If it is new "
                    "data, --data.split 0/0/100 tests on all of it."
                )
        return self._split

    def matches_spec(self) -> bool:
        """Whether the edges and the training nodes are those that the spec records."""
        recorded = self.spec["edge_fingerprint"], self.spec["split_fingerprint"]
        return recorded == (self._edge_fingerprint(), self._split_fingerprint())

    def _edge_fingerprint(self) -> str:
        return fingerprint(self.graph.edge_index, self.graph.edge_weight)[:16]

    def _split_fingerprint(self) -> str:
        ids = self.graph.ids
        return fingerprint("\n".join(sorted(ids[row] for row in self.split.train.tolist())))[:16]

    @property
    def spec(self) -> Spec:
        """The description that a method is built from; see `Spec`."""
        if self._spec is None:
            graph = self.graph
            self._spec = {
                "level": "node",
                "target_kind": graph.target_kind,
                "metric": graph.metric or _USUAL_METRIC.get(graph.target_kind, "accuracy"),
                "num_features": graph.x.size(1),
                "num_outputs": len(graph.classes if graph.has_classes else graph.targets),
                "num_nodes": len(graph.x),
                "has_edges": graph.edge_index is not None,
                "has_edge_weights": graph.edge_weight is not None,
                "directed": self._directed,
                "edge_fingerprint": self._edge_fingerprint(),
                "targets": list(graph.targets),
                "classes": list(graph.classes),
                **_target_statistics(graph, self._nodes("train")),
                "split_seed": self._seed,
                "split_fingerprint": self._split_fingerprint(),
                "encoding": graph.encoding,
            }
        return self._spec

    def use_spec(self, spec: Spec) -> None:
        """Let a fitted model's spec govern the encoding, and `seed` and `directed` if unset."""
        if spec != self._spec:
            self._spec = spec
            self._seed = spec["split_seed"] if self._own_seed is None else self._own_seed
            self._directed = spec["directed"] if self._own_directed is None else self._own_directed
            self._forget()

    def precompute(self, steps: Sequence[Step]) -> Data:
        """Return the graph, without labels, with the results of `steps` attached."""
        if self._prepared is None or self._prepared[0] != tuple(steps):
            graph = self.graph
            data = Data(graph.x, graph.edge_index, edge_weight=graph.edge_weight)
            for step in steps:
                data.update(step.run(data, Cache()))
            self._prepared = (tuple(steps), data)
        return self._prepared[1]

    def _data(self) -> Data:
        module = None if self.trainer is None else self.trainer.lightning_module
        if (spec := getattr(module, "spec", None)) is not None:
            self.use_spec(spec)
        if (steps := getattr(module, "precompute_steps", None)) is not None:
            return self.precompute(steps())
        return self.precompute([KNNGraph()] if self.graph.edge_index is None else [])

    def prepare_data(self) -> None:
        # Fills the cache once per machine; `setup` then reads it on every rank.
        self._data()

    def setup(self, stage: str | None = None) -> None:
        self._data()

    def _nodes(self, part: str) -> Tensor:
        nodes: Tensor = getattr(self.split, part)
        require(
            len(nodes),
            f"The split has no {_PART_NAMES[part]} nodes ({int(self.graph.labelled.sum())} nodes "
            "are labelled). Label more nodes or choose another split.",
        )
        return nodes

    def _labels(self) -> Tensor:
        y = self.graph.y
        if self.graph.target_kind == "regression":
            y = (y - y.new_tensor(self.spec["target_mean"])) / y.new_tensor(self.spec["target_std"])
        return y if self.graph.has_classes else y.float()

    def _share(self, nodes: Tensor) -> Tensor:
        """This rank's nodes: strided and unpadded, so that each is scored exactly once."""
        if self.trainer is None:
            return nodes
        return nodes[self.trainer.global_rank :: self.trainer.world_size]

    def train_dataloader(self) -> WholeGraph:
        return WholeGraph(self._data(), self._nodes("train"), self._labels())

    def val_dataloader(self) -> WholeGraph:
        return WholeGraph(self._data(), self._share(self._nodes("val")), self._labels())

    def test_dataloader(self) -> WholeGraph:
        return WholeGraph(self._data(), self._share(self._nodes("test")), self._labels())

    def predict_dataloader(self) -> WholeGraph:
        data = self._data()
        return WholeGraph(data, self._share(torch.arange(len(data.x))), None)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        # `to` works in place. All loaders share the graph, so it moves once and is held once.
        if self._prepared is not None and batch.x.device != device:
            with torch.inference_mode(False):  # a later fit may use the same tensors
                batch.update(self._prepared[1].to(device)).to(device)
        return copy(batch)


def _check_fit(graph: NodeGraph, spec: Spec) -> None:
    require(
        graph.x.size(1) == spec["num_features"],
        f"The model was fitted on {spec['num_features']} features; "
        f"this data has {graph.x.size(1)}.",
    )
    outputs = len(graph.classes if graph.has_classes else graph.targets)
    require(
        (graph.target_kind, outputs) == (spec["target_kind"], spec["num_outputs"]),
        f"The model predicts a {spec['target_kind']} target of width {spec['num_outputs']}; "
        f"this data has a {graph.target_kind} target of width {outputs}.",
    )
    require(
        (graph.edge_index is not None) == spec["has_edges"],
        "The model was fitted with edges, so this data needs them too."
        if spec["has_edges"]
        else "The model was fitted without edges, so it cannot use these. Fit it again with them.",
    )


def _target_statistics(graph: NodeGraph, train: Tensor) -> dict[str, list[Any]]:
    """Summarise the training labels, and no others."""
    y = graph.y[train]
    if graph.has_classes:
        return {"class_counts": y.bincount(minlength=len(graph.classes)).tolist()}
    if graph.target_kind == "multilabel":
        return {"class_counts": torch.stack([(y == 0).sum(0), (y == 1).sum(0)], dim=1).tolist()}
    mean = y.nanmean(0).nan_to_num()
    std = (y - mean).square().nanmean(0).sqrt()
    return {"target_mean": mean.tolist(), "target_std": std.where(std > 0, 1.0).tolist()}
