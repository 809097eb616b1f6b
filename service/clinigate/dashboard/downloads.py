"""Any table as CSV. It is made from the page's own cells, so what the page hides stays hidden."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from litestar import Response

from clinigate.contracts.errors import NotFound
from clinigate.dashboard.pages import Page
from clinigate.reports import formats
from clinigate.reports.tables import Cell, Row, Table, count_cell, measure_cell
from clinigate.validation.measures import Measure


@dataclass(frozen=True)
class Datum(Cell):
    values: Mapping[str, object] = field(default_factory=dict)
    """What the file has in place of the text, by the ending that each adds to the column's heading."""


def exact(cell: Cell, value: object, **more: object) -> Datum:
    """A cell that downloads as `value`, with `more` in columns beside it."""
    values = {"": value} | {f" {name.replace('_', ' ')}": extra for name, extra in more.items()}
    return Datum(**vars(cell), values=values)


def counted(n: int | None) -> Datum:
    return exact(count_cell(n), "hidden" if n is None else n)


def share(value: float | None, absent: str = "hidden", style: str = ".1%") -> Datum:
    if value is None:
        return exact(count_cell(None) if absent == "hidden" else Cell(absent, absent=True), absent)
    return exact(Cell(formats.number(value, style)), value)


def measured(measure: Measure, style: str = ".2f", cell: Cell | None = None) -> Datum:
    low, high = measure.ci or (None, None)
    estimate = "hidden" if measure.hidden else measure.estimate
    return exact(cell or measure_cell(measure, style), estimate, low=low, high=high)


def table_named(name: str, candidates: Iterable[object]) -> Page:
    table = next((found for found in candidates if isinstance(found, Table) and found.id == name), None)
    if table is None:
        raise NotFound("This page has no such table to download.")
    grouped = any(row.group for row in table.rows)
    records = [_record(table, row, grouped) for row in table.rows]
    headings = list(dict.fromkeys(heading for record in records for heading in record))
    rows = ([record.get(heading) for heading in headings] for record in records)
    return as_file(name, headings or [column.heading for column in table.columns], rows)


def as_file(name: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Page:
    text = io.StringIO()
    # Every text is quoted, since a spreadsheet set up for another country splits at semicolons.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in (headings, *rows))
    headers = {"content-disposition": f'attachment; filename="{name}.csv"'}
    return Response(text.getvalue().encode("utf-8-sig", "replace"), media_type="text/csv", headers=headers)


def _record(table: Table, row: Row, grouped: bool) -> dict[str, object]:
    record: dict[str, object] = {"Group": row.group} if grouped else {}
    for column, cell in zip(table.columns, row.cells, strict=False):
        values = cell.values if isinstance(cell, Datum) else {"": f"{cell.text} {cell.detail}".strip()}
        record |= {column.heading + ending: value for ending, value in values.items()}
    return record


def _inert(value: object) -> object:
    """Text that a spreadsheet will show and never run."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
