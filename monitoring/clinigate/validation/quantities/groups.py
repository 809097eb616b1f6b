"""A quantity's results in each subgroup, stage and period, and what must be hidden in them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clinigate import cohorts, stats
from clinigate.contracts.errors import BadInput
from clinigate.contracts.quantity import Quantity
from clinigate.stats import agreement
from clinigate.stats.agreement import Pairs
from clinigate.validation import hiding
from clinigate.validation.hiding import HIDDEN, Hidden
from clinigate.validation.measures import Status
from clinigate.validation.performance import published
from clinigate.validation.quantities.accuracy import accuracy, measures_of
from clinigate.validation.quantities.result import (
    Accuracy,
    OverallAccuracy,
    Range,
    StageAccuracy,
    SubgroupAccuracy,
)
from clinigate.validation.quantities.verdict import PATIENTS_TO_FAIL, span
from clinigate.validation.quantities.wording import TERMS, fault
from clinigate.validation.small_cells import hide_levels
from clinigate.validation.subgroups import NO_VETO, by_level, members, veto_level
from clinigate.validation.verdict import outside

Tables = dict[str, dict[str, SubgroupAccuracy]]


def by_subgroup(
    measured: cohorts.Cohort, pairs: Pairs, quantity: Quantity, limits: Mapping[str, Range]
) -> Tables:
    """Statuses are settled on the true values, before any is hidden."""
    if (name := measured.plan.outcome) and cohorts.find_column(name, list(measured.subgroups)):
        raise BadInput(
            f"{name} is the measurement, so it cannot be a subgroup: even a sound model seems too high where "
            "it is low. Results are given by the stage of the estimate."
        )
    patients = {
        (column, group.levels[code]): part.patient_count
        for column, group in measured.subgroups.items()
        for code, part in pairs.split(group.codes)
    }
    level = veto_level(len(limits) * sum(count >= PATIENTS_TO_FAIL for count in patients.values()))
    tables: Tables = {column: {} for column in measured.subgroups}
    for column, group in measured.subgroups.items():
        for label, rows in members(group):
            part, rest = pairs.subset(rows), pairs.subset(~rows)
            measures = measures_of(part, quantity)
            status, reason = _assess(measures, limits, level, patients[column, label])
            tables[column][label] = SubgroupAccuracy(
                **dict(accuracy(part, quantity, measures)),
                status=status,
                reason=reason,
                bias_gap=published(agreement.bias_difference(part, rest)),
                p30_gap=published(agreement.p30_difference(part, rest)),
            )
    return hiding.hide_subgroups(tables, patients, measured, measured.plan.min_cell) if patients else {}


def _assess(
    measures: Mapping[str, stats.Measure], limits: Mapping[str, Range], level: float, patients: int
) -> tuple[Status, str]:
    """The reason quotes no estimate, because the subgroup's own may be hidden."""
    if patients < PATIENTS_TO_FAIL:
        return (
            "not assessable",
            f"Under {PATIENTS_TO_FAIL} measured patients: too few to say that it is fine.",
        )
    faults = [
        f"The {TERMS[name].name} is clearly outside its limit: {fault(name, interval[0] > 0)}."
        for name, allowed in limits.items()
        if (interval := measures[name].interval(level)) and outside(interval, span(allowed))
    ]
    return ("veto", " ".join(faults)) if faults else NO_VETO


def by_stage(measured: cohorts.Cohort, pairs: Pairs, quantity: Quantity) -> dict[str, StageAccuracy]:
    """The highest values first."""
    if not quantity.stages or measured.score is None or measured.outcome is None:
        return {}
    names, min_cell = quantity.rising_stages[::-1], measured.plan.min_cell
    ours, truth = (
        len(quantity.cuts) - agreement.stage_of(side, quantity.cuts)
        for side in (measured.score, measured.outcome)
    )
    stages, group = {}, cohorts.Subgroup(ours.astype(np.int16), tuple(names))
    for name, row in by_level(group, pairs, lambda part: accuracy(part, quantity), min_cell).items():
        own = names.index(name)
        counts = np.bincount(truth[ours == own], minlength=len(names))
        hidden = np.full(len(names), row.stage_agreement.hidden)
        # The agreement tells its own cell, which can therefore cover for no other.
        others = np.arange(len(names)) != own
        cells = counts[others, None]
        hidden[others] = hide_levels(cells, cells, hidden[others], counts[others], min_cell)
        shown = {
            stage: None if hide else count for stage, count, hide in zip(names, counts, hidden, strict=True)
        }
        stages[name] = StageAccuracy(**dict(row), measured_stages=shown)
    return stages


def with_cover(overall: OverallAccuracy, stages: Mapping[str, StageAccuracy]) -> OverallAccuracy:
    """The shares staged too high and too low each add up one side of the crossed table.

    They are hidden unless, on both sides, several stages have hidden cells that a count could move between.
    """
    sides: list[set[str]] = [set(), set()]
    for own, row in stages.items():
        place = list(row.measured_stages).index(own)
        for at, count in enumerate(row.measured_stages.values()):
            if count is None and at != place:
                sides[at > place].add(own)
    if not any(sides) or len(sides[0] & sides[1]) > 1:
        return overall
    return overall.model_copy(update={"staged_too_high": HIDDEN, "staged_too_low": HIDDEN})


@hiding.counts_of.register
def _counts(row: Accuracy) -> tuple[list[int], list[int]]:
    """Estimates over 30% out stand for events, and stages for a threshold."""
    n = row.n or 0
    near, same = (round(n * (share.estimate or 0)) for share in (row.p30, row.stage_agreement))
    counts = [n - near, near, *([same, n - same, 0, 0] * (row.stage_agreement.estimate is not None))]
    known = PATIENTS_TO_FAIL * (n >= PATIENTS_TO_FAIL)
    return counts, [n - near - max(known - near, 0), max(near - known, 0), *counts[2:]]


@hiding.hide_row.register
def _hide(row: Accuracy, hidden: Hidden, place: int, min_cell: int) -> Accuracy:
    changes: dict[str, Any] = {}
    if hidden.thresholds and hidden.thresholds[0][place]:
        changes["stage_agreement"] = HIDDEN
    if hidden.outcomes[place]:
        changes |= {"p30": HIDDEN, "p30_gap": HIDDEN}
    if hidden.size[place]:
        # A level that is hidden only to cover another keeps the measures that do not add up to the total's.
        spared = not hidden.few_patients[place] and (row.n or 0) >= min_cell
        changes |= {"n": None, "rmse": HIDDEN, "bias_gap": HIDDEN}
        changes |= {} if spared else {"bias": HIDDEN, "precision": HIDDEN}
    return row.model_copy(update={name: blank for name, blank in changes.items() if hasattr(row, name)})
