"""What the fits behind a model's weights remember of their data, and object to in other data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from datamodules.describe import fingerprint_edges, fingerprint_split
from datamodules.fitted import unlike
from datamodules.fitted.known_rows import KnownRows
from datamodules.fitted.records import Record, Rows, from_spec
from datamodules.graph import GraphData, LinkGraph, NodeGraph, Split
from datamodules.precompute.knn import KNNGraph
from datamodules.precompute.step import Step
from datamodules.spec import Spec
from datamodules.splitting import links
from datamodules.splitting.rule import SplitRule
from datamodules.splitting.splits import Dealt

log = logging.getLogger(__name__)


@dataclass
class FitHistory:
    """What a datamodule knows of the model that it serves.

    Attributes:
        spec: The spec that the model was built from. None until there is one.
        tuned_from: Before a fine-tuning starts, the spec of the fit that it starts from.
        records: Those of the fits that made the model's weights, the latest first.
        resuming: Whether the latest fit is about to go on.
        edges_kept: Whether the user named other nodes than the fit's, and kept its edges.
    """

    spec: Spec | None = None
    tuned_from: Spec | None = None
    records: list[Record] = field(default_factory=list)
    resuming: bool = False
    edges_kept: bool = False

    @property
    def own(self) -> Record | None:
        """The record of the fit that `spec` stands for."""
        if self.spec is None:
            return None
        return self.records[0] if self.records and self.tuned_from is None else from_spec(self.spec)

    def deal(self, graph: GraphData, rule: SplitRule, allow_drift: bool) -> Dealt:
        """Split nodes or graphs, so that none is scored that the weights have learned from."""
        return self._known_rows(allow_drift).deal(graph, rule)

    def hold_out(
        self, graph: NodeGraph, rule: SplitRule, allow_drift: bool, predicting: bool
    ) -> LinkGraph:
        """The same for links. To predict, the fit's own are held out, which repeats its scores."""
        assert graph.edge_index is not None
        edges = links.fingerprint_pairs(graph.ids, graph.edge_index.T)
        own = self.own if predicting else None
        if own is not None and edges != own["edges"]:
            log.info("This is not the fitted graph, so all its edges are used.")
            rule = replace(rule, choice="100/0/0")
        elif own is not None and rule.table_is_missing:
            log.info("There is no split file %s, so all edges are used.", rule.table)
            rule = replace(rule, choice="100/0/0")
        if own is not None and rule.choice == "100/0/0":
            held = links.hold_out(graph, rule)
        else:
            held = self._known_rows(allow_drift, repeating=own is not None).hold_out(graph, rule)
        # Only now, or features from the edges would give the held-out ones away.
        held.x, held.all_edges = graph.features_with(held.edge_index), edges
        return held

    def _known_rows(self, allow_drift: bool, repeating: bool = False) -> KnownRows:
        if self.tuned_from is None:
            return KnownRows(self.records, self.own, repeating or self.resuming)
        targets = () if allow_drift else self.tuned_from["targets"]
        return KnownRows(self.records, None, repeating or self.resuming, targets)

    def objections(self, cleaned: GraphData, served: GraphData) -> list[str]:
        """Say what the fitted model cannot serve in a graph, given as cleaned and as served."""
        if self.spec is None or (own := self.own) is None:
            return []
        same_edges = fingerprint_edges(served) == own["edges"]
        return unlike.objections(Rows(cleaned), self.spec, own, same_edges, self.edges_kept)

    def objection_to_steps(self, graph: GraphData, steps: Sequence[Step]) -> str:
        """Say why the fitted model's precompute steps would mislead it on `graph`, if they do."""
        nearest = [step.k for step in steps if isinstance(step, KNNGraph)]
        if not nearest or (own := self.own) is None or self.resuming:
            return ""
        return unlike.about_nearest_rows(len(graph.x), own["nodes"], nearest[0])

    def add(self, cleaned: GraphData, served: GraphData, split: Split, module: object) -> None:
        """Put the record of a fit of `module` in front, in place of one that recognises no row."""
        record = Rows(served).record(split, fingerprint_edges(served))
        record["profile"] = unlike.profile(Rows(cleaned), module)
        self.records = [record, *(earlier for earlier in self.records if "by_id" in earlier)]
        self.tuned_from = None

    def had_easy_negatives(self, cleaned: GraphData, served: GraphData, rule: SplitRule) -> bool:
        """Whether the fit held out these very links, but had negatives within a side too.

        The first release, whose records have no digest, drew them so.
        """
        if (own := self.own) is None or "digest" in own or rule.table is not None:
            return False
        if not isinstance(served, LinkGraph) or served.sides is None:
            return False
        assert isinstance(cleaned, NodeGraph)
        before = links.hold_out(replace(cleaned, sides=0 * served.sides), rule)
        then, now = (fingerprint_split(each, each.splits[0]) for each in (before, served))
        return own["split"] == then != now
