import json
import os
import re
import sys
from pathlib import Path
from unittest import mock

import pytest
import yaml

from tests.support.easy import small_flags
from tests.support.helpers import ROOT, WINE, write_folder
from tests.support.offline import WANDB, offline_runs

SECTIONS = {
    "Scores": None,
    "Loss terms": None,
    "Halting": "AgentGFM",
    "Learned-graph deltas": "IDGL",
    "Attention patterns": "GPM",
    "Forests": "FGL",
    "Importance": "Trees",
    "Spectra": "GSSC",
}
GRAPH = "--data GraphFiles --data.path old --data.target label"
FITS = {
    "AgentGFM": GRAPH,
    "IDGL": f"{GRAPH} --model.warmup_epochs 0 --model.connectivity 0.1 --model.sparsity 0.1",
    "GPM": "--data DomainShift --data.source old --data.target new --model.dann 1 --model.ssreg 1",
    "FGL": GRAPH,
    "GSSC": GRAPH,
    "Trees": GRAPH,
}


def sections(spec):
    return {s["name"]: s["panels"] for s in spec["section"]["panelBankConfig"]["sections"]}


def test_every_panel_shows_what_a_run_logs(cli, wandb):
    write_folder("old", 60), write_folder("new", 30)
    for name, flags in FITS.items():
        cli(f"fit --model {name} {small_flags(name)} {flags} {WANDB} --trainer.max_epochs 1 "
            f"--run_dir runs/{name}")  # fmt: skip
    runs, layout = offline_runs("runs"), json.loads(cli("dashboard --print_layout").out)
    assert {run.header.project for run in runs.values()} == {layout["project"]}
    assert list(sections(layout["spec"])) == list(SECTIONS)

    drawn, quick = set(), f"{WINE} {WANDB} --trainer.max_epochs 1"
    cli(f"compare --models MLP --seeds 1 {quick} --run_dir compared")
    cli(f"tune --model MLP --trials 1 {quick} --run_dir tuned")
    tables = offline_runs("compared")["summary"].latest | offline_runs("tuned")["summary"].latest
    for title, panels in sections(layout["spec"]).items():
        own = [runs[SECTIONS[title]]] if SECTIONS[title] else runs.values()
        latest = {key: value for run in own for key, value in run.latest.items()}
        curves = {key for key in latest if "." not in key}
        histograms, images = (
            {key.removesuffix("._type") for key, value in latest.items() if value == kind}
            for kind in ("histogram", "image-file")
        )
        for panel in panels:
            config = panel["config"]
            keys = {*config.get("metrics", ()), *config.get("mediaKeys", ())}
            if panel["viewType"] == "Run History Line Plot":
                assert config["xAxis"] == "epoch"
                keys |= {key for key in curves if re.search(config.get("metricRegex", "^$"), key)}
                logged = curves | histograms
            elif panel["viewType"] == "Media Browser":
                logged = images
            elif panel["viewType"] == "Weave":  # the key lies deep inside a query
                keys = set(re.findall(r'"val": "((?:summary|importance)/.*?)"', json.dumps(config)))
                kinds = (tables | latest).items()
                logged = {k.removesuffix("._type") for k, v in kinds if v == "table-file"}
            else:
                axes = (config[axis] for axis in ("xAxis", "yAxis") if axis in config)
                keys |= {axis.removeprefix("summary:") for axis in axes}
                logged = set.intersection(*(set(run.summary) for run in own))
            assert keys and keys <= logged, config
            drawn |= keys

    # The other way round: no curve or figure is left out, and all methods share the basic keys.
    for run in runs.values():
        assert {"train/loss", "val/loss", "val/accuracy", "test/accuracy"} <= run.latest.keys()
        figures = {k.removesuffix("._type") for k, v in run.latest.items() if v == "image-file"}
        curves = {key for key in run.latest if "/" in key and "." not in key}
        assert all(
            k.startswith(("test/", "best/", "trainer/", "val/loss/")) for k in curves - drawn
        )
        assert figures and {key.removeprefix("best/") for key in figures} <= drawn


@pytest.fixture
def server(no_account, monkeypatch):
    """Stands in for W&B's client, below wandb-workspaces."""
    api = mock.Mock(default_entity="ada", _service_api=mock.Mock(app_url="https://example.org"))
    send = api._service_api.execute_graphql
    send.return_value = {"upsertView": {"view": {"id": "1", "name": "nw-abc-v"}}}
    monkeypatch.setattr("wandb.Api", lambda: api)
    return send


def log_in():
    host = os.environ["WANDB_BASE_URL"].removeprefix("http://")
    Path("netrc").write_text(f"machine {host} login user password {'0' * 40}")


def test_saving_sends_the_layout(cli, server):
    log_in()
    overlay = yaml.safe_load((ROOT / "configs/wandb.yaml").read_text())
    project = overlay["trainer"]["logger"]["init_args"]["project"]
    assert cli("dashboard").out == f"saved: https://example.org/ada/{project}?nw=abc\n"
    cli("dashboard --entity team --project cells --name Mine")
    sent = server.call_args.kwargs["variables"]
    place = [sent[key] for key in ("entityName", "projectName", "displayName")]
    assert place == ["team", "cells", "Mine"]
    assert list(sections(json.loads(sent["spec"]))) == list(SECTIONS)

    server.side_effect = RuntimeError("project not found")
    assert "ada/cells: project not found" in cli("dashboard --project cells", status=2).err


def test_refusals_send_nothing(cli, server, wandb, monkeypatch):
    said = cli("dashboard --entity team", status=2).err
    assert "wandb login" in said and "--print_layout" in said
    assert "--name" in cli("dashboard --name a+b", status=2).err
    assert "--project" in cli("dashboard --project=", status=2).err

    wandb.teardown()
    log_in()
    os.environ["WANDB_MODE"] = "offline"
    assert "mode is offline" in cli("dashboard", status=2).err

    monkeypatch.setitem(sys.modules, "wandb_workspaces.workspaces", None)
    assert "pip install '.[dashboard]'" in cli("dashboard", status=2).err
    assert not server.called
