"""LightningCLI, set up to parse one command's options and build its model and data."""

import argparse
import inspect
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI, LRSchedulerTypeTuple
from torch.optim import Optimizer

import zoo
from datamodules import GraphDataModule, Spec, UsageError
from datamodules.errors import require
from zoo import checkpoint_format
from zoo.cli import recipes
from zoo.cli.main import COMMANDS
from zoo.cli.messages import explain
from zoo.cli.optimizers import move_rates_to_model
from zoo.cli.overview import built_in
from zoo.cli.refusals import check_flags, check_model_flags
from zoo.cli.stored import for_source, stored_config
from zoo.method import Method

_TRAINER_DEFAULTS = {
    "devices": 1,  # further devices would only repeat a full-batch step
    "max_epochs": 1000,
    "log_every_n_steps": 1,  # an epoch is one step
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "use_distributed_sampler": False,  # the loaders share items out themselves, without padding
}
_PREDICT_FILES = {
    "output": "A CSV for the predictions.",
    "embeddings": "A .npy file for the embeddings, in the predictions' order.",
    "learned_graph": "A CSV for the weighted edges of the learned graph.",
    "patterns": "A CSV for each item's most attended walks.",
    "pairs": "A CSV of source,target to score. Without it, links are each node's best new ones.",
}
_PREDICT_COUNTS = {
    "learned_graph_top": (20, "Learned edges to list per node."),
    "patterns_top": (9, "Walks to list per item."),
    "links_top": (10, "New links to list per node."),
}
# These belong to one invocation, so no stored config repeats them.
_UNSTORED = ("config", "ckpt_path", "run_dir", *_PREDICT_COUNTS, *_PREDICT_FILES)


class Command(LightningCLI):
    """One parsed command, with its `model` and `datamodule` built and any checkpoint loaded.

    The trainer is left to the caller, who first has to choose the run folder. With `run=False`,
    LightningCLI does not read `--ckpt_path` itself, where the checkpoint would beat the flags.
    """

    model: Method
    datamodule: GraphDataModule

    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        self.name, self._arguments = name, _resolve_configs(arguments)
        self.flags = [a.partition("=")[0] for a in arguments if a.startswith("--")]
        check_flags(name, self.flags)
        self.checkpoint: dict[str, Any] | None = None
        self.ckpt_path: Path | None = None
        built_in(zoo, Method)  # a short name such as GCN resolves only once its class is imported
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
        parser.link_arguments("data", "model.init_args.spec", self._spec, apply_on="instantiate")
        parser.add_optimizer_args((Optimizer,))
        parser.add_lr_scheduler_args(LRSchedulerTypeTuple)
        add = parser.add_argument
        add(
            "--ckpt_path",
            type=str | None,
            help="A checkpoint, or agentgfm-base; its config comes before all others.",
        )
        add(
            "--patience",
            type=int | None,
            default=100,
            help="Stop after so many validations without a better one.",
        )
        add("--diagnostics", type=int, default=100, help="Epochs between diagnostics; 0 for none.")
        if self.name == "predict":
            for option, text in _PREDICT_FILES.items():
                add(f"--{option}", type=str | None, help=text)
            for option, (default, text) in _PREDICT_COUNTS.items():
                add(f"--{option}", type=int, default=default, help=text)
        elif self.name != "precompute":
            add("--run_dir", type=str | None, help="The folder for this run's files.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        early.add_argument("--ckpt_path")
        early.add_argument("--data", nargs="?")
        given = early.parse_known_args(self._arguments)[0]
        self._source: str | None = given.data
        self._parse(parser, given.ckpt_path)
        if self.config.ckpt_path and self.checkpoint is None:  # named in a config file
            self._parse(parser, self.config.ckpt_path)
        if self._pretrained and self._source != self.config.data.class_path:  # likewise
            self._source = self.config.data.class_path
            self._parse(parser, self.config.ckpt_path)
        seed = self.config.seed_everything
        require(0 <= seed < 2**32, f"seed_everything must lie in [0, 2³²), not {seed}.")

    def _parse(self, parser: LightningArgumentParser, ckpt_path: str | None) -> None:
        arguments = list(self._arguments)
        if ckpt_path and ckpt_path != "null":
            self.ckpt_path = checkpoint_format.locate(ckpt_path)
            self.checkpoint = checkpoint_format.load(self.ckpt_path)
            stored = stored_config(self.checkpoint, resuming=self.name == "fit")
            stored = for_source(stored, self._source, self._pretrained)
            arguments.insert(0, f"--config={json.dumps(stored)}")
        try:
            self.config = parser.parse_args(arguments)
            if self.config.optimizer is not None:
                given = parser.parse_args(arguments, defaults=False)
                move_rates_to_model(self.config, given, self.flags)
        except argparse.ArgumentError as error:
            raise explain(str(error), parser) from None

    @property
    def _pretrained(self) -> bool:
        return self.checkpoint is not None and checkpoint_format.is_pretrained(self.checkpoint)

    def _spec(self, data: GraphDataModule) -> Spec:
        if self.checkpoint is not None and not self._pretrained:
            data.use_spec(self.checkpoint["hyper_parameters"]["spec"])
        return data.spec

    def instantiate_classes(self) -> None:
        require(
            self.checkpoint is not None or self.name in ("fit", "precompute"),
            f"{self.name} needs a trained model: give --ckpt_path runs/NAME/best.ckpt.",
        )
        config = self.config.clone()
        config.trainer.logger = None  # built later, when its folder is known
        self.config_init = instantiate(self.parser, config)
        self.model, self.datamodule = self.config_init.model, self.config_init.data
        check_model_flags(self.model._idle, self.flags)
        self.datamodule.batch_size_for(self.model)  # refuses one that would have no effect
        if self.checkpoint is not None:
            checkpoint_format.load_weights(self.model, self.checkpoint)

    def resolved_config(self) -> dict[str, Any]:
        """Return the config that repeats this run from any folder."""
        config = yaml.safe_load(
            self.parser.dump(self.config, skip_unset=False, skip_validation=True)
        )
        for key, value in self.datamodule._stored_arguments().items():
            config["data"].setdefault("init_args", {})[key] = value
        # Only what was set, so that the config outlives arguments that Lightning retires.
        stock = inspect.signature(Trainer).parameters
        config["trainer"] = {
            key: value
            for key, value in config["trainer"].items()
            if value != stock[key].default or key in _TRAINER_DEFAULTS
        }
        for key in ("lr", "weight_decay"):  # they live on the model
            (config.get("optimizer") or {}).get("init_args", {}).pop(key, None)
        return {key: value for key, value in config.items() if key not in _UNSTORED}


def instantiate(parser: ArgumentParser, config: Namespace) -> Namespace:
    """Build a config's objects, letting a constructor's own error through."""
    try:
        return parser.instantiate(config)
    except ValueError as error:
        # For an optional argument, jsonargparse reports any failure as a mismatch of types.
        cause: BaseException = error
        while not isinstance(cause, UsageError) and cause.__cause__ is not None:
            cause = cause.__cause__
        if isinstance(cause, ModuleNotFoundError):
            raise UsageError(str(cause)) from cause
        raise cause from None


def _resolve_configs(arguments: Sequence[str]) -> list[str]:
    resolved: list[str] = []
    for argument in arguments:
        if resolved and resolved[-1] in ("--config", "-c"):
            argument = recipes.resolve(argument)
        elif argument.startswith("--config="):
            argument = "--config=" + recipes.resolve(argument.partition("=")[2])
        resolved.append(argument)
    return resolved
