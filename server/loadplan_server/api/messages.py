"""Runs, steps and events as the API's messages."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from loadplan.v1 import run_pb2 as pb
from loadplan.v1.event_pb2 import Event as EventMessage
from loadplan_machines.core.listing import Inside, Place, is_leaf
from loadplan_machines.core.marks import can_skip
from loadplan_machines.core.records import Event
from loadplan_machines.core.tree import UNDO, Node, Run, join
from loadplan_machines.errors import Invalid
from loadplan_machines.language.values import from_json, to_json
from loadplan_machines.tables.run import LIVE, allowed_commands

INLINE_VARS_CHARS = 250_000
MAX_NOTE_CHARS = 2000
_SHOWN_ELEMENT_CHARS = 200


def set_time(field: Timestamp, at: float) -> None:
    if at:
        field.seconds = seconds = int(at)
        field.nanos = int((at - seconds) * 1e6) * 1000


def check_note(note: str) -> None:
    if len(note) > MAX_NOTE_CHARS:
        raise Invalid(f"a note may have at most {MAX_NOTE_CHARS:,} characters")


def read_values(texts: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for name in texts:
        try:
            values[name] = from_json(texts[name])
        except Invalid as error:
            raise Invalid(f"variable '{name}': {error}") from None
    return values


def fill_summary(message: pb.Run, run: Run, seq: int) -> None:
    message.id, message.pipeline, message.version = run.id, run.pipeline, run.version
    message.state, message.attempt, message.actor, message.seq = run.state, run.attempt, run.actor, seq
    message.ended = run.state not in LIVE
    message.allowed.extend(allowed_commands(run.state))
    set_time(message.create_time, run.created_at)
    set_time(message.start_time, run.started_at)
    set_time(message.end_time, run.ended_at)
    if run.scheduled_at:
        set_time(message.schedule_time, run.scheduled_at)
    if run.parent_run or run.file:
        message.parent_run, message.parent_step, message.file = run.parent_run, run.parent_step, run.file
    if run.warnings or run.late or run.rollback_requested or run.approvals:
        message.warnings, message.late = run.warnings, run.late
        message.rollback_requested = run.rollback_requested
        message.approvals.extend(run.approvals)
    if failure := run.failure:
        message.failure.step, message.failure.reason = failure.step, failure.reason
        message.failure.message = failure.message


def _fits(value: Any, chars: int) -> bool:
    """A quick no for what is plainly too long, so that it need not be written out to find that."""
    return (
        not isinstance(value, str | list | dict) or len(value) * (1 if isinstance(value, str) else 3) <= chars
    )


def fill_run(message: pb.Run, run: Run) -> None:
    fill_summary(message, run, run.core.journal.seq)
    room = INLINE_VARS_CHARS
    for name, value in (run.root.written or {}).items():
        if _fits(value, room) and len(text := to_json(value)) <= room:
            message.vars[name] = text
            room -= len(text) + len(name)
        else:
            message.omitted_vars.append(name)


def _waiting_for(node: Node) -> str:
    run = node.run
    if run.state == "suspended" and node.busy:
        return "the run to be resumed" + (": it was running when its engine ended" if node.try_id else "")
    if node.queued:
        if node.try_id:
            return f"a worker of the queue '{node.spec.queue}'"
        return "the run to be resumed" if run.state == "paused" else run.core.slots.obstacle(node)
    if node.aborted:
        return "its work to be gone"
    if node.waits_for == "approval":
        return node.question
    if node.waits_for == "children":
        return (
            f"run {node.child_run}" if node.child_run else f"{len(node.watching or node.covers):,} child runs"
        )
    if node.waits_for:
        until = datetime.fromtimestamp(min(node.wake_at, 2.5e11), UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
        return f"try {node.tries + 1}, at {until}" if node.waits_for == "retry" else f"its timer, at {until}"
    return ""


def _description(place: Place) -> str:
    node = place.node
    if node and node.scope is node and node.parent and node.index < len(node.parent.elements):
        element = node.parent.elements[node.index]
        return to_json(element)[:_SHOWN_ELEMENT_CHARS] if _fits(element, 10_000) else ""
    return place.spec.description


def fill_step(message: pb.Step, run: Run, place: Place) -> None:
    path, spec, node, depth, position = place
    message.path, message.kind, message.depth, message.index = path, spec.kind, depth, position
    message.state = node.state if node else "pending"
    if description := _description(place):
        message.description = description
    if not is_leaf(place):
        message.child_count = Inside(run, place).count
    if spec.kind == "approval":
        message.approvers.extend(spec.args.get("approvers") or ())
    if can_skip(run, node):
        message.allowed.append("skip")
    if node:
        _fill_progress(message, node)


def _fill_progress(message: pb.Step, node: Node) -> None:
    message.attempt, message.tries = node.attempt, node.tries
    set_time(message.start_time, node.started_at)
    set_time(message.end_time, node.ended_at)
    if node.child_run:
        message.child_run = node.child_run
    if node.state == "succeeded":
        return
    shown = node.run.holders.get(join(node.path, UNDO), node) if node.state == "undo_failed" else node
    message.reason, message.error, message.command = shown.reason, shown.error, node.command
    message.waiting_for = _waiting_for(node)
    if node.waits_for == "approval":
        message.allowed.append("approve")
    if node.mark:
        message.skipped_by, message.skip_note = node.mark.actor, node.mark.note
        if "skip" in allowed_commands(node.run.state):
            message.allowed.append("unskip")


def fill_event(message: EventMessage, event: Event) -> None:
    message.seq, message.machine, message.pipeline = event.seq, event.machine, event.pipeline
    message.run, message.attempt, message.step = event.run, event.attempt, event.step
    message.from_state, message.to_state, message.trigger = event.from_state, event.to_state, event.trigger
    set_time(message.time, event.time)
    if event.parent_run:
        message.parent_run = event.parent_run
    if event.reason or event.error or event.actor or event.note:
        message.reason, message.error, message.actor, message.note = (
            event.reason,
            event.error,
            event.actor,
            event.note,
        )
