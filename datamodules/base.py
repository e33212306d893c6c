"""The datamodule that every source extends."""

import json
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any, Literal, Self, cast

import pyarrow as pa
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor
from torch_geometric.data import Data

import datamodules.privacy as privacy
from datamodules.atomic import atomic_path
from datamodules.cache import fingerprint, read_only
from datamodules.carried import fingerprinted
from datamodules.compat import NO_INSTANTIATOR
from datamodules.data_options import DataOptions
from datamodules.describe import at_training, check_fit, check_options, describe, fingerprint_edges
from datamodules.edges import attacked, clean_graph
from datamodules.errors import require
from datamodules.events import EventTable
from datamodules.files.tables import Frame
from datamodules.fitted import unlike
from datamodules.fitted.known_rows import KnownRows
from datamodules.fitted.records import FitHistory, Record, Rows, from_spec
from datamodules.graph import GraphCollection, GraphData, LinkGraph, NodeGraph, Split
from datamodules.options import Configurable, options_of
from datamodules.precompute.knn import KNNGraph
from datamodules.precompute.step import Step
from datamodules.serving.loaders import (
    Batches,
    ChunkedBatches,
    Condensed,
    GraphCollator,
    Rank,
    Redrawn,
    suits_chunks,
)
from datamodules.serving.server import Server, attach
from datamodules.serving.snapshots import SnapshotServer
from datamodules.serving.subgraphs import Sharding
from datamodules.spec import Spec
from datamodules.splitting.rule import SplitRule, as_choice

log = logging.getLogger(__name__)

Part = Literal["train", "val", "test", "predict"]
_PART_NAMES = {"train": "training", "val": "validation", "test": "test"}
_PER_RUN = ("split", "seed", "batch_size", "metric")
_IN_EFFECT = ("directed", "allow_drift", "name")  # attributes that are named after their options


@dataclass
class _Reading:
    """What does not depend on the split: the cleaned graph, and the latest steps' results on it."""

    graph: GraphData | None = None
    attached: tuple[tuple[Step, ...], Data] | None = None


class GraphDataModule(Configurable, LightningDataModule, ABC):
    """Splits a source's data, runs a method's precompute steps on it, and serves it.

    A source implements `read`. From the LightningModule being run, the datamodule takes `spec` and
    `fit_records`, so that new data is encoded and split as the fitted data was, and also
    `precompute_steps()` and `default_batch_size`. With `condense(batches, training)`, each part of
    the split is served as the one batch that this makes of it, once. All are optional.

    Attributes:
        options: The options as they were given.
        split_seed: The seed in effect.
        directed: Whether edges are kept in one direction.
        sharding: How a single graph is cut into subgraphs, or None if it is served whole.
        history: What the fits behind the model's weights remember of their data.
        reads_alike: A source sets this if `read` gives the same for every split and seed, and
            leaves no other trace. A comparison then reads it only once.
    """

    options: DataOptions
    reads_alike = False
    _reading: _Reading

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__()
        self.options = given = self.parse_options(*args, **options)
        run_seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
        self.split_seed: int = run_seed if given.seed is None else given.seed
        self.directed, self.allow_drift = bool(given.directed), given.allow_drift
        whole = given.num_parts is None and given.num_neighbors is None
        self.sharding = None if whole else Sharding(given.num_parts, given.num_neighbors)
        self.history = FitHistory()
        self._split_choice = as_choice(given.split)
        self._stage: str | None = None
        self._forget()

    def __str__(self) -> str:
        # Lightning's would read the data once for each of the four loaders.
        return type(self).__name__

    def __repr__(self) -> str:
        given = [f"{key}={_shown(value)}" for key, value in super().given_arguments.items()]
        return f"{self}({', '.join(given)})"

    def __setattr__(self, name: str, value: Any) -> None:
        # A user's own source may well keep a `seed` or a `batch_size` of its own.
        if type(self).__module__.startswith("datamodules.") and name not in _IN_EFFECT:
            fixed = name in self.options_class.declared
            require(not fixed, f"{name} is fixed once {self} is built. Use replace({name}=...).")
        super().__setattr__(name, value)

    @classmethod
    def load_from_checkpoint(cls, *arguments: Any, trust: bool = False, **options: Any) -> Any:
        """As Lightning's. Unless `trust` is set, no class that the checkpoint names is imported."""
        options = {"weights_only": True, **options, **({} if trust else NO_INSTANTIATOR)}
        return super().load_from_checkpoint(*arguments, **options)

    @abstractmethod
    def read(self, spec: Spec | None) -> GraphData:
        """Return a `NodeGraph` or a `GraphCollection`, encoded as a fitted `spec` says if given."""

    @property
    def redraws(self) -> bool:
        """Whether each training epoch gets a new graph from `redraw`."""
        return False

    def redraw(self) -> GraphData:
        """Return another draw of a random source, with the same items in the same order."""
        return self.read(self.spec)

    # The arguments, and the files that they name

    @property
    def given_arguments(self) -> dict[str, Any]:
        """What the constructor was given, by name: options as checked, DataFrames as copied."""
        given, tables = super().given_arguments, self.tables
        for key in given.keys() - signature(type(self).__init__).parameters:
            copied = not isinstance(tables.get(key), Path | None)
            given[key] = tables[key] if copied else getattr(self.options, key, given[key])
        return given

    def replace(self, **changes: Any) -> Self:
        """Return a fresh datamodule with the same arguments, but for `changes`.

        Unless one of them is `seed`, it takes the seed that `seed_everything` has set by now.
        """
        return type(self)(**self.given_arguments | changes)

    @property
    def tables(self) -> dict[str, Any]:
        """The arguments that give tables, each as a path or as the copy of what is in memory."""
        return {} if (table := self.split_rule.table) is None else {"split": table}

    def input_files(self) -> dict[str, Path]:
        """Return the arguments that name a file or a folder, as absolute paths."""
        return {key: at.absolute() for key, at in self.tables.items() if isinstance(at, Path)}

    def input_paths(self) -> list[Path]:
        """Return every file and folder of the user's that is read."""
        return list(self.input_files().values())

    def privacy_mask(self, *others: Path) -> int:
        """Return the umask that shuts out whoever cannot read the inputs and the `others`."""
        return privacy.mask_of([*self.input_paths(), *others])

    def portable_arguments(self) -> dict[str, Any]:
        """Return the changes to the arguments that let a config work from any folder."""
        known = options_of(type(self))
        return {key: str(path) for key, path in self.input_files().items() if key in known}

    def store_inputs(self, folder: Path) -> dict[str, Any]:
        """Write the inputs that are in memory into `folder`. Return the arguments to name them."""
        return {
            key: self.store_table(table, folder / key)
            for key, table in self.tables.items()
            if key in self.given_arguments and isinstance(table, Frame | dict)
        }

    def store_table(self, table: Frame | Mapping[str, Any], path: Path) -> str:
        """Write a DataFrame's copy as `PATH.parquet`, or several into a folder. Return which."""
        if isinstance(table, Frame):
            path = path.with_suffix(".parquet")
            with atomic_path(path, mask=self.privacy_mask()) as scratch:
                table.save(scratch)
        else:
            for name, frame in table.items():
                self.store_table(frame, path / name)
        return str(path.absolute())

    def share_reading(self, shelf: dict[Any, Any]) -> None:
        """Read and precompute once for all who share `shelf` and differ only in split and seed."""
        if self.reads_alike:
            given = {k: v for k, v in self.given_arguments.items() if k not in _PER_RUN}
            given |= {"split": self._split_choice} if self.split_rule.by_time else {}
            # The shelf keeps the arguments, so that no other object can take their ids.
            key = json.dumps(given, sort_keys=True, default=_identify)
            self._reading = shelf.setdefault((type(self), key), (_Reading(), given))[0]

    # The graph, its split and its spec, each made on first use

    def _forget(self) -> None:
        self._reading = _Reading()
        self._graph: GraphData | None = None
        self._split: Split | None = None
        self._trained_on: Tensor | None = None
        self._emptied: Sequence[str] = ()
        self._server: Server | None = None
        self._earlier: dict[str, SnapshotServer] = {}

    @property
    def for_links(self) -> bool:
        """Whether links are predicted: by `task`, by a fitted model, or for lack of labels."""
        spec, graph = self.history.spec, self._reading.graph
        asked = self.options.task or (spec and spec["level"])
        return asked == "link" or (isinstance(graph, NodeGraph) and graph.links_only)

    @property
    def cleaned_graph(self) -> GraphData:
        """The graph as read, with its edges cleaned, before any is attacked or held out."""
        if self._reading.graph is None:
            with privacy.like(self):
                graph = self.read(self.history.spec or self.history.tuned_from)
            pa.default_memory_pool().release_unused()  # the tables, before cleaning needs room
            links = self.for_links or (isinstance(graph, NodeGraph) and graph.links_only)
            task = "link" if links else self.options.task
            check_options(graph, task, self.directed, self.options.attacks)
            if graph.edge_index is not None:
                with ThreadPoolExecutor(1) as beside:
                    if not self.predicting:  # the split needs it next
                        beside.submit(lambda: graph.id_order)
                    clean_graph(graph, self.directed and not links)
            self._reading.graph = graph
        return self._reading.graph

    @property
    def graph(self) -> GraphData:
        """The graph or the collection as it is served."""
        if self._graph is None:
            graph = cleaned = self.cleaned_graph
            history, options = self.history, self.options
            if history.spec is not None:
                graph = unlike.as_fitted(graph, history.spec)
            if options.attacks:
                graph = attacked(graph, options.delete_edges, options.add_edges, self.split_seed)
            known = KnownRows(history, self.allow_drift, self.predicting)
            if isinstance(graph, EventTable):
                graph = known.cut(graph, self.split_rule, self.directed)
            elif self.for_links:
                assert isinstance(graph, NodeGraph)
                graph = known.hold_out(whole := graph, self.split_rule)
                # Only now, or features from the edges would give the held-out ones away.
                graph.x = whole.features_with(graph.edge_index)
            if history.spec is not None:
                check_fit(graph, history.spec)
            if not history.resuming:  # which has its own check, and allows nothing
                fitted = self.trainer is None or history.records  # and not merely built
                objections = unlike.objections(history, cleaned, graph) if fitted else []
                self.refuse_drift(" ".join([*cleaned.drift, *objections]))
            self._graph = graph
        return self._graph

    @property
    def split_rule(self) -> SplitRule:
        """The `split` option, with the seed in effect."""
        return SplitRule(self._split_choice, self.split_seed, self.options.text_encoding)

    @property
    def split(self) -> Split:
        """Each part's labelled nodes, graphs of a collection, or rows of a link task's `pairs`."""
        if self._split is None:
            links = isinstance(graph := self.graph, LinkGraph)
            self._split = graph.splits[0] if links else self.choose_split(graph)
        return self._split

    def choose_split(self, graph: GraphData) -> Split:
        """Split a graph. `read` may call this, if it must know the training items to encode."""
        dealt = KnownRows(self.history, self.allow_drift).deal(graph, self.split_rule)
        graph.notes, self._emptied = [*dict.fromkeys([*graph.notes, *dealt.notes])], dealt.emptied
        if dealt.overruled:
            log.warning("%s", " ".join(dealt.notes))
        return dealt.split

    def _items(self, part: str, may_be_empty: bool = False) -> Tensor:
        items, name = getattr(self.split, part), self.graph.item_name
        require(
            part not in self._emptied,
            f"No {_PART_NAMES[part]} {name} are left, as duplicates stay in one part, and so do "
            "those that the model has met before. Add some that are new to it.",
        )
        require(
            may_be_empty or len(items),
            f"The split has no {_PART_NAMES[part]} {name} ({int(self.graph.labelled.sum())} {name} "
            f"are labelled). Label more {name} or choose another split.",
        )
        return items

    @property
    def spec(self) -> Spec:
        """The description that a method is built from."""
        if self.history.spec is None:
            with ThreadPoolExecutor(1) as beside:
                edges = beside.submit(fingerprint_edges, self.graph)
                self._items("train")
                spec = describe(self.graph, self.split) | {"edge_fingerprint": edges.result()}
            spec |= {"directed": self.directed, "split_seed": self.split_seed}
            if "table_columns" in (tuned := dict(self.history.tuned_from or {})):
                spec["table_columns"] = tuned["table_columns"]  # the encoder has their width
            self.history.spec = self._with_metric(cast(Spec, spec))
        return self.history.spec

    def _with_metric(self, spec: Spec) -> Spec:
        return spec | {"metric": self.options.metric or spec["metric"]}

    def fingerprint_inputs(self) -> str:
        """Hash the features and the edges, with the settings of any attack on them."""
        graph, attack = self.cleaned_graph, (self.options.delete_edges, self.options.add_edges)
        held = [graph.edge_index, graph.edge_weight, graph.edge_attr]
        if isinstance(graph, GraphCollection) and graph.graph_attr is not None:
            held.append(graph.graph_attr)
        held += fingerprinted(graph.carried)
        rows = f"{graph.digest} {self.directed}" if isinstance(graph, EventTable) else ""
        return fingerprint(graph.features_with(graph.edge_index), *held, repr(attack) + rows)[:16]

    # A fitted model's say in how the data is read and split

    def use_spec(self, spec: Spec) -> None:
        """Let a fitted model's spec govern the encoding, and `seed` and `directed` if unset."""
        require(
            "few_shot" not in spec,
            "This model has no head. For this data, use from_pretrained(data.spec, path).",
        )
        history, options = self.history, self.options
        if (spec := self._with_metric(spec)) != history.spec:
            history.spec, history.tuned_from, history.records = spec, None, []
            self.split_seed = spec["split_seed"] if options.seed is None else options.seed
            self.directed = spec["directed"] if options.directed is None else options.directed
            self._forget()

    def use_encoding(self, spec: Spec) -> None:
        """Encode the features as a fitted model's were, but read the target afresh."""
        self.history.spec, self.history.tuned_from = None, spec | {"new_target": True}
        self._forget()

    def use_records(self, records: Sequence[Record]) -> None:
        """Keep what the model's weights have learned from out of validation and test."""
        reading, known = self._reading, self.history.records
        if [(r["split"], r["edges"]) for r in records] != [(r["split"], r["edges"]) for r in known]:
            self._forget()
        self._reading, self.history.records = reading, list(records)

    def record_fit(self, module: object) -> list[Record]:
        """Add the record of a fit of `module` on this data, and return all the records."""
        history, _ = self.history, self.spec
        earlier = history.records
        continued = earlier and history.tuned_from is None
        if continued and (history.resuming or not self.changes_since_fit()):
            if "digest" in earlier[0]:
                return earlier
            earlier = earlier[1:]  # the first release's, for which a full one now stands
        record = Rows(self.graph).record(self.split)
        record["profile"] = unlike.profile(self.cleaned_graph, module)
        history.records = [record, *(each for each in earlier if "by_id" in each)]
        history.tuned_from, self._trained_on = None, None
        return history.records

    def changes_since_fit(self, module: object = None) -> list[str]:
        """Name what differs from the data that the model was fitted on."""
        own = self.history.own or from_spec(self.spec)
        return Rows(self.graph).changes(own, self.split)

    @property
    def trained_on(self) -> Tensor:
        """Mask of the items that the model's latest fit trained on, as far as they can be told."""
        if self._trained_on is None:
            own = self.history.own or from_spec(self.spec)
            self._trained_on = Rows(self.graph).trained_in(own)
        return self._trained_on

    def refuse_drift(self, problem: str) -> None:
        """Refuse, unless the user allows drift or the model is about to learn from this data."""
        if problem:
            allowed = self.allow_drift or self._stage == "fit" or self.history.spec is None
            require(allowed, f"{problem} --allow_drift true goes on regardless.")
            log.warning("%s", problem)

    # Following the trainer

    def follow(self, trainer: Trainer | None) -> None:
        """Serve the data as the trainer's module and its stage need it."""
        self.trainer = trainer
        if (spec := getattr(self._module, "spec", None)) is not None:
            self.use_spec(spec)
            self.use_records(getattr(self._module, "fit_records", None) or self.history.records)
        if trainer is not None:
            self._enter(trainer.state.fn)

    def _enter(self, stage: str | None) -> None:
        was_predicting, self._stage = self.predicting, stage
        cut = self.for_links or self.split_rule.by_time
        if cut and self.history.spec and self.predicting != was_predicting:
            self._forget()  # other rows are held out

    @property
    def predicting(self) -> bool:
        """Whether the data is served for prediction, and so needs no labels."""
        return self._stage == "predict"

    @property
    def _module(self) -> object:
        return None if self.trainer is None else self.trainer.lightning_module

    @property
    def _rank(self) -> Rank:
        trainer = self.trainer
        return Rank() if trainer is None else Rank(trainer.global_rank, trainer.world_size)

    def _steps(self) -> tuple[Step, ...]:
        """Follow the trainer, and return its module's precompute steps."""
        self.follow(self.trainer)
        if (steps := getattr(self._module, "precompute_steps", None)) is not None:
            return tuple(steps())
        return (KNNGraph(),) if self.graph.edge_index is None else ()

    def prepare_data(self) -> None:
        # Fills the cache once per machine; `setup` then reads it on every rank.
        self._prepare(self._steps())

    def setup(self, stage: str | None = None) -> None:
        self._enter(stage)
        if self.predicting and self.trainer is None:
            _ = self.graph  # which steps to run is not known yet
        else:
            self._prepare(self._steps())

    # Precomputing and serving

    def _prepare(self, steps: tuple[Step, ...]) -> None:
        if not self._in_chunks(steps):
            self.precompute(steps)

    def _in_chunks(self, steps: tuple[Step, ...]) -> bool:
        """Whether the steps are left to the prediction loader. Results at hand are used instead."""
        at_hand = self._server is not None and self._server.steps == steps
        return self.predicting and not at_hand and suits_chunks(self.graph, steps)

    def precompute(self, steps: Sequence[Step]) -> Data:
        """Return the graph, without labels, with the results of `steps` attached."""
        return self._server_for(tuple(steps)).data

    @property
    def training_graph(self) -> GraphData:
        """`graph`, without what came after the training nodes under a split by time."""
        return at_training(self.graph)

    def training_data(self, steps: Sequence[Step]) -> Data:
        """`precompute` for the `training_graph`."""
        return self._server_of("train", tuple(steps)).data

    def _server_of(self, part: str, steps: tuple[Step, ...]) -> Server | SnapshotServer:
        if (snapshot := getattr(self.graph, "snapshots", {}).get(part)) is None:
            return self._server_for(steps)
        require(self.sharding is None, "A split by time needs the whole graph, and no subgraphs.")
        if part not in self._earlier or self._earlier[part].steps != steps:
            with privacy.like(self):
                self._earlier[part] = SnapshotServer(snapshot, steps, self.split_seed)
        return self._earlier[part]

    def _server_for(self, steps: tuple[Step, ...]) -> Server:
        if self._server is None or self._server.steps != steps:
            graph, sharding = self.graph, self.sharding
            reading = self._reading if graph is self._reading.graph else _Reading()
            self.refuse_drift(unlike.about_nearest_rows(self.history, graph, steps))
            with privacy.like(self):
                if reading.attached is None or reading.attached[0] != steps:
                    reading.attached = steps, attach(graph, steps)
                data, cutter = reading.attached[1], None
                if sharding is not None:
                    sharding.check(graph, self._module)
                    cutter = sharding.cutter(data, steps, graph.carried)
            self._server = Server(graph, steps, data, cutter, self.split_seed)
        return self._server

    def prepare_fit(self, steps: Sequence[Step], validating: bool) -> None:
        """Refuse a split that a fit cannot use, and run the steps."""
        validated, _ = (self._items(part, may_be_empty=True) for part in ("val", "test"))
        require(
            len(validated) or not validating,
            f"The split has no validation {self.graph.item_name} to select the best epoch on. "
            "Give --data.split a share for them, as in 60/20/20.",
        )
        self.precompute(steps)

    def batch_size_for(self, module: object) -> int | None:
        """Return the items per step under `module`, or None for all at once."""
        given = self.options.batch_size
        if self.sharding is not None:
            self.sharding.check(self.graph, module)
            return given or self.sharding.default_batch_size
        if not hasattr(module, "default_batch_size"):
            return given
        whole = module.default_batch_size is None and not self.spec["collection"]
        require(
            given is None or not whole or self.for_links,
            f"batch_size does not apply: {type(module).__name__} trains a single graph whole. "
            "For subgraphs, give --data.num_neighbors or --data.num_parts too.",
        )
        return given or module.default_batch_size

    def dataloader(self, part: Part, steps: Sequence[Step] | None = None) -> Batches:
        """Return a part's batches, with the results of `steps`, or else of the running module's."""
        loader = self._loader(part, self._steps() if steps is None else tuple(steps))
        loader.origin = self, part
        return loader

    def _loader(self, part: Part, steps: tuple[Step, ...]) -> Batches:
        graph, rank = self.graph, self._rank
        size = self.batch_size_for(self._module)
        if part != "predict":
            items, y, training = self._items(part), self._labels(), part == "train"
            hiding = getattr(self._module, "hides_links", True)
            loader = self._server_of(part, steps).loader(items, y, size, rank, training, hiding)
            if training and self.redraws:
                loader = Redrawn(
                    loader, lambda: self._drawn(steps).loader(items, y, size, rank, True)
                )
            loader.origin, condense = (self, part), getattr(self._module, "condense", None)
            return loader if condense is None else Condensed(partial(condense, loader, training))
        items = graph.predicted_items()
        if isinstance(graph, GraphCollection) and self._in_chunks(steps):
            return ChunkedBatches(rank.share(items), GraphCollator(graph, steps, None), size)
        return self._server_for(steps).loader(items, None, size, rank, training=False)

    def _drawn(self, steps: tuple[Step, ...]) -> Server:
        """Serve a new draw of the graph, under the first one's labels and split."""
        first, drawn = self.graph, self.redraw()
        require(
            not (self.for_links or self.options.attacks),
            "A random transform would draw the held-out or attacked edges again. Apply it once.",
        )
        of_graphs = isinstance(first, GraphCollection) and first.level == "graph"
        same_sizes = not isinstance(first, GraphCollection) or first.ptr.equal(drawn.ptr)  # type: ignore[attr-defined]
        require(
            len(drawn.y) == len(first.y) and (of_graphs or same_sizes),
            "The random transform changes the number of nodes, so their split cannot be kept.",
        )
        if drawn.edge_index is not None:
            clean_graph(drawn, self.directed)
        data, sharding = attach(drawn, steps, cached=False), self.sharding
        with read_only():
            cutter = sharding.cutter(data, steps, drawn.carried) if sharding else None
        return Server(drawn, steps, data, cutter, self.split_seed)

    def examples_dataloader(self, every_label: bool) -> Batches:
        """On every rank, the training items, or all labelled ones but a standard split's test."""
        items = self._items("train")
        if every_label:
            held_out = self.split.test if self.graph.splits else items[:0]
            items = self.graph.labelled.index_fill(0, held_out, False).nonzero()[:, 0]
            log.info("Predicting from %d labelled %s.", len(items), self.graph.item_name)
        server = self._server_of("predict" if every_label else "train", self._steps())
        size = self.batch_size_for(self._module)
        return server.loader(items, self._labels(), size, Rank(), training=False)

    def nodes_loader(self, nodes: Tensor) -> Batches:
        """On every rank, all of these nodes of a single graph, without their labels."""
        server, size = self._server_for(self._steps()), self.batch_size_for(self._module)
        return server.loader(nodes, None, size, Rank(), training=False)

    def _labels(self) -> Tensor:
        y = self.graph.y
        if self.graph.target_kind == "regression":
            y = (y - y.new_tensor(self.spec["target_mean"])) / y.new_tensor(self.spec["target_std"])
        return y if self.graph.has_classes else y.float()

    def train_dataloader(self) -> Batches:
        return self.dataloader("train")

    def val_dataloader(self) -> Batches:
        return self.dataloader("val")

    def test_dataloader(self) -> Batches:
        return self.dataloader("test")

    def predict_dataloader(self) -> Batches:
        return self.dataloader("predict")

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        # `to` works in place. All loaders share the graph, so it moves once and is held once.
        whole = self.sharding is None and not isinstance(self._graph, GraphCollection)
        # A snapshot, and an epoch that hides its rows, are graphs of their own.
        whole &= not (self._earlier or "hiding" in batch)
        if whole and self._server is not None and batch.x.device != device:
            with torch.inference_mode(False):  # a later fit may use the same tensors
                batch.update(self._server.data.to(device))
        return batch.to(device)


def _shown(value: object) -> str:
    plain = isinstance(value, str | float | int | Path | None)
    return repr(value) if plain else f"<{type(value).__name__}>"


def _identify(value: object) -> str | int:
    return os.fspath(value) if isinstance(value, os.PathLike) else id(value)
