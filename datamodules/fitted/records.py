"""The record that a fit leaves in its checkpoints, and the rows that it recognises later."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.describe import fingerprint_edges, fingerprint_split
from datamodules.events import EventGraph
from datamodules.fitted import filters, identity
from datamodules.graph import UNKNOWN, GraphCollection, GraphData, LinkGraph, Split, first_of
from datamodules.spec import Spec

Record = dict[str, Any]
"""Plain values and tensors. It holds no id, and no value of any row.

items: `nodes`, `graphs` or `pairs`.
nodes, edges, split: the number of nodes, and the fingerprints that a spec has too.
digest, profile: see `identity.digest` and `unlike.profile`. A checkpoint from before there were
    records has neither.
by_id, by_key, by_content: filters of the split; without any, no row can be recognised.
counted: whether the ids only number the rows. `named` says whether a column held them.
chance: present if most rows have twins; the chance that two are alike. `by_content` then knows a
    row under its own id only.
"""

_AGREEING = 0.9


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


class Rows:
    """A graph's items, with the keys by which they are recognised."""

    def __init__(self, graph: GraphData) -> None:
        self.graph = graph

    @cached_property
    def ids(self) -> np.ndarray:
        return identity.name_keys(self.graph.ids)

    @cached_property
    def counted(self) -> bool:
        return _counts_rows(self.graph.ids)

    @cached_property
    def named(self) -> bool:
        return not self.counted or self.graph.encoding.get("id_column") is not None

    @cached_property
    def _contents(self) -> np.ndarray:
        return identity.content_keys(self.graph)

    def record(self, split: Split) -> Record:
        """Return all but the profile of a fit's record."""
        graph = self.graph
        parts = split.parts(graph.num_items)
        record: Record = {
            "items": graph.item_name,
            "nodes": len(graph.x),
            "edges": fingerprint_edges(graph),
            "split": fingerprint_split(graph, split),
            "digest": identity.digest(graph, split, self.ids),
        }
        if isinstance(graph, LinkGraph):
            links = graph.links
            ends = {"by_id": self.ids}
            if (
                self.counted
                and not isinstance(graph, EventGraph)
                and len(np.unique(self._contents)) > _AGREEING * len(graph.x)
            ):
                ends["by_content"] = self._contents
            pairs, parts = graph.pairs[links], parts[links.numpy()]
            return record | {
                name: filters.build(identity.link_keys(keys, pairs, graph.ordered), parts)
                for name, keys in ends.items()
            }
        used = parts != UNKNOWN
        record |= {"counted": self.counted, "named": self.named}
        named = used & (self.ids != identity.name_keys([""])[0])
        record["by_id"] = filters.build(self.ids[named], parts[named])
        if graph.keys:
            record["by_key"] = filters.build(identity.name_keys(graph.keys)[used], parts[used])
        keys = self._contents[used]
        counts = np.unique(keys, return_counts=True)[1]
        repeats = 0 if graph.groups is None else len(keys) - len(graph.groups[used].unique())
        if 2 * len(counts) < len(keys) - repeats:
            record["chance"] = float(np.square(counts / len(keys)).sum())
            keys = keys + self.ids[used]
        return record | {"by_content": filters.build(keys, parts[used])}

    def changes(self, record: Record, split: Split) -> list[str]:
        """Name what differs from the data of a fit."""
        found = []
        if "digest" in record:
            now = identity.digest(self.graph, split, self.ids)
            found = identity.differences(record["digest"], now)
        if "rows" in found:  # then all else differs too
            return ["rows"]
        if "edges" in found:
            return ["edges"]
        if record["edges"] != fingerprint_edges(self.graph) and "edge weights" not in found:
            return ["edges" if record["items"] == "pairs" else "edges or the order of its rows"]
        if not found and record["split"] != fingerprint_split(self.graph, split):
            return ["split" if "digest" in record else "split or labels"]
        return found

    def parts_in(self, record: Record, presume_same: bool) -> np.ndarray | None:
        """Return the part that each item had in a fit, or None if there is no telling.

        With `presume_same`, ids that count the rows are believed unless the contents gainsay them.
        """
        unknown = np.full(self.graph.num_items, UNKNOWN, np.int8)
        if record["items"] != self.graph.item_name:
            return unknown
        if "by_id" not in record:
            return None
        comparable = self.named or record["counted"]
        by_id = filters.look_up(record["by_id"], self.ids) if comparable else unknown
        named, numbered = record["named"] and self.named, by_id != UNKNOWN
        single = not isinstance(self.graph, GraphCollection)
        if single and not record["counted"] and _beyond_chance(numbered, record["by_id"]):
            return by_id  # two nodes with equal features are still two
        if (by_content := self._by_content(record)) is None:
            if not comparable:
                return None
            return by_id if presume_same or not record["counted"] else unknown
        found = by_content != UNKNOWN
        if "chance" in record and not (self.graph.keys and "by_key" in record):
            if not record["counted"]:
                return by_id if self.named else None
            if found.sum() > numbered.sum() * (1 + record["chance"]) / 2:
                return by_id
            if not presume_same:
                return unknown
            return by_id if named or self.graph.edge_index is not None else None
        if not _beyond_chance(found, record["by_content"]):
            return by_id if (presume_same and named) or not record["counted"] else unknown
        if not record["counted"]:
            return first_of([by_id, by_content])
        # A row with a twin is found in the twin's part, if that is an earlier one.
        if (by_content == by_id)[found].mean() < _AGREEING:
            return by_content
        return np.where(numbered, by_id, by_content)

    def trained_in(self, record: Record) -> Tensor:
        """Return the mask of the items that a fit trained on. No label takes part in telling."""
        unknown = np.full(self.graph.num_items, UNKNOWN, np.int8)
        same = False
        if "digest" in record and self.counted:  # numbers hold only while the rows are in place
            now = identity.digest(self.graph, Split.of(unknown), self.ids)
            same = not {"rows", "features"} & {*identity.differences(record["digest"], now)}
        parts = filters.look_up(record["by_id"], self.ids) if same else self.parts_in(record, False)
        return torch.from_numpy((unknown if parts is None else parts) == 0)

    def resemble(self, record: Record) -> bool:
        """Whether the rows are a fit's own, by more than their numbers."""
        if not self.counted or "by_content" not in record:
            return self.named
        parts = self.parts_in(record, presume_same=False)
        in_place = (parts == filters.look_up(record["by_id"], self.ids)) & (parts != UNKNOWN)
        return bool(2 * np.count_nonzero(in_place) >= record["by_id"]["keys"])

    def _by_content(self, record: Record) -> np.ndarray | None:
        if self.graph.keys and "by_key" in record:
            return filters.look_up(record["by_key"], identity.name_keys(self.graph.keys))
        if "by_content" not in record:
            return None
        keys = self._contents + self.ids if "chance" in record else self._contents
        return filters.look_up(record["by_content"], keys)

    def pair_parts(
        self, records: Sequence[Record], pairs: Tensor, ordered: bool = False
    ) -> np.ndarray:
        """Return the part that each of [P, 2] pairs of nodes had as a link in these fits."""
        found = [np.full(len(pairs), UNKNOWN, np.int8)]
        for name, stored in pair_filters(records):
            keys = identity.link_keys(
                self.ids if name == "by_id" else self._contents, pairs, ordered
            )
            found.append(filters.look_up(stored, keys))
        return first_of(found)


def pair_filters(records: Sequence[Record]) -> list[tuple[str, filters.Filter]]:
    of_pairs = [record for record in records if record["items"] == "pairs"]
    return [(n, record[n]) for record in of_pairs for n in ("by_id", "by_content") if n in record]


def _counts_rows(ids: Sequence[str]) -> bool:
    """Whether the ids only number the rows, so that another table would have the same ones."""
    if not ids or ids[0] not in ("0", "1"):
        return False
    return all(name == str(number) for number, name in enumerate(ids, int(ids[0])))


def _beyond_chance(found: np.ndarray, stored: filters.Filter) -> bool:
    return found.sum() > 2 * len(found) * filters.error_rate(stored)


def from_spec(spec: Spec) -> Record:
    """Return what is known of a fit that left no record."""
    items = "pairs" if spec["level"] == "link" else "graphs" if spec["collection"] else "nodes"
    return {
        "items": items,
        "nodes": spec["num_nodes"],
        "edges": spec["edge_fingerprint"],
        "split": spec["split_fingerprint"],
    }


def from_split_file(spec: Spec, path: Path) -> Record | None:
    """Return the record of a fit that left only a `split.csv`, or None if that lists no items."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file, restval="") if row.get("label") != "0"]
    ends = ("source", "target") if spec["level"] == "link" else ("id",)
    if not rows or not {*ends, "split"} <= rows[0].keys():
        return None
    number = {name: part for part, name in enumerate(Split._fields)}
    parts = np.array([number.get(row["split"], UNKNOWN) for row in rows], np.int8)
    ids = [[row[end] for row in rows] for end in ends]
    keys, counted = [identity.name_keys(column) for column in ids], _counts_rows(ids[0])
    joined = keys[0] if len(keys) == 1 else filters.mix(keys[0] + keys[1])
    return from_spec(spec) | {
        "counted": counted,
        "named": not counted or spec["encoding"].get("id_column") is not None,
        "by_id": filters.build(joined[parts != UNKNOWN], parts[parts != UNKNOWN]),
    }
