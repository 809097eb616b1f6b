"""Rows that are part of a report's layout, and not patients: totals, footers and repeated headers."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clinigate.cohorts.arrays import Arrow, lengths, matches, string, to_arrow, to_numpy, without
from clinigate.contracts.marks import BLANKS, is_numeral
from clinigate.contracts.spelling import fold

BLANK, TOTALS, FOOTER, HEADER = "a blank row", "a totals row", "a note or footer", "a repeated header"
_SUMS = r"(.*\s|sub-?)?totals?( \(.*\)| for .*| patients| rows)?|sum|summe|gesamt|totale|totaal"
_LABEL = rf"^\s*({_SUMS}|average|mean|overall|all)\s*:?\s*$"
_COMMENT = re.compile(r"\s*(#\s|```|-{3}|\x1a)")
LAST_ROWS = 3
FEWEST_SUMMED = 10


def is_remark(cell: str) -> bool:
    return bool(_COMMENT.match(cell) or re.search(r"[^\W\d]{2}\S*\s+\S|\S\s+[^\W\d]{2}", cell))


def totals_label(row: Sequence[str]) -> int | None:
    """Where a row says "Total" or the like, if it otherwise has only numbers."""
    words = [at for at, cell in enumerate(row) if fold(cell) not in BLANKS and not is_numeral(cell)]
    return words[0] if len(words) == 1 and re.match(_LABEL, row[words[0]], re.IGNORECASE) else None


def find_furniture(columns: Sequence[Arrow], header: Sequence[str]) -> dict[int, str]:
    """What each such row is, by its place in these columns of text."""
    filled = np.array([lengths(column) > 0 for column in columns])
    count = filled.sum(axis=0)
    lead, empty = columns[0], ~filled[0]
    for column, has in zip(columns[1:], filled[1:], strict=True):
        if (empty & has).any():
            lead, empty = pc.if_else(to_arrow(empty), column, lead), empty & ~has
    first_name = next((name for name in header if name), "")
    suspect = (count == 1) | matches(lead, rf"{_LABEL}|^\s+$|^\x{{feff}}")
    suspect |= to_numpy(pc.equal(lead, string(first_name)))
    suspect[np.flatnonzero(count)[-LAST_ROWS:]] = True
    places = np.flatnonzero(suspect)
    cells = zip(*(column.take(to_arrow(places)).to_pylist() for column in columns), strict=True)
    rows = {at: [cell or "" for cell in row] for at, row in zip(places.tolist(), cells, strict=True)}

    found = dict.fromkeys(np.flatnonzero(count == 0).tolist(), BLANK)
    last_patient = int(np.flatnonzero(count > 1).max(initial=-1))
    labels = {}
    for at, row in rows.items():
        texts = [cell for cell in row if cell.strip()]
        if not texts:
            found[at] = BLANK
        elif [cell.strip("\ufeff ") for cell in row] == [name.strip() for name in header]:
            found[at] = HEADER
        elif (label := totals_label(row)) is not None:
            labels[at] = label
        elif len(texts) == 1 < len(row) and (is_remark if at > last_patient else _COMMENT.match)(texts[0]):
            found[at] = FOOTER
    if (
        last_patient in rows
        and last_patient not in found | labels
        and _sums(columns, filled, last_patient, found)
    ):
        found[last_patient] = TOTALS
    return found | dict.fromkeys(_totals(columns, filled, rows, labels, list(found)), TOTALS)


def _totals(
    columns: Sequence[Arrow],
    filled: Arrow,
    rows: dict[int, list[str]],
    labels: dict[int, int],
    others: list[int],
) -> list[int]:
    """ "Total" is also a kind of operation. A totals row has a gap where no patient does, or is alone."""
    if not labels:
        return []
    always = np.delete(filled, [*labels, *others], axis=1).all(axis=1)
    return [
        at
        for at, label in labels.items()
        if (always & ~filled[:, at]).any()
        or (
            len(labels) <= LAST_ROWS
            and re.fullmatch(rf"({_SUMS}) ?:?", fold(rows[at][label]))
            and to_numpy(pc.equal(columns[label], string(rows[at][label]))).sum() == 1
        )
    ]


def _sums(columns: Sequence[Arrow], filled: Arrow, last: int, others: Collection[int]) -> bool:
    """Whether the last row, unlabelled, has a gap where no other does, and the sum of a column above it."""
    above = np.setdiff1d(np.arange(last), list(others), assume_unique=True)
    if filled[:, last].all() or len(above) < FEWEST_SUMMED:
        return False
    if not (filled[:, above].all(axis=1) & ~filled[:, last]).any():
        return False
    for column, has in zip(columns, filled, strict=True):
        try:
            numbers = to_numpy(pc.replace_substring(without(column, ~has), ",", ".").cast(pa.float64()))
        except pa.ArrowInvalid:
            continue
        if np.count_nonzero(numbers[above] > 0) >= FEWEST_SUMMED and np.isclose(
            numbers[above].sum(), numbers[last]
        ):
            return bool(numbers[above].min() >= 0)
    return False
