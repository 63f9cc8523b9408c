"""Removing from a stopped SuperLink's SQLite database what its messages left there."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fu_flower.errors import BadInput


def check_stopped(database: Path) -> None:
    """Raise BadInput unless `database` is there and no SuperLink has it open."""
    with _alone_with(database):
        pass


def scrub(database: Path) -> None:
    """Rewrite the database without its freed pages, and empty its write-ahead log."""
    with _alone_with(database) as connection:
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


@contextmanager
def _alone_with(database: Path) -> Iterator[sqlite3.Connection]:
    if not database.is_file():
        raise BadInput(f"There is no database at {database}. Give the SuperLink's --database file.")
    with closing(sqlite3.connect(database, timeout=1, isolation_level=None)) as connection:
        try:
            connection.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
        except sqlite3.Error as error:
            raise BadInput(
                f"Cannot open {database} ({error}). Stop the SuperLink first."
            ) from error
        yield connection
