"""Copying every table from one store to an empty one, in either kind of database."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from sqlalchemy import Connection, Table, func, literal, select

from clinigate.contracts.errors import Refused
from clinigate.contracts.progress import Progress, quietly
from clinigate.store.database import Store
from clinigate.store.sql import execute, pages
from clinigate.store.tables import metadata, site

TABLES = [table for table in metadata.sorted_tables if table is not site]
ROWS_AT_ONCE = 5000


def copy_store(source: Store, target: Store, progress: Progress = quietly) -> dict[str, int]:
    """All as of one moment, while the source goes on working; all or nothing. Gives each table's rows."""
    with source.snapshot() as reader, ExitStack() as stack:
        # Counted first, since PostgreSQL ends a transaction that is left waiting for a minute.
        counts, done = count_rows(reader), 0
        writer = stack.enter_context(target.transaction())
        if not is_empty(writer):
            raise Refused(f"{target.backend.name} already holds a site. Use a new, empty one.")
        for table in TABLES:
            # In the order of its key, a row follows any that it refers to.
            for rows in pages(reader, table, table.c.keys(), size=ROWS_AT_ONCE):
                _write(writer, table, rows)
                done += len(rows)
                progress(done, sum(counts.values()))
            if writer.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, serial.name)
                writer.execute(select(func.setval(sequence, _highest(reader, table) + 1, False)))
        if count_rows(writer) != counts:
            raise Refused(f"Not every row reached {target.backend.name}, so none was kept.")
    return counts


def is_empty(connection: Connection) -> bool:
    return not any(connection.scalar(select(literal(1)).select_from(table).limit(1)) for table in TABLES)


def count_rows(connection: Connection) -> dict[str, int]:
    return {table.name: connection.scalar(select(func.count()).select_from(table)) or 0 for table in TABLES}


def _highest(connection: Connection, table: Table) -> int:
    return connection.scalar(select(func.max(table.autoincrement_column))) or 0


def _names(columns: Any) -> str:
    return ", ".join(f'"{column.name}"' for column in columns)


def _write(connection: Connection, table: Table, rows: Sequence[Any]) -> None:
    if connection.dialect.name == "sqlite":
        values = ", ".join("?" * len(table.c))
        execute(connection, f"INSERT INTO {table.name} ({_names(table.c)}) VALUES ({values})", rows)
        return
    driver: Any = connection.connection.driver_connection
    with driver.cursor() as cursor, cursor.copy(f"COPY {table.name} ({_names(table.c)}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)
