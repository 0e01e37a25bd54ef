"""A bug of ours fails only the run that hit it.

The run's state can no longer be trusted, so this uses none of the rules of flow: it aborts the run's tasks,
and fails whatever is busy once they are gone.
"""

from loadplan_machines.core import steering, steps, tasks
from loadplan_machines.core.journal import clipped, move, move_run
from loadplan_machines.core.records import Failure
from loadplan_machines.core.tree import Run
from loadplan_machines.tables.run import LIVE
from loadplan_machines.tables.step import BUSY


def contain(run: Run, error: Exception) -> None:
    if run.fault or run.state not in LIVE:
        return
    run.fault = clipped(f"a bug in loadplan ended this run: {error!r}")
    run.core.journal.save_run(run)
    for node in list(run.nodes()):
        if node.queued:
            tasks.withdraw(node)
        elif node.try_id in run.core.tries:
            run.core.effects.append(tasks.Abort(node.try_id))
    for child in steering.live_children(run):
        steering.stop(child, now=True)
    run.core.poke(run)


def advance(run: Run) -> None:
    nodes = list(run.nodes())
    if any(node.try_id in run.core.tries for node in nodes):
        return
    run.failure = Failure("", "error", run.fault)
    for node in reversed(nodes):
        if node.state in BUSY:
            steps.stop_waiting(node)
            node.reason, node.error, node.try_id = "error", run.fault, ""
            node.stopping, node.aborted, node.handling, node.abort_sent = False, "", False, False
            node.busy_children = 0
            move(node, "fail", reason="error", error=run.fault)
        elif node.state == "undoing":
            move(node, "fail_undo", reason="error", error=run.fault)
    run.fault = ""
    if run.state == "queued":
        move_run(run, "admit")
    steering.end(run, "fail_rollback" if run.state == "rolling_back" else "fail")
