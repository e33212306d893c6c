"""Checkpoints and a run folder that an earlier release wrote. Mend the code, never these files."""

import shutil
from pathlib import Path

import pytest
from pandas import read_csv
from pandas.testing import assert_frame_equal

import zoo
from tests.checkpoints.make import make
from tests.support.helpers import ROOT, checkpoint
from zoo.core.checkpoint_format import FORMAT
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


def test_every_method_is_stored_and_none_is_stored_again():
    stored = [checkpoint(path)["zoo"] for path in FOLDERS[-1].glob("*.ckpt")]
    assert {entry["model"] for entry in stored} == {f"zoo.{name}" for name in built_in(zoo.Method)}
    with pytest.raises(SystemExit, match="exists"):
        make(FOLDERS[-1])
