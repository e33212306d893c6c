"""Train on one graph, and test on another with the same features and classes."""

import logging
from pathlib import Path
from typing import Any

import torch

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError, require
from datamodules.graph import NodeGraph, Split
from datamodules.sources._named_graphs import find_place
from datamodules.sources.benchmark import Benchmark
from datamodules.sources.graph_files import GraphFiles
from datamodules.spec import Spec
from datamodules.splitting.splits import choose_split, names_a_file

log = logging.getLogger(__name__)


class _Domain(GraphFiles):
    _structure = "degrees"  # positions in one graph say nothing about another


class DomainShift(GraphDataModule):
    """A labelled source graph and a target graph, whose labels serve for testing only.

    The two are served as one graph with no edge between them. Its `batch` [N] is 0 on the source's
    nodes and 1 on the target's. 80% of the source trains, and the rest chooses the epoch.

    Args:
        source: A benchmark's name, or a folder with the nodes.csv and edges.csv of `GraphFiles`.
        target: Likewise. It needs no labels.
        label: In folders, the column to predict. Defaults to `label`, `target`, `class` or `y`.
        target_val: Choose the epoch on this share of the target's labels instead, test on the rest,
            and train on the whole source. The GPM paper's protocol is 0.2.
        **options: The options of `GraphDataModule`.
    """

    def __init__(
        self,
        source: str | Path,
        target: str | Path,
        *,
        label: str | None = None,
        target_val: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        require(0 <= target_val < 1, f"target_val must be in [0, 1), not {target_val}.")
        require(self._task in (None, "node"), "DomainShift is a node task; leave out task.")
        require(not any(self._attack), "delete_edges and add_edges do not apply to DomainShift.")
        require(
            self._split_option is None or (names_a_file(self._split_option) and not target_val),
            "DomainShift splits by domain. Give either target_val or a split file.",
        )
        places = {"source": find_place(source, "source"), "target": find_place(target, "target")}
        self._folders = {role: place for role, place in places.items() if isinstance(place, Path)}
        require(self._folders or label is None, "label applies to folders, not to benchmarks.")
        self._domains = [
            _Domain(
                place / "nodes.csv",
                place / "edges.csv",
                target=label,
                text_encoding=self._text_encoding,
            )
            if isinstance(place, Path)
            else Benchmark(place)
            for place in places.values()
        ]
        require(places["source"] != places["target"], "source and target are the same graph.")
        self._target_val = target_val

    def input_files(self) -> dict[str, Path]:
        return super().input_files() | self._folders

    def read(self, spec: Spec | None) -> NodeGraph:
        source = self._read(0, spec)
        # The target is encoded as the source is.
        about = {key: getattr(source, key) for key in ("encoding", "target_kind", "classes")}
        target = self._read(1, about | {"targets": list(source.targets)})
        for name in ("num_features", "target_kind", "classes"):
            require(
                getattr(source, name) == getattr(target, name),
                f"The two domains differ in {name}: {getattr(source, name)} in the source, and "
                f"{getattr(target, name)} in the target.",
            )
        require(
            (source.edge_weight is None) == (target.edge_weight is None),
            "Give edge weights for both domains, or for neither.",
        )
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

    def _read(self, domain: int, spec: Spec | None) -> NodeGraph:
        graph = self._domains[domain].read(spec)
        if not isinstance(graph, NodeGraph) or graph.edge_index is None:
            raise UsageError(f"The {('source', 'target')[domain]} must be one graph, with edges.")
        return graph

    def _by_domain(self, source: NodeGraph, target: NodeGraph) -> Split:
        size, share = len(source.x), self._target_val
        own, other = (graph.labelled.nonzero()[:, 0] for graph in (source, target))
        if share:
            _, val, test = choose_split(target, f"0/{share:f}/{1 - share:f}", self._seed)
            return Split(own, val + size, test + size)
        if target.label_error is not None:
            log.warning("The target is taken to be unlabelled: %s", target.label_error)
        rule = "0" if "source" in self._folders and source.splits else "80/20/0"
        train, val, _ = choose_split(source, rule, self._seed) if len(own) else [own] * 3
        return Split(train, val, other + size)
