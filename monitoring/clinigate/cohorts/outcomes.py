"""Outcomes and scores."""

import re
from typing import NamedTuple

import numpy as np

from clinigate.cohorts.arrays import Floats, Mask
from clinigate.cohorts.cells import FEWEST_TO_JUDGE, Cells, mostly
from clinigate.cohorts.columns import Columns
from clinigate.cohorts.encoding import common_labels
from clinigate.cohorts.headers import listed
from clinigate.cohorts.numbers import from_percent
from clinigate.contracts.marks import MISSING, TRUTHS, is_numeral, label_key
from clinigate.contracts.plan import Scale

MOST_OUTCOME_LABELS = 20
MOST_POINTS = 1e15
_NINES = [sign * (10**digits - 1) for digits in range(2, 9) for sign in (1, -1)]
_CODE_FOR_UNKNOWN = re.compile(r"-\d+|9+")


class Outcomes(NamedTuple):
    values: Floats
    unreadable: Mask
    notes: list[str]


class Scores(NamedTuple):
    values: Floats
    scale: Scale
    unreadable: Mask
    impossible: Mask
    notes: list[str]


def read_outcomes(cells: Cells, positive: str | None, min_cell: int, presumed: bool = False) -> Outcomes:
    """`presumed` says that `positive` is the manifest's label, which a file of 0 and 1 need not use."""
    values, other = cells.booleans()
    keys = {label_key(label) for label in cells.labels}
    event = None if positive is None else label_key(positive)
    if event is None or (presumed and event not in {*keys, *TRUTHS} and not other.any()):
        if other.any():
            labels = listed(list(cells.counts(other | ~np.isnan(values))))
            raise cells.error(
                f"is not 0, 1, yes or no. Say which label marks an event, with --positive or `positive` in a "
                f"plan. The column has: {labels}.",
                other,
            )
        return Outcomes(values, other, [])

    labels_seen = keys - (MISSING - {event})
    events = {key for key in labels_seen if key == event or TRUTHS.get(key, key) == TRUTHS.get(event)}
    rest = labels_seen - events
    if len(rest) > MOST_OUTCOME_LABELS:
        raise cells.error(f"it has {len(labels_seen):,} different values, so it is not an outcome. Check it.")
    if not events and rest and not (event in TRUTHS and rest <= TRUTHS.keys()):
        raise cells.error(
            f"no row has the label '{positive}'. It has: {listed(sorted(rest))}. Correct --positive."
        )
    if event in TRUTHS and rest & TRUTHS.keys():
        # Beside yes and no, "maybe" is no outcome. A further number is a code for another outcome.
        rest = {key for key in rest if key in TRUTHS or is_numeral(key)}
    elif event == "+" and "-" in keys:
        rest.add("-")
    unclear = sorted(filter(_CODE_FOR_UNKNOWN.fullmatch, rest)) if len(rest) > 1 else []
    if unclear := unclear or ["None"] * (not rest and "none" in keys and event != "none"):
        raise cells.error(
            f"'{unclear[0]}' could mean no event or no outcome. Say which in a plan: [columns.{cells.name}] "
            f'codes = {{ {unclear[0]} = "no" }}, or codes = {{ {unclear[0]} = "" }}'
        )
    values, unreadable = cells.lookup(dict.fromkeys(events, 1.0) | dict.fromkeys(rest, 0.0))
    notes = []
    if len({TRUTHS.get(key, key) for key in rest}) > 1:
        common = common_labels(cells, values == 0, min_cell)
        notes.append(
            f"In {cells.name}, '{positive}' is an event and {len(rest)} other labels are non-events"
            f"{f', among them {listed(common)}' if common else ''}. If one means unknown, blank it in a "
            f'plan: [columns.{cells.name}] codes = {{ "label" = "" }}'
        )
    return Outcomes(values, unreadable, notes)


def read_scores(columns: Columns, name: str, scale: Scale | None, remedy: str) -> Scores:
    """`remedy` is how the user states this column's scale."""
    cells = columns.cells(name)
    values, unreadable, units = columns.parse_numbers(cells).allowing("%")
    present = ~np.isnan(values)
    if mostly(unreadable, present):
        raise cells.error(
            "is not a number, and nor are most values. Check that this is the score.", unreadable
        )
    signed = units.get("%", np.zeros(len(values), bool))
    bare = present & ~signed
    if scale is None:
        # Beside 12%, a bare 0.5 could be either.
        if (unclear := bare & ((values != 0) if signed.any() else (values < 0) | (values > 1))).any():
            problem = "has no % sign, but other scores do" if signed.any() else "is not between 0 and 1"
            raise cells.error(
                f"{problem}. Say whether the scores are a probability, percent or points, with {remedy}.",
                unclear,
            )
        scale = "percent" if signed.any() else "probability"
    if scale == "points":
        absurd = np.abs(values) > MOST_POINTS
        values = np.where(absurd, np.nan, values)
        _refuse_codes_for_no_score(cells, values)
        return Scores(values, scale, unreadable, absurd, [])
    notes = []
    if scale == "percent" and np.count_nonzero(bare) >= FEWEST_TO_JUDGE and np.nanmax(values) <= 1:
        notes.append(
            f"{name} was read as percent, but none is above 1%. A spreadsheet stores a cell shown as 12% as "
            "0.12; if so, the scale is probability."
        )
    if scale == "percent" or signed.any():
        values = np.where(signed | (scale == "percent"), from_percent(values), values)
    impossible = (values < 0) | (values > 1)
    if mostly(impossible, present & ~impossible):
        raise cells.error(f"is not a {scale}, and nor are most scores. Correct {remedy}.", impossible)
    return Scores(np.where(impossible, np.nan, values), scale, unreadable, impossible, notes)


def _refuse_codes_for_no_score(cells: Cells, points: Floats) -> None:
    """Points have no range that would catch a 999, which would outrank every real score."""
    nines = np.isin(points, [code for code in _NINES if str(code) not in cells.codes.values()])
    if not nines.any() or len(rest := points[~nines & ~np.isnan(points)]) < FEWEST_TO_JUDGE:
        return
    # A scale may run to 99, but few go below zero.
    low, high = min(rest.min() * 2, 0), rest.max() + 2 * np.ptp(rest)
    if (apart := nines & ((points < low) | (points > high))).any():
        code = int(points[apart.argmax()])
        raise cells.error(
            f"is far from the other scores, and may mean no score. Say which in a plan: "
            f'[columns."{cells.name}"] codes = {{ {code} = "" }}, or codes = {{ {code} = "{code}" }}',
            apart,
        )
