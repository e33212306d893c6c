"""Embed a batch's node features, structural encodings and edge features."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules import Spec
from datamodules.errors import require
from zoo.layers.norm import BatchNorm

_WALK_STEPS = 20


def embedding(in_channels: int, width: int, categories: Sequence[int]) -> nn.Linear:
    """A linear map. On one-hot fields it is a sum of tables, and starts at unit variance."""
    layer = nn.Linear(in_channels, width, bias=not categories)
    if categories:
        nn.init.normal_(layer.weight, std=len(categories) ** -0.5)
    return layer


def walk_settings(spec: Spec, width: int, steps: int | None, channels: int | None) -> list[int]:
    """Resolve the steps and the width of the return probabilities, which cost O(n E) a graph."""
    steps = _WALK_STEPS * spec["collection"] if steps is None else steps
    require(steps or not channels, "walk_channels needs walk_steps above 0.")
    channels = max(1, width * 7 // 16) if channels is None else channels
    return [steps, channels if steps else 0]


class EigenEncoder(nn.Module):
    """LapPE: Σ_k MLP(P[u, k], λ_k) over a graph's eigenpairs, the trivial one included.

    It is not invariant to the eigenvectors' signs, so training flips them at random.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(2, 2 * width), nn.Linear(2 * width, width)

    def forward(self, batch: Data) -> Tensor:
        """Returns [N, width]."""
        vectors = torch.cat([batch.null_vector[:, None], batch.eigenvectors], dim=1)
        values = F.pad(batch.eigenvalues, (1, 0))
        values = values.expand_as(vectors) if batch.batch is None else values[batch.batch]
        used = F.pad(values[:, 1:] > 0, (1, 0), value=True)
        if self.training:
            vectors = vectors * (2 * torch.randint_like(vectors[0], 2) - 1)
        pairs = torch.stack([vectors, values], dim=2).to(self.first.weight.dtype)
        encoded = self.second(self.first(pairs).relu()).relu()
        return (encoded * used[..., None]).sum(1)


class NodeEncoder(nn.Module):
    """[Linear(x), Linear(BN(return probabilities)), LapPE], side by side: [N, width]."""

    def __init__(
        self, spec: Spec, width: int, walk_steps: int, walk_channels: int, eigen_channels: int = 0
    ) -> None:
        super().__init__()
        rest = width - walk_channels - eigen_channels
        require(
            rest > 0,
            f"The encodings take {width - rest} of the {width} hidden_channels, and leave none for "
            "the features.",
        )
        self.features = embedding(spec["num_features"], rest, spec["node_categories"])
        self.walks, self.eigen = None, EigenEncoder(eigen_channels) if eigen_channels else None
        if walk_steps:
            self.walks = nn.Sequential(BatchNorm(walk_steps), nn.Linear(walk_steps, walk_channels))

    def forward(self, batch: Data) -> Tensor:
        parts = [self.features(batch.x)]
        if self.walks is not None:
            parts.append(self.walks(batch.return_probabilities.to(batch.x.dtype)))
        if self.eigen is not None:
            parts.append(self.eigen(batch))
        return torch.cat(parts, dim=1)


class EdgeEncoder(nn.Module):
    """Linear(edge features) + log(weight) · w: [E, width]. With neither, one vector [1, width]."""

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        size = spec["num_edge_features"]
        self.features = embedding(size, width, spec["edge_categories"]) if size else None
        self.constant = None if size else nn.Parameter(torch.randn(1, width))
        self.weight = nn.Parameter(torch.randn(width)) if spec["has_edge_weights"] else None

    def forward(self, batch: Data) -> Tensor:
        e = self.constant if self.features is None else self.features(batch.edge_attr)
        assert e is not None
        if self.weight is not None and batch.edge_weight is not None:
            e = e + batch.edge_weight.log()[:, None] * self.weight
        return e
