"""ForestAggregator reaches far in one layer. Here few nodes of a long ladder show their class."""

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import grid

from datamodules import SpanningTrees
from zoo.nn import ForestAggregator


def accuracy(with_layer: bool) -> float:
    torch.manual_seed(0)
    y = torch.arange(1200) // 120 % 2
    x = F.one_hot(y) * (torch.rand(1200, 1) < 0.04)
    data = SpanningTrees(4)(Data(x.float(), grid(600, 2)[0]))
    layers = conv, forest, head = GCNConv(2, 8, bias=False), ForestAggregator(8), GCNConv(8, 2)
    optimizer = torch.optim.Adam(torch.nn.ModuleList(layers).parameters(), 0.05)
    for _ in range(40):
        h = conv(data.x, data.edge_index)
        h = forest(h, data.edge_index, data.tree_offset, data.tree_depth) if with_layer else h
        logits = head(h, data.edge_index)
        optimizer.zero_grad()
        F.cross_entropy(logits[:480], y[:480]).backward()
        optimizer.step()
    return (logits.argmax(1) == y)[480:].float().mean().item()


print(f"with the layer {accuracy(True):.2f}, without {accuracy(False):.2f}")
