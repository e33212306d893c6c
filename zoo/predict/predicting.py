"""Run one checkpoint or several on their data, and lay out the tables that were asked for."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from pytorch_lightning import Trainer
from torch import Tensor

from datamodules import GraphFiles
from datamodules.errors import UsageError, require
from datamodules.events import EventGraph
from datamodules.files.edges.edge_table import read_pairs
from datamodules.files.tables import as_input
from datamodules.files.tables.matching import positions
from datamodules.files.tables.table import text_cells
from datamodules.graph import LinkGraph
from datamodules.splitting.listed import encoding_of
from zoo import compat
from zoo.core.ranks import together
from zoo.predict import collecting, conformal, coverage, ensemble, outputs, suggestions
from zoo.predict.explaining import choosing
from zoo.predict.explaining.table import Explained, explain
from zoo.predict.extending import FittedGraph
from zoo.predict.options import PredictOptions
from zoo.records.tables import Column
from zoo.runs.building import Built, build
from zoo.runs.config import RunConfig
from zoo.runs.launching import launched
from zoo.runs.trainers import build_trainer
from zoo.tasks import links

log = logging.getLogger(__name__)


class Predictor:
    """Gives the `wanted` tables of a checkpoint or, for several, of their mean and its spread."""

    def __init__(
        self,
        configs: Sequence[RunConfig],
        wanted: Collection[str],
        options: PredictOptions,
        first: Built | None = None,
        new: GraphFiles | None = None,
    ) -> None:
        """`first` is the first config's model and data, if those have been built.

        The `new` nodes and edges are joined to each fitted graph, and `first` has them already.
        """
        self.configs, self.wanted, self.options, self.new = configs, wanted, options, new
        with ensemble.naming(configs[0].ckpt_path, len(configs) > 1):
            self._first = first or self._build(configs[0])
        self.model, self.data = self._first.model, self._first.data
        self.lists_links = self.model.task.links and not {"output", "explain"}.isdisjoint(wanted)
        self._check_options()

    def run(self, check_rows: Callable[[str, int], None] = lambda *_: None) -> bool:
        """Predict, and return whether this process holds the tables: of several, the first does.

        Once the data is read, `check_rows` is told the most rows that each table can have.
        """
        trainer = build_trainer(self.configs[0])
        require(
            trainer.strategy.launcher is None or compat.script_launcher(trainer),
            "Spawned or forked processes cannot hand their predictions back. "
            "Use --trainer.strategy ddp.",
        )
        with launched(trainer):
            with ensemble.naming(self.configs[0].ckpt_path, len(self.configs) > 1):
                self._errors = coverage.validation_errors(self._first, self.options.coverage)
                with together():
                    self._read()
                    for name in self.wanted:
                        check_rows(name, self._most_rows(name))
            self._collect(trainer)
            self._errors = coverage.errors_in_effect(self._first, self._errors)
            # One at a time, so that only two copies of the data are held.
            self._others = [self._other_member(config) for config in self.configs[1:]]
        self._device = trainer.strategy.root_device
        return trainer.is_global_zero

    def table(self, name: str) -> list[Column]:
        """After `run`, return one of the `wanted` tables."""
        if name == "explain":
            return self.explained.columns
        columns = self._whole_table(name)
        if self._is_new is None or (name == "output" and self._pairs is not None):
            return columns
        kept = self._is_new[columns[0].values]  # the id, or a link's source
        return [replace(column, values=column.values[kept]) for column in columns]

    def embeddings(self) -> np.ndarray:
        """After `run`, return the table of embeddings as a bare array [R, H]."""
        values = self._ordered("embedding").numpy()
        return values if self._is_new is None else values[self._is_new]

    @cached_property
    def explained(self) -> Explained:
        """After `run`, the reasons for the chosen predictions."""
        model, asked = self.model.to(self._device), self._asked
        if model.task.links:
            listed = {column.name: column for column in self.table("output")}
            pairs = torch.from_numpy(np.stack([listed[e].values for e in ("source", "target")], 1))
            logits = torch.from_numpy(listed["score"].values)
            chosen = choosing.links(pairs, logits, asked, self._pairs is not None)
            items, values = pairs[chosen], torch.stack([-logits, logits], 1)[chosen].sigmoid()
            shown = (listed[name] for name in ("source", "target", "prediction"))
            predicted = [replace(one, values=one.values[chosen.numpy()]) for one in shown]
        else:
            every, among = self._tensors["prediction"], self._order
            among = among if self._is_new is None else among[self._is_new]
            items = choosing.telling(every, among, model.spec) if asked is None else asked
            values, ids = every[items], Column("id", items.numpy(), self._ids)
            for row in items[values.isnan().any(1)].tolist():
                raise UsageError(f"{self._ids[row]!r} could not be read, so it has no prediction.")
            predicted = outputs.predictions(ids, values, model.spec)
        return explain(model, self.data, items, values, predicted, self.options.top("explain_top"))

    def _build(self, config: RunConfig) -> Built:
        built = build(config)
        return built if self.new is None else FittedGraph(built).joined(self.new)

    def _whole_table(self, name: str) -> list[Column]:
        ids = Column("id", self._order.numpy(), self._ids)
        if name == "learned_graph":
            return outputs.learned_graph(self._ids, self._learned)
        if name == "patterns":
            return outputs.patterns(ids, self._patterns, self.data.graph)
        if name == "embeddings":
            return outputs.embeddings(ids, self._ordered("embedding"))
        return self._links() if self.lists_links else self._predictions(ids)

    def _ordered(self, key: str) -> Tensor:
        """Return the first model's "prediction" [R, C] or "embedding" [R, H], in input order."""
        return self._tensors[key][self._order]

    def _check_options(self) -> None:
        options, wanted, several = self.options, self.wanted, len(self.configs) > 1
        searches = self.lists_links and options.pairs is None
        for name in wanted if several else ():
            problem = f"--{name} belongs to one model, and has no mean over several."
            require(name == "output", f"{problem} Give one checkpoint.")
        require(
            not (several and searches),
            "Several link models need --pairs: the search for each node's best links runs on one "
            "model. List its candidates first, and give their source and target as --pairs.",
        )
        if options.coverage is not None:
            coverage.check(self._first, options.coverage)
        require(
            not self.model.task.links or self.data.split_seed == self.model.spec["split_seed"],
            "--data.seed would hide other edges than the fit did. Leave it out.",
        )
        require(
            "explain" not in wanted or "few_shot" not in self.model.spec,
            "--explain needs a fitted task, and a pretrained encoder predicts from examples. Fit "
            "it first, with --init_from.",
        )
        require(
            "explain" not in wanted or not (self.model.task.ranks or self.model.task.values),
            "--explain cannot yet hide the history of links with two kinds of node, a time, a "
            "direction or values. The report of a Trees fit lists the columns that matter most.",
        )
        if "learned_graph" in wanted:
            require(
                not self.model.spec["collection"],
                "--learned_graph needs IDGL on a single graph, and this model takes many.",
            )
            if (parts := self.data.sharding) is not None:
                raise UsageError(f"--learned_graph needs the whole graph. Add {parts.option} null.")
        for name, applies, needs in (
            ("coverage", "output" in wanted, "--output"),
            ("pairs", "output" in wanted or "explain" in wanted, "--output"),
            ("items", "explain" in wanted, "--explain"),
            ("explain_top", "explain" in wanted, "--explain"),
            ("pairs", self.model.task.links, "a model fitted on links"),
            ("learned_graph_top", "learned_graph" in wanted, "--learned_graph"),
            ("patterns_top", "patterns" in wanted, "--patterns"),
            ("links_top", searches, "--output, a link model and no --pairs"),
        ):
            require(applies or getattr(options, name) is None, f"--{name} needs {needs}.")

    def _read(self) -> None:
        data, given = self.data, self.configs[0].explicit
        edges = data.input_files().get("edges")
        if edges and self.new is None and "data.nodes" in given and "data.edges" not in given:
            log.info("Using the edges in %s; --data.edges names others.", edges)
        data.setup("predict")
        for note in data.graph.notes:
            log.info("%s", note)
        self._ids, self._pairs = data.graph.row_ids, None
        self._order = outputs.input_order(data.graph, len(self._ids))
        self._is_new = None if self.new is None else self._new_rows()
        items = self.options.items
        self._asked = None if items is None else choosing.named(items, self._ids)
        if self.options.pairs is not None:
            table = as_input(self.options.pairs, "pairs")
            encoding = encoding_of(table, data.options.text_encoding)
            self._pairs = read_pairs(table, data.graph, encoding)
            require(len(self._pairs), f"{table} has no rows. List the pairs to score.")
        elif self.lists_links and isinstance(data.graph, EventGraph):
            suggestions.require_one_score(self.model.spec)
        elif self.lists_links:
            links.require_searchable(len(self._ids))

    def _new_rows(self) -> np.ndarray:
        assert isinstance(self.data, GraphFiles)
        is_new = positions(text_cells(self._ids), self.data.known_ids) < 0
        require(
            is_new.any() or self.options.pairs is not None,
            "--extend predicts for the new nodes, and there are none. Add some, or leave it out "
            "and give the whole grown graph.",
        )
        return is_new

    def _most_rows(self, name: str) -> int:
        items = len(self._ids) if self._is_new is None else int(self._is_new.sum())
        if name == "explain":
            items = choosing.UNASKED if self._asked is None else len(self._asked)
            return items * self.options.top("explain_top")
        if name == "output" and self._pairs is not None:
            return len(self._pairs)
        if name == "embeddings" or (name == "output" and not self.lists_links):
            return items
        top = self.options.top("links_top" if name == "output" else f"{name}_top")
        return items * (top if name == "patterns" else min(top, len(self._ids)))

    def _collect(self, trainer: Trainer) -> None:
        model, wanted = self.model, self.wanted
        needs = {"output": "embedding" if model.task.links else "prediction"}
        needs |= {"embeddings": "embedding", "explain": needs["output"]}
        keys = {key for table, key in needs.items() if table in wanted}
        top = self.options.top("patterns_top") if "patterns" in wanted else 0
        collector = collecting.Collector(len(self._ids), keys, top)
        self._tensors = collector.run(trainer, model, self.data)
        # What a model may lack is found now, so that a refusal leaves no file behind.
        with together():
            if "learned_graph" in wanted and trainer.is_global_zero:
                top = self.options.top("learned_graph_top")
                self._learned = collecting.learned_graph(trainer, model, self.data, top)
        if "patterns" in wanted:
            self._patterns = collector.patterns()

    def _other_member(self, config: RunConfig) -> tuple[Tensor, Tensor | None, str]:
        """Return its predictions [R, C] or links' logits [P], its validation errors and its split.

        Each reads the data anew, since its own fit decides how the features are encoded.
        """
        with ensemble.naming(config.ckpt_path, several=True):
            other = self._build(config)
            model, data = other.model, other.data
            errors = coverage.validation_errors(other, self.options.coverage)
            with together():
                data.setup("predict")
                ensemble.require_same_items(self.data.graph, data.graph, self.configs[0].ckpt_path)
            key = "prediction" if self._pairs is None else "embedding"
            trainer, collector = build_trainer(config), collecting.Collector(len(self._ids), [key])
            values = collector.run(trainer, model, data)[key]
        if self._pairs is None:
            values = values[outputs.input_order(data.graph, len(self._ids))]
        else:
            model.to(trainer.strategy.root_device)
            values = model.score_pairs(next(iter(data.predict_dataloader())), values, self._pairs)
        return values, coverage.errors_in_effect(other, errors), model.spec["split_fingerprint"]

    def _predictions(self, ids: Column) -> list[Column]:
        spec, level, mean = self.model.spec, self.options.coverage, self._ordered("prediction")
        each, errors, splits = zip(
            (mean, self._errors, spec["split_fingerprint"]), *self._others, strict=True
        )
        values, spread = mean[None], []
        if self._others:
            values = torch.stack(each)
            mean, spread = values.mean(0), outputs.spread(values, spec)
        columns = outputs.predictions(ids, mean, spec) + spread
        if level is not None:
            calibrated = conformal.calibrate(values, errors, splits, level)
            columns += outputs.coverage(calibrated, mean, spec)
        return columns

    def _links(self) -> list[Column]:
        model, z = self.model.to(self._device), self._tensors["embedding"]
        batch = next(iter(self.data.predict_dataloader()))
        graph, top = self.data.graph, self.options.top("links_top")
        if (pairs := self._pairs) is None:
            if isinstance(graph, EventGraph):
                return suggestions.best(model, graph, batch, z, top)
            assert isinstance(graph, LinkGraph)
            pairs = model.best_links(batch, z, graph.pairs[graph.y == 1], top, graph.sides)
        logits = [model.score_pairs(batch, z, pairs), *(values for values, *_ in self._others)]
        if isinstance(graph, EventGraph):
            return suggestions.of_pairs(model, graph, pairs, torch.stack(logits))
        return outputs.links(self._ids, pairs, torch.stack(logits))
