"""The whole analysis of risks or points, from a study's rows to its verdict."""

import numpy as np

from clinigate import stats
from clinigate.cohorts import Data
from clinigate.contracts.fingerprints import repeats_fitted_rows
from clinigate.contracts.plan import Limits
from clinigate.validation import advice, record, verdict
from clinigate.validation.charts import charts
from clinigate.validation.comparison import comparison
from clinigate.validation.drift import ranked_drift
from clinigate.validation.film_drift import shortcut, unlike_training
from clinigate.validation.measures import Overall
from clinigate.validation.performance import judged_measures, overall, performance, targets
from clinigate.validation.periods import by_period
from clinigate.validation.planning import chosen_by_outcome, limits_for, looser_limits
from clinigate.validation.repeated import repeated
from clinigate.validation.result import CohortTested, Criterion, LimitsUsed, Validation
from clinigate.validation.study import Study
from clinigate.validation.subgroups import by_subgroup


def analyse(study: Study, reference: "Data | None" = None) -> Validation:
    analysed, plan, thresholds = study.analysed, study.plan, study.thresholds
    sample, chosen = _sample(study), next(iter(thresholds), None)
    limits = limits_for(plan.limits, study.tested.development_auc, risks=not sample.not_risks)
    judged, curve = judged_measures(sample), stats.calibration_curve(sample)
    whole = overall(sample, thresholds, judged, curve)
    tested = record.cohort_tested(
        study.cohort, analysed, study.encounters.events if study.encounters else None
    )
    subgroups = by_subgroup(study.cohort, analysed, sample, thresholds, limits)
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
        **record.record_of(study, tested, subgroups, drift, reference),
        verdict=decided,
        summary=summary,
        criteria=criteria,
        next_steps=next_steps,
        more_patients=more,
        workload=advice.workload(crowd) if crowd else None,
        crowd=crowd,
        caveats=caveats,
        notes=_notes(study, sample) + record.notes_on_drift(drift, reference),
        scale="points" if sample.not_risks else "probability",
        threshold=chosen,
        overall=whole,
        targets=targets(sample, plan),
        subgroups=subgroups,
        **by_period(analysed, sample, lambda part: performance(part, thresholds)),
        comparison=comparison(analysed, sample, whole, thresholds),
        repeated=study.encounters and repeated(study.encounters, sample, thresholds),
        charts=charts(sample, curve, chosen, plan.min_cell),
        limits=limits,
    )


def _sample(study: Study) -> stats.Sample:
    analysed = study.analysed
    assert analysed.score is not None
    assert analysed.outcome is not None
    not_risks = None
    if analysed.scale == "points":
        highest = study.encounters or (study.manifest and not study.manifest.points)
        not_risks = "an encounter's highest score is not a risk" if highest else "points are not risks"
    return stats.Sample.of(analysed.score, analysed.outcome, record.clusters(analysed), not_risks=not_risks)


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


def _criteria(
    study: Study,
    whole: Overall,
    tested: CohortTested,
    subgroups: record.Tables,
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
        criteria.append(record.independence(study.analysed, _copied(study)))
    return verdict.allowing_for(study.gap, criteria + record.subgroup_criterion(subgroups))


def _copied(study: Study) -> bool:
    rows, fingerprints = study.analysed, study.candidate.fitted_events if study.candidate else b""
    assert rows.outcome is not None
    assert rows.score is not None
    return bool(fingerprints) and repeats_fitted_rows(fingerprints, rows.inputs, rows.outcome, rows.score)


def _caveats(study: Study, limits: LimitsUsed) -> list[str]:
    manifest, risks = study.manifest, limits.oe is not None
    if manifest is None:
        return looser_limits(limits, limits_for(Limits(), study.plan.development_auc, risks))
    # The manifest's own development AUC sets the default, whatever the plan claims it was.
    default = limits_for(Limits(), manifest.development_auc, risks)
    return looser_limits(limits, default) + record.lapses(study, study.analysed)


def _notes(study: Study, sample: stats.Sample) -> list[str]:
    notes = record.notes_on_reading(study)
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
    return notes
