"""The walk-throughs, and the commands on the pages about users' files, run as they are printed."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.helpers import read_rows, result, write_files

pytestmark = pytest.mark.usefixtures("blank_figures")

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted(path.parent.name for path in ROOT.glob("examples/*/generate.py"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def follow(page, cli, *extra):
    """Run a page's commands, and check that they write their files and print what it quotes."""
    said = ""
    lines = "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines()
    assert lines
    for words in filter(None, (shlex.split(line, comments=True) for line in lines)):
        assert words[:3] == ["python", "-m", "zoo"]
        outcome = cli("", *words[3:], *extra)
        said += outcome.err + outcome.out
        for flag in {"--output", "--embeddings", "--learned_graph"} & set(words):
            assert Path(words[words.index(flag) + 1]).stat().st_size
    for quoted in blocks(page, "text"):
        assert quoted in said


def check_customers():
    assert result("runs/customers")["test"] > max(0.8, result("runs/customers-mlp")["test"])
    assert read_rows("runs/customers/plans.csv")[0]["id"] == "0001"


def check_table():
    assert result("runs/table")["test"] < min(80, result("runs/table-idgl")["test"])
    assert read_rows("runs/table/rents.csv")[-1]["id"] == "F310"


def check_links():
    same, other = (float(row["score"]) for row in read_rows("runs/friends/scores.csv"))
    assert same > other
    rows = read_rows("runs/friends/suggestions.csv")
    clubs = [{row[end].split("_")[0] for end in ("source", "target")} for row in rows]
    assert sum(len(own) == 1 for own in clubs) > 0.9 * len(rows)


CLAIMS = {"customers": check_customers, "table": check_table, "links": check_links}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_walk_through(name, cli):
    folder = Path(shutil.copytree(ROOT / "examples" / name, Path("examples", name)))
    follow(folder / "README.md", cli)
    if name in CLAIMS:
        CLAIMS[name]()
    assert f"({name}/README.md)" in (ROOT / "examples/README.md").read_text()


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_examples_script_writes_its_files(name):
    folder = ROOT / "examples" / name
    Path("new").mkdir()
    runpy.run_path(shutil.copy(folder / "generate.py", "new"), run_name="__main__")
    kept = {path.name for path in folder.iterdir()} - {"README.md", "__pycache__"}
    assert {path.name for path in Path("new").iterdir()} == kept


def test_the_page_about_files(cli):
    write_files()
    for name in ("nodes.csv", "edges.csv"):
        shutil.copy(name, f"new_{name}")
    follow(ROOT / "docs/files.md", cli)
    assert read_rows("new.csv") == read_rows("predictions.csv")


def test_the_page_about_comparing(cli):
    write_files()
    follow(ROOT / "docs/compare.md", cli, "--trainer.max_epochs=2", "--diagnostics=0")
    assert len(read_rows("runs/which/results.csv")) == 6
    assert len(read_rows("runs/tuned/trials.csv")) == 30
    [space] = blocks(ROOT / "docs/compare.md", "yaml")
    Path("space.yaml").write_text(space)
    cli("tune --config runs/tuned/best.yaml --trials 2 --search_space space.yaml --run_dir own")
    drawn = read_rows("own/trials.csv")[1]
    assert "norm" not in drawn and drawn["num_layers"] in ("2", "3", "4")
