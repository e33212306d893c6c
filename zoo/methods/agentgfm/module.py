"""AgentGFM as a method: pretraining, few-shot scoring, and fitting on labelled data."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar, Self, cast, get_args

import torch
from torch import Tensor
from torch.optim import AdamW
from torch_geometric.data import Data

from callbacks import HaltingTrace
from datamodules import Spec, Step, SVDFeatures
from datamodules.cache import fingerprint
from datamodules.errors import require
from zoo.core import checkpoint_format
from zoo.core.memory import Need, Size
from zoo.core.method import Method, Output, Trace
from zoo.core.options import (
    DROPOUT,
    LOW_RATES,
    knn_steps,
    require_at_least,
    require_choice,
    require_rates,
)
from zoo.core.ranks import on_first_rank, together
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.memo import Memo
from zoo.layers.sparse import Pattern, SparseMatrix
from zoo.methods.agentgfm.adapter import Adapter
from zoo.methods.agentgfm.network import Encoded, Encoder
from zoo.methods.agentgfm.settings import (
    WEIGHTED_LOSSES,
    WITHOUT_ENCODER,
    Settings,
    Variant,
    idle_options,
)
from zoo.tasks import prototypes
from zoo.tasks.heads import read_out

_LARGE = 2_000  # nodes


class AgentGFM(Method):
    """A label-free encoder for any graph, whose nodes choose what to hear and when to stop.

    On `FewShot` it learns to rebuild masked features of the sources, and is scored by the cosine to
    class prototypes on the target. On labelled data its head starts from the prototypes of all
    training labels, and `fit` adds the task's loss.

    Args:
        variant: An ablation, a stand-in, or the baselines `svd` and `two_hop`.
        svd_channels: The width to which any features are cut or padded.
        hidden_channels: d.
        key_channels: d_q, the width of the gates' queries and keys.
        rounds: R.
        steps: T, the most steps of a round.
        dropout: The rate in every small network.
        mask_ratio: The share of nodes whose features are hidden in training.
        flip_signs: In pretraining, flip each SVD component at random in every step. Signs mean
            nothing across graphs, and the encoder would otherwise learn the sources' by heart.
        halt_threshold: θ₀.
        high_weight: λ_high.
        budget_gain: η_b.
        min_budget: b_min.
        smooth_bias: β_smooth, which favours the low channel.
        channel_temperature: τ_ρ.
        prediction_weight: The weight of L_pred.
        reception_weight: The weight of L_γ.
        strength_weight: The weight of L_μ.
        activity_weight: The weight of L_a.
        fixed_channel: A constant in place of ρ.
        fixed_trust: A constant in place of q.
        fixed_depth: Every node stops after so many steps.
        coin_depth: Nodes stop by coin flips, after so many steps on average.
        knn: For data without edges, the k of its kNN graph. Defaults to 10.
    """

    search_space: ClassVar[dict[str, Any]] = LOW_RATES | {
        "hidden_channels": [64, 128],
        "dropout": DROPOUT,
        "rounds": [1, 2, 3],
        "steps": [2, 3, 5],
        "high_weight": {"low": 0.0, "high": 0.6, "step": 0.1},
    }
    optimizer_class = AdamW  # under Adam's coupled decay the gain network withers
    uses_edge_features = False
    uses_edge_weights = False
    pretrains = True

    def __init__(
        self,
        spec: Spec,
        *,
        variant: Variant = "full",
        svd_channels: int = 50,
        hidden_channels: int = 128,
        key_channels: int = 32,
        rounds: int = 2,
        steps: int = 5,
        dropout: float = 0.1,
        mask_ratio: float = 0.35,
        flip_signs: bool = True,
        halt_threshold: float = 0.55,
        high_weight: float = 0.3,
        budget_gain: float = 1.0,
        min_budget: float = 0.05,
        smooth_bias: float = 0.0,
        channel_temperature: float = 1.0,
        prediction_weight: float = 0.5,
        reception_weight: float = 1e-3,
        strength_weight: float = 1e-3,
        activity_weight: float = 1e-3,
        fixed_channel: float | None = None,
        fixed_trust: float | None = None,
        fixed_depth: int | None = None,
        coin_depth: float | None = None,
        knn: int | None = None,
        lr: float = 5e-4,
        **options: Any,
    ) -> None:
        super().__init__(spec, lr=lr, **options)
        require_choice("variant", variant, get_args(Variant))
        require_at_least(1, hidden_channels=hidden_channels, key_channels=key_channels)
        require_at_least(1, rounds=rounds, steps=steps)
        require_rates(dropout=dropout)
        require(0 < mask_ratio < 1, f"mask_ratio must be above 0 and below 1, not {mask_ratio}.")
        self._weights = {name: self.hparams[f"{name}_weight"] for name in WEIGHTED_LOSSES}
        require_at_least(0, **{f"{name}_weight": w for name, w in self._weights.items()})
        settings = Settings(**{field.name: self.hparams[field.name] for field in fields(Settings)})
        self.variant, self.mask_ratio, self._few_shot = variant, mask_ratio, "few_shot" in spec
        self.encoder = Encoder(
            svd_channels, hidden_channels, key_channels, rounds, dropout, settings
        )
        width = svd_channels if variant in WITHOUT_ENCODER else hidden_channels
        self.adapter = None if self._few_shot else Adapter(width, spec["num_outputs"])
        self.link_head = self.task.head(width) if self.task.links else None
        self._svd = SVDFeatures(svd_channels, () if self._few_shot else spec["node_categories"])
        self._steps = knn_steps(spec, knn)
        self._settings = settings
        if coin_depth is not None:
            checks = "relabelling_changes_nothing", "alone_equals_batched"
            self.check_exceptions = dict.fromkeys(checks, "coins fall by a node's place in a batch")
        self.idle_options |= idle_options(settings, self._few_shot)
        self._unsolved = False  # whether the alignment was kept from a fit with another head
        self._sources: dict[str, str] = {}
        self._graph: Memo[Pattern] = Memo()
        self._aligned: Memo[Tensor] = Memo()
        self._encoded: Memo[Encoded] = Memo()

    @classmethod
    def from_pretrained(
        cls, spec: Spec, checkpoint: str | Path = "agentgfm-base", **options: Any
    ) -> Self:
        """Return a model for the data of `spec`, with the encoder of a `FewShot` checkpoint."""
        stored = checkpoint_format.load(checkpoint_format.locate(checkpoint))
        require(checkpoint_format.is_pretrained(stored), f"{checkpoint} was not fitted on FewShot.")
        model = cls(**stored["hyper_parameters"] | options | {"spec": spec})
        checkpoint_format.load_weights(model, stored)
        return model

    def precompute_steps(self) -> Sequence[Step]:
        aligned = self.adapter is not None and self.adapter.alignment is not None
        return self._steps if aligned else [*self._steps, self._svd]

    def estimate_memory(self, size: Size) -> Need:
        chosen, stored = self.hparams, 4 * size.all_nodes * self._svd.width
        if self.variant in WITHOUT_ENCODER:
            return Need(0, stored, "Lower --model.svd_channels.")
        settings, nodes = self._settings, size.nodes * chosen["hidden_channels"]
        gates = (self.variant != "no_reception") + (settings.channel is None)
        if not size.training:
            return Need(
                7 * nodes + 10 * size.edges,
                stored,
                "Lower --model.hidden_channels, or use GPM or GCN.",
            )
        step = 12 * (1 + settings.learns_halting) * nodes + (10 + 45 * gates) * size.edges
        way_out = (
            "Lower --model.steps, --model.rounds or --model.hidden_channels; train only a head, "
            "with --init_from agentgfm-base --freeze_encoder true; or use GCN."
        )
        return Need(chosen["rounds"] * settings.steps * step, stored, way_out)

    def default_patience(self, size: Size) -> int:
        # Its head starts out solved, and a step on such a graph takes a CPU seconds.
        return (
            20 if size.all_graphs == 1 and size.nodes > _LARGE else super().default_patience(size)
        )

    def head_names(self) -> set[str]:
        # The alignment stays with the encoder, which has learned to read those axes.
        unused = ["encoder."] if self.variant in WITHOUT_ENCODER else []
        return self.names_under("adapter.linear.", "link_head.", *unused)

    def start_head(self) -> None:
        self._unsolved = True

    def forward(self, batch: Data) -> Output:
        encoded = self._encode(batch, mask=self.training)
        h, losses = encoded.h, self._weighted(encoded)
        if self.link_head is not None:
            return Output(self.link_head(h, batch), h, losses)
        if self.adapter is not None:
            return Output(self.adapter(self.task.read_out(h, batch)), h, losses)
        h = read_out(h, batch, "mean" if "ptr" in batch else None)
        logits = prototypes.first_draw(h, batch)
        return Output(logits, h, losses, per_target=True)

    def trace(self, kind: type[Trace], batch: Data, **options: Any) -> Trace | None:
        if kind is not HaltingTrace or self.variant in WITHOUT_ENCODER:
            return None
        with torch.no_grad():
            rounds = self._encode(batch, record=True).rounds
        record = HaltingTrace(
            steps=self.hparams["steps"],
            depth=torch.stack([acted.depth for acted, _ in rounds]).long(),
            budget=torch.stack([acted.budget for acted, _ in rounds]),
            trust=torch.stack([trust.mean(1) for _, trust in rounds]),
            reception=[torch.cat(acted.reception) for acted, _ in rounds],
            channel=[torch.cat(acted.channel) for acted, _ in rounds],
        )
        return cast(Trace, record)

    def _encode(self, batch: Data, mask: bool = False, record: bool = False) -> Encoded:
        scoring = self._trainer is not None and self.trainer.state.fn not in (None, "fit")
        if not scoring or mask or record or self.training or torch.is_grad_enabled():
            return self._run(batch, mask, record)
        # The examples, validation and test may all read one graph, which is then encoded once.
        weights = fingerprint(*(weight.double() for weight in self.encoder.parameters()))
        state = weights, int(self.seed), torch.is_autocast_enabled(self.device.type)
        with torch.inference_mode(False), torch.no_grad():
            x = self._features(batch)
            return self._encoded(lambda *_: self._run(batch), x, batch.edge_index, state)

    def _run(self, batch: Data, mask: bool = False, record: bool = False) -> Encoded:
        x = self._features(batch)
        if self.variant == "two_hop":
            adjacency = symmetric_adjacency(batch.edge_index, None, len(x), x.dtype)
            x = adjacency @ (adjacency @ x)
        if self.variant in WITHOUT_ENCODER:
            return Encoded(x)
        generator = None if self.training else torch.Generator().manual_seed(int(self.seed))
        masked = None
        if self.training and self._few_shot and self.hparams["flip_signs"]:
            x = x * (2 * torch.randint_like(x[0], 2) - 1)
        if mask:
            count = max(1, round(self.mask_ratio * len(x)))
            masked = torch.randperm(len(x), generator=generator)[:count].to(x.device)
        graph = self._graph(_sources_by_target, batch.edge_index, len(x))
        return self.encoder(x, graph, masked, generator, record)

    def _features(self, batch: Data) -> Tensor:
        if self.adapter is None or self.adapter.alignment is None:
            return batch.svd_features.to(self.dtype)
        stored = map(self.adapter.alignment.get, SVDFeatures.shared)
        degree = batch.get("whole_degree")
        return self._aligned(SVDFeatures.project, batch.x, batch.edge_index, *stored, degree)

    def _weighted(self, encoded: Encoded) -> dict[str, Tensor]:
        return {name: self._weights.get(name, 1.0) * term for name, term in encoded.losses.items()}

    def _step(self, stage: str, batch: Data) -> Tensor:
        if not self._few_shot:
            return super()._step(stage, batch)
        if stage != "train" and "support_index" in batch:
            self._log_draws(stage, batch)
        if stage == "test":
            return torch.zeros(())
        return self._tally(stage, len(batch.x), self._weighted(self._encode(batch, mask=True)))

    def _log_draws(self, stage: str, batch: Data) -> None:
        h = read_out(self._encode(batch).h, batch, "mean" if "ptr" in batch else None)
        shared: dict[str, Any] = {"batch_size": 1, "sync_dist": self.trainer.world_size > 1}
        for name in self._watched:
            score = self.task.scores[name]
            scores = prototypes.score_draws(score, h, batch.y, batch.support_index)
            self.log(f"{stage}/{name}", scores.mean(), prog_bar=True, **shared)
            if stage == "test" and len(scores) > 1:
                self.log(f"test/{name}_std", scores.std(), **shared)
        if stage == "test":
            batch.num_classes = int(batch.y.max()) + 1
            scored = (batch.y >= 0).index_fill(0, batch.support_index[0], False)
            self._tested = [prototypes.first_draw(h, batch)[scored].cpu(), batch.y[scored].cpu()]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        data = getattr(self.trainer, "datamodule", None)
        if not self._few_shot or data is None:
            return
        data.require_unseen(self._sources)
        if stage == "fit":
            require(self.variant not in WITHOUT_ENCODER, f"{self.variant} has nothing to pretrain.")
            self._sources |= data.source_fingerprints()
            require(
                self.metric == "loss" or data.has_labelled_source(),
                "No source has classes to choose the checkpoint by. Give --model.metric loss.",
            )

    def _adapt(self) -> None:
        """Solve the head from the data at hand. Only a fit keeps it, and the alignment too."""
        if self.adapter is None or (self.adapter.alignment is not None and not self._unsolved):
            return
        data, stage = getattr(self.trainer, "datamodule", None), self.trainer.state.fn
        require(data, "AgentGFM takes its examples from a datamodule, and there is none.")
        require(stage == "fit" or not self.task.links, "AgentGFM scores links only after a fit.")
        assert data is not None
        training, rows, labels = self.training, [], []
        with torch.inference_mode(False), torch.no_grad():
            for batch in data._examples_dataloader(every_label=stage == "predict"):
                batch = data.transfer_batch_to_device(batch, self.device, 0)
                if not self.task.links:
                    rows.append(self.task.read_out(self.eval()._encode(batch).h, batch))
                    labels.append(batch.y)
            if rows:
                self.adapter.solve(torch.cat(rows), torch.cat(labels), self.spec)
            if stage == "fit" and self.adapter.alignment is None:
                self.adapter.alignment = {name: batch[name].cpu() for name in SVDFeatures.shared}
        self.train(training)

    def on_fit_start(self) -> None:
        on_first_rank(self, self._adapt)  # on GPUs, the ranks would solve slightly different heads
        self._unsolved = False

    def on_test_start(self) -> None:
        with together():
            self._adapt()

    on_validation_start = on_predict_start = on_test_start

    def get_extra_state(self) -> dict[str, Any]:
        return {"sources": self._sources}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._sources |= state["sources"]


def _sources_by_target(edge_index: Tensor, size: int) -> Pattern:
    source, target = edge_index
    return SparseMatrix.from_entries(target, source, torch.ones_like(source), (size, size)).pattern
