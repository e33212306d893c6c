"""GSSC as a method: its precompute steps and its trace."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from torch.optim import Adam, AdamW, Optimizer
from torch_geometric.data import Data

from callbacks import SpectrumTrace
from datamodules import Eigenpairs, RandomFeatures, ReturnProbabilities, Spec, Step
from datamodules.errors import some
from zoo.core.memory import Need, Size
from zoo.core.method import Method, Output
from zoo.core.options import DROPOUT, LOW_RATES, predicts_for_molecules
from zoo.core.presets import QUICK_PATIENCE
from zoo.methods.gssc import pretrained
from zoo.methods.gssc.network import GSSCNetwork
from zoo.methods.gssc.options import GSSCOptions
from zoo.tasks.heads import Head

log = logging.getLogger(__name__)

_FINE_TUNING_PATIENCE = 20
_FINE_TUNING_SPACE = LOW_RATES | {
    "lr": {"low": 1e-4, "high": 2e-3, "log": True},
    "pooling": ["sqrt", "mean", "sum"],
    "head": ["halving", "wide", "linear"],
    "dropout": DROPOUT | {"high": 0.3},
}
_LEAST_STEPS, _LONGEST_WARMUP = 500, 25


class GSSC(Method):
    """Graph state space convolution: message passing beside a global, spectral layer."""

    options: GSSCOptions
    search_space = LOW_RATES | {
        "hidden_channels": [32, 64, 128],
        "num_layers": [1, 2, 4, 6],
        "dropout": DROPOUT,
        "global_dropout": DROPOUT,
    }
    optimizer_class = AdamW
    uses_edge_features = uses_edge_weights = True

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        chosen = self.options
        self.network = GSSCNetwork(self.input_spec, chosen)
        if chosen.pretrained:
            pretrained.load_into(self.network)
            self.search_space = _FINE_TUNING_SPACE
        elif predicts_for_molecules(spec) and _left_out(options, "preset", "pretrained"):
            changed = some(pretrained.differences(self.parse_options(**options)))
            log.info(
                "Starting from scratch with the preset classic, as the pretrained weights have "
                "another %s.",
                changed,
            )
        form = chosen.head, chosen.head_layers, chosen.head_dropout
        self.head = self.task.head(chosen.hidden_channels, *form)
        if chosen.preset != "classic" and isinstance(self.head, Head):
            self.task.start_at_guess(self.head.linear)
        self.settled_options["walk_steps"] = chosen.walk_steps
        if chosen.uses_eigenpairs:
            self.settled_options["laplacian"] = chosen.laplacian
        inexact = chosen.split_ties or chosen.random_features
        if chosen.eigen_channels or (chosen.global_branch and inexact):
            reason = "eigen_channels, split_ties and random_features read an arbitrary basis"
            self.check_exceptions = {"relabelling_changes_nothing": reason}

    def precompute_steps(self) -> Sequence[Step]:
        options, steps = self.options, list(super().precompute_steps())
        if options.uses_eigenpairs:
            steps.append(Eigenpairs(options.eigenpairs, options.laplacian, options.split_ties))
        elif options.global_branch and options.random_features:
            steps.append(RandomFeatures(options.random_features))
        return [*steps, ReturnProbabilities(options.walk_steps)] if options.walk_steps else steps

    def estimate_memory(self, size: Size) -> Need:
        options, depth = self.options, self.options.num_layers
        samples = (options.random_features or 0) * options.global_branch
        d = options.eigenpairs if options.uses_eigenpairs else samples * len(RandomFeatures.times)
        kept = 5 + 4 * options.global_branch + 4 * (options.layout == "gps")
        kept += 2 * (options.local_dropout > 0) + 4 * (options.dropout > 0)
        inputs, depth = (depth, 1) if self.network.recomputes(size.nodes) else (0, depth)
        rows = size.nodes * (3 + inputs + kept * depth if size.training else 5)
        if options.selection and options.global_branch:
            rows += size.nodes * d * (6 * depth if size.training else 4)
        if options.local in ("gatedgcn", "pna"):
            rows += size.edges * 4 * (depth if size.training else 1)
        elif self.spec["num_edge_features"] or self.spec["has_edge_weights"]:
            rows += size.edges * (depth + 1 if size.training else 2)
        floats, stored = options.hidden_channels * rows, 4 * size.all_nodes * d
        if size.training and options.uses_eigenpairs and options.phi == "network":
            per_eigenvalue = 8 * options.phi_channels + 2 * options.hidden_channels
            floats += size.graphs * d * depth * per_eigenvalue
        names = "hidden_channels or --model.num_layers"
        if options.selection or stored > 2 * floats:
            names = "random_features" if options.random_features else "eigenpairs"
        return Need(floats, stored, f"Lower --model.{names}, or use GCN.")

    def default_optimizer(self) -> Callable[..., Optimizer]:
        """Adam under the preset `table`: its L2 penalty mutes the context's useless columns."""
        return Adam if self.options.preset == "table" else super().default_optimizer()

    def default_patience(self, size: Size) -> int:
        if self.options.pretrained:
            return _FINE_TUNING_PATIENCE
        classic = self.options.preset == "classic"
        return super().default_patience(size) if classic else QUICK_PATIENCE

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.options.pretrained:  # or a few validation molecules may choose a half-fitted head
            steps = max(1, self.trainer.num_training_batches)
            self.warmup_epochs = int(min(_LEAST_STEPS // steps, _LONGEST_WARMUP))

    def forward(self, batch: Data) -> Output:
        embeddings = self.network(self.inputs(batch))
        return Output(self.head(embeddings, batch), embeddings)

    def trace(self, kind: type, batch: Data, **options: Any) -> Any:
        return self.network.trace(self.inputs(batch)) if kind is SpectrumTrace else None


def _left_out(options: dict[str, Any], *names: str) -> bool:
    return all(options.get(name) is None for name in names)
