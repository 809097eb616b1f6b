"""Results in each subgroup, and which subgroups veto."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clinigate import cohorts, stats
from clinigate.cohorts import Cohort, Kind
from clinigate.stats.agreement import Pairs
from clinigate.validation import hiding
from clinigate.validation.measures import Gaps, Performance, Status, Subgroup
from clinigate.validation.performance import judged_measures, performance, published_fields
from clinigate.validation.result import LimitsUsed
from clinigate.validation.verdict import EVENTS_TO_FAIL, NAMES, assessable, meaning, outside, ranges

Mask = NDArray[np.bool_]
NO_VETO: tuple[Status, str] = "no veto", "No measure is clearly outside its limits."


def members(group: cohorts.Subgroup) -> Iterator[tuple[str, Mask]]:
    """Each level that has a row, and its rows."""
    for code in np.flatnonzero(np.bincount(group.codes)):
        yield group.levels[code], group.codes == code


def by_level(
    group: cohorts.Subgroup, rows: stats.Sample | Pairs, measure: Callable[[Any], hiding.Row], min_cell: int
) -> dict[str, hiding.Row]:
    """For levels that do not enter the verdict, such as periods. `measure` is given each level's `rows`."""
    table, patients = {}, []
    for code, part in rows.split(group.codes):
        table[group.levels[code]] = measure(part)
        patients.append(part.patient_count)
    return (
        hiding.hide(table, hiding.choose(list(table.values()), patients, min_cell), min_cell) if table else {}
    )


def veto_level(tests: int) -> float:
    """Bonferroni: every test that could veto shares one 5% chance of a false veto."""
    return 1 - 0.05 / max(tests, 1)


def by_subgroup(
    cohort: Cohort, analysed: Cohort, sample: stats.Sample, thresholds: Sequence[float], limits: LimitsUsed
) -> dict[str, dict[str, Subgroup]]:
    """Statuses are settled on the true values, before any is hidden."""
    allowed = ranges(limits, limits.subgroup_auc)
    level = veto_level(len(allowed) * _count_assessable(analysed))
    tables: dict[str, dict[str, Subgroup]] = {column: {} for column in analysed.subgroups}
    patients, contrast = {}, stats.Contrast(sample, next(iter(thresholds), None))
    for column, group in analysed.subgroups.items():
        for code, part in sample.split(group.codes):
            label, judged = group.levels[code], judged_measures(part)
            measured = performance(part, thresholds, judged)
            intervals = {name: judged[name].interval(level) for name in allowed}
            status, reason = _assess(part, measured, intervals, allowed, cohort, column, label)
            gaps = Gaps(**published_fields(contrast.of(part)))
            tables[column][label] = Subgroup(**dict(measured), status=status, reason=reason, gaps=gaps)
            patients[column, label] = part.patient_count
    return hiding.hide_subgroups(tables, patients, analysed, analysed.plan.min_cell)


def _count_assessable(analysed: Cohort) -> int:
    return sum(
        assessable(n, events)
        for group in analysed.subgroups.values()
        for n, events in zip(
            np.bincount(group.codes), np.bincount(group.codes, analysed.outcome), strict=True
        )
    )


def _assess(
    part: stats.Sample,
    measured: Performance,
    intervals: dict[str, tuple[float, float] | None],
    allowed: dict[str, tuple[float, float]],
    cohort: Cohort,
    column: str,
    label: str,
) -> tuple[Status, str]:
    """The reason quotes no estimate, because the subgroup's own may be hidden."""
    if not assessable(part.n, part.events):
        return (
            "not assessable",
            f"Under {EVENTS_TO_FAIL} events or non-events: too few to say that it is fine.",
        )
    faults = {
        name: f"The {NAMES[name]} is clearly {'above' if span[0] > allowed[name][1] else 'below'} its limit: "
        f"{meaning(name, span[0] > allowed[name][1])}."
        for name, span in intervals.items()
        if span and outside(span, allowed[name])
    }
    expected, auc = measured.model_based_concordance.estimate, intervals["auc"]
    if "auc" in faults and auc and expected is not None and auc[0] - 1e-9 <= expected <= auc[1] + 1e-9:
        if _more_often_missing(cohort, column, label):
            faults["auc"] += " Their inputs or scores are missing more often than other patients'."
        elif len(faults) == 1:
            unseen = (
                "" if cohort.inputs.shape[1] else " Ask its maker whether their inputs are often missing."
            )
            return "excused", f"The AUC is low, but as expected of patients whose risks are so alike.{unseen}"
        else:
            del faults["auc"]
    return ("veto", " ".join(faults.values())) if faults else NO_VETO


def _more_often_missing(cohort: Cohort, column: str, label: str) -> bool:
    """Whether any input, or the score itself, is missing more often than chance explains.

    A model that fills in blanks gives those patients much the same risk, which looks like a narrow case mix.
    """
    group = cohort.subgroups[column]
    eligible = ~cohort.exclusions.of_kind(Kind.NOT_A_PATIENT, Kind.INELIGIBLE)
    inside = group.codes == group.levels.index(label)
    ours, theirs = eligible & inside, eligible & ~inside
    blanks = [cohort.exclusions.of_kind(Kind.UNSCORED), *np.isnan(cohort.inputs).T]
    blanks = [blank for blank in blanks if blank[ours].any() and theirs.any()]
    for blank in blanks:
        share = stats.proportion(blank[ours], cohort.patient.codes[ours] if cohort.patient else None)
        interval = share.interval(1 - 0.05 / len(blanks))
        if interval and interval[0] > blank[theirs].mean():
            return True
    return False
