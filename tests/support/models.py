"""Every built-in method and its main variants, with options that make a fit quick."""

import zoo
from zoo.plugins import built_in

RECOMMENDERS = ("Popularity", "EASE", "LightGCN")

MODELS = {
    "MLP": {},
    "GCN": {},
    "SAGE": {"residual": True, "norm": "batch", "jumping_knowledge": "cat"},
    "GAT": {"norm": "layer", "linear_head": True},
    "GIN": {"num_layers": 2},
    "FGL": {"stage_epochs": 30},
    "FGL-full": {"stage_epochs": 30, "aggregator": "full"},
    "FGL-attention": {"stage_epochs": 30, "aggregator": "attention"},
    "AgentGFM": {"hidden_channels": 16, "key_channels": 4, "steps": 2},
    "AgentGFM-svd": {"hidden_channels": 16, "key_channels": 4, "svd_channels": 8, "steps": 2},
    "GPM": {"hidden_channels": 16, "eval_patterns": 16},
    "GPS": {"num_layers": 1, "hidden_channels": 16},
    "GSSC": {"num_layers": 1, "hidden_channels": 16},
    "IDGL": {},
    "IDGL-ANCH": {"anchors": 20},
    "Trees": {"rounds_per_epoch": 5},
}


def general_models():
    """The built-in methods that take more than edge tables."""
    return {name: kind for name, kind in built_in(zoo.Method).items() if name not in RECOMMENDERS}


def make(name, data, **options):
    return getattr(zoo, name.partition("-")[0])(data.spec, **MODELS[name], **options)
