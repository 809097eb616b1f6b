"""What files of outcomes and files of scores both hold: ids, times and attributes."""

import json
from collections.abc import Sequence
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from clinigate.cohorts import Columns, Times, find_column
from clinigate.contracts.errors import BadInput
from clinigate.contracts.manifest import Manifest
from clinigate.contracts.spelling import BLANKS, label_key
from clinigate.validation.planning import distinct

MOST_ATTRIBUTES, LONGEST_TEXT = 32, 128


def choose_column(given: str | None, header: Sequence[str], *usual: str | None) -> str | None:
    """The one that the user named, where "" is none; or else the first usual name that the file has."""
    if given is not None:
        return given or None
    return next((name for name in usual if name and find_column(name, header)), None)


def attribute_columns(manifest: Manifest, header: Sequence[str], added: Sequence[str]) -> tuple[str, ...]:
    inputs = [spec.name for spec in manifest.inputs]
    usual = [
        name for name in manifest.subgroups if find_column(name, header) and not find_column(name, inputs)
    ]
    if len(names := distinct([*usual, *added])) > MOST_ATTRIBUTES:
        raise BadInput(f"Give at most {MOST_ATTRIBUTES} attributes.")
    return names


def folded_ids(columns: Columns, name: str | None) -> list[str]:
    """Empty where blank, or where there is no such column."""
    if name is None:
        return [""] * len(columns.lines)
    ids = columns.ids(name)
    return list(np.array(ids.names(), object)[ids.codes])


def seconds(times: Times, zone: ZoneInfo | None) -> NDArray[np.float64]:
    """NaN where blank. Times with no offset are the site's."""
    known = ~np.isnat(times.instant)
    found = np.full(len(known), np.nan)
    if times.zoned:
        found[known] = times.instant[known].astype(np.int64) / 1e6
    else:
        moments, rows = np.unique(times.local[known], return_inverse=True)
        found[known] = np.array([moment.replace(tzinfo=zone).timestamp() for moment in moments.tolist()])[
            rows
        ]
    return found


def attributes(columns: Columns, names: Sequence[str]) -> list[str | None]:
    """Each row's, as JSON. Rows that have the same share one text."""
    names = sorted(names)
    cells = [columns.cells(name).each(_attribute, object) for name in names]
    rows = list(zip(*cells, strict=True)) if names else [()] * len(columns.lines)
    texts = {}
    for row in set(rows):
        given = {name: label for name, label in zip(names, row, strict=True) if label}
        texts[row] = json.dumps(given, ensure_ascii=False, separators=(",", ":")) if given else None
    return [texts[row] for row in rows]


def _attribute(label: str) -> str:
    return "" if label_key(label) in BLANKS - {"-"} else label[:LONGEST_TEXT]
