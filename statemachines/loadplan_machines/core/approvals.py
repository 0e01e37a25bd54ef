"""Approvals, and who may get past them."""

from loadplan_machines.core import scopes, steps
from loadplan_machines.core.journal import clipped
from loadplan_machines.core.tree import Node
from loadplan_machines.errors import Forbidden, Invalid, WrongState
from loadplan_machines.language.definition import Step
from loadplan_machines.language.templates import render_text


def advance(node: Node) -> None:
    if node.halting:
        steps.cut_short(node)
    elif node.state == "running":
        try:
            node.question = clipped(render_text(node.spec.args["approval"], scopes.context(node)))
        except Invalid as error:
            steps.fail(node, "error", str(error))
        else:
            steps.wait(node, "approval")


def require_approver(spec: Step, path: str, actor: str, deed: str) -> None:
    approvers = spec.args.get("approvers") if spec.kind == "approval" and spec.enabled else None
    if approvers and actor not in approvers:
        raise Forbidden(
            f"only {', '.join(approvers)} may {deed} the approval '{path}', and you are '{actor}'"
        )


def resolve(node: Node, *, approve: bool, actor: str, note: str) -> None:
    if node.spec.kind != "approval":
        raise WrongState(f"step '{node.path}' is not an approval")
    if node.waits_for != "approval" or node.halting:
        raise WrongState(f"the approval '{node.path}' is {node.state}; only a waiting one can be resolved")
    require_approver(node.spec, node.path, actor, "resolve")
    if approve:
        steps.succeed(node, actor=actor, note=note)
    else:
        steps.fail(
            node, "rejected", f"rejected by {actor}{': ' if note else ''}{note}", actor=actor, note=note
        )
