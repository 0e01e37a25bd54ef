"""How `serial`, `case`, `parallel` and `for_each` order their children."""

from loadplan_machines.core import children, scopes, steps
from loadplan_machines.core.fates import Fates
from loadplan_machines.core.journal import save
from loadplan_machines.core.records import Packed
from loadplan_machines.core.tree import Node
from loadplan_machines.errors import Invalid
from loadplan_machines.language.templates import render
from loadplan_machines.language.values import same, to_json

MAX_LOOP_ITEMS = 1_000_000


def _reach_next(node: Node) -> bool:
    """Go to the next child, unless the group must halt before it or let other runs have a turn first."""
    core = node.run.core
    if core.fuel <= 0:
        core.poke_later(node)
        return False
    core.fuel -= 1
    if node.halting:
        child = node.children.get(node.cursor)
        if (not child or child.state == "pending") and node.child_spec(node.cursor)[1].enabled:
            node.halted_children += 1
            node.cursor = node.child_count
            return True
    child = node.child(node.cursor)
    if child.owed and node.run.state == "paused" and not node.halting:
        return False  # The operator may still take the mark back.
    node.cursor += 1
    steps.reach(child)
    return True


def _conclude(node: Node, *, too_many_failures: bool, writes: dict[str, object] | None = None) -> None:
    if not (too_many_failures or node.halted_children):
        steps.succeed(node, writes)
    elif node.aborted in ("", "errors") and not node.stopping:
        steps.fail(node, "child", "")
    else:
        steps.cut_short(node)


def advance_serial(node: Node) -> None:
    count = len(node.spec.steps)
    while not node.busy_children and not node.closed and node.cursor < count:
        if not _reach_next(node):
            return
    if node.busy_children:
        return
    if node is node.run.root and node.run.unsettled and not children.join_unsettled(node):
        return
    _conclude(node, too_many_failures=bool(node.failure))


def _choose(node: Node) -> None:
    branches = [node.child(index) for index in range(node.child_count)]
    choice, broken = None, None
    for branch in branches:
        try:
            if branch.spec.enabled and steps.condition_holds(branch):
                choice = branch
                break
        except Invalid as error:
            choice, broken = branch, error
            break
    for branch in branches:
        if branch is choice:
            continue
        if branch.mark:
            steps.write_off(branch)
            continue
        if branch.owed:
            Fates(node.run).discard(branch)
        steps.omit(branch, "condition")
    node.chosen = choice.spec.name if choice else "/"  # no step has that name
    save(node)
    if choice and broken and not choice.owed:
        steps.fail_condition(choice, broken)


def advance_case(node: Node) -> None:
    if not node.chosen and not node.halting:
        _choose(node)
    index = node.spec.positions.get(node.chosen)
    branch = None if index is None else node.child(index)
    if branch and not node.halting:
        steps.reach(branch, chosen=True)
    if node.busy_children:
        return
    if not node.chosen or (branch and branch.state == "pending"):
        node.halted_children += 1
    _conclude(node, too_many_failures=bool(node.failure))


def _fix_list(node: Node) -> None:
    elements = render(node.spec.args["for_each"], scopes.context(node))
    if not isinstance(elements, list):
        raise Invalid(f"for_each needs a list, and got {to_json(elements)[:200]}")
    if len(elements) > MAX_LOOP_ITEMS:
        raise Invalid(f"for_each got {len(elements):,} items; the limit is {MAX_LOOP_ITEMS:,}")
    items, before = Packed.of(elements), node.elements
    for index, item in node.children.items():
        if index < len(before) and not (index < len(elements) and same(before[index], elements[index])):
            Fates(node.run).discard(item, notice=f"item {index} is another element now")
    node.items, node.fixed = items, True
    save(node)


def advance_loop(node: Node) -> None:
    if not node.fixed:
        if node.halting:
            steps.cut_short(node)
            return
        try:
            _fix_list(node)
        except Invalid as error:
            steps.fail(node, "error", str(error))
            return
    advance_parallel(node)


def advance_parallel(node: Node) -> None:
    spec, count = node.spec, node.child_count
    while True:
        too_many_failures = node.failed_children > spec.max_errors
        if too_many_failures and spec.restart == "all_children" and not node.aborted and node.busy_children:
            steps.abort(node, "errors")
        if node.cursor >= count or (too_many_failures and spec.restart == "all_children"):
            break
        if 0 < spec.max_parallel <= node.busy_children or not _reach_next(node):
            return
    if node.busy_children:
        return
    node.tolerated = node.failed_children
    writes: dict[str, object] | None = None
    if spec.output and not (too_many_failures or node.halted_children):
        writes = {spec.output: [dict(node.child(index).written or {}) for index in range(count)]}
    _conclude(node, too_many_failures=too_many_failures, writes=writes)
