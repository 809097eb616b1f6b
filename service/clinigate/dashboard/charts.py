"""A model's charts over time. One that cannot be drawn carries the reason."""

from collections.abc import Callable, Sequence
from datetime import date

from clinigate.dashboard.heatmap import LARGE, Watched
from clinigate.dashboard.scopes import Scope, periods
from clinigate.monitoring.result import Group, Performance, Window
from clinigate.reports import formats
from clinigate.reports.axes import Axis
from clinigate.reports.plots import Figure, Mark
from clinigate.reports.timelines import Days, Span, Timeline, fitted
from clinigate.validation.measures import Measure

Pick = Callable[[Performance], Measure | None]
RATIOS = (0.0, 2.5)


def volume(scope: Scope) -> Figure:
    windows = scope.windows
    counts, usual = _spans(windows, lambda at: at.volume.n), _spans(windows, lambda at: at.volume.usual)
    plot = _timeline(scope, fitted([*counts, *usual], 0, title=""), counts, ",.0f")
    plot.columns(counts, "hollow", f"Predictions a {scope.unit}")
    plot.columns(_spans(windows, lambda at: at.volume.refused), "solid", "Refused")
    plot.series(usual, "reference", "Usual")
    plot.flags(_spans([at for at in windows if at.volume.state == "alert"]), "Alert")
    return _figure(
        scope, "volume", "Volume", "", plot, counts, "No prediction was logged, or too few to show."
    )


def alert_rate(scope: Scope) -> Figure:
    assert scope.result
    rates = [_span(at.start, at.end, at.alert_rate.rate) for at in scope.windows]
    usual = scope.result.reference.alert_rate if scope.result.reference else None
    plot = _timeline(scope, fitted(rates, 0, usual, title="", percent=True), rates, ".1%")
    plot.intervals(rates, "95% interval")
    plot.level(usual, "reference", "Reference")
    plot.series(rates, "main", "Flagged")
    plot.flags(_spans([at for at in scope.windows if at.alert_rate.state == "alert"]), "Alert")
    why = "This version has no threshold." if scope.result.threshold is None else _TOO_FEW
    return _figure(scope, "alert-rate", "Alert rate: patients flagged", "", plot, rates, why)


def completeness(scope: Scope) -> Figure:
    windows = scope.windows
    known = _spans(windows, lambda at: at.outcomes.completeness)
    plot = _timeline(scope, fitted([], 0, 1, title="", percent=True), known, ".0%")
    plot.series(_spans(windows, lambda at: at.outcomes.completeness_flagged), "other", "Flagged")
    plot.series(known, "main", "All patients")
    plot.flags(_spans([at for at in windows if at.outcomes.state == "alert" and not at.performance]), "Alert")
    return _figure(
        scope, "completeness", "Outcomes received", "", _pending(scope, plot), known, _no_outcomes(scope)
    )


def calibration(scope: Scope, group: Callable[[Performance], Group | None] = lambda at: at) -> Figure:
    spans, plot = _measure(scope, lambda at: getattr(group(at), "oe", None), (0.8, 1.25), RATIOS)
    plot.level(1, "reference", "Ideal")
    how = "Observed over expected events. Above 1, the risks are too low."
    return _figure(scope, "oe", "Calibration: O:E", how, plot, spans, _no_outcomes(scope, "oe"))


def slope(scope: Scope) -> Figure:
    spans, plot = _measure(scope, lambda at: at.slope, (0.8, 1.25), RATIOS)
    plot.level(1, "reference", "Ideal")
    how = "Below 1, the risks are too extreme."
    return _figure(scope, "slope", "Calibration slope", how, plot, spans, _no_outcomes(scope, "slope"))


def discrimination(scope: Scope, group: Callable[[Performance], Group | None] = lambda at: at) -> Figure:
    assert scope.result
    usual = scope.result.reference.auc.estimate if scope.result.reference else None
    expected = _pooled(scope.windows, lambda at: getattr(group(at), "model_based_concordance", None))
    always = (0.6, 0.8, usual, *(span.value for span in expected))
    spans, plot = _measure(scope, lambda at: getattr(group(at), "auc", None), always, (0.4, 1))
    plot.level(usual, "reference", "Reference")
    plot.series(expected, "other", "Model-based concordance")
    how = "Both lines down: a narrower case mix. AUC alone: the model." * any(span.value for span in expected)
    return _figure(scope, "auc", "Discrimination: AUC", how, plot, spans, _no_outcomes(scope, "auc"))


def of_column(scope: Scope, column: Watched) -> list[Figure]:
    windows, usual = scope.windows, column.reference
    distances = _spans(windows, lambda at: column.at(at).distance)
    drift = _timeline(scope, fitted(distances, 0, 0.2, title=""), distances, ".2f")
    drift.level(LARGE, "reference", "Large")
    drift.series(distances, "main", "Distance")
    drift.flags(_spans([at for at in windows if column.at(at).state == "alert"]), "Alert")
    gaps = _spans(windows, lambda at: column.at(at).missing)
    missing = _timeline(scope, fitted(gaps, 0, 0.05, usual.missing, title="", percent=True), gaps, ".1%")
    missing.level(usual.missing, "reference", "Reference")
    missing.series(gaps, "main", "Missing")
    figures = [
        _figure(scope, "distance", "Distance from the reference", "", drift, distances, _TOO_FEW),
        _figure(scope, "missing", "Missing values", "", missing, gaps, _TOO_FEW),
    ]
    if usual.quartiles:
        middles = [
            Span(at.start, at.end, q[1], (q[0], q[2])) for at in windows if (q := column.at(at).quartiles)
        ]
        values = _timeline(scope, fitted(middles, *usual.quartiles, title=""), middles, ",.4g")
        values.intervals(middles, "Middle half")
        values.level(usual.quartiles[1], "reference", "Reference")
        values.series(middles, "main", "Median")
        title = f"Values, in {usual.unit}" if usual.unit else "Values"
        figures.insert(0, _figure(scope, "values", title, "", values, middles, _TOO_FEW))
    return figures


def against_live(scope: Scope) -> list[Figure]:
    def both(name: str, title: str, ours: list[Span], live: list[Span], why: str, *always: float) -> Figure:
        rates = name == "alert-rate"
        y = fitted([*ours, *live], *always, title="", percent=rates, within=RATIOS)
        plot = _timeline(scope, y, ours, ".1%" if rates else ".2f")
        plot.intervals(ours, "95% interval")
        plot.series(live, "other", "Live")
        plot.series(ours, "main", "Shadow")
        return _figure(scope, name, title, "", plot if rates else _pending(scope, plot), ours, why)

    def agreed(name: str) -> list[Span]:
        return _spans(scope.windows, lambda at: getattr(at.against_live, name, None))

    def judged(name: str) -> list[Span]:
        return _pooled(scope.windows, lambda at: getattr(at.against_live, name, None))

    why = _no_outcomes(scope)
    return [
        both("alert-rate", "Patients flagged", agreed("alert_rate"), agreed("live_alert_rate"), _TOO_FEW, 0),
        both("oe", "Calibration: O:E", judged("oe"), judged("live_oe"), why, 0.8, 1.25),
        both("auc", "Discrimination: AUC", judged("auc"), judged("live_auc"), why, 0.6, 0.8),
    ]


def _measure(
    scope: Scope, pick: Pick, always: Sequence[float | None], within: tuple[float, float]
) -> tuple[list[Span], Timeline]:
    spans = _pooled(scope.windows, pick)
    earlier = [span for windows in reversed(scope.earlier) for span in _pooled(windows, pick)]
    y = fitted([*earlier, *spans], *always, title="", within=within)
    plot = _timeline(scope, y, spans, ".2f", min((span.first for span in earlier), default=None))
    plot.intervals([*earlier, *spans], "95% interval")
    plot.series(earlier, "earlier", "Earlier versions")
    plot.series(spans, "main", f"Version {scope.version.version}")
    return [*earlier, *spans], _pending(scope, plot)


def _timeline(
    scope: Scope, y: Axis, spans: Sequence[Span], style: str, first: date | None = None
) -> Timeline:
    values = [span.value for span in spans if span.value is not None] or [0]
    low, high, last = (formats.number(value, style) for value in (min(values), max(values), values[-1]))
    x = Days.between(max(first, scope.dates[0]) if first else scope.windows[0].start, scope.windows[-1].end)
    return Timeline(
        x, y, f"It ranges from {low} to {high}, and is {last} at the end. The table has every value."
    )


def _pending(scope: Scope, plot: Timeline) -> Timeline:
    waiting = [at for at in scope.windows if at.outcomes.state == "not yet matured"]
    plot.shade(_spans(waiting), "Not yet matured")
    return plot


def _figure(
    scope: Scope, name: str, title: str, how: str, plot: Timeline, spans: Sequence[Span], why_not: str
) -> Figure:
    if all(span.value is None for span in spans):
        return Figure(name, title, how, None, why_not)
    changes = {
        day: number for day, number in scope.changes.items() if plot.x.low <= day.toordinal() < plot.x.high
    }
    named = "; ".join(f"v{number} live on {formats.day(day)}" for day, number in changes.items())
    lines = "".join(f"M{plot.across(day.toordinal() + 0.5):g} 0V{plot.height}" for day in changes)
    if changes:
        plot.marks.insert(1, Mark("threshold", lines, named if len(changes) < 3 else "A version went live"))
    return Figure(name, title, how, plot)


def _no_outcomes(scope: Scope, measure: str = "auc") -> str:
    assert scope.result
    if judged := periods(scope.windows):
        return formats.sentence(getattr(judged[-1], measure).reason or _TOO_FEW)
    check = scope.result.checks.get("outcomes")
    return check.reason if check and check.state != "ok" else "No outcomes have matured in these dates."


def _spans(windows: Sequence[Window], pick: Callable[[Window], float | None] = lambda _: None) -> list[Span]:
    return [Span(window.start, window.end, pick(window)) for window in windows]


def _pooled(windows: list[Window], pick: Pick) -> list[Span]:
    return [_span(at.start, at.end, measure) for at in periods(windows) if (measure := pick(at))]


def _span(first: date, last: date, measure: Measure) -> Span:
    return Span(first, last, None) if measure.hidden else Span(first, last, measure.estimate, measure.ci)


_TOO_FEW = "There are too few patients to show."
