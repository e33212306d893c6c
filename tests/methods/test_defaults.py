"""Untuned, every method learns an easy graph from a user's two tables."""

import runpy

import pytest

import zoo
from tests.support.helpers import ROOT, result
from zoo.plugins import built_in

write_easy = runpy.run_path(str(ROOT / "benchmarks" / "defaults.py"))["write_easy"]


@pytest.mark.parametrize("name", built_in(zoo.Method))
def test_a_method_scores_80_percent_on_150_nodes(name, cli, tmp_path):
    # The validation loss falls for hundreds of epochs here, so only the limit keeps the test short.
    short = "--trainer.max_epochs 30 --diagnostics 0"
    cli(f"fit --model {name} {short} --run_dir run", *write_easy(tmp_path, "mixed", 0))
    assert result("run")["test"] >= 0.8
