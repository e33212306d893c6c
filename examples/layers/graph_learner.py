"""GraphLearner finds edges. Here a table of digits has none, and few rows have a label."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch_geometric.nn import SGConv

from zoo.nn import GraphLearner

x, y = map(torch.tensor, load_digits(return_X_y=True))
x, y = x[:600].float() / 16, y[:600]


def accuracy(with_layer: bool) -> float:
    torch.manual_seed(0)
    loops = torch.arange(len(x)).expand(2, -1)
    learner, conv = GraphLearner(64, heads=2, top=6), SGConv(64, 10, K=6)
    optimizer = torch.optim.Adam([*learner.parameters(), *conv.parameters()], 0.03)
    for _ in range(50):
        edge_index, edge_weight = learner(x) if with_layer else (loops, None)
        logits = conv(x, edge_index, edge_weight)
        optimizer.zero_grad()
        F.cross_entropy(logits[:20], y[:20]).backward()
        optimizer.step()
    return (logits.argmax(1) == y)[20:].float().mean().item()


print(f"with the layer {accuracy(True):.2f}, without {accuracy(False):.2f}")
