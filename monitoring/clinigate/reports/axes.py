"""From a value to a place along an axis, and round numbers to label it with."""

import math
from dataclasses import dataclass
from typing import Self

from clinigate.reports.formats import number


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[float, ...] = ()
    title: str = ""
    percent: bool = False
    log: bool = False

    @classmethod
    def covering(cls, *values: float, title: str = "", percent: bool = False, steps: int = 7) -> Self:
        """The shortest axis that holds these values and ends on round numbers."""
        low, high = min(values), max(values)
        if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12):
            margin = abs(low) / 2 or 1
            low, high = low - margin * (low != 0), high + margin
        step = _round_step((high - low) / steps)
        # Rounding keeps 0.3 / 0.1 from adding a step.
        first, last = math.floor(round(low / step, 9)), math.ceil(round(high / step, 9))
        ticks = tuple(place * step for place in range(first, last + 1))
        return cls(ticks[0], ticks[-1], ticks, title, percent)

    def place(self, value: float) -> float:
        """0 at the low end and 1 at the high end, or beyond them."""
        if self.log:
            return math.log(max(value, self.low / 2) / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def label(self, value: float) -> str:
        return f"{number(100 * value)}%" if self.percent else number(value)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))
