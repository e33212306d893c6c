"""A network's input: the features and their context, on one scale."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from datamodules import Context
from datamodules.graph import one_hot
from zoo.layers.memo import Memo

_ROWS, _QUANTILES = 2**16, 2**10  # enough to measure a column
_PARTS, _LEAST_ROWS = 25, 10
_WIDTHS = (2, 1 / 2, 1 / 8, 1 / 32)  # in deviations
_MARGIN = 0.05  # by which another curve's mean log-likelihood has to beat the straightest's
_LEAST_SPREAD = 0.2
_BESIDE_UNIT_ROWS = 0.1
_RESOLUTION = 1e-5  # what varies by less than this part of its size is rounding


class Inputs(nn.Module):
    """Maps a batch to one whose `x` is [x, context], with each measured column v rescaled.

    That is (asinh((v − c) / s) − m) / d, with four numbers that are fitted to make the column about
    standard normal. It keeps the order of the values, and draws in the far ones. The other columns
    of `x`, such as words, stay as they are. With `unit_rows`, each row of `x` gets length 1, and
    the context a tenth of its scale, so that it does not drown them.

    Attributes:
        context: The step that attaches the context, or None for none.
        width: The columns of the new `x`.
    """

    curves: Tensor

    def __init__(
        self,
        features: int,
        measured: Sequence[int] = (),
        context: Context | None = None,
        unit_rows: bool = False,
    ) -> None:
        """Of the `features` columns of `x`, those numbered in `measured` are rescaled."""
        super().__init__()
        self._unit_rows = unit_rows
        self.context, self.width = context, features + (context.width if context else 0)
        self._columns = [*measured, *range(features, self.width)]
        if self._columns:
            self.register_buffer("curves", torch.zeros(4, len(self._columns)))  # 0 until fitted
        self._joined: Memo[Tensor] = Memo()
        self._computed: Memo[Tensor] = Memo()
        self.register_load_state_dict_post_hook(Inputs.forget)

    @property
    def copied_width(self) -> int:
        """The columns of the new `x`, or 0 if it is the old one."""
        return self.width if self._columns or self._unit_rows else 0

    @property
    def needs_fit(self) -> bool:
        return bool(self._columns) and not self.curves.any()

    @torch.no_grad()
    def fit(self, graph: Data, categories: Sequence[int] = ()) -> None:
        """Measure the columns of a graph, whose `x` holds codes if it has `categories`."""
        rows = slice(None, None, -(-len(graph.x) // _ROWS))
        context = None if (whole := self._context_of(graph)) is None else whole[rows]
        values = self._beside(one_hot(graph.x[rows], categories).float(), context)[:, self._columns]
        self.curves.copy_(fit_curves(values.cpu()))
        self.forget()

    def forget(self, *_: Any) -> None:
        """Drop the rescaled features that are kept between steps, as the curves have changed."""
        self._joined = Memo()

    def forward(self, batch: Data) -> Data:
        """Return a shallow copy. A batch without `context` has it worked out from its edges."""
        if not self.copied_width:
            return batch
        joined = copy(batch)
        joined.x = self._joined(self._join, batch.x, self._context_of(batch))
        return joined

    def _context_of(self, batch: Data) -> Tensor | None:
        if self.context is None:
            return None
        if "context" in batch:
            return batch.context
        return self._computed(self._compute, batch.x, batch.edge_index, batch.edge_weight)

    def _compute(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> Tensor:
        assert self.context is not None
        graph = Data(x.detach(), edge_index, edge_weight=edge_weight)
        return replace(self.context, categories=()).compute(graph)["context"]

    def _beside(self, x: Tensor, context: Tensor | None) -> Tensor:
        return x if context is None else torch.cat([x, context.to(x.dtype)], dim=1)

    def _join(self, x: Tensor, context: Tensor | None) -> Tensor:
        if self._unit_rows:
            weak = None if context is None else _BESIDE_UNIT_ROWS * rescale(context, self.curves)
            return self._beside(F.normalize(x, dim=1, eps=torch.finfo(x.dtype).tiny), weak)
        joined = self._beside(x, context)
        if len(self._columns) == self.width:
            return rescale(joined, self.curves)
        columns = torch.tensor(self._columns, device=x.device)
        return joined.index_copy(1, columns, rescale(joined.index_select(1, columns), self.curves))


def rescale(values: Tensor, curves: Tensor) -> Tensor:
    """Return (asinh((v − c) / s) − m) / d. Shapes: [R, K], and [4, K] from `fit_curves`."""
    centre, width, shift, spread = curves
    width, spread = (each.where(each > 0, 1.0) for each in (width, spread))
    return (values - centre).div_(width).asinh().sub_(shift).div_(spread).to(values.dtype)


def fit_curves(values: Tensor) -> Tensor:
    """Return each column's c, s, m and d. Shapes: [R, K] -> [4, K].

    Of a few curves, it takes the one under which the column is likeliest to be normal. A narrow
    curve from one end is a logarithm, and a wide one from the middle is nearly straight. A column
    of 0 and 1 keeps its scale, as does a constant.
    """
    indicator = ((values == 0) | (values == 1)).all(0)
    deviation, mean = torch.std_mean(values.double(), 0, correction=0)
    constant = deviation <= _RESOLUTION * mean.abs()
    ordered = torch.from_numpy(np.sort(values.T.contiguous().numpy()).T)
    step = -(-len(ordered) // _QUANTILES)
    ordered = ordered[step // 2 :: step].double()
    # Means of many rows, so that a checkpoint holds no row's own value.
    parts = ordered.tensor_split(max(1, min(_PARTS, len(values) // _LEAST_ROWS)))
    low, middle, high = (parts[i].mean(0) for i in (0, len(parts) // 2, -1))
    # The deviation of the bulk, since one huge value can make up all of the true one.
    bulk = (ordered[-1 - len(ordered) // 6] - ordered[len(ordered) // 6]) / 2
    unit = bulk.where(bulk > _RESOLUTION * (deviation + middle.abs()), deviation).where(
        ~constant, 1.0
    )
    candidates, misfits = [], []
    for centre, width in product((middle, low, high), _WIDTHS):
        z = (ordered - centre) / (width * unit)
        spread, shift = torch.std_mean(z.asinh(), 0, correction=0)
        # A column that differs in too few rows to show among the quantiles keeps its own unit.
        spread = spread.clamp_min(_LEAST_SPREAD * math.asinh(1 / width))
        candidates.append(torch.stack([centre, width * unit, shift, spread]))
        misfits.append((spread * width).log() + z.square().log1p().mean(0) / 2)
    misfits[0] -= _MARGIN
    best = torch.stack(misfits).argmin(0)
    curves = torch.stack(candidates).take_along_dim(best[None, None], 0)[0]
    kept = curves.new_tensor([0, 1, 0, 1])[:, None].repeat(1, len(mean))
    kept[0] = mean.where(~indicator, 0.0)
    return curves.where(~(constant | indicator), kept)
