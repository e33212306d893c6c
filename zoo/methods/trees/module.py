"""Trees as a method: its tables, an epoch of boosting, what it stores, and its trace."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import StochasticWeightAveraging, WeightAveraging
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor
from torch_geometric.data import Data

from callbacks import ImportanceTrace
from datamodules import Spec, Step, UsageError
from datamodules.errors import require, some
from datamodules.progress import progress
from datamodules.serving.loaders import Batches
from zoo.core.memory import Need, Size
from zoo.core.method import Method
from zoo.core.optimisation import idle_optimizer
from zoo.core.options import molecular_steps
from zoo.core.output import Output
from zoo.layers.memo import Memo
from zoo.methods.trees import bagging
from zoo.methods.trees.boosting import Loss, Table
from zoo.methods.trees.columns import GraphColumns, NodeColumns
from zoo.methods.trees.events import EventPairs, event_names
from zoo.methods.trees.forest import Forest, constant_tree, lightgbm
from zoo.methods.trees.options import TreesOptions
from zoo.methods.trees.pairs import MAX_LINKS, Pairs, hidden_in_folds, pair_names
from zoo.tasks.events import one_score
from zoo.tasks.history import Histories
from zoo.tasks.links import best_among, best_new_links
from zoo.tasks.ranking import Scorer

EMBEDDING_WIDTH = 32
CANDIDATES = 20
"""How many partners of a node each quick score puts forward, beyond the number asked for."""
_ALL_PAIRS = 300  # nodes
_DRAWS = 4  # epochs of a table of events, each with other rows hidden
_NODES_AT_ONCE = 2**17
_GRAPH = ("x", "edge_index", "edge_attr", "edge_weight", "context", "batch", "ptr")
_BESIDE = ("graph_attr", "descriptors", "fingerprints")
_SHAPING = ("ensemble", "context", "components", "descriptors", "fingerprints")
_LEAST_TRAINING = 10.0  # rounds × lr, on molecules
_LEAST_FOREST = 200  # rounds
_FOREST_SPACE = {
    "min_data_in_leaf": [1, 2, 5, 20],
    "feature_fraction": {"low": 0.01, "high": 0.5, "log": True},
}


class Trees(Method):
    """Gradient-boosted trees, by LightGBM, on features and statistics of the graph around them.

    Each node, pair or graph becomes a row of a table. An epoch adds `rounds_per_epoch` rounds of
    trees, each a Newton step on the task's loss: f ← f + lr · tree(−gradient / curvature). With
    `ensemble="forest"` they are a random forest's, and f is their mean.

    Attributes:
        column_names: The names of the table's columns.
        forest: The trees so far.
    """

    options: TreesOptions
    rounds: Tensor
    search_space: Mapping[str, Any] = {
        "lr": {"low": 0.02, "high": 0.2, "log": True},
        "num_leaves": [4, 8, 16, 32, 64, 128],
        "min_data_in_leaf": [2, 5, 20, 50, 100],
        "feature_fraction": {"low": 0.1, "high": 1.0, "step": 0.1},
        "bagging_fraction": {"low": 0.5, "high": 1.0, "step": 0.1},
        "lambda_l2": {"low": 0.01, "high": 100.0, "log": True},
        "thresholds": ["best", "random", "both"],
    }
    uses_edge_features = True
    uses_edge_weights = True
    not_exportable = "it is no network. lightgbm.Booster opens run.model.forest.text"
    reads_extras = True
    prepared_in_fit = "the table that the trees learn from"

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        lightgbm()  # refuses before any work, if it cannot be loaded
        if not (boosted := self.options.ensemble == "boosted"):
            self.search_space = _FOREST_SPACE
        self._steps = molecular_steps(
            descriptors=self.options.descriptors, fingerprints=self.options.fingerprints
        )
        if self._steps:  # or a small assay's few validation molecules may choose the first trees
            rounds = _LEAST_TRAINING / self.lr if boosted else _LEAST_FOREST
            self.warmup_epochs = round(rounds / self.options.rounds_per_epoch)
        self._describe(spec)
        outputs = 1 if len(spec["classes"]) == 2 else spec["num_outputs"]
        self.forest = Forest(len(self.column_names), outputs, (constant_tree(0.0),) * outputs)
        self.register_buffer("rounds", torch.tensor(0))  # by which callbacks see the model change
        if spec["collection"]:
            self.default_batch_size = max(1, min(512, _NODES_AT_ONCE // spec["largest_graph"]))
        if self.options.context == "none" and spec["level"] == "node":
            self.uses_edges = bool(spec["num_edge_features"])
        self._pairs: Memo[Pairs] = Memo()
        self._shortlists: dict[int, Table] = {}
        self._best: tuple[list[float], int] | None = None

    def _describe(self, spec: Spec) -> None:
        self._nodes = NodeColumns(spec, self.options)
        of_graphs = spec["level"] == "graph"
        self._graphs = GraphColumns(spec, self._nodes, self.options) if of_graphs else None
        names = pair_names(self._nodes) if self.task.links else (self._graphs or self._nodes).names
        self._histories = Histories(spec) if self.task.ranks or self.task.values else None
        if self._histories is not None:
            names = event_names(self._histories.form, self._nodes)
        self.column_names: list[str] = names

    def precompute_steps(self) -> Sequence[Step]:
        return [self._nodes.context] if self._nodes.context and self._nodes.cached else self._steps

    def estimate_memory(self, size: Size) -> Need:
        rows = min(size.targets, MAX_LINKS) if self.task.links else size.targets
        rows *= size.steps if self.spec["collection"] and size.training else 1
        context = self._nodes.context.width if self._nodes.context else 0
        stored = 4 * (rows * self.forest.width + size.nodes * context)
        return Need(0, stored, "Set --model.context to structure or none.")

    def default_patience(self, size: Size) -> int:
        return max(3, math.ceil(200 / self.options.rounds_per_epoch))

    def head_names(self) -> set[str]:
        return set(self.state_dict())

    # From batches to tables

    def cast_batch(self, batch: Data) -> Data:
        return batch  # the columns are float32 in any precision

    def condense(self, batches: Batches, training: bool) -> Data:
        """Return one batch for a whole part of the split, with the `table` of its rows."""
        if self.trainer_stage == "fit" and batches.origin and not self._nodes.basis.any():
            self._nodes.fit(batches.origin[0].training_graph)
        if training and self._histories is not None:
            batch, rows = self._of_several_epochs(batches)
        elif self.spec["collection"]:
            parts = [(self._rows(b), b.y, b.row_index) for b in batches]
            rows, y, index = map(torch.cat, zip(*parts, strict=True))
            batch = Data(rows[:, :0], y=y, row_index=index, target_index=torch.arange(len(y)))
            batch.ptr = torch.arange(len(y) + 1)
        else:
            batch, *others = batches
            for name in ("target_index", "y") if others else ():  # links may come in several
                batch[name] = torch.cat([each[name] for each in (batch, *others)])
            if training and self.task.links:
                graph, pairs = _on_cpu(batch), batch.target_index.cpu()
                kept, rows = hidden_in_folds(graph, pairs, self._nodes, int(self.seed))
                batch.target_index, batch.y = pairs[kept], batch.y[kept]
            else:
                rows = self._rows(batch)
        batch.table = Table(rows.numpy(), batch.target_index.cpu())
        return batch

    def _of_several_epochs(self, batches: Batches) -> tuple[Data, Tensor]:
        """Describe training rows as held-out ones will be: by a history that lacks them."""
        parts: list[tuple[Tensor, Tensor, Tensor]] = []
        while (
            len(parts) < _DRAWS * (1 + 3 * self.task.values)
            and sum(len(y) for _, y, _ in parts) < 4 * MAX_LINKS
        ):
            batch, *others = batches
            pairs, y = (
                torch.cat([b[n].cpu() for b in (batch, *others)]) for n in ("target_index", "y")
            )
            describe = self._event_pairs(batch)
            pairs, y = describe.to_learn_from(pairs, y)
            parts.append((pairs, y, describe(pairs)))
        batch.target_index, batch.y, rows = map(torch.cat, zip(*parts, strict=True))
        return batch, rows

    def _rows(self, batch: Data) -> Tensor:
        targets = batch.target_index.cpu()
        if not len(targets):
            return torch.empty(0, self.forest.width, dtype=torch.float32)
        if self.task.links:
            return self._describer(batch)(targets)
        return (self._graphs or self._nodes)(_on_cpu(batch), targets)

    def _event_pairs(self, batch: Data) -> EventPairs:
        assert self._histories is not None
        return EventPairs(self._histories(batch), batch, self._nodes)

    def _describer(self, batch: Data) -> Pairs | EventPairs:
        return self._pairs_of(batch) if self._histories is None else self._event_pairs(batch)

    def _pairs_of(self, batch: Data) -> Pairs:
        def build(*_: object) -> Pairs:
            return Pairs(_on_cpu(batch), self._nodes, int(self.seed))

        return self._pairs(build, *map(batch.get, _GRAPH), self._nodes.basis, int(self.seed))

    def _table(self, batch: Data) -> Table:
        table, targets = batch.get("table"), batch.target_index.cpu()
        if table is not None and table.targets.equal(targets):
            return table
        return Table(self._rows(batch).numpy(), targets)

    # Predicting

    @torch.autocast("cpu", enabled=False)
    def forward(self, batch: Data) -> Output:
        table = self._table(batch)
        scores, z = self._logits(table.scores(self.forest)), torch.empty(len(table.rows), 0)
        if len(self.spec["classes"]) == 2:
            scores = torch.nn.functional.pad(scores, (1, 0))
        if table is not batch.get("table"):  # a validation has no use for embeddings
            if self.task.links:
                z = self._describer(batch).embeddings()[batch.target_index.cpu().unique()]
            else:
                z = torch.from_numpy(self.forest.embed(table.rows, EMBEDDING_WIDTH))
        return Output(scores.to(batch.x.device), z.to(batch.x.device), per_target=True)

    def _logits(self, sums: np.ndarray) -> Tensor:
        if self.options.ensemble == "forest":
            exclusive = len(self.spec["classes"]) > 2
            kind = "squared" if self.task.kind == "regression" else "sigmoid"
            sums = bagging.logits(sums / self.forest.rounds, "softmax" if exclusive else kind)
        return torch.from_numpy(sums)

    def score_links(self, source: Tensor, target: Tensor) -> Tensor:
        raise UsageError("Trees scores a pair from the graph around it. Use score_pairs.")

    def score_pairs(self, graph: Data, embeddings: Tensor, pairs: Tensor) -> Tensor:
        describe, scores = self._describer(graph), []
        with progress("Scoring pairs", len(pairs)) as advance:
            for part in pairs.cpu().split(2**15):
                scores.append(self._logits(self.forest.predict(describe(part).numpy())))
                advance(len(part))
        logits = torch.cat(scores)
        if not self.task.values:
            return logits[:, 0]
        return torch.nn.functional.pad(logits, (1, 0)) if len(self.spec["classes"]) == 2 else logits

    def node_embeddings(self, batch: Data) -> Tensor:
        return self._describer(batch).embeddings()

    def target_scorer(self, graph: Data, embeddings: Tensor) -> Scorer:
        """The trees rank a shortlist of each source's candidates, above all the others."""
        describe, targets = self._event_pairs(graph), graph.link_candidate.cpu().nonzero()[:, 0]
        fitting = self.trainer_stage == "fit"

        def score(sources: Tensor) -> Tensor:
            quick, columns = describe.shortlist(sources)
            pairs = torch.stack([sources[:, None].expand_as(columns), targets[columns]], 2).flatten(
                0, 1
            )
            # A fit validates the same pairs in each epoch, so only its new trees are run on them.
            table = self._shortlists.get(first := int(sources[0])) if fitting else None
            if table is None or not table.targets.equal(pairs):
                table = Table(describe(pairs).numpy(), pairs)
                if fitting and len(self._shortlists) * len(pairs) < 20 * MAX_LINKS:
                    self._shortlists[first] = table
            own = one_score(self._logits(table.scores(self.forest))).view_as(columns).float()
            below = own.amin(1, keepdim=True) - 1 + quick - quick.amax(1, keepdim=True)
            return below.scatter(1, columns, own)

        return score

    def on_fit_end(self) -> None:
        self._shortlists.clear()

    def best_links(
        self, graph: Data, embeddings: Tensor, known: Tensor, top: int, sides: Tensor | None
    ) -> Tensor:
        """On over 300 nodes, the trees rank only the partners that quicker scores put forward."""
        size = len(graph.x)
        count = size if size <= _ALL_PAIRS else top + CANDIDATES

        def search(quick: Callable[[Tensor], Tensor]) -> Tensor:
            return best_new_links(quick, (size,), known.cpu(), count, sides)

        found = torch.cat([*map(search, self._pairs_of(graph).quick_scores())])
        return best_among(found, size, partial(self.score_pairs, graph, embeddings), top)

    def trace(self, kind: type, batch: Data, **options: Any) -> Any:
        if kind is not ImportanceTrace:
            return None
        selected = self._best and self.trainer_stage == "fit"
        forest = self.forest.between(0, self._best[1] if self._best and selected else None)
        return ImportanceTrace(self.column_names, torch.from_numpy(forest.importance()))

    # Training

    def check_trainer(self, trainer: Trainer) -> None:
        averaging = StochasticWeightAveraging | WeightAveraging
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        require(
            not isinstance(trainer.strategy, DDPStrategy),
            "Trees trains in one process, which uses all of torch's threads. Set --trainer.devices "
            "1, and leave out --trainer.strategy.",
        )
        for name, given in {
            "--trainer.gradient_clip_val": trainer.gradient_clip_val,
            "--trainer.accumulate_grad_batches": trainer.accumulate_grad_batches > 1,
            "Weight averaging": any(isinstance(one, averaging) for one in callbacks),
        }.items():
            require(not given, f"{name} needs weights, and Trees has none. Leave it out.")

    def use_optimizer(self, optimizer: Any = None, lr_scheduler: Any = None) -> None:
        require(
            optimizer is None and lr_scheduler is None,
            "Trees takes no --optimizer or --lr_scheduler. --model.lr shrinks each tree.",
        )

    def configure_optimizers(self) -> Any:
        self._anchor, optimizer = idle_optimizer(self.device, self.lr)
        return optimizer

    def run_step(self, stage: str, batch: Data) -> Tensor:
        if stage != "train":
            return super().run_step(stage, batch)
        require("table" in batch, "Trees learns from a datamodule of the zoo, or from its loaders.")
        loss = Loss.of(self.task, batch.y, self.options.regression_loss == "mae")
        table, options = self._table(batch), replace(self.options, lr=self.lr)
        grow = table.boost if options.ensemble == "boosted" else partial(bagging.bag, table.rows)
        self.forest = grow(self.forest, loss, options, int(self.seed), self.global_step)
        self.rounds.fill_(self.forest.rounds)
        return super().run_step(stage, batch) + 0 * self._anchor

    def on_validation_end(self) -> None:
        """Note the best round so far, since the later trees should not count as important."""
        if self.trainer_stage == "fit" and not self.trainer.sanity_checking:
            logged, sign = self.trainer.callback_metrics, 1 if self.mode == "max" else -1
            score = float(torch.as_tensor(logged.get(self.monitor, 0.0)).nan_to_num())
            warm = self.current_epoch >= self.warmup_epochs
            rank = [float(warm), sign * score, -float(logged.get("val/loss", 0))]
            if self._best is None or rank > self._best[0]:
                self._best = rank, self.forest.rounds

    # What is stored

    def get_extra_state(self) -> dict[str, Any]:
        shaping = {name: getattr(self.options, name) for name in _SHAPING}
        return {
            "trees": self.forest.text,
            "basis": self._nodes.basis,
            "best": self._best,
            "options": shaping,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        own = self.get_extra_state()["options"]
        changed = [f"--model.{k} (it was {v})" for k, v in state["options"].items() if own[k] != v]
        require(not changed, f"The trees were grown in another way. Leave out: {some(changed)}.")
        self._describe(self.spec)  # which may be the checkpoint's by now
        empty = Forest(len(self.column_names), self.forest.outputs)
        self.forest, self._best = empty.with_text(state["trees"]), state["best"]
        self._nodes.basis = state["basis"].cpu()


def _on_cpu(batch: Data) -> Data:
    given = {name: batch[name].cpu() for name in (*_GRAPH, *_BESIDE) if name in batch}
    return Data(**{name: v.float() if v.is_floating_point() else v for name, v in given.items()})
