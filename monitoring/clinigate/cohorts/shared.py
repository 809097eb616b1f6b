"""The columns that two files share, to compare their patients when no model says what they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from clinigate.cohorts import subgroups
from clinigate.cohorts.arrays import Floats
from clinigate.cohorts.cells import Cells
from clinigate.cohorts.cohort import MISSING_LEVEL, Subgroup
from clinigate.cohorts.columns import Columns, Layout
from clinigate.cohorts.formats.opening import Data, open_source
from clinigate.cohorts.guesses import holds_dates, identifies
from clinigate.cohorts.headers import positions_of
from clinigate.cohorts.quantities import read_estimates
from clinigate.cohorts.reading import SIMULATED, planned_columns
from clinigate.cohorts.scores import read_scores
from clinigate.contracts.errors import BadInput
from clinigate.contracts.plan import Plan
from clinigate.contracts.spelling import BLANKS, TRUTHS, label_key

RARE, OTHER = "(rare levels)", "(many other codes)"
ROWS_A_LEVEL = 20


@dataclass(frozen=True)
class SharedColumn:
    """A column in both files, encoded alike: `Distribution.of(reference, labels)` summarises it."""

    labels: tuple[str, ...]
    """Empty for numbers. Otherwise the values are indexes into these. NaN is missing."""
    local: Floats
    """One value for each row of `read_cohort(source, ...)`."""
    reference: Floats


def read_shared(source: Data, reference: Data, plan: Plan) -> Iterator[tuple[str, SharedColumn]]:
    """The numbers and categories that both files have, less ids, times, free text and the outcome.

    They come one at a time, since there may be hundreds.
    """
    known = planned_columns(plan)
    header = (opened := open_source(source, known, plan.sheet)).header
    other = open_source(reference, header, plan.sheet)
    roles = (plan.patient, plan.encounter, plan.time, plan.onset, plan.outcome, SIMULATED)
    skipped = {at for name in roles if name for at in positions_of(name, header)}
    spelled = {at: name for name in known for at in positions_of(name, header)}
    names = [
        spelled.get(at, name.strip())
        for at, name in enumerate(header)
        if name.strip() and at not in skipped and not identifies(name)
        if len(positions_of(name, header)) == len(positions_of(name, other.header)) == 1
    ]
    if not names:
        raise BadInput(
            f"{other.name} shares no column that can be compared. Give its columns the same names."
        )
    here = Layout(opened, plan, [*known, *names], known).load()
    there = Layout(other, plan, names).load()
    for name in names:
        if column := _compared((here, there), name):
            yield name, SharedColumn(column.labels, column.local, column.reference[there.exclusions.kept])


def _compared(files: Sequence[Columns], name: str) -> SharedColumn | None:
    """`files` are the local one and the reference."""
    plan = files[0].layout.plan
    if name == plan.score and plan.quantity:
        found = (read_estimates(file, name, plan.quantity, file.exclusions.kept) for file in files)
        return SharedColumn((), *(amounts.values for amounts in found))
    if name == plan.score:
        return SharedColumn((), *(read_scores(file, name, plan.scale, "--scale").values for file in files))
    cells = [file.cells(name) for file in files]
    unusable = pa.types.is_nested, pa.types.is_binary, pa.types.is_temporal
    if any(is_kind(side.array.type) for side in cells for is_kind in unusable):
        return None
    numbers = None if subgroups.is_code(name) else _numbers(files, cells)
    return numbers or _categories(cells, plan.min_cell)


def _numbers(files: Sequence[Columns], cells: Sequence[Cells]) -> SharedColumn | None:
    local, reference = (
        file.parse_numbers(side).allowing("%") for file, side in zip(files, cells, strict=True)
    )
    sides = reference.values, local.values  # the reference is the smaller, and usually settles each test
    read = [np.count_nonzero(~np.isnan(side)) for side in sides]
    unread = [np.count_nonzero(side.unreadable) for side in (reference, local)]
    # Where the reference has numbers, text that has taken their place is missing, however much of it.
    if read[0] <= 9 * unread[0] and sum(read) <= 9 * sum(unread):
        return None
    if all(((side == 0) | (side == 1) | np.isnan(side)).all() for side in sides):
        return None
    # Row numbers and unnamed ids: whole numbers that never repeat.
    serial = (not (side > np.floor(side)).any() and len(np.unique(side)) > 0.98 * len(side) for side in sides)
    return None if sum(read) > 200 and all(serial) else SharedColumn((), local.values, reference.values)


def _categories(cells: Sequence[Cells], min_cell: int) -> SharedColumn | None:
    if any(map(holds_dates, cells)):
        return None
    try:
        known = subgroups.by_label(cells[1], np.ones(len(cells[1].lines), bool))
        groups = [_beside(cells[0], known), known]
    except BadInput:
        return None  # Ids, names and free text.
    levels = [level for group in groups for level in group.levels if level != MISSING_LEVEL]
    yes_no = all(label_key(level) in TRUTHS for level in levels)

    def key(level: str) -> str:
        return str(TRUTHS.get(label_key(level))) if yes_no else label_key(level)

    counts: dict[str, int] = {}
    for group in groups:
        for level, count in zip(group.levels[:-1], np.bincount(group.codes).tolist(), strict=False):
            counts[key(level)] = counts.get(key(level), 0) + count
    # A level that few patients have could point to one of them.
    shown: dict[str, str] = {}
    for level in levels:
        shown.setdefault(key(level), level if counts[key(level)] >= min_cell else RARE)
    labels = tuple(dict.fromkeys(shown.values()))
    local, reference = (
        np.array([*(labels.index(shown[key(level)]) for level in group.levels[:-1]), np.nan])[group.codes]
        for group in groups
    )
    return SharedColumn(labels, local, reference) if labels else None


def _beside(cells: Cells, known: Subgroup) -> Subgroup:
    """A category in the reference stays one, however many codes have taken its levels' place."""
    try:
        return subgroups.by_label(cells, np.ones(len(cells.lines), bool))
    except BadInput:
        if len(known.codes) < ROWS_A_LEVEL * len(known.levels) or known.levels == (MISSING_LEVEL,):
            raise
    usual = BLANKS | {label_key(level) for level in known.levels}
    other = np.array([label_key(label) not in usual for label in cells.labels])[cells.distinct[0]]
    group = subgroups.by_label(cells, ~other)
    return Subgroup(np.where(other, 0, group.codes + 1).astype(np.int16), (OTHER, *group.levels))
