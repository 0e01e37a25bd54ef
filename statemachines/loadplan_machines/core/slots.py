"""Which waiting task starts next.

Tasks that need the same things wait in one lane, so a full pool holds up nobody else and finding the next
task costs one look at each lane.
"""

from collections import OrderedDict
from itertools import count, islice
from typing import NamedTuple

from loadplan_machines.core.tree import EXCEPTION, FINALLY, LATE, Node, Run
from loadplan_machines.language.definition import BUILT_IN_KINDS

HANDLER_SLOTS = 16


class Needs(NamedTuple):
    slot: str  # "task", "handler", or none
    pool: str
    pool_size: int
    priority: int


_USUAL_NEEDS = Needs("task", "", 0, 0)


def needs_of(node: Node) -> Needs:
    spec = node.spec
    waits_for_file = spec.kind == "file" and spec.args["file"].get("action") == "wait"
    if spec.kind in BUILT_IN_KINDS or spec.queue or waits_for_file:
        slot = ""
    else:
        slot = "handler" if node.zone in (EXCEPTION, FINALLY, LATE) else "task"
    if slot == "task" and not spec.pool and not spec.priority:
        return _USUAL_NEEDS
    return Needs(slot, spec.pool, node.run.definition.pools[spec.pool] if spec.pool else 0, spec.priority)


class Slots:
    def __init__(self, max_tasks: int) -> None:
        self._sizes = {"task": max_tasks, "handler": HANDLER_SLOTS}
        self._used = {"task": 0, "handler": 0, "": 0}
        self._held: dict[Node, Needs] = {}
        self._pool_holders: dict[str, dict[Node, None]] = {}
        # Each lane has the runs in the order of their turns, and each run its tasks with their tickets.
        self._lanes: dict[Needs, OrderedDict[Run, OrderedDict[Node, int]]] = {}
        self._tickets = count()
        self._last_turns: dict[Run, int] = {}

    def enqueue(self, node: Node) -> None:
        needs = needs_of(node)
        lane = self._lanes.get(needs)
        if lane is None:
            lane = self._lanes[needs] = OrderedDict()
        tasks = lane.get(node.run)
        if tasks is None:
            tasks = lane[node.run] = OrderedDict()
        if node not in tasks:
            tasks[node] = next(self._tickets)

    def withdraw(self, node: Node) -> None:
        needs = needs_of(node)
        if needs in self._lanes and node in self._lanes[needs].get(node.run, ()):
            self._remove(needs, node)

    def _remove(self, needs: Needs, node: Node) -> None:
        lane = self._lanes[needs]
        tasks = lane[node.run]
        del tasks[node]
        if tasks:
            lane.move_to_end(node.run)
        else:
            del lane[node.run]
            if not lane:
                del self._lanes[needs]

    def _slot_is_free(self, needs: Needs) -> bool:
        return not needs.slot or self._used[needs.slot] < self._sizes[needs.slot]

    def _pool_is_free(self, needs: Needs) -> bool:
        return not needs.pool or len(self._pool_holders.get(needs.pool, ())) < needs.pool_size

    def take_next(self) -> Node | None:
        """The task whose turn it is, now holding what it needs."""
        best = None
        for needs, lane in self._lanes.items():
            if self._slot_is_free(needs) and self._pool_is_free(needs):
                run, tasks = next(iter(lane.items()))
                node, ticket = next(iter(tasks.items()))
                rank = (-needs.priority, self._last_turns.get(run, -1), ticket)
                if best is None or rank < best[0]:
                    best = rank, needs, node
        if best is None:
            self._last_turns = self._last_turns if self._lanes else {}
            return None
        _, needs, node = best
        self._last_turns[node.run] = next(self._tickets)
        self._remove(needs, node)
        self.hold(node, needs)
        return node

    def hold(self, node: Node, needs: Needs) -> None:
        self._held[node] = needs
        self._used[needs.slot] += 1
        if needs.pool:
            self._pool_holders.setdefault(needs.pool, {})[node] = None

    def release(self, node: Node) -> None:
        needs = self._held.pop(node, None)
        if needs:
            self._used[needs.slot] -= 1
            if needs.pool:
                del self._pool_holders[needs.pool][node]

    def forget(self, run: Run) -> None:
        self._last_turns.pop(run, None)

    def obstacle(self, node: Node) -> str:
        """What a queued task waits for, in words."""
        needs = needs_of(node)
        if not self._pool_is_free(needs):
            holders = self._pool_holders[needs.pool]
            named = [f"{holder.path} of run {holder.run.id}" for holder in islice(holders, 3)]
            more = f" and {len(holders) - 3} more" if len(holders) > 3 else ""
            return f"pool '{needs.pool}' (size {needs.pool_size}), held by {', '.join(named)}{more}"
        if not self._slot_is_free(needs):
            holder = next(other for other, held in self._held.items() if held.slot == needs.slot)
            size = self._sizes[needs.slot]
            return f"one of {size} {needs.slot} slots, held longest by {holder.path} of run {holder.run.id}"
        return "its turn"
