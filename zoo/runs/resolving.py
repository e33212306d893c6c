"""Turn settings into a `RunConfig`: a checkpoint's stored config first, and then the user's."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from datamodules.errors import UsageError, require
from datamodules.options import options_of
from zoo.core import checkpoint_format, out_of_memory
from zoo.core.hyperparameters import plain
from zoo.records.folder import RunFolder
from zoo.runs import parsing, stored_config
from zoo.runs.allowed_classes import AllowedClasses
from zoo.runs.config import TRAINER_DEFAULTS, Checkpoint, Component, Purpose, RunConfig, RunOptions
from zoo.runs.parsing import COMPONENTS, RATES, SECTIONS, Setting
from zoo.runs.settings import Settings, expand, leaves, read_config
from zoo.runs.stored_config import TAKEN, Use, class_name
from zoo.runs.trainers import check_trainer

_OF_TRAINING = (
    *("init_from", "freeze_encoder", "patience", "optimizer", "lr_scheduler"),
    *("model.lr", "model.weight_decay", "model.schedule", "model.lr_warmup_epochs"),
    *("model.metric", "data.piece_nodes", "trainer.max_epochs", "trainer.max_steps"),
)
IDLE = {
    "validate": (*_OF_TRAINING, "diagnostics"),
    "test": _OF_TRAINING,
    "predict": (*_OF_TRAINING, "diagnostics", "data.split", "data.draws", "data.metric", "run_dir"),
}
"""The purposes that need a trained model, each with the keys that have no effect on it."""


def resolve(settings: Settings | Mapping[str, Any], purpose: Purpose = "fit") -> RunConfig:
    """Return the config that the settings come to, or refuse them. No data is read."""
    out_of_memory.advise(None)
    inherited, own, start = layers(settings, purpose)
    if start is None and purpose in IDLE:
        raise UsageError(f"{purpose} needs a trained model: give --ckpt_path runs/NAME/best.ckpt.")
    every = [*inherited, *own]
    options, components = _run_options(every, start), _components(every)
    missing = " and ".join(f"--{name}" for name in ("model", "data") if not components[name])
    require(not missing, f"Give {missing}, or a --config. `python -m zoo list` shows the choices.")
    config = RunConfig(
        **vars(options),
        **components,
        purpose=purpose,
        trainer=_trainer(every),
        start=start,
        explicit=frozenset(leaves(s for s in own if s.explicit)),
        chosen=frozenset(leaves(own)),
        files=[setting.value for setting in own if setting.key == "config"],
    )
    _check(config)
    return config


def outcome(settings: Settings, purpose: Purpose) -> dict[str, Any]:
    """Return the value of every key under the settings, even if they would not do for a run."""
    inherited, own, start = layers(settings, purpose)
    every = [*inherited, *own]
    config = plain(vars(_run_options(every, start)))
    config["trainer"] = parsing.defaults(Trainer, "trainer") | _trainer(every)
    return config | {key: part and part.to_dict() for key, part in _components(every).items()}


def layers(
    settings: Settings | Mapping[str, Any], purpose: Purpose
) -> tuple[list[Setting], list[Setting], Checkpoint | None]:
    """Return the settings of the checkpoint that is named, the user's own, and that checkpoint."""
    own = expand(settings)
    for key, _, explicit, verbatim in own:
        check_key(key)
        idle = any(f"{key}.".startswith(f"{name}.") for name in IDLE.get(purpose, ()))
        # A datamodule may be the very one that was fitted, with all of its options.
        if idle and explicit and not verbatim:
            raise UsageError(f"--{key} has no effect on {purpose}. Leave it out.")
    allowed = AllowedClasses(own)
    if purpose == "fit":
        own = _with_restart(own, allowed)
    given = leaves(own)
    resumed, tuned = given.get("ckpt_path"), purpose not in IDLE and given.get("init_from")
    if not (resumed or tuned):
        return [], own, None
    if isinstance(start := resumed, Checkpoint):  # a `Run` has opened it already
        path = start.path
    else:
        path = checkpoint_format.locate(str(resumed or tuned))
        start = Checkpoint(path, checkpoint_format.load(path, trusted=allowed.allows))
    use: Use = "fine-tune" if not resumed else "resume" if purpose == "fit" else "score"
    if use == "fine-tune":
        allowed.require([str(start.contents["zoo"]["model"])], path)
    theirs = expand(stored_config.inherited(start, own, use), explicit=False)
    _vet(theirs, own, allowed, path)
    return theirs, own, start


def check_key(key: str, others: Iterable[str] = ()) -> None:
    """Refuse a key that no run has, and suggest one of a run's or of the `others`."""
    known = [*RunOptions.declared, *SECTIONS, "config"]
    if key not in known and key.partition(".")[0] not in SECTIONS:
        raise parsing.unknown(key, [*known, *others])


def _with_restart(own: list[Setting], allowed: AllowedClasses) -> list[Setting]:
    """A fit whose `last.ckpt` was never written starts again from its `config.yaml`."""
    path = Path(str(leaves(own).get("ckpt_path") or "")).expanduser()
    if path != (folder := RunFolder(path.parent)).last or not folder.can_start_again():
        return own
    config = read_config(folder.config, allowed.allows)
    first = expand(stored_config.only(config, TAKEN["resume"]), folder.path, explicit=False)
    _vet(first, own, allowed, folder.config)
    place = [Setting("config", folder.config), Setting("run_dir", str(folder.path))]
    return [*first, *place, *(setting for setting in own if setting.key != "ckpt_path")]


def _vet(theirs: list[Setting], own: list[Setting], allowed: AllowedClasses, holder: Path) -> None:
    """Refuse stored settings that would import a class that is not allowed."""
    if allowed.all:
        return
    # Only the parser knows which texts it takes for classes. Other faults are reported later.
    every = [*theirs, *(s for s in own if s.key in COMPONENTS or s.verbatim)]
    with allowed.vetting(theirs, holder):
        for section in SECTIONS:
            with suppress(UsageError):
                _trainer(every) if section == "trainer" else _component(section, every)


def _run_options(settings: Sequence[Setting], start: Checkpoint | None) -> RunOptions:
    given = {s.key: s.value for s in settings if s.key in RunOptions.declared}
    if str(given.get("seed_everything")).lower() == "true":  # Lightning's word for its default
        del given["seed_everything"]
    values = parsing.parse_options(RunOptions.declared, given)
    values["ckpt_path"] = start.path if start and values.get("ckpt_path") else None
    if start and not values["ckpt_path"] and Path(str(values["init_from"])).expanduser().is_file():
        values["init_from"] = str(start.path.absolute())  # shipped weights keep their name
    values["run_dir"] = Path(str(values["run_dir"])).expanduser() if values.get("run_dir") else None
    return RunOptions(**values)


def _components(settings: Sequence[Setting]) -> dict[str, Any]:
    """Make `optimizer.lr` another spelling of `model.lr`, and likewise for `weight_decay`.

    Where both are set, an explicit one beats a file's, and between files the optimiser's wins.
    """
    parts: dict[str, Any] = {section: _component(section, settings) for section in COMPONENTS}
    given, explicit = leaves(settings), leaves(s for s in settings if s.explicit)
    for name in RATES if parts["model"] and parts["optimizer"] else ():
        value = parts["optimizer"].options.pop(name, None)
        if value is None or given.get(f"optimizer.{name}") is None:
            continue
        if f"model.{name}" not in explicit:
            parts["model"] |= {name: value}
        require(
            f"optimizer.{name}" not in explicit or value == parts["model"].options[name],
            f"--model.{name} and --optimizer.{name} disagree. Give one of them.",
        )
    return parts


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
                raise parsing.bad_class(section, "name its class before its options.")
            options.append(setting)
    if choice is None:
        return None
    kind = parsing.find_class(section, choice)
    options[:0] = [setting for setting in carried if parsing.takes(kind, section, setting)]
    options = _without_earlier_preset(kind, options) if section == "model" else options
    last = {setting.option: setting for setting in options}
    verbatim = frozenset(name for name, setting in last.items() if setting.verbatim)
    return Component(section, kind, parsing.parse(kind, section, options), verbatim)


def _without_earlier_preset(kind: type, options: list[Setting]) -> list[Setting]:
    """A stored config lists what its preset filled in, which would overrule a later preset."""
    presets = [setting.value for setting in options if setting.option == "preset"]
    if not (replaced := [str(old) for old in presets if old not in (None, presets[-1])]):
        return options
    declared = options_of(kind)

    def filled_in(setting: Setting) -> bool:
        by_preset = getattr(declared.get(setting.option), "presets", None)
        usual = map(by_preset.choose, replaced) if by_preset else ()
        return not setting.explicit and setting.value in usual

    return [setting for setting in options if not filled_in(setting)]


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
        raise parsing.unknown(f"trainer.{name}", [f"trainer.{key}" for key in stock])
    return {k: v for k, v in options.items() if k in TRAINER_DEFAULTS or v != stock[k]}


def _check(config: RunConfig) -> None:
    require(
        config.start or not config.freeze_encoder,
        "--freeze_encoder needs an encoder to keep: give --init_from runs/NAME/best.ckpt.",
    )
    if config.resumed and config.init_from:  # a fine-tuned run's config names its start
        own = config.resumed.contents["zoo"].get("config", {}).get("init_from")
        require(
            config.init_from == own and "init_from" not in config.explicit,
            "Give --init_from to start a new run, or --ckpt_path to resume one, but not both.",
        )
    if config.purpose != "precompute":  # which may prepare a fit for another machine
        check_trainer(config)
