"""A run around its steps: creation, the queue, `late`, `finally` and its end."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from loadplan_machines.core import rollback, scopes, steering, steps
from loadplan_machines.core.journal import move_run, record_run_event
from loadplan_machines.core.records import Packed
from loadplan_machines.core.tree import FINALLY, LATE, Run
from loadplan_machines.errors import Invalid, WrongState
from loadplan_machines.language.definition import Pipeline
from loadplan_machines.language.variables import bind

if TYPE_CHECKING:
    from loadplan_machines.core.core import Core


def require_broker(core: Core, definition: Pipeline) -> None:
    if definition.queues and not core.settings.has_broker:
        raise Invalid(
            f"pipeline '{definition.name}' names the queue '{definition.queues[0]}', and this engine has no"
            " broker; start one with `loadplan serve --broker URL`"
        )


def create(core: Core, run: Run, variables: Mapping[str, Any]) -> Run:
    """Queue a new run, from a record that says what it runs and where it came from."""
    definition = core.catalog.definition(run.pipeline, run.version)
    applied = core.catalog.applied.get(run.pipeline)
    if applied and applied.state == "retired":
        raise WrongState(f"pipeline '{run.pipeline}' is retired; apply it again to start new runs")
    require_broker(core, definition)
    values = Packed.of(bind(definition, variables)) if variables or definition.vars else None
    steering.require_room(core, definition)
    run.place(core, definition)
    run.number = core.journal.seq + 1
    run.created_at = run.asked_at = core.journal.now
    run.on_server = core.settings.on_server
    record_run_event(run, "", "create", run.actor)
    scopes.give(run, values)
    steering.set_late_timer(run)
    core.poke(run)
    return run


def _is_held(run: Run) -> bool:
    """Whether it must stay queued whatever room there is. Pausing a pipeline holds only its new runs."""
    applied = run.core.catalog.applied.get(run.pipeline)
    is_new = run.attempt == 1 and not run.started_at
    return bool(run.stop or (is_new and applied and applied.state == "paused"))


def next_in_line(queued: Iterable[Run]) -> Run | None:
    return next((run for run in queued if not _is_held(run)), None)


def _admit(run: Run) -> None:
    core, limit = run.core, run.definition.max_active_runs
    if _is_held(run) or core.draining:
        return
    if limit and (
        len(core.active[run.pipeline]) >= limit or next_in_line(core.queued[run.pipeline]) is not run
    ):
        return
    was_started = bool(run.started_at)
    run.started_at = run.started_at or core.journal.now
    move_run(run, "admit")
    if was_started:
        steering.wake(run)
    else:
        _start_steps(run)
    caller = core.live.get(run.parent_run)
    if caller and caller.state == "paused" and steering.follows_pause(run):
        steering.pause(run, "")


def _start_late_steps(run: Run) -> None:
    due = steering.late_time(run)
    if due and due <= run.core.journal.now and (holder := run.open_holder(LATE)):
        run.late = True
        move_run(run, "late")
        steps.enter(holder)


def _start_steps(run: Run) -> None:
    if run.attempt > 1:  # The children of kept calls go first.
        for call in [node for node in run.nodes() if node.child_restart and node.state != "pending"]:
            run.core.advance(call)
    steps.enter(run.root)


def advance(run: Run) -> None:
    if run.definition.late:
        _start_late_steps(run)
    if run.state == "queued":
        _admit(run)
    if run.state == "rolling_back":
        rollback.advance(run)
    elif run.state == "queued":
        if run.stop and not steering.late_steps_run(run):
            steering.end(run, "discard" if run.attempt == 1 and not run.abandoned else "halt")
    elif not run.root.busy:
        _wind_up(run)


def _wind_up(run: Run) -> None:
    if not run.outcome:
        run.outcome = "succeeded" if run.root.state == "succeeded" else "stopped" if run.stop else "failed"
        run.failure = run.root.failure
        run.core.journal.save_run(run)
    final = run.open_holder(FINALLY) if run.definition.final_steps else None
    if final and final.state == "pending" and not run.abandoned:
        steps.enter(final)
    if (final and final.busy) or steering.late_steps_run(run):
        return
    final_state = final.state if final else "succeeded"
    if run.outcome == "succeeded" and final_state == "succeeded" and not run.abandoned:
        steering.end(run, "succeed")
    elif final and run.outcome == "succeeded" and final_state == "failed":
        run.failure = final.failure
        steering.end(run, "fail")
    elif run.stop:
        steering.end(run, "halt")
    elif not run.definition.rollback_on_failure:
        steering.end(run, "fail")
    elif run.state == "running" and run.core.have_ended(run, run.child_runs):
        rollback.begin(run, rollback.members(run))
