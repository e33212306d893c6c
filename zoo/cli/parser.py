"""LightningCLI, set up to parse one command's options and build its model and data."""

import argparse
import inspect
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from jsonargparse import ArgumentParser
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser

from datamodules import FewShot, GraphDataModule, Spec
from datamodules.errors import require
from zoo import plugins
from zoo.cli.flags import TRAINING, UNSTORED, add_flags
from zoo.cli.main import COMMANDS
from zoo.cli.reuse import ReusingCLI, spec_from
from zoo.core import checkpoint_format, out_of_memory
from zoo.core.method import Method
from zoo.runs import (
    earlier_fit,
    file_modes,
    preflight,
    recipes,
    short_names,
    stored_config,
    vetting,
)
from zoo.runs.config_errors import explain, instantiate
from zoo.runs.fine_tuning import Origin
from zoo.runs.memory_check import check_room
from zoo.runs.optimizers import move_rates_to_model
from zoo.runs.refusals import check_flags, check_model_flags, check_task

Config = dict[str, Any]

_TRAINER_DEFAULTS = {
    "devices": 1,  # further devices would only repeat a full-batch step
    "max_epochs": 1000,
    "log_every_n_steps": 1,  # an epoch is one step
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "use_distributed_sampler": False,  # the loaders share items out themselves, without padding
}
_UNUSED = "trainer.strategy.init_args.find_unused_parameters"


class Command(ReusingCLI):
    """One parsed command, with its `model` and `datamodule` built and any checkpoint loaded.

    The trainer is left to the caller, who first has to choose the run folder. With `run=False`,
    LightningCLI does not read `--ckpt_path` itself, where the checkpoint would beat the flags.
    """

    model: Method
    datamodule: GraphDataModule

    def __init__(self, name: str, arguments: Sequence[str], named: Sequence[str] = ()) -> None:
        """`named` is the user's command line, if the `arguments` are not."""
        self._vetting = vetting.Vetting(_resolve_configs(named or arguments))
        self._restart: Path | None = None
        if name == "fit" and not named:
            given, arguments = list(arguments), stored_config.with_restart(arguments)
            if arguments != given:
                self._restart = Path(arguments[0].removeprefix("--config="))
        self.name, self._arguments = name, _resolve_configs(arguments)
        self.flags = [
            a.partition("=")[0].replace(".init_args", "") for a in arguments if a.startswith("--")
        ]
        check_flags(name, self.flags)
        self.checkpoint: dict[str, Any] | None = None
        self.ckpt_path: Path | None = None
        self.origin: Origin | None = None
        self.origin_path: Path | None = None
        self._stored: dict[str, Any] = {}  # what a checkpoint puts before the user's arguments
        self._read: GraphDataModule | None = None
        plugins.built_in(Method)  # the help lists the classes that have been imported
        super().__init__(
            Method,
            GraphDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={
                "prog": f"python -m zoo {name}",
                "description": COMMANDS[name],
                "exit_on_error": False,
                "allow_abbrev": False,
            },
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_flags(parser, self.name)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        out_of_memory.advise(None)
        if self._restart is not None:  # the user named its checkpoint, and has not chosen this file
            self._vet(self._restart, self._restart)
        early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        early.add_argument("--ckpt_path")
        early.add_argument("--init_from", nargs="?")
        early.add_argument("--data", nargs="?")
        given = early.parse_known_args(self._arguments)[0]
        given.data = short_names.expand(GraphDataModule, given.data)
        self._parse(self._open(given.ckpt_path, given.init_from, given.data))
        if self.config.ckpt_path and self.checkpoint is None:  # named in a config file
            self._parse(self._open(self.config.ckpt_path, None, given.data))
        elif self.config.init_from and not self._stored and self.name in TRAINING:  # likewise
            self._parse(self._open(None, self.config.init_from, self.config.data.class_path))
        if self._stored:
            self._drop_stale_data()
        if self.name in TRAINING:
            self._check_fine_tuning()
        seed = self.config.seed_everything
        require(0 <= seed < 2**32, f"seed_everything must lie in [0, 2³²), not {seed}.")

    def _open(self, ckpt_path: str | None, init_from: str | None, source: str | None) -> Config:
        """Load the checkpoint that the command names, if any, and return its config."""
        if ckpt_path and ckpt_path != "null":
            self.ckpt_path = checkpoint_format.locate(ckpt_path)
            self.checkpoint = _load(self.ckpt_path)
            config = stored_config.stored_config(self.checkpoint, resuming=self.name == "fit")
            config = {key: value for key, value in config.items() if key not in UNSTORED}
            config = stored_config.for_source(config, source, self._pretrained)
            self._vet(config, self.ckpt_path)
            return config
        if init_from and init_from != "null":
            self.origin_path = checkpoint_format.locate(init_from)
            checkpoint = _load(self.origin_path)
            self._vetting.check_name(checkpoint["zoo"]["model"], self.origin_path)
            self.origin = Origin(checkpoint)
            config = stored_config.fine_tuning_config(checkpoint)
            config = self._with_settings(
                stored_config.for_source(config, source, self._pretrained), None
            )
            self._vet(config, self.origin_path)
            return config
        return {}

    @short_names.short_names()
    def _vet(self, config: Config | Path, holder: Path) -> None:
        self._vetting.check_config(config, holder, self.parser)

    def _with_settings(self, config: Config, spec: Spec | None) -> Config:
        assert self.origin is not None
        fitted = stored_config.arguments_of(
            stored_config.fine_tuning_config(self.origin.checkpoint), "model"
        )
        return stored_config.with_arguments(config, "model", self.origin.settings(fitted, spec))

    def _drop_stale_data(self) -> None:
        """Parse again without the stored data arguments that the user's own put out of date."""
        config, data = self._stored, self.config.data
        if self._pretrained or self.origin is not None:  # a config file may name the source
            config = stored_config.for_source(config, data.class_path, self._pretrained)
        before = stored_config.arguments_of(config, "data")
        named = {flag.removeprefix("--data.") for flag in self.flags if flag.startswith("--data.")}
        named |= {
            key for key, value in data.get("init_args", {}).items() if value != before.get(key)
        }
        # batch_size counts parts under one option and targets under the other.
        pair = ("num_parts", "num_neighbors")
        switched = any(bool(data.get(f"init_args.{k}")) != bool(before.get(k)) for k in pair)
        resuming = self.name == "fit" and self.checkpoint is not None
        stale = {"batch_size", *pair} if switched and not resuming else set()
        named = {key for key in named if data.get(f"init_args.{key}") is not None}
        stale |= stored_config.replaced_files(named)
        if self.origin is not None:
            fitted = stored_config.fine_tuning_config(self.origin.checkpoint).get("data", {})
            new_source = fitted.get("class_path") != data.class_path
            stale |= stored_config.bound_to_old_task(before, named, new_source)
        if (config := stored_config.without_data(config, stale)) != self._stored:
            self._parse(config)

    def _check_fine_tuning(self) -> None:
        config = self.config
        if self.checkpoint is None:
            require(
                self.origin is not None or not config.freeze_encoder,
                "--freeze_encoder needs an encoder to keep: give --init_from runs/NAME/best.ckpt.",
            )
            return
        # A fine-tuned run's own config names what it started from.
        own = self.checkpoint["zoo"].get("config", {}).get("init_from")
        require(
            "--init_from" not in self.flags and config.init_from in (None, own),
            "Give --init_from, which starts a new run from an encoder, or --ckpt_path, which "
            "resumes a run, but not both.",
        )

    @short_names.short_names()
    def _parse(self, first: Config) -> None:
        self._stored, parser = first, self.parser
        arguments = [f"--config={json.dumps(first)}"] * bool(first) + self._arguments
        try:
            self.config = parser.parse_args(arguments)
            if self.config.optimizer is not None:
                given = parser.parse_args(arguments, defaults=False)
                move_rates_to_model(self.config, given, self.flags)
            # Methods need it, and the parser would fill in torch's default beside a `timeout`.
            if self.config.get(_UNUSED) is False:
                given = parser.parse_args(arguments, defaults=False)
                self.config[_UNUSED] = given.get(_UNUSED, True)
        except argparse.ArgumentError as error:
            raise explain(str(error), parser) from None

    @property
    def _pretrained(self) -> bool:
        if self.checkpoint is not None:
            return checkpoint_format.is_pretrained(self.checkpoint)
        return self.origin is not None and self.origin.pretrained

    def _spec(self, data: GraphDataModule) -> Spec:
        """Return the model's spec. What can be refused without building the model is, here."""
        self._admit(data)
        if self.origin is not None:
            data = self._read or self._encode_as_before(data)
        elif self.checkpoint is not None and not self._pretrained:
            data._resuming = self.name == "fit"
            data.use_spec(self.checkpoint["hyper_parameters"]["spec"])
            earlier_fit.inform(data, self.checkpoint, self.ckpt_path, self.flags)
            fitted = stored_config.arguments_of(self._stored, "data").get("num_parts")
            kept = fitted and "--data.num_parts" not in self.flags
            if kept and data._sharding and data._sharding.num_parts == fitted:
                data._sharding = replace(data._sharding, fitted_nodes=data.spec["num_nodes"])
        kind = resolve_name(self.config.model.class_path)
        arguments = dict(self.config.model.get("init_args", {})) | {"spec": data.spec}
        if self.origin is not None:
            self.origin.require_same_encoder(kind, arguments)
        check_room(self.name, self.config, kind, arguments, data)
        return data.spec

    def _admit(self, data: GraphDataModule) -> None:
        """Apply the command's own options to a source that has read nothing yet."""
        named = [self.ckpt_path, self.origin_path, self.config.get("pairs")]
        named += self.config.config or []
        if not type(data).__module__.startswith("datamodules."):  # it may not list its files
            named += self.config.data.get("init_args", {}).values()
        file_modes.follow(data, named)
        if self.config.allow_drift:
            data.allow_drift = True

    def _encode_as_before(self, data: GraphDataModule) -> GraphDataModule:
        assert self.origin is not None
        if not (self._pretrained or isinstance(data, FewShot)):
            data._keep_encoding(self.origin.spec)
            earlier_fit.inform(data, self.origin.checkpoint, self.origin_path, self.flags)
        self.origin.require_same_inputs(data.spec)
        return data

    def _suit_new_target(self, old: Spec) -> None:
        """Read the data first, since its target decides which stored settings still hold."""
        parser = ArgumentParser(exit_on_error=False)
        parser.add_argument("--data", type=GraphDataModule)
        before = self.config.clone().data
        data = instantiate(parser, parser.parse_object({"data": self.config.clone().data})).data
        self._admit(data)
        spec = self._encode_as_before(data).spec
        config = self._with_settings(self._stored, spec)
        if any(spec[key] != old[key] for key in ("level", "collection")):
            config = stored_config.without_data(config, ["batch_size"])
        if config != self._stored:
            self._parse(config)
        self._read = data if self.config.data == before else None

    def before_instantiate_classes(self) -> None:
        super().before_instantiate_classes()
        if self.name != "precompute":  # which may prepare a fit for another machine
            preflight.check_loggers(self.config.trainer.logger)
            preflight.check_trainer(self.config.trainer)

    def instantiate_classes(self) -> None:
        require(
            self.checkpoint is not None or self.name in TRAINING,
            f"{self.name} needs a trained model: give --ckpt_path runs/NAME/best.ckpt.",
        )
        check_task(self.config.data.get("init_args", {}))
        if self.origin is not None:
            self._suit_new_target(self.origin.spec)
        config = self.config.clone()
        config.trainer.logger = None  # built later, when its folder is known
        with spec_from(self._spec):
            self.config_init = instantiate(self.parser, config)
        self.model, self.datamodule = self.config_init.model, self._read or self.config_init.data
        check_model_flags(self.model.idle_options, self.flags)
        self.datamodule.batch_size_for(self.model)  # refuses one that would have no effect
        if self.checkpoint is not None:
            checkpoint_format.load_weights(self.model, self.checkpoint)
        elif self.origin is not None:
            self.origin.start(self.model, self.config.freeze_encoder)

    def resolved_config(self) -> dict[str, Any]:
        """Return the config that repeats this run from any folder."""
        # As JSON, which takes the enums of text that some of Lightning's defaults are.
        config = json.loads(
            self.parser.dump(self.config, "json", skip_unset=False, skip_validation=True)
        )
        for key, value in self.datamodule._stored_arguments().items():
            config["data"].setdefault("init_args", {})[key] = value
        config["data"].get("init_args", {}).pop("allow_drift", None)
        # Only what was set, so that the config outlives arguments that Lightning retires.
        stock = inspect.signature(Trainer).parameters
        config["trainer"] = {
            key: value
            for key, value in config["trainer"].items()
            if value != stock[key].default or key in _TRAINER_DEFAULTS
        }
        for key in ("lr", "weight_decay"):  # they live on the model
            (config.get("optimizer") or {}).get("init_args", {}).pop(key, None)
        # Shipped weights keep their name.
        if self.origin_path is not None and Path(config["init_from"]).expanduser().is_file():
            config["init_from"] = str(self.origin_path.absolute())
        unset = [key for key in ("init_from", "freeze_encoder") if not config.get(key)]
        return {key: value for key, value in config.items() if key not in (*UNSTORED, *unset)}


def _load(path: Path) -> dict[str, Any]:
    checkpoint = checkpoint_format.load(path)
    vetting.check_shape(checkpoint, path)
    return checkpoint


def _resolve_configs(arguments: Sequence[str]) -> list[str]:
    resolved: list[str] = []
    for argument in arguments:
        if resolved and resolved[-1] in ("--config", "-c"):
            argument = recipes.resolve(argument)
        elif argument.startswith("--config="):
            argument = "--config=" + recipes.resolve(argument.partition("=")[2])
        resolved.append(argument)
    return resolved
