"""A study's whole analysis, from its rows to its verdict."""

from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from clinigate import stats
from clinigate.cohorts import Cohort, Data, Kind, Times
from clinigate.contracts.errors import BadInput
from clinigate.contracts.fingerprints import repeats_fitted_rows
from clinigate.contracts.plan import Limits
from clinigate.validation import advice, hiding, verdict
from clinigate.validation.charts import charts
from clinigate.validation.comparison import comparison
from clinigate.validation.drift import ranked_drift
from clinigate.validation.film_drift import from_elsewhere, shortcut, unlike_training
from clinigate.validation.measures import Overall, Status
from clinigate.validation.performance import judged_measures, overall, targets
from clinigate.validation.planning import (
    chosen_by_outcome,
    limits_for,
    looser_limits,
    unchecked_subgroups,
    without_ids,
)
from clinigate.validation.repeated import repeated
from clinigate.validation.result import CohortTested, Criterion, Drift, LimitsUsed, Step, Validation
from clinigate.validation.scoring import SUPERSEDED
from clinigate.validation.study import Study
from clinigate.validation.subgroups import by_period, by_subgroup, periods_of

Tables = Mapping[str, Mapping[str, Any]]
"""By column and level, rows that have a `status`."""
LOOKALIKES_BY_CHANCE = 0.01


def analyse(study: Study, reference: "Data | None" = None) -> Validation:
    analysed, plan, thresholds = study.analysed, study.plan, study.thresholds
    sample, chosen = _sample(study), next(iter(thresholds), None)
    limits = limits_for(plan.limits, study.tested.development_auc, risks=not sample.not_risks)
    judged, curve = judged_measures(sample), stats.calibration_curve(sample)
    whole = overall(sample, thresholds, judged, curve)
    tested = cohort_tested(study.cohort, analysed, study.encounters.events if study.encounters else None)
    # Statuses are settled on the true values, before any is hidden.
    subgroups, patients = by_subgroup(study.cohort, analysed, sample, thresholds, limits)
    subgroups = hiding.hide_subgroups(subgroups, patients, analysed, plan.min_cell)
    drift = ranked_drift(study.beside(reference), subgroups, plan.min_cell)
    counted = _without_copies(study, whole)
    criteria, caveats = _criteria(study, whole, tested, subgroups, limits, counted), _caveats(study, limits)
    caveats += chosen_by_outcome(study.cohort)
    decided, crowd = verdict.decide(criteria), advice.crowd(whole)
    more = (
        advice.more_patients(criteria, judged, limits, sample, min(counted))
        if decided == "inconclusive"
        else None
    )
    if study.gap and study.gap.misleading:
        more, next_steps = None, [advice.SEND_OUTCOMES.format(study.tested.name)]
    elif decided == "pass":
        next_steps = advice.after_pass(study.tested, caveats, bool(thresholds))
    else:
        next_steps = advice.without_pass(criteria, judged, limits, more, study.tested)
    summary = advice.summary(decided, criteria, whole)
    if study.manifest and study.manifest.imaging and reference is None:
        summary = f"{summary} {unlike_training(study.manifest, analysed, drift)}".rstrip()
    if study.manifest and study.manifest.imaging and decided == "fail":
        summary = f"{summary} {shortcut(study.manifest)}".rstrip()
        next_steps = [step.replace(advice.CHECK_INPUTS, advice.TRAIN_HERE) for step in next_steps]
    return Validation(
        **record_of(study, tested, subgroups, drift, reference),
        verdict=decided,
        summary=summary,
        criteria=criteria,
        next_steps=next_steps,
        more_patients=more,
        workload=advice.workload(crowd) if crowd else None,
        crowd=crowd,
        caveats=caveats,
        notes=_notes(study, sample, drift),
        scale="points" if sample.not_risks else "probability",
        threshold=chosen,
        overall=whole,
        targets=targets(sample, plan),
        subgroups=subgroups,
        **_periods(study, sample),
        comparison=comparison(analysed, sample, whole, thresholds),
        repeated=study.encounters and repeated(study.encounters, sample, thresholds),
        charts=charts(sample, curve, chosen, plan.min_cell),
        limits=limits,
    )


def record_of(
    study: Study, tested: CohortTested, subgroups: Tables, drift: list[Drift], reference: "Data | None"
) -> dict[str, Any]:
    """The fields of `Tested` that say what was tested, and on whom."""
    return {
        "vetoes": _named(subgroups, "veto"),
        "excused": _named(subgroups, "excused"),
        "not_assessable": _named(subgroups, "not assessable"),
        "simulated": study.analysed.simulated or bool(study.manifest and study.manifest.simulated),
        "model": study.tested,
        "site": study.plan.site,
        "created_at": datetime.now(UTC).replace(microsecond=0),
        "software": f"clinigate {version('clinigate')}",
        "cohort": tested,
        "excluded": {step.label: step.removed for step in tested.flow[1:]},
        "drift": drift,
        "drift_reference": _reference_name(reference) if drift else None,
        "plan": without_ids(study.cohort).plan,
        "plan_sha256": study.plan.sha256,
    }


def _sample(study: Study) -> stats.Sample:
    analysed = study.analysed
    assert analysed.score is not None
    assert analysed.outcome is not None
    not_risks = None
    if analysed.scale == "points":
        highest = study.encounters or (study.manifest and not study.manifest.points)
        not_risks = "an encounter's highest score is not a risk" if highest else "points are not risks"
    ids = analysed.patient or (analysed.encounter if _repeats_encounters(analysed) else None)
    return stats.Sample.of(analysed.score, analysed.outcome, ids.codes if ids else None, not_risks=not_risks)


def _repeats_encounters(analysed: Cohort) -> bool:
    return analysed.encounter is not None and analysed.encounter.count < len(analysed)


def _without_copies(study: Study, whole: Overall) -> tuple[int, int]:
    """The events and non-events. Rows that a join has repeated must not be what makes them enough."""
    analysed = study.analysed
    assert analysed.score is not None
    sides = analysed.outcome == 1, analysed.outcome == 0
    ids = [found.codes for found in (analysed.patient, analysed.encounter) if found]
    plenty = (np.count_nonzero(np.bincount(ids[0][rows])) >= verdict.EVENTS_TO_PASS for rows in sides)
    if study.encounters or not ids or all(plenty):
        return whole.events, whole.n - whole.events
    times = [analysed.time.instant.view(np.int64)] if analysed.time else []
    keys = np.column_stack([*ids, *times, analysed.score.view(np.int64)])
    events, others = (len(np.unique(keys[rows], axis=0)) for rows in sides)
    return events, others


def cohort_tested(cohort: Cohort, analysed: Cohort, events: Cohort | None = None) -> CohortTested:
    cohort = without_ids(cohort)
    unit = "encounters" if events else "rows"
    counts = cohort.exclusions.counts()
    flow = [Step(label=f"{unit.capitalize()} read", removed=0, remaining=len(cohort))]
    for label in dict.fromkeys(reason.text for reason in counts):
        removed = sum(count for reason, count in counts.items() if reason.text == label)
        flow.append(Step(label=label, removed=removed, remaining=flow[-1].remaining - removed))
    unusable = sum(count for reason, count in counts.items() if reason.kind > Kind.INELIGIBLE)
    times = analysed.time.local[~np.isnat(analysed.time.local)] if analysed.time else np.empty(0)
    first, last = (time.item().date() for time in (times.min(), times.max())) if len(times) else (None, None)
    return CohortTested(
        name=cohort.name,
        sha256=cohort.sha256,
        events_name=events.name if events else None,
        events_sha256=events.sha256 if events else None,
        unit=unit,
        flow=flow,
        # A row that gave way to another of its encounter was eligible, and was scored.
        eligible=len(analysed) + unusable + counts.get(SUPERSEDED, 0),
        unusable=unusable,
        patients=analysed.patient.count if analysed.patient else None,
        first_date=first,
        last_date=last,
        eligibility=[str(rule) for rule in cohort.plan.eligibility],
    )


def _criteria(
    study: Study,
    whole: Overall,
    tested: CohortTested,
    subgroups: Tables,
    limits: LimitsUsed,
    counted: tuple[int, int],
) -> list[Criterion]:
    complete = verdict.completeness(tested.unusable, tested.eligible, tested.unit)
    if study.encounters and complete.status == "met" and study.encounters.unusable_scores:
        scores = verdict.completeness(
            study.encounters.unusable_scores, study.encounters.eligible_scores, "score rows"
        )
        complete = complete if scores.status == "met" else scores
    criteria = [*verdict.performance_criteria(whole, limits, counted), complete]
    if study.candidate and study.candidate.fitted_here:
        ids = study.analysed.patient
        criteria.append(verdict.independence(int(ids.blank.sum()) if ids else None, _copied(study)))
    return verdict.allowing_for(study.gap, criteria + subgroup_criterion(subgroups))


def subgroup_criterion(subgroups: Tables) -> list[Criterion]:
    levels = sum(map(len, subgroups.values()))
    assessed = levels - len(_named(subgroups, "not assessable"))
    return [verdict.no_veto(_named(subgroups, "veto"), assessed, levels)] if levels else []


def _copied(study: Study) -> bool:
    rows, fingerprints = study.analysed, study.candidate.fitted_events if study.candidate else b""
    assert rows.outcome is not None
    assert rows.score is not None
    return bool(fingerprints) and repeats_fitted_rows(fingerprints, rows.inputs, rows.outcome, rows.score)


def _named(subgroups: Tables, status: Status) -> list[str]:
    return [
        f"{column}: {level}"
        for column, table in subgroups.items()
        for level, subgroup in table.items()
        if subgroup.status == status
    ]


def _caveats(study: Study, limits: LimitsUsed) -> list[str]:
    manifest, risks = study.manifest, limits.oe is not None
    if manifest is None:
        return looser_limits(limits, limits_for(Limits(), study.plan.development_auc, risks))
    # The manifest's own development AUC sets the default, whatever the plan claims it was.
    default = limits_for(Limits(), manifest.development_auc, risks)
    return looser_limits(limits, default) + lapses(study, study.analysed)


def lapses(study: Study, judged: Cohort) -> list[str]:
    """Why, limits apart, a registered version's pass on these rows would still need an override."""
    if not (manifest := study.manifest):
        return []
    made_up = ["the patients were simulated"] * (judged.simulated and not manifest.simulated)
    return unchecked_subgroups(manifest, judged) + made_up + _seen(study)


def _seen(study: Study) -> list[str]:
    ids, fitted = study.analysed.patient, study.candidate.fitted if study.candidate else ()
    if from_elsewhere(study.manifest, study.analysed):  # any two hospitals' serial numbers overlap
        return []
    if ids and fitted and ids.share_resembling(fitted) > LOOKALIKES_BY_CHANCE:
        return ["some ids look like those of patients whom the model was fitted on, written another way"]
    return []


def dated(rows: Cohort) -> Times | None:
    """Their times, if any has one."""
    if rows.time is None and rows.plan.period:
        raise BadInput("Results by period need a column of dates: add --time COL.")
    return None if rows.time is None or np.isnat(rows.time.local).all() else rows.time


def _periods(study: Study, sample: stats.Sample) -> dict[str, Any]:
    times, min_cell = dated(study.analysed), study.plan.min_cell
    if times is None:
        return {}
    period, levels = periods_of(times, study.plan.period)
    table, patients = by_period(levels, sample, study.thresholds)
    hidden = hiding.choose(list(table.values()), patients, min_cell)
    return {"period": period, "periods": hiding.hide(table, hidden, min_cell)}


def _reference_name(reference: "Data | None") -> str:
    if reference is None:
        return "the training population"
    return Path(reference).name if isinstance(reference, str | Path) else "the reference cohort"


def notes_on_reading(study: Study) -> list[str]:
    analysed, encounters = study.analysed, study.encounters
    notes = [f"{warning}." for warning in study.manifest.warnings] if study.manifest else []
    notes += without_ids(analysed).notes
    if analysed.patient is None:
        unit = "encounter" if encounters or _repeats_encounters(analysed) else "row"
        notes.append(f"With no --patient column, intervals take each {unit} to be a different patient.")
    elif not study.candidate and (blank := int(analysed.patient.blank.sum())):
        notes.append(f"Rows with no patient id ({blank:,}) are each taken to be a different patient.")
    if not study.candidate and _repeats_encounters(analysed):
        notes.append(
            "Some encounters have several rows, and each counted. For repeated scores, use --events."
        )
    if encounters and encounters.unusable_scores:
        notes.append(
            f"Rows of scores with no usable encounter, time or score: {encounters.unusable_scores:,}."
        )
    return notes


def notes_on_drift(drift: list[Drift]) -> list[str]:
    moved = [column.column for column in drift if column.large]
    return [f"These patients differ markedly from the reference in: {', '.join(moved)}."] * bool(moved)


def _notes(study: Study, sample: stats.Sample, drift: list[Drift]) -> list[str]:
    notes = notes_on_reading(study)
    if study.encounters and not sample.non_events:
        notes.append(
            "The events file must list every encounter, with a blank onset where there was no event."
        )
    certain = stats.certainties(sample)
    if certain.at_zero or certain.at_one:
        notes.append(
            f"Risks of exactly 0 number {certain.at_zero:,} and of exactly 1 {certain.at_one:,}. The outcome "
            f"contradicts {certain.contradicted:,} of them, which weighs heavily on the slope."
        )
    return notes + notes_on_drift(drift)
