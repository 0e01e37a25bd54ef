"""Carrying out the core's effects in worker processes."""

import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from loadplan_machines.core.tasks import Abort, Effect, Offer, Start
from loadplan_machines.core.tree import Run
from loadplan_machines.language.values import pack
from loadplan_machines.outcome import Outcome
from loadplan_server.workers.job import Job
from loadplan_server.workers.pool import KILL_AFTER_S, WorkerPool
from loadplan_server.workers.worker_link import Work

if TYPE_CHECKING:
    from loadplan_server.workers.lease import Fence

# Long enough for a task that ignores SIGTERM to be killed.
KILL_S = KILL_AFTER_S + 1.5
# The kind of the records that say which remote worker has which try.
CLAIM_KIND = "claim"


def log_name(run: Run, try_id: str) -> str:
    """By number, as two ids may differ only in case, which some file systems ignore."""
    return f"{run.number}/{try_id}.log"


def set_later_logs_aside(logs: Path, last_seq: int) -> None:
    """After a restore, new tries get the ids of those that the store has forgotten."""
    aside = logs / f"before-{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(2).hex()}"
    for log in list(logs.glob("[0-9]*/*.log")):
        if int(log.stem.rpartition(".")[2]) > last_seq:
            os.renames(log, aside / log.relative_to(logs))


def job_for(start: Start) -> Job:
    node, run = start.node, start.node.run
    declared = run.definition.vars.get(node.spec.output)
    return Job(
        start.try_id,
        run.id,
        node.path,
        run.attempt,
        run.last_seq or run.number,
        node.spec.kind,
        node.spec.args,
        pack(start.context) if start.context else b"",
        run.definition.connections,
        run.definition.workdir,
        bool(node.spec.output),
        log_name(run, start.try_id),
        declared.type if declared else "",
    )


class LocalPerformer:
    def __init__(
        self,
        home: Path,
        logs: Path,
        on_outcome: Callable[[str, Outcome], None],
        on_ask: Callable[[str, str, bytes], Awaitable[bytes]],
        fence: Fence | None,
    ) -> None:
        self.tries: set[str] = set()
        self.pool = WorkerPool(home, logs, self._finish, on_ask, lease=fence.path if fence else None)
        self._fence = fence
        self.perform_elsewhere: Callable[[Offer | Abort], None] = lambda _effect: None
        self._on_outcome = on_outcome

    def perform(self, effects: list[Effect]) -> None:
        work = [
            Work(job_for(effect), effect.node.run.core.surroundings(effect.node.run).unfiltered)
            for effect in effects
            if isinstance(effect, Start)
        ]
        self.pool.start(work)
        self.tries.update([each.job.try_id for each in work])
        for effect in effects if len(work) < len(effects) else ():
            if isinstance(effect, Start):
                continue
            if effect.try_id in self.tries:
                self.pool.abort(effect.try_id)
            else:
                self.perform_elsewhere(effect)

    def _finish(self, try_id: str, outcome: Outcome) -> None:
        self.tries.discard(try_id)
        if outcome.status == "interrupted" and self._fence and self._fence.until < time.monotonic():
            error = "the server was without its store for the whole lease, so it ended the task"
            outcome = outcome._replace(error=f"{error}; its outcome is unknown")
        self._on_outcome(try_id, outcome)
