"""The half of a method that takes steps and logs them, in one process or in several."""

import logging
import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, ClassVar

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor
from torch_geometric.data import Data

from datamodules import GraphDataModule, Spec
from datamodules.errors import require
from zoo.core import ranks
from zoo.core.output import NonFiniteLoss, Output
from zoo.core.strategies import require_whole_weights
from zoo.core.tally import Tally
from zoo.layers.memo import Memo
from zoo.tasks.task import Task

log = logging.getLogger(__name__)


class Stepping(LightningModule):
    """Turns `forward` into Lightning's steps. `Method` extends it, and sets `spec` and `task`."""

    spec: Spec
    task: Task
    prepared_in_fit: ClassVar[str] = ""  # what goes through the cache only during `fit`
    passes_vary: ClassVar[bool] = False  # whether the data decides how often a layer runs

    def __init__(self) -> None:
        super().__init__()
        self._tallies = {stage: Tally() for stage in ("train", "val", "test")}
        self._tested: list[Tensor] = []  # all ranks' test predictions and targets, for the report
        self._cast: Memo[Tensor] = Memo()
        self._refusals = ranks.Refusals()
        self._filler = False  # whether this step's batch only keeps the rank in step
        self._tallied = 0  # the training steps of this epoch that have been counted

    def loss_terms(self, output: Output, batch: Data) -> dict[str, Tensor]:
        """Return the named terms whose sum is the loss. Override it to change the loss."""
        return {"task": self.task.loss(output.logits, batch.y), **output.losses}

    def setup(self, stage: str) -> None:
        require_whole_weights(self.trainer.strategy)
        # Warm-ups and data-dependent stopping leave parameters without a gradient on some steps.
        if isinstance(self.trainer.strategy, DDPStrategy):
            self.trainer.strategy._ddp_kwargs.setdefault("find_unused_parameters", True)
            if stage == "fit" and self.trainer.strategy._layer_sync is not None:
                with ranks.together():
                    self._check_synced_norms()
        data = getattr(self.trainer, "datamodule", None)
        if self.trainer.world_size == 1 or not isinstance(data, GraphDataModule):
            return
        known = self.spec["edge_fingerprint"], self.spec["split_fingerprint"]
        ranks.require_agreement(
            (data._seed, data.graph.x.shape, *known),
            "The processes have different data, splits or seeds. Give all of them the same files "
            "and the same seed.",
        )
        if stage == "fit" and self.trainer.is_global_zero and not data._shares_steps(self):
            way_out = "--data.num_parts or --data.num_neighbors would divide it."
            if self.task.links or self.prepared_in_fit or self.spec["domains"]:
                way_out = "One process is as fast."
            log.warning(
                "%s takes the whole graph in each step, so %d processes only repeat the work. %s",
                *(type(self).__name__, self.trainer.world_size, way_out),
            )

    def _check_synced_norms(self) -> None:
        if any(isinstance(part, torch.nn.BatchNorm1d) for part in self.modules()):
            require(
                not self.passes_vary,
                f"With sync_batchnorm the processes would wait for ever: {type(self).__name__} "
                "takes a different number of passes on each. Leave it out.",
            )
            on_gpu = self.trainer.strategy.root_device.type != "cpu"
            require(on_gpu, "sync_batchnorm needs GPUs. Leave it out.")

    def training_step(self, batch: Data, batch_idx: int) -> Tensor:
        self._filler = "filler" in batch
        with self._refusals.held():
            return self._step("train", batch)
        self._refusals.shares([0, 0])  # where the other ranks wait; it raises on all
        raise AssertionError

    def on_train_batch_end(self, outputs: Any, batch: Data, batch_idx: int) -> None:
        """Count the loss that a subclass's own `training_step` returned."""
        if type(self).training_step is Stepping.training_step:
            return
        tally = self._tallies["train"]
        if (loss := outputs.get("loss") if isinstance(outputs, Mapping) else outputs) is not None:
            # Lightning has divided it among the batches that it accumulates.
            value = loss.item() * (
                self.trainer.accumulate_grad_batches if self.automatic_optimization else 1
            )
            self._require_finite("train", {"training_step": value})
            if len(tally) == self._tallied:
                tally.add(0 if "filler" in batch else len(batch.y), {"task": value})
            elif not ranks.several():  # there, it is weighted by the rank's share
                tally.settle(value)
        self._tallied = len(tally)

    def validation_step(self, batch: Data, batch_idx: int) -> None:
        self._evaluate("val", batch)

    def test_step(self, batch: Data, batch_idx: int) -> None:
        self._evaluate("test", batch)

    def _evaluate(self, stage: str, batch: Data) -> None:
        if len(batch.x):  # there may be fewer graphs than ranks
            with self._refusals.held():  # until the epoch's end, as ranks differ in their steps
                self._step(stage, batch)

    def predict_step(self, batch: Data, batch_idx: int) -> dict[str, Tensor]:
        """Return `index` [R], `prediction` [R, C] (probabilities or values), `embedding` [R, H].

        For links, the rows are the nodes and there is no `prediction`; see `score_links`.
        """
        rows = batch.row_index.cpu()
        if len(batch.x):
            with self._refusals.held():
                return {"index": rows} | self._predict(batch)
        return {"index": rows[:0], "prediction": torch.empty(0), "embedding": torch.empty(0)}

    def on_predict_epoch_end(self) -> None:
        self._refusals.raise_any()

    def _predict(self, batch: Data) -> dict[str, Tensor]:
        output = self._forward(batch)
        z = output.embeddings
        if self.task.links:
            return {"embedding": (z if output.per_target else z[batch.row_index]).float().cpu()}
        z = z if output.per_target else self.task.read_out(z, batch)
        return {"prediction": self.task.predict(output.logits), "embedding": z.float().cpu()}

    def _forward(self, batch: Data) -> Output:
        return self(self._in_own_precision(batch))

    def _in_own_precision(self, batch: Data) -> Data:
        # Lightning's precision settings do not look inside a PyG batch.
        if batch.x.is_floating_point() and batch.x.dtype != self.dtype:
            batch.x = self._cast(Tensor.to, batch.x, self.dtype)
        if batch.edge_attr is not None:
            batch.edge_attr = batch.edge_attr.to(self.dtype)
        return batch

    def _step(self, stage: str, batch: Data) -> Tensor:
        output = self._forward(batch)
        terms, scored = self.loss_terms(output, batch), None
        if stage != "train":
            scored = self.task.predict(output.logits), self.task.truth(batch.y)
        graphs = len(batch.ptr) - 1 if self.spec["collection"] else None
        return self._tally(stage, len(batch.y), terms, scored, graphs)

    def _tally(
        self,
        stage: str,
        count: int,
        terms: dict[str, Tensor],
        scored: Any = None,
        graphs: int | None = None,
    ) -> Tensor:
        """Each term is a mean over `count` targets; any but the task's, over `graphs` if given."""
        joined = torch.stack([t.detach().reshape(()).to(self.device) for t in terms.values()])
        values = dict(zip(terms, joined.tolist(), strict=True))  # a GPU is waited for once
        self._require_finite(stage, values)
        if stage == "train" and ranks.several():
            count, graphs = (0, 0) if self._filler else (count, graphs or count)
            task, other = self._refusals.shares([count, graphs])
            terms = {name: (task if name == "task" else other) * t for name, t in terms.items()}
        self._tallies[stage].add(count, values, scored)
        first, *others = terms.values()
        return sum(others, first)

    def _require_finite(self, stage: str, values: dict[str, float]) -> None:
        broken = [name for name, value in values.items() if not math.isfinite(value)]
        if broken and self.trainer.state.fn == "fit":
            named = ", ".join(f"{stage}/loss/{name} is {values[name]}" for name in broken)
            raise NonFiniteLoss(
                f"The loss is not finite at epoch {self.current_epoch}: {named}. Try a lower lr."
            )

    def _log_epoch(self, stage: str, scores: Iterable[str] = ()) -> None:
        self._refusals.raise_any()
        terms, scored = self._tallies[stage].finish()
        self._tallied = len(self._tallies["train"])
        if not terms:
            return
        if stage == "test":
            self._tested = scored
        values = {"loss": sum(terms.values())}
        if len(terms) > 1:
            values |= {f"loss/{name}": value for name, value in terms.items()}
        values |= self.task.score(scores, stage, *scored) if scored else {}
        for name, value in values.items():
            shown = name == ("loss" if stage == "train" else self.spec["metric"])
            # The tally has already joined the ranks; "max" leaves their equal values as they are.
            many = self.trainer.world_size > 1
            shared: dict[str, Any] = {"sync_dist": True, "reduce_fx": "max"} if many else {}
            self.log(f"{stage}/{name}", value, prog_bar=shown, batch_size=1, **shared)
        if self.device.type == "cpu" and (results := self.trainer._results) is not None:
            # Lightning copies a key's whole record to the device each time that it is logged,
            # which is a sixth of a small graph's epoch. These are on the CPU for good.
            for record in results.values():
                vars(record).setdefault("to", partial(_stay, record))


def _stay(record: object, *_: object, **__: object) -> object:
    return record
