"""Copying the SQLite store while it is in use, and putting a copy back."""

import secrets
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from loadplan_machines.errors import Invalid
from loadplan_server.store.sqlite import STORE_NAME, SqliteStore, check

_SUFFIXES = ("", "-wal", "-shm")


def copy(store: Path, target: Path) -> None:
    """One read transaction, so the copy is consistent and commits go on meanwhile."""
    with closing(sqlite3.connect(f"{store.absolute().as_uri()}?mode=ro", uri=True)) as db:
        db.execute("vacuum into ?", (str(target),))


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
        store.put("store", "history", secrets.token_hex(8).encode())
        store.put("store", "restored", b"")
    aside = f"{STORE_NAME}.before-{time.strftime('%Y%m%dT%H%M%S')}-{secrets.token_hex(2)}"
    for suffix in _SUFFIXES:
        if (old := home / f"{STORE_NAME}{suffix}").exists():
            old.rename(home / f"{aside}{suffix}")
    incoming.rename(home / STORE_NAME)
