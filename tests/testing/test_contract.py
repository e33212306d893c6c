"""Each check of `zoo.testing` fails a method that has its fault. test_methods.py has the rest."""

import logging
import os
from pathlib import Path

import pytest
import torch

import zoo
from datamodules import UsageError
from tests.support.easy import SMALL
from zoo import Method, Output
from zoo.testing import CHECKS, check_method

RELABELLING, ALONE = "relabelling_changes_nothing", "alone_equals_batched"


class Sound(Method):
    def __init__(self, spec, *, level="node", **options):
        if level not in (spec["level"], "all"):
            raise UsageError(f"{level}s only.")
        super().__init__(spec, **options)
        self.linear, self.head = torch.nn.Linear(spec["num_features"], 16), self.task.head(16)

    def forward(self, batch):
        z = self.linear(self.features(batch))
        return Output(self.logits(self.head(z, batch), batch), z)

    def features(self, batch):
        return batch.x

    def logits(self, logits, batch):
        return logits


class Detached(Sound):
    """Has no gradient, and gives up early to keep the test short."""

    def logits(self, logits, batch):
        self.trainer.should_stop = self.current_epoch > 5
        return logits * 0


class ReadsNodeNumbers(Sound):
    def features(self, batch):
        first = 0 if batch.batch is None else batch.ptr[batch.batch]
        x = batch.x
        return x + 0.1 * x * ((torch.arange(len(x)) - first) % 2)[:, None]


class CentresItsBatch(Sound):
    def logits(self, logits, batch):
        return logits - logits.mean(0)


class ForgetsItsProjection(Sound):
    def __init__(self, spec, **options):
        super().__init__(spec, **options)
        self.scale = 1 + torch.rand(spec["num_features"])  # should be a buffer

    def features(self, batch):
        return batch.x * self.scale


class StoresAnObject(Sound):
    def on_save_checkpoint(self, checkpoint):
        super().on_save_checkpoint(checkpoint)
        checkpoint["where"] = Path()


class TrainsOnTheTest(Sound):
    def training_step(self, batch, batch_idx):
        return super().training_step(next(iter(self.trainer.datamodule.test_dataloader())), 0)


class CopiesTheLabels(Sound):
    def logits(self, logits, batch):
        return logits if batch.y is None else logits + torch.eye(logits.size(1))[batch.y]


class TraceMovesAWeight(Sound):
    def trace(self, kind, batch, **options):
        self.linear.weight.mul_(0.99)


class TraceRaises(Sound):
    def trace(self, kind, batch, **options):
        raise KeyError("no such record")


class DividesByTheDegree(Sound):
    def features(self, batch):
        degree = batch.edge_index[0].bincount(minlength=len(batch.x))
        return batch.x / degree[:, None]


class DividesByTheNorm(Sound):
    def features(self, batch):
        return batch.x / batch.x.norm(dim=1, keepdim=True)


class Unseeded(Sound):
    calls = 0

    def features(self, batch):
        Unseeded.calls += 1
        return batch.x + Unseeded.calls


FAULTS = {
    Detached: ("learns", "should pass"),
    ReadsNodeNumbers: (RELABELLING, "numbered in another order"),
    CentresItsBatch: (ALONE, "a batch of its own"),
    ForgetsItsProjection: ("checkpoint_predicts_the_same", "loaded from its checkpoint"),
    StoresAnObject: ("checkpoint_predicts_the_same", "UnpicklingError"),
    TrainsOnTheTest: ("test_labels_unread", "when the test labels are changed"),
    CopiesTheLabels: ("test_labels_unread", "its test logits move"),
    Unseeded: ("test_labels_unread", "between two fits from one seed"),
    TraceMovesAWeight: ("diagnostics_change_no_score", "when traces are taken"),
    TraceRaises: ("diagnostics_change_no_score", "KeyError: 'no such record'"),
    DividesByTheDegree: ("degenerate_graphs_stay_finite", "The loss is not finite"),
    DividesByTheNorm: ("degenerate_graphs_stay_finite", "The loss is not finite"),
}


@pytest.mark.parametrize("method", FAULTS)
def test_a_fault_fails_its_check_on_every_task(method):
    check, words = FAULTS[method]
    with pytest.raises(AssertionError, match=f"^{method.__name__} fails {check}.\n") as caught:
        check_method(method, check, level="all")
    lines = str(caught.value).splitlines()[1:-1]
    assert [line.partition(":")[0] for line in lines] == [
        f"  {check}, on {level}" for level in ("nodes", "links", "graphs")
    ]
    assert all(words in line for line in lines)


def test_every_check_has_a_fault_and_the_method_without_them_passes():
    assert {check for check, _ in FAULTS.values()} == set(CHECKS)
    state, environment = torch.get_rng_state(), dict(os.environ)
    outcomes = check_method(Sound, level="all")
    assert outcomes == dict.fromkeys(CHECKS, "passed on nodes, links, graphs")
    assert torch.equal(torch.get_rng_state(), state) and not logging.root.manager.disable
    assert dict(os.environ) == environment and not list(Path().iterdir())


def test_all_failures_are_named_and_an_exception_spares_its_own_check_only():
    class Twice(ReadsNodeNumbers, TraceRaises):
        pass

    with pytest.raises(AssertionError, match=f"fails {RELABELLING}, diagnostics_change_no_score"):
        check_method(Twice)
    Twice.check_exceptions = {RELABELLING: "by design"}
    assert check_method(Twice, RELABELLING) == {RELABELLING: "excepted (by design) on nodes"}
    with pytest.raises(AssertionError, match="fails diagnostics_change_no_score"):
        check_method(Twice)


def test_mistakes_in_the_call_or_the_exceptions_are_refused():
    def excepting(**exceptions):
        return type("Excepting", (Sound,), {"check_exceptions": exceptions})

    for call, words in (
        (lambda: check_method(torch.nn.Linear), "takes a subclass of zoo.Method"),
        (lambda: check_method(Sound, "learn"), "Did you mean 'learns'"),
        (lambda: check_method(Sound, level="all", lr=0), "refuses nodes, links and graphs: lr"),
        (lambda: check_method(excepting(learn="slow")), "check_exceptions cannot be 'learn'"),
        (lambda: check_method(excepting(learns="")), "must give a reason for learns"),
    ):
        with pytest.raises(UsageError, match=words):
            call()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GPM", {"sampling": "independent"}),
        ("FGL", {}),
        ("IDGL", {"anchor_share": 0.5}),
        ("GSSC", {"random_features": 4, "eigenpairs": None}),
        ("GSSC", {"eigen_channels": 4}),
        ("GSSC", {"split_ties": True}),
        ("AgentGFM", {"coin_depth": 2.0, "steps": 3}),
    ],
    ids=str,
)
def test_each_built_in_exception_is_needed(name, options):
    declared = set()

    class Unexcused(getattr(zoo, name)):
        def __init__(self, spec, **options):
            super().__init__(spec, **options)
            declared.update(self.check_exceptions)
            self.check_exceptions = {}

    with pytest.raises(AssertionError, match="move by up to") as caught:
        check_method(Unexcused, RELABELLING, ALONE, **SMALL[name] | options)
    assert declared == {check for check in CHECKS if check in str(caught.value)}


def test_fgl_without_its_trees_needs_no_exception():
    outcomes = check_method(zoo.FGL, RELABELLING, local_share=1.0, **SMALL["FGL"])
    assert outcomes == {RELABELLING: "passed on nodes, links"}


def test_performer_attention_ignores_the_padding():
    outcomes = check_method(zoo.GPS, ALONE, attention="performer", **SMALL["GPS"])
    assert outcomes == {ALONE: "passed on nodes, links, graphs"}
