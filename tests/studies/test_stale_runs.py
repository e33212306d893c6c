"""What `compare` and `tune` rank by, and which of their earlier runs still count."""

import json
import sys
from importlib import invalidate_caches
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch

import zoo
from tests.support.helpers import WINE, read_rows, result
from zoo.studies.identity import difference
from zoo.studies.search import mend_journal
from zoo.studies.source_code import outside_code

QUICK = f"{WINE} --trainer.max_epochs 2 --diagnostics 0"
NET = """
import zoo
from {helper} import SCALE

class Net(zoo.GCN):
    def forward(self, batch):
        output = super().forward(batch)
        output.logits = SCALE * output.logits
        return output
"""


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Write a module, which the next import then reads afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.startswith("own_")]:
            del sys.modules[name]

    def write(path, text):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(text)
        invalidate_caches()
        forget()

    yield write
    forget()


def test_a_score_named_for_the_model_is_printed_beside_the_headline(cli):
    said = cli(f"fit --model MLP {QUICK} --model.metric macro_f1 --run_dir run").out
    found = result("run")
    assert (found["metric"], found["selected_on"]) == ("accuracy", "macro_f1")
    assert f"\nmacro_f1: val {found['scores']['val/macro_f1']:.4f}, test" in said


@pytest.mark.parametrize(
    ("flags", "ranked", "selected"),
    [
        ("--data.metric roc_auc", "roc_auc", "roc_auc"),
        ("--model.metric roc_auc", "roc_auc", "roc_auc"),
        ("--model.metric loss", "accuracy", "loss"),
        ("--data.metric accuracy --model.metric ap", "accuracy", "ap"),
    ],
)
def test_compare_ranks_by_the_named_score(cli, flags, ranked, selected):
    said = cli(f"compare --models MLP --seeds 1 {QUICK} {flags} --run_dir c").out
    [row], run = read_rows("c/results.csv"), result("c/MLP/seed0")
    assert (row["metric"], run["selected_on"]) == (ranked, selected)
    assert float(row["test"]) == run["scores"][f"test/{ranked}"]
    guessed = f"Guessing scores {run['baselines'][f'val/{ranked}']:.4f} on validation"
    assert guessed in said and guessed in Path("c/report.html").read_text("utf-8")


def test_tune_aims_at_the_named_score_and_goes_on_after_a_torn_line(cli):
    line = f"tune --model MLP {QUICK} --model.metric roc_auc --run_dir t --trials"
    cli(f"{line} 2")
    before = read_rows("t/trials.csv")
    Path("t/study.log").write_bytes(Path("t/study.log").read_bytes()[:-20])
    assert "guessing scores 0.5000" in cli(f"{line} 3").out
    rows = read_rows("t/trials.csv")
    assert rows[:2] == before and rows[2]["state"] == "complete"
    scores = [result(f"t/trial{n}")["scores"]["val/roc_auc"] for n in range(3)]
    assert [float(row["val"]) for row in rows] == scores
    found = result("t")
    assert (found["metric"], found["val"], found["baseline"]) == ("roc_auc", max(scores), 0.5)
    assert found["test"] == found["scores"]["test/roc_auc"]


@pytest.mark.parametrize("tail", [b'{"b', b'{"b": 2}', b"\0\0\0", b'{"b{"c": 3}\n{"d": 4}\n', b""])
def test_a_journal_keeps_its_whole_lines(tail):
    Path("study.log").write_bytes(b'{"a": 1}\n' + tail)
    mend_journal(Path())
    assert Path("study.log").read_bytes() == b'{"a": 1}\n'


def test_compare_runs_a_plugin_again_once_its_code_has_changed(cli, write_module):
    write_module("own_net.py", NET.format(helper="own_settings"))
    write_module("own_settings.py", "SCALE = 1")
    line = f"compare --models MLP own_net.Net --seeds 1 {QUICK} --run_dir c"
    cli(line)
    first, other = result("c/Net/seed0"), result("c/MLP/seed0")
    write_module("own_settings.py", "SCALE = 0")
    assert "Not better on validation: Net." in cli(line).out
    assert result("c/Net/seed0")["scores"]["test/roc_auc"] == 0.5 != first["scores"]["test/roc_auc"]
    [kept] = Path("c/outdated").glob("*/Net/seed0")
    assert result(kept) == first and result("c/MLP/seed0") == other
    assert "2 of the 2 runs have finished already" in cli(line).err


def test_the_hash_follows_imports_and_ignores_comments(write_module):
    def code():
        return outside_code([resolve_name("own_package.net.Net")])

    write_module("own_package/__init__.py", "")
    write_module("own_package/net.py", NET.format(helper=".parts"))
    write_module("own_package/parts.py", "SCALE = 1\ndef later():\n    from . import lazy")
    write_module("own_package/lazy.py", "A = 1")
    first = code()
    write_module("own_package/lazy.py", "A = 1  # why")
    write_module("own_package/unused.py", "B = 1")
    assert code() == first
    write_module("own_package/lazy.py", "A = 2")
    assert code() != first
    assert outside_code([zoo.GCN, torch.optim.SGD]) == ""


CELL = """
import own_settings, torch, zoo
from types import SimpleNamespace
SCALE, UNUSED, knobs = 1, 1, SimpleNamespace(shift=1)
def twice(x, by=2):
    return by * x
class Base(zoo.GCN):
    depth = 1
class Net(Base):
    @torch.enable_grad()
    def forward(self, batch):
        return [twice(x) * SCALE + knobs.shift for x in super().forward(batch)], own_settings.A
    @property
    def width(self):
        return 8
"""


def code_of_cell(text):
    exec(text, names := {"__name__": "__main__"})
    return outside_code([names["Net"]])


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("class Net", "# why\n\nclass Net", False),
        ("UNUSED, knobs = 1, 1", "UNUSED, knobs = 1, 2", False),
        ("UNUSED, knobs = 1, 1", "UNUSED, knobs = 2, 1", True),
        ("shift=1", "shift=2", True),
        ("by=2", "by=3", True),
        ("by * x", "by + x", True),
        ("depth = 1", "depth = 2", True),
        ("zoo.GCN", "zoo.MLP", True),
        ("* SCALE", "/ SCALE", True),
        ("return 8", "return 9", True),
    ],
)
def test_a_notebooks_class_counts_with_what_it_uses(old, new, counts, write_module):
    write_module("own_settings.py", "A = 1")
    first = code_of_cell(CELL)
    assert (code_of_cell(CELL.replace(old, new)) != first) == counts
    write_module("own_settings.py", "A = 2")
    assert code_of_cell(CELL) != first


@pytest.mark.parametrize(
    ("old", "new", "alike"),
    [
        ("auto", ["auto", 100], True),
        (100, ["auto", 100], True),
        (50, ["auto", 100], False),
        ("auto", 50, False),
        (["auto", 50], ["auto", 100], False),
    ],
)
def test_the_usual_patience_may_be_spelt_either_way(old, new, alike):
    known, parts = ({"A": {"config": {"patience": value}}} for value in (old, new))
    assert difference(known, parts) == ("" if alike else "patience (A)")


class Gained(zoo.GCN):
    def __init__(self, spec: dict, hops: int = 2, **options):
        super().__init__(spec, **options)


def test_an_option_that_a_users_class_has_gained_must_have_its_default():
    def change(path, **options):
        def parts(**given):
            model = {"class_path": path, "init_args": {"lr": 1, **given}}
            return {"A": {"config": {"model": model}}}

        return difference(parts(), parts(**options))

    assert change(f"{__name__}.Gained", hops=2, schedule="constant") == ""
    assert change(f"{__name__}.Gained", hops=3) == "model.hops (A)"
    # What the zoo's own class did before it had an option is for its migration to say.
    assert change("zoo.GCN", schedule="constant") == "model.schedule (A)"


def test_runs_under_an_old_default_are_not_mixed_with_new_ones(cli):
    line = f"compare --models MLP --seeds 1 {QUICK}"
    cli(line)
    [folder] = Path("runs").iterdir()
    plan = json.loads((folder / "plan.json").read_text())
    plan["parts"]["MLP"]["config"]["model"]["init_args"]["dropout"] = 0.125
    (folder / "plan.json").write_text(json.dumps(plan))
    old = folder.rename("runs/compare-00000000")
    assert "differ in model.dropout (MLP)" in cli(f"{line} --run_dir {old}", status=2).err
    assert "have finished" not in cli(line).err
    assert f"results: {old}" in cli(f"{line} --model.dropout 0.125").out


def test_a_folder_of_the_first_format_keeps_its_headline_and_must_keep_its_splits(cli):
    line = f"compare --models MLP --seeds 2 {QUICK} --model.metric roc_auc"
    cli(line)
    [folder] = Path("runs").iterdir()
    record = json.loads((folder / "plan.json").read_text())
    old = {"format": 1, "command": "compare", "parts": record["parts"]}
    (folder / "plan.json").write_text(json.dumps(old))
    said = cli(f"{line} --run_dir {folder}")
    assert "val accuracy" in said.out and "2 of the 2 runs have finished" in said.err
    assert "val accuracy" in cli(f"{line} --run_dir {folder}").out
    (folder / "MLP/seed1/split.csv").write_bytes((folder / "MLP/seed0/split.csv").read_bytes())
    said = cli(f"{line} --run_dir {folder}", status=2).err
    assert f"the split of {Path('MLP/seed1')} is not the one" in said
