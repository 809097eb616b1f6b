"""The calibration curve: R's `lowess(risk, outcome, f = 2/3, iter = 0)`, as rms::val.prob draws it."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clinigate.stats.measure import Measure, Z
from clinigate.stats.patients import Floats, Patients, dot
from clinigate.stats.sample import Sample

EXACT_ROWS = 20_000
RUNS = 4096
DESIGN_EFFECT_QUANTILES = (0, 0.15, 0.35, 0.55, 0.75, 0.9, 1)


@dataclass(frozen=True)
class CalibrationCurve:
    """Straight lines join the points, of which there are at most about 200, and none if it is undefined."""

    ici: Measure
    """The mean distance between a patient's risk and the curve. The others are percentiles of it."""
    e50: Measure
    e90: Measure
    emax: Measure
    risk: tuple[float, ...] = ()
    observed: tuple[float, ...] = ()
    """Not cut to [0, 1], as in R."""
    low: tuple[float, ...] = ()
    """The pointwise 95% band, cut to [0, 1]. Empty with too few patients."""
    high: tuple[float, ...] = ()


class _Points(NamedTuple):
    """Rising risks, each standing for some rows, of which some are events."""

    risks: Floats
    rows: Floats
    events: Floats


def calibration_curve(sample: Sample) -> CalibrationCurve:
    if reason := sample.not_risks or sample.no_overlap(sample.scores):
        undefined = Measure.undefined(reason)
        return CalibrationCurve(undefined, undefined, undefined, undefined)
    risks, points = sample.scores, _points(sample)
    knots = _knots(risks)
    weights = [_weights(risks, knot, points.risks, points.rows) for knot in knots]
    observed = np.array([dot(weight, points.events) for weight in weights])
    smoothed = np.interp(risks, knots, observed)
    distances = np.abs(smoothed - risks)
    summaries = distances.mean(), *np.quantile(distances, [0.5, 0.9, 1], overwrite_input=True)
    ici, e50, e90, emax = (Measure(float(summary)) for summary in summaries)
    lines = [knots, observed]
    if not sample.too_few_patients:
        # Where the line leaves [0, 1] it would claim that outcomes cannot vary.
        chances = np.interp(points.risks, knots, observed).clip(1 / sample.n, 1 - 1 / sample.n)
        variances = np.array([dot(weight**2, points.rows * chances * (1 - chances)) for weight in weights])
        if sample.patients and sample.patient_count < sample.n:
            variances *= _design_effects(sample, sample.patients, smoothed, knots, points, weights)
        lines += [(observed + side * Z * np.sqrt(variances)).clip(0, 1) for side in (-1, 1)]
    return CalibrationCurve(ici, e50, e90, emax, *(tuple(line.tolist()) for line in lines))


def _points(sample: Sample) -> _Points:
    """In a large sample, each class's narrow runs of risk stand at their means, which cancels the error of
    merging them to first order."""
    if sample.n <= EXACT_ROWS:
        return _Points(sample.scores, np.ones(sample.n), sample.outcomes.astype(np.float64))
    parts = []
    for outcome in (False, True):
        risks = sample.scores[sample.outcomes == outcome]
        by_width = risks.searchsorted(np.linspace(risks[0], risks[-1], RUNS))
        starts = np.union1d(by_width, np.arange(0, len(risks), len(risks) // RUNS + 1))
        rows = np.diff(starts, append=len(risks))
        # A mean of equal values must equal them exactly, to fall in a window of zero width.
        means = (np.add.reduceat(risks, starts) / rows).clip(risks[starts], risks[starts + rows - 1])
        parts.append(np.array([means, rows, rows * outcome]))
    merged = np.hstack(parts)
    return _Points(*np.ascontiguousarray(merged[:, merged[0].argsort()]))


def _knots(risks: Floats) -> Floats:
    """Where R fits: the furthest risk within 1% of the range from the last knot, or else the next one."""
    delta = 0.01 * (risks[-1] - risks[0])
    knots = [risks[0]]
    while knots[-1] < risks[-1]:
        following, beyond = risks.searchsorted([knots[-1], knots[-1] + delta], "right")
        knots.append(risks[max(following, beyond - 1)])
    return np.array(knots)


def _weights(risks: Floats, knot: float, at: Floats, rows: Floats) -> Floats:
    """What the outcome of one row at each of `at` adds to the curve at this knot."""
    span = max(2, 2 * len(risks) // 3)
    left = bisect_left(
        range(len(risks) - span), True, key=lambda i: knot - risks[i] <= risks[i + span] - knot
    )
    radius = max(knot - risks[left], risks[left + span - 1] - knot)
    distances = np.abs(at - knot)
    weights: Floats = (distances <= 0.001 * radius).astype(np.float64)
    tapered = (distances > 0.001 * radius) & (distances <= 0.999 * radius)
    near = distances[tapered] / radius
    near = 1 - near * near * near
    weights[tapered] = near * near * near
    weights /= dot(weights, rows)
    centre = dot(weights * rows, at)
    spread = dot(weights * rows, (at - centre) ** 2)
    # Where the window's risks barely differ, R takes their weighted mean in place of a line.
    if spread**0.5 > 0.001 * (risks[-1] - risks[0]):
        weights *= 1 + (knot - centre) / spread * (at - centre)
    return weights


def _design_effects(
    sample: Sample,
    patients: Patients,
    smoothed: Floats,
    knots: Floats,
    points: _Points,
    weights: list[Floats],
) -> Floats:
    """How much repeat patients inflate the curve's variance: found at a few knots, and interpolated."""
    residuals = sample.outcomes - smoothed
    quantiles = sample.scores[(np.array(DESIGN_EFFECT_QUANTILES) * (sample.n - 1)).astype(np.intp)]
    chosen = np.unique(knots.searchsorted(quantiles))
    rows_a_point = np.diff(sample.scores.searchsorted(points.risks[1:]), prepend=0, append=sample.n)
    effects = []
    for knot in chosen:
        shares = np.repeat(weights[knot], rows_a_point) * residuals
        totals, independent = patients.sums(shares), dot(shares, shares)
        effects.append(max(dot(totals, totals) / independent, 1) if independent else 1)
    return np.interp(knots, knots[chosen], effects)
