"""Stopping, pausing, suspending and resuming a run."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from loadplan_machines.core import steps, tasks
from loadplan_machines.core.journal import move_run
from loadplan_machines.core.tree import FINALLY, LATE, Node, Run
from loadplan_machines.errors import WrongState
from loadplan_machines.language.definition import Pipeline
from loadplan_machines.outcome import Outcome
from loadplan_machines.tables.run import LIVE, allowed_commands

if TYPE_CHECKING:
    from loadplan_machines.core.core import Core


def require(run: Run, command: str) -> None:
    allowed = allowed_commands(run.state)
    if command not in allowed:
        choice = f"what it allows is: {', '.join(allowed)}" if allowed else "it allows no further command"
        raise WrongState(f"cannot {command} run {run.id}, which is {run.state}; {choice}")


def require_room(core: Core, definition: Pipeline) -> None:
    limit, name = definition.max_active_runs, definition.name
    if (
        limit
        and definition.overlap == "reject"
        and len(ahead := [*core.active[name], *core.queued[name]]) >= limit
    ):
        raise WrongState(
            f"pipeline '{name}' allows {limit} active run{'s' * (limit > 1)} and rejects an overlap;"
            f" run {ahead[0].id} is {ahead[0].state}"
        )


def late_time(run: Run) -> float:
    """When its `late` steps are due, or 0 if they will not run."""
    late = run.definition.late
    is_operators_rollback = run.rollback_leader and (run.rollback_requested or run.rollback_leader != run.id)
    return run.asked_at + late.after_s if late and not (run.late or run.stop or is_operators_rollback) else 0


def set_late_timer(run: Run) -> None:
    if due := late_time(run):
        run.core.timers.set(run, due)


def late_steps_run(run: Run) -> bool:
    return LATE in run.holders and run.holders[LATE].busy


def end(run: Run, trigger: str) -> None:
    run.ended_at, run.stop, run.abandoned = run.core.journal.now, "", False
    move_run(run, trigger)
    run.core.journal.seal(run)


def live_children(run: Run) -> list[Run]:
    return [child for child in map(run.core.live_run, run.child_runs) if child]


def busy_nodes(run: Run) -> Iterator[Node]:
    stack = [run.root, *run.holders.values()]
    while stack:
        node = stack.pop()
        if node.busy:
            yield node
            stack += reversed(node.inside())


def wake(run: Run) -> None:
    """Set a run going from its records alone. A try that no worker has is lost."""
    core = run.core
    nodes = sorted(busy_nodes(run), key=lambda node: node.zone != LATE)
    for node in nodes:
        if run.state == "queued" and node.zone != LATE:
            break
        steps.set_timer(node)
        core.poke(node)
        if node.try_id and node.try_id not in core.tries:
            if node.queued:
                tasks.withdraw(node)
                node.queued = True
            else:
                tasks.finish(node, Outcome("interrupted"))
    set_late_timer(run)
    core.poke(run)


def leader(run: Run) -> Run:
    """The run to steer in place of one that is being rolled back along with its parent."""
    in_rollback = "rolling_back" in (run.state, run.suspended_from)
    return run.core.run(run.rollback_leader) if in_rollback else run


def _continue(run: Run, to: str, actor: str = "", note: str = "") -> None:
    run.suspended_from, run.on_server = "", run.core.settings.on_server
    move_run(run, "continue", to=to, actor=actor, note=note)


def stop(run: Run, *, now: bool, actor: str = "", note: str = "", abandon: bool = False) -> None:
    """Only an operator's own `stop --now` aborts `finally` steps that an earlier one let begin."""
    if run.state not in LIVE or (not actor and (run.stop == "now" or (run.stop and not now))):
        return
    is_dormant = run.state in ("suspended", "queued")
    if run.state == "suspended":
        _continue(run, run.suspended_from, actor)
    if run.state == "queued" and run.started_at:
        move_run(run, "admit", actor=actor)
    run.stop = "now" if now else run.stop or "gently"
    run.abandoned |= abandon
    move_run(run, "stop", actor=actor, note=note)
    tops = [run.root, *run.holders.values()]
    for top in tops:
        if top.zone != FINALLY or abandon:
            steps.halt(top, now=False)
    if is_dormant:
        wake(run)  # before the abort, so that a lost task is known as interrupted
    for top in tops if now else ():
        steps.halt(top, now=True)
    for child in live_children(run):
        if now or abandon or not child.parent_step.startswith(FINALLY):
            child.surroundings = child.surroundings or run.surroundings
            stop(child, now=now, actor=actor, abandon=abandon)
    run.core.poke(run)


def follows_pause(child: Run) -> bool:
    return not child.detached and not child.parent_step.startswith(LATE)


def pause(run: Run, actor: str, note: str = "") -> None:
    move_run(run, "pause", actor=actor, note=note)
    for node in busy_nodes(run):
        if node.queued:
            tasks.advance(node)
    for child in live_children(run):
        if child.state == "running" and follows_pause(child):
            pause(child, actor)


def suspend(run: Run) -> None:
    run.suspended_from = run.state
    move_run(run, "suspend")


def carry_on(run: Run, actor: str = "", note: str = "") -> None:
    """Continue a suspended run where it was, or in the queue if others have taken its room."""
    to, limit = run.suspended_from, run.definition.max_active_runs
    if actor and to == "paused":
        to = "running"
    if to == "running" and 0 < limit <= len(run.core.active[run.pipeline]):
        to = "queued"
    _continue(run, to, actor, note)
    wake(run)


def resume(run: Run, actor: str, note: str = "") -> None:
    if run.state == "suspended":
        carry_on(run, actor, note)
    elif run.state == "paused":
        move_run(run, "resume", actor=actor, note=note)
        wake(run)
    for child in live_children(run):
        child.surroundings = run.surroundings
        resume(child, actor)
