"""The stored schema runs, and every change to them. A book serves for one change or one read."""

from functools import cached_property

from msgspec import Struct, msgpack

from loadplan_machines.core.core import Core
from loadplan_machines.core.journal import clipped
from loadplan_machines.core.records import Event
from loadplan_machines.errors import NotFound, WrongState
from loadplan_machines.schema.history import History, SchemaRun, check_type
from loadplan_machines.schema.sync import Sync
from loadplan_machines.tables.schema_run import SCHEMA_RUN
from loadplan_server.schema.records import Assignment, Computed, Report, WorkRecord

MAX_NOTICES = 100
RUNS, PLANS, LOGS, WORK, BUSY = "schema_run", "schema_plan", "schema_log", "schema_work", "schema_busy"


class Book:
    def __init__(self, core: Core) -> None:
        self.core = core

    # Reading

    def _all(self, kind: str) -> list[bytes]:
        uncommitted = {key: value for (of, key), value in self.core.journal.records.items() if of == kind}
        return list(filter(None, (self.core.archive.records(kind) | uncommitted).values()))

    def _one[Record: Struct](self, kind: str, key: str, type: type[Record]) -> Record | None:
        stored = self.core.record(kind, key)
        return msgpack.decode(stored, type=type) if stored else None

    @cached_property
    def runs(self) -> list[SchemaRun]:
        """Newest first, as they were when this was first read."""
        decode = msgpack.Decoder(SchemaRun).decode
        return sorted(map(decode, self._all(RUNS)), key=lambda run: -run.number)

    def history(self, sync: str) -> History:
        return History(sync, self.runs)

    def run(self, reference: str) -> SchemaRun:
        """By its id, a unique prefix, or "last"."""
        if run := self._one(RUNS, reference, SchemaRun):
            return run
        listed = [run for run in self.runs if not run.is_blank]
        found = listed[:1] if reference == "last" else [run for run in listed if run.id.startswith(reference)]
        if not (found and reference):
            raise NotFound(
                "there are no schema runs yet"
                if reference == "last"
                else f"there is no schema run '{reference}'"
            )
        if len(found) > 1:
            ids = ", ".join(run.id for run in found[:5])
            raise WrongState(f"'{reference}' begins the ids of several schema runs: {ids}")
        return found[0]

    def work(self, key: str) -> WorkRecord | None:
        return self._one(WORK, key, WorkRecord)

    def busy(self) -> list[WorkRecord]:
        """The work that has not ended: at most one piece for each sync."""
        return [work for key in self._all(BUSY) if (work := self.work(key.decode()))]

    def assignment(self, work: WorkRecord, sync: Sync) -> Assignment:
        run = self.run(work.schema_run) if work.schema_run else None
        reverted = self.run(run.reverts) if run and run.reverts else None

        def stored(kind: str, of: SchemaRun | None) -> bytes | None:
            return self.core.record(kind, of.id) if of else None

        standing = self.history(sync.name).newest_completed if work.action in ("process", "load") else None
        return Assignment(
            work.action,
            sync,
            run,
            stored(PLANS, run),
            stored(LOGS, run) if work.action == "execute" else None,
            stored(PLANS, standing),
            reverted,
            stored(PLANS, reverted),
            work.commanded,
        )

    # Commands. Each raises its refusals before it changes anything.

    def check_idle(self, sync: str) -> None:
        if (key := self.core.record(BUSY, sync)) and (work := self.work(key.decode())):
            raise WrongState(f"the sync '{sync}' is busy: run {work.task_run} is doing its {work.action}")

    def check(self, run: SchemaRun, command: str) -> None:
        if refusal := self.history(run.sync.name).refusal(run, command):
            raise WrongState(refusal)
        self.check_idle(run.sync.name)

    def check_load(self, sync: str) -> None:
        history = self.history(sync)
        self.check_idle(sync)
        if run := next((run for run in history.open if run.has_applied), None):
            raise WrongState(f"schema run {run.id} is {run.state}: finish it or roll it back before loading")
        if not history.has("initial"):
            raise WrongState(
                f"the sync '{sync}' has no completed initial run, so there is nothing to load: sync it first"
            )

    def create(self, sync: Sync, type: str, actor: str, *, automatic: bool = False) -> SchemaRun:
        check_type(type)
        history = self.history(sync.name)
        if type == "rollback":
            return self.create_rollback(history.revertible(), actor, sync)
        history.check_new(type)
        return self._add(sync, type, actor, automatic=automatic)

    def create_rollback(self, reverted: SchemaRun, actor: str, sync: Sync | None = None) -> SchemaRun:
        self.check(reverted, "rollback")
        return self._add(sync or reverted.sync, "rollback", actor, reverts=reverted.id)

    def _add(
        self, sync: Sync, type: str, actor: str, *, automatic: bool = False, reverts: str = ""
    ) -> SchemaRun:
        journal = self.core.journal
        number = self.runs[0].number + 1 if self.runs else 1
        run = SchemaRun(
            self.core.new_id(), number, type, sync.masked(), actor, journal.now, journal.now, automatic
        )
        run.reverts = reverts
        self._emit(run, "", "create", actor, note=type)
        self.save(run)
        return run

    def discard(self, run: SchemaRun, actor: str, note: str) -> None:
        self.check(run, "discard")
        self._move(run, "discard", "Discarded", actor, note=note)
        self.core.journal.put(PLANS, run.id, None)

    def begin(self, work: WorkRecord, run: SchemaRun | None) -> None:
        if run:
            run.work, run.error = work.key, ""
            self.save(run)
        self.core.journal.put(BUSY, work.sync.name, work.key.encode())
        self.save_work(work)

    # News of work

    def report(self, work: WorkRecord, report: Report) -> None:
        work.doing = report.doing or work.doing
        work.done, work.total, work.rows = report.done, report.total, report.rows
        work.notices = [*work.notices, *map(clipped, report.notices)][:MAX_NOTICES]
        work.error, work.refused, work.ended = clipped(report.error), report.refused, report.ended
        if work.ended:
            self.core.journal.put(BUSY, work.sync.name, None)
        self.save_work(work)
        if not work.schema_run:
            if work.ended and not work.commanded:  # the step has the outcome of its load
                self.core.journal.put(WORK, work.key, None)
            return
        run = self.run(work.schema_run)
        run.error = work.error
        run.staging_claimed |= report.staging_claimed
        if report.applied is not None:
            run.applied_count, run.uncertain = report.applied, report.uncertain
        if report.computed:
            self._keep(run, report.computed)
        for position, (trigger, to) in enumerate(report.moves, 1):
            actor = work.actor if trigger in ("process", "execute") else ""
            run.executed |= trigger == "execute"
            self._move(run, trigger, to, actor, error=work.error if position == len(report.moves) else "")
        if run.state == "Completed" and run.reverts:
            reverted = self.run(run.reverts)
            reverted.reverted_by, reverted.error = run.id, ""
            self._move(reverted, "revert", "Reverted", work.actor, note=f"by {run.id}")
        elif report.computed and run.automatic and run.nothing_to_do:
            self._forget_blanks(run)
        self.save(run)

    def _keep(self, run: SchemaRun, computed: Computed) -> None:
        self.core.journal.put(PLANS, run.id, computed.plan)
        self.core.journal.put(LOGS, run.id, computed.log)
        run.revision += 1
        run.change_count, run.staging_count = computed.change_count, computed.staging_count
        run.nothing_to_do, run.applied_earlier = computed.nothing_to_do, computed.applied_earlier
        run.applied_count, run.executed, run.uncertain, run.aliases = 0, False, False, computed.aliases

    def _forget_blanks(self, newest: SchemaRun) -> None:
        """A nightly sync that finds nothing to do must not grow the store."""
        journal = self.core.journal
        for run in self.history(newest.sync.name).runs:
            for kind, key in ((RUNS, run.id), (WORK, run.work)) if run.is_blank else ():
                journal.put(kind, key, None)
        self._move(newest, "discard", "Discarded", "", note="nothing to do")
        journal.put(PLANS, newest.id, None)
        journal.put(LOGS, newest.id, None)

    def _move(
        self, run: SchemaRun, trigger: str, to: str, actor: str, *, error: str = "", note: str = ""
    ) -> None:
        before = run.state
        SCHEMA_RUN.fire(run, trigger, to)
        run.updated_at = self.core.journal.now
        self._emit(run, before, trigger, actor, error=error, note=note)
        self.save(run)

    def _emit(
        self, run: SchemaRun, before: str, trigger: str, actor: str, *, error: str = "", note: str = ""
    ) -> None:
        event = Event(SCHEMA_RUN.name, run.sync.name, run.id, "", 0, "", before, run.state, trigger)
        event.actor, event.error, event.note = actor, error, clipped(note)
        self.core.journal.emit(event)

    def save(self, run: SchemaRun) -> None:
        self.core.journal.put(RUNS, run.id, msgpack.encode(run))

    def save_work(self, work: WorkRecord) -> None:
        work.updates += 1
        self.core.journal.put(WORK, work.key, msgpack.encode(work))
