"""Reading the files that hospitals bring, and mapping their columns to a model's."""

from clinigate.cohorts.cohort import MISSING_LEVEL, Cohort, Exclusions, Kind, Reason, Subgroup
from clinigate.cohorts.ids import Ids
from clinigate.cohorts.interface import (
    Chunk,
    Columns,
    Data,
    SharedColumn,
    TableWriter,
    column_names,
    find_column,
    read_chunks,
    read_cohort,
    read_columns,
    read_for_model,
    read_shared,
    write_left_out,
    write_table,
)
from clinigate.cohorts.times import Times

__all__ = [
    "MISSING_LEVEL",
    "Chunk",
    "Cohort",
    "Columns",
    "Data",
    "Exclusions",
    "Ids",
    "Kind",
    "Reason",
    "SharedColumn",
    "Subgroup",
    "TableWriter",
    "Times",
    "column_names",
    "find_column",
    "read_chunks",
    "read_cohort",
    "read_columns",
    "read_for_model",
    "read_shared",
    "write_left_out",
    "write_table",
]
