"""Train on one graph, and test on another with the same features and classes."""

import logging
from pathlib import Path
from typing import Any, cast

import torch

from datamodules.base import GraphDataModule
from datamodules.data_options import DataOptions
from datamodules.errors import UsageError, require
from datamodules.graph import NodeGraph, Split
from datamodules.nested import GraphInput, NestedGraph
from datamodules.options import REQUIRED, option
from datamodules.sources.benchmark import Benchmark
from datamodules.sources.graph_files import GraphFiles
from datamodules.spec import Spec
from datamodules.splitting.rule import SplitRule
from datamodules.splitting.splits import deal

log = logging.getLogger(__name__)


class DomainShiftOptions(DataOptions):
    """The options of `DomainShift`."""

    positional = ("source", "target")

    source: GraphInput = option(REQUIRED, cli_type=str | Path)
    """The graph to train on: a benchmark's name, a folder with the nodes.csv and edges.csv of
    `GraphFiles`, or a dict with the DataFrames `nodes` and `edges`. Write `./photo` for a folder
    that is named like a benchmark."""
    target: GraphInput = option(REQUIRED, cli_type=str | Path)
    """The graph to test on, given likewise. It needs no labels."""
    label: str | None = None
    """In tables, the column to predict. Defaults to `label`, `target`, `class` or `y`."""
    target_val: float = option(0.0, at_least=0, below=1)
    """Choose the epoch on this share of the target's labels, test on the rest, and train on the
    whole source. The GPM paper's protocol is 0.2."""

    def check(self) -> None:
        super().check()
        require(self.task in (None, "node"), "DomainShift is a node task; leave out task.")
        require(not self.attacks, "delete_edges and add_edges do not apply to DomainShift.")


class _Domain(GraphFiles):
    default_structure = "degrees"  # positions in one graph say nothing about another


class DomainShift(GraphDataModule):
    """A labelled source graph and a target graph, whose labels serve for testing only.

    The two are served as one graph with no edge between them. Its `batch` [N] is 0 on the source's
    nodes and 1 on the target's. 80% of the source trains, and the rest chooses the epoch.
    """

    options: DomainShiftOptions

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        given, rule = self.options, self.split_rule
        allowed = rule.choice is None or (rule.table is not None and not given.target_val)
        require(allowed, "DomainShift splits by domain. Give either target_val or a split file.")
        self._domains = {
            role: NestedGraph.of(graph, role).require_found(role)
            for role, graph in (("source", given.source), ("target", given.target))
        }
        source, target = self._domains.values()
        applies = source.tables or target.tables or given.label is None
        require(applies, "label applies to folders, not to benchmarks.")
        require(not source.same_as(target), "source and target are the same graph.")

    @property
    def tables(self) -> dict[str, Any]:
        domains = self._domains.items()
        return super().tables | {role: d.folder or d.tables for role, d in domains if d.tables}

    def read(self, spec: Spec | None) -> NodeGraph:
        source = self._read("source", spec)
        # The target is encoded as the source is.
        about = {key: getattr(source, key) for key in ("encoding", "target_kind", "classes")}
        target = self._read("target", cast(Spec, about | {"targets": list(source.targets)}))
        for name in ("num_features", "target_kind", "classes"):
            require(
                getattr(source, name) == getattr(target, name),
                f"The two domains differ in {name}: {getattr(source, name)} in the source, and "
                f"{getattr(target, name)} in the target.",
            )
        alike = (source.edge_weight is None) == (target.edge_weight is None)
        require(alike, "Give edge weights for both domains, or for neither.")
        if source.edge_attr is not None:
            log.warning("DomainShift does not use the edges' features.")
        assert source.edge_index is not None and target.edge_index is not None
        size, weights = len(source.x), [g.edge_weight for g in (source, target)]
        return NodeGraph(
            x=torch.cat([source.x, target.x]),
            y=torch.cat([source.y, target.y]),
            edge_index=torch.cat([source.edge_index, target.edge_index + size], dim=1),
            edge_weight=None if weights[0] is None else torch.cat(weights),  # type: ignore[arg-type]
            domains=torch.tensor([0, size, size + len(target.x)]),
            ids=[f"source:{i}" for i in source.ids] + [f"target:{i}" for i in target.ids],
            splits=[self._by_domain(source, target)],
            targets=source.targets,
            metric=source.metric,
            label_error=source.label_error,
            drift=source.drift,  # the target is meant to differ
            **about,
        )

    def _read(self, role: str, spec: Spec | None) -> NodeGraph:
        domain, given = self._domains[role], self.options
        if domain.tables:
            files = _Domain(**domain.tables, target=given.label, text_encoding=given.text_encoding)
            graph = files.read(spec)
        else:
            graph = Benchmark(domain.name).read(spec)
        if not isinstance(graph, NodeGraph) or graph.edge_index is None:
            raise UsageError(f"The {role} must be one graph, with edges.")
        return graph

    def _by_domain(self, source: NodeGraph, target: NodeGraph) -> Split:
        size, share, seed = len(source.x), self.options.target_val, self.split_seed
        own, other = (graph.labelled.nonzero()[:, 0] for graph in (source, target))
        if share:
            _, val, test = deal(target, SplitRule(f"0/{share:f}/{1 - share:f}", seed)).split
            return Split(own, val + size, test + size)
        if target.label_error is not None:
            log.warning("The target is taken to be unlabelled: %s", target.label_error)
        rule = "0" if self._domains["source"].tables and source.splits else "80/20/0"
        train, val, _ = deal(source, SplitRule(rule, seed)).split if len(own) else [own] * 3
        return Split(train, val, other + size)
