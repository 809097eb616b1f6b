"""Signatures of the public functions."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clinigate.cohorts.cohort import Cohort
from clinigate.cohorts.ids import Ids
from clinigate.cohorts.times import Times
from clinigate.contracts.distribution import Distribution
from clinigate.contracts.inputs import Input
from clinigate.contracts.manifest import Specification
from clinigate.contracts.plan import Plan

if TYPE_CHECKING:
    import pandas as pd

Data: TypeAlias = "Path | str | pd.DataFrame"


def read_cohort(
    source: Data,
    plan: Plan,
    inputs: Sequence[Input] = (),
    *,
    optional: Collection[str] = (),
    distributions: Mapping[str, Distribution] | None = None,
) -> Cohort:
    """Read the columns that the plan names (not `onset`), and a model's inputs.

    A name in `optional` that the file lacks is listed in `absent`; any other is an error. The same source
    always gives the same rows, so a second model's inputs can be read by a second call. For a file of
    events, pass a plan whose `time` is the onset column: a blank is NaT, and the row is kept.
    """
    raise NotImplementedError


def read_for_model(source: Data, plan: Plan, model: Specification) -> Cohort:
    """Read a cohort for a recipe or manifest, which names whatever columns the plan does not.

    Its patient, encounter, time and subgroup columns may be absent. Those that the plan names may not.
    """
    raise NotImplementedError


def column_names(source: Data, plan: Plan, known: Sequence[str] = ()) -> tuple[str, ...]:
    """The header. `known` columns help to find it. See also `find_column`."""
    raise NotImplementedError


def find_column(name: str, header: Sequence[str]) -> str | None:
    """The header's spelling of a name, whatever its case and spacing."""
    raise NotImplementedError


class Columns:
    """Chosen columns of a file, without its totals rows. An unreadable value is an error."""

    name: str
    sha256: str
    lines: NDArray[np.int64]
    absent: tuple[str, ...]

    def text(self, name: str) -> list[str]:
        raise NotImplementedError

    def ids(self, name: str) -> Ids:
        raise NotImplementedError

    def numbers(self, name: str) -> NDArray[np.float64]:
        raise NotImplementedError

    def booleans(self, name: str) -> NDArray[np.float64]:
        raise NotImplementedError

    def times(self, name: str) -> Times:
        raise NotImplementedError


def read_columns(source: Data, plan: Plan, names: Sequence[str], optional: Collection[str] = ()) -> Columns:
    raise NotImplementedError


@dataclass(frozen=True)
class SharedColumn:
    """A column in both files, encoded alike: `Distribution.of(reference, labels)` summarises it."""

    labels: tuple[str, ...]
    """Empty for numbers. Otherwise the values are indexes into these. NaN is missing."""
    local: NDArray[np.float64]
    """One value for each row of `read_cohort(source, ...)`."""
    reference: NDArray[np.float64]


def read_shared(source: Data, reference: Data, plan: Plan) -> dict[str, SharedColumn]:
    """The numbers and categories that both files have, less ids, times, free text and the outcome."""
    raise NotImplementedError


@dataclass(frozen=True)
class Chunk:
    table: Any
    """An Arrow record batch of the file's own columns."""
    lines: NDArray[np.int64]
    inputs: NDArray[np.float64]
    errors: NDArray[np.object_]
    """For each row, why it cannot be scored, or "" if it can."""
    warnings: NDArray[np.object_]
    """For each row, what /predict would warn of, joined by "; ". The plan's eligibility rules warn too."""
    progress: float
    """The share of the file that has been read."""
    notes: tuple[str, ...]


def read_chunks(
    source: Data, plan: Plan, inputs: Sequence[Input], distributions: Mapping[str, Distribution] | None = None
) -> Iterator[Chunk]:
    """A file's rows, encoded for a model, in bounded memory."""
    raise NotImplementedError


class TableWriter:
    def write(self, table: Any, added: Mapping[str, NDArray[Any]]) -> None:
        """A chunk's table, and new columns of floats (NaN is blank), booleans or text; masked is blank."""
        raise NotImplementedError


def write_table(path: Path, source: "Data | None" = None) -> AbstractContextManager[TableWriter]:
    """CSV, TSV, Parquet or JSON Lines, by suffix. It appears only when whole, and is never `source`."""
    raise NotImplementedError


def write_left_out(path: Path, cohort: Cohort) -> None:
    """A CSV file of each left-out row's line and reason. It holds no patient's values."""
    raise NotImplementedError
