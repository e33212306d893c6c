"""Look rows up so that their gradients stay out of half precision."""

from torch import Tensor

from zoo.layers.precision import precise


def repeat_rows(table: Tensor, index: Tensor) -> Tensor:
    """Return `table[index]`, whose gradient adds up a row's many uses in float32 at least."""
    return precise(table).index_select(0, index).to(table.dtype)
