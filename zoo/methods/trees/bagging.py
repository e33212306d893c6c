"""Grow a random forest by scikit-learn, and hold it in the same text as boosted trees."""

from typing import Any

import numpy as np
from scipy.special import logit

from zoo.methods.trees.boosting import Loss
from zoo.methods.trees.forest import Forest, constant_tree, threads
from zoo.methods.trees.options import TreesOptions

_LEAST_PROBABILITY = 1e-6


def bag(
    rows: np.ndarray, forest: Forest, loss: Loss, options: TreesOptions, seed: int, epoch: int
) -> Forest:
    """Return the forest with an epoch's rounds more. Each tree estimates one output by itself."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    weights = np.broadcast_to(loss.weight, loss.y.shape)
    if forest.rounds <= 1:  # the first round is the mean, which keeps probabilities off 0 and 1
        means = (weights * loss.y).sum(0) / weights.sum(0).clip(_LEAST_PROBABILITY)
        forest = Forest(forest.width, forest.outputs, tuple(map(constant_tree, means.tolist())))
    amounts = loss.kind == "squared"
    settings = {
        "n_estimators": options.rounds_per_epoch,
        "criterion": "squared_error" if amounts else "entropy",
        "max_features": options.feature_fraction or (1 / 3 if amounts else "sqrt"),
        "max_leaf_nodes": options.num_leaves,
        "min_samples_leaf": options.min_data_in_leaf or 2,
        "random_state": np.random.RandomState([seed, epoch]),
        "n_jobs": threads(rows.size),
    }
    kind, grown = RandomForestRegressor if amounts else RandomForestClassifier, []
    for y, weight in zip(loss.y.T, weights.T, strict=True):
        if not (known := weight > 0).any():
            grown.append([constant_tree(0.0)] * options.rounds_per_epoch)
            continue
        fitted = kind(**settings).fit(np.asfortranarray(rows[known]), y[known], weight[known])
        outcomes = np.ones(1) if amounts else fitted.classes_
        grown.append([_text(tree.tree_, outcomes) for tree in fitted.estimators_])
    return forest.plus([tree for round_ in zip(*grown, strict=True) for tree in round_])


def logits(means: np.ndarray, kind: str) -> np.ndarray:
    """Turn the trees' means [R, K] into what the task's loss of that `kind` takes."""
    if kind == "squared":
        return means
    p = means.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return logit(p) if kind == "sigmoid" else np.log(p)


def _text(tree: Any, outcomes: np.ndarray) -> str:
    """Write scikit-learn's tree as LightGBM would, which numbers its leaves −1, −2 and so on."""
    value, splits = tree.value[:, 0] @ outcomes, tree.children_left >= 0
    if not splits.any():
        return constant_tree(float(value[0]))
    number = np.where(splits, splits.cumsum() - 1, -(~splits).cumsum())
    left, right = tree.children_left[splits], tree.children_right[splits]
    cost = tree.impurity * tree.weighted_n_node_samples
    unused = np.zeros(len(left) + 1, int)
    lines = {
        "split_feature": tree.feature[splits],
        "split_gain": (cost[splits] - cost[left] - cost[right]).round(4),
        "threshold": tree.threshold[splits],
        "decision_type": unused[1:] + 2,
        "left_child": number[left],
        "right_child": number[right],
        **dict.fromkeys(("internal_value", "internal_weight", "internal_count"), unused[1:]),
        "leaf_value": value[~splits].round(6),
        **dict.fromkeys(("leaf_weight", "leaf_count"), unused),
    }
    body = (f"{key}={' '.join(map(str, each.tolist()))}\n" for key, each in lines.items())
    return f"num_leaves={len(unused)}\nnum_cat=0\n{''.join(body)}"
