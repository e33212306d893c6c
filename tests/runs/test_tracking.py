"""What W&B is sent, read back from offline runs."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest
import torch
import yaml
from pytorch_lightning import Callback
from pytorch_lightning.loggers import WandbLogger

from callbacks import Report, TraceLogger
from datamodules import UsageError
from tests.support import miniatures
from tests.support.helpers import ROOT, WINE, read_rows, result
from tests.support.offline import WANDB, offline_runs
from zoo.cli.arguments import parse
from zoo.runs import tracking
from zoo.runs.building import build
from zoo.runs.fitting import fit
from zoo.runs.resolving import resolve

pytestmark = pytest.mark.usefixtures("wandb")
QUICK = f"--model GCN {WINE} --trainer.max_epochs 2"


def config_of(line, *flags):
    return resolve(parse("fit", [*f"{QUICK} {line}".split(), *flags])[1])


def chosen(line, *flags):
    return config_of(line, *flags).trainer["logger"]


class WithNaN(TraceLogger):
    def report(self, module, batches):
        return Report(histograms={"odd": torch.tensor([1.0, torch.nan]), "none": torch.empty(0)})


@pytest.mark.draws
def test_a_run_holds_everything_by_epoch(cli):
    line = (
        f"fit --config configs/idgl/wine.yaml {WANDB} --run_dir run --model.warmup_epochs 0 "
        f"--trainer.max_epochs 4 --diagnostics 2 --trainer.callbacks+={__name__}.WithNaN"
    )
    assert "failed" not in cli(line).err
    assert {path.name for path in Path().iterdir()} == {"run", "cache"}
    run, rows = offline_runs("run")["run"], read_rows("run/metrics.csv")
    assert run.config["model"]["init_args"]["threshold"] == 0.75
    assert run.config["seed_everything"] == 6600
    assert run.axes["*"] == "epoch" and len(rows) == 4 and "train/loss/sparsity" in rows[0]
    for key in rows[0].keys() - {"epoch"}:
        curve = {int(row["epoch"]): float(row[key]) for row in rows if row[key]}
        assert dict(run.curve(key)) == pytest.approx(curve)
    outcome = result("run")
    assert run.summary["val/loss"] == outcome["scores"]["val/loss"]
    assert run.summary["test/accuracy"] == run.summary["result/test"] == outcome["test"]
    assert run.latest["graph/learned_weights._type"] == run.latest["odd._type"] == "histogram"
    assert (run.files / run.latest["graph/delta.path"]).stat().st_size > 1000
    assert (run.exit_code, run.artifacts, run.header.run_group) == (0, [], "")


def test_without_an_account_a_run_goes_offline_with_its_best_checkpoint(cli, no_account):
    said = cli(f"fit {QUICK} {WANDB} --trainer.logger.log_model true --run_dir run").err
    assert "no account" in said
    (artifact,) = offline_runs("run")["run"].artifacts
    (entry,) = artifact.manifest.contents
    assert (artifact.type, entry.path) == ("model", "model.ckpt") and "best" in artifact.aliases
    assert Path(entry.local_path).read_bytes() == Path("run/best.ckpt").read_bytes()

    cli(f"test {WANDB} --ckpt_path run/best.ckpt --trainer.logger.offline true --run_dir again")
    assert offline_runs("again")["again"].summary["result/test"] == result("run")["test"]

    # With a key, the logger is left online. It is only built, so no run starts.
    # W&B keeps it under the server's host and port, and would not find it under the host alone.
    choices, server = chosen(WANDB), os.environ["WANDB_BASE_URL"]
    for machine, mode in ((server.removeprefix("http://"), None), ("127.0.0.1", "offline")):
        Path("netrc").write_text(f"machine {machine} login user password {'0' * 40}")
        (logger,) = tracking.build_loggers(choices, Path("run"))
        assert logger.options.get("mode") == mode


def test_the_loggers_settings_do_not_overrule_the_offline_mode():
    choices = chosen(WANDB, '--trainer.logger.settings={"quiet": true}')
    with tracking.tracked(loggers := tracking.build_loggers(choices, Path())):
        settings = loggers[0].experiment.settings
        assert (settings.mode, settings.quiet) == ("offline", True)


class Halving(WandbLogger):
    def log_metrics(self, metrics, step=None):
        super().log_metrics({key: value / 2 for key, value in metrics.items()}, step)


def test_a_users_subclass_keeps_its_methods_and_is_guarded():
    choice = {"class_path": f"{__name__}.Halving", "init_args": {"save_dir": "."}}
    with tracking.tracked(loggers := tracking.build_loggers(choice, Path("run"))):
        loggers[0].log_metrics({"loss": "not a number"})
        loggers[0].log_metrics({"loss": 3})
    run = offline_runs("run")["run"]
    assert (run.latest["loss"], run.exit_code) == (1.5, 0)


class Full(Callback):
    def on_train_epoch_end(self, *_):
        raise MemoryError("full")


def fit_member(name, *flags, callbacks=()):
    built = build(config_of(f"{WANDB} --run_dir study/{name}", *flags))
    fit(built, report=False, callbacks=callbacks, group=tracking.Place(Path("study"), name, "GCN"))


def test_a_failed_fit_closes_its_run_before_the_workers_next():
    os.environ["WANDB_RUN_ID"] = "shared"

    def work():
        with suppress(MemoryError):
            fit_member("GCN/seed0", callbacks=[Full()])
        fit_member("GCN/seed1")

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()
    runs = offline_runs("study")
    assert {name: (run.header.job_type, run.exit_code) for name, run in runs.items()} == {
        "GCN/seed0": ("GCN", 1),
        "GCN/seed1": ("GCN", 0),
    }
    assert {run.header.run_group for run in runs.values()} == {"study"}
    assert len({run.header.run_id for run in runs.values()}) == 2
    assert "full" in runs["GCN/seed0"].summary["result/error"]
    assert [epoch for epoch, _ in runs["GCN/seed1"].curve("val/accuracy")] == [0, 1]


def test_a_comparison_is_one_group_with_its_tables(cli):
    line = f"compare --models MLP GCN --seeds 2 --jobs 2 {WINE} --trainer.max_epochs 2 {WANDB}"
    cli(line, "--run_dir=wine", "--trainer.logger.log_model=true")
    runs, rows = offline_runs("wine"), read_rows("wine/results.csv")
    assert {(run.header.run_group, run.exit_code) for run in runs.values()} == {("wine", 0)}
    summary = runs.pop("summary")
    assert runs.keys() == {row["folder"] for row in rows} and len(rows) == 4
    for row in rows:
        run = runs[row["folder"]]
        assert run.header.job_type == row["model"] and len(run.artifacts) == 1
        assert run.config["seed_everything"] == int(row["seed"])
        assert run.summary["result/test"] == pytest.approx(float(row["test"]))
    assert [row[0] for row in summary.table("summary/results")[1:]] == [r["model"] for r in rows]
    assert len(summary.table("summary/ranking")) == 3


def test_a_search_is_one_group_whose_trials_see_no_test_score(cli):
    cli(f"tune {QUICK} {WANDB} --trials 2 --run_dir search --trainer.logger.log_model true")
    runs = offline_runs("search")
    assert {(run.header.run_group, run.exit_code) for run in runs.values()} == {("search", 0)}
    summary = runs.pop("summary")
    assert runs.keys() == {"trial0", "trial1"}
    for number, _, val, *_ in summary.table("summary/trials")[1:]:
        trial = runs.pop(f"trial{number}")
        assert (trial.header.job_type, trial.summary["result/val"]) == ("trial", val)
        assert not trial.artifacts and not any("test" in k for k in trial.summary | trial.latest)
    best = dict(zip(*summary.table("summary/best"), strict=True))
    assert not runs and best["test"] == result("search")["test"]


@pytest.mark.parametrize("flag", [True, False])
def test_the_summary_joins_the_users_own_group(flag):
    os.environ["WANDB_RUN_GROUP"] = "theirs" if flag else "mine"
    flags = ["--trainer.logger.name=wine", *["--trainer.logger.group=mine"] * flag]
    fit_member("GCN/seed0", *flags)
    table = [["model", "seed", "val"], ["<b>GCN</b>", 0, 0.5], ["007", "all", None]]
    tracking.log_summary(chosen(WANDB, *flags), Path("study"), {"runs": table, "none": [["trial"]]})
    runs = offline_runs("study")
    groups = {name: run.header.run_group for name, run in runs.items()}
    assert groups == {"wine/GCN/seed0": "mine", "wine/summary": "mine"}
    assert runs["wine/summary"].table("summary/runs") == table
    assert runs["wine/summary"].table("summary/none") == [["trial"]]


def test_a_summary_needs_the_logger_and_its_failure_is_a_warning(wandb, monkeypatch, caplog):
    # Not wandb.init or the logger, whose signatures the parser reads once and keeps.
    monkeypatch.setattr(wandb, "Table", mock.Mock(side_effect=wandb.errors.CommError("down")))
    tables = {"ranking": [["model"], ["GCN"]]}
    tracking.log_summary(None, Path("study"), tables)
    assert not wandb.Table.called and "W&B" not in caplog.text
    tracking.log_summary(chosen(WANDB), Path("study"), tables)
    assert "W&B did not get the summary" in caplog.text and "down" in caplog.text


def test_fits_cannot_share_a_run_id():
    with pytest.raises(UsageError, match="run of its own"):
        fit_member("GCN/seed0", "--trainer.logger.id=one")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("project=a/b", "Invalid project name"),
        ("checkpoint_name=a b", "checkpoint_name"),
    ],
)
def test_a_name_that_wandb_refuses_is_the_users_mistake(flag, message, cli):
    line = f"fit {QUICK} {WANDB} --run_dir run --trainer.logger.log_model true"
    assert message in cli(line, f"--trainer.logger.{flag}", status=2).err
    assert not Path("run/best.ckpt").exists()


def test_the_sweeps_command_runs_as_the_agent_builds_it(cli, monkeypatch):
    from wandb import wandb_agent

    sweep = yaml.safe_load((ROOT / "configs/sweep.yaml").read_text())
    drawn = {
        name: space["values"][0] if "values" in space else space["min"]
        for name, space in sweep["parameters"].items()
    }
    # W&B's own agent handles the server's order to run, up to where it would start the process.
    monkeypatch.setattr(wandb_agent, "AgentProcess", start := mock.Mock())
    os.environ["WANDB_SWEEP_ID"] = "sweep1"
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    agent = wandb_agent.Agent(api=None, queue=None)
    agent._sweep_command = sweep["command"]
    order = {name: {"value": value} for name, value in drawn.items()}
    agent._command_run({"run_id": "drawn1", "program": sweep["program"], "args": order})

    miniatures.write("Cora")
    command, environment = start.call_args.kwargs["command"], start.call_args.kwargs["env"]
    short = ["--trainer.max_epochs=3", "--diagnostics=0"]
    done = subprocess.run([*command, *short], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "locked" not in done.stderr, done.stderr
    ((name, run),) = offline_runs("runs").items()
    assert (run.header.run_id, run.header.sweep_id) == ("drawn1", "sweep1")
    used = yaml.safe_load(Path("runs", name, "config.yaml").read_text())["model"]
    assert run.config["model"] == used
    for flag, value in drawn.items():
        assert run.config[flag] == used["init_args"][flag.removeprefix("model.")] == value
    goal = sweep["metric"]["name"]
    assert goal.startswith("val/") and run.summary[goal] == result(f"runs/{name}")["val"]
    assert run.summary[goal] == max(value for _, value in run.curve(goal))
    assert "sweep.yaml" not in cli("list").out


@pytest.mark.parametrize("failures", [1, 2], ids=["its server", "itself"])
def test_a_wandb_that_cannot_start_ends_no_fit(failures, wandb, cli, monkeypatch):
    from wandb.sdk import wandb_init

    real, errors = wandb_init._WandbInit.init, [wandb.errors.CommError("down")] * failures

    def init(*arguments):
        if errors:
            raise errors.pop()
        return real(*arguments)

    monkeypatch.setattr(wandb_init._WandbInit, "init", init)
    # The first attempt then has no mode, as an online one; the environment keeps it offline.
    monkeypatch.setattr(tracking, "_mode", lambda _: {})
    said = cli(f"fit {QUICK} {WANDB} --run_dir run").err
    assert "will log offline" in said and ("goes on without it" in said) == (failures == 2)
    assert result("run")["epochs"] == 2 and len(offline_runs("run")) == 2 - failures


def test_a_wandb_that_fails_later_ends_no_fit(wandb, cli, monkeypatch):
    finish, broken = wandb.Run.finish, mock.Mock(side_effect=BrokenPipeError("gone"))
    monkeypatch.setattr(wandb.Run, "log", broken)
    monkeypatch.setattr(wandb.Run, "log_artifact", broken)
    monkeypatch.setattr(wandb.Run, "finish", lambda *given: finish(*given) or broken())
    said = cli(f"fit {QUICK} {WANDB} --trainer.logger.log_model true --run_dir run").err
    assert said.count("W&B failed") == 3 and said.count("W&B did not get") == 2
    assert len(read_rows("run/metrics.csv")) == 2 and Path("run/report.html").exists()


class EndsWandb(Callback):
    def on_train_epoch_end(self, trainer, _):
        for child in psutil.Process().children() if trainer.current_epoch == 0 else ():
            if child.name() == "wandb-core":
                child.kill()
                Path("killed").touch()


def test_a_fit_outlives_wandbs_own_process(cli):
    cli(f"fit {QUICK} {WANDB} --run_dir run --trainer.callbacks+={__name__}.EndsWandb")
    assert Path("killed").exists() and Path("run/report.html").exists()
    cli(f"fit {QUICK} {WANDB} --run_dir next")
    assert len(offline_runs("next")["next"].curve("val/accuracy")) == 2
