"""Scales and ticks. A place on an axis is a percentage, so that a chart takes any width."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

_MARGIN = 0.04
_LOG_FROM = 30  # the ratio of the largest value to the smallest
_MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    """`low` and `high` are its ends; on a `log` axis, their logarithms."""

    title: str
    low: float
    high: float
    log: bool = False
    whole: bool = False

    @classmethod
    def around(
        cls, title: str, values: Iterable[float], may_log: bool = False, whole: bool = False
    ) -> "Axis":
        """Return an axis that holds the values; with `whole`, it ticks at integers only."""
        values = list(values)
        low, high = min(values, default=0), max(values, default=1)
        if log := may_log and low > 0 and high / low >= _LOG_FROM:
            low, high, title = math.log10(low), math.log10(high), f"{title} (log scale)"
        margin = _MARGIN * (high - low)
        if margin <= 1e-12 * abs(high):
            margin = 0.5 if whole else _MARGIN * abs(high) if abs(high) > 1e-100 else 1
        return cls(title, low - margin, high + margin, log, whole)

    def place(self, value: float) -> float:
        value = math.log10(value) if self.log else value
        return round(100 * (value - self.low) / (self.high - self.low), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """Return each tick's place and label."""
        if self.log:
            powers = range(math.floor(self.low), math.ceil(self.high))
            stride = math.ceil((self.high - self.low) / _MOST_TICKS)
            leading = (1, 3) if self.high - self.low < 2.6 else (1,)
            values = [lead * 10.0**power for power in powers[::stride] for lead in leading]
            ticks = [(self.place(value), f"{value:,g}") for value in values]
            return [tick for tick in ticks if 0 <= tick[0] <= 100]
        least = max((self.high - self.low) / _MOST_TICKS, self.whole)
        power = math.floor(math.log10(least))
        step = next(lead * 10.0**power for lead in (1, 2, 5, 10) if lead * 10.0**power >= least)
        power += step > 7 * 10.0**power
        values = [n * step for n in range(math.ceil(self.low / step), int(self.high // step) + 1)]
        return [(self.place(value), _label(value, power)) for value in values]


def _label(value: float, power: int) -> str:
    """Write the digits down to that of 10 ** power, which tell a tick from its neighbours."""
    if not value:
        return "0"
    if -5 < power < 5:
        return f"{value:,.{max(0, -power)}f}".replace("-", "−")
    digits = max(0, math.floor(math.log10(abs(value)) + 1e-9) - power)
    return f"{value:.{digits}e}".replace("e+0", "e").replace("e-0", "e-").replace("-", "−")
