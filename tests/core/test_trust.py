"""A checkpoint imports only the zoo's, Lightning's and torch's classes, and named ones."""

import shutil
import sys
from pathlib import Path

import pytest
import pytorch_lightning
import torch
import yaml
from jsonargparse import _util

import zoo
from datamodules import GraphFiles, UsageError
from tests.support.helpers import ROOT, checkpoint, read_rows, result
from tests.support.packages import declare, forget
from zoo.core import trust

MARKER = """
from pathlib import Path

from pytorch_lightning import Callback

import datamodules
import zoo

Path("imported").touch()


class GCN(zoo.GCN):
    pass


class Files(datamodules.GraphFiles):
    pass


class Hook(Callback):
    pass


def hook(*arguments):
    pass
"""
LAMBDA = "pytorch_lightning.callbacks.LambdaCallback"


@pytest.fixture(autouse=True)
def marker(sandbox, tmp_path, monkeypatch):
    """A stored run, and a module that leaves the file `imported` behind."""
    shutil.copytree(ROOT / "tests/checkpoints/format1", ".", dirs_exist_ok=True)
    Path("marker.py").write_text(MARKER)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    forget("marker")


def edit(changes, path="run/last.ckpt"):
    stored = checkpoint(path)
    for place, value in changes.items():
        *parents, key = place.split("/")
        part = stored
        for parent in parents:
            part = part[parent]
        part[key] = value
    torch.save(stored, path)
    return path


def refused(cli, line, *more):
    said = cli(line, *more, status=2).err.splitlines()[-1]
    assert said.startswith("error:") and "add --trust true" in said
    assert not Path("imported").exists() and "marker" not in sys.modules
    return said


def with_own_model():
    return edit({"zoo/model": "marker.GCN", "zoo/config/model/class_path": "marker.GCN"})


@pytest.mark.parametrize(
    "line",
    [
        *(f"{command} --ckpt_path" for command in ("fit", "validate", "test", "precompute")),
        *(f"{command} --init_from" for command in ("fit", "tune", "compare --models GCN")),
        "fit --print_config --ckpt_path",
        "fit --print_config --init_from",
        "test --trust false --ckpt_path",
        "test --run_dir marker.GCN --ckpt_path",
        "predict --output out.csv --ckpt_path",
        "predict --output out.csv --ckpt_path run/best.ckpt",
    ],
)
def test_every_command_refuses_a_class_of_the_checkpoints_choosing(line, cli):
    assert "run/last.ckpt names 'marker.GCN'" in refused(cli, line, with_own_model())
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("key", ["ckpt_path", "init_from"])
def test_a_checkpoint_that_a_config_names_is_no_more_trusted(key, cli):
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    Path("own.yaml").write_text(yaml.dump(config | {key: with_own_model(), "trust": True}))
    refused(cli, "fit --config own.yaml")


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("data/class_path", "marker.Files"),
        ("optimizer", "marker.Hook"),
        ("lr_scheduler", {"class_path": "marker.Hook"}),
        ("trainer/callbacks", ["marker.Hook"]),
        ("trainer/callbacks+", "marker.Hook"),
        ("trainer/callbacks", '[{"class_path": "\\x6darker.Hook"}]'),
        ("trainer/callbacks", [{"class_path": LAMBDA, "init_args": {"setup": "marker.hook"}}]),
        ("trainer/callbacks", [{"class_path": LAMBDA, "dict_kwargs": {"setup": "marker.hook"}}]),
        ("trainer/callbacks", [{"class_path": LAMBDA, "init_args": {"setup": "torch.load"}}]),
        ("trainer/logger", "logger.yaml"),
        ("trainer/strategy", {"class_path": "marker.Hook"}),
        ("trainer.plugins", "marker.Hook"),
        ("trainer/callbacks", ["zoo.cli.main.sys.exit"]),
    ],
)
def test_a_name_is_found_wherever_the_parser_would_import_it(place, value, cli):
    Path("logger.yaml").write_text("class_path: marker.Hook")
    path = edit({f"zoo/config/{place}": value, "zoo/config/trust": True})
    refused(cli, "fit --print_config --ckpt_path", path)


def test_a_tensor_hides_no_class_from_the_check(cli):
    hook = {"class_path": LAMBDA, "init_args": {"setup": "marker.hook"}}
    path = edit({"zoo/config/trainer/callbacks": [torch.ones(1), hook]})
    assert "not a plain value" in cli("fit --ckpt_path", path, status=2).err
    assert not Path("imported").exists()


def test_a_stored_config_names_no_further_files(cli):
    Path("more.yaml").write_text("model: marker.GCN")
    path = edit({"zoo/config/config": ["more.yaml"], "zoo/config/run_dir": "elsewhere"})
    printed = yaml.safe_load(cli("fit --print_config --ckpt_path", path).out)
    assert printed["run_dir"] is None and not Path("imported").exists()


@pytest.mark.parametrize("name", ["marker", "marker:GCN", "marker.GCN"])
def test_the_class_of_the_weights_is_checked_apart_from_the_config(name, cli):
    refused(cli, "fit --init_from", edit({"zoo/model": name}))


def test_a_checkpoint_of_a_plain_trainer_is_checked(cli):
    path = edit({"zoo": {"format": 1, "model": "marker.GCN"}})
    refused(cli, "test --data GraphFiles --data.nodes nodes.csv --ckpt_path", path)


def test_a_run_that_starts_again_does_not_vouch_for_its_own_config(cli):
    for name in ("last.ckpt", "best.ckpt"):
        Path("run", name).unlink()
    Path("run/.starting").touch()
    Path("run/hook.yaml").write_text("class_path: marker.Hook")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config["trainer"]["logger"] = "hook.yaml"
    Path("run/config.yaml").write_text(yaml.dump(config))
    assert "config.yaml names 'marker.Hook'" in refused(cli, "fit --ckpt_path run/last.ckpt")


@pytest.mark.parametrize(
    "flags",
    ["--trust true", "--model marker.GCN", "--model.class_path=marker.GCN", "--config own.yaml"],
)
def test_trust_or_naming_the_class_opens_it(flags, cli):
    Path("own.yaml").write_text("model: {class_path: marker.GCN}")
    before = cli("test --ckpt_path run/last.ckpt").out
    assert cli(f"test {flags} --ckpt_path", with_own_model()).out == before
    assert Path("imported").exists()


def test_trust_is_not_stored_and_scoring_needs_none_for_the_fits_callbacks(cli):
    path = edit({"zoo/config/trainer/callbacks": [{"class_path": "marker.Hook"}]})
    cli("test --ckpt_path", path)
    assert not Path("imported").exists()
    cli("fit --trust true --trainer.max_epochs 5 --ckpt_path", path)
    assert result("run")["epochs"] == 5 and "trust" not in checkpoint(path)["zoo"]["config"]
    assert "add --trust true" in cli("fit --ckpt_path", path, status=2).err


def test_the_command_that_is_printed_for_going_on_works(cli, monkeypatch):
    def fail(*_):
        raise OSError("The mount is gone.")

    line = "fit --ckpt_path run/last.ckpt --trainer.max_epochs 5 --trainer.callbacks+=marker.Hook"
    with monkeypatch.context() as patch:
        patch.setattr(zoo.GCN, "on_test_start", fail)
        said = cli(line, status=2).err
    cli(said.partition("To go on: python -m zoo ")[2])
    assert result("run")["epochs"] == 5


def test_an_installed_plug_in_needs_no_trust_but_its_packages_other_classes_do(cli, monkeypatch):
    declare("acme", models={"Own": "marker_exports:GCN"})
    Path("site/marker_exports.py").write_text("from marker import GCN")
    monkeypatch.syspath_prepend(Path("site").absolute())
    try:
        cli("test --ckpt_path", with_own_model())
        path = edit({"zoo/config/data/class_path": "marker.Files"})
        assert "names 'marker.Files', " in cli("test --ckpt_path", path, status=2).err
    finally:
        forget("marker_exports")


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("zoo.GCN", True),
        ("zoo.methods.idgl.module.IDGL", True),
        ("torch.optim.lr_scheduler.StepLR", True),
        ("lightning_fabric.plugins.environments.SLURMEnvironment", True),
        ("torch.nn.functional.gelu", True),
        ("torch.nn.functional.math", False),
        ("torch.hub.load", False),
        ("pytorch_lightning.cli.LightningCLI", False),
        ("zoo.runs.config.RunConfig", False),
        ("torch_geometric.nn.GCN", False),
        ("zoo_sign.SIGN", False),
        ("zoo.__main__.Path", False),
        ("zoo.runs.config.Path", False),
        ("zoo.cli.arguments.argparse.ArgumentParser", False),
        ("zoo.cli.main.zoo.GCN", False),
        ("zoo", False),
    ],
)
def test_a_path_must_end_in_a_class_of_the_packages(name, own):
    assert trust.is_own(name) == own


def test_no_part_that_lightning_exports_needs_trust():
    for name in ("callbacks", "loggers", "strategies", "accelerators", "profilers", "plugins"):
        package = getattr(pytorch_lightning, name)
        classes = [n for n in package.__all__ if isinstance(getattr(package, n), type)]
        refused = {n for n in classes if not trust.is_own(f"{package.__name__}.{n}")}
        assert classes and not refused


def test_lightnings_and_torchs_classes_resume_without_trust(cli):
    chosen = {
        "trainer/callbacks": [
            "LearningRateMonitor",
            {"class_path": "EarlyStopping", "init_args": {"monitor": "val/loss"}},
        ],
        "trainer/logger": {"class_path": "CSVLogger", "init_args": {"save_dir": "logs"}},
        "trainer/strategy": "pytorch_lightning.strategies.DDPStrategy",
        "optimizer": "AdamW",
    }
    path = edit({f"zoo/config/{key}": value for key, value in chosen.items()})
    printed = yaml.safe_load(cli("fit --print_config --ckpt_path", path).out)
    assert printed["optimizer"]["class_path"] == "torch.optim.AdamW"
    cli("fit --print_config --ckpt_path", edit({"zoo/config": printed}))


def test_a_comparison_resumes_only_the_classes_of_its_command(cli):
    line = "compare --models marker.GCN --data GraphFiles --data.nodes nodes.csv --seeds 1"
    line += " --trainer.max_epochs 1 --diagnostics 0 --run_dir all"
    cli(line)
    (before,) = read_rows("all/results.csv")
    Path("imported").unlink()
    Path("other.py").write_text(MARKER)
    Path("all/GCN/seed0/result.json").unlink()
    edit({"zoo/config/data/class_path": "other.Files"}, "all/GCN/seed0/last.ckpt")
    cli(line)
    (row,) = read_rows("all/results.csv")
    assert (row["test"], row["error"]) == (before["test"], "") and not Path("imported").exists()


class WithPart(zoo.GCN):
    def __init__(self, spec: dict, part: torch.nn.Module | None = None, **options):
        super().__init__(spec, **options)


INSTANTIATOR = {"_instantiator": "pytorch_lightning.cli.instantiate_module"}


@pytest.mark.parametrize("named", [{}, {"_class_path": f"{__name__}.WithPart"}])
def test_load_from_checkpoint_imports_nothing_through_lightnings_instantiator(named):
    stock, arguments = _util.check_import_path, checkpoint("gcn.ckpt")["hyper_parameters"]
    path = edit({"hyper_parameters": arguments | INSTANTIATOR | named}, "gcn.ckpt")
    assert WithPart.load_from_checkpoint(path).spec == arguments["spec"]
    edit({"hyper_parameters/part": "marker.Hook"}, path)
    with pytest.raises(UsageError, match=r"names 'marker\.Hook'.* add trust=True"):
        WithPart.load_from_checkpoint(path)
    assert not Path("imported").exists() and _util.check_import_path is stock
    with pytest.raises(Exception, match="subclass of Module"):
        WithPart.load_from_checkpoint(path, trust=True)
    assert Path("imported").exists()


class FilesWithPart(GraphFiles):
    def __init__(self, nodes: str, part: torch.nn.Module | None = None):
        super().__init__(nodes=nodes)


def test_nor_does_a_datamodules():
    stored = INSTANTIATOR | {"nodes": "nodes.csv", "part": "marker.Hook"}
    data = FilesWithPart.load_from_checkpoint(
        edit({"datamodule_hyper_parameters": stored}, "gcn.ckpt")
    )
    assert len(data.graph.x) == 36 and not Path("imported").exists()
