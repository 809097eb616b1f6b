"""A model's front page, and one input in one window against the reference."""

from litestar import get

from clinigate.contracts.errors import NotFound
from clinigate.dashboard import charts, downloads
from clinigate.dashboard.conditions import CHECKS, WORDS, state_cell
from clinigate.dashboard.downloads import Datum, exact, share
from clinigate.dashboard.heatmap import MOST_WINDOWS, USUAL_ROWS, Watched, heatmap, watched_in
from clinigate.dashboard.pages import Page
from clinigate.dashboard.scopes import Scope, day_in
from clinigate.dashboard.visits import Visit
from clinigate.monitoring.result import ColumnWindow, Window
from clinigate.reports import formats
from clinigate.reports.tables import Cell, Column, Row, Table


@get("/models/{model:str}", sync_to_thread=True)
def front(visit: Visit, model: str) -> Page:
    scope = Scope.of(visit, model)
    columns = _columns(scope)
    if visit.query("download") == "drift":
        return _drift_file(scope, columns)
    drawn = (
        charts.volume,
        charts.alert_rate,
        charts.completeness,
        charts.calibration,
        charts.discrimination,
        charts.slope,
    )
    rows = len(columns) if visit.query("rows") == "all" else USUAL_ROWS
    return scope.page(
        "front.html",
        words=WORDS,
        checks=CHECKS,
        heatmap=heatmap(scope, columns, scope.windows, rows) if columns and scope.windows else None,
        figures=[draw(scope) for draw in drawn] if scope.windows else [],
    )


@get("/models/{model:str}/drift", sync_to_thread=True)
def drift(visit: Visit, model: str) -> Page:
    scope = Scope.of(visit, model)
    # An alert names the score by its name in the reference, and an input of that name comes first.
    name, columns = visit.query("input"), reversed(_columns(scope))
    column = next((found for found in columns if name in (found.name, found.reference.name)), None)
    if column is None:
        raise NotFound(f"{scope.version} has no reference for an input of that name.")
    day = day_in(visit, "window")
    if day and day < scope.dates[0] and not scope.since:
        scope = scope.since_day(day)
    windows = scope.windows
    if not windows:
        return scope.page("drift.html", column=column, window=None)
    # With no day asked for, the newest window that has been judged.
    judged = [at for at in windows if column.at(at).state != "in progress"] or windows
    window = next((at for at in windows if at.start <= day <= at.end), None) if day else judged[-1]
    if window is None:
        raise NotFound("No window within the chosen dates holds that day.")
    place = [at.start for at in windows].index(window.start)
    around = windows[: max(place + MOST_WINDOWS // 2, MOST_WINDOWS)]
    return scope.page(
        "drift.html",
        column=column,
        window=window,
        seen=column.at(window),
        state=state_cell(column.at(window).state),
        before=windows[place - 1] if place else None,
        after=windows[place + 1] if place + 1 < len(windows) else None,
        heatmap=heatmap(scope, [column], around, 1),
        bars=_bars(column, window),
        figures=charts.of_column(scope, column),
        history=_history(scope, column),
        alerts=[alert for alert in scope.alerts if alert.subject == column.reference.name],
    )


def _columns(scope: Scope) -> list[Watched]:
    return watched_in(scope.result.reference) if scope.result and scope.result.reference else []


def _bars(column: Watched, window: Window) -> Table:
    usual, now = column.reference, column.at(window).shares
    rows = [
        Row([Cell(label), share(then), share(now[place]) if now else share(None, "none to show")])
        for place, (label, then) in enumerate(zip(usual.labels, usual.shares, strict=True))
    ]
    columns = [Column("Range" if usual.kind == "number" else "Level"), Column("Reference"), Column("Now")]
    return Table("reference-against-now", "Reference against now", columns, rows)


def _history(scope: Scope, column: Watched) -> Table:
    rows = []
    for window in reversed(scope.windows):
        seen, link = column.at(window), scope.link("/drift", input=column.name, window=window.start)
        distance = "" if seen.distance is None else formats.number(seen.distance, ".2f")
        cells = [
            exact(Cell(scope.label(window.start), link=link), window.start),
            state_cell(seen.state),
            exact(
                Cell(distance, f"over {seen.pooled} {scope.unit}s" * (seen.pooled > 1)),
                seen.distance,
                windows_pooled=seen.pooled,
            ),
            share(seen.missing, "hidden" if window.volume.n != 0 else ""),
        ]
        rows.append(Row(cells + [_middle(seen)] * (column.reference.kind == "number")))
    columns = [
        Column("Window", prose=True),
        Column("State", prose=True),
        Column("Distance"),
        Column("Missing"),
    ]
    columns += [Column("Median", "middle half")] * (column.reference.kind == "number")
    return Table("input-by-window", f"By {scope.unit}", columns, rows)


def _middle(seen: ColumnWindow) -> Datum:
    low, median, high = seen.quartiles or (None, None, None)
    texts = [formats.number(value, ",.4g") for value in seen.quartiles or ()]
    cell = Cell(texts[1], f"{texts[0]} to {texts[2]}") if texts else Cell("")
    return exact(cell, median, lower_quartile=low, upper_quartile=high)


def _drift_file(scope: Scope, columns: list[Watched]) -> Page:
    rows = (
        (
            column.title,
            window.start,
            (seen := column.at(window)).state,
            seen.distance,
            seen.pooled,
            seen.missing,
        )
        for column in columns
        for window in scope.windows
    )
    return downloads.as_file(
        "drift", ("Input", "Window", "State", "Distance", "Windows pooled", "Missing"), rows
    )


HANDLERS = [front, drift]
