"""Connections and transactions, and all that differs between SQLite and PostgreSQL."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from sqlalchemy import URL, Connection, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite

from probbandit.experiment import schema
from probbandit.experiment.answers import NotFound, StorageError

_PATIENCE = 10
"""The seconds that a call waits for a connection, a lock or a silent network."""
_MOST_CONNECTIONS = 8
_SCHEMA_LOCK = 0x70726F6262616E64
_LIVING: weakref.WeakSet[Database] = weakref.WeakSet()


class Database:
    """Each call runs some work on a connection. Work must be safe to repeat, since a dead one is retried."""

    def __init__(self, storage: str, may_create: bool) -> None:
        url = _parsed(storage)
        self.name = url.set(query={}).render_as_string(hide_password=True)
        self._is_sqlite = url.get_backend_name() == "sqlite"
        if self._is_sqlite and not (may_create or Path(str(url.database)).exists()):
            raise NotFound(f"There is no database at {self.name}.")
        self._engine = create_engine(
            url,
            isolation_level="AUTOCOMMIT",  # A decision is one statement, and so one round trip.
            pool_size=_MOST_CONNECTIONS,
            max_overflow=0,
            pool_timeout=_PATIENCE,
            hide_parameters=True,
        )
        if self._is_sqlite:
            event.listen(self._engine, "connect", _make_durable)
        self._start()
        self.close = weakref.finalize(self, self._engine.dispose)
        _LIVING.add(self)
        self._require_schema(may_create)

    def _start(self) -> None:
        # SQLite's waiting writers sleep and poll, which is far slower than a queue.
        self._turn: AbstractContextManager[object] = threading.Lock() if self._is_sqlite else nullcontext()

    def _require_schema(self, may_create: bool) -> None:
        def create(connection: Connection) -> None:
            if not self._is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
            schema.create(connection)

        version = self.read(schema.stored_version)
        if version is None and not may_create:
            raise NotFound(f"There are no experiments in {self.name}.")
        if version is None:
            self.transaction(create)
        elif version > schema.VERSION:
            raise ValueError(
                f"{self.name} has schema version {version}, and this probbandit reads up to "
                f"{schema.VERSION}. Upgrade probbandit."
            )

    def insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """One that can say what to do on a conflict."""
        return sqlite.insert(table) if self._is_sqlite else postgresql.insert(table)

    def read[Result](self, work: Callable[[Connection], Result]) -> Result:
        return self._run(work, None)

    def write[Result](self, work: Callable[[Connection], Result]) -> Result:
        """Each statement commits on its own."""
        with self._turn:
            return self._run(work, None)

    def transaction[Result](self, work: Callable[[Connection], Result]) -> Result:
        """All or nothing. SQLite has no locks on rows, so there it excludes every other writer."""
        with self._turn:
            return self._run(work, "BEGIN IMMEDIATE" if self._is_sqlite else "BEGIN")

    def _run[Result](
        self, work: Callable[[Connection], Result], begin: str | None, retry: bool = True
    ) -> Result:
        try:
            with self._engine.connect() as connection:
                if begin is None:
                    return work(connection)
                connection.exec_driver_sql(begin)
                result = work(connection)
                connection.commit()
                return result
        except (exc.DBAPIError, exc.TimeoutError) as error:
            if retry and getattr(error, "connection_invalidated", False):
                return self._run(work, begin, retry=False)
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise StorageError(f"The database {self.name} cannot be used: {cause}") from None


def _parsed(storage: str) -> URL:
    """No error repeats the text, which may hold a password."""
    usage = (
        "storage must be a URL such as sqlite:///probbandit.db or postgresql://user:password@host/database"
    )
    try:
        url = make_url(storage)
    except exc.ArgumentError, ValueError:
        raise ValueError(f"{usage}.") from None
    if url.drivername == "sqlite":
        if url.database in (None, "", ":memory:") or url.host:
            raise ValueError(f"{usage}. An experiment on SQLite needs a file, after three slashes.")
        url = url.set(database=str(Path(url.database).expanduser().resolve()))
        return url.set(query={"timeout": str(_PATIENCE), **url.query})
    if url.drivername not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise ValueError(f"{usage}. Only SQLite and PostgreSQL, through psycopg, are supported.")
    if str(storage).count("@") > 1:
        raise ValueError(f"{usage}. Write any @ in the user or the password as %40.")
    limits = {"connect_timeout": str(_PATIENCE // 2), "tcp_user_timeout": str(_PATIENCE * 1000)}
    return url.set(drivername="postgresql+psycopg", query={**limits, **url.query})


def _make_durable(connection: sqlite3.Connection, _: object) -> None:
    """Readers never wait for a writer, and a commit survives a power cut."""
    deadline = time.monotonic() + _PATIENCE
    while True:  # If two connections switch a new file at once, one is refused without waiting.
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = FULL")


def _after_fork() -> None:
    """A forked worker must not speak on its parent's connections."""
    for database in list(_LIVING):
        database._engine.dispose(close=False)
        database._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
