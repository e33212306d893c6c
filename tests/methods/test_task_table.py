"""Every cell of the table in docs/tasks.md, against what the methods really do."""

import re

import pytest
from pytorch_lightning import seed_everything

import zoo
from datamodules import UsageError
from tests.support.easy import SMALL, Easy
from tests.support.helpers import ROOT, trainer
from tests.support.models import general_models

TASKS = {
    "Node classes": {},
    "Node values": {"target": "value"},
    "Links": {"task": "link", "split": "60/5/35"},
    "Graph classes": {"many": "graphs", "split": "50/10/40"},
    "Graph values": {"many": "graphs", "target": "value", "split": "50/10/40"},
    "Nodes of many graphs": {"many": "nodes", "split": "50/10/40"},
}
IN_THE_CONTRACT = ("Node classes", "Links", "Graph classes")  # test_every_task.py trains these
BARS = {"accuracy": 0.75, "r2": 0.5}  # guessing gives 1/3 and 0


def read_table(name):
    page = (ROOT / name).read_text(encoding="utf-8")
    lines = re.search(r"^\| Method \| Node classes.*?(?=\n\n|\n\Z)", page, re.M | re.S)[0]
    header, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in lines.splitlines())
    return {name: dict(zip(header[1:], cells, strict=True)) for name, *cells in rows}


TABLE = read_table("docs/tasks.md")


def test_the_table_has_every_method_and_no_unchecked_column():
    assert TABLE.keys() == general_models().keys()
    assert TABLE["GCN"].keys() == {*TASKS, "Link values", "Edge weights", "Edge features"}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", TABLE)
def test_a_cell_learns_or_names_a_method_that_does(name, task):
    seed_everything(0)
    data, cell = Easy(**TASKS[task]), TABLE[name][task]
    if cell != "yes":
        other = cell.removeprefix("use ")
        assert TABLE[other][task] == "yes"
        with pytest.raises(UsageError, match=f"use {other}"):
            getattr(zoo, name)(data.spec)
        return
    model = getattr(zoo, name)(data.spec, lr=0.02, **SMALL[name])
    if task in IN_THE_CONTRACT:
        assert "learns" not in model.check_exceptions
        return
    run = trainer(max_epochs=25, limit_val_batches=0)
    run.fit(model, data)
    score = "r2" if "values" in task else data.spec["metric"]
    assert run.test(model, data, verbose=False)[0][f"test/{score}"] > BARS[score]


@pytest.mark.parametrize("name", TABLE)
def test_link_values_and_the_edge_columns(name):
    kind, row = getattr(zoo, name), TABLE[name]
    assert row["Link values"] == "yes"  # test_edge_tables.py trains these
    assert row["Edge weights"] == ("yes" if kind.uses_edge_weights else "no")
    assert row["Edge features"] == ("yes" if kind.uses_edge_features else "no")
