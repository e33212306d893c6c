"""The tables of docs/results.md have the rows, runs and epochs that their command prints."""

import re
from importlib import import_module

import pytest
import yaml

from tests.support.helpers import ROOT

PAGE = (ROOT / "docs/results.md").read_text()
UNKNOWN = 7777


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("results")


def test_a_table_is_what_its_command_prints(script):
    rows = {row.name: row for row in script.rows()}

    def results(name, seeds):
        """Runs with placeholders for all that only training can tell."""
        recipe = yaml.safe_load(rows[name].recipe.read_text())
        fixed = recipe.get("patience", "auto") is None and not rows[name].trees
        epochs = recipe["trainer"]["max_epochs"] if fixed else UNKNOWN
        run = {"metric": "mae", "val": UNKNOWN, "test": UNKNOWN, "epochs": epochs}
        run |= {"seconds": UNKNOWN, "peak_memory_mb": UNKNOWN}
        return [run for _ in rows[name].seeds[:seeds]]

    assert set(re.findall(r"benchmarks/results\.py (\w+)", PAGE)) == set(script.TABLES)
    for name, table in script.TABLES.items():
        after = PAGE.partition(f"benchmarks/results.py {name}`")[2]
        shown = re.search(r"(^\|.*\n)+", after, re.MULTILINE)[0].splitlines()
        for printed, line in zip(script.markdown(table(results)).splitlines(), shown, strict=True):
            parts = re.split(rf"{UNKNOWN}[.0]*|(?<=± )[.0]+", printed)
            assert re.fullmatch(r"[\d.]+".join(map(re.escape, parts)), line)


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("benchmarks/*.py")))
def test_a_benchmark_imports_against_todays_code(name, script):
    assert import_module(name).__file__ == str(ROOT / "benchmarks" / f"{name}.py")
