"""FGL as a method: its four stages behind one `fit`, what it stores, and its trace."""

import logging
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from callbacks import ForestTrace
from datamodules import Spec, UsageError, privacy
from datamodules.cache import fingerprint
from datamodules.errors import require, some
from zoo.core.memory import Need, Size
from zoo.core.method import Method, Output
from zoo.core.options import DROPOUT, RATES
from zoo.core.presets import QUICK_PATIENCE
from zoo.core.ranks import from_all_ranks, on_first_rank
from zoo.layers.memo import Memo
from zoo.layers.precision import precise
from zoo.layers.sparse import Matrix
from zoo.methods.fgl.early_stages import EarlyStages, Inputs, Labels
from zoo.methods.fgl.forest import WeightedForest
from zoo.methods.fgl.network import FGLNetwork
from zoo.methods.fgl.options import FGLOptions
from zoo.methods.fgl.structure import Structure, pattern_of
from zoo.tasks.heads import Head

log = logging.getLogger(__name__)


class _Prepared(NamedTuple):
    inputs: Inputs
    structure: Structure
    local: Matrix
    trees: WeightedForest | None
    sharpened: Tensor  # [N, C]: softmax(2 · the pseudo-labels' logits)


class FGL(Method):
    """Forest-based graph learning: hear from every node along a few guided spanning trees.

    `fit` first trains a linear classifier, links nodes whose pseudo-labels are close, trains an
    attention α on that graph and draws trees that favour its heavy edges. Those are then frozen,
    and the network learns H″ = (1 − γ) H′ + γ H, where H = (β₁ Â + β₂ α + (1 − β₁ − β₂) I)^K X W
    and H′ is the mean over the trees of what each node hears of H. Links give no node a label, so
    there the trees are uniform and α is even, which is ours.
    """

    options: FGLOptions
    search_space = RATES | {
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
    uses_edge_weights = True  # in the context and the pseudo-labels; `fit_stages` says if not
    not_exportable = "it draws spanning trees for each graph, by a compiled kernel"
    prepared_in_fit = "the augmented graph and the spanning trees"

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        chosen = self.options
        self.guide = EarlyStages(self.input_spec, chosen)
        self.network = FGLNetwork(self.input_spec, chosen)
        self.head = self.task.head(chosen.hidden_channels)
        if chosen.input_layer and not self.task.links:
            self.task.start_at_guess(cast(Head, self.head).linear)
        if chosen.sampling:
            reason = "its random trees are drawn by node number"
            self.check_exceptions = {"relabelling_changes_nothing": reason}
        self._trained = ["network"] * chosen.uses_network + ["aggregator"] * bool(chosen.sampling)
        self._fitted: Structure | None = None
        self._latest: Structure | None = None
        self._prepared: Memo[_Prepared] = Memo()

    def estimate_memory(self, size: Size) -> Need:
        options, trees = self.options, self.options.trees if self.options.sampling else 0
        parts = len(self._trained) + (options.input_layer and options.uses_network)
        rows = size.nodes * parts * (5.5 if size.training else 1.5)
        added = min(options.neighbours, size.nodes) * (options.variant != "pseudo_labels_only")
        stored = 32 * (size.nodes * (trees + added) + size.edges)
        advice = "Lower --model.hidden_channels, --model.trees or --model.neighbours."
        return Need(
            options.hidden_channels * rows + 4 * (size.edges + size.nodes * added), stored, advice
        )

    def default_patience(self, size: Size) -> int:
        quick = self.options.preset == "table"
        return QUICK_PATIENCE if quick else super().default_patience(size)

    def head_names(self) -> set[str]:
        # The stages and their trees follow the labels. What a variant leaves out is untrained.
        unused = {"network": "network.", "aggregator": "network.aggregator."}
        untrained = [prefix for part, prefix in unused.items() if part not in self._trained]
        return self.names_under("head.", "guide.", "_extra_state", *untrained)

    def forward(self, batch: Data) -> Output:
        inputs, structure, local, trees, sharpened = self._prepare(batch)
        losses = {}
        if self.options.uses_network:
            z = self.network(inputs.x, local, trees)
            if self.training and (weight := self.options.distillation):
                logits = precise(cast(Head, self.head).logits(z))
                losses["distillation"] = weight * F.cross_entropy(logits, sharpened)
            return Output(self.head(z, batch), z, losses)
        if self.options.variant == "pseudo_labels_only":
            z = self.guide.labeller(inputs.x, inputs.adjacency)
        else:
            graph = pattern_of(structure.edges(batch.x.device), len(batch.x))
            z, _ = self.guide.estimator(inputs.x, graph)
        # Nothing is left to learn, but Lightning wants a loss that it can differentiate.
        return Output(z[batch.target_index] + 0 * self.network.weight[0, 0], z)

    def trace(self, kind: type, batch: Data, **options: Any) -> Any:
        if kind is not ForestTrace or (trees := (prepared := self._prepare(batch)).trees) is None:
            return None
        edges, scores = prepared.structure.edges(batch.x.device), prepared.structure.scores()
        return ForestTrace(batch.edge_index, edges, scores.to(batch.x), *trees.forest)

    def fit_stages(self, train: Data, val: Data | None = None) -> None:
        """Train the early stages and draw the trees. `Trainer.fit` does it for a new model.

        Args:
            train: The graph, with the training nodes' `target_index` and `y`.
            val: The validation nodes' two. Without them, the training loss chooses the epochs.
        """
        known = (Labels(self.task, part.target_index, part.y) for part in (train, val or train))
        if self.inputs.needs_fit:
            self.inputs.fit(train)
        x = self.inputs(train).x
        inputs = Inputs.of(x, train.edge_index, train.edge_weight, self.options.unit_rows)
        key = fingerprint(train.x.float(), train.edge_index, train.edge_weight)
        scaled = key if x is train.x else fingerprint(key, x.float())
        # What the stages put in the cache is as private as the data's files.
        with torch.no_grad(), privacy.like(self.trainer_data):
            structure = self._attend(key, inputs, self.guide.fit(scaled, inputs, *known))
            self._keep(structure.with_trees(len(train.x), self.options.sampling, int(self.seed)))
        if train.edge_weight is not None and not (
            self.inputs.context or self.guide.labeller.homophilous
        ):
            log.warning(
                "FGL does not use the edge weights here: only its pseudo-labels can, and they "
                "leave out the edges. --model.homophilous true makes them."
            )

    def on_fit_start(self) -> None:
        if self._fitted is None and not self.task.links:
            data: Any = getattr(self.trainer, "datamodule", None)
            require(data, "FGL trains its early stages on a datamodule. Or call fit_stages first.")
            train, val = next(iter(data.train_dataloader())), None
            train = self.cast_batch(data.transfer_batch_to_device(train, self.device, 0))
            # Under a split by time, the validation nodes are not in the training graph.
            if self.trainer.enable_validation and "timed" not in self.spec["encoding"]:
                parts = from_all_ranks([(b.target_index, b.y) for b in data.val_dataloader()])
                nodes, y = (torch.cat(part).to(self.device) for part in zip(*parts, strict=True))
                val = Data(target_index=nodes, y=y)
            on_first_rank(self, lambda: self.fit_stages(train, val))

    def on_train_batch_end(self, outputs: Any, batch: Data, batch_idx: int) -> None:
        super().on_train_batch_end(outputs, batch, batch_idx)
        if not self.options.uses_network:
            self.trainer.should_stop = True

    def get_extra_state(self) -> dict[str, Any]:
        structure = None if self._fitted is None else dict(vars(self._fitted))
        stages = self.options.of_the_stages()
        return {"stages": stages, "parts": self._trained, "structure": structure}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        own = self.options.of_the_stages()
        changed = [
            "--model.variant" if key == "from_labels" else f"--model.{key} (it was {value})"
            for key, value in state["stages"].items()
            if own[key] != value
        ]
        require(
            not changed, f"The checkpoint's early stages are trained. Leave out: {some(changed)}."
        )
        untrained = [part for part in self._trained if part not in state["parts"]]
        require(
            not untrained,
            f"The checkpoint's {' and '.join(untrained)} took no part in its fit. Leave out "
            "--model.variant and --model.local_share.",
        )
        self._keep(state["structure"] and Structure(**state["structure"]))

    def _keep(self, structure: Structure | None) -> None:
        self._fitted, self._latest, self._prepared = structure, None, Memo()

    def _prepare(self, batch: Data) -> _Prepared:
        graph = batch.x, self.inputs(batch).x, batch.edge_index, batch.edge_weight
        return self._prepared(self._build, *graph, "perturbed" in batch)

    @torch.no_grad()
    def _build(
        self, given: Tensor, x: Tensor, edge_index: Tensor, weight: Tensor | None, perturbed: bool
    ) -> _Prepared:
        if self._fitted is None and self.training and not self.task.links:
            raise UsageError("FGL's stages are untrained: call fit_stages, or use Trainer.fit.")
        structure, key = self._fitted, fingerprint(given.float(), edge_index, weight)
        with torch.autocast(x.device.type, enabled=False), privacy.like(self.trainer_data):
            inputs = Inputs.of(x, edge_index, weight, self.options.unit_rows)
            if perturbed and self._latest is not None:  # new trees would drown a small change
                structure = self._latest
            elif self.task.links:
                structure = Structure.unguided(edge_index, len(x))
            elif structure is None or structure.key != key:
                structure = self._attend(key, inputs, self.guide.augment(inputs))
            structure = structure.with_trees(len(x), self.options.sampling, int(self.seed))
        self._latest = structure
        if self._fitted is not None and self._fitted.key == structure.key:
            self._fitted = structure  # its trees may have been drawn again
        edges, alpha = structure.edges(x.device), structure.attention.to(x)
        local = self.network.local_operator(edges, alpha, len(x))
        weights = "even" if self.options.variant == "unguided" else self.options.path_weights
        trees = structure.trees(x, weights) if self.options.sampling else None
        guesses = precise(self.guide.labeller(inputs.x, inputs.adjacency))
        return _Prepared(inputs, structure, local, trees, (2 * guesses).softmax(1))

    def _attend(self, key: str, inputs: Inputs, edges: Tensor) -> Structure:
        _, attention = self.guide.estimator(inputs.x, pattern_of(edges, inputs.x.shape[0]))
        return Structure(key, edges.int().cpu(), precise(attention).cpu())
