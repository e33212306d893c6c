"""From a collection's batch to IDGL's passes over it, and their loss."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from datamodules import Spec
from datamodules.spec import unpack_vectors
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.dropout import dropout
from zoo.layers.encoders import embedding
from zoo.methods.idgl.buckets import Nodes
from zoo.methods.idgl.inductive import InductiveNetwork, Outcome
from zoo.methods.idgl.settings import Settings
from zoo.methods.idgl.similarity import Kind
from zoo.methods.idgl.words import WordEncoder, merge_repeats
from zoo.tasks.heads import Pooling


class CollectionNetwork(nn.Module):
    """An encoder and then, unless `num_layers` is 0, IDGL on each graph.

    Documents are compared by their word vectors, encoded by a BiLSTM, and start from their kNN
    graph. Others are compared by their features, encoded linearly, and start from their edges.
    """

    def __init__(
        self,
        spec: Spec,
        width: int,
        *,
        num_layers: int,
        heads: int,
        similarity: Kind,
        word_channels: int,
        knn: int,
    ) -> None:
        super().__init__()
        self.knn, channels = knn, spec["num_features"]
        self.encoder: WordEncoder | nn.Linear
        if tokens := spec.get("tokens"):
            self.encoder = WordEncoder(
                tokens["words"], word_channels, unpack_vectors(tokens), width
            )
            channels = self.encoder.vectors.size(1)
        else:
            self.encoder = embedding(channels, width, spec["node_categories"])
        self.graphs = None
        if num_layers:
            self.graphs = InductiveNetwork(channels, width, num_layers, heads, similarity)

    def forward(
        self, batch: Data, settings: Settings, anchors: Tensor | None, pooling: Pooling | None
    ) -> Outcome:
        """`anchors` is an [N] mask with at least one node of each graph, or None."""
        if isinstance(self.encoder, WordEncoder):
            words = batch.x[:, 0].long()
            e, h = self.encoder(words, batch.ptr, settings.input_dropout)
            if self.graphs is None:
                pooled = scatter(h, batch.batch, 0, len(batch.ptr) - 1, pooling)
                return Outcome([pooled], torch.zeros_like(batch.ptr[1:]), {})
            nodes = merge_repeats(words, e, h, batch.ptr, anchors)
        else:
            x = dropout(batch.x, settings.input_dropout, self.training)
            initial = symmetric_adjacency(batch.edge_index, batch.edge_weight, len(x), x.dtype)
            count = torch.ones_like(batch.batch)
            nodes = Nodes(x, self.encoder(x), count, batch.ptr, anchors, initial)
        assert self.graphs is not None
        return self.graphs(nodes, settings, self.knn, pooling)


def loss_over_passes(
    loss: Callable[[Tensor], Tensor], logits: list[Tensor], refinements: Tensor
) -> Tensor:
    """Return the mean over rows of the first pass's loss plus the mean of the row's own later ones.

    `loss` is a mean over all rows, whose class weights may depend on the batch. So it is always
    given all of them, and rows outside the group in hand keep their first logits, which cancel.
    Shapes: logits [R, C] per pass, refinements [R].
    """
    first = loss(logits[0])
    if len(logits) == 1:
        return first
    total = 2 * first
    for count in refinements.unique().tolist():
        own = (refinements == count)[:, None]
        later = [loss(torch.where(own, z, logits[0])) for z in logits[1 : count + 1]]
        total = total + (torch.stack(later).mean() - first)
    return total
