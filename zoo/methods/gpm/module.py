"""GPM as a method: its losses, its precompute steps and its trace."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor
from torch.optim import AdamW
from torch_geometric.data import Data

from callbacks import PatternTrace
from datamodules import (
    CoveringGraphWalks,
    CoveringWalks,
    Eigenpairs,
    GraphWalks,
    ReturnProbabilities,
    Spec,
    Step,
    Walks,
    holds_molecules,
)
from datamodules.chemistry.codes import ELEMENTS
from zoo.core.memory import Need, Size
from zoo.core.method import Method, Output
from zoo.core.options import DROPOUT, LOW_RATES
from zoo.core.presets import QUICK_PATIENCE
from zoo.core.ranks import from_all_ranks
from zoo.layers.memo import Memo
from zoo.methods.gpm.adaptation import Discriminator, SpectralSmoothness
from zoo.methods.gpm.encoders import Widths
from zoo.methods.gpm.network import PatternEncoder
from zoo.methods.gpm.options import GPMOptions, PatternOptions
from zoo.methods.gpm.walks import DrawnWalks, scale_blocks
from zoo.tasks.consistency import consistency, ramp, without_noise
from zoo.tasks.heads import Head
from zoo.tasks.links import LinkHead

_SSREG_EIGENPAIRS = 32
_WALKS: dict[str, tuple[type[Walks], ...]] = {  # for nodes, and for graphs
    "covering": (CoveringWalks, CoveringGraphWalks),
    "independent": (Walks, GraphWalks),
}
_SIZE_POWERS = {"sum": 1.0, "sqrt": 0.5}
_BATCH_SIZES = {"classic": 256, "table": 1024}  # a rare class makes a small batch's gradient noisy


class GPM(Method):
    """Graph pattern machine: a Transformer over an item's random walks, with no message passing."""

    options: GPMOptions
    search_space = LOW_RATES | {
        "hidden_channels": [32, 64, 128],
        "num_layers": [1, 2],
        "dropout": DROPOUT,
        "train_patterns": [8, 16, 32],
        "semantic": ["mean", "transformer"],
    }
    optimizer_class = AdamW
    not_exportable = "it reads walks that a compiled kernel samples, and skips their repeats"
    uses_edge_features = True
    uses_edge_weights = False

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        chosen = self.options
        widths = Widths(
            self.inputs.width,
            spec["num_edge_features"],
            0 if chosen.encoding == "none" else chosen.encoding_size,
            "return_probabilities" if chosen.encoding == "rwse" else "eigenvectors",
            spec["node_categories"],
            spec["edge_categories"],
            recurring=not spec["collection"],
        )
        form = {name: getattr(chosen, name) for name in PatternOptions.declared}
        self.network = PatternEncoder(widths, **form)
        self.head = self.task.head(
            chosen.hidden_channels, chosen.head, chosen.head_layers, chosen.head_dropout
        )
        if chosen.sampling == "independent":
            reason = "its independent walks are drawn by node number"
            self.check_exceptions = {"relabelling_changes_nothing": reason}
        self.discriminator = Discriminator(chosen.hidden_channels) if chosen.dann else None
        if chosen.preset != "classic" and isinstance(self.head, Head):
            self.task.start_at_guess(self.head.linear)
        many_nodes = spec["collection"] and spec["level"] == "node"
        self.default_batch_size = 32 if many_nodes else _BATCH_SIZES.get(chosen.preset, 512)
        self.settled_options["encoding"] = chosen.encoding
        self._adapts = spec["domains"] and bool(chosen.dann or chosen.ssreg or chosen.consistency)
        self._smoothness: list[SpectralSmoothness] = []
        self._source_features: Memo[Tensor] = Memo()
        self._trainable: Tensor | None = None  # [F]: the features that this step's labels can reach

    def precompute_steps(self) -> Sequence[Step]:
        options = self.options
        walks = _WALKS[options.sampling][self.spec["level"] == "graph"]
        sampling = options.scales[-1], options.p, options.q, options.walk_seed
        steps = [*super().precompute_steps(), walks(options.eval_patterns, *sampling)]
        if options.encoding == "rwse":
            steps.append(ReturnProbabilities(options.encoding_size))
        encoded = options.encoding_size if options.encoding == "laplacian" else 0
        if count := max(encoded, _SSREG_EIGENPAIRS if options.ssreg else 0):
            steps.append(Eigenpairs(count, "normalised", split_ties=True))
        return steps

    def estimate_memory(self, size: Size) -> Need:
        options, scales = self.options, self.options.scales
        rows = size.all_graphs if self.spec["level"] == "graph" else size.all_nodes
        stored = rows * options.eval_patterns * scales[-1]
        attends = options.semantic == "transformer" and options.weights[0] > 0
        per_walk = 8 * options.num_layers + 14 * attends * (1 + sum(scales) / len(scales))
        walks = min(size.targets, rows) * options.train_patterns * size.training
        # Under a token, the last block attends from that token alone.
        square = options.num_layers - (options.read_out != "mean")
        attention = 3 * square * options.heads * options.train_patterns
        floats = walks * (options.hidden_channels * per_walk + attention) + 8 * size.edges
        names = "--data.batch_size, --model.train_patterns or --model.hidden_channels"
        names = names if 4 * floats > stored else "--model.eval_patterns"
        return Need(floats, stored, f"Lower {names}.")

    def default_patience(self, size: Size) -> int:
        # As many steps as a method that takes the whole graph waits for.
        usual = super().default_patience(size)
        if self.spec["collection"]:
            return usual
        most = usual if self.options.preset == "classic" else QUICK_PATIENCE
        return max(10, min(usual // size.steps, most))

    def head_names(self) -> set[str]:
        return self.names_under("head.", "discriminator.")

    def forward(self, batch: Data) -> Output:
        batch, rows = self.inputs(batch), batch.target_index
        if isinstance(self.head, LinkHead):  # each end is embedded once
            ends, pairs = rows.unique(return_inverse=True)
            z = self._embed(batch, ends)
            return Output(self.head(z, batch, pairs), z, per_target=True)
        if self.training and self._adapts:
            first, self._trainable = int(batch.ptr[1]), None
            if (rows < first).all():
                self._trainable = self._source_features(lambda x, n: x[:n].any(0), batch.x, first)
        adapting = self.training and (self.options.dann or self.options.ssreg)
        z, losses = self._adapt(batch, rows) if adapting else (self._embed(batch, rows), {})
        if self.training and self.options.consistency:
            losses["consistency"] = self.options.consistency * self._consistency(batch, len(rows))
        if power := _SIZE_POWERS.get(self.task.pooling or ""):
            z = z * batch.ptr.diff()[rows, None].to(z.dtype) ** power
        return Output(self.head.logits(z, batch), z, losses, per_target=True)

    def loss_terms(self, output: Output, batch: Data) -> dict[str, Tensor]:
        task = self.task.loss(output.logits, batch.y, self.options.label_smoothing)
        return {"task": task, **output.losses}

    def _walks(self, batch: Data, rows: Tensor) -> DrawnWalks:
        return self.network.draw(batch, rows, self.options.sampling == "covering")

    def _embed(self, batch: Data, rows: Tensor) -> Tensor:
        return self.network.embed_rows(batch, rows, self.options.sampling == "covering")

    def _consistency(self, batch: Data, count: int) -> Tensor:
        """Draw `count` nodes, which under domain shift are the target's, and embed them twice."""
        first, head = int(batch.ptr[1]) if self.spec["domains"] else 0, cast(Head, self.head)
        nodes = torch.randint(first, len(batch.x), (count,), device=batch.x.device)
        with without_noise(self.network):
            clean = head.logits(self._embed(batch, nodes))
        noisy = head.logits(self._embed(batch, nodes))
        counts = self.spec["class_counts"] if self._adapts else None
        return ramp(self.global_step) * consistency(noisy, clean, counts)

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
        if self.discriminator is not None and not in_target.all():
            losses["dann"] = self.options.dann * self.discriminator(z[~in_target], z[in_target])
        if self.options.ssreg:
            self._smoothness = self._smoothness or [
                self._start_smoothness(batch, *span) for span in pairwise(bounds)
            ]
            parts = ((rows[rows < first], z[~in_target]), (others - first, z[len(rows) :]))
            domains = zip(self._smoothness, parts, strict=True)
            terms = [smoothness(own, h) for smoothness, (own, h) in domains if len(own)]
            losses["ssreg"] = self.options.ssreg * torch.stack(terms).sum()
        return z[: len(rows)], losses

    def on_after_backward(self) -> None:
        # A feature that only the target has gets no gradient from the task. Adam would scale up
        # what adaptation gives it, however small the loss's weight, and scramble the target.
        gradient = self.network.inputs.features.weight.grad
        # The gradient is the ranks' mean by now, so all must treat it alike.
        masking = self._adapts and all(from_all_ranks([self._trainable is not None]))
        if masking and self._trainable is not None and gradient is not None:
            gradient.mul_(self._trainable)

    @torch.no_grad()
    def _start_smoothness(self, batch: Data, first: int, stop: int) -> SpectralSmoothness:
        embeddings = self._embed(batch, torch.arange(first, stop, device=batch.x.device))
        found = int(batch.eigenvalues[batch.batch[first]].count_nonzero())  # fewer in a tiny graph
        vectors = batch.eigenvectors[first:stop, : min(max(found, 2), _SSREG_EIGENPAIRS)]
        return SpectralSmoothness(vectors, embeddings, self.options.ssreg_margin)

    @torch.no_grad()
    def trace(self, kind: type, batch: Data, **options: Any) -> Any:
        if kind is not PatternTrace:
            return None
        rows = batch.target_index[options.get("rows", slice(None))]
        walks = self._walks(batch, rows[:, 0] if rows.dim() == 2 else rows)
        attention = self.network.transformer.attention(self.network.bags(self.inputs(batch), walks))
        nodes = walks.nodes.clone()
        if self.spec["collection"]:
            nodes -= batch.ptr[batch.batch[nodes]]
        scales = nodes.new_empty(nodes.size(1))
        for slots, kept in scale_blocks(len(scales), self.network.scales):
            scales[slots] = kept - 1
            if self.network.truncate:
                nodes[:, slots, kept:] = -1
        molecule = holds_molecules(self.spec) and len(nodes)
        drawn = _molecule(batch, int(batch.batch[walks.nodes[0, 0, 0]])) if molecule else ()
        return PatternTrace(nodes.cpu(), scales.cpu(), attention.cpu(), *drawn)


def _molecule(batch: Data, number: int) -> tuple[list[str], list[tuple[int, int]]]:
    """Return the atoms' symbols and the bonds of one of a batch's molecules."""
    first, stop = batch.ptr[number : number + 2].tolist()
    elements = batch.x[first:stop, : len(ELEMENTS)].argmax(1).tolist()
    source, target = batch.edge_index
    own = batch.edge_index[:, (first <= source) & (source < target) & (target < stop)] - first
    return [ELEMENTS[code] for code in elements], [(u, v) for u, v in own.T.tolist()]
