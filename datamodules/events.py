"""An edge table whose rows are events: who did what to which thing, and perhaps when."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from datamodules.graph import LinkGraph, NodeGraph

TimeCut = Literal["global", "source"]
PLACEHOLDERS = ("(new source)", "(new target)")
"""The two nodes that stand for the ends which training has not met."""


@dataclass(kw_only=True)
class EventTable(NodeGraph):
    """All the rows, before they are cut. Nothing here that a model reads depends on a row.

    Attributes:
        x: [N, D], from the tables of nodes alone.
        names: Each node's id as it was typed. `ids` also tell the two kinds apart.
        in_table: [N] whether a table of nodes lists the node, so that it exists before any link.
        rows: [R, 2] the ends of each row.
        linked: [R] whether a row is a link, and not a pair that is listed as none.
        times: [R], under a split by time.
        parts: [R] of 0, 1 or 2, if a column splits the rows.
        values: The rows' labels, as fields of `GraphData`, if those are what is predicted.
        edges_of: Gives the fields `edge_weight`, `edge_attr`, `encoding` and `notes` of some rows,
            with any encoder fitted on those alone.
        digest: A hash of the rows.
    """

    names: Sequence[str]
    in_table: np.ndarray
    rows: np.ndarray
    linked: np.ndarray
    times: np.ndarray | None
    time_cut: TimeCut
    parts: np.ndarray | None
    values: dict[str, Any] | None
    edges_of: Callable[[np.ndarray], dict[str, Any]]
    digest: str


@dataclass(frozen=True)
class Ranking:
    """Which candidates to rank for which sources, on the CPU.

    Attributes:
        sources: [S] nodes.
        targets: [T] nodes, the candidates.
        popularity: [T] how many training links each candidate has received.
        cold: [S] whether a source has no training link, and so gets the popular candidates.
        known: [S, T] the links that are known already, and are never listed.
        wanted: [S, T] the held-out links.
        counts: [S] all held-out links, with those whose target is no candidate.
    """

    sources: Tensor
    targets: Tensor
    popularity: Tensor
    cold: Tensor
    known: sp.csr_array
    wanted: sp.csr_array
    counts: Tensor


@dataclass(kw_only=True)
class EventGraph(LinkGraph):
    """The graph of a table's training rows, and the pairs of all its parts.

    Attributes:
        names: The typed id of each node, and then of each end that only held-out rows have.
        ends: [P, 2] places in `names`. Where one is no node, `pairs` has a placeholder.
        is_link: [P] whether a pair is a row of the table, and not a negative.
        candidates: [T] the nodes that a link may lead to.
        time_cut: How time has cut the rows, if it has.
        history: What every batch holds of the training rows: `link_index` [2, L] in the order of
            their `link_time` [L], which is the share of rows before each; their `link_value`
            [L, C], with classes one-hot; `node_key` [N], a hash of each node's id; and the mask
            `link_candidate` [N].
    """

    names: Sequence[str]
    ends: Tensor
    is_link: Tensor
    candidates: Tensor
    time_cut: TimeCut | None
    history: dict[str, Tensor]

    @property
    def has_values(self) -> bool:
        return bool(self.encoding["events"]["values"])

    @property
    def links(self) -> Tensor:
        return self.is_link & (self.ends == self.pairs).all(1)

    def ranking(
        self, part: Literal["val", "test", "predict"], share: slice = slice(None)
    ) -> Ranking:
        """Return what to rank for a `share` of a part's sources. Earlier parts' links are known."""
        split, size = self.splits[0], len(self.names)
        train, val, test = (self._matrix(rows[self.is_link[rows]]) for rows in split)
        known, wanted = (train + val, test) if part == "test" else (train, val)
        if self.sides is None:
            known = known + sp.eye_array(size, dtype=bool, format="csr")
        counts = wanted.sum(1)
        if part != "predict":
            sources = np.flatnonzero(counts)[share]
        else:
            sources = np.arange(size) if self.sides is None else np.flatnonzero(self.sides == 1)
        received, targets = train.sum(0), self.candidates.numpy()
        return Ranking(
            torch.from_numpy(sources).long(),
            self.candidates,
            torch.from_numpy(received[targets]).float(),
            torch.from_numpy((train.sum(1) + received)[sources] == 0),
            known[sources][:, targets],
            wanted[sources][:, targets],
            torch.from_numpy(counts[sources]),
        )

    def _matrix(self, rows: Tensor) -> sp.csr_array:
        ends = (
            self.ends[rows]
            if self.ordered
            else torch.cat([self.ends[rows], self.ends[rows].flip(1)])
        )
        source, target = ends.numpy().T
        return sp.csr_array((np.ones(len(ends), bool), (source, target)), (len(self.names),) * 2)
