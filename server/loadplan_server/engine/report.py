"""The facts of an execution report: a run and its descendants, step by step."""

import asyncio
from typing import TYPE_CHECKING, Any

from loadplan_machines.core.listing import Place, Walk
from loadplan_machines.core.tree import Node

if TYPE_CHECKING:
    from loadplan_server.engine.engine import Engine

_NEVER_REACHED = Node("")


def _step_row(place: Place) -> dict[str, Any]:
    node = place.node or _NEVER_REACHED
    return {
        "path": place.path,
        "kind": place.spec.kind,
        "state": node.state,
        "reason": node.reason,
        "error": node.error,
        "child_run": node.child_run or None,
        "started_at": node.started_at or None,
        "ended_at": node.ended_at or None,
        "attempt": node.attempt,
        "tries": node.tries,
        "depth": place.depth,
    }


async def report_data(engine: Engine, run_id: str) -> dict[str, Any]:
    rows, ahead = [], [run_id]
    while ahead:
        run = engine.core.run(ahead.pop())
        steps = [_step_row(place) for place in Walk(run)]
        rows.append(
            {
                "id": run.id,
                "pipeline": run.pipeline,
                "version": run.version,
                "state": run.state,
                "attempt": run.attempt,
                "warnings": run.warnings,
                "parent_run": run.parent_run,
                "parent_step": run.parent_step,
                "started_at": run.started_at or None,
                "ended_at": run.ended_at or None,
                "steps": steps,
            }
        )
        detached = [step["child_run"] for step in steps if step["child_run"]]
        ahead += reversed(dict.fromkeys([*run.child_runs, *detached]))
        await asyncio.sleep(0)
    return {"runs": rows}
