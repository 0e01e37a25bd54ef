"""The three fates of a step at a restart: kept, resumed, or afresh.

A fate is carried out by putting the step's record into the shape in which the ordinary flow does the right
thing: what must run is `pending`, and the flow passes over whatever is done.
"""

from typing import NamedTuple

from loadplan_machines.core import loading, steps
from loadplan_machines.core.journal import move, save
from loadplan_machines.core.tree import Node, Run
from loadplan_machines.language.definition import Step
from loadplan_machines.tables.step import DONE, UNFINISHED

_CONTAINER_KINDS = ("serial", "parallel", "case", "for_each")


class Decision(NamedTuple):
    action: str  # "keep", "run" or "skip"
    reason: str
    repeats: bool = False


class Former(NamedTuple):
    """A step as it was before its run moved to another version."""

    spec: Step
    first_unfinished: int | None


def is_unfinished(node: Node) -> bool:
    return node.state in UNFINISHED or node.resuming or bool(node.mark and node.mark.unfinished)


def first_unfinished(node: Node) -> int | None:
    return min((index for index, child in node.children.items() if is_unfinished(child)), default=None)


class Fates:
    def __init__(self, run: Run, actor: str = "") -> None:
        self.run = run
        self.actor = actor
        self.decisions: dict[Node, Decision] = {}
        self.spared: set[Node] = set()  # named by `restart --skip`, and not met yet
        self.spare_note = ""
        self.formers: dict[str, Former] = {}

    def afresh(self, node: Node, why: str) -> None:
        if node in self.spared:
            self.spared.remove(node)
            if node.state == "succeeded":
                node.owed = True
                save(node)
                self.keep(node)
                self.decisions[node] = Decision(
                    "keep", "it had succeeded, and is kept this once at your request"
                )
                return
            steps.put_mark(node, self.actor, self.spare_note)
        if node.mark:
            self._stay_marked(node, "afresh")
            return
        repeats = node.state == "succeeded" and node.spec.kind not in _CONTAINER_KINDS
        self.decisions[node] = Decision("run", why, repeats)
        self._clear(node, "reset")
        node.chosen, node.fixed, node.when_failed, node.resuming = "", False, False, False
        node.child_run, node.attempt, node.started_at = "", 0, 0
        for child in node.children.values():
            self.afresh(child, why)

    def discard(self, node: Node, notice: str = "") -> None:
        """Start afresh whatever marks there are, as they were meant for other work."""
        leaves_traces = any(inner.writes or inner.child_run for inner in node.subtree())
        for inner in node.subtree():
            if inner.mark or inner.child_marks:
                inner.mark = inner.child_marks = None
                if inner.state == "skipped":
                    move(inner, "unskip", to="pending", note=f"its mark is dropped: {notice}")
        self.afresh(node, "")
        if leaves_traces:
            loading.derive_data(self.run)

    def _stay_marked(self, node: Node, fate: str) -> None:
        assert node.mark
        node.mark.fate, node.owed = fate, True
        save(node)
        self.decisions[node] = Decision("skip", f"skipped by {node.mark.actor}")

    def _clear(self, node: Node, trigger: str) -> None:
        if node.state != "pending":
            move(node, trigger, actor=self.actor)
        node.reason = node.error = node.command = node.jump = node.question = ""
        node.failure = node.writes = node.child_restart = None
        node.closed = node.owed = node.settled = False
        node.ended_at = node.tries = node.tolerated = 0
        node.covers = ()
        node.cursor = node.failed_children = node.halted_children = 0
        save(node)
        if node.handler:
            self.afresh(node.handler, "handlers always run afresh")

    def reopen(self, node: Node, why: str) -> None:
        """Have the flow enter a step again, leaving the fates of its children to the caller."""
        self.decisions[node] = Decision("run", why)
        self._clear(node, "resume")
        node.resuming = True

    def resume(self, node: Node, restart: str = "") -> None:
        if node.mark:
            self._stay_marked(node, "resume")
            return
        self.reopen(node, "it was stopped" if node.state == "stopped" else "it failed")
        restart = restart or node.spec.restart
        if node.spec.kind == "case":
            self._resume_case(node)
        elif restart == "all_children":
            why = f"'{node.path or self.run.pipeline}' restarts all its children"
            for child in node.children.values():
                self.afresh(child, why)
        elif node.spec.kind == "serial":
            self._resume_serial(node, whole_step=restart == "failed_step")
        else:
            for child in node.children.values():
                self.by_own_state(child)

    def by_own_state(self, node: Node) -> None:
        if is_unfinished(node):
            self.resume(node)
        elif node.state in DONE and (node.mark or not node.owed):
            self.keep(node)
        else:
            self.afresh(node, "it has not run yet")

    def _resume_case(self, node: Node) -> None:
        index = node.spec.positions.get(node.chosen)
        if index is None or node.child(index).when_failed:
            node.chosen = ""
            for branch in node.children.values():
                self.afresh(branch, "the case chooses again")
        else:
            self.keep_other_branches(node, index)
            self.by_own_state(node.child(index))

    def keep_other_branches(self, node: Node, chosen: int) -> None:
        for index in range(node.child_count):
            branch = node.child(index)
            if index != chosen and branch.state == "pending":
                steps.omit(branch, "condition", self.actor)
                self.decisions[branch] = Decision("skip", "it is new, and the case has made its choice")
            elif index != chosen:
                self.keep(branch)

    def _resume_point(self, node: Node) -> int:
        point = first_unfinished(node)
        point = node.child_count if point is None else point
        former = self.formers.get(node.path)
        if former and former.first_unfinished is not None:
            # If that step is gone, the serial resumes at the next one that is not.
            later = (spec.name for spec in former.spec.steps[former.first_unfinished :])
            point = min(
                point, next((node.spec.positions[n] for n in later if n in node.spec.positions), point)
            )
        return point

    def _is_new(self, node: Node) -> bool:
        former = self.formers.get(node.parent.path) if node.parent else None
        return bool(former and node.scope is not node and node.spec.name not in former.spec.positions)

    def _resume_serial(self, node: Node, *, whole_step: bool) -> None:
        point, jump = self._resume_point(node), ""
        former = self.formers.get(node.path)
        if former and former.spec.kind == "serial" and former.first_unfinished is not None:
            # If that step is gone, the one at the point comes after it.
            whole_step |= former.spec.steps[former.first_unfinished].name not in node.spec.positions
        for index in range(node.child_count) if self.formers else sorted(node.children):
            child = node.child(index)
            if child.spec.name == jump or not (self._is_new(child) or child.state == "skipped"):
                jump = ""
            if index < point and jump and self._is_new(child):
                self._bypass_new(child, "it is new, and a kept jump passes over it")
            elif index < point or (index == point and is_unfinished(child) and not whole_step):
                self.by_own_state(child)
                jump = child.jump or jump
            else:
                self.afresh(
                    child, "it has not run yet" if child.state == "pending" else "it follows a failure"
                )

    def _bypass_new(self, node: Node, why: str) -> None:
        steps.bypass(node, self.actor)
        self.decisions[node] = Decision("skip", why)

    def keep(self, node: Node) -> None:
        if node.mark:
            self.decisions[node] = Decision("skip", f"skipped by {node.mark.actor}")
            return
        why = f"it was skipped ({node.reason})" if node.state == "skipped" else f"it is done ({node.state})"
        self.decisions[node] = Decision("keep", why)
        if self.formers:
            self._keep_in_new_version(node)

    def _keep_in_new_version(self, node: Node) -> None:
        former = self.formers.get(node.path)
        if not (former and node.attempt) or node.mark:
            return
        if node.spec.kind not in _CONTAINER_KINDS and former.spec != node.spec:
            self.decisions[node] = Decision("keep", "it was edited, but it is kept and does not run again")
        for index in range(node.child_count):
            child = node.child(index)
            if self._is_new(child):
                self._bypass_new(child, f"it is new, and '{node.path}' is kept")
            else:
                self._keep_in_new_version(child)
