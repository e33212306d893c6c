"""Each test fails when another library moves a private part that `zoo.compat` uses."""

import pytest
import torch
from jsonargparse import ArgumentError, ArgumentParser
from pytorch_lightning import Callback
from pytorch_lightning.strategies import DDPStrategy

import zoo
from datamodules import InMemory
from tests.support.helpers import blobs, trainer
from zoo import compat


def test_an_edit_in_place_is_counted():
    x = torch.ones(2)
    before = compat.edit_count(x)
    assert x.neg() is not x and compat.edit_count(x) == before < compat.edit_count(x.neg_())


@pytest.mark.parametrize(
    ("given", "used"), [({}, True), ({"find_unused_parameters": False}, False)]
)
def test_ddp_is_told_to_find_unused_parameters_unless_the_user_chose(given, used, monkeypatch):
    strategy = DDPStrategy(parallel_devices=[torch.device("cpu")], **given)
    compat.allow_unused_parameters(strategy)
    wrapper = "pytorch_lightning.strategies.ddp.DistributedDataParallel"
    monkeypatch.setattr(wrapper, lambda **options: options)
    assert strategy._setup_model(torch.nn.Identity())["find_unused_parameters"] is used


@pytest.mark.parametrize("synced", [False, True])
def test_sync_batchnorm_is_noticed(synced):
    strategy = trainer(strategy="ddp", sync_batchnorm=synced).strategy
    assert compat.syncs_batch_norm(strategy) is synced


def test_only_a_methods_own_logged_keys_are_spared_the_move(monkeypatch):
    class Logs(Callback):
        def on_train_epoch_end(self, trainer, model):
            model.log("theirs", 1.0)

        def on_train_epoch_start(self, trainer, model):
            moved.clear()

        def on_train_end(self, trainer, model):
            assert moved == ["theirs"]

    moved, data = [], InMemory(blobs())
    record = "pytorch_lightning.trainer.connectors.logger_connector.result._ResultMetric"
    monkeypatch.setattr(f"{record}.to", lambda self, *_, **__: moved.append(self.meta.name) or self)
    trainer(max_epochs=2, limit_val_batches=0, callbacks=Logs()).fit(zoo.MLP(data.spec), data)


def test_a_class_has_the_path_that_the_parser_writes():
    assert compat.shortest_path(torch.nn.ReLU) == "torch.nn.ReLU"


def test_the_parser_asks_before_it_imports_and_only_inside_the_block():
    def refuse(path, stock):
        raise ImportError(f"not {path}")

    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--layer", type=torch.nn.Module)
    with (
        compat.checking_imports(refuse),
        pytest.raises(ArgumentError, match=r"not torch\.nn\.ReLU"),
    ):
        parser.parse_args(["--layer=torch.nn.ReLU"])
    assert parser.parse_args(["--layer=torch.nn.ReLU"]).layer.class_path == "torch.nn.ReLU"
