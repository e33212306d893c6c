"""What a model's training step is measured against: its plain twin, or PyG's own layers.

Each function takes a model and a batch, and returns the weights to train and a function that gives
the loss. A twin is swapped into the model that it is given.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import nn as pyg
from torch_geometric.data import Data

from zoo import Method
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.messages import two_layers
from zoo.layers.sparse import SparseMatrix
from zoo.methods.agentgfm import reference as plain_agentgfm
from zoo.methods.fgl import reference as plain_fgl
from zoo.methods.gpm import reference as plain_gpm
from zoo.methods.gssc import reference as plain_gssc
from zoo.methods.gssc.convolution import Spectrum
from zoo.methods.idgl import reference as plain_idgl
from zoo.methods.idgl.module import first_plus_mean

Trainee = tuple[nn.Module, Callable[[], Tensor]]


def ours(model: Method, batch: Data) -> Trainee:
    return model, lambda: sum(model.loss_terms(model(batch), batch).values())


def idgl(model: Any, batch: Data) -> Trainee:
    size, count = len(batch.x), model.options.anchors
    initial = symmetric_adjacency(batch.edge_index, None, size, batch.x.dtype)
    if count and isinstance(initial, SparseMatrix):
        entries = torch.stack([initial.pattern.row, initial.pattern.col])
        initial = torch.sparse_coo_tensor(entries, initial.values, initial.shape).coalesce()
    else:
        initial = initial.to_dense().contiguous()

    def loss() -> Tensor:
        if count:
            anchors = torch.randperm(size, device=batch.x.device)[:count]
            passes = plain_idgl.anchor_forward(model.network, batch.x, initial, anchors)
        else:
            passes = plain_idgl.dense_forward(model.network, batch.x, initial)
        return first_plus_mean(
            [
                F.cross_entropy(logits[batch.target_index], batch.y) + sum(terms.values())
                for logits, terms in zip(passes.logits, passes.regularisers, strict=True)
            ]
        )

    return model, loss


def gssc(model: Any, batch: Data) -> Trainee:
    owner = batch.edge_index.new_zeros(len(batch.x))

    def padded(layer: Any, x: Tensor, spectrum: Spectrum) -> Tensor:
        z = plain_gssc.positions(spectrum.basis.vectors, spectrum.phi, owner)
        return plain_gssc.padded(layer, x, z, spectrum.degree_terms[:, 1:], owner)

    for block in model.network.blocks:
        block.conv.forward = partial(padded, block.conv)
    return ours(model, batch)


def gpm(model: Any, batch: Data) -> Trainee:
    model.network.embed = partial(plain_gpm.embed, model.network)
    return ours(model, batch)


def fgl(model: Any, batch: Data) -> Trainee:
    layer = model.network.aggregator
    layer.aggregate = lambda own, trees: plain_fgl.aggregate(own, layer.transition(), trees)
    return ours(model, batch)


def agentgfm(model: Any, batch: Data) -> Trainee:
    for layer in model.encoder.rounds:
        layer.act = partial(plain_agentgfm.act, layer)
    return ours(model, batch)


def stock(model: Any, batch: Data) -> Trainee:
    """PyG's model of the same name, widths and depth, on dense features."""
    name, chosen = type(model).__name__, model.hparams
    inputs, outputs = model.spec["num_features"], model.spec["num_outputs"]
    width, depth, graph = chosen["hidden_channels"], chosen["num_layers"], [batch.edge_index]
    shape = {"in_channels": inputs, "hidden_channels": width, "out_channels": outputs}
    shape |= {"num_layers": depth, "dropout": chosen["dropout"]}
    if name == "MLP":
        network, graph = pyg.MLP(**shape, norm=None), []
    elif name == "GCN":
        network = pyg.GCN(**shape, cached=True)
    elif name == "GAT":
        network = pyg.GAT(**shape, heads=chosen["heads"])
    elif name == "GIN":
        network = pyg.GIN(**shape, norm="batch_norm")
    elif name == "SAGE":
        network = pyg.GraphSAGE(**shape)
    else:
        heads = chosen["heads"]
        attention = {"attn_type": "performer", "attn_kwargs": {"head_channels": width // heads}}
        blocks = [
            pyg.GPSConv(width, pyg.GINConv(two_layers(width)), heads, **attention)
            for _ in range(depth)
        ]
        middle = [(block, "x, edges -> x") for block in blocks]
        ends = (nn.Linear(inputs, width), "x -> x"), nn.Linear(width, outputs)
        network = pyg.Sequential("x, edges", [ends[0], *middle, ends[1]])
    network.to(batch.x.device)
    return network, lambda: F.cross_entropy(network(batch.x, *graph)[batch.target_index], batch.y)


TWINS = {"IDGL": idgl, "GSSC": gssc, "GPM": gpm, "FGL": fgl, "AgentGFM": agentgfm}
