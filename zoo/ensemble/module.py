"""The model that `auto` returns."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any, cast

import torch
from pytorch_lightning import Trainer
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules import Spec, Step, UsageError
from datamodules.errors import require
from datamodules.options import option
from zoo import plugins
from zoo.core.dry_build import quietly
from zoo.core.memory import Need, Size
from zoo.core.method import Method
from zoo.core.migrations import path_of
from zoo.core.optimisation import idle_optimizer
from zoo.core.options import MethodOptions
from zoo.core.output import Output
from zoo.ensemble.mixing import mixed
from zoo.ensemble.steps import MemberSteps
from zoo.tasks.links import best_among
from zoo.tasks.ranking import Scorer

_ONLY_BY_AUTO = (
    "An Ensemble is made by `python -m zoo auto`, and cannot be trained. To train one of its "
    "members further, use that member's own folder."
)


class EnsembleOptions(MethodOptions):
    members: list[dict[str, Any]] = option([])
    """Each one's `model` (its class path), `options`, `weight`, `sharpness` and, for the
    logit of a link, `offset`."""


class Ensemble(Method):
    """The weighted mean of fitted models' predictions: Σ_m w_m softmax(s_m · logits_m).

    Values, and the logits of links, are averaged as they are. The embeddings are the members', side
    by side. A fit changes no weight: it only validates, spreads the labels and tests.

    Attributes:
        members: The models, each a `Method`.
    """

    options: EnsembleOptions
    reads_tokens = reads_extras = True
    not_exportable = "it holds several models. Export the best.ckpt in a member's own folder"

    def __init__(self, spec: Spec, **options: Any) -> None:
        super().__init__(spec, **options)
        listed = self.options.members
        require(listed, _ONLY_BY_AUTO)
        with quietly():  # each has said what it ignores of the data
            built = [_class_of(one["model"])(spec=spec, **one["options"]) for one in listed]
        self.members = nn.ModuleList(built)
        self.uses_edges = any(member.uses_edges for member in built)
        asked = [tuple(member.precompute_steps()) for member in built]
        self._steps = [MemberSteps(asked.index(own), own) for own in asked]
        self._offset = sum(one["weight"] * one["offset"] for one in listed)
        self._widths: list[int] = []
        self._assembled = False

    def assemble(self, states: Sequence[dict[str, Any]]) -> None:
        """Give each member its fitted state dict."""
        for member, state in zip(self.members, states, strict=True):
            member.load_state_dict(state)
        self._assembled = True

    def precompute_steps(self) -> Sequence[Step]:
        return [own for n, own in enumerate(self._steps) if own.steps and own.number == n]

    def estimate_memory(self, size: Size) -> Need:
        return Need()  # the members take turns, and each has had room to train

    def forward(self, batch: Data) -> Output:
        parts = [self._of_member(member, view) for member, view in self._served(batch)]
        logits, embeddings = zip(*parts, strict=True)
        self._widths = [z.size(1) for z in embeddings]
        return Output(self._mixed(logits), torch.cat(embeddings, dim=1), per_target=True)

    def _served(self, batch: Data) -> Iterator[tuple[Method, Data]]:
        for member, steps in zip(self.members, self._steps, strict=True):
            yield cast(Method, member), steps.view(batch)

    def _of_member(self, member: Method, batch: Data) -> tuple[Tensor, Tensor]:
        """Return its logits [R, C] and its targets' embeddings, in batches of its own size."""
        whole = self.spec["collection"] or self.task.links or not member.default_batch_size
        logits, embeddings, every = [], [], batch.target_index
        for targets in [every] if whole else every.split(member.default_batch_size):
            own = member.cast_batch(copy(batch).update({"target_index": targets}))
            output = member(own)
            z = output.embeddings
            if not output.per_target:
                z = z[targets.unique()] if self.task.links else member.task.read_out(z, own)
            logits.append(output.logits)
            embeddings.append(z.to(self.dtype))
        return torch.cat(logits), torch.cat(embeddings)

    def _mixed(self, logits: Sequence[Tensor]) -> Tensor:
        joined = torch.stack([own.double() for own in logits])
        numbers = [[one["weight"], one["sharpness"]] for one in self.options.members]
        found = mixed(self.task, joined, *joined.new_tensor(numbers).T)
        return torch.cat([found[:, :-1], found[:, -1:] + self._offset], dim=1)

    # Links

    def score_links(self, source: Tensor, target: Tensor) -> Tensor:
        raise UsageError("An Ensemble scores a pair from the graph around it. Use score_pairs.")

    def score_pairs(self, graph: Data, embeddings: Tensor, pairs: Tensor) -> Tensor:
        asked = self._embedded(graph, embeddings)
        scores = [member.score_pairs(view, z, pairs) for member, view, z in asked]
        if self.task.values:
            return self._mixed(scores)
        return self._mixed([own[:, None] for own in scores])[:, 0]

    def target_scorer(self, graph: Data, embeddings: Tensor) -> Scorer:
        scorers = [one.target_scorer(view, z) for one, view, z in self._embedded(graph, embeddings)]
        shares = [one["weight"] * one["sharpness"] for one in self.options.members]

        def score(sources: Tensor) -> Tensor:
            rows = (scorer(sources).cpu().float() for scorer in scorers)
            weighted = [share * own for share, own in zip(shares, rows, strict=True)]
            return torch.stack(weighted).sum(0) + self._offset

        return score

    def best_links(
        self, graph: Data, embeddings: Tensor, known: Tensor, top: int, sides: Tensor | None
    ) -> Tensor:
        """Rank the partners that any member has among its own best."""
        size, asked = len(graph.x), self._embedded(graph, embeddings)
        found = torch.cat([one.best_links(view, z, known, top, sides) for one, view, z in asked])
        return best_among(found, size, partial(self.score_pairs, graph, embeddings), top)

    def _embedded(self, graph: Data, embeddings: Tensor) -> Iterator[tuple[Method, Data, Tensor]]:
        require(self._widths, "An Ensemble scores pairs from the embeddings that it has just made.")
        for served, z in zip(self._served(graph), embeddings.split(self._widths, 1), strict=True):
            yield *served, z

    # The one step that Lightning needs before it writes a checkpoint

    def check_trainer(self, trainer: Trainer) -> None:
        require(self._assembled, _ONLY_BY_AUTO)

    def configure_optimizers(self) -> Any:
        self._anchor, optimizer = idle_optimizer(self.device, self.lr)
        return optimizer

    def training_step(self, batch: Data, batch_idx: int) -> Tensor:
        return 0 * self._anchor


def _class_of(path: str) -> type[Method]:
    """Only among the installed models, so that a checkpoint imports nothing of its choosing."""
    of_zoo = plugins.built_in(Method) if path.startswith("zoo.") else plugins.models()
    known = {path_of(kind): kind for kind in of_zoo.values()}
    require(path in known, f"The ensemble holds {path!r:.200}, which is no installed model.")
    return known[path]
