"""A column of outcomes."""

import re
from typing import NamedTuple

import numpy as np

from clinigate.cohorts.arrays import Floats, Mask
from clinigate.cohorts.cells import Cells
from clinigate.cohorts.encoding import common_labels
from clinigate.cohorts.headers import listed
from clinigate.contracts.spelling import MISSING, TRUTHS, is_numeral, label_key
from clinigate.contracts.toml_text import toml_key

MOST_OUTCOME_LABELS = 20
_CODE_FOR_UNKNOWN = re.compile(r"-\d+|9+")


class Outcomes(NamedTuple):
    values: Floats
    unreadable: Mask
    notes: list[str]


def read_outcomes(cells: Cells, positive: str | None, min_cell: int, presumed: bool = False) -> Outcomes:
    """`presumed` says that `positive` is the manifest's label, which a file of 0 and 1 need not use."""
    values, other = cells.booleans()
    table = f"[columns.{toml_key(cells.name)}]"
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
            f"'{unclear[0]}' could mean no event or no outcome. Say which in a plan: {table} "
            f'codes = {{ {unclear[0]} = "no" }}, or codes = {{ {unclear[0]} = "" }}'
        )
    values, unreadable = cells.lookup(dict.fromkeys(events, 1.0) | dict.fromkeys(rest, 0.0))
    notes = []
    if len({TRUTHS.get(key, key) for key in rest}) > 1:
        common = common_labels(cells, values == 0, min_cell)
        notes.append(
            f"In {cells.name}, '{positive}' is an event and {len(rest)} other labels are non-events"
            f"{f', among them {listed(common)}' if common else ''}. If one means unknown, blank it in a "
            f'plan: {table} codes = {{ "label" = "" }}'
        )
    return Outcomes(values, unreadable, notes)
