"""Hands schema work to tasks, commits what they report, and picks up after one that is lost.

Work is lost when its task is gone without having reported an end: it was stopped, or it or the engine was
killed. A run that was being processed then fails where it stood. One that was Applying stays so only until
another task has read from the live catalog how far it got.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec import msgpack, structs

from loadplan_machines.core import steering
from loadplan_machines.core.core import Core
from loadplan_machines.core.tree import Run
from loadplan_machines.errors import Unavailable, WrongState
from loadplan_machines.language.definition import Pipeline, Step
from loadplan_machines.schema.history import SchemaRun
from loadplan_machines.schema.sync import Sync
from loadplan_machines.tables.schema_run import CLOSED
from loadplan_server.engine.engine import Commit, Engine
from loadplan_server.schema.book import WORK, Book
from loadplan_server.schema.records import TOPIC, UNCERTAIN, Begin, Next, Report, Take, WorkRecord

# How long a call waits for a lost run's status to be found out. The target may be slow to answer.
SETTLE_WAIT_S = 30
MAX_SETTLES = 2
_INTERNAL = "schema:"
_FAILS_BY = {
    "RequestSent": [("read", "ResponseFailed")],
    "ResponseReceived": [("transform", "TransformationFailed")],
    "TransformationCompleted": [("compare", "ChangeLogStarted"), ("log", "ChangeLogFailed")],
    "ChangeLogStarted": [("log", "ChangeLogFailed")],
    "Applying": [("apply", "ChangesPartiallyApplied")],
}


class Foreman:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._busy: list[WorkRecord] | None = None  # as committed
        self._news = asyncio.Event()
        # Each sync as it was last sent, with the passwords in its URLs that are never stored.
        self._as_sent: dict[str, Sync] = {}
        engine.topics[TOPIC] = self._answer
        engine.listeners.append(self._after_commit)

    def remember(self, sync: Sync) -> None:
        self._as_sent[sync.name] = sync

    def start(
        self,
        book: Book,
        action: str,
        sync: Sync,
        run: SchemaRun | None,
        actor: str,
        environment: Mapping[str, str],
    ) -> str:
        """Inside a change: begin a piece of work in a run of its own, and give its key."""
        task_run = self._start_task(book.core, action, sync, actor, environment).id
        work = WorkRecord(
            task_run, action, sync.masked(), actor, run.id if run else "", task_run, commanded=True
        )
        book.begin(work, run)
        return work.key

    def _start_task(
        self, core: Core, action: str, sync: Sync, actor: str, environment: Mapping[str, str]
    ) -> Run:
        root = Step(
            "", "serial", steps=(Step(action, "schema_run", {"schema_run": {}}),), restart="from_failure"
        )
        definition = Pipeline(_INTERNAL + sync.name, root, str(self._engine.home))
        return self._engine.start_internal(core, definition, actor, environment)

    async def until(self, holds: Callable[[], object]) -> None:
        """Wait until something is true of the committed work."""
        while not holds():
            await self._news.wait()

    # Lost work

    def _after_commit(self, commit: Commit) -> None:
        if (
            self._busy is None
            or commit.follows_trouble
            or any(kind == WORK for kind, _ in commit.batch.records)
        ):
            self._busy = Book(self._engine.core).busy()
            self._news.set()
            self._news = asyncio.Event()
        core = self._engine.core
        # The work of a suspended run waits for a schema command, whose environment may hold the secrets.
        if any(_is_lost(core, work) and not _is_suspended(core, work) for work in self._busy):
            with suppress(Unavailable):
                self._engine.submit(lambda core: self._pick_up(core, {})).add_done_callback(_ignore_failure)

    async def recover(self, environment: Mapping[str, str]) -> None:
        """See that no run is left in a working status by work that is lost."""
        core = self._engine.core
        if any(_is_lost(core, work) for work in Book(core).busy()):
            await self._engine.submit(lambda core: self._pick_up(core, environment))
        with suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_WAIT_S):
                await self.until(lambda: not any(work.settles for work in Book(self._engine.core).busy()))

    def _pick_up(self, core: Core, environment: Mapping[str, str]) -> str:
        book = Book(core)
        for work in (work for work in book.busy() if _is_lost(core, work)):
            lost = core.find(work.task_run)
            error = work.error or _cause(work, lost)
            if lost and lost.state == "suspended" and lost.pipeline.startswith(_INTERNAL):
                steering.stop(lost, now=True, note="its work was lost")
            run = book.run(work.schema_run) if work.schema_run else None
            if run and run.state == "Applying" and work.settles < MAX_SETTLES:
                settling = self._start_task(core, "settle", work.sync, work.actor, environment)
                settling.surroundings = settling.surroundings or (lost.surroundings if lost else None)
                run.error = error
                book.save(run)
                again = {"task_run": settling.id, "try_id": "", "settles": work.settles + 1, "error": error}
                book.save_work(
                    structs.replace(work, action="settle", doing="reading what was applied", **again)
                )
                continue
            report = Report(
                _FAILS_BY.get(run.state, []) if run else [], rows=work.rows, ended=True, error=error
            )
            if run and run.state == "Applying":
                report.applied, report.uncertain = run.applied_count, True
                report.error += f"; {UNCERTAIN}"
            book.report(work, report)
        return ""

    # What tasks ask

    async def _answer(self, try_id: str, payload: bytes) -> bytes:
        message = msgpack.decode(payload, type=Report | Take | Begin)
        engine = self._engine
        if isinstance(message, Report):
            await engine.submit(lambda core: _report(Book(core), try_id, message))
            return b""
        if isinstance(message, Take):
            key = await engine.submit(lambda core: _take(Book(core), try_id))
            answer = Next(None)
        else:
            self.remember(message.sync)
            surroundings = _run_of(engine.core, try_id).surroundings
            await self.recover(surroundings.unfiltered if surroundings else {})
            answer = Next(None, message.current, done=message.done)
            key = await engine.submit(lambda core: _carry_on(Book(core), try_id, message, answer))
        book = Book(engine.core)
        if work := book.work(key):
            sent = self._as_sent.get(work.sync.name)
            answer.assignment = book.assignment(
                work, sent if sent and sent.masked() == work.sync else work.sync
            )
        return msgpack.encode(answer.assignment if isinstance(message, Take) else answer)


def next_due(book: Book, sync: Sync, done: list[str], actor: str) -> SchemaRun | None:
    """The sync's open run, or else a new one if any is due."""
    history = book.history(sync.name)
    book.check_idle(sync.name)
    if history.open and history.open[-1].type != "rollback":
        return history.open[-1]
    if history.open:
        raise WrongState(
            f"the sync '{sync.name}' is being rolled back: execute or discard {history.open[-1].id} first"
        )
    type = history.due(sync.aliases, done)
    return book.create(sync, type, actor, automatic=True) if type else None


def _carry_on(book: Book, try_id: str, begin: Begin, answer: Next) -> str:
    """Begin a user's task's next piece of work and give its key, or else put the outcome in `answer`."""
    sync, task_run = begin.sync, _run_of(book.core, try_id)
    actor, history = task_run.actor, book.history(sync.name)
    run = book.run(begin.current) if begin.current else None
    action = "execute"
    if begin.type == "load":
        book.check_load(sync.name)
        action, run = "load", None
    elif run is None or run.state in CLOSED:
        if begin.type == "sync":
            run = next_due(book, sync, begin.done, actor)
        elif run is None:
            resumes = history.open and history.open[-1].type == begin.type
            run = history.open[-1] if resumes else book.create(sync, begin.type, actor)
        else:
            run = None
        if run and run.state != "StagingPending":
            action, run.sync, answer.done = "process", sync.masked(), [*begin.done, run.type]
    if shown := run or history.newest_completed:
        answer.id, answer.status = shown.id, shown.state
    if not run and action != "load":
        return ""
    if run and run.id in (each.id for each in history.open):
        book.check(run, action)
    book.check_idle(sync.name)
    work = WorkRecord(
        book.core.new_id(), action, sync.masked(), actor, run.id if run else "", task_run.id, try_id
    )
    book.begin(work, run)
    return work.key


def _run_of(core: Core, try_id: str) -> Run:
    if try_id not in core.tries:
        raise WrongState("this task has ended")
    return core.tries[try_id].run


def _take(book: Book, try_id: str) -> str:
    run_id = _run_of(book.core, try_id).id
    work = next((work for work in book.busy() if work.task_run == run_id and not work.try_id), None)
    if work is None:
        raise WrongState(
            "this run's work has ended: go on with the `loadplan schema` commands, not with a restart"
        )
    work.try_id = try_id
    book.save_work(work)
    return work.key


def _report(book: Book, try_id: str, report: Report) -> str:
    work = next((work for work in book.busy() if work.try_id == try_id), None)
    if work is None:
        raise WrongState("this task's work has ended")
    book.report(work, report)
    return ""


def _is_suspended(core: Core, work: WorkRecord) -> bool:
    return work.task_run in core.live and core.live[work.task_run].state == "suspended"


def _is_lost(core: Core, work: WorkRecord) -> bool:
    gone = work.task_run not in core.live or (work.try_id and work.try_id not in core.tries)
    return bool(gone or _is_suspended(core, work))


def _cause(work: WorkRecord, run: Run | None) -> str:
    if run and run.failure:
        interrupted = f"the {work.action} was interrupted: " * (run.failure.reason == "interrupted")
        return interrupted + run.failure.message
    stopped = run and (run.stop or run.state in ("stopped", "discarded"))
    return f"the {work.action} was {'stopped' if stopped else 'interrupted'} (run {work.task_run})"


def _ignore_failure(done: asyncio.Future[str]) -> None:
    """The next commit or call tries again."""
    done.exception()
