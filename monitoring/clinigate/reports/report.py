"""A validation as one HTML file that needs no script and no network."""

from clinigate.reports import charts, formats, groups, overall
from clinigate.reports.pages import render
from clinigate.validation.result import Validation


def render_report(result: Validation) -> str:
    levels, repeated = groups.levels(result), result.repeated
    return render(
        "report.html",
        result=result,
        dates=formats.days(result.cohort.first_date, result.cohort.last_date),
        threshold=None if result.threshold is None else formats.score(result.threshold, result.scale),
        crowd=_crowd(result),
        flow=overall.flow(result),
        figures=charts.figures(result),
        measures=overall.measures(result),
        thresholds=overall.thresholds(result),
        forest=groups.forest(result, levels),
        subgroup_rates=groups.flagging(result, levels),
        gaps=groups.gaps(result, levels),
        subgroups_left_out=sum(map(len, result.subgroups.values())) - len(levels),
        periods=groups.periods(result),
        drift=overall.drift(result),
        comparison=result.comparison and overall.comparison(result, result.comparison),
        alerting=repeated and overall.alerting(result, repeated),
        horizons=repeated and overall.horizons(repeated),
        settings=overall.plan_settings(result),
    )


def _crowd(result: Validation) -> list[tuple[str, str, int]]:
    """A hundred patients, by what the chosen threshold does for them."""
    for at in result.overall.thresholds[:1]:
        if at.tp is not None and at.fp is not None and at.fn is not None:
            flagged, caught, missed = (
                round(100 * n / result.overall.n) for n in (at.tp + at.fp, at.tp, at.fn)
            )
            return [
                ("caught", "flagged, and have the event", caught),
                ("alarmed", "flagged, and do not", flagged - caught),
                ("missed", "not flagged, and have the event", missed),
                ("spared", "not flagged, and do not", 100 - flagged - missed),
            ]
    return []
