"""GAT's attention, with one number for each edge and head, and no vector for any edge.

For one head, with z_ij = t_i + s_j and a dropout factor m_ij,

    w_ij = exp LeakyReLU(z_ij),   Z_i = Σ_j w_ij,   y_i = Σ_j m_ij w_ij h_j / Z_i.

With g_i = (∂L/∂y_i) / Z_i and v_ij = w_ij LeakyReLU′(z_ij), the gradients are

    ∂L/∂h_j = Σ_i m_ij w_ij g_i,   ∂L/∂z_ij = v_ij (m_ij g_i · h_j − g_i · y_i).

PyG's `GATConv` is the plain twin.
"""

import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import add_self_loops, remove_self_loops

from zoo.layers import devices
from zoo.layers.compiling import untraced
from zoo.layers.dropout import draw_mask
from zoo.layers.sparse import Pattern
from zoo.methods.baselines import cpu_attention, gpu_attention


def attended_pairs(edge_index: Tensor, num_nodes: int) -> Pattern:
    """Return the rows i of node i's sources, as often as they are listed, and itself once."""
    if ((edge_index < 0) | (edge_index >= num_nodes)).any():  # the CPU's kernels check no bounds
        raise IndexError(f"edge_index names a node outside 0 to {num_nodes - 1}.")
    source, target = add_self_loops(remove_self_loops(edge_index)[0], num_nodes=num_nodes)[0]
    target, order = target.int().sort(stable=True)
    return Pattern.from_sorted(target.long(), source[order].long(), num_nodes, num_nodes)


def attend(pairs: Pattern, h: Tensor, s: Tensor, t: Tensor, slope: float, rate: float) -> Tensor:
    """Return y, with m drawn at the dropout `rate`.

    Shapes: h [N, K, C] for K heads, s and t [N, K] -> [N, K, C].
    """
    mask = draw_mask((len(pairs.col), h.size(1)), rate, h.device) if rate else None
    path = gpu_attention if devices.is_gpu(h.device) else cpu_attention
    return untraced(path.attend, pairs, h, s, t, slope, mask)


def attend_plainly(edge_index: Tensor, h: Tensor, s: Tensor, t: Tensor, slope: float) -> Tensor:
    """`attend` without dropout, for an exported program. The edges hold no self-loops."""
    source, target = edge_index[0], edge_index[1]
    own = F.leaky_relu(s + t, slope)
    z = F.leaky_relu(s.index_select(0, source) + t.index_select(0, target), slope)
    peak = own.scatter_reduce(0, target[:, None].expand_as(z), z, "amax")
    own, w = (own - peak).exp(), (z - peak.index_select(0, target)).exp()
    sums = (own[..., None] * h).index_add(0, target, w[..., None] * h.index_select(0, source))
    return sums / own.index_add(0, target, w)[..., None]
