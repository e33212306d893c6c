"""Run a prediction, and keep of each batch only what was asked for."""

from array import array
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor
from torch_geometric.data import Data

from callbacks import GraphTrace, PatternTrace
from datamodules import GraphDataModule
from datamodules.errors import UsageError
from zoo.core.method import Method
from zoo.core.ranks import from_all_ranks

_TRACED_AT_ONCE = 64


class Patterns(NamedTuple):
    """P walks: each one's row, its rank there from 1, and its nodes [P, T], padded with −1."""

    rows: np.ndarray
    ranks: np.ndarray
    attention: np.ndarray
    repeats: np.ndarray
    walks: np.ndarray


class Collector(Callback):
    """Gathers some of `Method.predict_step`'s tensors and, with `top`, each row's best walks.

    All goes into a few flat buffers: small results, kept batch by batch, would fragment the heap.
    Every rank must call `run` and `patterns`.
    """

    def __init__(self, rows: int, keys: Collection[str], top: int = 0) -> None:
        self._keys, self._top, self._seen = keys, top, torch.zeros(rows, dtype=torch.bool)
        self._tensors: dict[str, Tensor] = {}
        self._numbers, self._attention, self._width = array("i"), array("d"), 0

    def run(self, trainer: Trainer, model: Method, data: GraphDataModule) -> dict[str, Tensor]:
        """Return a tensor for each key, with NaN in the rows that could not be read."""
        trainer.callbacks.append(self)  # type: ignore[attr-defined]
        trainer.predict(model, datamodule=data, return_predictions=False)
        if trainer.world_size > 1:
            index = self._seen.nonzero()[:, 0]
            own = {key: tensor[index] for key, tensor in self._tensors.items()}
            for part in from_all_ranks([own | {"index": index}] if own else []):
                self._store(part)
        return self._tensors

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, *_: Any, **__: Any
    ) -> None:
        if not len(outputs["index"]):
            return
        self._store(outputs)
        if self._top:
            with pl_module.refusals.held():
                self._trace(pl_module, pl_module.cast_batch(batch))

    @torch.inference_mode(False)  # the other ranks' rows are added after the loop
    def _store(self, outputs: dict[str, Tensor]) -> None:
        self._seen[outputs["index"]] = True
        for key in self._keys:
            values = outputs[key].detach()
            if key not in self._tensors:
                shape = (len(self._seen), *values.shape[1:])
                self._tensors[key] = values.new_full(shape, torch.nan)
            self._tensors[key].index_copy_(0, outputs["index"], values)

    def _trace(self, model: Method, batch: Data) -> None:
        for first in range(0, len(batch.row_index), _TRACED_AT_ONCE):
            rows = slice(first, first + _TRACED_AT_ONCE)
            if (trace := model.trace(PatternTrace, batch, rows=rows)) is None:
                raise UsageError(f"{type(model).__name__} reads no patterns; --patterns needs GPM.")
            self._width = trace.walks.size(2)
            for place, row in enumerate(batch.row_index[rows].tolist()):
                for rank, (nodes, attention, repeats) in enumerate(trace.top(place, self._top), 1):
                    padding = [-1] * (self._width - len(nodes))
                    self._numbers.extend((row, rank, repeats, *nodes, *padding))
                    self._attention.append(attention)

    def patterns(self) -> Patterns:
        own = np.asarray(self._numbers).reshape(-1, 3 + self._width), np.asarray(self._attention)
        parts = from_all_ranks([own] if self._width else [])
        numbers, attention = (np.concatenate(each) for each in zip(*parts, strict=True))
        return Patterns(numbers[:, 0], numbers[:, 1], attention, numbers[:, 2], numbers[:, 3:])


def learned_graph(trainer: Trainer, model: Method, data: GraphDataModule, top: int) -> GraphTrace:
    """After a prediction, trace the graph that the model has learned."""
    device = trainer.strategy.root_device
    batch = data.transfer_batch_to_device(next(iter(data.predict_dataloader())), device, 0)
    model.to(device).eval()
    if (trace := model.trace(GraphTrace, model.cast_batch(batch), top=top)) is None:
        raise UsageError(f"{type(model).__name__} learns no graph; --learned_graph needs IDGL.")
    return trace
