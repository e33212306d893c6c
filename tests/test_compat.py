"""Each test fails when another library moves a private part that `zoo.compat` uses."""

import pytest
import torch
from jsonargparse import ArgumentError, ArgumentParser
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import StochasticWeightAveraging
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.strategies import DDPStrategy

import zoo
from datamodules import InMemory
from tests.support.helpers import blobs, checkpoint, trainer
from zoo import compat


def test_an_edit_in_place_is_counted():
    x = torch.ones(2)
    before = compat.edit_count(x)
    assert x.neg() is not x and compat.edit_count(x) == before < compat.edit_count(x.neg_())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_multiplies_ordinary_tensors():
    given = torch.randn(3, 5).T, torch.randn(4, 3), torch.randn(4)
    torch.testing.assert_close(compat.onednn_linear(*given), torch.nn.functional.linear(*given))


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


def fitted(**options):
    data = InMemory(blobs())
    (fit := trainer(**{"max_epochs": 2, **options})).fit(zoo.MLP(data.spec), data)
    return fit


def test_a_dumped_checkpoint_is_the_one_that_lightning_saves():
    (fit := fitted()).save_checkpoint("saved.ckpt")
    assert repr(compat.dump_checkpoint(fit)) == repr(checkpoint("saved.ckpt"))


@pytest.mark.parametrize("ignored", [False, True])
def test_a_slurm_checkpoint_is_loaded_unless_it_is_ignored(ignored, monkeypatch):
    fitted().save_checkpoint("hpc_ckpt_1.ckpt")
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    data, fit = InMemory(blobs()), trainer(max_epochs=3)
    if ignored:
        compat.ignore_slurm_checkpoints(fit)
    fit.fit(zoo.MLP(data.spec), data)
    assert (fit.ckpt_path is None) == ignored


@pytest.mark.parametrize(("strategy", "found"), [("ddp", 1), ("ddp_spawn", 0), ("auto", 0)])
def test_only_ddp_runs_the_script_again(strategy, found):
    assert (compat.script_launcher(trainer(strategy=strategy)) is not None) == found


def test_a_fit_can_stop_early_once_it_has_done_its_least_epochs():
    assert not compat.can_stop_early(trainer(min_epochs=2))
    assert compat.can_stop_early(fitted(min_epochs=2))


def test_the_averaged_model_is_what_a_whole_fit_ends_with():
    model = fitted(callbacks=(swa := StochasticWeightAveraging(0.1, 1))).lightning_module
    averaged = compat.averaged_model(swa)  # of which Lightning takes the parameters alone
    torch.testing.assert_close(list(averaged.parameters()), list(model.parameters()))
    assert model.inputs.curves.any()


def test_a_validation_after_training_belongs_to_the_last_epoch():
    class Again(Callback):
        def on_validation_end(self, trainer, _):
            seen.append(trainer.current_epoch)

        def on_train_end(self, trainer, _):
            compat.validate_after_training(trainer)

    seen = []
    assert fitted(callbacks=Again(), num_sanity_val_steps=0).current_epoch == 2
    assert seen == [0, 1, 1]


def test_a_checkpoint_of_an_epochs_end_is_closed_as_lightning_would_close_it():
    class Dump(Callback):
        def on_train_epoch_end(self, trainer, _):
            self.checkpoint = compat.dump_checkpoint(trainer)

    after = compat.dump_checkpoint(fitted(callbacks=(dump := Dump())))["loops"]["fit_loop"]
    loop = dump.checkpoint["loops"]["fit_loop"]
    assert loop["epoch_progress"] != after["epoch_progress"]
    compat.close_epoch(dump.checkpoint)
    assert loop["epoch_progress"] == after["epoch_progress"]
    assert not any(loop["epoch_loop.batch_progress"]["current"].values())


def test_a_loggers_arguments_can_be_changed_before_its_run_starts(wandb):
    logger = WandbLogger(name="old")
    compat.wandb_arguments(logger)["name"] = "new"
    assert logger.experiment.name == "new"


@pytest.mark.skipif(torch.__version__ < "2.7", reason="it has no such switch")
def test_an_exported_program_takes_a_size_of_one():
    from torch.fx.experimental import _config

    with compat.tracing_sizes_of_one():
        assert _config.backed_size_oblivious
    assert not _config.backed_size_oblivious


def test_a_workspace_gives_its_layout():
    from wandb_workspaces.workspaces import Section, Workspace

    spec = compat.workspace_spec(Workspace("", "project", "view", [Section(name="Mine")]))
    assert [one["name"] for one in spec["section"]["panelBankConfig"]["sections"]] == ["Mine"]
