"""A task's tries: waiting for a slot, launching, its outcome, and retries."""

from typing import Any, NamedTuple

from loadplan_machines.core import scopes, steps
from loadplan_machines.core.journal import clipped, move, save
from loadplan_machines.core.tree import LATE, Node
from loadplan_machines.errors import Invalid
from loadplan_machines.language.definition import BUILT_IN_KINDS
from loadplan_machines.language.durations import parse_duration
from loadplan_machines.language.templates import render, render_text
from loadplan_machines.outcome import Outcome

MAX_RETRY_DELAY_S = 30 * 86400


class Start(NamedTuple):
    """Effect: run this try in a worker."""

    try_id: str
    node: Node
    context: dict[str, Any]


class Offer(NamedTuple):
    """Effect: tell a queue's remote workers that this try can be claimed."""

    try_id: str
    queue: str


class Abort(NamedTuple):
    """Effect: end this try's work. Its outcome follows when the work is gone."""

    try_id: str


type Effect = Start | Offer | Abort


def _held_by_pause(node: Node) -> bool:
    return node.run.state == "paused" and node.zone != LATE


def advance(node: Node) -> None:
    core = node.run.core
    if node.queued:
        if node.halting:
            _give_up_queueing(node)
        elif _held_by_pause(node):
            withdraw(node)
            node.queued = True
        elif not node.try_id:
            core.slots.enqueue(node)
    elif node.try_id:
        if node.aborted and not node.abort_sent:
            node.abort_sent = True
            core.effects.append(Abort(node.try_id))
    elif node.state == "running":
        _perform_built_in(node)
    elif node.halting:
        _end_try(node, Outcome("aborted", launched=False))
    elif node.wake_at <= core.journal.now:
        if node.waits_for == "timer":
            _end_try(node, Outcome("succeeded"))
        else:
            node.wake_at, node.queued = 0, True
            save(node)
            advance(node)


def withdraw(node: Node) -> None:
    """Take a task out of the queue for slots, or take back its offer to remote workers."""
    node.run.core.slots.withdraw(node)
    release(node)
    node.queued = False
    save(node)


def release(node: Node) -> None:
    core = node.run.core
    core.slots.release(node)
    core.tries.pop(node.try_id, None)
    node.try_id = ""


def _give_up_queueing(node: Node) -> None:
    withdraw(node)
    if node.state == "waiting":
        steps.cut_short(node)
    else:
        assert node.parent
        node.parent.halted_children += 1
        steps.leave_parent(node)


def _name_try(node: Node) -> None:
    core = node.run.core
    node.try_id = f"{node.run.id}.{core.journal.seq}"
    core.tries[node.try_id] = node


def launch(node: Node) -> None:
    """The task has its slot."""
    core = node.run.core
    if node.spec.kind in BUILT_IN_KINDS:
        _begin_try(node)
        core.poke(node)
    elif node.spec.queue and not core.settings.has_broker:
        _begin_try(node)
        error = (
            f"it needs the queue '{node.spec.queue}', and this engine has no broker (`serve --broker URL`)"
        )
        _end_try(node, Outcome("failed", error=error, launched=False))
    elif node.spec.queue:
        move(node, "offer", note=f"to queue '{node.spec.queue}'")
        _name_try(node)
        core.effects.append(Offer(node.try_id, node.spec.queue))
    else:
        _begin_try(node)
        _name_try(node)
        core.effects.append(_hand_over(node))


def claim(node: Node) -> Start:
    """A remote worker takes an offered try."""
    _begin_try(node)
    return _hand_over(node)


def _begin_try(node: Node) -> None:
    node.queued, node.waits_for = False, ""
    node.tries += 1
    if node.state == "pending":
        steps.start(node)
    else:
        move(node, "wake", note=f"try {node.tries}")
    steps.set_deadline(node)


def _hand_over(node: Node) -> Start:
    node.logs += ((node.run.attempt, node.try_id),)
    return Start(node.try_id, node, scopes.task_context(node))


def _perform_built_in(node: Node) -> None:
    kind, argument = node.spec.kind, node.spec.args[node.spec.kind]
    if node.aborted:
        _end_try(node, Outcome("aborted", launched=False))
        return
    try:
        context = scopes.context(node)
        value = render_text(str(argument), context) if kind == "fail" else render(argument, context)
        seconds = parse_duration(value) if kind == "sleep" else 0
    except Invalid as error:
        _end_try(node, Outcome("failed", error=str(error), launched=False))
        return
    if kind == "fail":
        _end_try(node, Outcome("failed", error=value))
    elif kind == "set":
        _end_try(node, Outcome("succeeded", value))
    else:
        steps.note_launch(node)
        release(node)  # C4
        steps.wait(node, "timer", until=node.run.core.journal.now + seconds)
        advance(node)


def finish(node: Node, outcome: Outcome) -> None:
    """A worker's try is over, and its work is gone."""
    if outcome.launched:
        node.ran = True
    _end_try(node, outcome)


def _end_try(node: Node, outcome: Outcome) -> None:
    spec = node.spec
    release(node)
    if outcome.launched:
        steps.note_launch(node)
    if outcome.status == "succeeded":
        # Even past an abort: the work is done, and must not be done again.
        writes = (
            outcome.output if spec.kind == "set" else {spec.output: outcome.output} if spec.output else None
        )
        steps.succeed(node, writes)
        return
    node.command = clipped(outcome.command) or node.command
    if node.aborted == "timeout":
        _retry_or_fail(node, "timeout", steps.timeout_message(node))
    elif node.aborted or (node.stopping and node.state == "waiting"):
        steps.cut_short(node)
    elif outcome.status == "failed":
        _retry_or_fail(node, "error", outcome.error or "it failed, and gave no message")
    else:
        _retry_or_fail(
            node, "interrupted", outcome.error or "the engine stopped while it ran; its outcome is unknown"
        )


def _retry_or_fail(node: Node, reason: str, message: str) -> None:
    retry = node.spec.retry
    if node.tries > retry.times or node.stopping or (reason == "interrupted" and not retry.interrupted):
        steps.fail(node, reason, message)
        return
    steps.stop_waiting(node)
    if node.state == "waiting":  # a sleep that timed out
        move(node, "wake", reason=reason)
    node.aborted, node.abort_sent, node.error = "", False, clipped(message)
    delay_s = retry.delay_s
    for _ in range(node.tries - 1):  # A power could overflow.
        delay_s = min(delay_s * retry.backoff, MAX_RETRY_DELAY_S)
    steps.wait(node, "retry", until=node.run.core.journal.now + delay_s, error=node.error)
    advance(node)
