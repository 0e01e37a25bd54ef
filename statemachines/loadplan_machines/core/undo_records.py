"""The records of work to undo, each with the variables as they were when it was made."""

from typing import Any

from loadplan_machines.core import scopes
from loadplan_machines.core.records import Packed, UndoRecord
from loadplan_machines.core.tree import UNDO, Node, Run, holder_spec, join
from loadplan_machines.language.definition import Step
from loadplan_machines.language.values import pack

_ABSENT = sentinel("_ABSENT")


def _last_view(run: Run) -> dict[str, Any]:
    return next(reversed(run.undo_views.values()), {})


def make(node: Node) -> None:
    run, view = node.run, scopes.view(node)
    last = _last_view(run)
    changed = {name: value for name, value in view.items() if last.get(name, _ABSENT) is not value}
    record = UndoRecord(run.core.journal.seq, node.path, run.attempt, run.version)
    record.dropped = tuple(last.keys() - view.keys())
    if changed:
        record.changed = Packed(pack(changed))
        record.changed.value = changed
    add(run, record)
    run.core.journal.changes(run).undo_records.append(record)


def add(run: Run, record: UndoRecord) -> None:
    view = _last_view(run)
    if record.changed or record.dropped:
        view = {name: value for name, value in view.items() if name not in record.dropped}
        view |= record.changed.value if record.changed else {}
    run.undo_records[record.seq] = record
    run.undo_views[record.seq] = view


def _undo_steps(spec: Step, path: str) -> tuple[Step, ...]:
    names = iter(path.split("/"))
    for name in names:
        if spec.kind == "for_each" and not (name := next(names, "")):
            return ()
        if name not in spec.positions:
            return ()
        spec = spec.steps[spec.positions[name]]
    return spec.undo


def open_holder(run: Run, record: UndoRecord) -> Node:
    """The holder of a record's undo steps, from the newest version that has any. The step may be gone."""
    path = join(record.path, UNDO)
    if path not in run.holders:
        numbers = (run.undo_version or run.version, run.version, record.version)
        versions = (run.core.catalog.definition(run.pipeline, number) for number in numbers)
        steps = next(steps for version in versions if (steps := _undo_steps(version.root, record.path)))
        run.holders[path] = Node(path).place(run, holder_spec(UNDO, steps), None)
    return run.holders[path]
