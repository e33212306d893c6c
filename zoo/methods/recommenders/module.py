"""Popularity, EASE and LightGCN as methods."""

import logging
import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules import Spec, UsageError
from datamodules.errors import require
from zoo.core import ranking
from zoo.core.memory import Need, Size
from zoo.core.method import Method
from zoo.core.optimisation import idle_optimizer
from zoo.core.output import Output
from zoo.core.ranks import on_first_rank
from zoo.layers.memo import Memo
from zoo.layers.precision import precise
from zoo.layers.sparse import Matrix, square_matrix
from zoo.methods.recommenders.ease import Solution
from zoo.methods.recommenders.options import (
    EASEOptions,
    LightGCNOptions,
    PopularityOptions,
    require_few_items,
)
from zoo.tasks.events import one_score
from zoo.tasks.history import ages, in_blocks, links_of
from zoo.tasks.ranking import RANKING_SCORES, Scorer

log = logging.getLogger(__name__)

_RIDGE, _RIDGE_STEPS = 100.0, 10
_STEPS, _SMALLEST_BATCH = 8, 64  # of LightGCN's epoch


class _Recommender(Method):
    """A method that reads only who has linked to what."""

    uses_edge_features = uses_edge_weights = False
    hides_links = False
    not_exportable = "it reads a table of edges, and no graph of features"

    def forward(self, batch: Data) -> Output:
        z = self.node_embeddings(batch)
        logits = self._pairs(batch, z, batch.target_index)
        return Output(logits if self.task.values else F.pad(logits[:, None], (1, 0)), z)

    @abstractmethod
    def _pairs(self, graph: Data, z: Tensor, pairs: Tensor) -> Tensor:
        """Return what `score_pairs` does, on the device of the pairs."""

    @torch.no_grad()
    def score_pairs(self, graph: Data, embeddings: Tensor, pairs: Tensor) -> Tensor:
        return self._pairs(graph, embeddings.cpu(), pairs.cpu()).double()

    def score_links(self, source: Tensor, target: Tensor) -> Tensor:
        raise UsageError(f"{type(self).__name__} has no head for embeddings. Use score_pairs.")

    def head_names(self) -> set[str]:
        return set(self.state_dict())


class _Solved(_Recommender):
    """Its scores follow from the links that it is served, so a fit is one idle step."""

    search_space: Mapping[str, Any] = {}

    def node_embeddings(self, batch: Data) -> Tensor:
        """Return [N, 1]: log(1 + the links that each node has received)."""
        return links_of(batch)[1].bincount(minlength=len(batch.x)).float().log1p()[:, None]

    def use_optimizer(self, optimizer: Any = None, lr_scheduler: Any = None) -> None:
        problem = (
            f"{type(self).__name__} has no weights, and takes no --optimizer or --lr_scheduler."
        )
        require(optimizer is None and lr_scheduler is None, problem)

    def configure_optimizers(self) -> Any:
        self._anchor, optimizer = idle_optimizer(self.device, self.lr)
        return optimizer

    def run_step(self, stage: str, batch: Data) -> Tensor:
        if stage != "train":
            return super().run_step(stage, batch)
        return self.record_loss(stage, len(batch.y), {"task": 0 * self._anchor})

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        self.trainer.should_stop = True


class Popularity(_Solved):
    """The same list for everyone: s(u, v) = log(1 + the links that v has received).

    A link's value is predicted as the mean of those that its target has received, or else of all.
    """

    options: PopularityOptions

    def _pairs(self, graph: Data, z: Tensor, pairs: Tensor) -> Tensor:
        if not self.task.values:
            return z[pairs[:, 1], 0]
        ends, values = links_of(graph).to(pairs.device), graph.link_value.to(pairs.device).float()
        ordered = self.spec["directed"] or self.spec["encoding"]["events"]["two_kinds"]
        nodes, values = (ends[1], values) if ordered else (ends.flatten(), values.repeat(2, 1))
        sums, counts = (
            values.new_zeros(len(z), values.size(1)).index_add_(0, nodes, each)
            for each in (values.nan_to_num(), 1.0 * ~values.isnan())
        )
        # Half a row at the overall shares keeps the logarithm of an unseen class finite.
        overall, prior = values.nanmean(0), 0.0 if self.task.kind == "regression" else 0.5
        means = ((sums + prior * overall) / (counts + prior)).where(counts > 0, overall)
        means = means[pairs[:, 1]] if ordered else means[pairs].mean(1)
        if self.task.kind == "regression":
            shift, scale = (means.new_tensor(self.spec[k]) for k in ("target_mean", "target_std"))
            return (means - shift) / scale
        return means.logit(1e-6) if self.task.kind == "multilabel" else means.clamp_min(1e-6).log()

    def target_scorer(self, graph: Data, embeddings: Tensor) -> Scorer:
        targets = graph.link_candidate.cpu().nonzero()
        scores = self.score_pairs(graph, embeddings, targets.expand(-1, 2))
        scores = one_score(scores) if self.task.values else scores.float()
        return lambda sources: scores.expand(len(sources), -1)


class EASE(_Solved):
    """A linear model of each item on all the others: min ‖X − XB‖² + λ‖B‖², with diag(B) = 0.

    It is solved from the links that it is served, so a checkpoint holds only λ.
    """

    options: EASEOptions
    ridge: Tensor

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        self.register_buffer("ridge", torch.tensor(self.options.ridge or _RIDGE))
        self.search_space = {"ridge": {"low": 1.0, "high": 5000.0, "log": True}}
        if spec["encoding"]["events"]["timed"]:
            self.search_space = self.search_space | {"half_life": [2.0, 5.0, 10.0, 20.0, 50.0]}
        self._solved: Memo[Scorer] = Memo()

    def estimate_memory(self, size: Size) -> Need:
        items = self.spec["num_candidates"]
        return Need(0, 4 * min(items, size.nodes - items) ** 2, "Use LightGCN.")

    def target_scorer(self, graph: Data, embeddings: Tensor) -> Scorer:
        tensors = links_of(graph), graph.link_time, graph.link_candidate
        return self._solved(self._solve, *tensors, float(self.ridge), self.options.half_life)

    @staticmethod
    def _solve(
        links: Tensor, time: Tensor, candidate: Tensor, ridge: float, half_life: float | None
    ) -> Scorer:
        (source, target), targets = links.cpu().numpy(), np.flatnonzero(candidate.cpu())
        require_few_items(len(targets))
        places, shape = (source, np.searchsorted(targets, target)), (len(candidate), len(targets))
        history = x = sp.csr_array((np.ones(len(source), np.float32), places), shape)
        if half_life is not None:
            weights = 0.5 ** (ages(source, time.float().cpu().numpy()) / half_life)
            history = sp.csr_array((weights.astype(np.float32), places), shape)
        solution = Solution(x[np.unique(source)], ridge)
        return lambda sources: torch.from_numpy(solution.scores(history[sources.cpu().numpy()]))

    def _pairs(self, graph: Data, z: Tensor, pairs: Tensor) -> Tensor:
        score, scores = self.target_scorer(graph, z), torch.zeros(len(pairs), device="cpu")
        targets = graph.link_candidate.cpu().nonzero()[:, 0]
        for sources, own, rows, columns in in_blocks(pairs.cpu(), targets, len(z)):
            scores[own] = score(sources)[rows, columns].to(scores.dtype)
        return scores.to(pairs.device)

    def on_fit_start(self) -> None:
        data = self.trainer_data
        if self.options.ridge is None and data is not None and len(data.split.val):
            on_first_rank(self, self._choose_ridge)

    def _choose_ridge(self) -> None:
        """Double λ, or else halve it, for as long as the validation's ranking gains."""
        data = self.trainer_data
        assert data is not None
        batch = next(iter(data.val_dataloader()))
        name = self.metric if self.metric in RANKING_SCORES else "ndcg@10"

        @cache
        def score(step: int) -> float:
            self.ridge.fill_(_RIDGE * 2.0**step)
            return float(
                RANKING_SCORES[name](*ranking.ranked(self, data, "val", batch, slice(None)))
            )

        best, way = 0, 1 if score(1) > score(0) else -1
        while abs(best) < _RIDGE_STEPS and score(best + way) > score(best):
            best += way
        self.ridge.fill_(_RIDGE * 2.0**best)
        log.info("EASE takes a ridge of %g, by validation %s.", float(self.ridge), name)


class LightGCN(_Recommender):
    """z = mean over k = 0 … K of Âᵏ E, with Â = D^(-1/2) A D^(-1/2), and s(u, v) = ⟨z_u, z_v⟩.

    E is learned, by the BPR loss −log σ(s(u, v) − s(u, v′)) for a random v′. Its rows are found by
    the nodes' ids. A node that the fit did not have starts from 0, and hears its neighbours.
    """

    options: LightGCNOptions
    keys: Tensor
    search_space: Mapping[str, Any] = {
        "lr": {"low": 2e-3, "high": 0.05, "log": True},
        "l2": {"low": 1e-5, "high": 0.03, "log": True},
        "hidden_channels": [32, 64, 128, 256],
        "num_layers": [1, 2, 3, 4],
    }

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        size = spec["num_nodes"]
        self.embedding = nn.Parameter(0.1 * torch.randn(size, self.options.hidden_channels))
        self.register_buffer("keys", torch.zeros(size, dtype=torch.long))
        self.default_batch_size = max(_SMALLEST_BATCH, math.ceil(spec["class_counts"][1] / _STEPS))
        self._adjacency: Memo[Matrix] = Memo()
        self._places: Memo[Tensor] = Memo()

    def estimate_memory(self, size: Size) -> Need:
        rows = size.nodes * 4 + size.targets * 8 * size.training
        return Need(self.options.hidden_channels * rows, 0, "Lower --model.hidden_channels.")

    def default_patience(self, size: Size) -> int:
        return 30

    def node_embeddings(self, batch: Data) -> Tensor:
        return self._spread_out(self._start(batch), batch)

    def _start(self, batch: Data) -> Tensor:
        """Return E [N, H] for the batch's nodes."""
        links_of(batch)
        if self.training and not self.keys.any():
            self.keys.copy_(batch.node_key)
        places = self._places(_places, self.keys, batch.node_key.to(self.device))
        return F.pad(self.embedding, (0, 0, 0, 1)).index_select(0, places)

    def _spread_out(self, start: Tensor, batch: Data) -> Tensor:
        adjacency = self._adjacency(_normalised, batch.edge_index, len(start), start.dtype)
        total = start
        for _ in range(self.options.num_layers):
            total = start + adjacency @ total
        return total / (self.options.num_layers + 1)

    def _pairs(self, graph: Data, z: Tensor, pairs: Tensor) -> Tensor:
        parts = (part.unbind(1) for part in pairs.split(2**16))
        return torch.cat([(z.index_select(0, u) * z.index_select(0, v)).sum(1) for u, v in parts])

    def target_scorer(self, graph: Data, embeddings: Tensor) -> Scorer:
        z = precise(embeddings.to(self.device))
        targets = z[graph.link_candidate.to(self.device)]
        return lambda sources: z[sources.to(self.device)] @ targets.T

    def loss_terms(self, output: Output, batch: Data) -> dict[str, Tensor]:
        if not self.training:  # held-out links and their negatives need not come in pairs
            return super().loss_terms(output, batch)
        linked, other = precise(output.logits[:, 1]).chunk(2)
        links, negatives = batch.target_index.chunk(2)
        lengths = precise(self._start(batch)).square().sum(1)
        penalty = (lengths[links].sum(1) + lengths[negatives[:, 1]]).mean() / 2
        return {"task": F.softplus(other - linked).mean(), "l2": self.options.l2 * penalty}


def _places(stored: Tensor, keys: Tensor) -> Tensor:
    """Return each key's place among the `stored` [M], or M if it is not there."""
    ordered, order = stored.sort()
    found = torch.searchsorted(ordered, keys).clamp_max(len(stored) - 1)
    return order[found].where(ordered[found] == keys, len(stored))


def _normalised(edge_index: Tensor, size: int, dtype: torch.dtype) -> Matrix:
    scale = edge_index[0].bincount(minlength=size).clamp_min(1).float().rsqrt()
    return square_matrix(edge_index, scale[edge_index].prod(0).to(dtype), size)
