"""From stored records back to a run in memory."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from loadplan_machines.core import scopes, undo_records
from loadplan_machines.core.journal import Changes, decode_changes, encode, warnings_of
from loadplan_machines.core.tree import EXCEPTION, UNDO, Node, Run
from loadplan_machines.errors import NotFound
from loadplan_machines.garbage import collection_paused
from loadplan_machines.tables.run import LIVE

if TYPE_CHECKING:
    from loadplan_machines.core.core import Core


@collection_paused()
def load(core: Core, history: Iterable[bytes], attempt: int = 0) -> Run:
    """A run as it stands or, given an attempt, as it stood when that ended."""
    whole = Changes()
    for changes in map(decode_changes, history):
        whole.run = changes.run or whole.run
        if changes.whole:
            whole.steps.clear()
        whole.steps.update(changes.steps)
        whole.given += changes.given
        whole.child_runs += changes.child_runs
        whole.undo_records += changes.undo_records
        whole.undo_results.update(changes.undo_results)
        if attempt and whole.run and whole.run.attempt == attempt and whole.run.state not in LIVE:
            break
    run = whole.run
    if run is None:
        raise NotFound("the run has been pruned")
    run.place(core, core.catalog.definition(run.pipeline, run.version))
    run.given, run.child_runs, run.undo_results = whole.given, whole.child_runs, whole.undo_results
    for record in whole.undo_records:
        undo_records.add(run, record)
    _grow(run, whole.steps)
    return run


def replant(run: Run) -> None:
    """Move an ended run's records onto the tree of its `version`, matching steps by path."""
    copies = decode_changes(encode(Changes(steps={node.path: node for node in run.nodes()}))).steps
    run.plant(run.core.catalog.definition(run.pipeline, run.version))
    _grow(run, copies)
    changes = run.core.journal.changes(run)
    changes.steps, changes.whole = {node.path: node for node in run.nodes()}, True
    run.warnings = sum(map(warnings_of, run.nodes()))
    run.core.journal.save_run(run)


def _grow(run: Run, records: dict[str, Node]) -> None:
    if root := records.get(""):
        run.root = root.place(run, run.definition.root, None)
    placed: dict[str, Node | None] = {"": run.root}

    def attach(path: str) -> Node | None:
        above, _, name = path.rpartition("/")
        parent = placed[above] if above in placed else attach(above)
        node = placed[path] = _hang(run, parent, name, records.get(path) or Node(path))
        return node

    for path in records:
        if path not in placed:
            attach(path)
    for node in derive_data(run):
        if node.busy:
            _derive_counts(node)


def _hang(run: Run, parent: Node | None, name: str, node: Node) -> Node | None:
    """Put a record in its place, unless the definition has no such place."""
    if name == EXCEPTION:
        if not (parent and (spec := parent.handler_spec())):
            return None
        parent.handler = node.place(run, spec, parent)
    elif name.startswith("@"):
        if name == UNDO and node.undo_seq:
            holder: Node | None = undo_records.open_holder(run, run.undo_records[node.undo_seq])
        else:
            holder = run.open_holder(node.path)
        if not holder:
            return None
        run.holders[node.path] = node.place(run, holder.spec, None)
    else:
        index = parent.position_of(name) if parent else None
        if parent is None or index is None:
            return None
        parent.children[index] = node.place(run, parent.child_spec(index)[1], parent, index)
    return node


def _derive_counts(node: Node) -> None:
    for child in node.children.values():
        if child.index < node.child_count:
            node.busy_children += child.busy
            node.failed_children += child.state == "failed"
            node.halted_children += child.state == "stopped"


def derive_data(run: Run) -> list[Node]:
    """Derive the variables, the unsettled children and the open approvals from the records."""
    nodes = list(run.nodes())
    scopes.rebuild(run, nodes)
    settled = {child for node in nodes if node.settled for child in node.covers}
    run.unsettled = {
        node.child_run: node
        for node in nodes
        if node.child_run and node.spec.args.get("mode") == "async" and node.child_run not in settled
    }
    waiting = [node for node in nodes if node.waits_for == "approval"]
    run.open_approvals = dict.fromkeys(
        node.path for node in sorted(waiting, key=lambda node: node.started_at)
    )
    return nodes
