"""Each page's Python and its commands run as they are printed, and give the same scores."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.support import miniatures
from tests.support.events import write_tables
from tests.support.helpers import FILES, ROOT, read_rows, write_files, write_folder
from tests.support.pages import blocks, commands, execute, follow

DOCS = ROOT / "docs"
# The last two have tests of their own below.
APART = {"architecture", "scaling", "tutorial"}
PAGES = sorted(
    page.stem
    for page in DOCS.glob("*.md")
    if page.stem not in APART and blocks(page, "python") + blocks(page, "bash")
)


def enter(folder, page, cli, monkeypatch):
    """Go to a new folder that has the files which the pages take for granted."""
    folder.mkdir()
    monkeypatch.chdir(folder)
    write_files()
    write_tables()
    shutil.copy("nodes.csv", "later.csv")
    shutil.copy("edges.csv", "later_edges.csv")
    pd.read_csv("nodes.csv", nrows=2).assign(id=["t1", "t2"]).to_csv("today.csv", index=False)
    Path("today_edges.csv").write_text("source,target\nt1,n4\nt2,t1\n")
    Path("pairs.csv").write_text("source,target\n007,7\nn4,n7\n")
    Path("new.smi").write_text("CCO ethanol\nc1ccccc1O phenol\n")
    write_folder("old", 60)
    write_folder("new", 45)
    for source, name, renamed in [
        ("molecules/compounds.csv", "compounds.csv", {"logP": "logS"}),
        ("molecules/assay.csv", "assay.csv", {}),
        ("text/tickets.csv", "reviews.csv", {"team": "rating"}),
        ("text/new.csv", "new.csv", {}),
    ]:
        table = pd.read_csv(ROOT / "examples" / source, nrows=60)
        table.rename(columns=renamed).to_csv(name, index=False)
    text = page.read_text(encoding="utf-8")
    if "runs/mine" in text and "--run_dir runs/mine" not in text:
        cli(f"fit --model GCN {FILES} --trainer.max_epochs 1 --run_dir runs/mine")


def scores():
    """The model and the scores of every run in the current folder."""
    results = (json.loads(path.read_text()) for path in Path().glob("runs/**/result.json"))
    return {(result["model"], result["val"], result["test"]) for result in results}


@pytest.mark.usefixtures("wandb")
@pytest.mark.parametrize("name", PAGES)
def test_a_pages_python_and_commands_agree(name, cli, cap_epochs, tmp_path, monkeypatch):
    cap_epochs(2)
    page = DOCS / f"{name}.md"
    if "/cora.yaml" in "".join(blocks(page, "bash")):
        miniatures.write("Cora")
    enter(tmp_path / "shell", page, cli, monkeypatch)
    if name == "extending":
        classes = [block for block in blocks(page, "python") if "zoo.fit" not in block]
        Path("my_model.py").write_text("\n".join(classes))
        monkeypatch.syspath_prepend(Path.cwd())
    try:
        if blocks(page, "bash"):
            follow(page, cli)
    finally:
        sys.modules.pop("my_model", None)
    from_shell = scores()
    enter(tmp_path / "python", page, cli, monkeypatch)
    execute(page)
    assert from_shell <= scores()


def test_the_tutorial(cli, cap_epochs):
    cap_epochs(20)
    shutil.copytree(ROOT / "examples/customers", "examples/customers")
    follow(DOCS / "tutorial.md", cli)
    shutil.move("runs", "shell")
    names = execute(DOCS / "tutorial.md")
    assert names["run"].result["test"] > max(0.8, names["run"].result["baseline"])
    assert names["comparison"].best == "GCN"
    for variable in ("plans", "later_plans"):
        written = pd.read_csv(f"{variable}.csv", dtype={"id": str})
        pd.testing.assert_frame_equal(names[variable], written, check_dtype=False)
    assert (len(names["plans"]), len(names["later_plans"])) == (300, 320)


def test_the_search_space_that_is_shown_applies(cli, cap_epochs):
    cap_epochs(1)
    write_files()
    [space] = blocks(DOCS / "compare.md", "yaml")
    Path("space.yaml").write_text(space)
    cli(f"tune --model GCN {FILES} --trials 2 --search_space space.yaml --run_dir own")
    drawn = read_rows("own/trials.csv")[1]
    assert "norm" not in drawn and drawn["num_layers"] in ("2", "3", "4")


def test_the_command_for_several_devices_resolves(cli):
    [words] = commands(DOCS / "scaling.md")
    trainer = yaml.safe_load(cli("", *words, "--print_config").out)["trainer"]
    assert (trainer["strategy"], trainer["devices"]) == ("ddp", "2")
