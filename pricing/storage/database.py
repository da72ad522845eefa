"""One durable connection to SQLite or PostgreSQL, with explicit transactions and clear errors."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from pricing.common.files import PathLike
from pricing.storage.base import LockMode, StorageError

_DRIVERS = {
    "sqlite": "sqlite",
    "postgresql": "postgresql+psycopg",
    "postgres": "postgresql+psycopg",
}
_SQLITE_BEGIN = {"read": "BEGIN", "rows": "BEGIN IMMEDIATE", "exclusive": "BEGIN IMMEDIATE"}
_POSTGRESQL_BEGIN = {
    "read": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    "rows": "BEGIN ISOLATION LEVEL READ COMMITTED",
    "exclusive": "BEGIN ISOLATION LEVEL READ COMMITTED",
}
_POSTGRESQL_LOCK_TIMEOUT = "55P03"


def parse_url(url: PathLike) -> sa.URL:
    """Return the SQLAlchemy URL for a URL or the path of a SQLite file, made absolute."""
    text = os.fspath(url)
    try:
        parsed = sa.make_url(text) if "://" in text else sa.URL.create("sqlite", database=text)
    except (sa.exc.ArgumentError, ValueError):
        parsed = sa.URL.create("invalid")
    if (backend := parsed.get_backend_name()) not in _DRIVERS:
        raise ValueError(
            '`url` must be a path, "sqlite:///shop.db" or "postgresql://user@host/database".'
        )
    if backend == "sqlite":
        if parsed.host or parsed.database in (None, "", ":memory:"):
            raise ValueError(
                'A SQLite `url` needs a file, as in "sqlite:///shop.db" with three slashes. '
                "For a catalogue in memory, omit `url`."
            )
        parsed = parsed.set(database=str(Path(parsed.database or "").expanduser().absolute()))
    return parsed.set(drivername=_DRIVERS[backend])


class Database:
    """A lazily opened connection. Outside a transaction, each statement commits by itself.

    Args:
        url: As for `parse_url`.
        timeout: The seconds to wait for a lock or for the server.
    """

    def __init__(self, url: PathLike, timeout: float) -> None:
        parsed, self._timeout = parse_url(url), timeout
        self.is_sqlite = parsed.drivername == "sqlite"
        self.name = str(parsed.database if self.is_sqlite else parsed.set(query={}))  # No password.
        self.lock_mode: LockMode | None = None
        self.can_create_file = False
        self.connection: sa.Connection | None = None
        self._inode = 0
        sqlite_options = {"timeout": timeout, "check_same_thread": False}
        options = {"connect_timeout": math.ceil(timeout), "tcp_user_timeout": int(1000 * timeout)}
        try:
            self.engine = sa.create_engine(
                parsed,
                isolation_level="AUTOCOMMIT",
                poolclass=sa.NullPool,
                connect_args=sqlite_options if self.is_sqlite else options,
            )
        except ImportError:
            raise StorageError(
                'PostgreSQL needs psycopg: install this package with its "postgresql" extra.'
            ) from None

    def execute_statement(self, statement: Any, parameters: Any = None) -> Any:
        """Execute a SQLAlchemy statement or driver SQL. Return its rows, or else its row count.

        Raises:
            StorageError: The database failed. The connection is then closed.
            sqlalchemy.exc.IntegrityError: A unique constraint was violated.
        """
        try:
            connection = self._get_connection()
            execute = connection.exec_driver_sql if type(statement) is str else connection.execute
            result = execute(statement, parameters)
            output = result.all() if result.returns_rows else result.rowcount
        except sa.exc.IntegrityError:
            raise
        except sa.exc.DBAPIError as error:
            self.close()
            raise StorageError(self._describe_error(error.orig)) from None
        except BaseException:
            self.close()
            raise
        if self.is_sqlite and self.lock_mode is None:
            self._check_file()
        return output

    @contextmanager
    def begin_transaction(self, mode: LockMode) -> Iterator[None]:
        """Commit on exit, or roll back on an exception. Inside another transaction, do nothing."""
        if self.lock_mode is not None:
            yield
            return
        try:
            self.execute_statement((_SQLITE_BEGIN if self.is_sqlite else _POSTGRESQL_BEGIN)[mode])
            self.lock_mode = mode
            yield
            self.lock_mode = None
            self.execute_statement("COMMIT")
        except ValueError:
            if self.connection is not None:
                self.execute_statement("ROLLBACK")
            raise
        except BaseException:
            self.close()  # This rolls back, whatever state the connection is in.
            raise
        finally:
            self.lock_mode = None

    def _get_connection(self) -> sa.Connection:
        """Return the connection, opening and configuring it if needed."""
        if self.connection is None:
            if self.is_sqlite and not (self.can_create_file or Path(self.name).exists()):
                raise StorageError(self.describe_missing_catalogue())
            self.connection = connection = self.engine.connect()
            if self.is_sqlite:
                self._inode = Path(self.name).stat().st_ino
                connection.exec_driver_sql("PRAGMA synchronous = FULL")
            else:
                connection.exec_driver_sql(f"SET lock_timeout = {math.ceil(1000 * self._timeout)}")
        return self.connection

    def enable_write_ahead_log(self) -> None:
        """Let SQLite's readers and its writer run concurrently. The file stores the setting."""
        deadline = time.monotonic() + self._timeout
        while self.is_sqlite:
            try:
                self.execute_statement("PRAGMA journal_mode = WAL")
                return
            except StorageError as error:  # This pragma does not wait for a lock by itself.
                if " is locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def describe_missing_catalogue(self) -> str:
        """Return the error message for a database that holds no catalogue."""
        return (
            f"There is no catalogue in {self.name}. Check `url`, restore the database, or create a "
            'catalogue by giving a setting such as `demand="logit"`.'
        )

    def close(self) -> None:
        """Close the connection, rolling back any open transaction."""
        connection, self.connection = self.connection, None
        if connection is not None:
            connection.invalidate()
            connection.close()

    def _check_file(self) -> None:
        """SQLite keeps committing to a deleted file, so such a commit must not be acknowledged."""
        try:
            is_same_file = os.stat(self.name).st_ino == self._inode  # noqa: PTH116
        except OSError:
            is_same_file = False
        if not is_same_file:
            self.close()
            raise StorageError(
                f"The database {self.name} was deleted, moved or replaced while in use. Restore "
                "it, and repeat the call."
            )

    def _describe_error(self, cause: Any) -> str:
        is_busy = getattr(cause, "sqlite_errorname", "").startswith("SQLITE_BUSY")
        if is_busy or getattr(cause, "sqlstate", None) == _POSTGRESQL_LOCK_TIMEOUT:
            return (
                f"The database {self.name} is locked by another connection, for more than "
                f"`timeout={self._timeout:g}` seconds. Repeat the call."
            )
        reason = str(cause).strip().partition("\n")[0].rstrip(".")
        return f"The database {self.name} failed: {reason}. Repeat the call once it is available."
