import logging
import os
import re
import threading

import pytest

from datamodules import progress
from tests.support.helpers import WINE, read_rows


@pytest.mark.parametrize("terminal", [True, False])
def test_a_fit_ends_with_one_line_of_its_last_scores(terminal, cli):
    os.environ.update({"FORCE_COLOR": "1"} if terminal else {})
    said = cli(f"fit --model MLP {WINE} --trainer.max_epochs 30 --diagnostics 0 --run_dir r").err
    [line] = [line for line in said.split("\n") if re.search(r"epoch \d+/30", line)]
    last = float(read_rows("r/metrics.csv")[-1]["val/accuracy"])
    assert ("\r" in line) == terminal
    assert re.match(rf"epoch 30/30.*val/accuracy {last:.4f}", line.rpartition("\r")[2])


def test_a_bar_hides_those_within_it_and_leaves_no_thread(capsys):
    os.environ["FORCE_COLOR"] = "1"
    threads = threading.enumerate()
    with progress.progress_bar("outer", 2, leave=True) as bar:
        with progress.progress("inner", 3) as advance:
            advance(3)
        bar.update(2)
    with progress.progress("later", 3):
        pass
    said = capsys.readouterr().err
    assert "outer 2/2" in said and "later 0/3" in said and "inner" not in said
    assert threading.enumerate() == threads


@pytest.mark.parametrize(("pause", "said"), [(0, "walks 1/3\nwalks 3/3\n"), (1000, "")])
def test_a_pipe_gets_a_line_after_each_pause(pause, said, capsys, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "datamodules")
    monkeypatch.setattr(progress, "_LINE_SECONDS", pause)
    with progress.progress("walks", 3) as advance:
        advance(1)
        advance(2)
    assert capsys.readouterr().err == said
    os.environ["FORCE_COLOR"] = "1"
    with progress.progress("next", 3):
        assert capsys.readouterr().err.startswith("\rnext 0/3")  # and not on a second row
