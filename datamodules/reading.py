"""The half of a datamodule that reads, cleans, splits and describes its data."""

import copy
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, cast, get_args

import pyarrow as pa
from pytorch_lightning import LightningDataModule
from torch import Tensor

from datamodules import edges, privacy
from datamodules.describe import (
    check_fit,
    check_options,
    describe,
    fingerprint_edges,
    fingerprint_split,
    target_statistics,
)
from datamodules.errors import require
from datamodules.files.tables.files import check_encoding
from datamodules.fitted import unlike
from datamodules.fitted.known_rows import KnownRows
from datamodules.fitted.records import Record, Rows, from_spec
from datamodules.graph import GraphData, LinkGraph, NodeGraph, Split
from datamodules.headline import with_metric
from datamodules.spec import Level, Spec
from datamodules.splitting import links
from datamodules.splitting.splits import Dealt, deal, encoding_of, names_a_file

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
        require(
            isinstance(split, Integral | str | Path | None),
            f"split must be a number, a rule or a file, not a {type(split).__name__}.",
        )
        check_encoding(text_encoding)
        self._task, self._metric = task, metric
        self._text_encoding, self.allow_drift = text_encoding, allow_drift
        self._split_option = str(split) if isinstance(split, Path) else split
        self._directed, self._attack = bool(directed), attack
        self._own_seed, self._own_directed = seed, directed
        self._seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        self._spec: Spec | None = None
        self._inherited: Spec | None = None
        self._predicting = self._predicting_links = self._fitting = self._resuming = False
        self._known: list[Record] = []  # of the fits that made the model's weights, latest first
        self._edges_inherited = False  # whether new nodes were named, and the fit's edges kept
        self._forget()

    @classmethod
    def load_from_checkpoint(cls, *arguments: Any, trust: bool = False, **options: Any) -> Any:
        """As Lightning's. Unless `trust` is set, no class that the checkpoint names is imported."""
        guarded: dict[str, Any] = {} if trust else {"_instantiator": None}
        options = {"weights_only": True, **options, **guarded}
        return super().load_from_checkpoint(*arguments, **options)

    def _forget(self) -> None:
        self._graph: GraphData | None = None
        self._split: Split | None = None
        self._dealt: Dealt | None = None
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
            if self._spec is not None:
                graph = unlike.as_fitted(graph, self._spec)
            if graph.edge_index is not None and any(self._attack):
                index, graph = graph.edge_index, copy.copy(graph)
                graph.edge_index, graph.edge_weight = edges.attack(
                    index, graph.edge_weight, len(graph.x), *self._attack, self._seed
                )
            if self._for_links:
                graph = self._hold_out(graph)
            if self._spec is not None:
                check_fit(graph, self._spec)
            if not self._resuming:  # which has its own check, and allows nothing
                self._object(self._objections(graph))
            self._graph = graph
        return self._graph

    def _objections(self, served: GraphData) -> list[str]:
        """Say what a fitted model cannot serve in this data."""
        graph, spec, own = self._cleaned(), self._spec, self._own_fit
        if spec is None or own is None:
            return graph.drift
        if self.trainer is not None and not self._known:  # the model was built, but not fitted
            return graph.drift
        same_edges = self._edge_fingerprint(served) == own["edges"]
        found = unlike.objections(Rows(graph), spec, own, same_edges, self._edges_inherited)
        return [*graph.drift, *found]

    def _object(self, objections: Sequence[str]) -> None:
        """Refuse, unless the user allows it, or the model is about to learn from this data."""
        if text := " ".join(objections):
            allowed = self.allow_drift or self._fitting or self._spec is None
            require(allowed, f"{text} --allow_drift true goes on regardless.")
            log.warning("%s", text)

    def _cleaned(self) -> GraphData:
        if (shared := self._shared).graph is None:
            with privacy.like(self):
                graph = self.read(self._spec or self._inherited)
            pa.default_memory_pool().release_unused()  # the tables, before cleaning needs room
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
        if self._predicting_links and self._edges_read != (self._own_fit or {})["edges"]:
            log.info("This is not the fitted graph, so all its edges are used.")
            split = "100/0/0"
        elif self._predicting_links and file is not None and not file.is_file():
            log.info("There is no split file %s, so all edges are used.", file)
            split = "100/0/0"
        encoding = None if file is None else encoding_of(file, self._text_encoding)
        hold_out = partial(links.hold_out, graph, split, self._seed, text_encoding=encoding)
        if self._predicting_links and split == "100/0/0":
            return hold_out()
        return self._known_rows.links(hold_out, Rows(graph))

    @property
    def split(self) -> Split:
        """Each part's labelled nodes, graphs of a collection, or rows of a link task's `pairs`."""
        if self._split is None:
            if isinstance(graph := self.graph, LinkGraph):
                self._split = graph.splits[0]
            else:
                self._split = self._choose_split(graph)
        return self._split

    def _choose_split(self, graph: GraphData) -> Split:
        split, encoding = self._split_option, self._text_encoding
        deal_by = partial(deal, split=split, seed=self._seed, encoding=encoding)
        self._dealt = dealt = self._known_rows.split(graph, deal_by)
        graph.notes = list(dict.fromkeys([*graph.notes, *dealt.notes]))
        if dealt.overruled:
            log.warning("%s", " ".join(dealt.notes))
        return dealt.split

    @property
    def _own_fit(self) -> Record | None:
        """The record of the fit that the spec stands for. A new fit has none yet."""
        if self._spec is None:
            return None
        return self._known[0] if self._known and self._inherited is None else from_spec(self._spec)

    @property
    def _known_rows(self) -> KnownRows:
        own = self._own_fit if self._inherited is None else None
        targets = () if self._inherited is None or self.allow_drift else self._inherited["targets"]
        return KnownRows(self._known, own, self._resuming or self._predicting_links, targets)

    def _recall(self, known: Sequence[Record]) -> None:
        """Take the records of the fits that made the model's weights."""
        before, now = ([(r["split"], r["edges"]) for r in each] for each in (self._known, known))
        self._known = list(known)
        if before != now:
            shared = self._shared
            self._forget()
            self._shared = shared

    def _remember(self, module: object) -> list[Record]:
        """Add the record of a fit of `module` on this data, and return all the records."""
        _ = self.spec
        graph, earlier = self.graph, self._known
        if earlier and self._inherited is None and not self._changes(module):
            if "digest" in earlier[0]:
                return earlier
            earlier = earlier[1:]
        record = Rows(graph).record(self.split, self._edge_fingerprint(graph))
        record["profile"] = unlike.profile(Rows(self._cleaned()), module)
        self._known, self._inherited = [record, *(r for r in earlier if "by_id" in r)], None
        return self._known

    def _had_easy_negatives(self) -> bool:
        """Whether the fit held out these very links, but had negatives within a side too."""
        graph, own = self.graph, self._own_fit
        if own is None or "digest" in own or names_a_file(self._split_option):
            return False
        if not isinstance(graph, LinkGraph) or graph.sides is None:
            return False
        unsided = replace(cast(NodeGraph, self._cleaned()), sides=0 * graph.sides)
        before = links.hold_out(unsided, self._split_option, self._seed)
        then = fingerprint_split(before, before.splits[0])
        return own["split"] == then != fingerprint_split(graph, self.split)

    def _changes(self, module: object = None) -> list[str]:
        """Name what differs from the data that the model was fitted on."""
        if self._had_easy_negatives():
            return []
        own = self._own_fit or from_spec(self.spec)
        return Rows(self.graph).changes(own, self.split, self._edge_fingerprint(self.graph))

    def matches_spec(self) -> bool:
        """Whether this is the data that the model was fitted on, with the same split."""
        return not self._changes()

    def _edge_fingerprint(self, graph: GraphData) -> str:
        return self._edges_read or fingerprint_edges(graph)

    @property
    def spec(self) -> Spec:
        """The description that a method is built from; see `Spec`."""
        if self._spec is None:
            with ThreadPoolExecutor(1) as beside:
                of_edges = beside.submit(self._edge_fingerprint, self.graph)
                self._items("train")
                spec = {
                    **describe(self.graph),
                    **target_statistics(self.graph, self.split),
                    "directed": self._directed,
                    "split_seed": self._seed,
                    "split_fingerprint": fingerprint_split(self.graph, self.split),
                    "edge_fingerprint": of_edges.result(),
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
            self._spec, self._inherited, self._known = spec, None, []
            self._seed = spec["split_seed"] if self._own_seed is None else self._own_seed
            self._directed = spec["directed"] if self._own_directed is None else self._own_directed
            self._forget()

    def _keep_encoding(self, spec: Spec) -> None:
        """Encode the features as a fitted model's were, but read the target afresh."""
        self._inherited, self._spec = spec | {"new_target": True}, None
        self._forget()

    def _enter(self, stage: str | None) -> None:
        self._predicting, self._fitting = stage == "predict", stage == "fit"
        if self._for_links and self._spec and self._predicting != self._predicting_links:
            self._predicting_links = self._predicting
            self._forget()

    def _require_kept(self, part: str) -> None:
        require(
            self._dealt is None or part not in self._dealt.emptied,
            f"No {_PART_NAMES[part]} {self.graph.item_name} are left, as duplicates stay in one "
            "part, and so do those that the model has met before. Add some that are new to it.",
        )

    def _items(self, part: str) -> Tensor:
        items, name = getattr(self.split, part), self.graph.item_name
        self._require_kept(part)
        require(
            len(items),
            f"The split has no {_PART_NAMES[part]} {name} ({int(self.graph.labelled.sum())} {name} "
            f"are labelled). Label more {name} or choose another split.",
        )
        return items
