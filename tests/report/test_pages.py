"""`report.html`, and the test errors that it shows."""

import html
import json
import math
import os
import re
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix, multilabel_confusion_matrix

from tests.support.helpers import FILES, WINE, read_rows, result, write_files, write_rows
from tests.support.reports import MARKUP, Page, crowded_comparison, spec, stored_run
from zoo.records.error_summary import summarise_errors
from zoo.records.ranking import Comparison, Run
from zoo.report import charts, write_comparison
from zoo.report.axes import Axis

QUICK = "fit --model GCN --trainer.max_epochs 3 --run_dir run"


def stored_errors(folder="run"):
    return json.loads(Path(folder, "test_errors.json").read_text())


def assert_self_contained(page):
    assert not {"script", "link", "iframe", "object"} & {tag for tag, _ in page.tags}
    links = [v for _, found in page.tags for key, v in found.items() if key in ("src", "href")]
    assert all(link.startswith(("data:image/png;", "#")) for link in links)
    assert "url(" not in page.source and "@import" not in page.source
    assert not re.search(r"\b(nan|inf|None)\b", page.source.split("base64")[0])


def test_a_fit_reports_its_best_checkpoint_and_the_command_repeats_it(cli):
    write_files()
    rows = [[*row.values()] for row in read_rows("nodes.csv")]
    rows = [[*row[:-1], row[-1].replace("cat", MARKUP)] for row in rows]
    write_rows("nodes.csv", [["id", "a", "b", "c", "colour", "label"], *rows])
    folder = Path("""it's $HOME "<b>\"""")
    cli(f"fit --model MLP --model.lr 0.5 --patience 3 {FILES}", "--run_dir", folder)
    scores, page, found = result(folder), Page(folder / "report.html"), stored_errors(folder)
    assert scores["best_epoch"] < scores["epochs"] - 1

    cli("predict --output out.csv --ckpt_path", folder / "best.ckpt")
    items = zip(rows, read_rows("out.csv"), read_rows(folder / "split.csv"), strict=True)
    pairs = [(row[-1], out["prediction"]) for row, out, part in items if part["split"] == "test"]
    expected = confusion_matrix(*zip(*pairs, strict=True), labels=found["classes"])
    assert found["confusion"] == expected.tolist() and MARKUP in found["classes"]

    assert_self_contained(page)
    assert MARKUP in page.text and "MLP on nodes.csv" in page.text and "60 nodes" in page.text
    assert f"test accuracy {scores['test']:.4f}" in page.text
    (command,) = (text for text in page.texts if text.startswith("python -m zoo"))
    cli("", *shlex.split(command)[3:], "--run_dir=again")
    assert result("again")["scores"] == scores["scores"]


@pytest.mark.parametrize(
    ("flags", "shown", "absent"),
    [
        ("--data.target a", "true − predicted", "likeliest"),
        ("--data.task link", "none link", "true − predicted"),
        ("--trainer.limit_val_batches 0", "the last epoch was kept", "A dot marks"),
        ("--data.split 80/20/0", "test accuracy not scored", "On the test set"),
    ],
)
def test_other_tasks_and_splits(cli, flags, shown, absent):
    write_files()
    cli(f"{QUICK} {FILES} {flags}")
    page = Page("run/report.html")
    assert_self_contained(page)
    assert shown in page.text and absent not in page.text
    if "target" in flags:
        (target,) = stored_errors()["residuals"]
        mean = torch.tensor(target["residual"]).abs().mean().item()
        assert mean == pytest.approx(result("run")["test"], rel=1e-3)


def test_a_failing_report_loses_nothing_and_leaves_no_stale_page(cli, monkeypatch):
    cli(f"{QUICK} {WINE}")
    with monkeypatch.context() as patch:
        patch.setattr(charts, "named_curves", lambda *_, **__: 1 / 0)
        patch.setattr("zoo.runs.recorder.summarise_errors", lambda *_: 1 / 0)
        outcome = cli("fit --ckpt_path run/last.ckpt --trainer.max_epochs 4")
    assert outcome.err.count("could not be written") == 2 and "run folder: run" in outcome.out
    assert result("run")["epochs"] == 4
    assert not Path("run/report.html").exists() and not Path("run/test_errors.json").exists()

    cli("fit --ckpt_path run/last.ckpt --trainer.max_epochs 5")
    assert "for 5 epochs" in Page("run/report.html").text


def test_a_report_that_is_there_is_not_overwritten(cli):
    Path("run").mkdir()
    Path("run/report.html").write_text("mine")
    assert "already holds" in cli(f"{QUICK} {WINE}", status=2).err
    assert Path("run/report.html").read_text() == "mine"


@given(st.sampled_from([2, 7, 20, 21, 10_000]), st.integers(1, 200))
def test_the_confusion_matrix_keeps_the_commonest_classes(size, items):
    y = (torch.rand(items) ** 9 * size).long()
    predicted = torch.where(torch.rand(items) < 0.5, y, y.roll(1))
    values, names = torch.nn.functional.one_hot(predicted, size), list(map(str, range(size)))
    found = summarise_errors(spec("multiclass", names), values, y)
    kept, counts = list(map(int, found["classes"])), Counter(y.tolist())
    assert sorted((counts[i] for i in kept), reverse=True)[: len(counts)] == [
        count for _, count in counts.most_common(20)
    ]
    merged = [[i if i in kept else -1 for i in side.tolist()] for side in (y, predicted)]
    pairs, sides = Counter(zip(*merged, strict=True)), kept + [-1] * (size > 20)
    assert found["confusion"] == [[pairs[a, b] for b in sides] for a in sides]
    wrong = Counter(
        (str(a), str(b)) for a, b in zip(y.tolist(), predicted.tolist(), strict=True) if a != b
    )
    listed = {(one["true"], one["predicted"]): one["count"] for one in found["mistakes"]}
    assert listed.items() <= wrong.items() and found["wrong"] == wrong.total()
    assert list(listed.values()) == [count for _, count in wrong.most_common(10)]


def test_labels_are_counted_without_their_gaps():
    values, y = torch.rand(80, 3), (torch.rand(80, 3) < torch.tensor([0.1, 0.9, 0.5])).float()
    y[:30] = torch.nan
    found = summarise_errors(spec("multilabel", list("abc")), values, y)["labels"]
    expected = multilabel_confusion_matrix(y[30:].long(), values[30:] > 0.5)
    assert [one["name"] for one in found] == list("bca")
    counts = [[[one["tn"], one["fp"]], [one["fn"], one["tp"]]] for one in found]
    assert counts == expected[[1, 2, 0]].tolist()


def test_sampled_residuals_keep_the_extremes_in_any_order_of_rows():
    values = torch.randn(9000, 2).double().round(decimals=1)
    y = values + torch.randn(9000, 2).round()
    y[0, 0], y[1, 0], y[2, 0], y[:, 1] = values[0, 0] + 70, values[1, 0] - 90, torch.nan, torch.nan
    found, order = summarise_errors(spec("regression", ["a", "b"]), values, y), torch.randperm(9000)
    assert found == summarise_errors(spec("regression", ["a", "b"]), values[order], y[order])
    a, b = found["residuals"]
    assert (len(a["residual"]), a["items"], b["items"], b["mae"]) == (500, 8999, 0, None)
    assert (a["residual"][0], a["residual"][-1]) == (-90, 70)
    assert a["predicted"][-1] == pytest.approx(values[0, 0].item())


@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=1, max_size=3), st.booleans())
@example([0.0], True)
@example([0.95, 0.95 + 1e-16], False)
@example([1e6, 1e6 + 0.01], False)
@example([1e-9, 3e7], True)
@example([3.1, 99.0], True)
def test_an_axis_holds_its_values_and_its_ticks_say_where_they_stand(values, may_log):
    axis = Axis.around("", values, may_log)
    assert all(0 < axis.place(value) < 100 for value in values)
    assert 2 <= len(axis.ticks()) <= 7
    for place, label in axis.ticks():
        value = float(label.replace(",", "").replace("−", "-"))
        assert 0 <= place <= 100 and axis.place(value) == pytest.approx(place, abs=0.2)


def test_thinning_keeps_spikes_and_ends():
    curve = [(x, math.sin(x / 900) + 9 * (x == 4321) - 9 * (x == 77)) for x in range(20_000)]
    kept = charts.thinned(curve)
    assert len(kept) <= 302 and kept == sorted(kept)
    assert {curve[i] for i in (0, 77, 4321, -1)} <= set(kept)


def test_score_against_time_puts_the_better_higher_and_the_slower_to_the_right():
    runs = [stored_run(".", "A", "A", 0, 0.9, 50), stored_run(".", "B", "B", 0, 0.6, 2)]
    standings = Comparison(Path(), "accuracy", runs, "", []).standings()
    a, b = charts.score_against_time(standings, "accuracy").labels
    assert (a.text, b.text) == ("A", "B") and a.x > b.x and a.y < b.y


def test_a_comparison_shows_every_part_and_users_text_stays_text():
    comparison = crowded_comparison("all")
    page = Page(write_comparison(comparison))
    assert_self_contained(page)
    assert len(page.all("img")) == 1 and len(page.all("section")) == 12
    assert comparison.verdict() in page.text and comparison.command in page.text
    for row in comparison.table()[1:-1]:
        assert " ".join(filter(None, row)) in page.text
    for part in ("20 commonest of 10,000 classes", "20 commonest of 30 labels", "12 of 14 targets"):
        assert part in page.text
    assert f"failed: {MARKUP} {'x' * 900}" in page.text
    assert len(page.source) < 400_000


def test_damaged_files_and_failed_runs_leave_the_rest(caplog):
    runs = [stored_run(".", name, name, 0, 0.9, 1) for name in "AB"]
    Path("A/seed0/figures").mkdir()
    damaged = "metrics.csv", "result.json", "test_errors.json", "config.yaml", "figures/a.png"
    for name in damaged:
        Path("A/seed0", name).write_text("val/loss\n{: [")
    runs.append(Run("C", 0, "", "accuracy", "gone", 0.5, 0.5, 1.0, 1.0, 1))
    page = Page(write_comparison(Comparison(Path(), "accuracy", runs, "again", [])))
    assert len(caplog.messages) == 5 and all(name in caplog.text for name in damaged)
    assert "B validation accuracy" in page.text and "A validation accuracy" not in page.text

    failed = [Run("A", 0, "", "accuracy", "A/seed0", error="out of memory")]
    page = Page(write_comparison(Comparison(Path(), "accuracy", failed, "again", [])))
    assert "nothing is ranked" in page.text and "out of memory" in page.text
    assert not page.all("svg")


_PROBE = """<body onload="
const found = [...document.querySelectorAll('iframe')].map(frame => {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  page.querySelectorAll('details').forEach(details => details.open = true);
  const box = node => node.getBoundingClientRect(), names = all('text.name').map(box);
  const meet = (a, b) => a.left < b.right && b.left < a.right && Math.abs(a.top - b.top) < 12;
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    cut: all('svg text').map(box).filter(b => b.left < 0 || b.right > frame.width).length,
    names: names.length,
    covered: names.filter(a => names.some(b => a !== b && meet(a, b))).length,
    curves: all('.small path.line').filter(p => box(p).width > 120 && box(p).height > 20).length,
    pictures: all('img').map(image => image.naturalWidth),
    title: page.title,
    injected: all('script, #inert').length,
  };
});
document.body.textContent = JSON.stringify(found)">"""


def test_in_a_browser_wide_and_narrow(tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("chromium is not on PATH")
    source = write_comparison(crowded_comparison("all")).read_text(encoding="utf-8")
    # Without the policy, so that it is the escaping that keeps the markup inert.
    source, policies = re.subn(r'<meta http-equiv="Content-Security-Policy".*', "", source)
    assert policies == 1
    # Frames, because a headless window cannot be as narrow as a phone.
    frames = (f'<iframe width={w} srcdoc="{html.escape(source)}"></iframe>' for w in (375, 1280))
    probe = tmp_path / "probe.html"
    probe.write_text(f"<!DOCTYPE html><meta charset=utf-8>{_PROBE}{''.join(frames)}", "utf-8")
    off = "gpu", "quic", "background-networking", "component-update", "sync"
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in off)]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    line = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    done = subprocess.run([*line, probe.as_uri()], capture_output=True, timeout=180, check=True)
    found = json.loads(html.unescape(re.search(r">(\[\{.*\}\])<", done.stdout.decode())[1]))
    expected = {"overflow": 0, "cut": 0, "names": 12, "covered": 0, "curves": 36}
    expected |= {"pictures": [1400], "title": f"13 models on {MARKUP}", "injected": 0}
    assert found == [expected, expected]
