"""SchemaService. The database work itself is done by tasks: see `loadplan_server.schema`."""

import asyncio
from collections.abc import Callable
from pathlib import PurePath

from msgspec import msgpack

from loadplan.v1 import schema_service_pb2 as api
from loadplan.v1.source_pb2 import Source
from loadplan_machines.errors import FilesNeeded, Invalid, NotFound, WrongState
from loadplan_machines.schema.history import History, SchemaRun
from loadplan_machines.schema.sync import Sync
from loadplan_server.api.caller import Caller
from loadplan_server.api.messages import check_note, set_time
from loadplan_server.api.paging import PAGE_CHARS, number_in, page_size
from loadplan_server.api.sources import file_of
from loadplan_server.engine.engine import Engine
from loadplan_server.schema.book import LOGS, Book
from loadplan_server.schema.foreman import Foreman, next_due
from loadplan_server.schema.records import Change, ChangeLog, WorkRecord
lazy from loadplan_machines.schema.sync_file import read_sync

MAX_SQL_CHARS = 100_000
_RUN_FIELDS = (
    *("id", "type", "error", "actor", "revision", "reverts", "reverted_by"),
    *("change_count", "applied_count", "staging_count", "nothing_to_do"),
)
_WORK_FIELDS = ("doing", "done", "total", "rows", "updates", "ended", "refused")

_Starts = (
    api.ProcessSchemaRunRequest
    | api.ExecuteSchemaRunRequest
    | api.RollbackSchemaRunRequest
    | api.AdvanceSyncRequest
    | api.LoadSyncRequest
)


class SchemaService:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._foreman = Foreman(engine)

    async def CreateSchemaRun(
        self, request: api.CreateSchemaRunRequest, caller: Caller
    ) -> api.CreateSchemaRunResponse:
        sync = await self._read(request.source)
        await self._foreman.recover({})
        id = await self._engine.submit(
            lambda core: Book(core).create(sync, request.type, caller.name).id, request.request_id
        )
        return api.CreateSchemaRunResponse(schema_run=self._shown(id))

    async def ProcessSchemaRun(
        self, request: api.ProcessSchemaRunRequest, caller: Caller
    ) -> api.ProcessSchemaRunResponse:
        sent = await self._read(request.source) if request.HasField("source") else None

        def process(book: Book) -> str:
            run = book.run(request.id)
            book.check(run, "process")
            if sent and sent.name != run.sync.name:
                raise Invalid(
                    f"{request.source.path} is the sync '{sent.name}', and {run.id} is of '{run.sync.name}'"
                )
            run.sync = sent.masked() if sent else run.sync
            return self._foreman.start(book, "process", run.sync, run, caller.name, request.environment)

        run, work = await self._start(request, process)
        return api.ProcessSchemaRunResponse(schema_run=run, work=work)

    async def ExecuteSchemaRun(
        self, request: api.ExecuteSchemaRunRequest, caller: Caller
    ) -> api.ExecuteSchemaRunResponse:
        def execute(book: Book) -> str:
            run = book.run(request.id)
            book.check(run, "execute")
            if request.expected_revision not in (0, run.revision):
                raise WrongState(
                    f"schema run {run.id} has been processed again since: review its new change log"
                )
            return self._foreman.start(book, "execute", run.sync, run, caller.name, request.environment)

        run, work = await self._start(request, execute)
        return api.ExecuteSchemaRunResponse(schema_run=run, work=work)

    async def DiscardSchemaRun(
        self, request: api.DiscardSchemaRunRequest, caller: Caller
    ) -> api.DiscardSchemaRunResponse:
        check_note(request.note)

        def discard(book: Book) -> str:
            book.discard(run := book.run(request.id), caller.name, request.note)
            return run.id

        await self._foreman.recover({})
        id = await self._engine.submit(lambda core: discard(Book(core)), request.request_id)
        return api.DiscardSchemaRunResponse(schema_run=self._shown(id))

    async def RollbackSchemaRun(
        self, request: api.RollbackSchemaRunRequest, caller: Caller
    ) -> api.RollbackSchemaRunResponse:
        def roll_back(book: Book) -> str:
            run = book.create_rollback(book.run(request.id), caller.name)
            return self._foreman.start(book, "process", run.sync, run, caller.name, request.environment)

        run, work = await self._start(request, roll_back)
        return api.RollbackSchemaRunResponse(schema_run=run, work=work)

    async def AdvanceSync(self, request: api.AdvanceSyncRequest, caller: Caller) -> api.AdvanceSyncResponse:
        sync = await self._read(request.source)

        def advance(book: Book) -> str:
            run = next_due(book, sync, list(request.done), caller.name)
            if run is None:
                return ""
            run.sync = sync.masked()
            if run.state == "StagingPending":
                book.save(run)
                return run.id
            return self._foreman.start(book, "process", sync, run, caller.name, request.environment)

        run, work = await self._start(request, advance)
        return api.AdvanceSyncResponse(schema_run=run, work=work)

    async def LoadSync(self, request: api.LoadSyncRequest, caller: Caller) -> api.LoadSyncResponse:
        sync = await self._read(request.source)

        def load(book: Book) -> str:
            book.check_load(sync.name)
            return self._foreman.start(book, "load", sync, None, caller.name, request.environment)

        return api.LoadSyncResponse(work=(await self._start(request, load))[1])

    async def WaitSchemaWork(
        self, request: api.WaitSchemaWorkRequest, caller: Caller
    ) -> api.WaitSchemaWorkResponse:
        await self._foreman.recover({})
        run, work = await self._wait(request.run, request.after_updates)
        return api.WaitSchemaWorkResponse(schema_run=run, work=work)

    async def GetSchemaRun(
        self, request: api.GetSchemaRunRequest, caller: Caller
    ) -> api.GetSchemaRunResponse:
        await self._foreman.recover({})
        return api.GetSchemaRunResponse(schema_run=self._shown(request.id))

    async def ListSchemaRuns(
        self, request: api.ListSchemaRunsRequest, caller: Caller
    ) -> api.ListSchemaRunsResponse:
        await self._foreman.recover({})
        book, before = self._book, number_in(request.page_token)
        runs = [run for run in book.runs if request.sync in ("", run.sync.name) and not run.is_blank]
        runs = [run for run in runs if not before or run.number < before]
        page = runs[: page_size(request.page_size, 50, 50)]  # each may carry two long errors
        histories = {name: book.history(name) for name in {run.sync.name for run in page}}
        return api.ListSchemaRunsResponse(
            schema_runs=[_run_message(book, run, histories[run.sync.name]) for run in page],
            next_page_token=str(page[-1].number) if len(page) < len(runs) else "",
        )

    async def ListSchemaChanges(
        self, request: api.ListSchemaChangesRequest, caller: Caller
    ) -> api.ListSchemaChangesResponse:
        run, log = await self._log(request.id)
        entries: list[Change | str] = [*log.changes, *log.staging, *log.notes]
        reply, room = api.ListSchemaChangesResponse(), PAGE_CHARS
        position = number_in(request.page_token)
        end = min(len(entries), position + page_size(request.page_size, 5000, 5000))
        while position < end and room > 0:
            entry = entries[position]
            if isinstance(entry, str):
                reply.notes.append(entry)
                room -= len(entry)
            else:
                is_staging = position >= len(log.changes)
                applied = run.state == "Completed" if is_staging else position < run.applied_count
                (reply.staging if is_staging else reply.changes).append(
                    change := _change_message(entry, applied)
                )
                room -= change.ByteSize()
            position += 1
        reply.next_page_token = str(position) if position < len(entries) else ""
        return reply

    async def GetSchemaScript(
        self, request: api.GetSchemaScriptRequest, caller: Caller
    ) -> api.GetSchemaScriptResponse:
        run, log = await self._log(request.id)
        if not run.revision:
            raise WrongState(f"schema run {run.id} is {run.state}, and has no change log: process it first")
        title = f"Schema run {run.id} ({run.type}) of the sync {run.sync.name}"
        closed = run.state in ("Completed", "Reverted")  # then it is the record of what was done
        script = "".join(f"{line}\n" for line in log.script(title, 0 if closed else run.applied_count))
        end = (start := number_in(request.page_token)) + PAGE_CHARS
        return api.GetSchemaScriptResponse(
            text=script[start:end], next_page_token=str(end) if end < len(script) else ""
        )

    @property
    def _book(self) -> Book:
        return Book(self._engine.core)

    async def _read(self, source: Source) -> Sync:
        sync = await asyncio.to_thread(_read_sync, source)
        self._foreman.remember(sync)
        return sync

    async def _log(self, reference: str) -> tuple[SchemaRun, ChangeLog]:
        await self._foreman.recover({})
        run = self._book.run(reference)
        stored = self._engine.core.record(LOGS, run.id)
        return run, msgpack.decode(stored, type=ChangeLog) if stored else ChangeLog()

    def _shown(self, reference: str) -> api.SchemaRun:
        book = self._book
        run = book.run(reference)
        return _run_message(book, run, book.history(run.sync.name))

    async def _start(
        self, request: _Starts, change: Callable[[Book], str]
    ) -> tuple[api.SchemaRun | None, api.SchemaWork | None]:
        """`change` gives the key of the work that it began, or else a schema run's id, or nothing."""
        await self._foreman.recover(request.environment)
        key = await self._engine.submit(lambda core: change(Book(core)), request.request_id)
        if self._book.work(key) is None:
            return self._shown(key) if key else None, None
        run, work = await self._wait(key, None if request.wait else 0)
        if work.refused:
            raise WrongState(work.error)
        return run, work

    async def _wait(self, key: str, after_updates: int | None) -> tuple[api.SchemaRun | None, api.SchemaWork]:
        def current() -> WorkRecord:
            if (work := self._book.work(key)) is None:
                raise NotFound(f"run '{key}' was not started for schema work")
            return work

        await self._foreman.until(
            lambda: (work := current()).ended or (after_updates is not None and work.updates > after_updates)
        )
        work = current()
        if work.ended and work.task_run == key:
            await self._engine.until_at_rest(key)  # so that its worker is free for what comes next
        return self._shown(work.schema_run) if work.schema_run else None, _work_message(work, work.notices)


def _read_sync(source: Source) -> Sync:
    name = PurePath(source.path).name
    if name not in source.files:
        raise FilesNeeded([name]) if name else Invalid("the request has no sync file")
    return read_sync(source.files[name], source.path, file_of(source))


def _run_message(book: Book, run: SchemaRun, history: History) -> api.SchemaRun:
    work = book.work(run.work)
    message = api.SchemaRun(
        **{name: getattr(run, name) for name in _RUN_FIELDS},
        sync=run.sync.name,
        status=run.state,
        allowed=[] if work and not work.ended else history.allowed(run),
        source=run.sync.source,
        target=run.sync.target,
        file=run.sync.file,
        work=_work_message(work, []) if work else None,
    )
    set_time(message.create_time, run.created_at)
    set_time(message.update_time, run.updated_at)
    return message


def _work_message(work: WorkRecord, notices: list[str]) -> api.SchemaWork:
    return api.SchemaWork(
        **{name: getattr(work, name) for name in _WORK_FIELDS},
        run=work.key if work.commanded else work.task_run,
        error=work.error if work.ended else "",
        notices=notices,
    )


def _change_message(change: Change, applied: bool) -> api.SchemaChange:
    def text(statements: list[str]) -> str:
        whole = "\n".join(f"{statement};" for statement in statements)
        return whole if len(whole) <= MAX_SQL_CHARS else f"{whole[:MAX_SQL_CHARS]}\n[…]"

    return api.SchemaChange(
        kind=change.kind,
        table=change.table,
        summary=change.summary,
        sql=text(change.sql),
        reversal=text(change.reversal),
        applied=applied,
    )
