"""Split data so that a model is never scored on what its weights were trained on."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from datamodules.describe import fingerprint_edges, fingerprint_split
from datamodules.errors import UsageError, require
from datamodules.events import EventGraph, EventTable
from datamodules.fitted import identity
from datamodules.fitted.filters import error_rate
from datamodules.fitted.records import FitHistory, Record, Rows, pair_filters
from datamodules.graph import UNKNOWN, GraphData, LinkGraph, NodeGraph, Split, first_of
from datamodules.splitting import events
from datamodules.splitting import links as link_split
from datamodules.splitting.rule import SplitRule
from datamodules.splitting.splits import Dealt, deal

log = logging.getLogger(__name__)

_ALL_TRAIN = "100/0/0"


class KnownRows:
    """Applies the records of earlier fits to a split.

    Args:
        allow_drift: Whether a fine-tuning may take rows that it cannot recognise to be new.
        predicting: Whether links are held out to predict. They are then the fit's own, as when it
            resumes, which repeats its scores.
    """

    def __init__(self, history: FitHistory, allow_drift: bool, predicting: bool = False) -> None:
        records, tuned_from = history.records, history.tuned_from
        self._own = history.own if tuned_from is None else None
        self._before_own = records if self._own is None else records[1:]
        self._predicting = predicting and self._own is not None
        self._repeating = history.resuming or self._predicting
        self._applied = self._before_own if self._repeating else records
        # Data with the same targets may be the earlier fit's, grown.
        self._earlier_targets = [] if tuned_from is None or allow_drift else tuned_from["targets"]

    def deal(self, graph: GraphData, rule: SplitRule) -> Dealt:
        """Split nodes or graphs. Those that the fits have met keep their part."""
        rows = Rows(graph)
        if self._own is not None:
            before = partial(self._recall, rows, self._before_own, silent=True)
            # The first release neither kept duplicates together nor drew a validation part.
            for mend in (True, False):
                with suppress(UsageError):
                    if self._is_own(rows, dealt := deal(graph, rule, before, mend)):
                        return dealt
            self._warn_without_records()
        records = self._applied
        if self._own is None and any("by_id" not in record for record in records):
            same = fingerprint_split(graph, deal(graph, rule).split)
            records = [each for each in records if "by_id" in each or each["split"] != same]
        return deal(graph, rule, partial(self._recall, rows, records))

    def _warn_without_records(self) -> None:
        if not (self._applied or self._repeating):
            log.warning(
                "This is not the split that the model was fitted on, if it was fitted. It has no "
                "record of its training rows, which load_from_checkpoint would give it."
            )

    def _is_own(self, rows: Rows, dealt: Dealt) -> bool:
        assert self._own is not None
        if self._own["split"] != fingerprint_split(rows.graph, dealt.split):
            return False
        if "digest" not in self._own:
            return True
        now = identity.digest(rows.graph, dealt.split, rows.ids)
        return not rows.counted or "features" not in identity.differences(self._own["digest"], now)

    def _recall(
        self, rows: Rows, records: Sequence[Record], drawn: bool, silent: bool = False
    ) -> np.ndarray | None:
        found = []
        for record in records:
            parts = rows.parts_in(record, presume_same=drawn)
            if parts is not None and drawn and not _rows_in_place(record, rows, parts, self._own):
                parts = None
            if parts is not None:
                found.append(parts)
            elif not silent:
                self._cannot_tell(record, rows.graph, drawn)
        return first_of(found) if found else None

    def _cannot_tell(self, record: Record, graph: GraphData, drawn: bool) -> None:
        cause = "the rows have no ids, and too few features to tell them apart"
        if "digest" not in record:
            lack = "the rows had no ids" if "by_id" in record else "has no split.csv beside it"
            cause = f"its checkpoint is from before such records, and {lack}"
        problem = f"There is no telling which {graph.item_name} the model was trained on: {cause}."
        maybe_same = "digest" in record or record is self._own or record["nodes"] == len(graph.x)
        way_out = "Give --data.split a file that says which to score"
        if record is self._own and "by_id" not in record and graph.num_edges:
            other = record["edges"] != fingerprint_edges(graph)
            require(other, f"{problem} Put it back in its run's folder, or fit again.")
        if self._own is not None:
            new = "85/0/15" if isinstance(graph, LinkGraph) else "0/0/100"
            way_out += f", or, if all of them are new, --data.split {new}"
        require(not (drawn and maybe_same), f"{problem} {way_out}.")
        grown = drawn and list(graph.targets) == self._earlier_targets
        require(not grown, f"{problem} {way_out}, or, if all of them are new, --allow_drift true.")
        log.warning("%s These are taken to be new.", problem)

    def hold_out(self, graph: NodeGraph, rule: SplitRule) -> LinkGraph:
        """Split links. Those that the fits have met keep their part."""
        assert graph.edge_index is not None
        rows, edges = Rows(graph), link_split.fingerprint_pairs(graph, graph.edge_index.T)

        def under(records: Sequence[Record], rule: SplitRule = rule) -> LinkGraph:
            known = partial(rows.pair_parts, records) if pair_filters(records) else None
            return replace(link_split.hold_out(graph, rule, known), all_edges=edges)

        if self._own is not None:
            if self._predicting and _uses_all_edges(rule, fitted_graph=edges == self._own["edges"]):
                return under([], replace(rule, choice=_ALL_TRAIN))
            links = under(self._before_own)
            if self._own["split"] == fingerprint_split(links, links.splits[0]):
                return links
            self._warn_without_records()
        links = under(self._applied)
        self._check_links(links, rows)
        return links

    def cut(self, table: EventTable, rule: SplitRule, directed: bool) -> EventGraph:
        """The same for a table of events. A prediction sees all its rows."""
        assert table.edge_index is not None
        edges = link_split.fingerprint_pairs(table, table.edge_index.T)
        ordered = directed or table.sides is not None

        def under(records: Sequence[Record]) -> EventGraph:
            known = partial(Rows(table).pair_parts, records, ordered=ordered) if records else None
            graph = events.cut(table, None if self._predicting else rule, directed, known)
            graph.all_edges = edges
            return graph

        if self._own is not None:
            graph = under(self._before_own)
            if self._predicting or self._own["split"] == fingerprint_split(graph, graph.splits[0]):
                return graph
        graph = under(self._applied)
        self._check_links(graph, Rows(graph))
        return graph

    def _check_links(self, links: LinkGraph, rows: Rows) -> None:
        split = links.splits[0]
        same = fingerprint_split(links, split) if self._applied else None
        records = [record for record in self._applied if record["split"] != same]
        for record in records:
            if record["items"] == "pairs" and "by_id" not in record:
                self._cannot_tell(record, links, drawn=bool(len(split.val)))
            elif record["items"] == "nodes" and record["nodes"] == len(links.x):
                log.warning(
                    "The earlier model may have passed messages along edges that are held out "
                    "now, though it was never trained to predict them."
                )
        if not (stored := pair_filters(records)):
            return
        asked, pairs = split.parts(links.num_items), links.pairs
        known = rows.pair_parts(records, pairs, links.ordered)
        # A pair that has a value at several times counts by its first row.
        keys = identity.link_keys(rows.ids, pairs, links.ordered)
        first = np.isin(np.arange(len(keys)), np.unique(keys, return_index=True)[1])
        seen = int(((known != UNKNOWN) & (known < asked) & links.links.numpy() & first).sum())
        require(
            seen <= 2 * sum(error_rate(each) for _, each in stored) * int((asked > 0).sum()),
            f"The split holds out {seen:,} links that the model was trained or selected on. Mark "
            "them as its split.csv does, or give --data.split random, which keeps their part.",
        )


def _uses_all_edges(rule: SplitRule, fitted_graph: bool) -> bool:
    """Whether a prediction holds no links out."""
    if not fitted_graph:
        log.info("This is not the fitted graph, so all its edges are used.")
    elif rule.table_is_missing:
        log.info("There is no split file %s, so all edges are used.", rule.table)
    return not fitted_graph or rule.table_is_missing or rule.choice == _ALL_TRAIN


def _rows_in_place(record: Record, rows: Rows, parts: np.ndarray, own: Record | None) -> bool:
    """A bare list of row numbers is right only while the rows are where they were."""
    if "digest" in record or record.get("named", True) or record["items"] != rows.graph.item_name:
        return True
    if record is own:
        return record["split"] == fingerprint_split(rows.graph, Split.of(parts))
    return record["nodes"] == len(rows.graph.x)
