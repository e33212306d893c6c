"""The `split` option, with all else that decides the split."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from datamodules.errors import require
from datamodules.files.tables import Frame, as_input

Choice = int | str | Frame | None
_NUMBER = r"\d*\.?\d+"
SHARES = "/".join([_NUMBER] * 3)
_RULE = rf"random|public|scaffold|time|(scaffold:|fold:|time:)?{_NUMBER}(/{_NUMBER})*"
NO_TIMES = "A split by time needs GraphFiles with a column of times, and a model fitted by time."


@dataclass(frozen=True)
class SplitRule:
    """How to split.

    Attributes:
        choice: A standard split's number, a rule such as `60/20/20`, a file, or a DataFrame's
            copy. None is the data's usual split.
        seed: Seeds what is drawn.
        text_encoding: That of the user's text files.
    """

    choice: Choice = None
    seed: int = 0
    text_encoding: str | None = None

    @property
    def table(self) -> Path | Frame | None:
        """The table that lists the parts, if `choice` is one."""
        if isinstance(self.choice, str) and not re.fullmatch(_RULE, self.choice, re.IGNORECASE):
            return Path(self.choice).expanduser()
        return self.choice if isinstance(self.choice, Frame) else None

    @property
    def by_time(self) -> bool:
        return self.table is None and str(self.choice).lower().startswith("time")

    @property
    def time_shares(self) -> np.ndarray:
        """The fractions at which training and validation end, under a split by time."""
        shares = str(self.choice).partition(":")[2] or "70/10/20"
        require(re.fullmatch(SHARES, shares), "A split by time takes three shares: time:70/10/20.")
        return cumulative(shares)

    @property
    def table_is_missing(self) -> bool:
        return isinstance(table := self.table, Path) and not table.is_file()


def as_choice(split: object) -> Choice:
    """Return the option as a `SplitRule` holds it. Parts that a source takes itself are None."""
    if isinstance(split, pd.DataFrame | pd.Series):
        split = as_input(split, "split")
    if isinstance(split, Path):
        return str(split)
    return split if isinstance(split, int | str | Frame) else None


def cumulative(text: str) -> np.ndarray:
    """Read three shares, and return the fractions at which training and validation end."""
    shares = [float(share) for share in text.split("/")]
    total = sum(shares)
    whole = math.isclose(total, 1) or math.isclose(total, 100)
    require(whole, f"The split's shares add up to {total:g}; they must add up to 1 or to 100.")
    return np.cumsum(shares[:2]) / total
