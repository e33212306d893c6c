"""Checkpoints and a run folder that an earlier release wrote. Mend the code, never these files."""

import shutil
from pathlib import Path
from pkgutil import resolve_name

import pytest
from pandas import read_csv
from pandas.testing import assert_frame_equal

import zoo
from datamodules.options import options_of
from tests.checkpoints.make import COMPARE, TUNE, make
from tests.support.helpers import ROOT, checkpoint
from zoo.core import checkpoint_format
from zoo.core.migrations import FORMAT
from zoo.plugins import built_in

STORED = ROOT / "tests" / "checkpoints"
FOLDERS = [STORED / f"format{number}" for number in range(1, FORMAT + 1)]


def assert_same_table(path, expected):
    assert_frame_equal(read_csv(path), read_csv(expected), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/*.ckpt")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_it_predicts_what_it_did(path, cli):
    shutil.copytree(path.parent, ".", dirs_exist_ok=True)
    cli(f"predict --ckpt_path {path.name} --output now.csv")
    assert_same_table("now.csv", path.with_suffix(".csv"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_run_goes_on_as_it_did(folder, cli):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    cli("fit --ckpt_path run/last.ckpt --trainer.max_epochs 8")
    assert_same_table("run/metrics.csv", "resumed.csv")
    assert not Path("runs").exists()


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_run_repeats_from_its_config(folder, cli):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    cli("fit --config run/config.yaml --run_dir again")
    assert_same_table("again/metrics.csv", "run/metrics.csv")


def as_then(folder):
    return " --model.preset classic" * (folder.name == "format1")


def test_runs_under_the_first_defaults_are_kept_apart_from_new_ones(cli):
    shutil.copytree(FOLDERS[0] / "studies", ".", dirs_exist_ok=True)
    [old] = Path("runs").glob("compare-*")
    files = {path: path.read_bytes() for path in old.rglob("*.*")}
    assert "differ in model" in cli(f"{COMPARE} --run_dir {old}", status=2).err
    assert "finished already" not in cli(COMPARE).err
    assert all(path.read_bytes() == contents for path, contents in files.items())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_comparison_goes_on_where_it_stopped(folder, cli):
    shutil.copytree(folder / "studies", ".", dirs_exist_ok=True)
    [compared] = Path("runs").glob("compare-*")
    finished = (compared / "MLP/seed0/result.json").read_bytes()
    assert "2 of the 4 runs have finished already" in cli(COMPARE + as_then(folder)).err
    assert (compared / "MLP/seed0/result.json").read_bytes() == finished
    scores = ["model", "seed", "val", "test", "epochs"]
    assert_frame_equal(read_csv(compared / "results.csv")[scores], read_csv("compared.csv")[scores])


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_search_goes_on_where_it_stopped(folder, cli):
    shutil.copytree(folder / "studies", ".", dirs_exist_ok=True)
    [tuned] = Path("runs").glob("tune-*")
    finished = (tuned / "trial1/result.json").read_bytes()
    cli(f"{TUNE} --trials 4{as_then(folder)}")
    assert (tuned / "trial1/result.json").read_bytes() == finished
    assert_same_table(tuned / "trials.csv", "tuned.csv")


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_table_accounts_for_every_option(folder):
    """If this fails, an option has come or gone without an entry in `MIGRATIONS`."""
    files = [*folder.glob("*.ckpt"), *folder.glob("studies/runs/tune-*/best.ckpt")]
    for stored in map(checkpoint_format.load, files):
        model, data = (stored["zoo"]["config"][section] for section in ("model", "data"))
        options = options_of(resolve_name(model["class_path"])).keys()
        assert model["init_args"].keys() == options == stored["hyper_parameters"].keys() - {"spec"}
        options = options_of(resolve_name(data["class_path"])).keys() - {"allow_drift"}
        assert data["init_args"].keys() == options


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_python_opens_it_too(folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    assert_frame_equal(
        zoo.load("gcn.ckpt").predict(), read_csv("gcn.csv"), check_dtype=False, atol=1e-4
    )
    for path in Path().glob("*.ckpt"):
        stored = checkpoint(path)
        model = resolve_name(stored["zoo"]["model"]).load_from_checkpoint(path)
        assert all(weight.equal(stored["state_dict"][n]) for n, weight in model.named_parameters())


def test_every_method_is_stored_and_none_is_stored_again():
    stored = [checkpoint(path)["zoo"] for path in FOLDERS[-1].glob("*.ckpt")]
    assert {entry["model"] for entry in stored} == {
        f"zoo.{name}" for name in [*built_in(zoo.Method), "Ensemble"]
    }
    with pytest.raises(SystemExit, match="exists"):
        make(FOLDERS[-1])
