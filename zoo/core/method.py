"""The LightningModule that every method extends."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from inspect import signature
from typing import Any, ClassVar, Literal, Self, TypeVar

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.utilities import rank_zero_only
from torch import Tensor, nn
from torch.optim import Adam, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch_geometric.data import Batch, Data

from datamodules import GraphDataModule, Spec, Step
from datamodules.errors import UsageError, require, require_choice
from datamodules.fitted.records import Record
from datamodules.options import Configurable, Option
from datamodules.serving import plain_data
from zoo import compat
from zoo.core import (
    checkpoint_format,
    fitted_data,
    hyperparameters,
    migrations,
    ranking,
    ranks,
    strategies,
)
from zoo.core.dry_build import quietly, shapes_of
from zoo.core.memory import Need, Size, require_step_fits
from zoo.core.optimisation import Optimisation, apply_new_settings
from zoo.core.options import (
    MAX_DEPTH,
    RATES,
    MethodOptions,
    knn_steps,
    labels_can_spread,
    molecular_steps,
    predicts_for_molecules,
)
from zoo.core.output import NonFiniteLoss, Output
from zoo.core.presets import PresetOptions
from zoo.core.seeding import reseed
from zoo.core.spreading import Spreader
from zoo.core.tally import Scored, Tally
from zoo.core.trust import only_own_classes
from zoo.layers.memo import Memo
from zoo.tasks.events import RankingHead, ValueHead
from zoo.tasks.extras import Extras
from zoo.tasks.heads import Head
from zoo.tasks.links import LinkHead
from zoo.tasks.paths import hide_own_edges
from zoo.tasks.ranking import RANKING_SCORES, Scorer
from zoo.tasks.scores import LOWER_IS_BETTER
from zoo.tasks.task import Task

log = logging.getLogger(__name__)

Trace = TypeVar("Trace")
PATIENCE = 100
_SCORED_PARTS = {"fit": ("val", "test"), "validate": ("val",), "test": ("test",)}


class Method(Configurable, LightningModule, ABC):
    """Steps, optimiser, seeding and logging. A subclass builds its layers and writes `forward`.

    The constructor takes the data's description of itself, `datamodule.spec`, and then options by
    name. A subclass declares its options by annotating `options` with a class that extends
    `MethodOptions`. Or its constructor names them, and passes `**options` up.

    Attributes:
        spec: The description of the data that the model was built for.
        options: The checked options, with the defaults that follow the data filled in.
        preset_values: The options that its preset filled in. They are stored as if they had been
            given, so that no later default changes a stored run.
        inputs: Maps a batch to one whose `x` holds what `PresetOptions` ask for, `inputs.width`
            columns in all. Without those options it changes nothing.
        task: Builds heads, and computes the loss and the scores, for any level and kind of target.
        metric: The validation score that selects the checkpoint.
        named_metric: That score, if the user gave it as an option of the model.
        ranked_by: A further score to validate, by which a comparison or a search ranks its runs.
        seed: Drawn once and stored, so that a resumed or reloaded model repeats its random choices.
        settled_options: For the constructor to fill: what the defaults that follow the data came
            to, where a fine-tuned model has to keep them.
        idle_options: What the options' own `idle_options` gives for this data.
        fit_records: What each fit so far remembers of its data, the latest first.
        spreader: Corrects the predictions by the training labels, once a fit has chosen to.
        tallies: The losses and predictions of the current epoch, by stage.
        rankings: The same for the ranked lists of a validation or a test.
        refusals: Holds a refusal that a step has met, until every rank can raise it.
        test_results: The last test's predictions and targets from all ranks, or nothing.
    """

    options: MethodOptions
    seed: Tensor
    warmup_epochs = 0
    """Epochs whose checkpoints give way to any later one, and which use up no patience."""
    optimizer_class: ClassVar[Callable[..., Optimizer]] = Adam
    """Adam or AdamW; what is used unless the user names an optimiser."""
    uses_edges = True
    """Whether `forward` reads the edges. If False, new nodes need none."""
    uses_edge_features: ClassVar[bool | None] = None
    """Whether `forward` reads `edge_attr`. If False, data that has it draws a note."""
    uses_edge_weights: ClassVar[bool | None] = None
    """The same for `edge_weight`. None, for a method that does not say, draws no note."""
    hides_links = True
    """Whether an epoch on a table of events takes its own rows out of the graph. If False, it gets
    all the training rows, in the graph that has them."""
    default_batch_size: int | None = None
    """Items per step. A method that sets it also takes a single graph's nodes in mini-batches."""
    search_space: Mapping[str, Any] = RATES
    """What `tune` varies: each option's list of choices, or its `low`, `high`, `log` and `step`."""
    check_exceptions: Mapping[str, str] = {}
    """The checks of `zoo.testing` that cannot hold for this method, each with the reason."""
    pretrains: ClassVar[bool] = False
    """Whether it can learn from `FewShot`'s unlabelled batches."""
    reads_tokens: ClassVar[bool] = False
    """Whether `x` may hold the word numbers of `Documents`."""
    reads_extras: ClassVar[bool] = False
    """Whether `forward` itself reads `graph_attr` and `descriptors`, and not through the task."""
    prepared_in_fit: ClassVar[str] = ""
    """What the method itself works out from the whole graph during a fit, in words. A method that
    has such a thing cannot take subgraphs, and `precompute` cannot prepare it."""
    not_exportable = ""
    """Why `export` cannot trace the method, in words, if that is known."""
    passes_vary: ClassVar[bool] = False
    """Whether the data decides how often a layer runs, which rules out `sync_batchnorm`."""

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__()
        asked = self.parse_options(**options)
        if isinstance(asked, PresetOptions) and not _takes(type(self), "preset"):
            # Its stored runs could not say which other preset they had.
            asked = replace(asked, preset=asked.preset or "classic")
        self.preset_values = asked.from_preset(spec)
        asked = replace(asked, **self.preset_values)
        self.options = chosen = asked.for_data(spec)
        options = vars(asked)  # Lightning reads each constructor's local variables
        self.save_hyperparameters(logger=False)
        self.spec, self.lr, self.weight_decay = spec, chosen.lr, chosen.weight_decay
        stored = hyperparameters.plain(dict(self.hparams))
        stored |= {name: value for name, value in self.preset_values.items() if name in stored}
        self.hparams.update(stored, lr=self.lr, weight_decay=self.weight_decay)
        if chosen.pooling != asked.pooling:
            self.hparams["pooling"] = chosen.pooling
        # For a constructor that names it, and so declares no range.
        Option(name="num_layers", at_most=MAX_DEPTH).accept(stored.get("num_layers"))

        self._check_readable(spec)
        form = chosen.pooling, chosen.regression_loss, chosen.link_head, chosen.descriptors
        # A constructor that does not take the option could not open its runs from before it.
        usual = spec["level"] == "link" and self.uses_edges and _takes(type(self), "link_paths")
        paths = usual if chosen.link_paths is None else chosen.link_paths
        self.task = Task(spec, chosen.class_weights, *form, paths)
        self.metric, self.named_metric = self.task.selecting_score(chosen.metric), chosen.metric
        self.ranked_by: str | None = None
        # Older releases of torch draw another number for a bound of 2³¹ itself.
        self.register_buffer("seed", torch.randint(2**62, ()) % 2**31)
        self.inputs = chosen.inputs(spec, bool(self.uses_edge_weights))
        self.settled_options: dict[str, Any] = {}
        self.idle_options = chosen.idle_options(spec)
        self.fit_records: list[Record] = []
        self.spreader = Spreader()
        self.tallies = {stage: Tally() for stage in ("train", "val", "test")}
        self.rankings, self.refusals = Tally(), ranks.Refusals()
        self.test_results: list[Tensor] = []
        self._optimisation = Optimisation(chosen.schedule, chosen.lr_warmup_epochs)
        self._frozen: list[str] = []
        self._validated = self._filler = False
        self._cast: Memo[Tensor] = Memo()

    # What a method overrides

    @abstractmethod
    def forward(self, batch: Data) -> Output:
        """Map a batch (`x`, `edge_index`, `target_index` and so on) to an `Output`."""

    def loss_terms(self, output: Output, batch: Data) -> dict[str, Tensor]:
        """Return the named terms whose sum is the loss. Each must be a mean over the batch."""
        return {"task": self.task.loss(output.logits, batch.y), **output.losses}

    def run_step(self, stage: str, batch: Data) -> Tensor:
        """Return the loss of a `train`, `val` or `test` batch, by way of `record_loss`."""
        output = self._output(batch)
        terms, scored = self.loss_terms(output, batch), None
        if stage != "train":
            scored = self.task.predict(output.logits), self.task.truth(batch.y)
        graphs = len(batch.ptr) - 1 if self.spec["collection"] else None
        return self.record_loss(stage, len(batch.y), terms, scored, graphs)

    def precompute_steps(self) -> Sequence[Step]:
        """Return what the datamodule should compute, cache and attach to every batch.

        By default that is the kNN graph, if the method `uses_edges` and the data has none; then the
        context, if its `inputs` have one; and the descriptors, if they are asked for.
        """
        steps = knn_steps(self.spec, getattr(self.options, "knn", None)) if self.uses_edges else []
        steps += [self.inputs.context] if self.inputs.context else []
        return steps + molecular_steps(descriptors=self.options.descriptors)

    def trace(self, kind: type[Trace], batch: Data, **options: Any) -> Trace | None:
        """Return a detached record of type `kind`, or None if this method has none."""
        return None

    def estimate_memory(self, size: Size) -> Need:
        """Estimate what a step holds, erring low. It must not read the weights' values."""
        return Need()

    def default_patience(self, size: Size) -> int:
        """Return how many epochs without a better score end a fit, unless `--patience` says."""
        return PATIENCE

    def default_optimizer(self) -> Callable[..., Optimizer]:
        """Return the optimiser to use unless the user names one. It is the `optimizer_class`."""
        return type(self).optimizer_class

    def head_names(self) -> set[str]:
        """Return the entries of the state dict that belong to the target, and not the encoder."""
        kinds = Head | LinkHead | Extras
        return self.names_under(*(f"{n}." for n, m in self.named_modules() if isinstance(m, kinds)))

    def start_head(self) -> None:
        """Called once fine-tuning has loaded the encoder, while the head is still as built."""

    def check_trainer(self, trainer: Trainer) -> None:
        """Raise a `UsageError` if the method cannot be fitted under this trainer's settings."""

    # What a method, or its user, calls

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Return `forward`'s `Output` for a datamodule's batch, and predictions for other PyG data.

        Those are [R, C] probabilities, or values in the target's units, for the nodes or graphs in
        their order. A link model gives the [R] probabilities of the pairs in `edge_label_index`.
        """
        data = arguments[0] if len(arguments) == 1 else None  # ddp passes a step's two this way
        if not isinstance(data, Data) or "target_index" in data:
            return super().__call__(*arguments, **options)
        graphs = data.to_data_list() if isinstance(data, Batch) else [data]
        batches = [graphs] if self.spec["collection"] else [[graph] for graph in graphs]
        logits = [self._output(self.batch_of(each)).logits for each in batches]
        return self.task.in_units(torch.cat(logits)).to(self.dtype)

    def batch_of(self, graphs: Sequence[Data]) -> Data:
        """Return what `forward` takes for ordinary PyG graphs: cleaned, with the steps' results."""
        require("few_shot" not in self.spec, "A pretrained encoder needs labels: use Run.predict.")
        return plain_data.batch_of(graphs, self.spec, self.precompute_steps()).to(self.device)

    @classmethod
    def load_from_checkpoint(
        cls, checkpoint_path: Any, *arguments: Any, trust: bool = False, **options: Any
    ) -> Self:
        """As Lightning's, but it runs no code of the checkpoint's choosing.

        With `trust=True`, the hyperparameters may name other packages' classes.
        """
        # By default, Lightning would unpickle anything from a URL.
        options["weights_only"] = safely = options.get("weights_only") is not False
        upgraded = checkpoint_format.for_lightning(checkpoint_path, cls, safely)
        try:
            with nullcontext() if trust else only_own_classes(cls):
                model = super().load_from_checkpoint(upgraded, *arguments, **options)
        except RuntimeError as error:
            if "loading state_dict" not in str(error):
                raise
            changed = f"The code or the options of {cls.__name__} have changed since the fit."
            raise UsageError(f"{changed} {error}") from error
        records = fitted_data.with_listed_rows(model.fit_records, model.spec, checkpoint_path)
        model.fit_records = records
        return model

    @property
    def input_spec(self) -> Spec:
        """The spec of the batches that `inputs` returns, whose `x` may be wider."""
        return self.spec | {"num_features": self.inputs.width}

    @property
    def monitor(self) -> str:
        """The logged key that should select the checkpoint."""
        return f"val/{self.metric}"

    @property
    def mode(self) -> Literal["min", "max"]:
        """Which way `monitor` improves."""
        return "min" if self.metric in LOWER_IS_BETTER else "max"

    @property
    def watched_scores(self) -> list[str]:
        """The scores of each validation in a fit. All of them would slow a small graph's epoch."""
        names = dict.fromkeys((self.spec["metric"], self.metric, self.ranked_by))
        return [name for name in names if name is not None and name != "loss"]

    @property
    def spreads_labels(self) -> bool:
        """Whether a fit tries to spread the training labels, and later stages follow its choice."""
        asked, steps = self.options.spread_labels, ("validation_step", "test_step", "predict_step")
        usual = all(getattr(type(self), step) is getattr(Method, step) for step in steps)
        wanted = self.uses_edges and usual if asked is None else asked
        return wanted and labels_can_spread(self.spec)

    @property
    def trainer_stage(self) -> str | None:
        """What a trainer does with the model: `fit`, `validate`, `test`, `predict` or None."""
        try:
            return self.trainer.state.fn
        except RuntimeError:  # there is no trainer
            return None

    @property
    def trainer_data(self) -> GraphDataModule | None:
        """The datamodule that the model's trainer was given, if any."""
        data = getattr(self.trainer, "datamodule", None) if self.trainer_stage else None
        return data if isinstance(data, GraphDataModule) else None

    @torch.no_grad()
    def score_links(self, source: Tensor, target: Tensor) -> Tensor:
        """Return each link's logit. Shapes: two embeddings [..., H], which broadcast -> [...]."""
        require(
            (head := self._link_head()).paths is None
            and not (self.task.values or (self.task.ranks and self.task.link_paths)),
            "This model also scores a pair by the paths between its ends, which two embeddings do "
            "not tell. Use score_pairs, or fit with --model.link_paths false.",
        )
        return head.score(*(z.to(self.device).type(self.dtype) for z in (source, target)))

    def own_predictions(self, batch: Data) -> Tensor:
        """Return a batch's probabilities or values [R, C], into which no label has been spread."""
        return self.task.predict(self._output(batch).logits)

    @torch.no_grad()
    def score_pairs(self, graph: Data, embeddings: Tensor, pairs: Tensor) -> Tensor:
        """Return the logits [P] of `pairs` [P, 2], on the CPU. Any link model has this.

        `graph` is the batch of a prediction, and `embeddings` [N, H] are what that gave. A model of
        the links' values gives [P, C].
        """
        z, pairs = embeddings.to(self.device).type(self.dtype), pairs.to(self.device)
        return self._link_head().score_pairs(graph, z, pairs).cpu().double()

    @torch.no_grad()
    def best_links(
        self, graph: Data, embeddings: Tensor, known: Tensor, top: int, sides: Tensor | None
    ) -> Tensor:
        """Return [P, 2]: for each node in turn, its `top` best partners outside the `known` [E, 2].

        Nodes whose `sides` [N] have one sign are of one kind, and are never partners.
        """
        z, known = embeddings.to(self.device).type(self.dtype), known.to(self.device)
        return self._link_head().best(graph, z, known, top, sides).cpu()

    def node_embeddings(self, batch: Data) -> Tensor:
        """Return a link model's [N, H], for a batch that pairs each node with itself."""
        return self._output(batch).embeddings

    def target_scorer(self, graph: Data, embeddings: Tensor) -> Scorer:
        """For a table of events, return what maps sources [R] to all candidates' scores [R, T]."""
        head = self._link_head()
        assert isinstance(head, RankingHead | ValueHead)
        return head.scorer(graph, embeddings.to(self.device).type(self.dtype))

    def use_optimizer(
        self,
        optimizer: Callable[..., Optimizer] | None = None,
        lr_scheduler: Callable[[Optimizer], LRScheduler] | None = None,
    ) -> None:
        """Replace the optimiser or the schedule. `optimizer` gets this model's `lr` and decay."""
        schedule = self._optimisation.schedule
        if lr_scheduler is not None:
            presets = self.options.declared["schedule"].presets
            usual = presets and presets.choose(getattr(self.options, "preset", ""))
            require(
                schedule in ("constant", usual),
                f"Give either lr_scheduler or schedule={schedule}, not both.",
            )
            self._optimisation.schedule = "constant"
        self._optimisation.make_optimizer = optimizer
        self._optimisation.make_scheduler = lr_scheduler

    def names_under(self, *prefixes: str) -> set[str]:
        """Return the entries of the state dict that start with one of the `prefixes`."""
        return {name for name in self.state_dict() if name.startswith(prefixes)}

    def freeze_entries(self, names: Iterable[str]) -> None:
        """Stop training these entries of the state dict, also once resumed. Dropout goes on."""
        if (frozen := set(names)) == set(self._frozen):
            return
        self._frozen = sorted(frozen)
        for name, parameter in self.named_parameters():
            if name in frozen:
                parameter.requires_grad_(False)
        for name, part in self.named_modules():
            if f"{name}.running_mean" in frozen:
                # A hook, because Lightning and callbacks switch the whole model back to training.
                part.register_forward_pre_hook(_keep_statistics)

    def cast_batch(self, batch: Data) -> Data:
        """Put a batch's features in the model's dtype. Lightning does not look inside a batch."""
        if batch.x.is_floating_point() and batch.x.dtype != self.dtype:
            batch.x = self._cast(Tensor.to, batch.x, self.dtype)
        if batch.edge_attr is not None:
            batch.edge_attr = batch.edge_attr.to(self.dtype)
        return batch

    def record_loss(
        self,
        stage: str,
        count: int,
        terms: dict[str, Tensor],
        scored: Scored | None = None,
        graphs: int | None = None,
    ) -> Tensor:
        """Count a step towards its epoch's logs, and return the loss to differentiate.

        Args:
            stage: `train`, `val` or `test`.
            count: The number of targets over which each term is a mean.
            terms: The named terms whose sum is the loss.
            scored: The predictions and the targets, for the epoch's scores.
            graphs: The number of graphs, if every term but `task` is a mean over those.
        """
        joined = torch.stack([t.detach().reshape(()).to(self.device) for t in terms.values()])
        values = dict(zip(terms, joined.tolist(), strict=True))  # a GPU is waited for once
        self._require_finite(stage, values)
        if stage == "train" and ranks.several():
            # Weighted so that the ranks' mean gradient is that of their joined batch.
            count, graphs = (0, 0) if self._filler else (count, graphs or count)
            task, other = self.refusals.shares([count, graphs])
            terms = {name: (task if name == "task" else other) * t for name, t in terms.items()}
        self.tallies[stage].add(count, values, scored)
        first, *others = terms.values()
        return sum(others, first)

    # Lightning's hooks

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.check_trainer(self.trainer)
            require(
                self.reads_extras or self._extras() or not self.task.extra_widths,
                f"{type(self).__name__} would ignore the descriptors and any columns beside the "
                "graphs. Leave them out, or give it a head from self.task.head.",
            )
        self.fit_records = fitted_data.follow(self.trainer, stage)
        strategies.prepare(self, stage)
        self.spreader.start(stage)
        if stage == "fit" and self.trainer.checkpoint_callbacks:
            # Lightning has by now dropped from `hparams` what it cannot pickle.
            hyperparameters.require_storable(type(self).__name__, self.hparams_initial)
        if (data := self.trainer_data) is not None and "few_shot" not in self.spec:
            size = Size.of(data, self, training=stage == "fit" and not self._frozen)
            gpu = self.trainer.strategy.root_device.type == "cuda"
            with ranks.together():  # machines may differ
                require_step_fits(self, size, 1, self.trainer.precision, gpu)
                if stage == "fit":
                    self.task.require_enough_negatives(data, "val", self.named_metric)
                for part in _SCORED_PARTS.get(stage, ()):
                    self.task.require_enough_negatives(data, part, data.options.metric)
        if stage == "fit" and self.inputs.needs_fit and data is not None:
            self.inputs.fit(
                data.training_data(self.precompute_steps()), self.spec["node_categories"]
            )
        if stage == "fit" and data is not None:
            self._fit_extras(data)

    def configure_optimizers(self) -> Any:
        return self._optimisation.configure(self)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def on_train_start(self) -> None:
        self.inputs.forget()  # weight averaging lends a sanity check its copy, not yet fitted
        self._optimisation.refresh_rates(self.lr_schedulers())
        for logger in self.loggers:
            logger.log_hyperparams({k: v for k, v in self.hparams.items() if k != "spec"})

    def on_train_batch_start(self, batch: Data, batch_idx: int) -> None:
        if not self.global_step and self.inputs.needs_fit:  # the trainer was given loaders only
            self.inputs.fit(batch)
        if not self.global_step:
            origin = getattr(self.trainer.train_dataloader, "origin", None)
            self._fit_extras(origin[0] if origin else batch)

    def on_train_epoch_start(self) -> None:
        reseed(int(self.seed), self.current_epoch, self.global_rank, self.device)
        self._validated = False

    def training_step(self, batch: Data, batch_idx: int) -> Tensor:
        self._filler = "filler" in batch  # it only keeps this rank in step, and counts for nothing
        with self.refusals.held():
            hides = self.task.links and any(h.paths is not None for h in self._link_heads())
            return self.run_step("train", hide_own_edges(batch) if hides else batch)
        self.refusals.shares([0, 0])  # where the other ranks wait; it raises on all
        raise AssertionError

    def on_train_batch_end(self, outputs: Any, batch: Data, batch_idx: int) -> None:
        if type(self).training_step is Method.training_step:
            return
        if (loss := outputs.get("loss") if isinstance(outputs, Mapping) else outputs) is not None:
            # Lightning has divided it among the batches that it accumulates.
            batches = self.trainer.accumulate_grad_batches if self.automatic_optimization else 1
            value = loss.item() * batches
            self._require_finite("train", {"training_step": value})
            self.tallies["train"].settle(0 if "filler" in batch else len(batch.y), value)

    def on_train_epoch_end(self) -> None:
        self._log_epoch("train")
        # Lightning would step it after the checkpoint is written, and a resumed run lose that step.
        scheduler = self.lr_schedulers()
        if isinstance(scheduler, ReduceLROnPlateau) and self._validated:
            key = getattr(scheduler, "monitor", self.monitor)
            logged = self.trainer.callback_metrics
            require_choice("lr_scheduler.monitor", key, logged)
            scheduler.step(float(logged[key]))

    def validation_step(self, batch: Data, batch_idx: int) -> None:
        self._evaluate("val", batch)

    def on_validation_epoch_end(self) -> None:
        self._validated = True
        fitting = self.trainer_stage == "fit"
        self._log_epoch("val", self.watched_scores if fitting else self.task.scores)

    def test_step(self, batch: Data, batch_idx: int) -> None:
        self._evaluate("test", batch)

    def on_test_epoch_end(self) -> None:
        self._log_epoch("test", self.task.scores)

    def predict_step(self, batch: Data, batch_idx: int) -> dict[str, Tensor]:
        """Return `index` [R], `prediction` [R, C] (probabilities or values), `embedding` [R, H].

        For links, the rows are the nodes and there is no `prediction`; see `score_pairs`.
        """
        rows = batch.row_index.cpu()
        if len(batch.x):  # there may be fewer graphs than ranks
            with self.refusals.held():
                return {"index": rows} | self._predict_rows(batch)
        return {"index": rows[:0], "prediction": torch.empty(0), "embedding": torch.empty(0)}

    def on_predict_epoch_end(self) -> None:
        self.refusals.raise_any()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        entries = {"format": migrations.FORMAT, "model": migrations.path_of(type(self))}
        entries |= {"known": self.fit_records, "frozen": self._frozen}
        entries |= {"spreading": self.spreader.choice}
        checkpoint.setdefault("zoo", {}).update({key: v for key, v in entries.items() if v})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(checkpoint_format.current(checkpoint, kind=type(self)))
        stage = self.trainer_stage
        self.fit_records = fitted_data.records_of(checkpoint, stage and self.trainer.ckpt_path)
        if stage and not checkpoint_format.is_pretrained(checkpoint):
            self._follow_checkpoint(checkpoint["hyper_parameters"], stage)
        self.spreader.choice = None if stage == "fit" else checkpoint["zoo"].get("spreading")
        self.freeze_entries(checkpoint["zoo"].get("frozen", self._frozen))
        apply_new_settings(checkpoint, self.lr, self.weight_decay)

    def _check_readable(self, spec: Spec) -> None:
        """Refuse data that the method cannot read, and say what it ignores of the edges."""
        name = type(self).__name__
        require(
            self.pretrains or "few_shot" not in spec,
            f"FewShot pretrains without labels, which {name} cannot. Use AgentGFM.",
        )
        require(
            self.reads_tokens or "tokens" not in spec,
            f"{name} cannot read words. Use IDGL, or GraphFiles on the same table.",
        )
        require(
            not self.options.descriptors or predicts_for_molecules(spec),
            "descriptors needs molecules with a target for each, as from Molecules or ogbg-molhiv. "
            "Set --model.descriptors false.",
        )
        note = rank_zero_only(log.warning)
        if spec["has_edge_weights"] and self.uses_edge_weights is False:
            note("%s does not use the edge weights. GCN, SAGE and IDGL, among others, do.", name)
        if spec["num_edge_features"] and self.uses_edge_features is False:
            note("%s does not use the edge features. GSSC and GPS do.", name)

    def _link_heads(self) -> list[LinkHead]:
        return [part for part in self.modules() if isinstance(part, LinkHead)]

    def _link_head(self) -> LinkHead:
        heads = self._link_heads()
        require(heads, "This model has no link head. Fit it with --data.task link.")
        return heads[0]

    def _extras(self) -> list[Extras]:
        return [part for part in self.modules() if isinstance(part, Extras)]

    def _fit_extras(self, data: GraphDataModule | Data) -> None:
        """Measure them on the training graphs, or else on a batch from a loader of the user's."""
        for extras in (part for part in self._extras() if part.needs_fit):
            if isinstance(data, GraphDataModule):
                extras.fit(data.precompute(self.precompute_steps()), data.split.train)
            else:
                extras.fit(data, data.target_index)

    def _follow_checkpoint(self, stored: dict[str, Any], stage: str) -> None:
        """Take over what the weights were fitted on, whichever spec this model was built with."""
        if stage == "fit":
            hyperparameters.require_same_options(self, stored)
        if stored["spec"] | {"metric": self.spec["metric"]} != self.spec:
            with quietly():
                twin = type(self)(**{**self.hparams, "spec": stored["spec"]})
            require(
                shapes_of(self) == shapes_of(twin) and self.settled_options == twin.settled_options,
                "The checkpoint was fitted on other data than this model was built for. Build the "
                f"model with {type(self).__name__}.load_from_checkpoint(path).",
            )
            self.spec, self.task, self.metric = twin.spec, twin.task, twin.metric
            self.hparams["spec"] = twin.hparams["spec"]
        self.fit_records = fitted_data.follow(self.trainer, stage, resuming=stage == "fit")

    def _evaluate(self, stage: Literal["val", "test"], batch: Data) -> None:
        if len(batch.x):
            with self.refusals.held():  # until the epoch's end: ranks differ in their steps
                self.run_step(stage, batch)
                self.tallies[stage].correct(lambda values: self._spread(values, batch))
                if self.task.ranks:
                    ranking.tally(self, stage, batch)

    def _output(self, batch: Data) -> Output:
        output = self(self.cast_batch(batch))
        require(
            isinstance(output, Output),
            f"{type(self).__name__}.forward must return zoo.Output(logits, embeddings), not a "
            f"{type(output).__name__}.",
        )
        return output

    def _predict_rows(self, batch: Data) -> dict[str, Tensor]:
        output = self._output(batch)
        z = output.embeddings
        if self.task.links:
            return {"embedding": (z if output.per_target else z[batch.row_index]).float().cpu()}
        z = z if output.per_target else self.task.read_out(z, batch)
        values = self._spread(self.task.predict(output.logits), batch)
        return {"prediction": values, "embedding": z.float().cpu()}

    def _spread(self, values: Tensor, batch: Data) -> Tensor:
        if self.spreader.choice is None or not self.spreads_labels or "row_index" not in batch:
            return values
        return self.spreader.correct(self, values, batch.row_index)

    def _require_finite(self, stage: str, values: dict[str, float]) -> None:
        broken = [name for name, value in values.items() if not math.isfinite(value)]
        if broken and self.trainer_stage == "fit":
            named = ", ".join(f"{stage}/loss/{name} is {values[name]}" for name in broken)
            raise NonFiniteLoss(
                f"The loss is not finite at epoch {self.current_epoch}: {named}. Try a lower lr."
            )

    def _log_epoch(self, stage: str, scores: Iterable[str] = ()) -> None:
        self.refusals.raise_any()
        terms, scored = self.tallies[stage].finish()
        ranked = self.rankings.finish()[1] if self.task.ranks and stage != "train" else []
        if not terms:
            return
        if stage == "test":
            self.test_results = scored
        values = {"loss": sum(terms.values())}
        if len(terms) > 1:
            values |= {f"loss/{name}": value for name, value in terms.items()}
        values |= self.task.score(scores, stage, *scored) if scored else {}
        listed = [name for name in scores if ranked and name in RANKING_SCORES]
        values |= {name: float(RANKING_SCORES[name](*ranked)) for name in listed}
        shown = "loss" if stage == "train" else self.spec["metric"]
        # The tally has already joined the ranks; "max" leaves their equal values as they are.
        shared: Any = {"sync_dist": True, "reduce_fx": "max"} if self.trainer.world_size > 1 else {}
        for name, value in values.items():
            self.log(f"{stage}/{name}", value, prog_bar=name == shown, batch_size=1, **shared)
        if self.device.type == "cpu":
            compat.leave_logged_in_place(self.trainer, {f"{stage}/{name}" for name in values})


def _takes(kind: type, option: str) -> bool:
    taken = signature(kind).parameters
    return option in taken or any(each.kind is each.VAR_KEYWORD for each in taken.values())


def _keep_statistics(norm: nn.Module, _: Any) -> None:
    norm.eval()
