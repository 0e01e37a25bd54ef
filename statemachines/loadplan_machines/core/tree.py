"""A run in memory: its stored records, joined into a tree.

A step gets a node only when something happens to it. The attributes that are not fields of the records
are never stored: `loading` derives them again.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from loadplan_machines.core.records import Given, RunRecord, StepRecord, UndoRecord
from loadplan_machines.language.definition import GROUP_KINDS, Pipeline, Step
from loadplan_machines.tables.step import BUSY

if TYPE_CHECKING:
    from loadplan_machines.core.core import Core
    from loadplan_machines.core.journal import Changes
else:
    # msgspec evaluates every annotation of a record's class, also those that it ignores.
    Core = Changes = object

# Handler, `finally`, `late` and undo steps hang in a serial of one of these names, called a holder.
EXCEPTION, FINALLY, LATE, UNDO = "@exception", "@finally", "@late", "@undo"


def holder_spec(name: str, steps: tuple[Step, ...]) -> Step:
    return Step(name, "serial", steps=steps, restart="from_failure")


def join(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name


class Surroundings(NamedTuple):
    """What templates see as `env` and `secrets`, and what tasks inherit. It is never stored."""

    env: Mapping[str, str]
    secrets: Callable[[], Mapping[str, str]]  # as they are at that moment
    unfiltered: Mapping[str, str]


class _NodeLinks:
    __slots__ = ()

    run: Run
    spec: Step
    parent: Node | None
    index: int  # among its parent's children; -1 for the root and holders
    zone: str  # the name of the outermost holder that it is in, if any
    scope: Node  # where its writes go: the root, a loop item, or the holder of undo steps
    children: dict[int, Node]
    handler: Node | None = None
    item_spec: Step | None = None

    # Of a busy group: the next child to reach, and counts of its children
    cursor: int = 0
    busy_children: int = 0
    failed_children: int = 0
    halted_children: int = 0

    watching: set[str] | None = None  # the live runs that it waits for
    abort_sent: bool = False

    # Of a scope: its variables, and the writes that made them, by sequence number
    written: dict[str, Any] | None = None
    history: list[tuple[int, dict[str, Any]]] | None = None


class Node(StepRecord, _NodeLinks):
    def place(self, run: Run, spec: Step, parent: Node | None, index: int = -1) -> Node:
        self.run = run
        self.spec = spec
        self.parent = parent
        self.index = index
        self.children = {}
        if parent:
            self.zone = parent.zone or (spec.name if index < 0 else "")
            self.scope = self if index >= 0 and parent.spec.kind == "for_each" else parent.scope
        else:
            self.zone = spec.name
            self.scope = run.root if spec.name in (FINALLY, LATE) else self
        return self

    def __repr__(self) -> str:
        return f"<step {self.path!r} {self.state}>"

    @property
    def is_task(self) -> bool:
        return self.spec.kind not in GROUP_KINDS

    @property
    def busy(self) -> bool:
        return self.queued or self.state in BUSY

    @property
    def halting(self) -> bool:
        return self.stopping or bool(self.aborted)

    @property
    def elements(self) -> list[Any]:
        return self.items.value if self.items else []

    @property
    def child_count(self) -> int:
        if self.spec.kind == "for_each":
            return len(self.elements) if self.fixed else 0
        return len(self.spec.steps)

    def child_spec(self, index: int) -> tuple[str, Step]:
        """A child's name and definition."""
        if self.spec.kind != "for_each":
            spec = self.spec.steps[index]
            return spec.name, spec
        if not self.item_spec:
            self.item_spec = holder_spec("", self.spec.steps)
        return str(index), self.item_spec

    def child(self, index: int) -> Node:
        node = self.children.get(index)
        if node is None:
            name, spec = self.child_spec(index)
            node = self.children[index] = Node(join(self.path, name)).place(self.run, spec, self, index)
        return node

    def position_of(self, name: str) -> int | None:
        if self.spec.kind != "for_each":
            return self.spec.positions.get(name)
        is_index = name.isdecimal() and len(name) < 10 and name == str(int(name))
        return int(name) if is_index else None

    def handler_spec(self) -> Step | None:
        name = self.spec.exception and self.spec.exception.run
        return holder_spec(EXCEPTION, self.run.definition.exceptions[name]) if name else None

    def open_handler(self) -> Node | None:
        if not self.handler and (spec := self.handler_spec()):
            self.handler = Node(join(self.path, EXCEPTION)).place(self.run, spec, self)
        return self.handler

    def inside(self) -> list[Node]:
        return [*self.children.values(), self.handler] if self.handler else [*self.children.values()]

    def subtree(self) -> Iterator[Node]:
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            if node.children or node.handler:
                stack += reversed(node.inside())

    def ancestors(self) -> Iterator[Node]:
        node = self.parent
        while node:
            yield node
            node = node.parent


class _RunLinks:
    __slots__ = ()

    core: Core
    definition: Pipeline
    root: Node
    holders: dict[str, Node]  # of the `finally`, `late` and undo steps, by path
    given: list[Given]
    child_runs: list[str]  # all that it ever started, but for detached ones
    unsettled: dict[str, Node]  # its async children that no wait has settled, each with its call
    open_approvals: dict[str, None]
    undo_records: dict[int, UndoRecord]
    undo_views: dict[int, dict[str, Any]]  # what each record's undo steps see
    undo_results: dict[int, str]  # "undone" or "passed"
    undo_stack: list[tuple[Run, UndoRecord, bool]] | None = None
    surroundings: Surroundings | None = None
    last_seq: int = 0  # of its own latest event since it was loaded
    unsaved: Changes | None = None
    watching: set[str] | None = None


class Run(RunRecord, _RunLinks):
    def place(self, core: Core, definition: Pipeline) -> Run:
        self.core = core
        self.given = []
        self.child_runs = []
        self.unsettled = {}
        self.open_approvals = {}
        self.undo_records = {}
        self.undo_views = {}
        self.undo_results = {}
        self.plant(definition)
        return self

    def plant(self, definition: Pipeline) -> None:
        """Begin a bare tree for this definition."""
        self.definition = definition
        self.root = Node("").place(self, definition.root, None)
        self.holders = {}

    def __repr__(self) -> str:
        return f"<run {self.id} {self.state}>"

    def holder_spec(self, name: str) -> Step | None:
        """The `finally` or `late` steps, if there are any."""
        definition = self.definition
        if name == FINALLY and definition.final_steps:
            return holder_spec(name, definition.final_steps)
        if name == LATE and definition.late:
            return holder_spec(name, definition.exceptions[definition.late.run])
        return None

    def open_holder(self, name: str) -> Node | None:
        if name not in self.holders and (spec := self.holder_spec(name)):
            self.holders[name] = Node(name).place(self, spec, None)
        return self.holders.get(name)

    def nodes(self) -> Iterator[Node]:
        for top in (self.root, *self.holders.values()):
            yield from top.subtree()

    def descend(self, path: str) -> tuple[Node, str]:
        """Follow a path as far as this run's definition has it, and give the node there and the rest."""
        node, names = self.root, path.split("/") if path else []
        for at, name in enumerate(names):
            if not name.startswith("@"):
                index = node.position_of(name)
                found = None if index is None else node.child(index)
            elif name == EXCEPTION:
                found = node.open_handler()
            else:
                found = self.open_holder(join(node.path, name))
            if found is None:
                return node, "/".join(names[at:])
            node = found
        return node, ""

    def find(self, path: str) -> Node | None:
        node, rest = self.descend(path)
        return None if rest else node
