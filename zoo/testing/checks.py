"""The promises. Each takes a `Trial`, and raises if the method breaks it."""

from collections.abc import Callable
from copy import copy
from typing import Any

import torch
from pytorch_lightning.callbacks import EarlyStopping

import callbacks
from datamodules import InMemory
from zoo.testing import graphs
from zoo.testing.trial import Fit, Results, Trial, seed

_MOST_EPOCHS = 200
_BARS = {"accuracy": 0.85, "roc_auc": 0.75}  # guessing gives 1/3 and 1/2
_ALONE = 6  # how many items are predicted alone
_TRACES = [getattr(callbacks, name) for name in callbacks.__all__ if name.endswith("Trace")]


def learns(trial: Trial) -> None:
    """It comes to score well on the held-out half of easy data."""
    data = trial.data(split="50/50/0")
    metric = data.spec["metric"]
    bar = _BARS[metric]
    stop = EarlyStopping(f"val/{metric}", patience=_MOST_EPOCHS, mode="max", stopping_threshold=bar)
    trainer = trial.fit(data, stop, epochs=_MOST_EPOCHS).trainer
    score = float(trainer.callback_metrics[stop.monitor])
    reached = f"its validation {metric} is {score:.2f} after {trainer.current_epoch} epochs"
    _expect(score > bar, f"{reached}, and should pass {bar}.")


def relabelling_changes_nothing(trial: Trial) -> None:
    """Numbering a graph's nodes in another order changes only the order of the results."""
    model, given = trial.fitted.model, graphs.easy(trial.level, seed=1)
    random = torch.Generator().manual_seed(0)
    orders = [torch.randperm(len(graph.x), generator=random) for graph in given]
    before = trial.predict(model, InMemory(given))
    after = trial.predict(model, InMemory(list(map(graphs.relabelled, given, orders))))
    if trial.level != "graph":
        before = {name: rows[orders[0]] for name, rows in before.items()}
    _expect_same(before, after, "when the nodes are numbered in another order")


class _OneByOne(InMemory):
    def batch_size_for(self, module: object) -> int:
        return 1


def alone_equals_batched(trial: Trial) -> None:
    """A graph, node or link gets the same result whichever others share its batch."""
    model, given = trial.fitted.model, graphs.easy(trial.level, seed=1)
    if trial.level == "link":
        together, alone = _links_together_and_alone(trial)
    else:
        together = trial.predict(model, InMemory(given))
        alone = trial.predict(model, _OneByOne(given), batches=_ALONE)
    together = {name: rows[:_ALONE] for name, rows in together.items()}
    _expect_same(together, alone, f"when each {trial.level} is in a batch of its own")


@torch.no_grad()
def _links_together_and_alone(trial: Trial) -> tuple[Results, Results]:
    model, data = trial.fitted.model.eval(), trial.fitted.data
    batch, alone = next(iter(data.val_dataloader())), []
    for row in range(_ALONE):
        one = copy(batch)
        one.update({name: batch[name][[row]] for name in ("target_index", "row_index", "y")})
        alone.append(model(one).logits)
    return {"logits": model(batch).logits}, {"logits": torch.cat(alone)}


def checkpoint_predicts_the_same(trial: Trial) -> None:
    """A checkpoint opens without unpickling code, and holds all that the predictions need."""
    fit, path = trial.fitted, trial.folder / "model.ckpt"
    before = trial.results
    fit.trainer.save_checkpoint(path, weights_only=False)
    seed(1)  # what the constructor draws and does not store must come out otherwise
    loaded = trial.method.load_from_checkpoint(path, weights_only=True)
    after = trial.outcome(Fit(loaded, trial.data(), fit.trainer))
    _expect_same(before, after, "once the model is loaded from its checkpoint")


def test_labels_unread(trial: Trial) -> None:
    """With every test label wrong, it trains, tests and predicts to the same outputs."""
    data = trial.data()
    y, rows = data.graph.y, data.split.test
    y[rows] = (y[rows] + 1) % len(data.spec["classes"])
    _expect_repeated(trial, trial.fit(data), "when the test labels are changed")


class _EveryTrace(callbacks.TraceLogger):
    """Asks for what the built-in diagnostics do, and draws no figure."""

    error: Exception | None = None

    def report(self, module: Any, batches: dict[str, Any]) -> None:
        try:
            for kind in _TRACES:
                for batch in batches.values():
                    module.trace(kind, batch)
        except Exception as error:  # the base class would make it a warning
            self.error = error


def diagnostics_change_no_score(trial: Trial) -> None:
    """Asking for every trace after each epoch leaves the outputs as they were."""
    fit = trial.fit(trial.data(), tracer := _EveryTrace(every_n_epochs=1))
    if tracer.error is not None:
        raise tracer.error
    _expect_repeated(trial, fit, "when traces are taken during the fit")


def degenerate_graphs_stay_finite(trial: Trial) -> None:
    """It trains and predicts on lone nodes, graphs without edges and features of zero."""
    for description, given in graphs.degenerate(trial.level).items():
        fit = trial.fit(trial.data(given), epochs=2)
        _expect_finite(trial.predict(fit.model, fit.data), description)
    if trial.level != "link":
        lone = InMemory([graphs.lone_node(trial.level)], allow_drift=True)
        _expect_finite(trial.predict(trial.fitted.model, lone), "a graph of one node")


BY_NAME: dict[str, Callable[[Trial], None]] = {
    check.__name__: check
    for check in (
        learns,
        relabelling_changes_nothing,
        alone_equals_batched,
        checkpoint_predicts_the_same,
        test_labels_unread,
        diagnostics_change_no_score,
        degenerate_graphs_stay_finite,
    )
}


def _expect(holds: object, message: str) -> None:
    if not holds:  # not `assert`, which python -O removes
        raise AssertionError(message)


def _expect_finite(results: Results, description: str) -> None:
    for name, values in results.items():
        _expect(values.isfinite().all(), f"its {name} hold NaN or infinity on {description}.")


def _expect_same(expected: Results, found: Results, when: str) -> None:
    """Equal but for rounding, which follows the order of sums."""
    for name, values in expected.items():
        gap, scale = (values - found[name]).abs().max(), values.abs().max()
        _expect(gap <= 1e-4 * scale, f"its {name} move by up to {gap:.2g} {when}.")


def _expect_repeated(trial: Trial, fit: Fit, when: str) -> None:
    try:
        _expect_same(trial.results, trial.outcome(fit), when)
    except AssertionError:
        again = trial.outcome(trial.fit(trial.data()))
        _expect_same(trial.results, again, "between two fits from one seed, so this cannot be told")
        raise
