"""Importing a file of outcomes. It is checked whole before any of it is kept."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

import numpy as np
from sqlalchemy import select

from clinigate.cohorts import Columns, Data, column_names, find_column
from clinigate.cohorts.arrays import Floats
from clinigate.cohorts.columns import Layout
from clinigate.cohorts.graded_outcomes import find_measurement, read_outcome_column
from clinigate.cohorts.headers import listed, split_unit, words
from clinigate.cohorts.quantities import read_measurements
from clinigate.contracts.errors import BadInput
from clinigate.contracts.manifest import Manifest
from clinigate.contracts.plan import Plan
from clinigate.monitoring.feeds import cells, declaring, receiving
from clinigate.monitoring.feeds.receiving import Receipt, Rejection
from clinigate.monitoring.feeds.statements import Statement
from clinigate.store import audit
from clinigate.store.database import Store
from clinigate.store.sql import execute
from clinigate.store.tables import outcome_files

MOST_LINES = 10
_ONSETS = ("occurred_at", "event_date", "event_time", "event_at", "outcome_date", "outcome_time", "onset")
_TIME_WORDS = {"date", "time", "datetime", "timestamp", "dttm", "dt", "at", "on"}


@dataclass(frozen=True)
class Wanted:
    """The columns that the user named. None looks for the usual names, and "" does without."""

    encounter: str | None = None
    prediction: str | None = None
    patient: str | None = None
    outcome: str | None = None
    occurred: str | None = None
    recorded: str | None = None
    attributes: Sequence[str] = ()


@dataclass(frozen=True)
class OutcomesImported:
    model: str
    rows: int
    blank: int
    """Rows with no outcome. They change nothing."""
    new: int
    corrections: int
    duplicates: int
    outdated: int
    """Kept, but a statement that was recorded later still holds."""
    matched: int
    unmatched: int
    unmatched_lines: list[int]
    """The first few."""
    complete_through: date | None
    columns: list[str]
    """Those that were read."""
    notes: list[str]


def import_file(
    store: Store,
    model: str,
    manifest: Manifest,
    data: Data,
    plan: Plan,
    wanted: Wanted,
    events_only: bool = False,
    complete: tuple[date | None, date] | None = None,
) -> OutcomesImported:
    """`plan` says only how the file is written. `complete` is the first and last days of a declaration."""
    declaration = declaring.propose(store, model, *complete) if complete else None
    file = _File(data, plan, manifest, wanted, events_only)
    statements, lines = file.statements(store)
    results = receiving.examine(store, model, statements)
    receipts = [file.sound(result, line, lines) for result, line in zip(results, lines, strict=True)]
    if declaration:
        declaring.check_events(store, declaration, statements, receipts)
    # An old file must not undo the corrections that came after it.
    sha256 = _sha256(statements)
    if imported := _imported_at(store, model, sha256):
        receipts = [receipt._replace(status="duplicate") for receipt in receipts]
        day = imported.astimezone(store.settings.zone).date()
        file.notes.append(
            f"These rows were imported on {day}. To state them afresh, add a column recorded_at."
        )
    elif statements:
        receiving.keep(store, model, statements, receipts)
        _remember(store, model, sha256, len(statements))
    if declaration:
        declaring.declare(store, declaration, statements)
    if early := sum(receipt.early for receipt in receipts):
        file.notes.append(
            f"Events dated before their prediction ({early:,}) count as neither events nor non-events. "
            "If that is a surprise, check that predictions are sent with `as_of`."
        )
    if second := sum(receipt.second for receipt in receipts if receipt.status == "new"):
        file.notes.append(
            f"Where an encounter already had an earlier event ({second:,}), that one still counts. If its "
            "date was wrong, send a non-event and then the right date."
        )
    counts = Counter(receipt.status for receipt in receipts)
    unmatched = [line for line, receipt in zip(lines, receipts, strict=True) if not receipt.matched]
    return OutcomesImported(
        model=model,
        rows=file.rows,
        blank=file.rows - len(statements),
        new=counts["new"],
        corrections=counts["correction"],
        duplicates=counts["duplicate"],
        outdated=counts["outdated"],
        matched=len(statements) - len(unmatched),
        unmatched=len(unmatched),
        unmatched_lines=unmatched[:MOST_LINES],
        complete_through=complete[1] if complete else None,
        columns=[*file.names.values(), *file.attributes],
        notes=file.notes,
    )


class _File:
    def __init__(self, data: Data, plan: Plan, manifest: Manifest, wanted: Wanted, events_only: bool) -> None:
        outcome, quantity = manifest.outcome.column, manifest.quantity
        if quantity and events_only:
            raise BadInput(declaring.NO_EVENTS.format(manifest.name))
        usual: dict[str, tuple[str | None, ...]] = {
            "encounter": (manifest.encounter, "encounter_id"),
            "prediction": ("prediction_id",),
            "patient": (manifest.patient, "patient_id"),
            "outcome": (outcome, "outcome"),
            "occurred": (*_ONSETS, f"{outcome}_at", f"{outcome}_date"),
            "recorded": ("recorded_at",),
        }
        if quantity:
            usual["occurred"] += ("measured_at",)
        known = [name for role, names in usual.items() for name in (getattr(wanted, role), *names) if name]
        header = column_names(data, plan, known)
        if not plan.positive:
            usual["outcome"] = (find_measurement(manifest.outcome.measurement, header), *usual["outcome"])
        if quantity:  # its heading may end in a unit
            usual["outcome"] += (*(at for at in header if find_column(split_unit(at)[0], [outcome])), "value")
        chosen = {role: cells.choose_column(getattr(wanted, role), header, *usual[role]) for role in usual}
        self.names = {role: name for role, name in chosen.items() if name}
        self.attributes = () if events_only else cells.attribute_columns(manifest, header, wanted.attributes)
        self.layout = Layout(data, plan, [*self.names.values(), *self.attributes])
        self.manifest, self.events_only = manifest, events_only
        self.rows = 0
        self.notes: list[str] = []
        self._check_columns(wanted)

    def _check_columns(self, wanted: Wanted) -> None:
        name, header = self.layout.source.name, self.layout.source.header
        if not self.names.keys() & {"encounter", "prediction"}:
            raise BadInput(
                f"{name} has no column encounter_id or prediction_id. Name one with --encounter or "
                f"--prediction. It has: {listed(header)}."
            )
        if "outcome" not in self.names and not self.events_only:
            otherwise = " or, if every row is an event, add --events-only" * (not self.manifest.quantity)
            raise BadInput(
                f"{name} has no column {self.manifest.outcome.column}. Name the outcome with --outcome"
                f"{otherwise}. It has: {listed(header)}."
            )
        if self.events_only and wanted.attributes:
            raise BadInput("A list of events cannot bring attributes, since only events would have them.")
        if self.events_only and wanted.occurred is None and "occurred" not in self.names:
            used = [*self.names.values(), self.manifest.time or "as_of"]
            for heading in header:
                if _TIME_WORDS.intersection(words(heading)[-1:]) and not find_column(heading, used):
                    raise BadInput(
                        f"If '{heading}' in {name} is when each event happened, add --occurred "
                        f"'{heading}', so that those after the horizon do not count. If not, add "
                        "--occurred ''."
                    )

    def statements(self, store: Store) -> tuple[list[Statement], list[int]]:
        """Those of the rows that have an outcome, and their lines."""
        loaded = self.layout.source.load(list(self.layout.positions.values()))
        if self.events_only and len(loaded.lines) == len(loaded.furniture):
            return [], []
        columns = self.layout.over(loaded)
        self.rows = int(columns.exclusions.kept.sum())
        events, zone = self._events(columns), store.settings.zone
        prediction_ids = self._prediction_ids(columns)
        encounters, patients = (
            cells.folded_ids(columns, self.names.get(role)) for role in ("encounter", "patient")
        )
        occurred, recorded = (
            [None if math.isnan(at) else at for at in cells.seconds(columns.times(name), zone).tolist()]
            if (name := self.names.get(role))
            else [None] * len(events)
            for role in ("occurred", "recorded")
        )
        attributes, rows = (
            cells.attributes(columns, self.attributes),
            np.flatnonzero(~np.isnan(events)).tolist(),
        )
        measured = bool(self.manifest.quantity)
        happened = ((events == 1) & (not measured)).tolist()
        statements = [
            Statement(
                prediction_ids[row],
                encounters[row],
                patients[row],
                happened[row],
                occurred[row] if happened[row] or measured or self.manifest.outcome.measurement else None,
                recorded[row],
                happened[row] and self.events_only,
                attributes[row],
                float(events[row]) if measured else None,
            )
            for row in rows
        ]
        return statements, columns.lines[rows].tolist()

    def _prediction_ids(self, columns: Columns) -> list[str]:
        if name := self.names.get("prediction"):
            blank = columns.ids(name).blank
            return [
                "" if lacks else text.lower() for text, lacks in zip(columns.text(name), blank, strict=True)
            ]
        return [""] * len(columns.lines)

    def _events(self, columns: Columns) -> Floats:
        if not (name := self.names.get("outcome")):
            return np.where(columns.exclusions.kept, 1, np.nan)
        column, plan, outcome = columns.cells(name), self.layout.plan, self.manifest.outcome
        if quantity := self.manifest.quantity:
            values, faults, notes = read_measurements(columns, name, quantity, columns.exclusions.kept)
            for rows, _ in faults:
                if rows.any():
                    raise column.error(
                        f"is not {quantity.measurement.expected}. Correct it, or leave it blank.", rows
                    )
            self.notes += notes
            return values
        presumed = plan.positive is None
        positive = outcome.positive if presumed else plan.positive
        found = read_outcome_column(columns, name, positive, presumed, outcome.measurement)
        if found.unreadable.any():
            raise column.error("is not an outcome. Correct it, or leave it blank.", found.unreadable)
        if self.events_only and (blank := np.isnan(found.values) & columns.exclusions.kept).any():
            raise column.error(
                "leaves it open whether this is an event. Fill it in, or remove the row.", blank
            )
        self.notes += found.notes
        return found.values

    def sound(self, result: Receipt | Rejection, line: int, lines: Sequence[int]) -> Receipt:
        if isinstance(result, Receipt):
            return result
        source = self.layout.source
        other = "" if result.other is None else f" ({source.place} {lines[result.other]})"
        raise BadInput(
            f"{source.name}, {source.place} {line}: {result.field}: {result.detail}{other}. "
            "Correct the file; nothing was imported."
        )


def _sha256(statements: Sequence[Statement]) -> str:
    """Of what the file says, so that saving it in another form does not make it a new one."""
    digest = hashlib.sha256()
    for statement in statements:
        digest.update(repr(tuple(statement)).encode())
    return digest.hexdigest()


def _imported_at(store: Store, model: str, sha256: str) -> datetime | None:
    files = outcome_files.c
    with store.connect() as connection:
        at: datetime | None = connection.scalar(
            select(files.at).where(files.model == model, files.sha256 == sha256)
        )
    return at


def _remember(store: Store, model: str, sha256: str, rows: int) -> None:
    with store.transaction() as connection:
        execute(
            connection,
            "INSERT INTO outcome_files VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            [(model, sha256, datetime.now(UTC).timestamp())],
        )
        audit.record(connection, store.actor, "import outcomes", model, rows=rows, sha256=sha256)
