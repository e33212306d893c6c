"""FGL straight from its equations: the tests' oracle and the benchmarks' baseline."""

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.methods.fgl.forest import WeightedForest


def attention(x: Tensor, weight: Tensor, adjacency: Tensor) -> tuple[Tensor, Tensor]:
    """Return the estimator's logits [N, C] and α [N, N], whose row i is α(i→·)."""
    query, key, value = (x @ weight).chunk(3, dim=1)
    scores = query @ key.T / query.size(1) ** 0.5
    alpha = scores.masked_fill(adjacency == 0, -torch.inf).softmax(1)
    return alpha @ value, alpha


def local(h: Tensor, adjacency: Tensor, alpha: Tensor, b1: float, b2: float, hops: int) -> Tensor:
    """Return (β₁ Â + β₂ α + (1 − β₁ − β₂) I)^hops h."""
    identity = torch.eye(len(h), dtype=h.dtype, device=h.device)
    scale = (adjacency + identity).sum(1).rsqrt()
    normalised = scale[:, None] * (adjacency + identity) * scale
    return (b1 * normalised + b2 * alpha + (1 - b1 - b2) * identity).matrix_power(hops) @ h


def sweep(own: Tensor, transition: Tensor, trees: WeightedForest, tree: int) -> Tensor:
    """Return H′ of one tree, before RowNorm. Shapes: W_B H [N, d], W_A [d, d] or [d] -> [N, d]."""

    def times_w(x: Tensor) -> Tensor:
        return x @ transition.T if transition.dim() == 2 else x * transition

    node, parent, depth = (rows[tree] for rows in trees.forest)
    levels = [
        (node[at], parent[at], trees.up[tree, at, None], trees.down[tree, at, None])
        for at in (depth == level for level in range(1, int(depth.max()) + 1))
    ]
    below = own
    for v, p, up, _ in reversed(levels):  # S_p = W_B H_p + Σ_v α(v→p) W_A S_v
        below = below.index_add(0, p, up * times_w(below[v]))
    heard = below
    for v, p, up, down in levels:  # H′_v = S_v + α(p→v) W_A (H′_p − α(v→p) W_A S_v)
        rest = heard[p] - up * times_w(below[v])
        heard = heard.index_copy(0, v, below[v] + down * times_w(rest))
    return heard


def aggregate(own: Tensor, transition: Tensor, trees: WeightedForest) -> Tensor:
    """Return the mean over the trees of RowNorm(H′)."""
    each = [F.normalize(sweep(own, transition, trees, t), dim=1) for t in range(len(trees.up))]
    return torch.stack(each).mean(0)
