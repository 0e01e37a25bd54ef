"""The engine's side of its workers.

Jobs go only to an idle worker. Quick tasks share a few, and more are forked only while jobs are kept
waiting. The worker that finished last is used first, so the others fall idle and retire.

Waking a worker costs more than a very quick task does, so while tasks are that quick, a worker gets several
at once. If one of them turns out slow, those behind it are taken back and go to others.
"""

import asyncio
import logging
import math
import os
import signal
import subprocess
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from loadplan_machines.errors import ArchiveError, Refusal
from loadplan_machines.language.values import unpack
from loadplan_machines.outcome import Outcome
from loadplan_server.workers import sessions, wire
from loadplan_server.workers.nursery_link import NurseryLink
from loadplan_server.workers.sizing import FEW_WORKERS, Sizing
from loadplan_server.workers.worker_link import Work, WorkerLink

MEASURE_S = 0.015
# For so long, a worker that imports its task's module does not count as kept busy.
IMPORT_S = 0.5
MAX_BATCH_CONTEXT_BYTES = 2**16
# A job waits behind a slow one for once or twice this long.
TAKE_BACK_S = 0.002
RETIRE_S = 2
# The task's own process group gets its SIGKILL first, from the worker.
KILL_AFTER_S = wire.GRACE_S + 0.5

log = logging.getLogger(__name__)


class _Worker(WorkerLink):
    pid = 0
    was_used = True
    job_since = 0.0  # when it began the job at hand, as far as the pool has heard
    importing_since = -math.inf
    kill_timer: asyncio.TimerHandle | None = None
    outcome: Outcome | None = None  # held until nothing is left of it


class WorkerPool:
    def __init__(
        self,
        home: Path,
        logs: Path,
        on_outcome: Callable[[str, Outcome], None],
        on_ask: Callable[[str, str, bytes], Awaitable[bytes]],
        *,
        pids: Path | None = None,
        lease: Path | None = None,
    ) -> None:
        """`pids` is a folder for this pool alone. Past the moment in the file `lease`, its tasks die."""
        self._pids = pids or home / "workers"
        self._arguments = [str(path.absolute()) if path else "" for path in (home, logs, self._pids, lease)]
        self._on_outcome, self._on_ask = on_outcome, on_ask
        self._loop = asyncio.get_running_loop()
        self._nursery: NurseryLink | None = None
        self._unborn: deque[_Worker] = deque()
        self._workers: dict[int, _Worker] = {}
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._waiting: deque[Work] = deque()
        self._sizing = Sizing()
        self._take_back_timer: asyncio.TimerHandle | None = None
        self._width_timer: asyncio.TimerHandle | None = None
        self._retire_timer: asyncio.TimerHandle | None = None
        self._chores: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        self._pids.mkdir(parents=True, exist_ok=True)
        sessions.end_leftovers(self._pids)

    async def close(self) -> None:
        """Kill whatever still runs, and give no further outcome."""
        for timer in self._width_timer, self._retire_timer, self._take_back_timer:
            if timer:
                timer.cancel()
        self._waiting.clear()
        self._busy.clear()
        for worker in (*self._unborn, *self._workers.values()):
            if worker.is_open:
                worker.close()
        for chore in self._chores:
            chore.cancel()
        if self._nursery:
            process = self._close_nursery()
            if not self._workers:
                process.kill()  # It may still be starting, and has nothing to clear up.
            await asyncio.to_thread(process.wait)

    def warm(self) -> None:
        if not self._workers and not self._unborn:
            self._fork()

    def start(self, work: Iterable[Work]) -> None:
        self._waiting += work
        self._fill()

    def abort(self, try_id: str) -> None:
        for worker in self._busy:
            if any(work.job.try_id == try_id for work in worker.work):
                self._take_back(worker)
                # Only its last job can still be running. The outcomes of the others are on their way.
                if worker.work[-1].job.try_id == try_id and not worker.kill_timer:
                    worker.kill_timer = self._loop.call_later(KILL_AFTER_S, self._kill, worker)
                    worker.abort(try_id)
        if work := next((work for work in self._waiting if work.job.try_id == try_id), None):
            self._waiting.remove(work)
            self._loop.call_soon(self._on_outcome, try_id, Outcome("aborted", launched=False))

    # Handing out jobs

    def _fill(self) -> None:
        """Give waiting jobs to idle workers, and fork more, as far as the width allows."""
        while self._waiting and self._idle and len(self._busy) < self._sizing.width:
            self._assign(self._idle.pop())
        if self._waiting:
            batches = math.ceil(len(self._waiting) / self._sizing.batch_size)
            for _ in range(min(batches, self._sizing.width - len(self._busy)) - len(self._unborn)):
                self._fork()
        if not self._width_timer and (self._waiting or len(self._busy) > FEW_WORKERS):
            self._measure_later()

    def _assign(self, worker: _Worker) -> None:
        waiting = self._waiting
        batch, size, room = [waiting.popleft()], self._sizing.batch_size, MAX_BATCH_CONTEXT_BYTES
        while waiting and len(batch) < size and waiting[0].environment is batch[0].environment:
            if (room := room - len(waiting[0].job.context)) < 0:
                break
            batch.append(waiting.popleft())
        worker.hand(batch)
        worker.was_used, worker.job_since = True, self._loop.time()
        self._busy.add(worker)
        if len(batch) > 1 and not self._take_back_timer:
            self._take_back_timer = self._loop.call_later(TAKE_BACK_S, self._take_back_overdue)

    def _take_back(self, worker: _Worker) -> bool:
        """They are handed out again later, as the caller may be about to abort them."""
        self._waiting.extendleft(taken := worker.take_back())
        if taken and not self._width_timer:
            self._measure_later()
        return bool(taken)

    def _take_back_overdue(self) -> None:
        overdue = self._loop.time() - TAKE_BACK_S
        for worker in self._busy:
            if worker.job_since <= overdue and self._take_back(worker):
                self._sizing.note_task(TAKE_BACK_S)
        self._fill()
        has_batches = any(len(worker.work) > 1 and worker.is_open for worker in self._busy)
        self._take_back_timer = (
            self._loop.call_later(TAKE_BACK_S, self._take_back_overdue) if has_batches else None
        )

    def _put_to_use(self, worker: _Worker) -> None:
        if self._waiting and len(self._busy) < self._sizing.width:
            self._assign(worker)
        else:
            self._idle.append(worker)
            self._retire_timer = self._retire_timer or self._loop.call_later(RETIRE_S, self._retire)

    # Hearing from a worker

    def _hear(self, worker: _Worker) -> None:
        news = worker.read()
        if news is None:
            self._hang_up(worker)  # It has died, and the nursery will say so.
            return
        outcomes = self._take_in(worker, news)
        if worker.outcome:
            self._kill(worker)
        elif outcomes and not worker.work:
            self._release(worker)
            self._put_to_use(worker)
        for try_id, outcome in outcomes:
            self._on_outcome(try_id, outcome)

    def _take_in(self, worker: _Worker, news: list[wire.News]) -> list[tuple[str, Outcome]]:
        outcomes, now = [], self._loop.time()
        for message in news:
            if isinstance(message, wire.Ended):
                worker.job_since = now
                self._sizing.note_task(message.took_s)
                output = unpack(message.output) if message.output else None
                outcome = Outcome(message.status, output, message.error, message.command, message.launched)
                if message.spent:
                    worker.outcome = outcome
                else:
                    outcomes.append((worker.work.popleft().job.try_id, outcome))
            elif isinstance(message, wire.Ask):
                self._do(self._answer(worker, worker.work[0].job.try_id, message))
            else:
                worker.importing_since = -math.inf if message.is_over else now
        return outcomes

    async def _answer(self, worker: _Worker, try_id: str, ask: wire.Ask) -> None:
        try:
            answer = wire.Answer(await self._on_ask(try_id, ask.topic, ask.payload))
        except Exception as error:
            if not isinstance(error, Refusal | ArchiveError):
                log.exception("a task's request failed")
            answer = wire.Answer(b"", str(error) or repr(error))
        if worker.is_open:
            worker.send(wire.frame(answer))

    def _do(self, chore: Awaitable[None]) -> None:
        task = asyncio.ensure_future(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    def _release(self, worker: _Worker) -> None:
        self._busy.discard(worker)
        if worker.kill_timer:
            worker.kill_timer.cancel()
            worker.kill_timer = None

    # Growing and shrinking

    def _set_width(self) -> None:
        self._width_timer = None
        now, since = self._loop.time(), self._sizing.measured_since
        held = sum(each.job_since <= since and each.importing_since < now - IMPORT_S for each in self._busy)
        self._sizing.end_measuring(now, held)
        if self._waiting:
            self._measure_later()
            self._fill()

    def _measure_later(self) -> None:
        self._sizing.begin_measuring(self._loop.time())
        self._width_timer = self._loop.call_later(MEASURE_S, self._set_width)

    def _retire(self) -> None:
        for worker in list(self._idle):
            if not worker.was_used:
                self._kill(worker)
            worker.was_used = False
        self._retire_timer = self._loop.call_later(RETIRE_S, self._retire) if self._idle else None

    def _fork(self) -> None:
        try:
            self._nursery = self._nursery or NurseryLink(self._pids, self._arguments, self._hear_nursery)
            self._unborn.append(_Worker(self._nursery.ask_for_worker))
        except OSError as error:
            log.warning("cannot start a worker: %s", error)

    def _close_nursery(self) -> subprocess.Popen[bytes]:
        assert self._nursery
        nursery, self._nursery = self._nursery, None
        return nursery.close()

    def _hear_nursery(self, news: list[tuple[int, int | None]], is_gone: bool) -> None:
        for pid, exit_status in news:
            if exit_status is None:
                self._welcome(self._unborn.popleft(), pid)
            else:
                self._mourn(self._workers.pop(pid), exit_status)
        if is_gone or not (self._workers or self._unborn):
            self._do(self._part_with_nursery(self._close_nursery(), self._workers, list(self._unborn)))
            self._workers = {}
            self._unborn.clear()

    async def _part_with_nursery(
        self, process: subprocess.Popen[bytes], orphans: dict[int, _Worker], unborn: list[_Worker]
    ) -> None:
        """If it died, nothing would end its workers' tasks should the engine die too, so they end now."""
        for worker in (*orphans.values(), *unborn):
            self._hang_up(worker)
        await asyncio.to_thread(sessions.end, orphans)
        status = await asyncio.to_thread(process.wait)
        for pid, worker in orphans.items():
            (self._pids / str(pid)).unlink(missing_ok=True)
            self._mourn(worker, status)
        if unborn and status > 0:  # It cannot even start.
            while self._waiting:
                error = f"no worker could start (exit status {status}); see the engine's log"
                self._on_outcome(
                    self._waiting.popleft().job.try_id, Outcome("failed", error=error, launched=False)
                )

    def _welcome(self, worker: _Worker, pid: int) -> None:
        if not pid:
            self._hang_up(worker)
            return
        worker.pid, self._workers[pid] = pid, worker
        worker.listen(partial(self._hear, worker))
        self._put_to_use(worker)

    def _hang_up(self, worker: _Worker) -> None:
        """Afterwards its `work` is only what it may have begun and not finished."""
        if not worker.is_open:
            return
        self._take_back(worker)
        outcomes = self._take_in(worker, worker.read() or [])  # Its last words may not have been read yet.
        worker.close()
        with suppress(ValueError):
            self._idle.remove(worker)
        if not worker.work:
            self._release(worker)
        for try_id, outcome in outcomes:
            self._on_outcome(try_id, outcome)

    def _kill(self, worker: _Worker) -> None:
        """The nursery then ends the rest of its session, and says when that is done."""
        if worker.pid in self._workers:
            with suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGKILL)
        self._hang_up(worker)

    def _mourn(self, worker: _Worker, status: int) -> None:
        self._hang_up(worker)
        how = (
            f"was killed by {sessions.signal_name(-status)}" if status < 0 else f"exited with status {status}"
        )
        lost = Outcome("aborted") if worker.kill_timer else Outcome("interrupted", error=f"its worker {how}")
        self._release(worker)
        for work in worker.work:
            self._on_outcome(work.job.try_id, worker.outcome or lost)
