"""Records of a method's internals, which the loggers and `predict` read.

A module offers them through `trace(kind, batch, **options)`, which returns a `kind` or None.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


@dataclass(frozen=True)
class GraphTrace:
    """The edges into some nodes, before and after a method has learned its graph.

    Options of the request: `nodes` [R], the receivers to cover (default all), and `top`, the number
    of strongest learned edges to list for each. The list also has every input edge, and at least as
    many learned edges as the node has input edges.

    Attributes:
        changes: Per refinement, the relative change in the graph.
        edge_index: [2, E] sources and targets, grouped by target, self-loops included.
        input_weight: [E] weights in the normalised input graph; 0 for an edge that it lacks.
        learned_weight: [E] weights in the learned graph alone.
        weight: [E] weights in the mix of the two that the method propagates over.
    """

    changes: list[float]
    edge_index: Tensor
    input_weight: Tensor
    learned_weight: Tensor
    weight: Tensor


@dataclass(frozen=True)
class SpectrumTrace:
    """The filters of L spectral layers, at the K eigenvalues of a batch's graphs.

    Attributes:
        eigenvalues: [K].
        gain: [L, K, C], the factor on each mode. C is 1 if all channels share it.
        self_gain: The same for a diagonal term, if there is one.
        global_share: Per layer, ‖global‖ / (‖global‖ + ‖local‖) of the two branches' outputs, each
            taken about its channels' means.
    """

    eigenvalues: Tensor
    gain: Tensor
    self_gain: Tensor | None
    global_share: list[float]


class Pattern(NamedTuple):
    """A walk, with the attention on all its repeats among an instance's walks."""

    nodes: tuple[int, ...]
    attention: float
    repeats: int

    @property
    def anonymous(self) -> tuple[int, ...]:
        """The nodes, renamed in the order of their first visits."""
        return tuple(map(list(dict.fromkeys(self.nodes)).index, self.nodes))


@dataclass(frozen=True)
class PatternTrace:
    """The k walks of each of R instances, and the attention that the read-out pays them.

    Option of the request: `rows`, a slice of the batch's targets (default all). A pair of nodes
    stands for its first.

    Attributes:
        walks: [R, k, T] nodes, numbered within their graph, and −1 where a walk was cut.
        scales: [k], each slot's scale, in steps.
        attention: [R, k]; each row sums to 1.
        atoms: If the first instance lies in a molecule, the symbol of each of its atoms.
        bonds: That molecule's pairs of atoms.
    """

    walks: Tensor
    scales: Tensor
    attention: Tensor
    atoms: Sequence[str] = ()
    bonds: Sequence[tuple[int, int]] = ()

    def top(self, row: int, count: int | None = None) -> list[Pattern]:
        """Return an instance's distinct walks, the most attended first."""
        shares = defaultdict(list)
        for walk, share in zip(self.walks[row].tolist(), self.attention[row].tolist(), strict=True):
            shares[tuple(node for node in walk if node >= 0)].append(share)
        patterns = (Pattern(nodes, sum(each), len(each)) for nodes, each in shares.items())
        return sorted(patterns, key=lambda pattern: -pattern.attention)[:count]


@dataclass(frozen=True)
class ForestTrace:
    """A graph before and after augmentation, and T spanning trees of the latter.

    Attributes:
        input_edges: [2, E], in both directions.
        edges: [2, E′], the augmented graph's, likewise.
        scores: [E′], the edges' affinities, which guide the trees unless those are uniform.
        node: [T, N], each tree's nodes in some order.
        parent: [T, N], the node that each hangs from; itself at a root.
        depth: [T, N], its distance from the root.
    """

    input_edges: Tensor
    edges: Tensor
    scores: Tensor
    node: Tensor
    parent: Tensor
    depth: Tensor


@dataclass(frozen=True)
class HaltingTrace:
    """What N nodes did in each of R rounds of at most `steps` steps.

    Attributes:
        depth: [R, N], the step after which a node stopped.
        budget: [R, N], its last forwarding budget.
        trust: [R, N], the mean over dimensions of q, the observation's share in its update.
        reception: Per round, γ at every step on every edge into a node that was still active.
        channel: ρ, the low channel's share, likewise.
        fewest: The fewest steps that a node can take.
    """

    steps: int
    depth: Tensor
    budget: Tensor
    trust: Tensor
    reception: list[Tensor]
    channel: list[Tensor]
    fewest: int = 1


@dataclass(frozen=True)
class ImportanceTrace:
    """How much a model relies on each of F columns.

    Attributes:
        names: The columns, in the user's own terms.
        shares: [F], which sum to 1, or are all 0 if the model uses none.
    """

    names: list[str]
    shares: Tensor
