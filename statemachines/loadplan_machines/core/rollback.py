"""Undoing a run's work and its children's, newest first.

The run that was asked leads. Its children roll back with it, each running its own undo steps when the
leader comes to one of its records.
"""

from collections.abc import Sequence
from typing import NamedTuple

from loadplan_machines.core import loading, steering, steps, undo_records
from loadplan_machines.core.addressing import unique_tail
from loadplan_machines.core.fates import Fates
from loadplan_machines.core.journal import move, move_run, save
from loadplan_machines.core.records import Failure, UndoRecord
from loadplan_machines.core.tree import UNDO, Node, Run, join
from loadplan_machines.errors import NotFound, WrongState, suggestion
from loadplan_machines.tables.run import LIVE

type Members = dict[Run, str]  # each run, with the path of the calls that lead to it


class PlannedUndo(NamedTuple):
    path: str
    action: str  # "undo", "skip" or "none"
    run: str
    attempt: int


def members(run: Run, prefix: str = "") -> Members:
    found = {run: prefix}
    for child in map(run.core.run, run.child_runs):
        if child.state not in ("rolled_back", "discarded"):
            found |= members(child, join(prefix, child.parent_step))
    return found


def _records(runs: Members, result: str | None = None) -> list[tuple[Run, UndoRecord]]:
    """Those with this result, oldest first."""
    found = [
        (run, r) for run in runs for r in run.undo_records.values() if run.undo_results.get(r.seq) == result
    ]
    return sorted(found, key=lambda pair: pair[1].seq)


def _settle(run: Run, record: UndoRecord, result: str) -> None:
    run.undo_results[record.seq] = run.core.journal.changes(run).undo_results[record.seq] = result


def _require_quiet_family(run: Run, runs: Members) -> None:
    relatives, caller = list(runs), run
    while caller.parent_run and not caller.detached:
        relatives.append(caller := run.core.run(caller.parent_run))
    for other in relatives:
        if other.state in LIVE:
            relation = "child" if other in runs else "parent"
            raise WrongState(
                f"cannot roll back run {run.id} while its {relation} {other.id} is {other.state}"
            )


def _passed_over(runs: Members, texts: Sequence[str]) -> list[tuple[Run, UndoRecord]]:
    newest = {join(runs[run], record.path): (run, record) for run, record in _records(runs)}
    chosen = {}
    for text in texts:
        step = text.partition(f"/{UNDO}")[0]
        if not (path := unique_tail(step, newest)):
            raise NotFound(f"no step '{step}' has work left to undo{suggestion(step, list(newest)[-2000:])}")
        chosen[path] = newest[path]
    return list(chosen.values())


def command(
    run: Run, actor: str, note: str, skip: Sequence[str], bundle: dict[str, int] | None
) -> list[PlannedUndo]:
    """An operator's rollback. With a bundle, even an empty one, undo steps come from the newest versions."""
    steering.require(run, "rollback")
    runs = members(run)
    _require_quiet_family(run, runs)
    passed_over = _passed_over(runs, skip)
    if bundle is not None:
        catalog = run.core.catalog
        versions = {
            member: catalog.number_for(member.pipeline, None, bundle)
            for member in runs
            if member.undo_records
        }
        for member, number in versions.items():
            member.undo_version = number
            loading.replant(member)
    for member, record in passed_over:
        _settle(member, record, "passed")
    names = ", ".join(join(runs[member], record.path) for member, record in passed_over)
    begin(run, runs, actor, "; ".join(filter(None, [note, names and f"passing over {names}"])))
    return _plan(runs)


def _plan(runs: Members) -> list[PlannedUndo]:
    plan = [
        PlannedUndo(join(runs[run], record.path), action, run.id, record.attempt)
        for action, result in (("undo", None), ("skip", "passed"))
        for run, record in reversed(_records(runs, result))
    ]
    recorded = {join(runs[run], record.path) for run in runs for record in run.undo_records.values()}
    for run, prefix in runs.items():
        for node in run.nodes():
            path = above = join(prefix, node.path)
            while node.ran and above and above not in recorded:
                above = above.rpartition("/")[0]
            if node.ran and not node.zone and not above:
                plan.append(PlannedUndo(path, "none", run.id, node.logs[-1][0]))
    return plan


def begin(leader: Run, runs: Members, actor: str = "", note: str = "") -> None:
    for run in runs:
        run.rollback_leader, run.rollback_requested = leader.id, bool(actor)
        run.on_server, run.surroundings = leader.core.settings.on_server, leader.surroundings
        run.ended_at, run.undo_stack = 0, None
        move_run(run, "roll_back", actor=actor, note=note)
        for holder in run.holders.values():
            if (
                holder.undo_seq
                and holder.state in ("failed", "stopped")
                and holder.undo_seq not in run.undo_results
            ):
                Fates(run, actor).resume(holder)
    leader.core.poke(leader)


def _stack(leader: Run) -> list[tuple[Run, UndoRecord, bool]]:
    """The records left, oldest first, each with whether its step is wholly undone once it is."""
    if leader.undo_stack is None:
        runs = members(leader)
        seen = {(run, record.path) for run, record in _records(runs, "passed")}
        leader.undo_stack = []
        for run, record in _records(runs):
            leader.undo_stack.append((run, record, (run, record.path) not in seen))
            seen.add((run, record.path))
    return leader.undo_stack


def advance(run: Run) -> None:
    leader = steering.leader(run)
    if leader.state != "rolling_back":
        return
    stack = _stack(leader)
    while stack:
        run, record, is_last = stack[-1]
        holder, step = undo_records.open_holder(run, record), run.find(record.path)
        if holder.busy:
            return
        if holder.undo_seq != record.seq or holder.state == "pending":
            if leader.stop:
                _end(leader, "fail_rollback", Failure(record.path, "error", "the rollback was stopped"))
            else:
                _start_undo(holder, step, record)
            return
        if holder.state != "succeeded":
            _halt_at(leader, holder, step)
            return
        _settle(run, record, "undone")
        stack.pop()
        if step:
            move(step, "finish_undo" if is_last else "restore", to="" if is_last else step.before_undo)
    _end(leader, "finish_rollback")


def _start_undo(holder: Node, step: Node | None, record: UndoRecord) -> None:
    if holder.undo_seq != record.seq:
        Fates(holder.run).afresh(holder, "")
        holder.undo_seq, holder.written, holder.history = record.seq, None, None
        save(holder)
    if step:
        step.before_undo = step.before_undo or step.state
        move(step, "undo")
    steps.enter(holder)


def _halt_at(leader: Run, holder: Node, step: Node | None) -> None:
    failure = holder.failure or Failure(holder.path, "error", "the rollback was stopped")
    if step and step.state == "undoing":
        move(step, "fail_undo", reason=failure.reason, error=failure.message)
    path = join(members(leader)[holder.run], failure.step)
    _end(leader, "fail_rollback", Failure(path, failure.reason, failure.message))


def _end(leader: Run, trigger: str, failure: Failure | None = None) -> None:
    if steering.late_steps_run(leader):
        return
    leader.undo_stack = None
    for run in reversed(members(leader)):
        run.failure = failure or run.root.failure
        steering.end(run, trigger)
