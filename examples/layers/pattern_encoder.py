"""PatternEncoder sees cycles. Messages cannot tell four triangles from two hexagons."""

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, global_mean_pool

from datamodules import Walks
from zoo.nn import PatternEncoder


def cycles(length: int) -> Data:
    nodes = torch.randperm(12).view(-1, length)
    edges = torch.stack([nodes.flatten(), nodes.roll(1, 1).flatten()])
    graph = Data(torch.ones(12, 1), torch.cat([edges, edges.flip(0)], 1), y=int(length == 3))
    return Walks(count=16, length=4)(graph)


def accuracy(with_layer: bool) -> float:
    torch.manual_seed(0)
    graphs = [cycles(length) for length in (3, 6) * 40]
    encoder = PatternEncoder(1, 16, scales=[4], train_patterns=8, semantic="mean", anonymous="mean")
    conv = GCNConv(16 if with_layer else 1, 2)
    optimizer = torch.optim.Adam([*encoder.parameters(), *conv.parameters()], 0.01)

    def predict(batch: Data) -> torch.Tensor:
        h = encoder(batch.x, batch.edge_index, batch.walk_choices) if with_layer else batch.x
        return global_mean_pool(conv(h, batch.edge_index), batch.batch)

    for batch in [*DataLoader(graphs[:40], 10)] * 12:
        optimizer.zero_grad()
        F.cross_entropy(predict(batch), batch.y).backward()
        optimizer.step()
    test, _ = next(iter(DataLoader(graphs[40:], 40))), encoder.eval()
    return (predict(test).argmax(1) == test.y).float().mean().item()


print(f"with the layer {accuracy(True):.2f}, without {accuracy(False):.2f}")
