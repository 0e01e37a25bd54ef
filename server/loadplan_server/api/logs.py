"""StreamLogs. Workers write each try's log to a file that only grows, and this follows those files."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import NamedTuple

from loadplan.v1 import run_service_pb2 as pb
from loadplan_machines.core import addressing
from loadplan_machines.core.tree import UNDO, Node, Run, join
from loadplan_server.engine.engine import Engine, is_at_rest
from loadplan_server.engine.performer import log_name

PART_BYTES = 2**18
POLL_S = 0.1
# Looking for new tries walks the run's tree, so a large run is walked less often.
WALK_SHARE = 0.05


class _Log(NamedTuple):
    order: int
    step: str
    attempt: int
    try_id: str
    path: Path


def _nodes_under(run: Run, path: str) -> Iterator[Node]:
    if not path:
        yield from run.nodes()
    elif node := run.find(path):
        yield from node.subtree()
        for holder in run.holders.values():
            if holder.zone == UNDO and holder.path.startswith(f"{path}/"):
                yield from holder.subtree()


def _logs(engine: Engine, run: Run, path: str, prefix: str = "") -> Iterator[_Log]:
    """Those of the tries under a path that have written something, in child runs too."""
    folder = (engine.logs / log_name(run, "")).parent
    names = set(os.listdir(folder)) if folder.is_dir() else set()
    for node in _nodes_under(run, path) if names or run.child_runs else ():
        for attempt, try_id in node.logs:
            if f"{try_id}.log" in names:
                order = int(try_id.rpartition(".")[2])
                yield _Log(
                    order, join(prefix, node.path), attempt, try_id, engine.logs / log_name(run, try_id)
                )
    for child_id in run.child_runs:
        step = engine.summary(child_id).parent_step
        inner = path.removeprefix(f"{step}/") if path.startswith(f"{step}/") else ""
        if inner or not path or f"{step}/".startswith(f"{path}/"):
            yield from _logs(engine, engine.core.run(child_id), inner, join(prefix, step))


def _may_write_more(run: Run, path: str) -> bool:
    node = addressing.follow(run, path) if path else None
    return not is_at_rest(run) and (node is None or node.busy or node.state in ("pending", "undoing"))


async def stream_logs(engine: Engine, request: pb.StreamLogsRequest) -> AsyncIterator[pb.StreamLogsResponse]:
    run, loop = engine.run(request.run), asyncio.get_running_loop()
    run_id, path = run.id, addressing.resolve(run, request.step) if request.step else ""
    offsets: dict[str, int] = {}
    finished: set[str] = set()
    is_first = True
    while True:
        began, run = loop.time(), engine.run(run_id)
        goes_on, running = request.follow and _may_write_more(run, path), set(engine.core.tries)
        logs = sorted(log for log in _logs(engine, run, path) if request.attempt in (0, log.attempt))
        walk_s = loop.time() - began
        del run
        if is_first and request.tail_bytes > 0 and logs:
            # The step's own log, and not that of the handler that ran after it.
            newest = max(logs, key=lambda log: ("/@" not in log.step.removeprefix(path), log.order))
            finished.update(log.try_id for log in logs if log is not newest and log.try_id not in running)
            offsets = {log.try_id: max(log.path.stat().st_size - request.tail_bytes, 0) for log in logs}
            logs = [newest]
        is_first = False
        for log in logs:
            if log.try_id in finished:
                continue
            with log.path.open("rb") as file:
                file.seek(offsets.get(log.try_id, 0))
                while data := file.read(PART_BYTES):
                    yield pb.StreamLogsResponse(
                        step=log.step, attempt=log.attempt, try_id=log.try_id, data=data
                    )
                offsets[log.try_id] = file.tell()
            if log.try_id not in running:
                finished.add(log.try_id)
        if not goes_on:
            return
        await asyncio.sleep(max(POLL_S, walk_s / WALK_SHARE))
