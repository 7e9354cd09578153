"""Replacement of one layer of a GeoPackage, in one SQLite transaction.

GDAL replaces a layer in several transactions, and pyogrio deletes a file that it cannot open. So
they edit a copy, which SQLite's backup interface then writes to the file, under its locks.
"""

import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

LOCK_TIMEOUT = 5.0  # In seconds.
PAGES_PER_STEP = 8  # Fewer than any GeoPackage has, so that a check precedes the commit.


def _connect(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path.absolute(), timeout=LOCK_TIMEOUT, autocommit=True))


def _query_value(database: sqlite3.Connection, statement: str) -> object:
    return database.execute(statement).fetchone()[0]


def _list_tables(database: sqlite3.Connection) -> set[str]:
    return {
        name for [name] in database.execute("SELECT name FROM sqlite_master WHERE type='table'")
    }


def _edit_copy(database: sqlite3.Connection, copy_path: Path, edit: Callable[[Path], None]) -> None:
    if tables := _list_tables(database):
        with _connect(copy_path) as copy:
            database.backup(copy)
    edit(copy_path)
    with _connect(copy_path) as copy:
        if tables - _list_tables(copy) or _query_value(copy, "PRAGMA quick_check") != "ok":
            raise OSError("its temporary copy is incomplete. Check the free disk space")


def _update_database(path: Path, edit: Callable[[Path], None]) -> None:
    with (
        _connect(path) as database,
        _connect(path) as observer,
        tempfile.TemporaryDirectory() as directory,  # pyogrio would parse `path` as a URL.
    ):
        # Editors keep a shared lock on a write-ahead log, so there, commits are detected instead.
        if has_log := _query_value(database, "PRAGMA journal_mode") == "wal":
            version = _query_value(observer, "PRAGMA data_version")
        else:
            database.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK;")

        def check_step(status: int, remaining: int, total: int) -> None:
            if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise OSError("another program has locked it")
            if has_log and remaining and _query_value(observer, "PRAGMA data_version") != version:
                raise OSError("another program changed it meanwhile. Try again")

        _edit_copy(database, copy_path := Path(directory, "copy.gpkg"), edit)
        with _connect(copy_path) as copy:
            copy.backup(database, pages=PAGES_PER_STEP, progress=check_step)


def update_geopackage(path: Path, edit: Callable[[Path], None]) -> None:
    """Apply ``edit(path_of_a_copy)`` to `path`, or raise an OSError and leave it unchanged."""
    is_new = not path.exists()
    try:
        _update_database(path, edit)
    except (sqlite3.Error, RuntimeError, OSError) as error:  # pyogrio's are RuntimeErrors.
        raise OSError(f"{path} could not be written, and is unchanged: {error}.") from error
    finally:
        if is_new and path.exists() and path.stat().st_size == 0:
            path.unlink()
