"""Carrying out the core's effects in worker processes."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from loadplan_machines.core.tasks import Abort, Effect, Start
from loadplan_machines.core.tree import Run
from loadplan_machines.language.values import pack
from loadplan_machines.outcome import Outcome
from loadplan_server.workers.job import Job
from loadplan_server.workers.pool import WorkerPool


def log_name(run: Run, try_id: str) -> str:
    """By number, as two ids may differ only in case, which some file systems ignore."""
    return f"{run.number}/{try_id}.log"


def job_for(start: Start) -> Job:
    node, run = start.node, start.node.run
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
    )


class LocalPerformer:
    def __init__(
        self,
        home: Path,
        logs: Path,
        on_outcome: Callable[[str, Outcome], None],
        on_ask: Callable[[str, str, bytes], Awaitable[bytes]],
    ) -> None:
        self.tries: set[str] = set()
        self.pool = WorkerPool(home, logs, self._finish, on_ask)
        self._on_outcome = on_outcome

    @property
    def backlog(self) -> int:
        return self.pool.backlog

    def perform(self, effect: Effect) -> None:
        if isinstance(effect, Start):
            run = effect.node.run
            self.tries.add(effect.try_id)
            self.pool.start(job_for(effect), run.core.surroundings(run).unfiltered)
        elif isinstance(effect, Abort) and effect.try_id in self.tries:
            self.pool.abort(effect.try_id)

    def _finish(self, try_id: str, outcome: Outcome) -> None:
        self.tries.discard(try_id)
        self._on_outcome(try_id, outcome)
