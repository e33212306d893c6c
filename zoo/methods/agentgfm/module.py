"""AgentGFM as a method: pretraining, few-shot scoring, and fitting on labelled data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim import AdamW
from torch_geometric.data import Data

from callbacks import HaltingTrace
from datamodules import AlignedFeatures, Spec, Step, SVDFeatures
from datamodules.cache import fingerprint
from datamodules.errors import require
from datamodules.files.encoders.structure import width_in
from zoo.core import checkpoint_format
from zoo.core.memory import Need, Size
from zoo.core.method import Method, Output
from zoo.core.options import DROPOUT, LOW_RATES
from zoo.core.ranks import on_first_rank, together
from zoo.core.weights import load_weights
from zoo.layers.adjacency import symmetric_adjacency
from zoo.layers.memo import Memo
from zoo.layers.sparse import Pattern
from zoo.methods.agentgfm.adapter import Adapter
from zoo.methods.agentgfm.mixing import MixingEncoder, on_sphere
from zoo.methods.agentgfm.network import Encoded, Encoder, trace_of
from zoo.methods.agentgfm.options import AgentGFMOptions
from zoo.methods.agentgfm.propagation import sources_by_target
from zoo.tasks import prototypes
from zoo.tasks.heads import read_out

_RESTART, _PAGERANK_STEPS = 0.1, 10


class AgentGFM(Method):
    """One encoder for any graph, whose nodes choose what to hear and when to stop.

    On `FewShot` it learns to rebuild masked features of the sources, and is scored by the cosine to
    class prototypes on the target. On labelled data `fit` adds the task's loss. Behind the SVD,
    the head then starts from the prototypes of all training labels. Our `mixing` encoder instead
    learns on `FewShot` to classify the sources from a few examples.
    """

    options: AgentGFMOptions
    search_space = LOW_RATES | {
        "hidden_channels": [32, 64, 128],
        "dropout": DROPOUT,
        "rounds": [1, 2, 3],
        "steps": [2, 3, 5],
        "high_weight": {"low": 0.0, "high": 0.6, "step": 0.1},
    }
    optimizer_class = AdamW  # under Adam's coupled decay the gain network withers
    uses_edge_features = uses_edge_weights = False
    not_exportable = "the data decides which nodes take each step, and how many steps there are"
    pretrains = True

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        chosen, self._few_shot = self.options, "few_shot" in spec
        features = chosen.svd_channels or self.inputs.width
        self.encoder = MixingEncoder(chosen) if chosen.mixes else Encoder(chosen, features)
        width = chosen.hidden_channels if chosen.uses_encoder and not chosen.mixes else features
        self.adapter = None if self._few_shot else Adapter(width, spec["num_outputs"])
        self.link_head = self.task.head(width) if self.task.links else None
        self.extras = None if self._few_shot else self.task.extras(width)
        if chosen.coin_depth:
            checks = "relabelling_changes_nothing", "alone_equals_batched"
            self.check_exceptions = dict.fromkeys(checks, "coins fall by a node's place in a batch")
        if self.adapter is not None and not chosen.svd_channels:
            self.adapter.alignment = {}  # there are no axes to find
            self.task.start_at_guess(self.adapter.linear)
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
        load_weights(model, stored)
        return model

    def precompute_steps(self) -> Sequence[Step]:
        if self.adapter is not None and self.adapter.alignment is not None:
            return super().precompute_steps()
        if self.options.mixes:
            made = width_in(self.spec["encoding"]) == self.spec["num_features"]
            return [*super().precompute_steps(), AlignedFeatures(self.options.svd_channels, made)]
        categories = () if self._few_shot else self.spec["node_categories"]
        return [*super().precompute_steps(), SVDFeatures(self.options.svd_channels, categories)]

    def estimate_memory(self, size: Size) -> Need:
        options, stored = self.options, 4 * size.all_nodes * self.options.svd_channels
        if not options.uses_encoder:
            return Need(0, stored, "Lower --model.svd_channels.")
        if options.mixes:
            floats = size.nodes * options.svd_channels * (14 + 4 * options.steps * size.training)
            return Need(floats + 4 * options.gate_channels * size.edges, stored, "Use GCN.")
        nodes = size.nodes * options.hidden_channels
        if not size.training:
            advice = "Lower --model.hidden_channels, or use GPM or GCN."
            return Need(7 * nodes + 10 * size.edges, stored, advice)
        gates = (options.variant != "no_reception") + (options.channel is None)
        per_edge = 10 + gates * (5 + 2.5 * options.gate_channels)
        step = 12 * (1 + options.learns_halting) * nodes + int(per_edge) * size.edges
        advice = (
            "Lower --model.steps, --model.rounds or --model.hidden_channels; train only a head, "
            "with --init_from agentgfm-base --freeze_encoder true; or use GCN."
        )
        return Need(options.rounds * (options.steps * step + 28 * nodes), stored, advice)

    def default_patience(self, size: Size) -> int:
        # It learns in few steps, and one on such a graph can take a CPU seconds.
        large = size.all_graphs == 1 and size.nodes > 2_000
        return 20 if large else super().default_patience(size)

    def head_names(self) -> set[str]:
        # The alignment stays with the encoder, which has learned to read those axes.
        unused = [] if self.options.uses_encoder else ["encoder."]
        return self.names_under("adapter.linear.", "link_head.", "extras.", *unused)

    def start_head(self) -> None:
        self._unsolved = True

    def forward(self, batch: Data) -> Output:
        encoded = self._encode(batch, mask=self.training)
        h, losses = encoded.h, encoded.losses
        if self.link_head is not None:
            return Output(self.link_head(h, batch), h, losses)
        if self.adapter is not None:
            logits = self.adapter(z := self.task.read_out(h, batch))
            return Output(logits + self.extras(z, batch) if self.extras else logits, h, losses)
        h = read_out(h, batch, "mean" if "ptr" in batch else None)
        logits = prototypes.first_draw(h, batch, self.options.refinements)
        return Output(logits, h, losses, per_target=True)

    @torch.no_grad()
    def trace(self, kind: type, batch: Data, **options: Any) -> Any:
        if kind is not HaltingTrace or not self.options.uses_encoder:
            return None
        encoded = self._encode(batch, record=True)
        return encoded.trace or trace_of(self.options.steps, encoded.rounds)

    def _encode(self, batch: Data, mask: bool = False, record: bool = False) -> Encoded:
        scoring = self.trainer_stage not in (None, "fit")
        if not scoring or mask or record or self.training or torch.is_grad_enabled():
            return self._run(batch, mask, record)
        # The examples, validation and test may all read one graph, which is then encoded once.
        weights = fingerprint(*(weight.double() for weight in self.encoder.parameters()))
        state = weights, int(self.seed), torch.is_autocast_enabled(self.device.type)
        with torch.inference_mode(False), torch.no_grad():
            x = self._features(batch)
            return self._encoded(lambda *_: self._run(batch), x, batch.edge_index, state)

    def _run(self, batch: Data, mask: bool = False, record: bool = False) -> Encoded:
        x, options = self._features(batch), self.options
        require(
            not options.mixes or not ("whole_size" in batch or ("ptr" in batch and self._few_shot)),
            "The mixing encoder reads one whole graph at a time, and no subgraphs or collections.",
        )
        if not options.uses_encoder:
            h = _by_rule(options.variant, F.normalize(x, dim=1) if options.mixes else x, batch)
            return Encoded(on_sphere(h) if options.mixes else h)
        graph = self._graph(sources_by_target, batch.edge_index, len(x))
        if options.mixes:
            with torch.autocast(x.device.type, enabled=False):  # its variances would underflow
                return self.encoder(x, graph, record)
        generator = None if self.training else torch.Generator().manual_seed(int(self.seed))
        masked = None
        if self.training and self._few_shot and self.options.flip_signs:
            x = x * (2 * torch.randint_like(x[0], 2) - 1)
        if mask:
            ratio = self.options.mask_ratio
            count = max(1, round(ratio * len(x))) if ratio else 0
            masked = torch.randperm(len(x), generator=generator)[:count].to(x.device)
        return self.encoder(x, graph, masked, generator, record)

    def _features(self, batch: Data) -> Tensor:
        if not self.options.svd_channels:
            return self.inputs(batch).x
        if self.adapter is None or self.adapter.alignment is None:
            return batch.svd_features.to(self.dtype)
        stored = map(self.adapter.alignment.get, SVDFeatures.shared)
        degree = batch.get("whole_degree")
        return self._aligned(SVDFeatures.project, batch.x, batch.edge_index, *stored, degree)

    def run_step(self, stage: str, batch: Data) -> Tensor:
        if not self._few_shot:
            return super().run_step(stage, batch)
        if stage != "train" and "support_index" in batch:
            self._log_draws(stage, batch)
        if stage == "test":
            return torch.zeros(())
        encoded = self._encode(batch, mask=True)
        if self.options.mixes and "support_index" in batch:
            episodes = batch.y, batch.support_index, self.options.refinements
            encoded.losses["episodes"] = prototypes.soft_error(encoded.h, *episodes)
        return self.record_loss(stage, len(batch.x), encoded.losses)

    def _log_draws(self, stage: str, batch: Data) -> None:
        h = read_out(self._encode(batch).h, batch, "mean" if "ptr" in batch else None)
        shared: dict[str, Any] = {"batch_size": 1, "sync_dist": self.trainer.world_size > 1}
        refinements = self.options.refinements
        for name in self.watched_scores:
            score = self.task.scores[name]
            scores = prototypes.score_draws(score, h, batch.y, batch.support_index, refinements)
            self.log(f"{stage}/{name}", scores.mean(), prog_bar=True, **shared)
            if stage == "test" and len(scores) > 1:
                self.log(f"test/{name}_std", scores.std(), **shared)
        if stage == "test":
            batch.num_classes = int(batch.y.max()) + 1
            scored = (batch.y >= 0).index_fill(0, batch.support_index[0], False)
            logits = prototypes.first_draw(h, batch, refinements)
            self.test_results = [logits[scored].cpu(), batch.y[scored].cpu()]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        data = getattr(self.trainer, "datamodule", None)
        require(
            self._few_shot or stage != "fit" or not self.options.mixes,
            "The mixing encoder, which agentgfm-v2 has, learns only on FewShot. Predict with it as "
            "it is, or fine-tune agentgfm-base.",
        )
        if not self._few_shot or data is None:
            return
        data.require_unseen(self._sources)
        if stage == "fit":
            require(self.options.uses_encoder, f"{self.options.variant} has nothing to pretrain.")
            require(
                bool(data.options.episodes) == self.options.mixes,
                "The mixing encoder needs --data.episodes, such as 8, and the paper's takes none.",
            )
            self._sources |= data.source_fingerprints()
            require(
                self.metric == "loss" or data.has_labelled_source(),
                "No source has classes to choose the checkpoint by. Give --model.metric loss.",
            )

    def _adapt(self) -> None:
        """Solve the head from the data at hand. Only a fit keeps it, and the alignment too."""
        if self.adapter is None or (self.adapter.alignment is not None and not self._unsolved):
            return
        data, stage = self.trainer_data, self.trainer_stage
        require(data, "AgentGFM takes its examples from a datamodule, and there is none.")
        require(stage == "fit" or not self.task.links, "AgentGFM scores links only after a fit.")
        assert data is not None
        training, rows, labels, crowd = self.training, [], [], None
        with torch.inference_mode(False), torch.no_grad():
            for batch in data.examples_dataloader(every_label=stage == "predict"):
                batch = data.transfer_batch_to_device(batch, self.device, 0)
                if not self.task.links:
                    h = self.eval()._encode(batch).h
                    crowd = None if self.spec["collection"] or "whole_size" in batch else h
                    rows.append(self.task.read_out(h, batch))
                    labels.append(batch.y)
            if rows:
                h, refinements = torch.cat(rows), self.options.refinements
                require(crowd is not None or not refinements, "refinements needs one whole graph.")
                crowd = h if crowd is None else crowd
                self.adapter.solve(h, torch.cat(labels), self.spec, crowd, refinements)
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


def _by_rule(variant: str, x: Tensor, batch: Data) -> Tensor:
    if variant == "svd":
        return x
    adjacency, h = symmetric_adjacency(batch.edge_index, None, len(x), x.dtype), x
    if variant == "two_hop":
        return adjacency @ (adjacency @ x)
    for _ in range(_PAGERANK_STEPS):
        h = (1 - _RESTART) * (adjacency @ h) + _RESTART * x
    return h
