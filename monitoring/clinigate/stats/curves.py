"""Points to plot, few enough for a page whatever the size of the cohort."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from clinigate.stats.patients import Floats, Indexes
from clinigate.stats.sample import Sample


@dataclass(frozen=True)
class RocCurve:
    """From (0, 0) to (1, 1)."""

    false_positive_rate: tuple[float, ...]
    sensitivity: tuple[float, ...]


@dataclass(frozen=True)
class DecisionCurve:
    threshold: tuple[float, ...]
    net_benefit: tuple[float, ...]
    treat_all: tuple[float, ...]


@dataclass(frozen=True)
class Histogram:
    """A bin holds its lower edge, and the last holds both. Rows with no score are in none."""

    edges: tuple[float, ...]
    events: tuple[int, ...]
    non_events: tuple[int, ...]


def roc_curve(sample: Sample, points: int = 200) -> RocCurve | None:
    """Exact points, evenly spread along both axes. None with one class."""
    if sample.one_class:
        return None
    scores = sample.scores
    marks = [_spread(scores, points // 4), _spread(scores[sample.event_places], points // 4)]
    # Both ends of a run of ties are corners of the curve.
    ends = [scores.searchsorted(np.concatenate(marks), side) for side in ("left", "right")]
    tp, fp = _flagged(sample, np.unique(np.concatenate(ends))[::-1])
    return RocCurve(tuple((fp / sample.non_events).tolist()), tuple((tp / sample.events).tolist()))


def decision_curve(sample: Sample, thresholds: ArrayLike) -> DecisionCurve | None:
    """None unless the scores are risks."""
    if sample.not_risks or sample.empty:
        return None
    at = np.asarray(thresholds, dtype=np.float64)
    at = at[(at >= 0) & (at < 1)]
    tp, fp = _flagged(sample, sample.scores.searchsorted(at))
    odds = at / (1 - at)
    lines = at, (tp - fp * odds) / sample.n, (sample.events - sample.non_events * odds) / sample.n
    return DecisionCurve(*(tuple(line.tolist()) for line in lines))


def histogram(sample: Sample, edges: ArrayLike) -> Histogram:
    """Scores by outcome. The end bins also take whatever lies beyond the edges."""
    at = np.asarray(edges, dtype=np.float64)
    cuts = sample.scores.searchsorted(at)
    cuts[0], cuts[-1] = sample.scores.searchsorted(-np.inf, "right"), sample.n
    events, non_events = (tuple((-np.diff(flagged)).tolist()) for flagged in _flagged(sample, cuts))
    return Histogram(tuple(at.tolist()), events, non_events)


def _spread(values: Floats, count: int) -> Floats:
    return values[np.linspace(0, len(values) - 1, count).round().astype(np.intp)]


def _flagged(sample: Sample, cuts: Indexes) -> tuple[Indexes, Indexes]:
    """The events and non-events from each place upwards."""
    tp = sample.events - sample.event_places.searchsorted(cuts)
    return tp, sample.n - cuts - tp
