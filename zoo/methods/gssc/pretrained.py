"""The shipped weights for molecules, and the form of network that they fit."""

from typing import Any

import torch
from torch import nn

from zoo.core import checkpoint_format
from zoo.layers.norm import BatchNorm, FixedNorm

NAME = "gssc-molecules"
FORM: dict[str, Any] = {
    "hidden_channels": 96,
    "num_layers": 4,
    "local": "gine",
    "global_branch": True,
    "eigenpairs": 12,
    "laplacian": "normalised",
    "split_ties": False,
    "random_features": None,
    "phi": "polynomial",
    "phi_channels": 8,
    "edge_kernel": False,
    "gain": "per_channel",
    "selection": False,
    "self_term": "own",
    "degree_scaling": True,
    "output_map": True,
    "projections": True,
    "layout": "gps",
    "norm": "batch",
    "gate": False,
    "walk_steps": 12,
    "walk_channels": 16,
    "eigen_channels": 0,
    "jumping_knowledge": False,
    "context": "none",
    "rescale": False,
}
"""Every option that changes what the encoder computes, as it was in pretraining."""


def differences(options: Any) -> list[str]:
    """Return the options that are set, and to another value than in pretraining."""
    return [name for name, value in FORM.items() if getattr(options, name) not in (None, value)]


def load_into(network: nn.Module) -> None:
    """Give the encoder the shipped weights, unless it is built for its shapes alone.

    Its norms keep the statistics of pretraining. Those of a small assay would blow up whatever is
    rare in it, such as rings.
    """
    for name, part in list(network.named_modules()):
        if isinstance(part, BatchNorm):
            network.set_submodule(name, FixedNorm(part))
    if torch.get_default_device().type != "meta":
        weights = checkpoint_format.load(checkpoint_format.shipped()[NAME])["state_dict"]
        own = {name: weights[f"network.{name}"] for name in network.state_dict()}
        network.load_state_dict(own)
