"""The user's loggers, and for W&B: a run's name and group, its x-axis, summary and artifact."""

import logging
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partialmethod
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.loggers.logger import DummyLogger
from pytorch_lightning.utilities import rank_zero_only

from datamodules.errors import UsageError, require
from zoo.compat import wandb_arguments
from zoo.runs import parsing

log = logging.getLogger(__name__)

# Of result.json. Unlike `val/accuracy` or `val/mae`, these have one name on every task.
_RESULTS = (
    *("model", "metric", "val", "test", "baseline"),
    *("device", "seconds", "peak_memory_mb", "epochs", "best_epoch"),
)
# The logger's arguments, by the names that W&B's settings and the environment have for them.
_SETTINGS = {
    "id": ("run_id", "WANDB_RUN_ID"),
    "version": ("run_id", None),
    "project": ("project", "WANDB_PROJECT"),
    "tags": ("run_tags", "WANDB_TAGS"),
    "entity": ("entity", None),
    "group": ("run_group", None),
    "job_type": ("run_job_type", None),
    "name": ("run_name", None),
    "mode": ("mode", "WANDB_MODE"),
    "resume": ("resume", "WANDB_RESUME"),
}
_MAX_JOB_TYPE = 64
_MAX_FAILURES = 3


class Place(NamedTuple):
    """Where a run stands among those of a comparison or a search.

    Attributes:
        study: The study's folder, which names the W&B group.
        name: The run's name in the group, such as `GCN/seed0`.
        job_type: W&B averages the curves of a group's runs that share this.
    """

    study: Path
    name: str
    job_type: str


class GuardedWandbLogger(WandbLogger):
    """A `WandbLogger` whose failures are warnings. After a few in a row it stops, as each may wait.

    It logs between `start` and `finish` only.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.options, self.started, self.failures = options, False, 0

    @property
    def experiment(self) -> Any:
        return super().experiment if self.started else DummyLogger().experiment

    def start(self) -> None:
        """Start the run: offline if the server fails, and not at all if W&B itself does."""
        import wandb

        arguments = wandb_arguments(self)
        if not arguments.get("anonymous"):  # Lightning passes it, and W&B warns of it
            arguments.pop("anonymous", None)
        for mode in dict.fromkeys((arguments.get("mode"), "offline")):
            arguments["mode"] = mode
            try:
                run = super().experiment
                break
            except wandb.errors.UsageError as error:
                raise UsageError(
                    f"W&B could not start the run: {error}\nCheck the --trainer.logger options. "
                    "With WANDB_MODE=offline it needs no server."
                ) from None
            except Exception as error:
                way = "the run goes on without it" if mode == "offline" else "it will log offline"
                log.warning("W&B could not start, so %s: %r", way, error)
        else:
            return
        self.started = True
        epoch = self.LOGGER_JOIN_CHAR.join(filter(None, (self.options.get("prefix"), "epoch")))
        with _or_warn("the x-axis"):
            run.define_metric(epoch)
            run.define_metric("*", step_metric=epoch, step_sync=True, overwrite=True)

    def finish(self, exit_code: int) -> None:
        import wandb

        try:
            self.experiment.finish(exit_code)
        except Exception as error:
            log.warning("W&B did not get the end of the run: %r", error)
            with suppress(Exception):  # or the next fit, and Python's exit, would meet it too
                wandb.teardown()
            wandb.run = None

    def _guarded(self, method: str, *arguments: Any, **options: Any) -> None:
        if not self.started or self.failures >= _MAX_FAILURES:
            return
        try:
            getattr(super(), method)(*arguments, **options)
            self.failures = 0
        except Exception as error:
            self.failures += 1
            rest = " without it" if self.failures == _MAX_FAILURES else ""
            log.warning("W&B failed, and the run goes on%s: %r", rest, error)

    log_metrics: Any = partialmethod(_guarded, "log_metrics")
    log_hyperparams: Any = partialmethod(_guarded, "log_hyperparams")
    after_save_checkpoint: Any = partialmethod(_guarded, "after_save_checkpoint")
    finalize: Any = partialmethod(_guarded, "finalize")


def check_loggers(choices: Any) -> None:
    """Refuse W&B options that W&B itself would refuse only after the data has been read."""
    for choice in filter(_is_wandb, _listed(choices)):
        import wandb

        options, settings = _options(choice), wandb.Settings()
        require(
            re.fullmatch(r"[\w.-]*", options.get("checkpoint_name") or "", re.ASCII),
            "The logger's checkpoint_name may hold letters, digits, '-', '_' and '.' only.",
        )
        for name, (setting, variable) in _SETTINGS.items():
            given = {f"--trainer.logger.{name}": options.get(name)}
            if variable and (value := os.environ.get(variable)):
                given[variable] = value.split(",") if name == "tags" else value
            for where, value in given.items():
                try:
                    if value is not None:
                        setattr(settings, setting, value)
                except (wandb.errors.UsageError, ValueError) as error:
                    # pydantic's report takes four lines for each.
                    reason = error.errors()[0]["msg"] if hasattr(error, "errors") else str(error)
                    reason = " ".join(reason.removeprefix("Value error, ").split()).rstrip(".")
                    raise UsageError(f"W&B refuses {where}: {reason}.") from None


def build_loggers(choices: Any, folder: Path | None, place: Place | None = None) -> list[Logger]:
    """Build the loggers of a config's `trainer.logger`. No W&B run starts yet."""
    return [
        choice if isinstance(choice, Logger) else _build(choice, folder, place)
        for choice in _listed(choices)
    ]


def _listed(choices: Any) -> list[Any]:
    if choices is None or isinstance(choices, bool):
        return []
    return list(choices) if isinstance(choices, list | tuple) else [choices]


def _is_wandb(choice: Any) -> bool:
    return isinstance(choice, dict) and issubclass(resolve_name(choice["class_path"]), WandbLogger)


def _options(choice: dict[str, Any]) -> dict[str, Any]:
    return choice.get("init_args", {}) | choice.get("dict_kwargs", {})


def _build(choice: dict[str, Any], folder: Path | None, place: Place | None) -> Logger:
    if folder is not None and _options(choice).get("save_dir") == ".":
        choice = choice | {"init_args": choice["init_args"] | {"save_dir": str(folder)}}
    if not _is_wandb(choice):
        return parsing.arguments(Trainer, "trainer", {"logger": choice})["logger"]
    options = {name: value for name, value in _options(choice).items() if value is not None}
    if isinstance(settings := options.get("settings"), dict) and "class_path" in settings:
        options["settings"] = _options(settings)
    options |= _mode(options) | ({} if place is None else _in_group(options, place))
    if folder is not None and not options.get("name"):
        options["name"] = folder.name
    if (kind := resolve_name(choice["class_path"])) is WandbLogger:
        return GuardedWandbLogger(**options)
    return type(kind.__name__, (GuardedWandbLogger, kind), {})(**options)  # the user's subclass


def _mode(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that say whether the run is online."""
    import wandb

    # Not Lightning's `offline`. It refuses `log_model`, although `wandb sync` uploads artifacts,
    # and it sets a variable that W&B no longer reads once its settings have been looked at.
    if options.get("offline"):
        return {"offline": False, "mode": options.get("mode") or "offline"}
    if options.get("mode"):
        return {}
    try:
        settings = wandb.setup().settings
    except Exception:  # `start` meets it again, and reports it
        return {}
    if settings.mode != "online":  # the logger's `settings`, once parsed, would overrule it
        return {"mode": settings.mode}
    if has_account(settings):
        return {}
    log.info("W&B has no account here, so it logs offline. `wandb sync` uploads later.")
    return {"mode": "offline"}  # or W&B would stop to ask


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


def _in_group(options: dict[str, Any], place: Place) -> dict[str, Any]:
    """Return the options that make a run one of its study's group."""
    require(
        not (options.get("id") or options.get("version")),
        "Each fit is a W&B run of its own, so they cannot share the logger's id or version. "
        "Leave it out; --trainer.logger.group names them all.",
    )
    group, job_type = place.study.resolve().name, place.job_type[:_MAX_JOB_TYPE]
    return {
        "id": secrets.token_hex(6),  # or else WANDB_RUN_ID would be every run's
        "name": "/".join(filter(None, (options.get("name"), place.name))),
        "group": options.get("group") or os.environ.get("WANDB_RUN_GROUP") or group,
        "job_type": options.get("job_type") or os.environ.get("WANDB_JOB_TYPE") or job_type,
        "settings": options.get("settings") or {"silent": True},  # or each prints thirty lines
    }


@contextmanager
def _or_warn(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the run folder has all that W&B would have had
        log.warning("W&B did not get %s: %r", what, error)


def _started(loggers: Iterable[Logger]) -> list[GuardedWandbLogger]:
    return [one for one in loggers if isinstance(one, GuardedWandbLogger) and one.started]


@contextmanager
def tracked(loggers: Sequence[Logger]) -> Iterator[None]:
    """Start the W&B run, if any, and close it whatever happens: the next fit would reuse it."""
    exit_code = 1
    try:
        for logger in loggers if getattr(rank_zero_only, "rank", 0) == 0 else ():
            if isinstance(logger, GuardedWandbLogger):
                logger.start()
        yield
        exit_code = 0
    except Exception as error:
        for logger in _started(loggers):
            with _or_warn("the error"):
                logger.experiment.summary["result/error"] = repr(error)
        raise
    finally:
        for logger in _started(loggers):
            logger.finish(exit_code)


def log_result(loggers: Iterable[Logger], result: dict[str, Any], best: Path | None = None) -> None:
    """Put the selected epoch's scores in W&B's summary, and with `log_model` send `best`."""
    known = {key: result[key] for key in _RESULTS if result.get(key) is not None}
    for logger in _started(loggers):
        with _or_warn("the result"):
            import wandb

            run = logger.experiment
            run.summary.update(result["scores"] | {f"result/{k}": v for k, v in known.items()})
            if logger.options.get("log_model") and best is not None and best.is_file():
                name = logger.options.get("checkpoint_name") or f"model-{run.id}"  # as Lightning's
                artifact = wandb.Artifact(name, "model", metadata=known)
                artifact.add_file(str(best), "model.ckpt", policy=logger.add_file_policy)
                run.log_artifact(artifact, aliases=["latest", "best"])


def log_summary(choices: Any, study: Path, tables: Mapping[str, Sequence[Sequence[Any]]]) -> None:
    """Add a run to the study's W&B group, with each table (a header, then rows) as `summary/NAME`.

    It starts W&B's threads in this process, so call it after the last worker has been forked.
    """
    if (choice := next(filter(_is_wandb, _listed(choices)), None)) is None:
        return
    with _or_warn("the summary"):
        import wandb

        logger: Any = _build(choice, study, Place(study, "summary", "summary"))
        with tracked([logger]):
            for name, (header, *rows) in tables.items():
                cells = [[_cell(value) for value in row] for row in rows]
                table = wandb.Table(list(header), cells, allow_mixed_types=True)
                logger.experiment.log({f"summary/{name}": table})


def _cell(value: object) -> object:
    return value if value is None or isinstance(value, int | float) else str(value)
