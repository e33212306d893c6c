"""`report.html`, and what a notebook displays."""

import html
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from sklearn.metrics import confusion_matrix

from tests.support.helpers import FILES, WINE, read_rows, result, write_files, write_rows
from tests.support.reports import MARKUP, Page, crowded_comparison, stored_run
from zoo.records.ranking import Ranking, RunRow
from zoo.report import charts
from zoo.report.pages import comparison_html, write_comparison

QUICK = "fit --model GCN --trainer.max_epochs 3 --run_dir run"
pytestmark = pytest.mark.draws


def stored_errors(folder="run"):
    return json.loads(Path(folder, "test_errors.json").read_text())


def page_of(ranking):
    write_comparison(ranking)
    return Page(ranking.folder / "report.html")


def assert_self_contained(page):
    assert not {"script", "link", "iframe", "object"} & {tag for tag, _ in page.tags}
    keys = "src", "srcset", "href"
    links = [v for _, found in page.tags for key, v in found.items() if key in keys]
    assert all(link.startswith(("data:image/", "#")) for link in links)
    assert "url(" not in page.source and "@import" not in page.source
    assert not re.search(r"\b(nan|inf|None)\b", re.sub(r'base64,[^"]*', "", page.source))
    for chart in page.figures():
        assert not re.search(r'<script|url\((?!#)|href="(?!#)', chart)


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
        patch.setattr(charts, "curves", lambda *_, **__: 1 / 0)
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


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    torch.manual_seed(0)
    comparison = crowded_comparison(tmp_path_factory.mktemp("crowded"))
    return comparison, page_of(comparison)


def test_a_comparison_shows_every_part_and_users_text_stays_text(crowded):
    comparison, page = crowded
    assert_self_contained(page)
    assert len(page.all("section")) == 12
    # Score against time, and each model's seeds, score and loss; one model has twelve residuals.
    assert sum(svg.get("role") == "img" for svg in page.all("svg")) == 1 + 12 * 3 + 12
    assert len(page.all("img")) == 1
    assert comparison.verdict() in page.text and comparison.command in page.text
    for row in comparison.table()[1:-1]:
        assert " ".join(filter(None, row)) in page.text
    for part in ("20 commonest of 10,000 classes", "20 commonest of 30 labels", "12 of 14 targets"):
        assert part in page.text
    assert f"failed: {MARKUP} {'x' * 900}" in page.text
    assert len(page.source) < 400_000


def test_a_notebook_gets_the_table_and_the_figures_but_no_style_sheet():
    runs = [stored_run(".", MARKUP, "A", 0, 0.9, 1), stored_run(".", "B", "B", 0, 0.8, 2)]
    comparison = Ranking(Path(), "accuracy", runs, "again", [])
    Path("cell.html").write_text(comparison_html(comparison), encoding="utf-8")
    page = Page("cell.html")
    assert_self_contained(page)
    assert not page.all("style") and not page.all("svg") and len(page.figures()) == 3
    assert comparison.verdict() in page.text and f"1 {MARKUP} 0.9000 0.8900" in page.text


def test_damaged_files_and_failed_runs_leave_the_rest(caplog):
    runs = [stored_run(".", name, name, 0, 0.9, 1) for name in "AB"]
    Path("A/seed0/figures").mkdir()
    damaged = "metrics.csv", "result.json", "test_errors.json", "config.yaml", "figures/a.png"
    for name in damaged:
        Path("A/seed0", name).write_text("val/loss\n{: [")
    runs.append(RunRow("C", 0, "", "accuracy", "gone", 0.5, 0.5, 1.0, 1.0, 1))
    page = page_of(Ranking(Path(), "accuracy", runs, "again", []))
    assert len(caplog.messages) == 5 and all(name in caplog.text for name in damaged)
    assert "B validation accuracy" in page.text and "A validation accuracy" not in page.text

    failed = [RunRow("A", 0, "", "accuracy", "A/seed0", error="out of memory")]
    page = page_of(Ranking(Path(), "accuracy", failed, "again", []))
    assert "nothing is ranked" in page.text and "out of memory" in page.text
    assert not page.all("svg")


_PROBE = """<body onload="
const found = [...document.querySelectorAll('iframe')].map(frame => {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  page.querySelectorAll('details').forEach(details => details.open = true);
  const box = node => node.getBoundingClientRect();
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    cut: all('svg text').map(box).filter(b => b.left < 0 || b.right > frame.width).length,
    ranks: all('text.rank').length,
    curves: all('.small path').filter(p => box(p).width > 120 && box(p).height > 20).length,
    pictures: all('img').map(image => image.naturalWidth),
    title: page.title,
    injected: all('script, #inert').length,
  };
});
document.body.textContent = JSON.stringify(found)">"""


def test_in_a_browser_wide_and_narrow(crowded, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("chromium is not on PATH")
    source = crowded[1].source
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
    expected = {"overflow": 0, "cut": 0, "ranks": 12, "curves": 36}
    expected |= {"pictures": [1400], "title": f"13 models on {MARKUP}", "injected": 0}
    assert found == [expected, expected]
