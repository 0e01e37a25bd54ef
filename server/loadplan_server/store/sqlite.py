"""The default store: one SQLite file in the home."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from loadplan_machines.errors import ArchiveError, WrongState
from loadplan_server.store.store import FORMAT, Statement, Store, check_format, schema

STORE_NAME = "store.sqlite"
APPLICATION_ID = int.from_bytes(b"LdPl")

# Checking every page takes about 2 ms a megabyte, which a large store cannot spend at each start. Damage in
# one of those shows when the page is read.
CHECK_PAGES_UP_TO_BYTES = 16 * 2**20

# SQLite starts its WAL again after 1,000 pages. An engine that makes only a few commits leaves it small.
LOG_BYTES = 1050 * 4120
GROW_LOG_AT_COMMIT = 16


def open_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def _damaged(path: Path, why: Exception) -> str:
    return (
        f"the store {path} is damaged ({why}) and was left untouched; `loadplan restore` puts a backup back"
    )


def check(path: Path, *, every_page: bool) -> bool:
    """Refuse a file that this release must not write to, and tell whether it is still empty."""
    try:
        with closing(open_read_only(path)) as db:
            [(application, version)] = db.execute("select * from pragma_application_id, pragma_user_version")
            if not application and not db.execute("select 1 from sqlite_master").fetchone():
                return True
            if application != APPLICATION_ID:
                raise WrongState(f"{path} is not a loadplan store")
            check_format(path, version)
            verdict = db.execute("pragma quick_check(1)").fetchone()[0] if every_page else "ok"
            if verdict != "ok":
                raise sqlite3.DatabaseError(" ".join(verdict.split()))
    except sqlite3.OperationalError as error:
        raise WrongState(f"cannot open the store {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise WrongState(_damaged(path, error)) from None
    return False


class SqliteStore(Store):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._commits = 0
        is_new = not path.exists() or check(path, every_page=path.stat().st_size <= CHECK_PAGES_UP_TO_BYTES)
        if is_new:
            path.touch(0o600)
        try:
            self._db = sqlite3.connect(path, isolation_level=None)
            # fullfsync is for macOS, where a plain fsync stops at the drive's cache.
            for setting in ("journal_mode = wal", "synchronous = full", "fullfsync = on"):
                self._db.execute(f"pragma {setting}")
            self._db.execute(f"pragma journal_size_limit = {16 * 2**20}")
            if is_new:
                self._create()
        except (sqlite3.Error, ArchiveError) as error:
            raise WrongState(f"cannot open the store {path}: {error}") from None

    def _create(self) -> None:
        stamps = [f"pragma application_id = {APPLICATION_ID}", f"pragma user_version = {FORMAT}"]
        self._db.executescript(";".join(["begin", *schema("integer", "text", "blob"), *stamps, "commit"]))
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def damage(self, why: Exception) -> ArchiveError:
        return ArchiveError(_damaged(self.path, why))

    def _read(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._db.execute(query, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            # SQLITE_CORRUPT or SQLITE_NOTADB. The others have subclasses.
            if type(error) is sqlite3.DatabaseError:
                raise self.damage(error) from None
            raise ArchiveError(f"cannot read the store {self.path}: {error}") from None

    def _write(self, statements: Sequence[Statement]) -> None:
        db = self._db
        self._commits += 1
        if self._commits == GROW_LOG_AT_COMMIT:
            self._grow_log()
        try:
            if len(statements) == 1 and len(statements[0][1]) == 1:
                db.execute(statements[0][0], statements[0][1][0])
                return
            with db:
                db.execute("begin immediate")
                for statement, rows in statements:
                    db.executemany(statement, rows)
        except sqlite3.DatabaseError as error:
            raise ArchiveError(f"cannot write to the store {self.path}: {error}") from None

    def _grow_log(self) -> None:
        """Write the WAL out to its working size, as a sync that extends a file takes twice as long.

        SQLite keeps its locks on the other two files, and reads no further than the last valid frame.
        """
        with suppress(OSError), open(f"{self.path}-wal", "r+b") as log:
            log.write(bytes(max(LOG_BYTES - log.seek(0, os.SEEK_END), 0)))
            log.flush()
            os.fsync(log.fileno())

    def close(self) -> None:
        self._db.close()
