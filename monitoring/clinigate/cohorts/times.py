"""A column of times: an instant for order and durations, and the wall clock for periods."""

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clinigate.cohorts import arrays
from clinigate.cohorts.arrays import Arrow, Mask, to_arrow, to_numpy
from clinigate.cohorts.cells import Cells, mostly
from clinigate.cohorts.dates import NOT_A_TIME, Moments, read_written
from clinigate.cohorts.numbers import is_missing
from clinigate.contracts.errors import BadInput
from clinigate.contracts.plan import Plan

NAME_THE_ZONE = 'Name the site\'s time zone in a plan, such as time_zone = "America/New_York".'
# What databases and spreadsheets write in place of no date.
PLACEHOLDERS = np.array(["0001-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "9999-12-31"], "M8[D]")
EARLIEST, LATEST = np.datetime64("1900-01-02"), np.datetime64("2262-01-01")


@dataclass(frozen=True)
class Times:
    """Both arrays are datetime64[us], with NaT for a blank."""

    instant: NDArray[np.datetime64]
    """For order and durations: UTC if `zoned`, and otherwise the same as `local`."""
    local: NDArray[np.datetime64]
    """The wall clock, for periods."""
    zoned: bool = False

    def take(self, rows: Any) -> Self:
        local = self.local[rows]
        return replace(self, instant=self.instant[rows] if self.zoned else local, local=local)

    def require_same_clock(self, other: "Times") -> None:
        """Call before comparing two columns: refuses if only one has UTC offsets."""
        if self.zoned != other.zoned and not (np.isnat(self.local).all() or np.isnat(other.local).all()):
            raise BadInput(f"One column of times has UTC offsets and the other does not. {NAME_THE_ZONE}")


class Reading(NamedTuple):
    times: Times
    unreadable: Mask
    notes: list[str]


def read_times(cells: Cells, plan: Plan) -> Reading:
    notes: list[str] = []
    local, utc, unreadable = _typed(cells) or _counted(cells, notes) or _written(cells, plan)
    if (odd := (local < EARLIEST) | (local > LATEST)).any():
        placeholder = np.isin(local.astype("M8[D]"), PLACEHOLDERS)
        unreadable = unreadable | (odd & ~placeholder)
        local = np.where(odd, NOT_A_TIME, local)
        utc = None if utc is None else np.where(odd, NOT_A_TIME, utc)
        if placeholder.any():
            notes.append(f"In {cells.name}, placeholders such as 1900-01-01 were read as no date.")
    if mostly(unreadable, ~np.isnat(local)) or (unreadable.any() and np.isnat(local).all()):
        raise cells.error("is not a date. Write dates as 2025-01-31 or 2025-01-31 14:30.", unreadable)
    naive = ~np.isnat(local) & (True if utc is None else np.isnat(utc))
    if plan.time_zone:
        assumed = _moments(
            pc.assume_timezone(_stamps(local), plan.time_zone, ambiguous="earliest", nonexistent="latest")
        )
        utc = assumed if utc is None else np.where(naive, assumed, utc)
        local = _moments(pc.local_timestamp(_stamps(utc, plan.time_zone)))
    elif utc is not None and naive.any():
        raise cells.error(f"has no UTC offset, but other times do. {NAME_THE_ZONE}", naive)
    return Reading(Times(local if utc is None else utc, local, utc is not None), unreadable, notes)


Parsed = tuple[Moments, Moments | None, Mask]
"""The wall clock, UTC where it is known, and the unreadable rows."""


def _typed(cells: Cells) -> Parsed | None:
    """A column of dates or timestamps, or of ISO 8601 text with no offsets."""
    array, readable = cells.array, np.zeros(len(cells.lines), bool)
    if cells.codes:
        return None
    if pa.types.is_timestamp(array.type) and array.type.tz:
        return _moments(pc.local_timestamp(array)), _moments(array), readable
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return _moments(array), None, readable
    if array.type == pa.string():
        array = arrays.without(array, arrays.lengths(array) == 0)
        try:
            array[:1000].cast(pa.timestamp("us"))  # A failing cast is slow, so try a few rows first.
            return _moments(array), None, readable
        except pa.ArrowInvalid:
            pass
    return None


def _counted(cells: Cells, notes: list[str]) -> Parsed | None:
    """A column in which every value is a spreadsheet's day number, or every value is Unix time."""
    rows, texts = cells.distinct
    blank = is_missing(texts)
    if blank.all() or not (blank | arrays.matches(texts, r"^\d+([.,]\d+)?$")).all():
        return None
    counts = to_numpy(pc.replace_substring(arrays.without(texts, blank), ",", ".").cast(pa.float64()), np.nan)
    # The ranges start in 1990, which keeps out SAS's days and the hours of a stay.
    soon = time.time() + 366 * 86_400
    for low, high, epoch, seconds, what in (
        (32_874, 73_050, 25_569, 86_400, "a spreadsheet's day numbers"),
        (6.3e8, soon, 0, 1, "Unix time in seconds"),
        (6.3e11, soon * 1000, 0, 0.001, "Unix time in milliseconds"),
    ):
        if low <= np.nanmin(counts) and np.nanmax(counts) <= high:
            notes.append(f"{cells.name} was read as {what}.")
            moments = np.rint((counts - epoch) * seconds).astype("M8[s]").astype("M8[us]")[rows]
            return moments, None if epoch else moments, np.zeros(len(rows), bool)
    return None


def _written(cells: Cells, plan: Plan) -> Parsed:
    rows, texts = cells.distinct
    local, utc = read_written(cells, plan.date_order)
    blank = is_missing(texts) | to_numpy(pc.starts_with(texts, "0000-00-00"))
    return local[rows], None if np.isnat(utc).all() else utc[rows], (np.isnat(local) & ~blank)[rows]


def _moments(array: Arrow) -> Moments:
    ticks = array.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return to_numpy(ticks, np.iinfo(np.int64).min).view("M8[us]")


def _stamps(moments: Moments, zone: str | None = None) -> Arrow:
    return to_arrow(moments.view(np.int64), np.isnat(moments)).cast(pa.timestamp("us", zone))
