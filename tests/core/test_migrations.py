"""The migration table, and how it is applied."""

import sys
from pathlib import Path

import pytest
import torch

import datamodules
import zoo
from datamodules import UsageError
from tests.support.helpers import ROOT
from zoo.core import checkpoint_format, migrations
from zoo.core.migrations import FORMAT, Migration, upgrade_config, upgrade_plan

OLD_GCN = "zoo.methods.baselines.modules.GCN"
STORED = ROOT / "tests/checkpoints/format1"


class Wider(zoo.GCN):
    def __init__(self, spec, *, extra=1, **options):
        super().__init__(spec, **options)


class Closed(zoo.GCN):
    def __init__(self, spec, *, retired=0):
        super().__init__(spec)


@pytest.fixture
def later(monkeypatch):
    """The first format differs from the next as a release with new defaults would have it."""
    step = Migration(
        migrations.MIGRATIONS[1].moved,
        added={"zoo.GCN": {"dropout": 0.125}, "zoo.Method": {"lr": 0.25}},
        dropped={"zoo.Method": ("retired",)},
    )
    monkeypatch.setitem(migrations.MIGRATIONS, 1, step)


def model(path, **arguments):
    return {"model": {"class_path": path, "init_args": arguments}}


def test_every_moved_class_is_now_at_its_short_path():
    for old, new in migrations.MIGRATIONS[1].moved.items():
        package, name = new.split(".")
        assert migrations.path_of(getattr(__import__(package), name)) == new
        assert migrations.current_path(old) == new
    assert migrations.path_of(Wider) == f"{__name__}.Wider"
    assert migrations.path_of(datamodules.GraphDataModule) == "datamodules.GraphDataModule"


def test_a_stored_run_keeps_its_values_and_gets_the_old_behaviour_for_the_rest(later):
    stored = model(OLD_GCN, lr=0.5, retired=3) | {"format": 1}
    assert upgrade_config(stored) == model("zoo.GCN", lr=0.5, dropout=0.125)
    assert upgrade_config(model("zoo.MLP") | {"format": 1}) == model("zoo.MLP", lr=0.25)
    assert stored["model"]["init_args"] == {"lr": 0.5, "retired": 3}


def test_a_subclass_gets_the_options_that_it_takes(later):
    wider, closed = f"{__name__}.Wider", f"{__name__}.Closed"
    assert upgrade_config(model(wider, extra=2, retired=3) | {"format": 1}) == model(
        wider, extra=2, dropout=0.125, lr=0.25
    )
    assert upgrade_config(model(closed, retired=3) | {"format": 1}) == model(closed, retired=3)


def test_another_module_is_imported_only_if_it_is_trusted(later, monkeypatch):
    Path("their_model.py").write_text("import zoo\nclass Net(zoo.MLP): pass\n")
    monkeypatch.syspath_prepend(Path.cwd())
    stored = model("their_model.Net") | {"format": 1}
    assert upgrade_config(stored) == model("their_model.Net") and "their_model" not in sys.modules
    assert upgrade_config(stored, trusted=lambda path: True) == model("their_model.Net", lr=0.25)
    del sys.modules["their_model"]


@pytest.mark.parametrize(
    ("name", "beside", "of_a_run"),
    [
        ("config.yaml", "split.csv", True),
        ("config.yaml", ".starting", True),
        ("best.yaml", "plan.json", True),
        ("config.yaml", "notes.txt", False),
        ("mine.yaml", "split.csv", False),
    ],
)
def test_an_unstamped_config_is_a_runs_only_in_its_folder(name, beside, of_a_run, later):
    Path(beside).touch()
    filled = {"dropout": 0.125, "lr": 0.25} if of_a_run else {}
    assert upgrade_config(model(OLD_GCN), Path(name)) == model("zoo.GCN", **filled)
    stamped = model(OLD_GCN) | {"format": FORMAT}
    assert upgrade_config(stamped, Path(name)) == model("zoo.GCN")


@pytest.mark.parametrize(("counts", "metric"), [([90, 5, 5], "accuracy"), ([7, 7, 6], None)])
def test_an_old_runs_config_keeps_a_headline_that_is_no_longer_the_default(counts, metric):
    stored = torch.load(STORED / "gcn.ckpt", weights_only=True)
    stored["hyper_parameters"]["spec"]["class_counts"] = counts
    torch.save(stored, "best.ckpt")
    Path("split.csv").touch()
    config = upgrade_config(stored["zoo"]["config"], Path("config.yaml"))
    assert config["data"]["init_args"]["metric"] == metric


def test_classes_are_followed_wherever_a_config_names_them():
    old = ["callbacks.halting.HaltingLogger", {"class_path": "callbacks.forest.ForestLogger"}]
    assert upgrade_config({"model": OLD_GCN, "trainer": {"callbacks": old}}) == {
        "model": "zoo.GCN",
        "trainer": {
            "callbacks": ["callbacks.HaltingLogger", {"class_path": "callbacks.ForestLogger"}]
        },
    }


def test_a_plan_is_upgraded_like_the_configs_in_it(later):
    plan = upgrade_plan({"format": 1, "parts": {"GCN": {"config": model(OLD_GCN, lr=0.5)}}})
    expected = {"GCN": {"config": model("zoo.GCN", lr=0.5, dropout=0.125)}}
    assert plan == {"format": FORMAT, "parts": expected}


def test_a_checkpoint_is_upgraded_however_it_is_opened(later):
    stored = torch.load(STORED / "gcn.ckpt", weights_only=True)
    for arguments in (stored["hyper_parameters"], stored["zoo"]["config"]["model"]["init_args"]):
        del arguments["dropout"]
        arguments["retired"] = 3
    torch.save(stored, "old.ckpt")
    opened = checkpoint_format.load(Path("old.ckpt"))
    assert opened["zoo"]["format"] == FORMAT
    config = opened["zoo"]["config"]["model"]
    assert config["class_path"] == "zoo.GCN"
    loaded = zoo.GCN.load_from_checkpoint("old.ckpt")
    for arguments in (opened["hyper_parameters"], config["init_args"], loaded.hparams):
        assert arguments["dropout"] == 0.125 and "retired" not in arguments


@pytest.mark.parametrize(
    ("found", "message"), [(FORMAT + 1, "Upgrade the package"), (0, "no release"), ("2", "no rel")]
)
def test_an_unknown_format_is_refused(found, message):
    with pytest.raises(UsageError, match=message):
        upgrade_config({"format": found})
