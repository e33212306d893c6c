"""The half of a datamodule that reads, cleans, splits and describes its data."""

import copy
import logging
import os
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from pytorch_lightning import LightningDataModule
from torch import Tensor

from datamodules import edges, links, privacy
from datamodules.describe import (
    check_fit,
    check_options,
    describe,
    fingerprint_edges,
    fingerprint_split,
    target_statistics,
)
from datamodules.errors import require
from datamodules.graph import GraphData, LinkGraph, NodeGraph, Split
from datamodules.headline import with_metric
from datamodules.spec import Level, Spec
from datamodules.splits import choose_split, names_a_file
from datamodules.table.files import check_encoding

log = logging.getLogger(__name__)

_PART_NAMES = {"train": "training", "val": "validation", "test": "test"}


@dataclass
class Shared:
    """What does not depend on the split.

    Attributes:
        graph: As read and cleaned, before any edge is attacked or held out.
        prepared: The latest steps that were run on it, and their results.
    """

    graph: GraphData | None = None
    links: bool = False
    prepared: tuple[tuple[Any, ...], Any] | None = None


class Source(LightningDataModule, ABC):
    """Holds the graph, its split and its spec. `GraphDataModule` documents the options."""

    def __init__(
        self,
        task: Level | None,
        split: int | str | None,
        metric: str | None,
        directed: bool | None,
        seed: int | None,
        attack: tuple[float, float],
        text_encoding: str | None,
        allow_drift: bool,
    ) -> None:
        super().__init__()
        require(
            task in (None, *get_args(Level)), f"task must be node, link or graph, not {task!r}."
        )
        require(seed is None or 0 <= seed < 2**32, f"seed must lie in [0, 2³²), not {seed}.")
        for name, p in zip(("delete_edges", "add_edges"), attack, strict=True):
            require(0 <= p <= 1, f"{name} is a probability and must lie in [0, 1], not {p}.")
            require(not (p and directed), f"{name} works on undirected graphs only.")
        check_encoding(text_encoding)
        self._task, self._metric = task, metric
        self._text_encoding, self.allow_drift = text_encoding, allow_drift
        self._split_option = str(split) if isinstance(split, Path) else split
        self._directed, self._attack = bool(directed), attack
        self._own_seed, self._own_directed = seed, directed
        self._seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        self._spec: Spec | None = None
        self._inherited: Spec | None = None
        self._predicting = self._predicting_links = False
        self._forget()

    @classmethod
    def load_from_checkpoint(cls, *arguments: Any, trust: bool = False, **options: Any) -> Any:  # type: ignore[override]
        """As Lightning's. Unless `trust` is set, no class that the checkpoint names is imported."""
        guarded = {} if trust else {"_instantiator": None}
        return super().load_from_checkpoint(
            *arguments, **{"weights_only": True} | options | guarded
        )

    def _forget(self) -> None:
        self._graph: GraphData | None = None
        self._split: Split | None = None
        self._edges_read: str | None = None
        self._shared = Shared()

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
            graph = self._cleaned()
            if graph.edge_index is not None and any(self._attack):
                index, graph = graph.edge_index, copy.copy(graph)
                graph.edge_index, graph.edge_weight = edges.attack(
                    index, graph.edge_weight, len(graph.x), *self._attack, self._seed
                )
            if self._for_links:
                graph = self._hold_out(graph)
            if self._spec is not None:
                check_fit(graph, self._spec)
                drift = " ".join(self._cleaned().drift)
                require(self.allow_drift or not drift, f"{drift} --allow_drift true goes on.")
            self._graph = graph
        return self._graph

    def _cleaned(self) -> GraphData:
        if (shared := self._shared).graph is None:
            with privacy.like(self):
                graph = self.read(self._spec or self._inherited)
            task = "link" if self._for_links else self._task
            check_options(graph, task, self._directed, any(self._attack))
            if graph.edge_index is not None:
                with ThreadPoolExecutor(1) as beside:
                    if not (self._predicting or self._for_links):  # the split needs it next
                        beside.submit(lambda: graph._id_order)
                    edges.clean_graph(graph, self._directed)
            shared.graph, shared.links = graph, self._for_links
        elif shared.links:  # reading may be what showed it
            self._task = "link"
        return shared.graph

    def _share(self, shared: Shared) -> None:
        """Read and precompute once for all datamodules that differ only in split and seed."""
        if self._reads_alike:
            self._shared = shared

    @property
    def _reads_alike(self) -> bool:
        """Whether `read` gives the same for any split and seed, and leaves no other trace."""
        return False

    @property
    def _for_links(self) -> bool:
        return (self._task or (self._spec or {}).get("level")) == "link"

    def _hold_out(self, graph: GraphData) -> LinkGraph:
        assert isinstance(graph, NodeGraph) and graph.edge_index is not None
        self._edges_read = links.fingerprint_pairs(graph.ids, graph.edge_index.T)
        split, file = self._split_option, self.input_files().get("split")
        # Predictions on the fitted graph repeat its scores. Another graph has nothing to hide.
        if self._predicting_links and self._edges_read != self.spec["edge_fingerprint"]:
            log.info("This is not the fitted graph, so all its edges are used.")
            split = "100/0/0"
        elif self._predicting_links and file is not None and not file.is_file():
            log.warning("There is no split file %s, so all edges are used.", file)
            split = "100/0/0"
        return links.hold_out(graph, split, self._seed)

    @property
    def split(self) -> Split:
        """Each part's labelled nodes, graphs of a collection, or rows of a link task's `pairs`."""
        if self._split is None:
            if isinstance(graph := self.graph, LinkGraph):
                self._split = graph.splits[0]
            else:
                self._split = self._choose_split(graph)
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

    def _choose_split(self, graph: GraphData) -> Split:
        return choose_split(graph, self._split_option, self._seed)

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
            spec = {
                **describe(self.graph),
                **target_statistics(self.graph, self.split),
                "directed": self._directed,
                "edge_fingerprint": self._edge_fingerprint(),
                "split_seed": self._seed,
                "split_fingerprint": fingerprint_split(self.graph, self.split),
            }
            self._spec = with_metric(spec, self._metric)
        return self._spec

    def use_spec(self, spec: Spec) -> None:
        """Let a fitted model's spec govern the encoding, and `seed` and `directed` if unset."""
        require(
            "few_shot" not in spec,
            "This model has no head. For this data, use from_pretrained(data.spec, path).",
        )
        spec = with_metric(spec, self._metric)
        if spec != self._spec:
            self._spec = spec
            self._seed = spec["split_seed"] if self._own_seed is None else self._own_seed
            self._directed = spec["directed"] if self._own_directed is None else self._own_directed
            self._forget()

    def _keep_encoding(self, spec: Spec) -> None:
        """Encode the features as a fitted model's were, but read the target afresh."""
        self._inherited, self._spec = spec | {"new_target": True}, None
        self._forget()

    def _enter(self, stage: str | None) -> None:
        self._predicting = stage == "predict"
        if self._for_links and self._spec and self._predicting != self._predicting_links:
            self._predicting_links = self._predicting
            self._forget()

    def _items(self, part: str) -> Tensor:
        items, name = getattr(self.split, part), self.graph.item_name
        require(
            len(items),
            f"The split has no {_PART_NAMES[part]} {name} ({int(self.graph.labelled.sum())} {name} "
            f"are labelled). Label more {name} or choose another split.",
        )
        return items
