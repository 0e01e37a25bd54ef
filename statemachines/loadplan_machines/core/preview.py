"""Each step's fate in a restart, in words, and the refusals that only the whole picture shows.

This runs in a rehearsal only: it also restarts the child runs, which really happens when the flow reaches
their calls.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from loadplan_machines.core import addressing, marks, restart, steering
from loadplan_machines.core.approvals import require_approver
from loadplan_machines.core.fates import Decision, Fates
from loadplan_machines.core.records import Restart
from loadplan_machines.core.tree import FINALLY, Node, Run, holder_spec, join
from loadplan_machines.errors import WrongState
from loadplan_machines.language.definition import CONTINUE, Step
from loadplan_machines.tables.run import LIVE

if TYPE_CHECKING:
    from loadplan_machines.core.core import Core

_NOT_RUN_YET = Decision("run", "it has not run yet")
_DISABLED = Decision("skip", "it is disabled")


class PlannedStep(NamedTuple):
    path: str
    action: str
    reason: str
    repeats: bool


def rehearse(
    run: Run, request: Restart, overrides: Mapping[str, Any], bundle_in: Callable[[Core], dict[str, int]]
) -> list[PlannedStep]:
    """Restart a copy of a run, and tell what that did. If this does not refuse, the real restart will not."""
    copy = run.core.rehearsal().run(run.id)
    fates = restart.command(copy, request, overrides, bundle_in(copy.core))
    steering.require_room(run.core, copy.definition)
    return Preview(fates, request, has_overrides=bool(overrides)).steps()


class Preview:
    def __init__(self, fates: Fates, request: Restart, *, has_overrides: bool, prefix: str = "") -> None:
        self._fates = fates
        self._request = request
        self._changes_the_question = has_overrides or request.latest
        self._prefix = prefix
        self._jump = ""  # one that the flow is sure to take, as its step does not run
        self._landings: set[str] = set()  # where the steps that run may jump to
        self._steps: list[PlannedStep] = []

    def steps(self) -> list[PlannedStep]:
        run, request = self._fates.run, self._request
        for node in self._fates.spared:
            raise WrongState(
                f"this restart would not run '{join(self._prefix, node.path)}', so it cannot skip it"
            )
        for text in request.skip:
            marks.guard_approvals(run, addressing.resolve(run, text), request.actor, "skip")
        self._list_inside("", run.root.spec, run.root, _NOT_RUN_YET, is_sure=True)
        if final := run.open_holder(FINALLY):
            self._jump = ""
            always = Decision("run", "it runs at the end of every attempt")
            self._list_inside(FINALLY, final.spec, final, always, is_sure=True)
        return self._steps

    def _children(self, spec: Step, node: Node | None) -> Iterator[tuple[str, Step, Node | None]]:
        if spec.kind != "for_each":
            for index, child in enumerate(spec.steps):
                yield child.name, child, node.children.get(index) if node else None
        elif node:
            item = holder_spec("", spec.steps)
            for index in range(node.child_count) if node.fixed else sorted(node.children):
                yield str(index), item, node.children.get(index)

    def _list_inside(
        self, path: str, spec: Step, node: Node | None, default: Decision, *, is_sure: bool
    ) -> None:
        for name, child_spec, child in self._children(spec, node):
            if (name == self._jump or name in self._landings) and spec.kind == "serial":
                self._jump = ""
            self._list(join(path, name), child_spec, child, default, is_sure=is_sure)

    def _list(self, path: str, spec: Step, node: Node | None, default: Decision, *, is_sure: bool) -> None:
        decision = self._fates.decisions.get(node, default) if node else default
        is_unsure = bool(spec.when and not (node and (node.resuming or node.state != "pending")))
        if decision.action == "run" and self._jump:
            decision = Decision("skip", "a step that does not run jumps over it")
        elif decision.action == "run" and not spec.enabled:
            decision = _DISABLED
        elif decision.action == "run" and is_unsure:
            decision = decision._replace(reason=f"{decision.reason}; it runs if its `when` holds")
        elif node and node.mark:
            decision = Decision("skip", f"skipped by {node.mark.actor}")
        self._steps.append(PlannedStep(join(self._prefix, path), *decision))
        if decision.action == "run":
            self._landings |= {spec.on_success, spec.on_failure}
        if spec.kind == "approval" and decision.action != "run" and self._changes_the_question:
            require_approver(
                spec, path, self._request.actor, "keep, under other variables or another version,"
            )
        if node and node.owed and not node.mark:
            marks.guard_approvals(node.run, path, self._request.actor, "keep", approved_too=True)
        # A kept call's child is restarted at once, even inside a skipped group.
        if node and node.child_restart and (node.state == "succeeded" or decision.action != "skip"):
            self._list_child(node)
        if spec.steps:
            inner = default if default.action == "run" else decision
            if decision.action != "run":
                inner = Decision(decision.action, f"it is inside '{path}', which does not run")
            has_chosen = spec.kind != "case" or bool(node and node.chosen)
            self._list_inside(path, spec, node, inner, is_sure=is_sure and not is_unsure and has_chosen)
        if node and node.owed and is_sure and default.action == "run" and not self._jump:
            route = (spec.on_success if spec.enabled and not spec.when else "") if node.mark else node.jump
            self._jump = "" if route == CONTINUE else route

    def _list_child(self, call: Node) -> None:
        child, request = call.run.core.run(call.child_run), call.child_restart
        assert request
        if child.state in LIVE and not request.from_step:
            return
        if restart.restarts_in_place(call, child):
            fates, prefix = restart.restart_child(call, child), join(self._prefix, call.path)
            self._steps += Preview(fates, request, has_overrides=False, prefix=prefix).steps()
        else:
            step = self._steps[-1]
            self._steps[-1] = step._replace(reason=f"{step.reason}; a new run replaces its child {child.id}")
