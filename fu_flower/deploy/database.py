"""Deleting the data of past runs from a stopped SuperLink's SQLite database."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fu_flower.utils.errors import BadInput, RunFailed

_FLOWER_TABLES = {"node", "run", "fab", "objects", "message_ins", "message_res"}
_KEPT = {"node", "connector", "alembic_version"}
"""The tables of registrations and of the schema's version. Any other may hold a run's data."""


def check_stopped(database: Path) -> None:
    """Raise BadInput unless `database` is a SuperLink's, and no process has it open."""
    with _open_exclusively(database):
        pass


def scrub(database: Path) -> None:
    """Delete every run with its messages, objects, app and logs.

    The freed pages and the write-ahead log are removed too, so the file keeps no copy.
    """
    with _open_exclusively(database) as connection:
        try:
            connection.executescript("PRAGMA secure_delete=ON; PRAGMA foreign_keys=OFF; BEGIN;")
            for table in _tables(connection) - _KEPT:
                connection.execute(f"DELETE FROM {_quoted(table)}")
            connection.execute("COMMIT")
            connection.execute("VACUUM")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error as error:
            raise RunFailed(
                f"{database} was not scrubbed ({error}). See that its disk has room, and repeat "
                "the command."
            ) from error


@contextmanager
def _open_exclusively(database: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection with an exclusive lock on a SuperLink's database, or raise BadInput."""
    remedy = "Give the file that the SuperLink has as --database."
    if not database.is_file():
        raise BadInput(f"There is no database at {database}. {remedy}")
    try:
        connection = sqlite3.connect(database, timeout=1, isolation_level=None)
    except sqlite3.Error as error:
        raise BadInput(f"Cannot open {database} ({error}). Check its permissions.") from error
    with closing(connection):
        try:
            connection.execute("PRAGMA locking_mode=EXCLUSIVE")
            if _FLOWER_TABLES - _tables(connection):
                raise BadInput(f"{database} is not a SuperLink's database. {remedy}")
            connection.executescript("BEGIN EXCLUSIVE; COMMIT;")
        except sqlite3.Error as error:
            if error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
                raise BadInput(f"{database} is in use. Stop the SuperLink first.") from error
            raise BadInput(f"Cannot open {database} ({error}). {remedy}") from error
        yield connection


def _tables(connection: sqlite3.Connection) -> set[str]:
    rows = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name for (name,) in rows if not name.startswith("sqlite_")}


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
