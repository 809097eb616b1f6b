"""Results in each subgroup and period, and which subgroups veto."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from clinigate import cohorts, stats
from clinigate.cohorts import MISSING_LEVEL, Cohort, Kind
from clinigate.contracts.errors import BadInput
from clinigate.validation.measures import Gaps, Performance, Status, Subgroup
from clinigate.validation.performance import judged_measures, performance, published_fields
from clinigate.validation.result import LimitsUsed
from clinigate.validation.verdict import EVENTS_TO_FAIL, NAMES, assessable, meaning, outside, ranges

Period = Literal["week", "month", "quarter", "year"]
Mask = NDArray[np.bool_]
MOST_PERIODS = 600
PERIOD_LABELS: dict[Period, Callable[[date], str]] = {
    "week": lambda day: "{:04}-W{:02}".format(*day.isocalendar()),
    "month": lambda day: f"{day.year:04}-{day.month:02}",
    "quarter": lambda day: f"{day.year:04}-Q{(day.month + 2) // 3}",
    "year": lambda day: f"{day.year:04}",
}


def members(group: cohorts.Subgroup) -> Iterator[tuple[str, Mask]]:
    """Each level that has a row, and its rows."""
    for code in np.flatnonzero(np.bincount(group.codes)):
        yield group.levels[code], group.codes == code


def by_subgroup(
    cohort: Cohort, analysed: Cohort, sample: stats.Sample, thresholds: Sequence[float], limits: LimitsUsed
) -> tuple[dict[str, dict[str, Subgroup]], dict[tuple[str, str], int]]:
    """Nothing is hidden yet. Also the distinct patients in each column's levels."""
    allowed = ranges(limits, limits.subgroup_auc)
    # Bonferroni: every test that could veto shares one 5% chance of a false veto.
    level = 1 - 0.05 / max(len(allowed) * _count_assessable(analysed), 1)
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
    return tables, patients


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
    if faults:
        return "veto", " ".join(faults.values())
    return "no veto", "No measure is clearly outside its limits."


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


def periods_of(times: cohorts.Times, period: Period | None) -> tuple[Period, cohorts.Subgroup]:
    """By the site's wall clock. Left to itself it takes months, unless there would be over 36."""
    dated, days = ~np.isnat(times.local), times.local.astype("M8[D]").view(np.int64)
    first = days[dated].min()
    days = np.where(dated, days - first, -1)
    present = np.flatnonzero(np.bincount(days[dated]))
    choices: list[Period] = [period] if period else ["month", "quarter", "year"]
    for chosen in choices:
        labels, codes = np.unique(
            [PERIOD_LABELS[chosen](day) for day in (first + present).astype("M8[D]").tolist()],
            return_inverse=True,
        )
        if len(labels) <= 36:
            break
    if len(labels) > MOST_PERIODS:
        raise BadInput(f"The dates span over {MOST_PERIODS} {chosen}s. Choose a longer --period.")
    by_day = np.full(present[-1] + 2, len(labels), np.int16)  # the last place is for rows with no date
    by_day[present] = codes
    return chosen, cohorts.Subgroup(by_day[days], (*labels.tolist(), MISSING_LEVEL))


def by_period(
    periods: cohorts.Subgroup, sample: stats.Sample, thresholds: Sequence[float]
) -> tuple[dict[str, Performance], list[int]]:
    """Nothing is hidden yet. Also the distinct patients in each period."""
    table, patients = {}, []
    for code, part in sample.split(periods.codes):
        table[periods.levels[code]] = performance(part, thresholds)
        patients.append(part.patient_count)
    return table, patients
