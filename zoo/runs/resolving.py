"""Turn settings into a `RunConfig`: a checkpoint's stored config first, and then the user's."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from pytorch_lightning import Trainer

from datamodules.errors import UsageError, require
from zoo.core import checkpoint_format, out_of_memory
from zoo.records.folder import RunFolder
from zoo.runs import config_errors, parsing, stored_config
from zoo.runs.allowed_classes import AllowedClasses
from zoo.runs.config import (
    RATES,
    TRAINER_DEFAULTS,
    TRAINING,
    Checkpoint,
    Component,
    Purpose,
    RunConfig,
    RunOptions,
)
from zoo.runs.fine_tuning import FittedEncoder
from zoo.runs.parsing import Setting, is_plain
from zoo.runs.settings import COMPONENTS, Settings, expand, leaves, read_config, stored
from zoo.runs.stored_config import class_name, options_in, with_options
from zoo.runs.trainers import check_trainer
from zoo.tasks.task import NO_LINK_REGRESSION

_OF_TRAINING = (
    *("init_from", "freeze_encoder", "patience", "diagnostics", "optimizer", "lr_scheduler"),
    *("model.lr", "model.weight_decay", "model.schedule", "model.lr_warmup_epochs"),
    *("model.metric", "data.piece_nodes", "trainer.max_epochs", "trainer.max_steps"),
)
IDLE = {
    "validate": _OF_TRAINING,
    "test": _OF_TRAINING,
    "predict": (*_OF_TRAINING, "data.split", "data.draws", "data.metric", "run_dir"),
    "precompute": ("run_dir",),  # it takes all else of the fit that it prepares
}
"""The keys that have no effect for each purpose."""


class Layers(NamedTuple):
    """The settings in the order in which they apply, and the checkpoint that gave the first."""

    inherited: list[Setting]
    own: list[Setting]
    start: Checkpoint | None


def resolve(settings: Settings | Mapping[str, Any], purpose: Purpose = "fit") -> RunConfig:
    """Return the config that the settings come to, or refuse them. No data is read."""
    out_of_memory.advise(None)
    inherited, own, start = layers(settings, purpose)
    every = [*inherited, *own]
    options = _run_options(every, start)
    require(
        options.ckpt_path is not None or purpose in TRAINING,
        f"{purpose} needs a trained model: give --ckpt_path runs/NAME/best.ckpt.",
    )
    components = {section: _component(section, every) for section in COMPONENTS}
    missing = " and ".join(f"--{name}" for name in ("model", "data") if not components[name])
    require(
        not missing,
        f"Give {missing}, or a --config or --ckpt_path that has them. `python -m zoo list` shows "
        "the choices.",
    )
    config = RunConfig(
        **asdict(options),
        **components,  # type: ignore[arg-type]
        purpose=purpose,
        trainer=_trainer(every),
        start=start,
        explicit=frozenset(leaves(s for s in own if s.source == "explicit")),
        chosen=frozenset(leaves(own)),
        files=[setting.value for setting in own if setting.key == "config"],
    )
    _check(config)
    return _with_rates_on_model(config, leaves(every))


def layers(settings: Settings | Mapping[str, Any], purpose: Purpose) -> Layers:
    """Open the checkpoint that the settings name, if any, and put its config before them."""
    own = expand(settings)
    _check_keys(own, purpose)
    allowed = AllowedClasses(own)
    if purpose == "fit":
        own = _with_restart(own, allowed)
    given = leaves(own)
    resumed, tuned = given.get("ckpt_path"), purpose in TRAINING and given.get("init_from")
    if not (resumed or tuned):
        return Layers([], own, None)
    path = checkpoint_format.locate(str(resumed or tuned))
    start = Checkpoint(path, checkpoint_format.load(path, trusted=allowed.allows))
    if given.get("data"):  # a plug-in's name need not be that of its class
        given["data"] = parsing.find_class("data", given["data"])
    if resumed:
        keys = stored_config.OF_RESUMING if purpose == "fit" else stored_config.OF_SCORING
        config = stored_config.read(start, keys)
    else:
        config = stored_config.read(start, stored_config.OF_FINE_TUNING)
        allowed.require([fitted := str(start.contents["zoo"]["model"])], path)
        # These hold whatever the new data is. `build` restores the others that suit it.
        kind = parsing.find_class("model", given.get("model") or fitted)
        kept = FittedEncoder(start.contents, kind).kept_options(options_in(config, "model"))
        config = with_options(config, "model", kept)
    config = stored_config.for_source(config, given.get("data"), start)
    explicit = leaves(setting for setting in own if setting.source == "explicit")
    use = "fine-tune" if not resumed else "resume" if purpose == "fit" else "score"
    inherited = stored(stored_config.without_stale_data(config, given, explicit, use))
    _vet(inherited, own, allowed, path)
    return Layers(inherited, own, start)


def check_key(key: str, others: Iterable[str] = ()) -> None:
    """Refuse a key that no run has, and suggest one of a run's or of the `others`."""
    known = [*RunOptions.declared, *COMPONENTS, "trainer", "config"]
    if key not in known and key.partition(".")[0] not in (*COMPONENTS, "trainer"):
        raise config_errors.unknown(key, [*known, *others])


def _check_keys(settings: Sequence[Setting], purpose: Purpose) -> None:
    for setting in settings:
        check_key(key := setting.key)
        idle = any(f"{key}.".startswith(f"{name}.") for name in IDLE.get(purpose, ()))
        # A datamodule may be the very one that was fitted, with all of its options.
        if idle and setting.source == "explicit" and not setting.verbatim:
            raise UsageError(f"--{key} has no effect on {purpose}. Leave it out.")


def _with_restart(own: list[Setting], allowed: AllowedClasses) -> list[Setting]:
    """A fit whose `last.ckpt` was never written starts again from its `config.yaml`."""
    path = Path(str(leaves(own).get("ckpt_path") or "")).expanduser()
    if path != (folder := RunFolder(path.parent)).last or not folder.can_start_again():
        return own
    config = read_config(folder.config, allowed.allows)
    first = stored(stored_config.only(config, stored_config.OF_RESUMING), folder.path)
    _vet(first, own, allowed, folder.config)
    place = [Setting("config", folder.config, "file"), Setting("run_dir", str(folder.path), "file")]
    return [*first, *place, *(setting for setting in own if setting.key != "ckpt_path")]


def _vet(theirs: list[Setting], own: list[Setting], allowed: AllowedClasses, holder: Path) -> None:
    """Refuse stored settings that would import a class that is not allowed."""
    if allowed.all:
        return
    allowed.require_named_in(theirs, holder)
    # Only the parser knows which other texts it takes for classes. Other faults are reported later.
    every = [*theirs, *(s for s in own if s.key in COMPONENTS or s.verbatim)]
    with allowed.enforced(holder):
        for section in (*COMPONENTS, "trainer"):
            with suppress(UsageError):
                _trainer(every) if section == "trainer" else _component(section, every)


def _run_options(settings: Sequence[Setting], start: Checkpoint | None) -> RunOptions:
    given = {s.key: s.value for s in settings if s.key in RunOptions.declared}
    objects = {key: value for key, value in given.items() if not is_plain(value)}
    if str(given.get("seed_everything")).lower() == "true":  # Lightning's word for its default
        del given["seed_everything"]
    values = parsing.parse_options(RunOptions, {k: v for k, v in given.items() if k not in objects})
    values["ckpt_path"] = start.path if start and values.get("ckpt_path") else None
    if start and not values["ckpt_path"] and Path(values["init_from"]).expanduser().is_file():
        values["init_from"] = str(start.path.absolute())  # shipped weights keep their name
    values["run_dir"] = Path(values["run_dir"]).expanduser() if values.get("run_dir") else None
    return RunOptions(**values | objects)


def _component(section: str, settings: Sequence[Setting]) -> Component | None:
    """Another class keeps those of the earlier one's options that it takes."""
    choice, carried, options = None, list[Setting](), list[Setting]()
    for setting in settings:
        if setting.key == section:
            earlier, choice = choice, leaves([setting])[section]
            if choice is None:
                carried, options = [], []
            elif class_name(choice) != class_name(earlier):
                carried, options = [*carried, *options], []
        elif setting.key.startswith(f"{section}."):
            if choice is None:
                raise config_errors.class_comes_first(section)
            options.append(setting)
    if choice is None:
        return None
    kind = parsing.find_class(section, choice)
    options[:0] = [setting for setting in carried if parsing.takes(kind, section, setting)]
    last = {parsing.option_name(setting): setting for setting in options}
    verbatim = frozenset(name for name, setting in last.items() if setting.verbatim)
    return Component(kind, parsing.parse(kind, section, options), verbatim)


def _trainer(settings: Sequence[Setting]) -> dict[str, Any]:
    """Only what was set, so that a config outlives the arguments that Lightning retires."""
    given = [Setting(f"trainer.{name}", value) for name, value in TRAINER_DEFAULTS.items()]
    given += [setting for setting in settings if setting.key.startswith("trainer.")]
    options, stock = parsing.parse(Trainer, "trainer", given), parsing.defaults(Trainer, "trainer")
    # Methods need it, and the parser would fill in torch's default beside a `timeout`.
    strategy, unused = options["strategy"], "find_unused_parameters"
    if isinstance(strategy, dict) and f"trainer.strategy.{unused}" not in leaves(given):
        strategy["init_args"] |= dict.fromkeys(strategy["init_args"].keys() & {unused}, True)
    for name in options.keys() - stock.keys():
        raise config_errors.unknown(f"trainer.{name}", [f"trainer.{key}" for key in stock])
    return {k: v for k, v in options.items() if k in TRAINER_DEFAULTS or v != stock[k]}


def _with_rates_on_model(config: RunConfig, given: Mapping[str, Any]) -> RunConfig:
    """Make `optimizer.lr` another spelling of `model.lr`, and likewise for `weight_decay`.

    Where both are set, an explicit one beats a file's, and between files the optimiser's wins.
    """
    if config.optimizer is None:
        return config
    model, options = config.model, dict(config.optimizer.options)
    for name in RATES:
        value = options.pop(name, None)
        if value is None or given.get(f"optimizer.{name}") is None:
            continue
        if f"model.{name}" not in config.explicit:
            model = model.with_options({name: value})
        require(
            f"optimizer.{name}" not in config.explicit or value == model.options[name],
            f"--model.{name} and --optimizer.{name} disagree. Give one of them.",
        )
    return replace(config, model=model, optimizer=replace(config.optimizer, options=options))


def _check(config: RunConfig) -> None:
    if config.purpose in TRAINING and config.ckpt_path is None:
        require(
            config.fine_tunes or not config.freeze_encoder,
            "--freeze_encoder needs an encoder to keep: give --init_from runs/NAME/best.ckpt.",
        )
    elif config.purpose in TRAINING and config.checkpoint is not None:
        # A fine-tuned run's own config names what it started from.
        own = config.checkpoint["zoo"].get("config", {}).get("init_from")
        require(
            config.init_from is None
            or ("init_from" not in config.explicit and config.init_from == own),
            "Give --init_from, which starts a new run from an encoder, or --ckpt_path, which "
            "resumes a run, but not both.",
        )
    data = config.data.options
    require(
        (data.get("task"), data.get("target_kind")) != ("link", "regression"), NO_LINK_REGRESSION
    )
    if config.purpose != "precompute":  # which may prepare a fit for another machine
        check_trainer(config)
