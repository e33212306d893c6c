"""`best.ckpt` holds the weights that earned the best validation score, whatever the options."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.strategies import DDPStrategy, FSDPStrategy
from torch.optim.lr_scheduler import ChainedScheduler, CyclicLR, OneCycleLR, StepLR

import zoo
from datamodules import Benchmark, InMemory, UsageError
from tests.support.helpers import WINE, blobs, checkpoint, read_rows, result, trainer
from zoo.core.strategies import require_whole_weights

FIT = f"fit --model GCN {WINE} --diagnostics 0 --model.metric loss --run_dir run"
BATCHES = "--data.num_neighbors [2] --data.batch_size 3 --model.lr 0.2"  # four steps an epoch
WITNESS = "--trainer.callbacks+=tests.runs.test_selection.Witness"
SWA = "--trainer.callbacks+=StochasticWeightAveraging --trainer.callbacks.swa_lrs 0.05"


class Witness(Callback):
    """Keeps each validation's loss and weights."""

    seen = []  # noqa: RUF012

    def on_fit_start(self, *_):
        self.seen.clear()

    def on_validation_batch_end(self, trainer, model, *_):
        self.weights = {name: value.clone() for name, value in model.state_dict().items()}

    def on_validation_end(self, trainer, model):
        if not trainer.sanity_checking:
            self.seen.append((float(trainer.callback_metrics["val/loss"]), self.weights))

    def on_test_start(self, trainer, model):
        Witness.tested = model.state_dict()


class TimeIsUp(Callback):
    """Stops in the middle of the second epoch, as `max_time` may."""

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop |= trainer.global_step == 6


class Swapping(Callback):
    """Validates other weights than it trains, and tells no checkpoint of them."""

    def on_validation_start(self, trainer, model):
        for parameter in model.parameters():
            parameter.data *= 2

    def on_validation_end(self, trainer, model):
        for parameter in model.parameters():
            parameter.data /= 2


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def assert_best_is_kept():
    loss, weights = min(Witness.seen, key=lambda seen: seen[0])
    best = checkpoint("run/best.ckpt")
    assert same(weights, best["state_dict"]) and same(weights, Witness.tested)
    assert result("run")["scores"]["val/loss"] == loss and "calibration" in best["zoo"]
    row = read_rows("run/metrics.csv")[result("run")["best_epoch"]]
    assert float(row["val/loss"]) == pytest.approx(loss)


@pytest.mark.parametrize(
    ("options", "validations"),
    [
        (f"{BATCHES} --trainer.val_check_interval 1 --trainer.num_sanity_val_steps 1", 12),
        (f"{BATCHES} --trainer.val_check_interval 3", 4),
        (f"{BATCHES} --trainer.val_check_interval 5 --trainer.check_val_every_n_epoch null", 3),
        (f"{BATCHES} --trainer.max_steps 2", 1),
        (f"{BATCHES} --trainer.callbacks+=tests.runs.test_selection.TimeIsUp", 2),
        (f"{BATCHES} --trainer.limit_val_batches 1", 3),
        ("--trainer.check_val_every_n_epoch 2", 2),
        ("--trainer.callbacks+=EMAWeightAveraging --trainer.callbacks.decay 0.5", 3),
        ("--trainer.callbacks+=tests.runs.test_selection.Swapping", 4),
        (f"{SWA} --trainer.callbacks.swa_epoch_start 2 --model.schedule cosine", 4),
    ],
)
def test_the_scored_weights_are_stored_and_tested(cli, options, validations):
    cli(f"{FIT} --trainer.max_epochs 3 {options} {WITNESS}")
    assert len(Witness.seen) == validations
    assert_best_is_kept()


def test_an_average_is_validated_even_if_patience_ends_the_fit(cli):
    options = "--trainer.callbacks.swa_epoch_start 15 --trainer.max_epochs 99 --patience 4"
    cli(f"{FIT} --model.lr 0.3 {SWA} {options} {WITNESS}")
    *epochs, (_, average) = Witness.seen
    assert 15 < len(epochs) < 99
    for name in dict(zoo.GCN.load_from_checkpoint("run/best.ckpt").named_parameters()):
        mean = torch.stack([weights[name] for _, weights in epochs[13:-1]]).mean(0)
        torch.testing.assert_close(average[name], mean)
    assert same(epochs[-1][1], checkpoint("run/last.ckpt")["state_dict"])
    assert_best_is_kept()


def test_pruned_weights_are_stored_as_they_were_scored(cli):
    pruning = "--trainer.callbacks+=ModelPruning --trainer.callbacks.pruning_fn l1_unstructured"
    cli(f"{FIT} --trainer.max_epochs 4 {pruning} --trainer.callbacks.amount 0.05")
    cli("validate --ckpt_path run/best.ckpt --run_dir again")
    assert result("run")["best_epoch"] > 0
    assert result("again")["scores"]["val/loss"] == result("run")["scores"]["val/loss"]
    assert "pruning_fn: l1_unstructured" in Path("run/config.yaml").read_text()


def test_a_fit_with_an_average_resumes(cli):
    cli(f"{FIT} --trainer.max_epochs 3 {SWA} --trainer.callbacks.swa_epoch_start 2 {WITNESS}")
    cli("fit --ckpt_path run/last.ckpt --trainer.max_epochs 5 --trust true")
    assert len(Witness.seen) == 3 and result("run")["epochs"] == 5


def test_a_slurm_requeues_checkpoint_is_not_loaded(cli, monkeypatch):
    cli(f"{FIT}0 --trainer.max_epochs 1")
    Path("run").mkdir()
    for place in ("run", "."):
        shutil.copy("run0/last.ckpt", f"{place}/hpc_ckpt_1.ckpt")
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    cli(f"{FIT} --trainer.max_epochs 4 {WITNESS}")
    assert len(Witness.seen) == 4
    assert_best_is_kept()
    cli("test --ckpt_path run/best.ckpt --run_dir again")
    assert result("again")["scores"]["test/loss"] == result("run")["scores"]["test/loss"]


def test_seconds_cover_every_attempt(cli, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("zoo.runs.recorder.perf_counter", lambda: now[0])
    monkeypatch.setattr(zoo.GCN, "on_train_batch_start", lambda *_: now.append(now.pop() + 10))
    cli(f"{FIT} --trainer.max_epochs 3")
    now[0] += 500
    cli("fit --ckpt_path run/last.ckpt --trainer.max_epochs 5")
    assert result("run")["seconds"] == 50


@pytest.mark.parametrize(
    ("make", "steps"),
    [
        (lambda o: OneCycleLR(o, 0.1, total_steps=6), 6),
        (lambda o: CyclicLR(o, 0.01, 0.1), 6),
        (lambda o: ChainedScheduler([CyclicLR(o, 0.01, 0.1)]), 6),
        (lambda o: StepLR(o, 1), 2),
    ],
)
def test_a_scheduler_is_stepped_as_often_as_it_counts(make, steps):
    data = InMemory(blobs(), num_neighbors=[2], batch_size=18)
    model = zoo.MLP(data.spec)
    model.use_optimizer(lr_scheduler=make)
    (fit := trainer(max_epochs=2)).fit(model, data)
    scheduler = model.lr_schedulers()
    assert fit.global_step == 6
    assert getattr(scheduler, "_schedulers", [scheduler])[0].last_epoch == steps


def test_a_cycle_that_ends_before_the_fit_is_refused(cli):
    cycle = json.dumps({"class_path": "OneCycleLR", "init_args": {"max_lr": 1, "total_steps": 3}})
    said = cli(f"{FIT} --trainer.max_epochs 4 --lr_scheduler", cycle, status=2).err
    assert "--trainer.max_steps 3, or give the scheduler total_steps 4" in said


@pytest.mark.parametrize("name", ["deepspeed_stage_2", "fsdp"])
def test_strategies_that_divide_the_weights_are_refused(cli, name):
    assert "need them whole" in cli(f"{FIT} --trainer.strategy {name}", status=2).err


def test_a_built_strategy_is_refused_too():
    require_whole_weights(DDPStrategy())
    with pytest.raises(UsageError, match="FSDPStrategy divides"):
        require_whole_weights(FSDPStrategy())


def test_apples_gpu_is_passed_over_with_the_reason(cli, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(
        "pytorch_lightning.accelerators.MPSAccelerator.is_available", lambda *_: True
    )
    monkeypatch.setattr(
        "lightning_fabric.accelerators.mps.MPSAccelerator.is_available", lambda *_: True
    )
    assert "float64" in cli(f"{FIT} --trainer.accelerator mps", status=2).err
    assert "Running on the CPU: Apple's" in cli(f"{FIT} --trainer.max_epochs 1").err


class Activated(zoo.GCN):
    def __init__(self, spec: dict, *, act: torch.nn.Module | None = None, **options):
        super().__init__(spec, **options)
        self.act = act


class Ignoring(Activated):
    def __init__(self, spec: dict, *, act: torch.nn.Module | None = None, **options):
        super().__init__(spec, act=act, **options)
        self.save_hyperparameters(ignore="act")


@pytest.mark.filterwarnings("ignore:Attribute 'act'", "ignore:attribute 'act'")
def test_an_argument_that_no_checkpoint_can_hold_is_refused_before_training(cli):
    data = Benchmark("Wine")
    for value in (torch.nn.ReLU(), [torch.nn.ReLU()], lambda x: x):
        fit = trainer(max_epochs=1, enable_checkpointing=True)
        with pytest.raises(UsageError, match="argument act holds"):
            fit.fit(Activated(data.spec, act=value), data)
        assert fit.global_step == 0
    line = f"fit {WINE} --trainer.max_epochs 1 --diagnostics 0 --model tests.runs.test_selection."
    assert "holds a ReLU" in cli(f"{line}Activated --model.act torch.nn.ReLU", status=2).err
    cli(f"{line}Ignoring --model.act torch.nn.ReLU --run_dir run")  # the remedy that it names
    cli("test --ckpt_path run/best.ckpt --trust true --run_dir again")
    assert result("again")["test"] == result("run")["test"]
    assert Ignoring.load_from_checkpoint("run/best.ckpt", act=torch.nn.ReLU()).act


class OwnStep(zoo.GCN):
    def training_step(self, batch, batch_idx):
        self.returned = self.task.loss(self(batch).logits, batch.y)
        return {"loss": self.returned}


class Penalised(zoo.GCN):
    def training_step(self, batch, batch_idx):
        self.returned = super().training_step(batch, batch_idx) + 7
        return self.returned


@pytest.mark.parametrize("kind", [OwnStep, Penalised])
@pytest.mark.parametrize("accumulated", [1, 2])
def test_an_own_training_step_has_its_loss_logged(kind, accumulated):
    data = InMemory(blobs())
    model = kind(data.spec, schedule="plateau")
    (fit := trainer(max_epochs=2, accumulate_grad_batches=accumulated)).fit(model, data)
    assert fit.callback_metrics["train/loss"].item() == pytest.approx(model.returned.item())
