"""One life of a real engine, with real workers, whose store has a fault at its Nth commit.

An operator takes story.yaml from wherever it stands to its end: the run fails, is mended and restarted, is
approved and succeeds; its rollback halts, is mended and goes on.
"""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loadplan.v1 import pipeline_service_pb2, run_service_pb2
from loadplan.v1.access_pb2 import ROLE_ADMIN
from loadplan_machines.errors import ArchiveError, Unavailable
from loadplan_server.api.caller import Caller
from loadplan_server.api.pipelines import PipelineService
from loadplan_server.api.runs import RunService
from loadplan_server.engine import writer
from loadplan_server.engine.engine import Engine
from loadplan_server.store.sqlite import STORE_NAME, SqliteStore

STORY = Path(__file__).with_suffix(".yaml")
OPERATOR = Caller("operator", ROLE_ADMIN)
RUN = "r"


class Fault(NamedTuple):
    commit: int
    is_written: bool
    is_fatal: bool  # or else the commit only reports an error


class FaultyStore(SqliteStore):
    def __init__(self, folder, fault):
        super().__init__(folder / STORE_NAME)
        self._folder, self._fault, self._count = folder, fault, 0

    def commit(self, batch):
        self._count += 1
        is_due = self._fault and self._count == self._fault.commit
        if not is_due or self._fault.is_written:
            super().commit(batch)
            with (self._folder / "committed").open("a") as file:
                file.writelines(f"{line_for(event)}\n" for entry in batch.entries for event in entry.events)
        with (self._folder / "commits").open("a") as file:
            file.write(f"{batch.entries[-1].seq if batch.entries else 0}\n")
        if is_due:
            if self._fault.is_fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            raise ArchiveError("the disk is away")


def line_for(event):
    return f"{event.seq} {event.run} {event.step} {event.to_state}"


class Operator:
    def __init__(self, engine, folder, way_on):
        self._engine, self._folder, self._way_on = engine, folder, way_on
        self._runs = RunService(engine)
        self._news = asyncio.Event()
        engine.listeners.append(lambda _commit: self._news.set())

    async def see_it_through(self):
        while True:
            self._news.clear()
            with suppress(Unavailable):
                if await self._act() == "rolled_back":
                    return
            await self._news.wait()

    async def _act(self):
        if not self._engine.store.summary(RUN):
            await self._start()
        run = (await self._send("GetRun", run=RUN)).run
        if run.state == "suspended":
            is_rollback = self._engine.run(RUN).suspended_from == "rolling_back"
            await self._send("ResumeRun" if is_rollback else self._way_on, run=RUN)
        elif run.approvals:
            await self._send("ResolveApproval", run=RUN, step="ask", approve=True)
        elif run.state == "failed":
            if run.failure.step == "gate" and run.failure.reason == "error":
                (self._folder / "mended").touch()
            await self._send("RestartRun", run=RUN)
        elif run.state in ("succeeded", "rollback_failed"):
            if run.state == "rollback_failed" and run.failure.reason == "error":
                (self._folder / "unlocked").touch()
            await self._send("RollbackRun", run=RUN)
        return run.state

    async def _start(self):
        source = {"path": STORY.name, "folder": str(self._folder), "files": {STORY.name: STORY.read_bytes()}}
        request = pipeline_service_pb2.ApplyPipelinesRequest(source=source)
        await PipelineService(self._engine).ApplyPipelines(request, OPERATOR)
        await self._send("StartRun", pipeline="story", id=RUN)

    def _send(self, method, **fields):
        return getattr(self._runs, method)(getattr(run_service_pb2, f"{method}Request")(**fields), OPERATOR)


def live(folder, fault, way_on):
    """A server carries a suspended run on by itself. With `way_on`, the engine is no server."""

    async def main():
        store = FaultyStore(folder, fault)
        engine = Engine(store, folder, folder / "logs", on_demand=bool(way_on), max_tasks=2)
        operator = Operator(engine, folder, way_on)
        await engine.open()
        await operator.see_it_through()
        await engine.close(0)
        store.close()

    writer.RETRY_S = 0.005
    asyncio.run(main())
