"""DBOS, in this process. Its store is SQLite, set up for speed, unless a second argument gives a URL."""

import asyncio
import sqlite3
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing

from dbos import DBOS

from benchmarks.peers import workloads

STEPS = {"chain": DBOS.step()(workloads.step), "shell": DBOS.step()(workloads.shell_step)}


@DBOS.step()
async def concurrent_step() -> None:
    workloads.step()


@DBOS.workflow()
def in_sequence(shape: str, count: int) -> None:
    for _ in range(count):
        STEPS[shape]()


@DBOS.workflow()
async def fan_out(count: int) -> None:
    # A replay must start steps in the same order, which a sliding window would not.
    while width := min(count, workloads.FANOUT_WIDTH):
        await asyncio.gather(*[concurrent_step() for _ in range(width)])
        count -= width
    await concurrent_step()


def _settings() -> dict[str, object]:
    if len(sys.argv) > 2:
        return {"system_database_url": sys.argv[2]}
    with closing(sqlite3.connect("state.sqlite")) as db:
        db.execute("pragma journal_mode = wal")
    return {"system_database_url": "sqlite:///state.sqlite", "sys_db_pool_size": 1}


@asynccontextmanager
async def system() -> AsyncIterator[workloads.Perform]:
    DBOS(config={"name": "peer", "log_level": "ERROR", "enable_otlp": False, **_settings()})
    DBOS.launch()
    threads = ThreadPoolExecutor(workloads.WORKLOADS["runs"].in_flight)

    async def perform(shape: str, count: int) -> None:
        if shape == "fanout":
            await fan_out(count)
        else:
            await asyncio.wrap_future(threads.submit(in_sequence, shape, count))

    yield perform
    await asyncio.to_thread(DBOS.destroy)


if __name__ == "__main__":
    workloads.main(system)
