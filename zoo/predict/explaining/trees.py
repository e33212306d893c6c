"""The boosted trees' own contributions (TreeSHAP), summed for each of the user's columns."""

import re
from collections.abc import Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.files.encoders.feature_names import feature_names
from zoo.core.dry_build import quietly
from zoo.core.method import Method
from zoo.methods.trees.forest import lightgbm
from zoo.methods.trees.module import Trees
from zoo.predict.explaining.columns import UserColumn

_ENTRY = re.compile(r"(x|edge_attr|graph_attr)\[(\d+)\](?! =)")


class Contributions:
    """Splits the trees' logits among `owners`: the user's columns, and the names of statistics.

    A column's own value and all that is worked out from it, such as its neighbours' mean, count
    as that column.
    """

    def __init__(self, model: Trees, columns: Sequence[UserColumn]) -> None:
        self._model = model
        self._booster = lightgbm().Booster(model_str=model.forest.text)
        entries = {
            (column.tensor, place): number
            for number, column in enumerate(columns)
            for place in range(column.places.start, column.places.stop)
        }
        made = feature_names(_unnamed(model.spec)) if columns else []
        self.owners: list[UserColumn | str] = list(columns)
        numbers, statistics = [], dict[str, int]()
        for name in _unnamed_twin(model).column_names:
            entry, first = _ENTRY.match(name), name.partition(", ")[0]
            if entry or first in made:
                where = (entry[1], int(entry[2])) if entry else ("x", made.index(first))
                if where in entries:
                    numbers.append(entries[where])
                    continue
            first = "substructures" if name.startswith("Morgan ") else first
            numbers.append(statistics.setdefault(first, len(columns) + len(statistics)))
        self.owners += statistics
        self._owner = torch.tensor(numbers)

    @classmethod
    def of(cls, model: Method, columns: Sequence[UserColumn]) -> "Contributions | None":
        """None for other models, for a random forest, whose text lacks the leaves' counts, and
        where SVD components have mixed the columns."""
        if not isinstance(model, Trees) or model.options.ensemble != "boosted":
            return None
        mixed = any(name.startswith("SVD component") for name in model.column_names)
        return None if mixed else cls(model, columns)

    def __call__(self, batch: Data, target: Tensor) -> Tensor:
        """Return [owners, C], in the units of the logits, for one `target`."""
        batch = copy(batch).update({"target_index": target, "row_index": target, "y": target})
        batches: Any = [batch]
        rows = self._model.condense(batches, training=False).table.rows
        found = torch.from_numpy(self._booster.predict(rows, pred_contrib=True, num_threads=1))
        each = found.view(self._model.forest.outputs, -1)[:, :-1].T  # the last is the base value
        summed = each.new_zeros(len(self.owners), each.size(1)).index_add_(0, self._owner, each)
        two_classes = len(self._model.spec["classes"]) == 2
        return torch.nn.functional.pad(summed, (1, 0)) if two_classes else summed


def _unnamed(spec: Any) -> Any:
    return spec | {"encoding": {"structure": spec["encoding"].get("structure", "none")}}


def _unnamed_twin(model: Trees) -> Trees:
    """Its columns are named by their places, so a user's `degree` is not taken for the graph's."""
    with quietly():
        return type(model)(**{**model.hparams, "spec": _unnamed(model.spec)})
