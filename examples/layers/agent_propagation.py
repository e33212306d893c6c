"""AgentPropagation chooses whom to hear, and how far. Here the classes show only in groups."""

import torch
import torch.nn.functional as F
from torch_geometric.utils import stochastic_blockmodel_graph

from zoo.nn import AgentPropagation


def accuracy(with_layer: bool) -> float:
    torch.manual_seed(0)
    edge_index = stochastic_blockmodel_graph([200] * 3, 0.03 * torch.eye(3) + 0.002)
    y, train = torch.arange(600) // 200, torch.rand(600) < 0.5
    x = F.one_hot(y) + torch.randn(600, 3)
    agent = AgentPropagation(16, steps=2, key_channels=4)
    first, last = torch.nn.Linear(3, 16), torch.nn.Linear(16, 3)
    model = torch.nn.ModuleList([first, agent, last])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def predict() -> torch.Tensor:
        h = first(x)
        return last(agent(h, edge_index) if with_layer else h.relu())

    for _ in range(40):
        optimizer.zero_grad()
        F.cross_entropy(predict()[train], y[train]).backward()
        optimizer.step()
    model.eval()
    return (predict().argmax(1) == y)[~train].float().mean().item()


print(f"with the layer {accuracy(True):.2f}, without {accuracy(False):.2f}")
