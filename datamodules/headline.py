"""Choose the headline score: the one that is printed, stored and ranked by."""

from torch import Tensor

from datamodules.graph import GraphData
from datamodules.spec import Spec

_RARE = 0.4
"""A class is rare with at most this part of an even share: a fifth of the items, of two classes."""


def usual_metric(graph: GraphData) -> str:
    """Return the source's own score, or else one that neither guessing nor a large unit can win.

    It goes by all the labels, so that every split of the data has the same headline.
    """
    if graph.metric:
        return graph.metric
    if graph.target_kind == "regression":
        return "mae" if graph.y.size(1) == 1 else "normalised_mae"
    if graph.target_kind == "multilabel":
        # Guessing gets an average precision of the label's share, which is high if 0 is rare.
        zeros, known = (graph.y == 0).sum(0), (~graph.y.isnan()).sum(0)
        return "roc_auc" if _any_rare(zeros, known / 2) else "ap"
    counts = graph.y[graph.y >= 0].bincount()
    counts = counts[counts > 0]
    if not _any_rare(counts, counts.double().mean()):
        return "accuracy"
    return "roc_auc" if graph.target_kind == "binary" else "balanced_accuracy"


def _any_rare(counts: Tensor, even: Tensor) -> bool:
    return bool(((counts > 0) & (counts <= _RARE * even.double())).any())


def with_metric(spec: Spec, named: str | None) -> Spec:
    """Return `spec` with the headline that the user has `named`, if any."""
    return spec if named is None else spec | {"metric": named}
