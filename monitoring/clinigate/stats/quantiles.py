"""Medians and quartiles of rising values, with intervals that allow for repeat patients.

Both follow Woodruff: find the interval for the share of values below a quantile, and read it off the values.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from clinigate.stats.measure import Interval, Measure, Z, normal_quantile
from clinigate.stats.patients import Floats, Patients, dot
from clinigate.stats.subgroups import correlation

TOO_FEW = "there are too few patients for an interval"


@dataclass(frozen=True)
class Median(Measure):
    rising: Floats = field(default_factory=lambda: np.empty(0), repr=False, compare=False)
    worth: float = 0
    """How many independent rows these are worth."""

    def interval(self, level: float) -> Interval | None:
        return _between_ranks(self.rising, self.worth, normal_quantile(level))


def quantile(rising: Floats, share: float) -> float:
    """Interpolated, as R and NumPy do by default."""
    place = min(max(share, 0), 1) * (len(rising) - 1)
    below = int(place)
    return float(rising[below] + (place - below) * (rising[min(below + 1, len(rising) - 1)] - rising[below]))


def median(rising: Floats, patients: Patients) -> Measure:
    return median_worth(rising, _sides(rising, 0.5, patients)[1])


def median_worth(rising: Floats, worth: float) -> Measure:
    """Of rows that are worth this many independent ones."""
    middle = quantile(rising, 0.5)
    if (ci := _between_ranks(rising, worth, Z)) is None:
        return Measure(middle, reason=TOO_FEW)
    return Median(middle, ci, se=(ci[1] - ci[0]) / 2 / Z, rising=rising, worth=worth)


def interquartile_range(rising: Floats, patients: Patients) -> Measure:
    spread = quantile(rising, 0.75) - quantile(rising, 0.25)
    errors, sides = [], []
    for share in (0.25, 0.75):
        side, worth = _sides(rising, share, patients)
        if (reach := Z * math.sqrt(share * (1 - share) / worth)) >= 0.25:
            return Measure(spread, reason=TOO_FEW)
        errors.append((quantile(rising, share + reach) - quantile(rising, share - reach)) / 2 / Z)
        sides.append(side)
    if not spread:
        return Measure(spread, reason="half of the values are the same")
    variance = errors[0] ** 2 + errors[1] ** 2 - 2 * correlation(sides[0], sides[1]) * errors[0] * errors[1]
    return Measure.of(spread, math.sqrt(max(variance, 0)) / spread, "log")


def _sides(rising: Floats, share: float, patients: Patients) -> tuple[Floats, float]:
    """Each patient's surplus of rows above a quantile, and how many independent rows all are worth."""
    sides = np.sign(rising - quantile(rising, share))
    sides -= sides.mean()
    by_patient, sizes = patients.sums(sides), patients.sizes
    rows, at_worst = len(rising), len(rising) ** 2 / dot(sizes, sizes)
    if at_worst <= 1 or not (scatter := dot(sides, sides)):
        return by_patient, at_worst
    inflation = dot(by_patient, by_patient) / scatter * (1 - 1 / rows) / (1 - 1 / at_worst)
    return by_patient, rows / max(inflation, 1)


def _between_ranks(rising: Floats, worth: float, z: float) -> Interval | None:
    """With a row for each patient, these are the binomial distribution's ranks, give or take one."""
    rank = math.floor(len(rising) * (1 - z / math.sqrt(worth)) / 2 + 0.5)
    return (float(rising[rank - 1]), float(rising[-rank])) if rank >= 1 and worth > 5 else None
