"""What every step goes through, whatever its kind: being reached, ending, its handler and its route.

A kind's own module decides when the step's work is over, and then calls `succeed`, `fail` or `cut_short`.
"""

from itertools import islice
from typing import Any

from loadplan_machines.core import scopes, undo_records
from loadplan_machines.core.journal import clipped, move, save
from loadplan_machines.core.records import Failure, Mark, Packed
from loadplan_machines.core.tree import Node
from loadplan_machines.errors import Invalid
from loadplan_machines.language.definition import CONTINUE, RAISE
from loadplan_machines.language.durations import format_duration
from loadplan_machines.language.templates import holds
from loadplan_machines.tables.step import UNFINISHED

LISTED_APPROVALS = 20


def condition_holds(node: Node) -> bool:
    """Raises Invalid if the `when` cannot be evaluated."""
    if not node.spec.when:
        return True
    try:
        return holds(node.spec.when, scopes.condition_context(node))
    except Invalid:
        if "secrets" not in node.spec.when:
            raise
        raise Invalid(f"cannot evaluate {node.spec.when}; the details could show a secret") from None


def reach(node: Node, *, chosen: bool = False) -> None:
    """The flow comes to a step. One that is done already, or busy, is left alone."""
    if node.owed:
        pass_by(node, chosen=chosen)
    elif node.state != "pending" or node.queued:
        return
    elif not node.spec.enabled:
        omit(node, "disabled")
    elif chosen or not node.spec.when or (node.resuming and not node.when_failed):
        enter(node)
    else:
        try:
            wanted = condition_holds(node)
        except Invalid as error:
            fail_condition(node, error)
            return
        if wanted:
            enter(node)
        else:
            omit(node, "condition")


def omit(node: Node, reason: str, actor: str = "") -> None:
    node.reason, node.resuming = reason, False
    move(node, "omit", reason=reason, actor=actor)


def pass_by(node: Node, *, chosen: bool = False) -> None:
    """The flow passes a step that an operator skipped, or that a restart keeps this once."""
    write_off(node)
    route = node.jump
    if node.mark:
        node.jump, route = "", node.spec.on_success
        try:
            if not (chosen or (node.spec.enabled and condition_holds(node))):
                return
        except Invalid:
            pass  # A broken `when` may be the very reason for the skip.
    scopes.write_again(node)
    if route not in ("", CONTINUE):
        _jump(node, route)


def put_mark(node: Node, actor: str, note: str, output: Packed | None = None) -> None:
    """Skip a step that is at rest, on an operator's word."""
    unfinished = node.state in UNFINISHED or node.resuming
    covers = "pending" if node.state == "ignored" else node.state
    node.mark = Mark(actor, note, output, covers, node.reason, unfinished)
    if node.resuming:
        node.mark.fate, node.resuming = "resume", False
    node.reason, node.owed = "operator", True
    move(node, "skip", reason="operator", error=node.error, actor=actor, note=note)
    if output and unfinished:
        scopes.write(node, output)  # Now, as a restart may keep its group and never pass it.


def skip_busy(node: Node) -> None:
    """An operator has marked a waiting step, and nothing runs in it any more."""
    assert node.mark
    stop_waiting(node)
    node.reason = "operator"
    move(node, "skip", reason="operator", actor=node.mark.actor, note=node.mark.note)
    if node.spec.undo and node.launched:
        undo_records.make(node)
    pass_by(node, chosen=True)
    leave_parent(node)


def write_off(node: Node) -> None:
    """The flow no longer has to pass this step."""
    node.owed = False
    if node.mark:
        node.mark.unfinished, node.mark.fate = False, ""
    save(node)


def _join_parent(node: Node) -> None:
    if node.parent and node.index >= 0:
        node.parent.busy_children += 1


def enter(node: Node) -> None:
    node.when_failed = False
    _join_parent(node)
    if node.is_task:
        node.queued = True
        save(node)
    else:
        start(node)
        set_deadline(node)
    node.run.core.advance(node)


def start(node: Node) -> None:
    node.attempt, node.started_at = node.run.attempt, node.run.core.journal.now
    node.resuming = False
    move(node, "start")


def fail_condition(node: Node, error: Invalid) -> None:
    _join_parent(node)
    start(node)
    node.when_failed = True
    fail(node, "error", f"when: {error}")


def set_deadline(node: Node) -> None:
    if node.spec.timeout_s:
        node.deadline = node.run.core.journal.now + node.spec.timeout_s
        set_timer(node)


def set_timer(node: Node) -> None:
    timers = node.run.core.timers
    if times := [at for at in (node.deadline, node.wake_at) if at]:
        timers.set(node, min(times))
    else:
        timers.cancel(node)


def wait(node: Node, what: str, *, until: float = 0, error: str = "") -> None:
    node.waits_for, node.wake_at = what, until
    move(node, "wait", reason=what, error=error)
    set_timer(node)
    if what == "approval":
        node.run.open_approvals[node.path] = None
        _list_approvals(node)


def _list_approvals(node: Node) -> None:
    run = node.run
    run.approvals = tuple(islice(run.open_approvals, LISTED_APPROVALS))
    run.core.journal.save_run(run)


def stop_waiting(node: Node) -> None:
    """Its own work is over: drop its timers, and whatever it waited for."""
    if node.deadline or node.wake_at:
        node.deadline = node.wake_at = 0
        node.run.core.timers.cancel(node)
    if node.waits_for:
        if node.waits_for == "approval":
            del node.run.open_approvals[node.path]
            _list_approvals(node)
        node.waits_for, node.watching = "", None


def halt(top: Node, *, now: bool) -> None:
    """Let a busy step start nothing more and, if `now`, abort all that runs in it."""
    if not top.busy:
        return
    if now:
        top.aborted = "above"
    else:
        top.stopping = True
    save(top)
    for node in top.inside():
        halt(node, now=now)
    top.run.core.poke(top)


def abort(node: Node, cause: str) -> None:
    """Abort a step for a cause of its own."""
    halt(node, now=True)
    node.aborted, node.deadline = cause, 0
    move(node, "abort", reason=cause)


def succeed(node: Node, writes: dict[str, Any] | None = None, *, actor: str = "", note: str = "") -> None:
    try:
        packed = scopes.typed(node.run, writes) if writes else None
    except Invalid as error:
        fail(node, "error", str(error))
        return
    node.reason, node.error, node.command, node.failure = "", "", "", None
    stop_waiting(node)
    move(node, "succeed", actor=actor, note=note)
    if packed:
        scopes.write(node, packed)
    _end(node, node.spec.on_success)


def fail(node: Node, reason: str, message: str, *, actor: str = "", note: str = "") -> None:
    """The step's own work has failed. With no message, the failure began in a child."""
    node.reason = reason
    if message or not node.failure:
        node.error = clipped(message)
        node.failure = Failure(node.path, reason, node.error)
    else:
        node.error = clipped(f"{node.failure.step}: {node.failure.message}")
    stop_waiting(node)
    if node.aborted != "above":
        node.aborted = ""
    handler = node.open_handler() if node.spec.exception and not node.halting else None
    if not handler:
        _end_failed(node, may_ignore=not node.halting, actor=actor, note=note)
        return
    if node.state == "waiting":
        move(node, "wake", reason=reason, actor=actor, note=note)
    node.handling = True
    save(node)
    enter(handler)


def after_handler(node: Node) -> None:
    handler = node.handler
    assert handler
    if handler.busy:
        return
    node.handling = False
    if handler.state == "failed":
        node.error = clipped(f"{node.error}\nIts handler failed too: {handler.error}")
    _end_failed(node, may_ignore=handler.state == "succeeded" and not node.aborted)


def _end_failed(node: Node, *, may_ignore: bool, actor: str = "", note: str = "") -> None:
    ignored = may_ignore and node.spec.exception and node.spec.exception.ignore
    move(node, "ignore" if ignored else "fail", reason=node.reason, error=node.error, actor=actor, note=note)
    _end(node, RAISE if node.aborted else node.spec.on_success if ignored else node.spec.on_failure)


def timeout_message(node: Node) -> str:
    return f"timed out after {format_duration(node.spec.timeout_s)}"


def cut_short(node: Node) -> None:
    """The step was halted, and nothing runs in it any more."""
    if node.aborted == "timeout":
        fail(node, "timeout", timeout_message(node))
    else:
        node.reason = ""
        stop_waiting(node)
        move(node, "stop")
        _end(node, CONTINUE)


def _end(node: Node, route: str) -> None:
    spec, parent = node.spec, node.parent
    if spec.undo and (node.state == "succeeded" or node.launched):
        undo_records.make(node)
    if parent and node.index >= 0:
        if node.state == "failed":
            parent.failed_children += 1
            if not parent.failure:
                parent.failure = node.failure
                save(parent)
        elif node.state == "stopped":
            parent.halted_children += 1
        if node.jump or route == CONTINUE:
            pass  # A jump that left the step takes the place of its own routes.
        elif route != RAISE:
            _jump(node, route)
        elif parent.spec.kind == "serial":
            parent.closed = True
            save(parent)
    leave_parent(node)


def leave_parent(node: Node) -> None:
    node.ended_at = node.run.core.journal.now if node.state != "pending" else 0
    node.stopping, node.aborted, node.launched = False, "", False
    if node.abort_sent:
        node.abort_sent = False
    if node.parent and node.index >= 0:
        node.parent.busy_children -= 1
    node.run.core.poke(node.parent or node.run)


def note_launch(node: Node) -> None:
    """Some of the user's work has begun, so `undo_partial` applies here and above."""
    step = None if node.zone else node
    while step:
        if step.spec.undo_partial and not step.launched:
            step.launched = True
            save(step)
        step = step.parent


def _jump(node: Node, route: str) -> None:
    """Bypass the steps between this one and the target, in each serial that the jump crosses."""
    while parent := node.parent:
        node.jump = route
        save(node)
        if parent.spec.kind == "serial":
            target = parent.spec.positions.get(route, -1)
            lands = target > node.index
            for index in range(node.index + 1, target if lands else parent.child_count):
                bypass(parent.child(index))
            if lands:
                return
        node = parent


def bypass(node: Node, actor: str = "") -> None:
    if node.owed:
        write_off(node)
    elif node.state == "pending":
        omit(node, "bypassed", actor)
