"""Scales and ticks. A place on an axis is a percentage, so that a chart takes any width."""

import math
from typing import Any, NamedTuple

import numpy as np

_MARGIN = 0.04
_LOG_FROM = 30  # the ratio of the largest value to the smallest
_MOST_TICKS = 6


class Axis(NamedTuple):
    """`low` and `high` are its ends; on a `log` axis, their logarithms."""

    title: str
    low: float
    high: float
    log: bool
    whole: bool

    @classmethod
    def around(cls, title: str, values: Any, may_log: bool = False, whole: bool = False) -> "Axis":
        """Return an axis that holds the values; with `whole`, it ticks at integers only."""
        low, high = float(np.min(values)), float(np.max(values))
        if log := may_log and 0 < _LOG_FROM * low <= high:
            low, high, title = math.log10(low), math.log10(high), f"{title} (log scale)"
        margin = _MARGIN * (high - low)
        if margin <= 1e-12 * abs(high):
            margin = 0.5 if whole else _MARGIN * abs(high) if abs(high) > 1e-100 else 1
        return cls(title, low - margin, high + margin, log, whole)

    def place(self, values: Any) -> Any:
        values = np.log10(values) if self.log else values
        return 100 * (values - self.low) / (self.high - self.low)

    def ticks(self) -> dict[float, str]:
        """Return each tick's value and label."""
        least = (self.high - self.low) / _MOST_TICKS
        if self.log:
            powers = range(math.floor(self.low), math.ceil(self.high), math.ceil(least))
            leading = (1, 3) if self.high - self.low < 2.6 else (1,)
            values = [lead * 10.0**power for power in powers for lead in leading]
            return {value: f"{value:,g}" for value in values if 0 <= self.place(value) <= 100}
        least = max(least, self.whole)
        power = math.floor(math.log10(least))
        step = next(lead * 10.0**power for lead in (1, 2, 5, 10) if lead * 10.0**power >= least)
        power += step > 7 * 10.0**power
        values = [n * step for n in range(math.ceil(self.low / step), int(self.high // step) + 1)]
        return {value: _label(value, power).replace("-", "−") for value in values}


def _label(value: float, power: int) -> str:
    """Write the digits down to that of 10 ** power, which tell a tick from its neighbours."""
    if not value:
        return "0"
    if -5 < power < 5:
        return f"{value:,.{max(0, -power)}f}"
    digits = max(0, math.floor(math.log10(abs(value)) + 1e-9) - power)
    return f"{value:.{digits}e}".replace("e+0", "e").replace("e-0", "e-")
