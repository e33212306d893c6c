"""Settings come to a config, which is plain data."""

import pickle
from pathlib import Path

import pytest
import torch
import yaml

import zoo
from datamodules import Benchmark, UsageError
from tests.support.helpers import ROOT, checkpoint
from zoo.runs.building import build
from zoo.runs.resolving import resolve

WINE = {"data": "Benchmark", "data.name": "Wine"}
GCN = {"model": "GCN", **WINE}


def test_it_knows_what_was_set_outright_and_what_by_a_file():
    settings = [("config", "configs/idgl/wine.yaml"), ("model.init_args.heads", "3")]
    config = resolve([*settings, ("trainer.logger", "CSVLogger"), ("trainer.logger.save_dir", "l")])
    assert config.explicit == {"model.heads", "trainer.logger", "trainer.logger.save_dir"}
    assert {"model.knn", "seed_everything"} < config.chosen and "model.pooling" not in config.chosen
    assert (config.model.kind, config.model.options["heads"], config.seed) == (zoo.IDGL, 3, 6600)
    assert config.trainer["logger"]["init_args"]["save_dir"] == "l"
    assert config.trainer["devices"] == 1


def test_its_dict_resolves_to_itself_and_it_survives_pickling():
    config = resolve(GCN | {"optimizer": "AdamW", "optimizer.lr": 0.5, "patience": None})
    assert config.model.options["lr"] == 0.5 and "lr" not in config.optimizer.options
    again = resolve({"config": yaml.safe_load(yaml.safe_dump(config.to_dict()))})
    assert again.to_dict() == config.to_dict() and pickle.loads(pickle.dumps(config)) == config


def test_a_variation_is_what_resolving_would_give_and_its_data_is_read_once(monkeypatch):
    reads, read = [], Benchmark.read
    changes = {"seed_everything": 3, "data.split": "60/20/20", "model.hidden_channels": 8}
    config, wanted, shelf = resolve(GCN), build(resolve(GCN | changes)), {}
    monkeypatch.setattr(Benchmark, "read", lambda *given: reads.append(1) or read(*given))
    first, varied = build(config, shelf), build(config.with_options(changes), shelf)
    assert len(reads) == 1 and config.model.options["hidden_channels"] == 64
    assert varied.stored_config() == wanted.stored_config() != first.stored_config()
    assert varied.data.split.train.equal(wanted.data.split.train)
    weights = wanted.model.state_dict()
    assert all(value.equal(weights[name]) for name, value in varied.model.state_dict().items())
    with pytest.raises(UsageError, match="dropout must be"):
        build(config.with_options({"model.dropout": 2}))


def test_another_class_keeps_the_options_that_it_takes():
    settings = [("config", "configs/idgl/wine.yaml"), ("model", "GCN")]
    options = resolve(settings).model.options
    assert (options["hidden_channels"], options["knn"]) == (16, 20) and "threshold" not in options
    assert resolve([*GCN.items(), ("optimizer", "SGD"), ("optimizer", "null")]).optimizer is None


def test_a_section_may_be_a_file_beside_its_config():
    Path("own").mkdir()
    Path("own/model.yaml").write_text("class_path: GCN\ninit_args: {lr: 1e-3}")
    Path("own/run.yaml").write_text("model: model.yaml\ntrainer:\ntrainer.max_epochs: 7")
    config = resolve({"config": "own/run.yaml", **WINE})
    assert (config.model.options["lr"], config.trainer["max_epochs"]) == (0.001, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: [", "own.yaml is not YAML"),
        ("- GCN", "own.yaml is not a config"),
        ("patiense: 3", "Did you mean '--patience'"),
        ("trainer: 3", "trainer"),
        ("model: 3", "not a subclass of Method"),
        ("model: {init_args: 3}", "model"),
        ("model: {dict_kwargs: 3}", "dict_kwargs"),
        ("config: own.yaml", "cannot name another"),
        ("format: 99", "Upgrade the package"),
    ],
)
def test_a_faulty_config_file_is_refused(text, message):
    Path("own.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        resolve([*GCN.items(), ("config", "own.yaml")])


def test_a_checkpoint_of_a_fit_without_a_seed_opens():
    stored = checkpoint(ROOT / "tests/checkpoints/format1/run/last.ckpt")
    stored["zoo"]["config"]["seed_everything"] = False
    torch.save(stored, "unseeded.ckpt")
    assert resolve({"ckpt_path": "unseeded.ckpt"}, "test").seed == 0


def test_a_run_dir_that_is_a_file_is_refused():
    Path("taken").touch()
    with pytest.raises(UsageError, match="taken is a file"):
        resolve(GCN | {"run_dir": "taken"})
