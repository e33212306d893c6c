"""GSSCConv lets a node hear from afar. Here a ring's nodes tell which beacon is the nearer."""

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv

from datamodules import Eigenpairs
from zoo.nn import GSSCConv


def ring(size: int) -> Data:
    nodes, beacons = torch.arange(size), torch.randperm(size)[:2]
    edges, gaps = torch.stack([nodes, nodes.roll(1)]), (nodes[:, None] - beacons).abs()
    x, y = (gaps == 0).float(), gaps.minimum(size - gaps).argmin(1)
    return Eigenpairs(4)(Data(x, torch.cat([edges, edges.flip(0)], 1), y=y))


def accuracy(with_layer: bool) -> float:
    torch.manual_seed(0)
    rings = [ring(40 + number % 20) for number in range(200)]
    layers = local, far, last = GCNConv(2, 16), GSSCConv(16, 8, "polynomial"), GCNConv(16, 2)
    optimizer = torch.optim.Adam(torch.nn.ModuleList(layers).parameters(), 0.02)

    def predict(b: Data) -> torch.Tensor:
        h = local(b.x, b.edge_index).relu()
        h = h + far(h, b.edge_index, b.eigenvalues, b.eigenvectors, b.batch) if with_layer else h
        return last(h, b.edge_index)

    for batch in [*DataLoader(rings[:150], 30, shuffle=True)] * 16:
        optimizer.zero_grad()
        F.cross_entropy(predict(batch), batch.y).backward()
        optimizer.step()
    test = next(iter(DataLoader(rings[150:], 50)))
    return (predict(test).argmax(1) == test.y).float().mean().item()


print(f"with the layer {accuracy(True):.2f}, without {accuracy(False):.2f}")
