"""A file's columns described for a form. Like a drafted plan, it quotes only labels that many rows share."""

import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from python_calamine import CalamineError

from clinigate.cohorts import guesses, subgroups
from clinigate.cohorts.columns import Columns, Layout
from clinigate.cohorts.dates import CHOOSE_ORDER
from clinigate.cohorts.drafts import MOST_CODES, ROWS_SAMPLED, draft_plan
from clinigate.cohorts.encoding import common_labels
from clinigate.cohorts.formats import WORKBOOKS, open_source
from clinigate.cohorts.headers import positions_of
from clinigate.cohorts.reading import planned_columns
from clinigate.cohorts.times import read_times
from clinigate.cohorts.workbooks import Workbook, open_book
from clinigate.contracts.errors import BadInput
from clinigate.contracts.manifest import Manifest
from clinigate.contracts.marks import MISSING, TRUTHS, is_numeral, label_key
from clinigate.contracts.plan import Plan
from clinigate.contracts.survey import Code, Column, Question, Survey

MOST_COLUMNS = 2000
FEWEST_SHARING = Plan().min_cell


def survey_file(path: Path, model: Manifest | None, plan: Plan) -> Survey:
    """`plan` is what has been chosen so far. A workbook that fails is offered again, by sheet."""
    sheets = _sheets(path)
    try:
        return _survey(path, model, plan).model_copy(update={"sheets": sheets})
    except BadInput as error:
        if len(sheets) < 2:
            raise
        return Survey(guesses=Plan(), sheets=sheets, problem=str(error))


def _sheets(path: Path) -> tuple[str, ...]:
    with path.open("rb") as file, suppress(CalamineError, BadInput):
        if file.peek(4).startswith(WORKBOOKS):
            return tuple(open_book(path).visible)
    return ()


def _survey(path: Path, model: Manifest | None, plan: Plan) -> Survey:
    wanted = _wanted(model, plan)
    source = open_source(path, list(wanted), plan.sheet)
    header = [" ".join(name.split()) for name in source.header]
    if len(header) > MOST_COLUMNS:
        raise BadInput(f"{source.name} has over {MOST_COLUMNS:,} columns. Export only those that are needed.")
    # Its first row would otherwise be offered as the columns' names.
    if sum(map(is_numeral, header)) * 4 > len(header):
        raise BadInput(f"{source.name} seems to have no header. Add a row of names.")
    draft = draft_plan(source, model)
    drafted = Plan.parse(tomllib.loads(draft), "The draft")
    found = {
        name: header[at[0]]
        for name, units in (_wanted(model, drafted) | wanted).items()
        if (at := positions_of(name, header, units))
    }
    roles = (plan.patient, plan.encounter, drafted.patient, drafted.encounter)
    ids = {found.get(name) for name in roles if name}
    names = [name for name in header if name and len(positions_of(name, header)) == 1]
    columns = Layout(source, Plan(), names).sample(ROWS_SAMPLED)
    return Survey(
        draft=draft,
        guesses=drafted,
        columns=tuple(Column(name=name) if name in ids else _describe(columns, name) for name in names),
        found=found,
        sheet=source.sheet if isinstance(source, Workbook) else None,
    )


def _wanted(model: Manifest | None, plan: Plan) -> dict[str, list[str]]:
    """Each name that may be a heading, and the units that may follow it."""
    names = [*planned_columns(plan), *(entry.column for entry in plan.columns.values())]
    if model:
        names += [model.outcome.column, model.patient, model.encounter, model.time, *model.subgroups]
        names += [model.vendor.score] if model.vendor else []
        names += [model.outcome.measurement.column] if model.outcome.measurement else []
    inputs = {spec.name: spec.units for spec in model.plain_inputs} if model else {}
    return {name: [] for name in names if name} | inputs


def _describe(columns: Columns, name: str) -> Column:
    rows, cells = columns.exclusions.kept, columns.cells(name)
    try:
        few = len(cells.distinct[1]) <= MOST_CODES
    except BadInput:  # of a type that cannot be read
        return Column(name=name)
    if guesses.identifies(name):
        return Column(name=name)
    labels = common_labels(cells, rows, FEWEST_SHARING) if few else []
    groups, median, asks = False, None, list[Question]()
    if guesses.holds_dates(cells):
        asks += _of_dates(columns, name)
    else:
        with suppress(BadInput):
            groups = len(subgroups.read_subgroup(columns, name, rows).levels) > 1
        try:
            numbers = columns.parse_numbers(cells).allowing().values
        except BadInput:
            asks.append("decimal")
        else:
            if len(numbers := numbers[np.isfinite(numbers)]) >= FEWEST_SHARING:
                median = float(f"{np.median(numbers):.2g}")
                asks += ["scale"] if numbers.min() < 0 or numbers.max() > 1 else []
    codes = tuple(_code(label) for label in labels if label)
    return Column(name=name, codes=codes, median=median, groups=groups, asks=tuple(asks))


def _of_dates(columns: Columns, name: str) -> Iterator[Question]:
    try:
        read_times(columns.cells(name), Plan())
    except BadInput as error:
        if CHOOSE_ORDER in str(error):
            yield "date_order"


def _code(label: str) -> Code:
    key = label_key(label)
    reads_as = "missing" if key in MISSING else {1: "true", 0: "false"}.get(int(TRUTHS.get(key, -1)))
    return Code(label=" ".join(label.split()), key=key, reads_as=reads_as)
