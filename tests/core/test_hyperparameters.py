"""Which stored options a resumed or a fine-tuned run keeps."""

import pytest
import torch

import zoo
from datamodules import UsageError
from tests.support.easy import Easy
from zoo.core.hyperparameters import bound_to_data, changes, for_new_data, require_same_options


class OwnOptions(zoo.MethodOptions):
    noise: float = zoo.option(0.0, on_resume="free")
    """Only training sees it."""
    pull: float = zoo.option(0.0, tied_to=("domains",))
    """Towards the other domain."""
    odd_dropout: float = 0.0
    """Evaluation sees it too."""


class Own(zoo.Method):
    options: OwnOptions

    def __init__(self, spec, edge_dropout: float = 0.0, knn: int | None = None, **options):
        super().__init__(spec, **options)

    def forward(self, batch):
        raise NotImplementedError


def test_a_declaration_says_what_may_change_on_resume_and_otherwise_the_name_does():
    spec = Easy().spec
    stored = dict(Own(spec).hparams)
    require_same_options(Own(spec, noise=1, edge_dropout=0.5, lr=0.5), stored)
    for name in ("pull", "odd_dropout"):
        with pytest.raises(UsageError, match=rf"^--model.{name} \(it was 0.0\) cannot change"):
            require_same_options(Own(spec, **{name: 0.5}), stored)


def test_tuples_and_tensors_are_compared_by_value():
    class Scaled(Own):
        def __init__(self, spec, sizes=(1, 2), scale=None, **options):
            super().__init__(spec, **options)

    model = Scaled(Easy().spec, scale=torch.ones(2))
    assert changes(model, {"sizes": [1, 2], "scale": torch.ones(2)}) == {}
    assert changes(model, {"scale": [1, 2]}) == {"scale": "--model.scale (it was [1, 2])"}


@pytest.mark.parametrize(
    ("news", "weights", "lost"),
    [
        ({}, [1, 2, 3], set()),
        ({"domains": True}, None, {"pull"}),
        ({"has_edges": False}, None, {"knn"}),
        ({"classes": ["a", "b"]}, "balanced", set()),
        ({"classes": ["a", "b"]}, [1, 2, 3], {"class_weights"}),
        ({"target_kind": "regression"}, None, {"class_weights", "metric", "regression_loss"}),
    ],
)
def test_fine_tuning_keeps_an_option_while_the_data_agrees_on_its_keys(news, weights, lost):
    old = Easy().spec
    stored = dict(Own(old, class_weights=weights).hparams)
    kept = for_new_data(Own, stored, old, old | news)
    assert kept == {name: value for name, value in stored.items() if name not in lost}


def test_for_unknown_data_no_bound_option_is_kept():
    bound = {"pull", "knn", "class_weights", "metric", "regression_loss", "pooling", "link_head"}
    bound |= {"descriptors", "link_paths"}
    assert bound_to_data(Own) == bound
    stored = dict(Own(spec := Easy().spec).hparams)
    assert stored.keys() - for_new_data(Own, stored, spec, None).keys() == bound
