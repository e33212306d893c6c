"""IDGL's defaults for each kind of data, and the checks of its options."""

from typing import Any, get_args

from datamodules import Spec
from datamodules.errors import require
from zoo.core.options import require_at_least, require_choice, require_rates
from zoo.methods.idgl.similarity import Kind

# For one graph, for a collection, and for documents.
_DEFAULTS = {
    "hidden_channels": (16, 64, 64),
    "threshold": (0.0, 0.0, 0.4),
    "input_share": (0.8, 0.8, 0.5),
    "smoothness": (0.2, 0.0, 0.0),
    "tolerance": (1e-3, 1e-2, 4e-2),
    "dropout": (0.5, 0.0, 0.5),
    "input_dropout": (0.0, 0.0, 0.5),
    "lr": (0.01, 0.005, 0.004),
    "weight_decay": (5e-4, 0.0, 0.0),
}
_OF_THE_GRAPH = (
    *("anchors", "anchor_share", "similarity", "heads", "threshold", "input_share"),
    *("refined_share", "smoothness", "connectivity", "sparsity", "tolerance", "max_refinements"),
    *("dropout", "refinement_dropout", "knn", "max_dense_nodes"),
)


def resolve(spec: Spec, given: dict[str, Any]) -> dict[str, Any]:
    """Return the constructor's arguments, checked, with the data's defaults in place of None."""
    tokens = spec.get("tokens")
    kind = 2 if tokens else int(spec["collection"])
    chosen = given | {name: v[kind] for name, v in _DEFAULTS.items() if given[name] is None}

    def named(*names: str) -> dict[str, Any]:
        return {name: chosen[name] for name in names}

    require_choice("similarity", chosen["similarity"], get_args(Kind))
    if not tokens or chosen["num_layers"]:
        require_at_least(2, **named("num_layers"))
    require_at_least(2 if tokens else 1, **named("hidden_channels"))
    require_at_least(1, **named("heads", "word_channels", "knn"))
    require_at_least(0, **named("smoothness", "connectivity", "sparsity", "threshold", "tolerance"))
    require_at_least(0, **named("max_refinements", "warmup_epochs"))
    require_rates(**named("dropout", "refinement_dropout", "input_dropout"))
    if chosen["similarity"] != "attention":  # the only one that can exceed 1
        require_rates(**named("threshold"))
    for name, share in named("input_share", "refined_share").items():
        require(0 <= share <= 1, f"{name} must lie between 0 and 1, not {share}.")
    require(
        chosen["word_channels"] is None or (tokens and tokens["vectors"] is None),
        "word_channels applies only to documents whose word vectors are learned. Set it to null.",
    )
    require(
        not (chosen["batch_norm"] and spec["collection"]),
        "batch_norm does not apply to a collection: it would tie a graph to the rest of its batch.",
    )
    return chosen


def idle(chosen: dict[str, Any]) -> dict[str, str]:
    """Return the options that the others have switched off, each with the reason."""
    return {} if chosen["num_layers"] else dict.fromkeys(_OF_THE_GRAPH, "on the BiLSTM alone")
