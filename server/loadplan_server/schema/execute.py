"""Executing a change log, and finding out afterwards how far one got that was cut short."""

from contextlib import AbstractContextManager, nullcontext

from msgspec import msgpack

from loadplan_machines.schema.catalog import SchemaError
from loadplan_machines.schema.edits import batches
from loadplan_machines.schema.history import SchemaRun
from loadplan_server.databases import Cancelled, DatabaseError
from loadplan_server.schema import staging
from loadplan_server.schema.live import Live
from loadplan_server.schema.records import UNCERTAIN, Change, ChangeLog, Plan, Report
from loadplan_server.schema.safety import applied_count, check_drift, check_fit
from loadplan_server.schema.sites import Sites
from loadplan_server.schema.work import FAILURES, Work
from loadplan_server.tasks.task import TaskError

_APPLYING = ("execute", "Applying")


def execute(work: Work) -> None:
    run, plan = work.run, work.plan
    assert plan and work.assignment.log, "only a processed run is executed"
    log = msgpack.decode(work.assignment.log, type=ChangeLog)
    with work.sites() as sites:
        if run.state != "StagingPending":
            _check(work, sites, plan)
            _apply(work, sites, plan, log)
        if log.staging:
            with work.failing(("stage", "StagingPending")):
                _stage(work, sites, plan, log)
            work.report(Report([("stage", "Completed")], ended=True))


def _check(work: Work, sites: Sites, plan: Plan) -> None:
    run = work.run
    work.report(Report(doing="checking the target"))
    with work.failing(_APPLYING, ("apply", _unfinished(run))):
        sites.read_target()
    with work.failing(refused=True):
        if sites.place("target") != plan.goal.target_place:
            raise SchemaError("the target is not the database that this change log was computed for")
        if run.executed:
            run.applied_count = applied_count(sites.target, run, plan)
        check_drift(sites.target, plan, run.applied_count, work.assignment.reviewed and not run.executed)
        check_fit(sites.target, plan.edits[run.applied_count :])


def _apply(work: Work, sites: Sites, plan: Plan, log: ChangeLog) -> None:
    run, target, total = work.run, sites.target, len(log.changes)
    run.executed, run.uncertain = True, False
    moves = [_APPLYING]
    for batch in batches(plan.edits, run.applied_count, target.dialect.traits.transactional_ddl):
        first = log.changes[batch.start]
        work.report(Report(moves, applied=batch.start, doing=first.summary, done=batch.start, total=total))
        moves = []
        try:
            with _atomically(target):
                for change in log.changes[batch.start : batch.stop]:
                    _run(work, target, change)
        except Cancelled:
            raise  # the engine has the catalog read once this task is gone
        except FAILURES as error:
            sites.close()  # the failure may be the connection's, and a commit's fate unknown
            if settle(work, work.message(error)) == "Completed":
                return
            raise TaskError(work.message(error)) from None
        run.applied_count = batch.stop
    moves.append(("apply", _finished(run)))
    work.report(Report(moves, applied=total, done=total, total=total, ended=not log.staging))


def _stage(work: Work, sites: Sites, plan: Plan, log: ChangeLog) -> None:
    live = sites.staging
    if not work.run.staging_claimed:
        staging.check_free(live, (change.table for change in log.staging), plan.staged)
    work.report(Report(staging_claimed=True, doing=f"applying {len(log.staging)} staging scripts"))
    with _atomically(live):
        # An earlier try may have got part of the way, so what is to be made is dropped first, from the top.
        present = live.names()
        for change in log.staging:
            live.run(change.reversal if change.kind == "create_view" and change.table in present else ())
        for change in log.staging:
            live.run(change.reversal if change.kind == "create_table" and change.table in present else ())
            _run(work, live, change)


def settle(work: Work, error: str) -> str:
    """End a run's Applying by what the live catalog shows, and give its new status."""
    run, plan = work.run, work.plan
    assert plan, "only a processed run is executed"
    try:
        with work.sites() as sites:
            sites.read_target()
            run.applied_count = applied_count(sites.target, run, plan)
        status = _finished(run) if run.applied_count == len(plan.edits) else _unfinished(run)
    except FAILURES as failure:
        run.uncertain = True
        status = _unfinished(run)
        error += f"; {UNCERTAIN}, but the target cannot be read: {work.message(failure)}"
    error = "" if status == "Completed" else error
    work.report(
        Report(
            [("apply", status)], applied=run.applied_count, uncertain=run.uncertain, ended=True, error=error
        )
    )
    return status


def _finished(run: SchemaRun) -> str:
    return "StagingPending" if run.staging_count else "Completed"


def _unfinished(run: SchemaRun) -> str:
    return "ChangesPartiallyApplied" if run.has_applied else "ExecutionFailed"


def _atomically(live: Live) -> AbstractContextManager[None]:
    # A driver with no autocommit mode needs the commit even where DDL is not transactional.
    return nullcontext() if live.dialect.name == "mysql" else live.database.transaction()


def _run(work: Work, live: Live, change: Change) -> None:
    for statement in change.sql:
        work.task.launch(statement)
        try:
            live.database.execute(statement)
        except Cancelled:
            raise
        except DatabaseError as error:
            raise SchemaError(f"could not {change.summary}: {error}") from None
