"""The LightningModule that every method extends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Self, TypeVar

import torch
from torch import Tensor
from torch.optim import Adam, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau
from torch_geometric.data import Data

from datamodules import GraphDataModule, Spec, Step
from datamodules.errors import require, require_choice
from datamodules.options import Configurable
from zoo.core import checkpoint_format, fitted_data
from zoo.core.freezing import freeze
from zoo.core.memory import Need, Size, require_room
from zoo.core.optimisation import (
    apply_new_settings,
    for_lightning,
    make_scheduler,
    refresh_rates,
    require_long_enough,
)
from zoo.core.options import RATES, MethodOptions, knn_steps, note_unused_edges
from zoo.core.output import NonFiniteLoss as NonFiniteLoss
from zoo.core.output import Output
from zoo.core.ranks import together
from zoo.core.seeding import reseed
from zoo.core.stepping import Stepping
from zoo.core.storable import require_storable
from zoo.core.trust import Guarded
from zoo.tasks.heads import Head, LinkHead
from zoo.tasks.scores import LOWER_IS_BETTER
from zoo.tasks.task import Task

Trace = TypeVar("Trace")
PATIENCE = 100
_SCORED_PARTS = {"fit": ("val", "test"), "validate": ("val",), "test": ("test",)}


class Method(Configurable, Stepping, Guarded, ABC):
    """Steps, optimiser, seeding and logging. A subclass builds its layers and writes `forward`."""

    options: MethodOptions
    seed: Tensor
    warmup_epochs = 0
    """Epochs whose checkpoints give way to any later one, and which use up no patience."""
    optimizer_class: ClassVar[Callable[..., Optimizer]] = Adam
    """Adam or AdamW; what is used unless the user names an optimiser."""
    uses_edges: ClassVar[bool] = True
    """Whether `forward` reads the edges. If False, new nodes need none."""
    uses_edge_features: ClassVar[bool | None] = None
    """Whether `forward` reads `edge_attr`. If False, data that has it draws a note."""
    uses_edge_weights: ClassVar[bool | None] = None
    """The same for `edge_weight`. None, for a method that does not say, draws no note."""
    default_batch_size: int | None = None
    """Items per step. A method that sets it also takes a single graph's nodes in mini-batches."""
    search_space: ClassVar[dict[str, Any]] = RATES
    """What `tune` varies: each option's list of choices, or its `low`, `high`, `log` and `step`."""
    check_exceptions: Mapping[str, str] = {}
    """The checks of `zoo.testing` that cannot hold for this method, each with the reason."""
    pretrains: ClassVar[bool] = False  # whether it can learn from `FewShot`'s unlabelled batches
    reads_tokens: ClassVar[bool] = False  # whether `x` may hold the word numbers of `Documents`

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__()
        asked = self.parse_options(**options)
        self.options = chosen = asked.for_data(spec)
        # What the outermost constructor was given comes last: it is what builds the model again.
        self.save_hyperparameters(logger=False)
        given = checkpoint_format.plain(dict(self.hparams))
        stored = checkpoint_format.plain(vars(asked))
        stored |= {key: value for key, value in given.items() if stored.get(key, self) != value}
        stored |= {"lr": chosen.lr, "weight_decay": chosen.weight_decay}
        if chosen.pooling != asked.pooling:
            stored["pooling"] = chosen.pooling
        self.save_hyperparameters(stored, logger=False)
        lr, weight_decay, schedule = chosen.lr, chosen.weight_decay, chosen.schedule
        lr_warmup_epochs, metric = chosen.lr_warmup_epochs, chosen.metric
        require(
            self.pretrains or "few_shot" not in spec,
            f"FewShot pretrains without labels, which {type(self).__name__} cannot. Use AgentGFM.",
        )
        require(
            self.reads_tokens or "tokens" not in spec,
            f"{type(self).__name__} cannot read words. Use IDGL, or GraphFiles on the same table.",
        )
        note_unused_edges(
            type(self).__name__, spec, self.uses_edge_weights, self.uses_edge_features
        )
        self.spec, self.schedule, self._lr_warmup = spec, schedule, lr_warmup_epochs
        self.lr, self.weight_decay = float(lr), float(weight_decay)
        self.task = Task(
            spec, chosen.class_weights, chosen.pooling, chosen.regression_loss, chosen.link_head
        )
        require(
            spec["metric"] != "loss",
            "--data.metric names a score. To select the checkpoint on the loss, give "
            "--model.metric loss.",
        )
        require_choice("--data.metric", spec["metric"], list(self.task.scores))
        self._named_metric = metric
        self.metric: str = metric or spec["metric"]
        require_choice("metric", self.metric, ["loss", *self.task.scores])
        self._ranked_by: str | None = None  # in a comparison or a search
        # Drawn once and stored, so that a resumed or reloaded model repeats its random choices.
        self.register_buffer("seed", torch.randint(2**31, ()))
        self._make_optimizer: Callable[..., Optimizer] | None = None
        self._make_scheduler: Callable[[Optimizer], LRScheduler] | None = None
        self._validated = False
        # What the defaults that depend on the data came to. A fine-tuned model must keep them.
        self.settled_options: dict[str, Any] = {}
        self._frozen: list[str] = []
        self._known: list[dict[str, Any]] = []  # what each fit so far remembers of its data
        # Options that other settings have switched off. A recipe may hold them; a flag may not.
        self.idle_options: dict[str, str] = {}
        if self.task.links:
            self.idle_options = dict.fromkeys(("head", "head_layers"), "on links; see link_head")
        elif self.hparams.get("head") == "linear":
            self.idle_options = {"head_layers": "on a linear head"}

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *arguments: Any, **options: Any) -> Self:
        """As Lightning's. With `trust=True`, the hyperparameters may name others' classes."""
        model = super().load_from_checkpoint(checkpoint_path, *arguments, **options)
        model._known = fitted_data.with_listed_rows(model._known, model.spec, checkpoint_path)
        return model

    @abstractmethod
    def forward(self, batch: Data) -> Output:
        """Map a batch (`x`, `edge_index`, `target_index` and so on) to an `Output`."""

    def precompute_steps(self) -> Sequence[Step]:
        """Return what the datamodule should compute, cache and attach to every batch."""
        return knn_steps(self.spec, None)

    def trace(self, kind: type[Trace], batch: Data, **options: Any) -> Trace | None:
        """Return a detached record of type `kind`, or None if this method has none."""
        return None

    def estimate_memory(self, size: Size) -> Need:
        """Estimate what a step holds, erring low. It must not read the weights' values."""
        return Need()

    def default_patience(self, size: Size) -> int:
        """The default of `--patience`."""
        return PATIENCE

    def head_names(self) -> set[str]:
        """The entries of the state dict that belong to the target, and not to the encoder."""
        heads = [f"{n}." for n, part in self.named_modules() if isinstance(part, Head | LinkHead)]
        return self.names_under(*heads)

    def names_under(self, *prefixes: str) -> set[str]:
        return {name for name in self.state_dict() if name.startswith(prefixes)}

    def start_head(self) -> None:
        """Called once fine-tuning has loaded the encoder, and the head is still as built."""

    def _freeze(self, names: Iterable[str]) -> None:
        if (names := sorted(names)) != self._frozen:
            self._frozen = names
            freeze(self, set(names))

    @property
    def _watched(self) -> list[str]:
        """The scores of each validation in a fit. All of them would slow a small graph's epoch."""
        names = dict.fromkeys((self.spec["metric"], self.metric, self._ranked_by))
        return [name for name in names if name not in (None, "loss")]

    @property
    def monitor(self) -> str:
        """The logged key that should select the checkpoint."""
        return f"val/{self.metric}"

    @property
    def mode(self) -> Literal["min", "max"]:
        """Which way `monitor` improves."""
        return "min" if self.metric in LOWER_IS_BETTER else "max"

    @torch.no_grad()
    def score_links(self, source: Tensor, target: Tensor) -> Tensor:
        """Return each link's logit. Shapes: two embeddings [..., H], which broadcast -> [...]."""
        heads = [module for module in self.modules() if isinstance(module, LinkHead)]
        require(heads, "This model has no link head. Fit it with --data.task link.")
        return heads[0].score(*(z.to(self.device).to(self.dtype) for z in (source, target)))

    def setup(self, stage: str) -> None:
        fitted_data.set_up(self, stage)
        super().setup(stage)
        if stage == "fit" and self.trainer.checkpoint_callbacks:
            # Lightning has by now dropped from `hparams` what it cannot pickle.
            require_storable(type(self).__name__, self.hparams_initial)
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, GraphDataModule) and "few_shot" not in self.spec:
            size = Size.of(data, self, training=stage == "fit" and not self._frozen)
            gpu = self.trainer.strategy.root_device.type == "cuda"
            with together():  # machines may differ
                require_room(self, size, 1, self.trainer.precision, gpu)
                if stage == "fit":
                    self.task.require_enough_negatives(data, "val", self._named_metric)
                for part in _SCORED_PARTS.get(stage, ()):
                    self.task.require_enough_negatives(data, part, data._metric)

    def on_train_start(self) -> None:
        # Weight averaging puts a scheduler of its own in the curve's place.
        if self.schedule == "cosine" and isinstance(curve := self.lr_schedulers(), LambdaLR):
            refresh_rates(curve)
        for logger in self.loggers:
            logger.log_hyperparams({k: v for k, v in self.hparams.items() if k != "spec"})

    def on_train_epoch_start(self) -> None:
        reseed(int(self.seed), self.current_epoch, self.global_rank, self.device)
        self._validated = False

    def on_train_epoch_end(self) -> None:
        self._log_epoch("train")
        # Lightning would step it after the checkpoint is written, and a resumed run lose that step.
        scheduler = self.lr_schedulers()
        if isinstance(scheduler, ReduceLROnPlateau) and self._validated:
            key = getattr(scheduler, "monitor", self.monitor)
            logged = self.trainer.callback_metrics
            require_choice("lr_scheduler.monitor", key, list(logged))
            scheduler.step(float(logged[key]))

    def on_validation_epoch_end(self) -> None:
        self._validated = True
        fitting = self.trainer.state.fn == "fit"
        self._log_epoch("val", self._watched if fitting else self.task.scores)

    def on_test_epoch_end(self) -> None:
        self._log_epoch("test", self.task.scores)

    def use_optimizer(
        self,
        optimizer: Callable[..., Optimizer] | None = None,
        lr_scheduler: Callable[[Optimizer], LRScheduler] | None = None,
    ) -> None:
        """Replace the optimiser or the schedule. `optimizer` gets this model's `lr` and decay."""
        require(
            lr_scheduler is None or self.schedule == "constant",
            f"Give either lr_scheduler or schedule={self.schedule}, not both.",
        )
        self._make_optimizer, self._make_scheduler = optimizer, lr_scheduler

    def configure_optimizers(self) -> Any:
        parameters = list(self.parameters())
        make = self._make_optimizer or type(self).optimizer_class
        # Small batches, and any on a GPU, spend much of their time in the unfused update. Lightning
        # refuses to clip a fused optimiser's gradients in mixed precision.
        exact = self.trainer.precision in ("32-true", "64-true")
        batched = self.spec["collection"] or self.default_batch_size or self.device.type != "cpu"
        if self._make_optimizer is None and batched and exact:
            make = partial(make, fused=True)
        optimizer = make(parameters, lr=self.lr, weight_decay=self.weight_decay)
        if self._make_scheduler is None:
            scheduler = make_scheduler(
                self.schedule, self._lr_warmup, optimizer, self.trainer, self.mode
            )
        else:
            scheduler = self._make_scheduler(optimizer)
            require_long_enough(scheduler, self.trainer)
        return for_lightning(optimizer, scheduler, self.schedule)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint_format.stamp(checkpoint, type(self))
        if self._known:
            checkpoint["zoo"]["known"] = self._known
        if self._frozen:
            checkpoint["zoo"]["frozen"] = self._frozen

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint_format.check(checkpoint, "The checkpoint")
        fitted_data.restore(self, checkpoint)
        self._freeze(checkpoint["zoo"].get("frozen", self._frozen))
        apply_new_settings(checkpoint, self.lr, self.weight_decay)
