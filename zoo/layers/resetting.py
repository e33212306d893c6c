"""PyG's `reset_parameters`, for a layer whose constructor draws its weights."""

from torch import nn

from datamodules.options import Configurable


class Resettable(Configurable, nn.Module):
    """A layer that remembers what it was built with."""

    def reset_parameters(self) -> None:
        """Draw new weights, as the constructor does."""
        arguments, keywords = self._call
        self.load_state_dict(type(self)(*arguments, **keywords).state_dict())
