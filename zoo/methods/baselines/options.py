"""The options of MLP, GCN, SAGE, GAT and GIN."""

from typing import Literal

from datamodules.options import option
from zoo.core.options import MAX_DEPTH, KNNOptions, MethodOptions, dropout_rate
from zoo.layers.norm import Norm


class StackOptions(MethodOptions):
    hidden_channels: int = option(64, "The width of the hidden layers.", at_least=1)
    num_layers: int = option(
        2,
        "The number of layers; the last gives the logits, unless a linear head does.",
        at_least=1,
        at_most=MAX_DEPTH,
    )
    dropout: float = dropout_rate(0.5, "The dropout rate after each hidden layer.")
    input_dropout: float = dropout_rate(0.0, "The dropout rate on the features.")
    norm: Norm = option("none", "The normalisation before each activation.")
    residual: bool = option(False, "Add a linear map of each hidden layer's input to its output.")
    jumping_knowledge: Literal["none", "cat", "max"] = option(
        "none", "Feed all layers to a linear head, side by side (`cat`) or by `max`."
    )
    linear_head: bool = option(
        False, "Make every layer hidden, and end in a linear map. Graph tasks always do."
    )


class MessagePassingOptions(StackOptions, KNNOptions):
    """The options of the four that read edges."""


class GATOptions(MessagePassingOptions):
    heads: int = option(
        4,
        "Attention heads. Hidden layers share `hidden_channels` out among them; the layer that "
        "gives the logits averages them.",
        at_least=1,
    )
    attention_dropout: float = dropout_rate(0.0, "The dropout rate on the attention weights.")


class GINOptions(MessagePassingOptions):
    num_layers: int = 4
    dropout: float = 0.1
    norm: Norm = option(
        "batch", "The normalisation before each activation. The layers' own MLPs use batch norm."
    )
    residual: bool = True
    lr: float = 1e-3
    weight_decay: float = 0.0
