"""GPM as a method."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar, Literal, cast, get_args

import torch
from torch import Tensor
from torch.optim import AdamW
from torch_geometric.data import Data

from callbacks import PatternTrace
from datamodules import Eigenpairs, GraphWalks, ReturnProbabilities, Spec, Step, Walks
from datamodules.errors import require
from datamodules.precompute.walks import Neighbours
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
from zoo.core.ranks import from_all_ranks
from zoo.layers.memo import Memo
from zoo.methods.gpm.adaptation import Discriminator, SpectralSmoothness, features_in_use
from zoo.methods.gpm.bags import Bag, draw_bag, scale_blocks
from zoo.methods.gpm.encoders import (
    Anonymous,
    AnonymousKind,
    SemanticKind,
    SemanticSummary,
    SemanticTransformer,
)
from zoo.methods.gpm.inputs import Encoding, Inputs
from zoo.methods.gpm.network import Network, ScaleMode
from zoo.methods.gpm.transformer import Layout, PatternTransformer, ReadOut
from zoo.tasks.heads import LinkHead

Mix = Literal["sum", "convex"]
_WALKS_AT_ONCE = 2**15  # bounds the memory of an evaluation, whatever its batch
_SSREG_EIGENPAIRS = 32


class GPM(Method):
    """Graph pattern machine: a Transformer over a bag of random walks, with no message passing.

    Args:
        hidden_channels: The width, d.
        num_layers: The depth of the Transformer over the bag.
        heads: Its attention heads.
        dropout: Its dropout rate.
        layout: `release` is P + Layer(LN(P)); `paper` is FFN(P + Attn(P)).
        read_out: The mean over the bag, or the output at a class token.
        train_patterns: m, the walks drawn from an instance's stored ones for a training step.
        eval_patterns: k, the walks stored per instance. Evaluation uses all.
        scales: The steps that each block of a bag keeps, ascending. Defaults to 2, 4, 6 and 8.
        scale_mode: `truncate` cuts a walk at its scale; `mask` is the authors' partial masking.
        p: A step straight back has weight 1/p.
        q: A step further away has weight 1/q.
        walk_seed: Seeds the stored walks. Runs with the same one share them through the cache.
        semantic: The encoder of the features along a walk, ρ_s.
        semantic_dropout: The rate in the semantic Transformer. Defaults to 0.1.
        anonymous: The encoder of a walk's revisits, ρ_a.
        mix: `sum` is ρ_s + λ ρ_a; `convex` is λ ρ_s + (1 − λ) ρ_a.
        mix_weight: λ.
        encoding: A positional encoding. Defaults to `rwse` for many graphs and `none` for one.
        encoding_size: Its columns. Defaults to 8.
        label_smoothing: Defaults to 0.05 for the classes of nodes and graphs.
        dann: Under `DomainShift`, the weight of the domain-adversarial loss.
        ssreg: Under `DomainShift`, the weight of the spectral smoothness loss, β.
        ssreg_margin: τ, the jump between neighbouring frequencies that is free.
        knn: For data without edges, the k of its kNN graph. Defaults to 10.
    """

    search_space: ClassVar[dict[str, Any]] = LOW_RATES | {
        "hidden_channels": [32, 64, 128],
        "num_layers": [1, 2],
        "dropout": DROPOUT,
        "train_patterns": [8, 16, 32],
        "semantic": ["mean", "transformer"],
    }
    check_exceptions: Mapping[str, str] = {
        "relabelling_changes_nothing": "its random walks are drawn by node number"
    }
    optimizer_class = AdamW
    uses_edge_features = True
    uses_edge_weights = False

    def __init__(
        self,
        spec: Spec,
        *,
        hidden_channels: int = 64,
        num_layers: int = 1,
        heads: int = 4,
        dropout: float = 0.1,
        layout: Layout = "release",
        read_out: ReadOut = "mean",
        train_patterns: int = 16,
        eval_patterns: int = 128,
        scales: list[int] | None = None,
        scale_mode: ScaleMode = "truncate",
        p: float = 1.0,
        q: float = 1.0,
        walk_seed: int = 0,
        semantic: SemanticKind = "transformer",
        semantic_dropout: float | None = None,
        anonymous: AnonymousKind = "gru",
        mix: Mix = "sum",
        mix_weight: float = 0.5,
        encoding: Encoding | None = None,
        encoding_size: int | None = None,
        label_smoothing: float | None = None,
        dann: float = 0.0,
        ssreg: float = 0.0,
        ssreg_margin: float = 0.0,
        knn: int | None = None,
        lr: float = 1e-3,
        weight_decay: float = 0.01,
        **options: Any,
    ) -> None:
        super().__init__(spec, lr=lr, weight_decay=weight_decay, **options)
        d, level = hidden_channels, spec["level"]
        scales = [2, 4, 6, 8] if scales is None else scales
        encoding = encoding or ("rwse" if spec["collection"] else "none")
        for name, value, kind in (
            ("layout", layout, Layout),
            ("read_out", read_out, ReadOut),
            ("scale_mode", scale_mode, ScaleMode),
            ("semantic", semantic, SemanticKind),
            ("anonymous", anonymous, AnonymousKind),
            ("mix", mix, Mix),
            ("encoding", encoding, Encoding),
        ):
            require_choice(name, value, get_args(kind))
        require_at_least(1, hidden_channels=d, num_layers=num_layers, heads=heads)
        require_at_least(1, encoding_size=encoding_size)
        require_at_least(len(scales), train_patterns=train_patterns, eval_patterns=eval_patterns)
        require_at_least(
            0, mix_weight=mix_weight, dann=dann, ssreg=ssreg, ssreg_margin=ssreg_margin
        )
        require_rates(dropout=dropout, semantic_dropout=semantic_dropout or 0)
        require_rates(label_smoothing=label_smoothing or 0)
        ascending = scales and all(a < b for a, b in pairwise([0, *scales]))
        for holds, message in (
            (ascending, f"scales must be positive and ascend, as in [2, 4, 6, 8]; not {scales}."),
            (d % heads == 0, f"hidden_channels ({d}) must be a multiple of heads ({heads})."),
            (mix == "sum" or mix_weight <= 1, "With mix convex, mix_weight must be at most 1."),
            (
                not options.get("pooling"),
                "GPM reads a graph's own walks, so pooling has no effect.",
            ),
            (encoding != "none" or not encoding_size, "encoding_size needs an encoding."),
            (
                semantic == "transformer" or not semantic_dropout,
                "semantic_dropout needs its Transformer.",
            ),
            (spec["classes"] or not label_smoothing, "label_smoothing needs one class per item."),
            (spec["domains"] or not (dann or ssreg), "dann and ssreg need --data DomainShift."),
            (ssreg or not ssreg_margin, "ssreg_margin needs ssreg."),
        ):
            require(holds, message)

        self.default_batch_size = 32 if spec["collection"] and level == "node" else 256
        self.train_patterns, size = train_patterns, encoding_size or 8
        self.dann, self.ssreg, self.ssreg_margin = dann, ssreg, ssreg_margin
        if label_smoothing is None:
            label_smoothing = 0.05 if spec["classes"] and level != "link" else 0.0
        self.label_smoothing = label_smoothing
        self.settled_options = {"encoding": encoding}
        walks = GraphWalks if level == "graph" else Walks
        self._steps = [*knn_steps(spec, knn), walks(eval_patterns, scales[-1], p, q, walk_seed)]
        self._steps += [ReturnProbabilities(size)] if encoding == "rwse" else []
        if count := max(size * (encoding == "laplacian"), _SSREG_EIGENPAIRS * bool(ssreg)):
            self._steps.append(Eigenpairs(count, "normalised", split_ties=True))
        self.network = Network(
            Inputs(spec, d, encoding, size),
            SemanticTransformer(d, 0.1 if semantic_dropout is None else semantic_dropout)
            if semantic == "transformer"
            else SemanticSummary(d, recurrent=semantic == "gru"),
            Anonymous(scales[-1] + 1, d, anonymous),
            PatternTransformer(d, num_layers, heads, dropout, layout, read_out),
            (1.0, mix_weight) if mix == "sum" else (mix_weight, 1 - mix_weight),
            scales,
            scale_mode,
        )
        unused = (("semantic", "semantic_dropout", "encoding", "encoding_size"), ("anonymous",))
        for weight, names in zip(self.network.weights, unused, strict=True):
            self.idle_options |= {} if weight else dict.fromkeys(names, "at this mix_weight")
        self.head = self.task.head(d)
        self.discriminator = Discriminator(d) if dann else None
        self._neighbours: Memo[Neighbours] = Memo()
        self._smoothness: list[SpectralSmoothness] = []
        self._source_features: Memo[Tensor] = Memo()
        self._taught: Tensor | None = None  # [F]: the features that this step's labels can reach

    def precompute_steps(self) -> Sequence[Step]:
        return self._steps

    def estimate_memory(self, size: Size) -> Need:
        chosen, scales = self.hparams, self.network.scales
        rows = size.all_graphs if self.spec["level"] == "graph" else size.all_nodes
        stored = rows * chosen["eval_patterns"] * scales[-1]
        attends = chosen["semantic"] == "transformer" and self.network.weights[0]
        per_walk = 8 * chosen["num_layers"] + 18 * bool(attends) * (1 + sum(scales) / len(scales))
        walks = min(size.targets, rows) * self.train_patterns * size.training
        # Under a class token, the last block attends from that token alone.
        square = chosen["num_layers"] - (chosen["read_out"] == "class_token")
        attention = 3 * square * chosen["heads"] * self.train_patterns
        floats = walks * (chosen["hidden_channels"] * per_walk + attention)
        names = "--data.batch_size, --model.train_patterns or --model.hidden_channels"
        return Need(
            floats, stored, f"Lower {names if 4 * floats > stored else '--model.eval_patterns'}."
        )

    def default_patience(self, size: Size) -> int:
        # As many steps as a method that takes the whole graph waits for.
        usual = super().default_patience(size)
        return usual if self.spec["collection"] else max(10, usual // size.steps)

    def head_names(self) -> set[str]:
        return self.names_under("head.", "discriminator.")

    def forward(self, batch: Data) -> Output:
        rows = batch.target_index
        losses: dict[str, Tensor] = {}
        if isinstance(self.head, LinkHead):  # each end is embedded once
            ends, pairs = rows.unique(return_inverse=True)
            z = self._embed(batch, ends)
            return Output(self.head.logits(z, pairs), z, per_target=True)
        if self.training and (self.dann or self.ssreg):
            z, losses = self._adapt(batch, rows)
        else:
            z = self._embed(batch, rows)
        return Output(self.head.logits(z), z, losses, per_target=True)

    def loss_terms(self, output: Output, batch: Data) -> dict[str, Tensor]:
        return {
            "task": self.task.loss(output.logits, batch.y, self.label_smoothing),
            **output.losses,
        }

    def _bag(self, batch: Data, rows: Tensor) -> Bag:
        neighbours = self._neighbours(Neighbours.of, batch.edge_index, len(batch.x))
        return draw_bag(batch, neighbours, rows, self.train_patterns if self.training else None)

    def _embed(self, batch: Data, rows: Tensor) -> Tensor:
        """Shapes: [R] nodes or graphs -> [R, d]."""
        if not len(rows):
            return batch.x.new_zeros(0, self.hparams["hidden_channels"])
        each = self.train_patterns if self.training else batch.walk_choices.size(1)
        parts = rows.split(max(1, _WALKS_AT_ONCE // each))
        return torch.cat([self.network(batch, self._bag(batch, part)) for part in parts])

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self._smoothness = []  # rebuilt each epoch, so a checkpoint need not hold it

    def _adapt(self, batch: Data, rows: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Embed as many of the target's nodes beside the batch, and add the two losses."""
        _, first, stop = bounds = batch.ptr.tolist()
        others = first + torch.randperm(stop - first, device=rows.device)[: len(rows)]
        nodes = torch.cat([rows, others])
        z, losses = self._embed(batch, nodes), {}
        in_target = nodes >= first  # a split file may train on some of the target
        self._taught = None
        if (rows < first).all():
            self._taught = self._source_features(features_in_use, batch.x, first)
        if self.discriminator is not None and not in_target.all():
            losses["dann"] = self.dann * self.discriminator(z[~in_target], z[in_target])
        if self.ssreg:
            self._smoothness = self._smoothness or [
                self._start_smoothness(batch, *span) for span in pairwise(bounds)
            ]
            parts = ((rows[rows < first], z[~in_target]), (others - first, z[len(rows) :]))
            terms = (
                f(*part) for f, part in zip(self._smoothness, parts, strict=True) if len(part[0])
            )
            losses["ssreg"] = self.ssreg * torch.stack(list(terms)).sum()
        return z[: len(rows)], losses

    def on_after_backward(self) -> None:
        # A feature that only the target has gets no gradient from the task. Adam would scale up
        # what adaptation gives it, however small the loss's weight, and scramble the target.
        gradient = self.network.inputs.features.weight.grad
        # The gradient is the ranks' mean by now, so all must treat it alike.
        masking = bool(self.dann or self.ssreg) and all(from_all_ranks([self._taught is not None]))
        if masking and self._taught is not None and gradient is not None:
            gradient.mul_(self._taught)

    @torch.no_grad()
    def _start_smoothness(self, batch: Data, first: int, stop: int) -> SpectralSmoothness:
        embeddings = self._embed(batch, torch.arange(first, stop, device=batch.x.device))
        found = int(batch.eigenvalues[batch.batch[first]].count_nonzero())  # fewer in a tiny graph
        vectors = batch.eigenvectors[first:stop, : min(max(found, 2), _SSREG_EIGENPAIRS)]
        return SpectralSmoothness(vectors, embeddings, self.ssreg_margin)

    @torch.no_grad()
    def trace(self, kind: type[Trace], batch: Data, **options: Any) -> Trace | None:
        if kind is not PatternTrace:
            return None
        rows = batch.target_index[options.get("rows", slice(None))]
        bag = self._bag(batch, rows[:, 0] if rows.dim() == 2 else rows)
        attention = self.network.transformer.attention(self.network.patterns(batch, bag))
        walks = bag.nodes.clone()
        if self.spec["collection"]:
            walks -= batch.ptr[batch.batch[walks]]
        scales = walks.new_empty(walks.size(1))
        for slots, kept in scale_blocks(len(scales), self.network.scales):
            scales[slots] = kept - 1
            if self.network.truncate:
                walks[:, slots, kept:] = -1
        return cast(Trace, PatternTrace(walks.cpu(), scales.cpu(), attention.cpu()))
