"""The user's loggers, and for W&B: a run's name and group, its x-axis, summary and artifact."""

from __future__ import annotations

import logging
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from jsonargparse import ArgumentParser, Namespace
from lightning_fabric.loggers.logger import _DummyExperiment
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from datamodules.errors import UsageError, require
from zoo.cli.parser import Command
from zoo.runs.config_errors import instantiate
from zoo.runs.preflight import is_wandb

if TYPE_CHECKING:
    from zoo.runs.fitting import Member

log = logging.getLogger(__name__)

# Of result.json. Unlike `val/accuracy` or `val/mae`, these have one name on every task.
_RESULTS = (
    *("model", "metric", "val", "test", "baseline"),
    *("device", "seconds", "peak_memory_mb", "epochs", "best_epoch"),
)
_MAX_JOB_TYPE = 64
_MOST_FAILURES = 3


class _Place(NamedTuple):
    """Where a run stands among those of a comparison or a search."""

    group: Path
    name: str
    job_type: str


def build_loggers(
    command: Command, folder: Path | None, member: Member | None = None
) -> list[Logger]:
    """Return the loggers of the command's config. No W&B run starts yet."""
    place = None
    if member is not None:  # W&B averages a group's curves by job type, which is thus the model
        job_type = "trial" if member.trial else member.name.rpartition("/")[0] or "fit"
        place = _Place(member.group, member.name, job_type[:_MAX_JOB_TYPE])
    loggers = _build(_choices(command), folder, place)
    for logger in _of_wandb(loggers) if member else ():  # or W&B prints thirty lines for each
        logger._wandb_init["settings"] = logger._wandb_init["settings"] or {"silent": True}
    return loggers


def _choices(command: Command) -> list[Namespace]:
    given = command.config.clone().trainer.logger
    if given is None or isinstance(given, bool):
        return []
    return given if isinstance(given, list) else [given]


def _build(choices: list[Namespace], folder: Path | None, place: _Place | None) -> list[Logger]:
    if not choices:
        return []
    for choice in choices:
        arguments = choice.get("init_args", {})
        if folder is not None and arguments.get("save_dir") == ".":
            arguments["save_dir"] = str(folder)
        if is_wandb(choice):
            _choose_mode(arguments)
            if place is not None:
                _join_group(arguments, place)
            arguments["name"] = arguments["name"] or (folder and folder.name)
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--loggers", type=list[Logger])
    loggers = instantiate(parser, parser.parse_object({"loggers": choices})).loggers
    for logger in _of_wandb(loggers):
        if not logger._wandb_init["anonymous"]:  # Lightning passes it, and W&B warns of it
            del logger._wandb_init["anonymous"]
    return loggers


def _choose_mode(arguments: Namespace) -> None:
    # Not Lightning's `offline`. It refuses `log_model`, although `wandb sync` uploads artifacts,
    # and it sets a variable that W&B no longer reads once its settings have been looked at.
    if arguments["offline"]:
        arguments["offline"], arguments["mode"] = False, arguments["mode"] or "offline"
    elif not arguments["mode"]:
        import wandb

        try:
            settings = wandb.setup().settings
        except Exception:  # `_start` meets it again, and reports it
            return
        if settings.mode != "online":  # the logger's `settings`, once parsed, would overrule it
            arguments["mode"] = settings.mode
        elif not has_account(settings):  # W&B would stop to ask
            log.info("W&B has no account here, so it logs offline. `wandb sync` uploads later.")
            arguments["mode"] = "offline"


def has_account(settings: Any) -> bool:
    """Whether W&B's `settings` or the netrc file hold a key. No server is asked."""
    from wandb.errors import AuthenticationError
    from wandb.sdk.lib.wbauth import read_netrc_auth  # which looks under host:port

    try:
        return bool(
            settings.api_key
            or settings.identity_token_file
            or read_netrc_auth(host=settings.base_url)
        )
    except AuthenticationError as error:
        raise UsageError(
            f"The W&B key in the netrc file is unfit. Run wandb login. {error}"
        ) from None


def _join_group(arguments: Namespace, place: _Place) -> None:
    require(
        not (arguments["id"] or arguments["version"]),
        "Each fit is a W&B run of its own, so they cannot share the logger's id or version. "
        "Leave it out; --trainer.logger.group names them all.",
    )
    arguments["id"] = secrets.token_hex(6)  # or else WANDB_RUN_ID would be every run's
    arguments["name"] = "/".join(filter(None, (arguments["name"], place.name)))
    for key, variable, default in (
        ("group", "WANDB_RUN_GROUP", place.group.resolve().name),
        ("job_type", "WANDB_JOB_TYPE", place.job_type),
    ):
        arguments[key] = arguments[key] or os.environ.get(variable) or default


def _of_wandb(loggers: Iterable[Logger]) -> list[WandbLogger]:
    return [logger for logger in loggers if isinstance(logger, WandbLogger)]


@contextmanager
def _or_warn(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the run folder has all that W&B would have had
        log.warning("W&B did not get %s: %r", what, error)


class _Guard:
    """Makes a logger's failures warnings. After a few in a row it is left out, as each may wait."""

    def __init__(self, logger: WandbLogger) -> None:
        self._logger, self.failures = logger, 0
        for name in ("log_metrics", "log_hyperparams", "after_save_checkpoint", "finalize"):
            setattr(logger, name, partial(self._call, name))

    def _call(self, name: str, *arguments: Any, **options: Any) -> None:
        if self.failures >= _MOST_FAILURES:
            return
        try:
            getattr(type(self._logger), name)(self._logger, *arguments, **options)
            self.failures = 0
        except Exception as error:
            self.failures += 1
            rest = " without it" if self.failures == _MOST_FAILURES else ""
            log.warning("W&B failed, and the run goes on%s: %r", rest, error)


def _start(logger: WandbLogger) -> Any:
    """Return the run: an offline one if the server fails, and None if W&B itself does."""
    import wandb

    guard, init = _Guard(logger), logger._wandb_init
    for mode in dict.fromkeys((init.get("mode"), "offline")):
        init["mode"] = mode
        try:
            return logger.experiment
        except wandb.errors.UsageError as error:
            raise UsageError(
                f"W&B could not start the run: {error}\n"
                "Check the --trainer.logger options. With WANDB_MODE=offline it needs no server."
            ) from None
        except Exception as error:
            way = "the run goes on without it" if mode == "offline" else "it will log offline"
            log.warning("W&B could not start, so %s: %r", way, error)
    logger._experiment, guard.failures = cast(Any, _DummyExperiment()), _MOST_FAILURES
    return None


@contextmanager
def tracked(loggers: Iterable[Logger]) -> Iterator[None]:
    """Start the W&B run, if any, and close it whatever happens: the next fit would reuse it."""
    runs, exit_code = [], 1
    try:
        for logger in _of_wandb(loggers) if getattr(rank_zero_only, "rank", 0) == 0 else ():
            if (run := _start(logger)) is None:
                continue
            runs.append(run)
            epoch = logger.LOGGER_JOIN_CHAR.join(filter(None, (logger._prefix, "epoch")))
            with _or_warn("the x-axis"):
                run.define_metric(epoch)
                run.define_metric("*", step_metric=epoch, step_sync=True, overwrite=True)
        yield
        exit_code = 0
    except Exception as error:
        for run in runs:
            with _or_warn("the error"):
                run.summary["result/error"] = repr(error)
        raise
    finally:
        for run in runs:
            _finish(run, exit_code)


def _finish(run: Any, exit_code: int) -> None:
    import wandb

    try:
        run.finish(exit_code)
    except Exception as error:
        log.warning("W&B did not get the end of the run: %r", error)
        with suppress(Exception):  # or the next fit, and Python's exit, would meet the same error
            wandb.teardown()


def log_result(loggers: Iterable[Logger], result: dict[str, Any], best: Path | None = None) -> None:
    """Put the selected epoch's scores in W&B's summary, in place of the last epoch's.

    With `log_model`, log the `best` checkpoint too, under the names that Lightning would use.
    """
    for logger in _of_wandb(loggers):
        import wandb

        if isinstance(run := logger.experiment, _DummyExperiment):
            continue
        known = {key: result[key] for key in _RESULTS if result.get(key) is not None}
        with _or_warn("the result"):
            run.summary.update(result["scores"] | {f"result/{k}": v for k, v in known.items()})
            if logger._log_model and best is not None and best.is_file():
                name = logger._checkpoint_name or f"model-{run.id}"
                artifact = wandb.Artifact(name, "model", metadata=known)
                artifact.add_file(str(best), "model.ckpt", policy=logger.add_file_policy)
                run.log_artifact(artifact, aliases=["latest", "best"])


def log_summary(
    command: Command, folder: Path, tables: Mapping[str, Sequence[Sequence[object]]]
) -> None:
    """Add a run to the group of `folder`, with each table (a header, then rows) as `summary/NAME`.

    It starts W&B's threads in this process, so call it after the last worker has been forked.
    """
    choices = [choice for choice in _choices(command) if is_wandb(choice)]
    if not choices:
        return
    with _or_warn("the summary"):
        import wandb

        loggers = _of_wandb(_build(choices[:1], folder, _Place(folder, "summary", "summary")))
        with tracked(loggers):
            logged = {
                f"summary/{name}": wandb.Table(
                    columns=[str(column) for column in header],
                    data=[[_cell(value) for value in row] for row in rows],
                    allow_mixed_types=True,
                )
                for name, (header, *rows) in tables.items()
            }
            loggers[0].experiment.log(logged)


def _cell(value: object) -> object:
    return value if value is None or isinstance(value, int | float) else str(value)
