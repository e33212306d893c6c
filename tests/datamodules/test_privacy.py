"""What is made from a private file is as private."""

import os
import stat
from pathlib import Path

import pytest

import zoo
from datamodules import Cache, GraphFiles, privacy
from tests.support.easy import Easy, small_flags
from tests.support.helpers import FILES, trainer, write_files, write_folder
from tests.support.offline import WANDB

BRIEF = "--trainer.max_epochs 1 --diagnostics 0"
PRIVATE, USUAL = {0o600, 0o700}, {0o644, 0o755}


@pytest.fixture(autouse=True)
def usual_umask(sandbox):
    before = os.umask(0o022)
    write_files()
    yield
    assert os.umask(before) == 0o022


def modes(*places):
    """Those of all that lies there."""
    paths = [path for place in map(Path, places) for path in (place, *place.rglob("*"))]
    # A lock is empty, and older releases of filelock choose its mode themselves.
    paths = [path for path in paths if not (path.is_symlink() or path.name.endswith(".lock"))]
    return {stat.S_IMODE(path.lstat().st_mode) for path in paths}


def test_a_run_with_its_figures_wandb_files_and_cache(cli, wandb):
    Path("edges.csv").chmod(0o600)
    line = f"fit --model GSSC {small_flags('GSSC')} {FILES} {WANDB} --trainer.max_epochs 1"
    cli(line, "--trainer.logger.log_model=true")
    assert list(Path("runs").rglob("*.png")) and list(Path("runs").rglob("*.wandb"))
    assert Cache().entries() and not any(mode & 0o077 for mode in modes("runs", "cache"))


@pytest.mark.parametrize(
    "command", ["compare --models GCN --seeds 1", "tune --model GCN --trials 1"]
)
def test_a_comparison_and_a_search(command, cli):
    Path("nodes.csv").chmod(0o400)
    cli(f"{command} {FILES} {BRIEF} --run_dir all")
    assert modes("all") == PRIVATE


def test_predictions_follow_each_input_and_public_files_give_public_ones(cli):
    cli(f"fit --model GCN {FILES} {BRIEF} --run_dir run")
    assert modes("run") == USUAL
    line = "predict --ckpt_path run/best.ckpt run/last.ckpt --output"
    for number, name in enumerate(["nodes.csv", "run/best.ckpt", "run/last.ckpt"]):
        Path(name).chmod(0o600)
        cli(line, f"out{number}/p.csv")
        assert modes(f"out{number}") == PRIVATE
        Path(name).chmod(0o644)
    cli(line, "public/p.csv")
    assert modes("public") == USUAL

    Path("run/best.ckpt").chmod(0o600)
    cli(f"fit --init_from run/best.ckpt {BRIEF} --run_dir tuned")
    assert modes("tuned") == PRIVATE


class Unlisted(Easy):
    def __init__(self, file: str):
        super().__init__()


def test_a_config_and_the_file_of_a_source_that_does_not_list_it(cli):
    Path("own.yaml").write_text("model: GCN")
    for name in ("own.yaml", "nodes.csv"):
        Path(name).chmod(0o600)
        source = f"--data {__name__}.Unlisted --data.file nodes.csv"
        cli(f"fit --config own.yaml {source} {BRIEF} --run_dir {name}.run")
        assert modes(f"{name}.run") == PRIVATE
        Path(name).chmod(0o644)


def test_a_resumed_run_follows_data_that_has_become_private(cli):
    cli(f"fit --model GCN {FILES} {BRIEF} --run_dir run")
    Path("nodes.csv").chmod(0o600)
    cli("fit --ckpt_path run/last.ckpt --trainer.max_epochs 2")
    assert modes(*Path("run").iterdir()) == {0o600}


@pytest.mark.parametrize("name", ["GSSC", "FGL"])
def test_the_cache_from_python(name):
    def fit():
        data = GraphFiles(nodes="nodes.csv", edges="edges.csv")
        options = {"stage_epochs": 1} if name == "FGL" else {}
        trainer(max_epochs=1).fit(getattr(zoo, name)(data.spec, **options), data)

    Path("nodes.csv").chmod(0o600)
    fit()
    assert Cache().entries() and modes(Cache().root) == PRIVATE
    assert privacy.current_mask() == 0


def test_an_entry_is_public_until_its_input_is_not():
    for mode in (0o644, 0o600):
        Path("nodes.csv").chmod(mode)
        GraphFiles(nodes="nodes.csv").setup("fit")
        assert modes(*Cache().entries()) == {mode}


def test_a_folder_counts_with_the_files_that_are_read():
    write_folder("tables", 9)
    Path("tables/notes.txt").touch(0o600)
    Path("texts/good").mkdir(parents=True)
    Path("texts/good/a.txt").touch(0o600)
    assert privacy.mask_of([Path("tables"), Path("absent")]) == 0
    assert privacy.mask_of([Path("texts")]) == 0o077
    Path("tables/edges.csv").chmod(0o600)
    assert privacy.mask_of([Path("tables")]) == 0o077


def test_a_group_keeps_its_access_only_if_new_files_get_that_group(monkeypatch):
    (path := Path("nodes.csv")).chmod(0o640)
    monkeypatch.setattr(os, "getegid", lambda: path.stat().st_gid)
    assert privacy.mask_of([path]) == 0o007
    monkeypatch.setattr(os, "getegid", lambda: path.stat().st_gid + 1)
    assert privacy.mask_of([path]) == 0o077
