"""GPM straight from its equations: the tests' oracle and the benchmarks' baseline.

It borrows a `PatternEncoder`'s weights. Every position of every walk is computed, and masked.
"""

from copy import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from zoo.methods.gpm.encoders import Inputs, SemanticTransformer, Summary
from zoo.methods.gpm.network import PatternEncoder
from zoo.methods.gpm.transformer import Block, FeedForward
from zoo.methods.gpm.walks import DrawnWalks, scale_blocks


def embed(network: PatternEncoder, batch: Data, walks: DrawnWalks) -> Tensor:
    """Returns [R, d]."""
    batch = copy(batch)
    batch.x = F.dropout(batch.x, network.inputs.options.input_dropout, network.training)
    transformer, x = network.transformer, patterns(network, batch, walks)
    if network.read_out == "class_token":
        x = torch.cat([torch.ones_like(x[:, :1]), x], dim=1)
    elif network.read_out == "start_node":
        starts = _inputs(network.inputs, batch, walks.nodes[:, :, 0], walks.edges[:, :, 0])
        x = torch.cat([starts.mean(1, keepdim=True), x], dim=1)
    for block in transformer.blocks:
        assert isinstance(block, Block)
        if transformer.norm is None:
            x = _feed_forward(block.feed_forward, x + _attention(block, x, block.heads))
        else:
            h = transformer.norm(x)
            h = block.norms[0](h + _attention(block, h, block.heads))
            x = x + block.norms[1](h + _feed_forward(block.feed_forward, h))
    if transformer.has_token:
        return x[:, 0]
    return x.mean(1) if walks.shares is None else (walks.shares[..., None] * x).sum(1)


def patterns(network: PatternEncoder, batch: Data, walks: DrawnWalks) -> Tensor:
    """Returns [R, m, d]."""
    inside = torch.zeros_like(walks.nodes, dtype=torch.bool)
    for slots, kept in scale_blocks(walks.nodes.size(1), network.scales):
        inside[:, slots, :kept] = True
    nodes, edges, inside = (t.flatten(0, 1) for t in (walks.nodes, walks.edges, inside))
    read = inside if network.truncate else torch.ones_like(inside)
    h, encoder = _inputs(network.inputs, batch, nodes, edges), network.semantic
    ends = h[:, 0] * h[torch.arange(len(h), device=h.device), inside.sum(1) - 1]
    if isinstance(encoder, SemanticTransformer):
        h = encoder.first_norm(h + _attention(encoder, h, 1, inside))
        semantic = _mean(encoder.second_norm(h + _feed_forward(encoder.feed_forward, h)), read)
    else:
        semantic = _summary(encoder.summary, h, inside)
    loops = (nodes[:, :, None] == nodes[:, None]) & read[:, None]
    anonymous = _summary(network.anonymous, loops.to(h.dtype), read)
    a, b = network.weights
    mixed = a * semantic + b * anonymous + (0 if network.ends is None else network.ends(ends))
    return mixed.unflatten(0, walks.nodes.shape[:2])


def _inputs(layer: Inputs, batch: Data, nodes: Tensor, edges: Tensor) -> Tensor:
    parts = [(batch.x[nodes], layer.features)]
    if layer.positions is not None:
        parts.append((layer.encoding(batch, nodes), layer.positions))
    if layer.edges is not None:
        parts.append((F.pad(batch.edge_attr, (0, 0, 0, 1))[edges], layer.edges))
    features = torch.cat([x for x, _ in parts], dim=2) if len(parts) > 1 else parts[0][0]
    return F.linear(features, torch.cat([w.weight for _, w in parts], dim=1), layer.features.bias)


def _attention(
    layer: Block | SemanticTransformer, x: Tensor, heads: int, keys: Tensor | None = None
) -> Tensor:
    maps = (layer.query, layer.key, layer.value)
    q, k, v = (linear(x).unflatten(2, (heads, -1)).transpose(1, 2) for linear in maps)
    scores = q @ k.mT / q.size(3) ** 0.5
    if keys is not None:
        scores = scores.masked_fill(~keys[:, None, None], -torch.inf)
    mixed = F.dropout(scores.softmax(3), layer.dropout, layer.training) @ v
    return F.dropout(layer.output(mixed.transpose(1, 2).flatten(2)), layer.dropout, layer.training)


def _feed_forward(layer: FeedForward, x: Tensor) -> Tensor:
    inner = F.dropout(layer.first(x).relu(), layer.dropout, layer.training)
    return F.dropout(layer.second(inner), layer.dropout, layer.training)


def _summary(layer: Summary, x: Tensor, read: Tensor) -> Tensor:
    return layer.output(_mean(layer.gru(x)[0] if isinstance(layer.gru, nn.GRU) else x, read))


def _mean(x: Tensor, read: Tensor) -> Tensor:
    return (x * read[..., None]).sum(1) / read.sum(1, keepdim=True)
