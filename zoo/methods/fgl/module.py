"""FGL as a method: its options, its four stages behind one `fit`, and what it stores."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple, cast, get_args

import torch
from torch import Tensor
from torch_geometric.data import Data

from callbacks import ForestTrace
from datamodules import Spec, Step, privacy
from datamodules.cache import fingerprint
from datamodules.errors import require, some
from zoo.core.memory import Need, Size
from zoo.core.method import Method, Output, Trace
from zoo.core.options import (
    DROPOUT,
    RATES,
    knn_steps,
    require_at_least,
    require_choice,
    require_rates,
)
from zoo.core.ranks import from_all_ranks, on_first_rank
from zoo.layers.memo import Memo
from zoo.layers.precision import precise
from zoo.layers.sparse import Matrix
from zoo.methods.fgl import settings
from zoo.methods.fgl.aggregators import AttentionAggregator, LinearAggregator
from zoo.methods.fgl.guide import Guide, Inputs, Labels
from zoo.methods.fgl.network import FGLNetwork
from zoo.methods.fgl.settings import AggregatorKind, Fuser, PathWeights, StageSettings, Variant
from zoo.methods.fgl.structure import Structure, local_operator, pattern_of
from zoo.methods.fgl.trees import Trees

log = logging.getLogger(__name__)

_WIDE = 100


class _Prepared(NamedTuple):
    inputs: Inputs
    structure: Structure
    local: Matrix
    trees: Trees | None


class FGL(Method):
    """Forest-based graph learning: hear from every node along a few guided spanning trees.

    `fit` first trains a linear classifier, links nodes whose pseudo-labels are close, trains an
    attention α on that graph and draws trees that favour its heavy edges. Those are then frozen,
    and the network learns H″ = (1 − γ) H′ + γ H, where H = (β₁ Â + β₂ α + (1 − β₁ − β₂) I)^K X W
    and H′ is the mean over the trees of what each node hears of H.

    Args:
        homophilous: Whether the pseudo-labels use the edges. By default validation decides.
        variant: One of the paper's ablations or estimator variants.
        hidden_channels: d.
        neighbours: k, the edges that each node gains to its nearest in pseudo-labels.
        trees: N_T.
        tree_smoothing: λ, the share of even scores mixed in for sampling; 0 is the paper's law.
        aggregator: A `diagonal` or `full` W_A, or linear `attention`.
        path_weights: What weighs a message along a tree edge: the `sender`'s α, as in the paper;
            the `receiver`'s; the receiver's `relative` to its largest; or `none`.
        gain: W_A starts as this times I.
        max_gain: A bound on ‖W_A‖₂, without which long paths can overflow. The paper has none.
        adjacency_share: β₁.
        attention_share: β₂.
        hops: K, the power of the local operator.
        local_share: γ.
        dropout: The rate on H″.
        input_dropout: The rate on the features.
        unit_rows: Scale each node's features to length 1. By default, from 100 features on.
        stage_epochs: The epochs of each early stage.
        pseudo_label_lr: The first stage's learning rate.
        pseudo_label_decay: Its weight decay.
        estimator_lr: The attention's learning rate.
        estimator_decay: Its weight decay.
        knn: For data without edges, the k of its kNN graph. Defaults to 10.
    """

    search_space: ClassVar[dict[str, Any]] = RATES | {
        "hidden_channels": [32, 64, 128],
        "dropout": DROPOUT,
        "input_dropout": DROPOUT,
        "neighbours": [5, 10, 15, 25],
        "hops": [1, 2],
        "local_share": {"low": 0.1, "high": 0.9, "step": 0.1},
        "adjacency_share": {"low": 0.0, "high": 0.5, "step": 0.1},
        "attention_share": {"low": 0.0, "high": 0.5, "step": 0.1},
    }
    uses_edge_features = False
    uses_edge_weights = True  # in the pseudo-labels; `fit_stages` says if those take no edges
    prepared_in_fit = "the augmented graph and the spanning trees"

    def __init__(
        self,
        spec: Spec,
        *,
        homophilous: bool | None = None,
        variant: Variant = "full",
        hidden_channels: int = 64,
        neighbours: int = 15,
        trees: int = 8,
        tree_smoothing: float = 0.01,
        aggregator: AggregatorKind = "diagonal",
        path_weights: PathWeights = "sender",
        gain: float = 1.0,
        max_gain: float | None = None,
        adjacency_share: float = 0.3,
        attention_share: float = 0.3,
        hops: int = 2,
        local_share: float = 0.5,
        dropout: float = 0.5,
        input_dropout: float = 0.5,
        unit_rows: bool | None = None,
        stage_epochs: int = 100,
        pseudo_label_lr: float = 0.05,
        pseudo_label_decay: float = 5e-3,
        estimator_lr: float = 0.02,
        estimator_decay: float = 5e-5,
        knn: int | None = None,
        **options: Any,
    ) -> None:
        require(not spec["collection"], "FGL works on one graph. For many graphs, use GSSC or GIN.")
        require(spec["level"] == "node", "FGL's trees need node labels. For links, use GCN or GPM.")
        require(not spec["directed"], "FGL's trees are undirected. Leave out --data.directed.")
        super().__init__(spec, **options)
        require_choice("variant", variant, get_args(Variant))
        require_choice("aggregator", aggregator, get_args(AggregatorKind))
        require_choice("path_weights", path_weights, get_args(PathWeights))
        require_at_least(1, hidden_channels=hidden_channels, trees=trees, stage_epochs=stage_epochs)
        require_at_least(0, neighbours=neighbours, hops=hops, gain=gain)
        require_at_least(0, adjacency_share=adjacency_share, attention_share=attention_share)
        require_at_least(0, pseudo_label_lr=pseudo_label_lr, pseudo_label_decay=pseudo_label_decay)
        require_at_least(0, estimator_lr=estimator_lr, estimator_decay=estimator_decay)
        require_rates(dropout=dropout, input_dropout=input_dropout)
        require(
            max_gain is None or 0 < max_gain >= gain,
            f"max_gain must be above 0 and at least gain, which is {gain}, not {max_gain}.",
        )
        for name, share in {
            "tree_smoothing": tree_smoothing,
            "local_share": local_share,
            "adjacency_share + attention_share": round(adjacency_share + attention_share, 9),
        }.items():
            require(0 <= share <= 1, f"{name} must lie between 0 and 1, not {share}.")

        chosen = {**self.hparams, **settings.OVERRIDES.get(variant, {})}
        if unit_rows is None:  # among few columns, a row's length is too much to lose
            chosen["unit_rows"] = spec["num_features"] >= _WIDE
        self.variant, self._path_weights = variant, chosen["path_weights"]
        self._sampling: tuple[int, float | None] | None = None
        if chosen["local_share"] < 1 and variant not in settings.WITHOUT_NETWORK:
            self._sampling = chosen["trees"], chosen["tree_smoothing"]
            reason = "its random trees are drawn by node number"
            self.check_exceptions = {"relabelling_changes_nothing": reason}
        used = {"network": variant not in settings.WITHOUT_NETWORK, "aggregator": self._sampling}
        self._parts = [part for part, in_use in used.items() if in_use]
        stages = settings.pick(StageSettings, chosen, from_labels=variant in settings.FROM_LABELS)
        self.guide = Guide(spec["num_features"], spec["num_outputs"], spec["target_kind"], stages)
        self.network = FGLNetwork(
            spec["num_features"],
            hidden_channels,
            AttentionAggregator(hidden_channels, gain, max_gain)
            if aggregator == "attention"
            else LinearAggregator(hidden_channels, aggregator == "full", gain, max_gain),
            settings.pick(Fuser, chosen),
        )
        self.head = self.task.head(hidden_channels)
        self.idle_options |= settings.idle_options(chosen)
        self._steps = knn_steps(spec, knn)
        self._fitted: Structure | None = None
        self._prepared: Memo[_Prepared] = Memo()

    def precompute_steps(self) -> Sequence[Step]:
        return self._steps

    def estimate_memory(self, size: Size) -> Need:
        trees = self._sampling[0] if self._sampling else 0
        rows = size.nodes * len(self._parts) * (3 if size.training else 1.5)
        added = size.nodes * min(self.hparams["neighbours"], size.nodes)
        added *= self.variant != "pseudo_labels_only"
        stored = 32 * (size.nodes * trees + size.edges + added)
        way_out = "Lower --model.hidden_channels, --model.trees or --model.neighbours."
        return Need(self.hparams["hidden_channels"] * rows, stored, way_out)

    def head_names(self) -> set[str]:
        # The stages and their trees follow the labels. What a variant leaves out is untrained.
        unused = {"network": "network.", "aggregator": "network.aggregator."}
        untrained = [prefix for part, prefix in unused.items() if part not in self._parts]
        return self.names_under("head.", "guide.", "_extra_state", *untrained)

    def forward(self, batch: Data) -> Output:
        inputs, structure, local, trees = self._prepare(batch)
        if self.variant not in settings.WITHOUT_NETWORK:
            z = self.network(inputs.x, local, trees)
            return Output(self.head(z, batch), z)
        if self.variant == "pseudo_labels_only":
            z = self.guide.labeller(inputs.x, inputs.adjacency)
        else:
            graph = pattern_of(structure.augmented(batch.x).edge_index, len(batch.x))
            z, _ = self.guide.estimator(inputs.x, graph)
        # Nothing is left to learn, but Lightning wants a loss that it can differentiate.
        return Output(z[batch.target_index] + 0 * self.network.weight[0, 0], z)

    def trace(self, kind: type[Trace], batch: Data, **options: Any) -> Trace | None:
        if kind is not ForestTrace or (trees := (prepared := self._prepare(batch)).trees) is None:
            return None
        graph = prepared.structure.augmented(batch.x)
        record = ForestTrace(batch.edge_index, graph.edge_index, graph.scores(), *trees.forest)
        return cast(Trace, record)

    def fit_stages(self, train: Data, val: Data | None = None) -> None:
        """Train the early stages and draw the trees. `Trainer.fit` does it for a new model.

        Args:
            train: The graph, with the training nodes' `target_index` and `y`.
            val: The validation nodes' two. Without them, the training loss chooses the epochs.
        """
        known = (Labels(part.target_index, part.y) for part in (train, val or train))
        inputs = Inputs.of(
            train.x, train.edge_index, train.edge_weight, self.guide.settings.unit_rows
        )
        with torch.no_grad(), self._privately():
            edges = self.guide.fit(inputs, self.task, *known)
        if train.edge_weight is not None and not self.guide.labeller.homophilous:
            log.warning(
                "FGL does not use the edge weights here: only its pseudo-labels can, and they "
                "leave out the edges. --model.homophilous true makes them."
            )
        key = _graph_key(train.x, train.edge_index, train.edge_weight)
        self._keep(self._with_trees(self._attend(key, inputs, edges), len(train.x)))

    def on_fit_start(self) -> None:
        trainer, data = self.trainer, getattr(self.trainer, "datamodule", None)
        if self._fitted is None:
            require(data, "FGL trains its early stages on a datamodule. Or call fit_stages first.")
            assert data is not None
            train, val = next(iter(data.train_dataloader())), None
            train = self._in_own_precision(data.transfer_batch_to_device(train, self.device, 0))
            if trainer.enable_validation:
                parts = from_all_ranks([(b.target_index, b.y) for b in data.val_dataloader()])
                nodes, y = (torch.cat(part).to(self.device) for part in zip(*parts, strict=True))
                val = Data(target_index=nodes, y=y)
            on_first_rank(self, lambda: self.fit_stages(train, val))

    def on_train_batch_end(self, *_: Any) -> None:
        if self.variant in settings.WITHOUT_NETWORK:
            self.trainer.should_stop = True

    def get_extra_state(self) -> dict[str, Any]:
        structure = None if self._fitted is None else dict(vars(self._fitted))
        return {"stages": asdict(self.guide.settings), "parts": self._parts, "structure": structure}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        own = asdict(self.guide.settings)
        changed = [
            "--model.variant" if key == "from_labels" else f"--model.{key} (it was {value})"
            for key, value in state["stages"].items()
            if own[key] != value
        ]
        require(
            not changed, f"The checkpoint's early stages are trained. Leave out: {some(changed)}."
        )
        untrained = [part for part in self._parts if part not in state["parts"]]
        require(
            not untrained,
            f"The checkpoint's {' and '.join(untrained)} took no part in its fit. Leave out "
            "--model.variant and --model.local_share.",
        )
        self._keep(state["structure"] and Structure(**state["structure"]))

    def _keep(self, structure: Structure | None) -> None:
        self._fitted, self._prepared = structure, Memo()

    def _prepare(self, batch: Data) -> _Prepared:
        return self._prepared(self._build, batch.x, batch.edge_index, batch.edge_weight)

    @torch.no_grad()
    def _build(self, x: Tensor, edge_index: Tensor, weight: Tensor | None) -> _Prepared:
        require(
            self._fitted is not None or not self.training,
            "FGL's early stages are untrained: call fit_stages first, or use Trainer.fit.",
        )
        structure, key = self._fitted, _graph_key(x, edge_index, weight)
        with torch.autocast(x.device.type, enabled=False), self._privately():
            inputs = Inputs.of(x, edge_index, weight, self.guide.settings.unit_rows)
            if structure is None or structure.key != key:
                structure = self._attend(key, inputs, self.guide.augment(inputs))
        structure = self._with_trees(structure, len(x))
        if self._fitted is not None and self._fitted.key == key:
            self._fitted = structure  # its trees may have been drawn again
        local = local_operator(structure.augmented(x), len(x), self.network.fuser)
        trees = structure.trees(x, self._path_weights) if self._sampling else None
        return _Prepared(inputs, structure, local, trees)

    def _attend(self, key: str, inputs: Inputs, edges: Tensor) -> Structure:
        _, attention = self.guide.estimator(inputs.x, pattern_of(edges, inputs.x.shape[0]))
        return Structure(key, edges.int().cpu(), precise(attention).cpu())

    def _with_trees(self, structure: Structure, size: int) -> Structure:
        if self._sampling is None:
            return structure
        with self._privately():
            return structure.with_trees(size, *self._sampling, int(self.seed))

    def _privately(self) -> AbstractContextManager[None]:
        """What the stages put in the cache is as private as the data's files."""
        return privacy.like(getattr(self._trainer, "datamodule", None))


def _graph_key(x: Tensor, edge_index: Tensor, weight: Tensor | None) -> str:
    return fingerprint(x.float(), edge_index, weight)
