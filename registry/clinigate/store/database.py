"""Opening a site's database, and its transactions."""

import copy
import getpass
import os
import sqlite3
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, PoolProxiedConnection, create_engine, event, inspect
from sqlalchemy.exc import DBAPIError

from clinigate.contracts.errors import Refused, StoreUnavailable
from clinigate.contracts.settings import Settings
from clinigate.store.tables import REVISION

LOCK_WAIT_SECONDS = 30.0


class Store:
    def __init__(self, settings: Settings, lock_wait: float = LOCK_WAIT_SECONDS) -> None:
        self.settings = settings
        self.path = settings.home / "clinigate.db"
        _create_privately(self.path)
        self._engine = create_engine(
            URL.create("sqlite", database=str(self.path)),
            connect_args={"timeout": lock_wait, "isolation_level": None, "cached_statements": 512},
            hide_parameters=True,  # they are patient data, and errors reach process logs
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", _configure)
        weakref.finalize(self, self._engine.dispose)
        with self.connect() as connection:
            current = _revision(connection) == REVISION
        if not current:
            self._migrate()

    @cached_property
    def actor(self) -> str:
        try:
            return self.settings.actor or getpass.getuser()
        except (KeyError, OSError):  # a container's user may have no name
            return f"uid {os.getuid()}"

    def acting_as(self, actor: str) -> "Store":
        """The same database, with the audit trail naming a key's holder rather than the server's user."""
        store = copy.copy(self)
        store.actor = actor
        return store

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """A connection on which each statement commits by itself."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            raise self._unavailable(error.orig) from None

    def execute_directly(self, statement: str, values: Sequence[Any]) -> None:
        """Commit one statement without SQLAlchemy's overhead. Only the log's writer thread may call this."""
        try:
            self._direct.cursor().execute(statement, values)
        except sqlite3.Error as error:
            raise self._unavailable(error) from None

    @cached_property
    def _direct(self) -> PoolProxiedConnection:
        return self._engine.raw_connection()

    def _unavailable(self, cause: object) -> StoreUnavailable:
        locked = "locked" in str(cause)
        remedy = "Another program is writing to it" if locked else "Check free disk space and its permissions"
        return StoreUnavailable(f"Cannot use {self.path}: {cause}. {remedy}.")

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """All or nothing, and one writer at a time, so what it reads stays true until it commits."""
        with self.connect() as connection, connection.begin():
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def unsynced_transaction(self) -> Iterator[Connection]:
        """For what can be worked out again. A power cut may undo it whole, but nobody waits for a sync."""
        with self.connect() as connection:
            connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
                connection.commit()
            finally:
                connection.rollback()
                connection.exec_driver_sql("PRAGMA synchronous = FULL")

    def _migrate(self) -> None:
        from alembic import command, config, util

        alembic = config.Config()
        alembic.set_main_option("script_location", "clinigate.store:migrations")
        with self.connect() as connection:
            _switch_to_write_ahead_log(connection)
        with self.transaction() as connection:
            alembic.attributes["connection"] = connection
            try:
                command.upgrade(alembic, "head")
            except util.CommandError:
                raise Refused(f"{self.path} was written by a newer Clinigate. Upgrade this one.") from None


def _create_privately(database: Path) -> None:
    home = database.parent
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not database.exists():
        # A folder that holds other things is not ours to lock; what we put in it is private regardless.
        if not any(home.iterdir()):
            home.chmod(0o700)
        database.touch(mode=0o600)


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")


def _switch_to_write_ahead_log(connection: Connection) -> None:
    """Readers then never wait for the log's writer."""
    # The switch does not wait for a lock, so first commands that start together must take turns.
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            return
        except DBAPIError as error:
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
