"""Variables, and what templates see.

A step's record keeps what it wrote, and when. A scope's variables are those writes in order, so a restart
forgets a step's writes simply by clearing its record.
"""

import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

from loadplan_machines.core.journal import save
from loadplan_machines.core.records import Failure, Given, Packed
from loadplan_machines.core.tree import LATE, Node, Run
from loadplan_machines.language.durations import format_duration
from loadplan_machines.language.masking import MASK
from loadplan_machines.language.variables import read_variable

# In what an undo record sees, the loop's element is kept beside the variables, under no variable's name.
ITEM = "@item"


class _MaskedSecrets(Mapping[str, str]):
    def __getitem__(self, name: str) -> str:
        return MASK

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


MASKED_SECRETS = _MaskedSecrets()


def _apply(scope: Node, seq: int, values: dict[str, Any]) -> None:
    if scope.written is None or scope.history is None:
        scope.written, scope.history = {}, []
    scope.written.update(values)
    scope.history.append((seq, values))


def give(run: Run, values: Packed | None, seq: int = 0) -> None:
    """Take variables from a start or a restart, as of now or of an earlier event."""
    if values:
        given = Given(seq or run.core.journal.seq, values)
        run.given.append(given)
        run.core.journal.changes(run).given.append(given)
        _apply(run.root, given.seq, values.value)


def typed(run: Run, values: Mapping[str, Any]) -> Packed:
    """Values as their variables' declared types read them. Raises Invalid."""
    return Packed.of({name: read_variable(run.definition, name, value) for name, value in values.items()})


def write(node: Node, values: Packed) -> None:
    node.first_written_seq = (node.first_written_seq or node.written_seq) if node.writes else 0
    node.writes, node.written_seq = values, node.run.core.journal.seq
    save(node)
    _apply(node.scope, node.written_seq, values.value)


def _order_of_writing(node: Node) -> tuple[int, int, list[float]]:
    """Passing a step makes no event, so writes can share a sequence number. Then the flow's order counts."""
    way = (node, *node.ancestors())
    return node.written_seq, 0, [step.index if step.index >= 0 else math.inf for step in reversed(way)]


def write_again(node: Node) -> None:
    """Let what a step that does not run has written, and the steps inside it, take effect once more."""
    writers = [inner for inner in node.subtree() if inner.writes and inner.scope is node.scope]
    for writer in sorted(writers, key=_order_of_writing):
        assert writer.writes
        values = dict(writer.writes.value)
        for given in node.run.given if node.mark and not node.scope.parent else ():
            if given.seq >= writer.written_seq:  # A skip does not undo an override.
                values |= {name: value for name, value in given.values.value.items() if name in values}
        write(writer, Packed.of(values))
    if node.mark and node.mark.output and not node.writes:
        write(node, node.mark.output)


def rebuild(run: Run, nodes: list[Node]) -> None:
    """Derive every scope's variables from the records."""
    # Of two writes at one sequence number, the operator's counts.
    writes = [((given.seq, 1, list[float]()), run.root, given.values) for given in run.given]
    for node in nodes:
        if node.written is not None:
            node.written = node.history = None
        if node.writes:
            order = _order_of_writing(node)
            writes.append((order, node.scope, node.writes))
            if node.first_written_seq:  # for a kept call, whose new child sees the variables of its time
                writes.append(((node.first_written_seq, *order[1:]), node.scope, node.writes))
    for (seq, _, _), scope, values in sorted(writes, key=itemgetter(0)):
        _apply(scope, seq, values.value)


def _written_by(scope: Node, seq: int) -> dict[str, Any]:
    overrides = {given.seq for given in scope.run.given}
    values: dict[str, Any] = {}
    for written_seq, written in scope.history or ():
        if written_seq <= seq or written_seq in overrides:
            values |= written
    return values


def view(node: Node, as_of_seq: int = 0) -> dict[str, Any]:
    """The variables that a step sees, with the loop's element under ITEM. The caller must not change it."""
    scope = node.scope
    own = _written_by(scope, as_of_seq) if as_of_seq else scope.written or {}
    if scope.undo_seq:
        return node.run.undo_views[scope.undo_seq] | own
    loop = scope.parent
    if loop is None:
        return own
    element = loop.elements[scope.index]
    alias = {loop.spec.args["as"]: element} if loop.spec.args.get("as") else {}
    return view(loop, as_of_seq) | {ITEM: element} | alias | own


def _failure_in_sight(node: Node) -> Failure | None:
    run = node.run
    if node.zone == LATE and run.definition.late:
        after = format_duration(run.definition.late.after_s)
        return Failure(
            "", "late", f"run {run.id} of {run.pipeline} has not ended {after} after it was asked for"
        )
    return next((outer.failure for outer in node.ancestors() if outer.handling), run.failure)


def _moment(at: float) -> datetime | None:
    return datetime.fromtimestamp(at, UTC) if at else None


def _data(node: Node, as_of_seq: int = 0) -> dict[str, Any]:
    run, variables = node.run, view(node, as_of_seq)
    data: dict[str, Any] = {
        "vars": variables,
        "run": {
            "id": run.id,
            "attempt": run.attempt,
            "pipeline": run.pipeline,
            "state": run.outcome if run.outcome and run.state != "rolling_back" else run.state,
            "started_at": _moment(run.started_at),
            "scheduled_at": _moment(run.scheduled_at),
        },
    }
    if ITEM in variables:  # so this is a copy already
        data["item"] = variables.pop(ITEM)
    if node.zone and (failure := _failure_in_sight(node)):
        data["error"] = {"step": failure.step, "reason": failure.reason, "message": failure.message}
    return data


def context(node: Node, as_of_seq: int = 0) -> dict[str, Any]:
    """For a template whose result is stored, and so must hold no secret."""
    return _data(node, as_of_seq) | {
        "env": node.run.core.surroundings(node.run).env,
        "secrets": MASKED_SECRETS,
    }


def condition_context(node: Node) -> dict[str, Any]:
    return context(node) | {"secrets": node.run.core.surroundings(node.run).secrets()}


def task_context(node: Node) -> dict[str, Any]:
    """Just what a task's templates read. Its worker adds `env` and `secrets`."""
    reads = node.spec.reads
    if not reads:
        return {}
    data = _data(node)
    variables = data["vars"]
    if "vars" in reads:
        needed = dict(variables)
    else:
        needed = {
            read[5:]: variables[read[5:]] for read in reads if read[:5] == "vars." and read[5:] in variables
        }
    return {name: data[name] for name in reads if name in data} | {"vars": needed}
