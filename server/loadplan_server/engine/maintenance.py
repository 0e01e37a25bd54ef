"""Backing the store up and pruning it, while runs go on."""

import asyncio
import logging
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import AsyncGenerator
from pathlib import Path

from loadplan_machines.errors import ArchiveError, Unavailable, WrongState
from loadplan_server.engine.engine import Engine
from loadplan_server.store.backup import copy
from loadplan_server.store.sqlite import SqliteStore

PART_BYTES = 2**20
FAMILIES_AT_ONCE = 100
# No client goes on repeating a request for this long.
REQUEST_MEMORY_S = 7 * 86400
RETAIN_EVERY_S = 3600

log = logging.getLogger(__name__)


async def backup(engine: Engine) -> AsyncGenerator[bytes]:
    if not isinstance(engine.store, SqliteStore):
        raise WrongState("this engine's store is in PostgreSQL; back it up with pg_dump")
    ours = f".backup-{os.getpid()}-"
    for folder_of_dead_engine in engine.home.glob(".backup-*"):
        if not folder_of_dead_engine.name.startswith(ours):
            shutil.rmtree(folder_of_dead_engine, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=engine.home, prefix=ours) as folder:
        target = Path(folder, "copy")
        try:
            await asyncio.to_thread(copy, engine.store.path, target)
        except sqlite3.Error as error:
            raise WrongState(f"cannot copy the store within {engine.home}: {error}") from None
        with target.open("rb") as file:
            while part := await asyncio.to_thread(file.read, PART_BYTES):
                yield part


def _remove_logs(logs: Path, numbers: list[int]) -> None:
    for number in numbers:
        shutil.rmtree(logs / str(number), ignore_errors=True)


async def prune(engine: Engine, older_than_s: float, dry_run: bool) -> int:
    """Remove the families of runs that all ended so long ago, and count the runs."""
    store, now, count, after = engine.store, time.time(), 0, 0
    while roots := store.old_families(now - older_than_s, after, FAMILIES_AT_ONCE):
        # Nothing is awaited between finding and deleting, so no run can be restarted in between.
        members, after, core = store.family_members(roots), roots[-1], engine.core
        count += len(members)
        if not dry_run:
            store.delete_runs(list(members))
            for run_id in members.values():
                core.ended.pop(run_id, None)
        await asyncio.to_thread(_remove_logs, engine.logs, [] if dry_run else list(members))
    if not dry_run:
        store.delete_old_records("request", now - REQUEST_MEMORY_S)
    return count


async def retain(engine: Engine, older_than_s: float) -> None:
    while True:
        try:
            if count := await prune(engine, older_than_s, dry_run=False):
                log.info("pruned old runs", extra={"runs": count})
        except (ArchiveError, Unavailable) as error:
            log.warning("cannot prune now: %s", error)
        await asyncio.sleep(min(max(older_than_s / 2, 1), RETAIN_EVERY_S))
