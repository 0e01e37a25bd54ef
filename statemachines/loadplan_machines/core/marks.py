"""An operator's skip and unskip."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from loadplan_machines.core import addressing, loading, scopes, steps, tasks
from loadplan_machines.core.approvals import require_approver
from loadplan_machines.core.fates import Fates
from loadplan_machines.core.journal import move, save
from loadplan_machines.core.records import Mark, Packed
from loadplan_machines.core.tree import UNDO, Node, Run
from loadplan_machines.errors import Forbidden, Invalid, WrongState
from loadplan_machines.language.values import from_json, to_text
from loadplan_machines.tables.run import LIVE, allowed_commands
from loadplan_machines.tables.step import UNFINISHED


def can_skip(run: Run, node: Node | None) -> bool:
    if "skip" not in allowed_commands(run.state):
        return False
    if node is None or node.state == "pending":
        return not (node and node.zone == UNDO)
    return not node.halting if node.state == "waiting" else node.state in UNFINISHED and run.state not in LIVE


def guard_approvals(run: Run, path: str, actor: str, deed: str, *, approved_too: bool = False) -> None:
    """Refuse to get past an approval in this step for anyone but its approvers."""
    spec = addressing.spec_at(run, path)
    for approval_path, approval in addressing.approvals_in(run, spec, path) if spec else ():
        node = addressing.follow(run, approval_path)
        if approved_too or not (node and (node.state == "succeeded" or node.mark)):
            require_approver(approval, approval_path, actor, deed)


def _check(run: Run, path: str) -> None:
    node, rest = run.descend(path)
    if rest:
        if node.child_run:
            _check(run.core.run(node.child_run), rest)
    elif not (node.mark and node.state == "skipped") and not can_skip(run, node):
        live = f", and run {run.id} is {run.state}" if node.state in (*UNFINISHED, "pending") else ""
        hint = "; `restart --skip` can keep it out of one restart" if node.state == "succeeded" else ""
        raise WrongState(
            f"step '{path}' is {node.state}{live}. A step can be skipped while it is pending or waiting,"
            f" and in an ended run if it is failed or stopped{hint}"
        )


def _typed_output(node: Node, output: Packed | None) -> Packed | None:
    """What was typed as a step's output, as the step itself would have written it."""
    if output is None:
        return None
    spec, value = node.spec, output.value
    if not spec.output:
        raise Invalid(f"step '{node.path}' has no `output`, so there is nothing to supply")
    if spec.output not in node.run.definition.vars:
        if spec.kind == "shell" and "format" not in spec.args:
            value = to_text(value)
        elif isinstance(value, str):
            with suppress(Invalid):
                value = from_json(value)
    return scopes.typed(node.run, {spec.output: value})


def mark_on_call(call: Node, path: str, mark: Mark) -> None:
    call.child_marks = {**(call.child_marks or {}), path: mark}
    save(call)


def place(run: Run, path: str, mark: Mark) -> None:
    """Put a mark on a whole path. `mark.output` is still as it was typed."""
    node, rest = run.descend(path)
    if rest:
        mark_on_call(node, rest, mark)
        if node.child_run:
            place(run.core.run(node.child_run), rest, mark)
        return
    output = _typed_output(node, mark.output)
    if node.mark:
        node.mark.output = output or node.mark.output
        move(node, "skip", reason="operator", actor=mark.actor, note=mark.note)
        if output and (node.mark.unfinished or node.writes or not node.owed):
            scopes.write(node, output)
        return
    if node.queued:
        tasks.withdraw(node)
        if node.state == "pending":
            assert node.parent
            node.parent.cursor = min(node.parent.cursor, node.index)
            steps.leave_parent(node)
    if node.state != "waiting":
        steps.put_mark(node, mark.actor, mark.note, output)
        return
    node.mark = Mark(mark.actor, mark.note, output)
    if node.spec.kind == "call":
        steps.abort(node, "skip")
    else:
        steps.skip_busy(node)


def skip(
    run: Run, texts: Sequence[str], actor: str, note: str = "", output: tuple[Any] | None = None
) -> None:
    """`output` is a 1-tuple, as None is a value too."""
    paths = [addressing.resolve(run, text) for text in texts]
    packed = Packed.of(output[0]) if output else None
    for path in paths:
        _check(run, path)
        guard_approvals(run, path, actor, "skip")
        if node := addressing.follow(run, path):
            _typed_output(node, packed)
    for path in dict.fromkeys(paths):
        place(run, path, Mark(actor, note, packed))


def inherit(child: Run, call: Node) -> None:
    """Put a call's marks on a child that it starts or restarts, as far as the child has those steps."""
    for path, mark in (call.child_marks or {}).items():
        node, rest = child.descend(path)
        fits = node.spec.kind == "call" if rest else not node.mark and can_skip(child, node)
        if not fits:
            continue
        # The callee may have been edited since, or named by a template, so the mark may be stale.
        with suppress(Invalid, Forbidden):
            guard_approvals(child, path, mark.actor, "skip")
            if rest:
                mark_on_call(node, rest, mark)
            else:
                place(child, path, mark)


def _is_marked(run: Run, path: str) -> bool:
    node, rest = run.descend(path)
    if not rest:
        return bool(node.mark and node.state == "skipped") and "skip" in allowed_commands(run.state)
    in_child = bool(node.child_run) and _is_marked(run.core.run(node.child_run), rest)
    return in_child or rest in (node.child_marks or ())


def _lift(run: Run, path: str, actor: str, note: str) -> None:
    node, rest = run.descend(path)
    if rest:
        node.child_marks = {
            key: mark for key, mark in (node.child_marks or {}).items() if key != rest
        } or None
        save(node)
        if node.child_run and _is_marked(child := run.core.run(node.child_run), rest):
            _lift(child, rest, actor, note)
        return
    mark, node.mark = node.mark, None
    assert mark
    if not node.owed:
        move(node, "unskip", to="skipped", reason="operator", actor=actor, note=note)
        return
    node.owed, node.reason, node.writes = False, mark.covered_reason, None
    move(node, "unskip", to=mark.covers, reason=node.reason, actor=actor, note=note)
    if mark.fate == "resume":
        Fates(run, actor).resume(node)
    elif mark.fate == "afresh":
        Fates(run, actor).afresh(node, "")
    loading.derive_data(run)


def unskip(run: Run, texts: Sequence[str], actor: str, note: str) -> None:
    paths = list(dict.fromkeys(addressing.resolve(run, text) for text in texts))
    for path in paths:
        if not _is_marked(run, path):
            raise WrongState(f"step '{path}' has no operator's mark to take off")
    for path in paths:
        _lift(run, path, actor, note)
