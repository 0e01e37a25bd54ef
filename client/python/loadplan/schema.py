"""Schema runs: `client.schema`.

The calls that set work going return when it has ended. Work that fails is no exception: the result has its
status and `error`. Work that is refused, as a change log is when the target has drifted, raises `WrongState`.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from loadplan.blocking import Blocking, blocking
from loadplan.errors import InvalidInput, WrongState
from loadplan.session import Session, StrPath
from loadplan.source import read_source
from loadplan.v1 import schema_service_pb2 as api
from loadplan.v1.source_pb2 import Source
from loadplan.views import Field, Names, Time, View

_SYNC_KEYS = [re.compile(rf"""\b{key}["']?\s*:""".encode()) for key in ("name", "source", "target")]


class SchemaRun(View[api.SchemaRun]):
    id = Field[str]()
    sync = Field[str]()
    type = Field[str]()
    status = Field[str]()
    error = Field[str]()
    allowed = Names()
    change_count = Field[int]()
    applied_count = Field[int]()
    staging_count = Field[int]()
    revision = Field[int]()
    reverts = Field[str]()
    reverted_by = Field[str]()
    source = Field[str]()
    target = Field[str]()
    file = Field[str]()
    actor = Field[str]()
    create_time = Time()
    update_time = Time()


class SchemaChange(View[api.SchemaChange]):
    kind = Field[str]()
    table = Field[str]()
    summary = Field[str]()
    sql = Field[str]()
    reversal = Field[str]()
    applied = Field[bool]()


class SchemaWork(View[api.SchemaWork]):
    """Processing, executing or loading. `run` is the ordinary run that does it, which can be stopped."""

    run = Field[str]()
    doing = Field[str]()
    done = Field[int]()
    total = Field[int]()
    rows = Field[int]()
    ended = Field[bool]()
    error = Field[str]()
    notices = Names()


class ChangeLog(NamedTuple):
    changes: list[SchemaChange]
    staging: list[SchemaChange]
    notes: list[str]


type Progress = Callable[[SchemaWork], object] | None


class AsyncSchema:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def create(self, file: StrPath, type: str) -> SchemaRun:
        """Make a Pending run: "install", "initial", "subsequent", "alias" or "rollback"."""
        request = api.CreateSchemaRunRequest(source=read_source(file), type=type)
        return SchemaRun((await self._session.call(request, api.CreateSchemaRunResponse)).schema_run)

    async def process(self, id: str, *, file: StrPath | None = None, progress: Progress = None) -> SchemaRun:
        """Compute the run's change log. Its sync file is read again if it is on this machine."""
        run = await self.get(id)
        request = api.ProcessSchemaRunRequest(
            id=run.id, source=read_source(file) if file else _sync_file(run)
        )
        reply = await self._session.call(request, api.ProcessSchemaRunResponse)
        return SchemaRun((await self._follow(reply.work, progress)).schema_run)

    async def execute(self, id: str, *, revision: int = 0, progress: Progress = None) -> SchemaRun:
        """Apply the change log. With `revision`, only if it is still the one that was reviewed."""
        request = api.ExecuteSchemaRunRequest(id=id, expected_revision=revision)
        reply = await self._session.call(request, api.ExecuteSchemaRunResponse)
        return SchemaRun((await self._follow(reply.work, progress)).schema_run)

    async def discard(self, id: str, *, reason: str = "") -> SchemaRun:
        """Close a run that has applied nothing."""
        request = api.DiscardSchemaRunRequest(id=id, note=reason)
        return SchemaRun((await self._session.call(request, api.DiscardSchemaRunResponse)).schema_run)

    async def rollback(self, id: str, *, progress: Progress = None) -> SchemaRun:
        """Make the run's rollback run, and process it. Nothing changes until that one is executed."""
        reply = await self._session.call(api.RollbackSchemaRunRequest(id=id), api.RollbackSchemaRunResponse)
        return SchemaRun((await self._follow(reply.work, progress)).schema_run)

    async def sync(
        self,
        file: StrPath,
        *,
        confirm: Callable[[SchemaRun, ChangeLog], bool] | None = None,
        progress: Progress = None,
    ) -> list[SchemaRun]:
        """Do whatever runs are due, and return them. It stops at a failure, or when `confirm` says no."""
        request = api.AdvanceSyncRequest(source=read_source(file))
        runs: list[SchemaRun] = []
        while (reply := await self._session.call(request, api.AdvanceSyncResponse)).HasField("schema_run"):
            run = SchemaRun(reply.schema_run)
            if reply.HasField("work"):
                run = SchemaRun((await self._follow(reply.work, progress)).schema_run)
                request.done.append(run.type)
                if run.status == "Discarded":  # there was nothing to do
                    continue
                if run.status != "ChangeLogCompleted" or run.error:
                    return [*runs, run]
            if confirm is None or confirm(run, await self.change_log(run.id)):
                run = await self.execute(run.id, revision=run.revision, progress=progress)
            runs.append(run)
            if run.status != "Completed":
                break
        return runs

    async def load(self, file: StrPath, *, progress: Progress = None) -> SchemaWork:
        """Stream the source into staging, and refresh each target table from there."""
        reply = await self._session.call(api.LoadSyncRequest(source=read_source(file)), api.LoadSyncResponse)
        return SchemaWork((await self._follow(reply.work, progress)).work)

    async def wait(self, work: SchemaWork) -> SchemaWork:
        """Wait for work that `progress` has shown, after it has been stopped, say."""
        return SchemaWork((await self._follow(work.message, None)).work)

    async def get(self, id: str) -> SchemaRun:
        """A run by its id, a unique prefix, or "last"."""
        reply = await self._session.call(api.GetSchemaRunRequest(id=id), api.GetSchemaRunResponse)
        return SchemaRun(reply.schema_run)

    async def runs(self, sync: str = "") -> list[SchemaRun]:
        """The runs of one sync or of all, newest first."""
        pages = self._session.pages(api.ListSchemaRunsRequest(sync=sync), api.ListSchemaRunsResponse)
        return [SchemaRun(run) async for page in pages for run in page.schema_runs]

    async def change_log(self, id: str) -> ChangeLog:
        """The run's changes with their SQL and reversals, its staging scripts, and its notes."""
        log = ChangeLog([], [], [])
        async for page in self._session.pages(
            api.ListSchemaChangesRequest(id=id), api.ListSchemaChangesResponse
        ):
            log.changes.extend(map(SchemaChange, page.changes))
            log.staging.extend(map(SchemaChange, page.staging))
            log.notes.extend(page.notes)
        return log

    async def script(self, id: str) -> str:
        """The changes that are not yet applied, as a script for a DBA."""
        pages = self._session.pages(api.GetSchemaScriptRequest(id=id), api.GetSchemaScriptResponse)
        return "".join([page.text async for page in pages])

    async def _follow(self, work: api.SchemaWork, progress: Progress) -> api.WaitSchemaWorkResponse:
        request = api.WaitSchemaWorkRequest(run=work.run, after_updates=0 if progress else 2**62)
        while True:
            if progress:
                progress(SchemaWork(work))
            reply = await self._session.call(request, api.WaitSchemaWorkResponse)
            work = reply.work
            if work.refused:
                raise WrongState(work.error)
            if work.ended:
                return reply
            request.after_updates = work.updates


class Schema(Blocking[AsyncSchema]):
    create = blocking(AsyncSchema.create)
    process = blocking(AsyncSchema.process)
    execute = blocking(AsyncSchema.execute)
    discard = blocking(AsyncSchema.discard)
    rollback = blocking(AsyncSchema.rollback)
    sync = blocking(AsyncSchema.sync)
    load = blocking(AsyncSchema.load)
    wait = blocking(AsyncSchema.wait)
    get = blocking(AsyncSchema.get)
    runs = blocking(AsyncSchema.runs)
    change_log = blocking(AsyncSchema.change_log)
    script = blocking(AsyncSchema.script)


def _sync_file(run: SchemaRun) -> Source | None:
    """The path comes from the engine, which must not be able to ask for any file that it likes."""
    try:
        source = read_source(run.file)
    except InvalidInput:
        return None
    data = source.files[Path(run.file).name].replace(b"\0", b"")  # as UTF-16 has between its letters
    return source if all(key.search(data) for key in _SYNC_KEYS) else None
