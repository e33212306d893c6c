"""The walk-throughs run as they are printed."""

import runpy
import shutil
from pathlib import Path

import pytest

from tests.support.helpers import ROOT, read_rows, result
from tests.support.pages import execute, follow

EXAMPLES = sorted(path.parent.name for path in ROOT.glob("examples/*/generate.py"))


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


@pytest.mark.parametrize(
    ("name", "table", "rows"),
    [
        ("customers", "later_plans", 320),
        ("links", "scores", 2),
        ("molecules", "predictions", 11),
        ("table", "rents", 310),
        ("text", "predictions", 6),
    ],
)
def test_a_walk_through_in_python(name, table, rows, cap_epochs):
    cap_epochs(1)
    folder = Path(shutil.copytree(ROOT / "examples" / name, Path("examples", name)))
    assert len(execute(folder / "README.md")[table]) == rows


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_examples_script_writes_its_files(name):
    folder = ROOT / "examples" / name
    Path("new").mkdir()
    runpy.run_path(shutil.copy(folder / "generate.py", "new"), run_name="__main__")
    kept = {path.name for path in folder.iterdir()} - {"README.md", "__pycache__"}
    assert {path.name for path in Path("new").iterdir()} == kept
