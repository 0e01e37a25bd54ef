"""Copying the SQLite store while it is in use, and putting a copy back."""

import math
import secrets
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from loadplan_machines.errors import Invalid
from loadplan_server.store.sqlite import STORE_NAME, SqliteStore, check, open_read_only

_SUFFIXES = ("", "-wal", "-shm")


def copy(store: Path, target: Path) -> None:
    """One read transaction, so the copy is consistent and commits go on meanwhile."""
    with closing(open_read_only(store)) as db:
        db.execute("vacuum into ?", (str(target),))


def _tokens_of(store: Path) -> dict[str, bytes] | None:
    """Today's tokens outlast a restore, or it would bring back those that were revoked since the backup."""
    with suppress(sqlite3.Error), closing(open_read_only(store)) as db:
        return dict(db.execute("select name, value from records where kind = 'token'"))
    return None


def restore(home: Path, backup: Path) -> None:
    """Make a backup the home's store, and keep the old one beside it. The home must be locked."""
    if not backup.is_file():
        raise Invalid(f"{backup}: there is no such file")
    if check(backup, every_page=True):
        raise Invalid(f"{backup} is empty")
    incoming = home / f"{STORE_NAME}.incoming"
    for suffix in _SUFFIXES:
        Path(f"{incoming}{suffix}").unlink(missing_ok=True)
    incoming.touch(0o600)
    copy(backup, incoming)
    with closing(SqliteStore(incoming)) as store:
        store.note_restore()
        if (tokens := _tokens_of(home / STORE_NAME)) is not None:
            store.delete_old_records("token", math.inf)
            for name, token in tokens.items():
                store.put("token", name, token)
    aside = f"{STORE_NAME}.before-{time.strftime('%Y%m%dT%H%M%S')}-{secrets.token_hex(2)}"
    for suffix in _SUFFIXES:
        if (old := home / f"{STORE_NAME}{suffix}").exists():
            old.rename(home / f"{aside}{suffix}")
    incoming.rename(home / STORE_NAME)
