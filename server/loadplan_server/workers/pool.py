"""The engine's side of its workers.

A job goes only to an idle worker. Quick tasks share a few, and more are forked only while jobs are kept
waiting. The worker that finished last is used first, so the others fall idle and retire.
"""

import asyncio
import logging
import os
import signal
import socket
import subprocess
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path

from loadplan_machines.errors import ArchiveError, Refusal
from loadplan_machines.language.values import unpack
from loadplan_machines.outcome import Outcome
from loadplan_server.workers import sessions, wire
from loadplan_server.workers.job import Job
from loadplan_server.workers.nursery_link import NurseryLink

# The pool's width is how many jobs it runs at once: these few, plus twice the workers that were kept busy
# when it last measured. So it doubles that often while slow jobs wait.
FEW_WORKERS = 6
MEASURE_S = 0.015
# For so long, a worker that imports its task's module does not count as kept busy.
IMPORT_S = 0.5
# A few workers do as many tasks of this length as the engine can order.
QUICK_S = 0.0005
RETIRE_S = 2
# The task's own process group gets its SIGKILL first, from the worker.
KILL_AFTER_S = wire.GRACE_S + 0.5

log = logging.getLogger(__name__)


class _Worker:
    def __init__(self, jobs: socket.socket, aborts: socket.socket) -> None:
        self.jobs, self.aborts = jobs, aborts
        self.pid = 0
        self.try_id = ""
        self.environment: Mapping[str, str] | None = None
        self.received = bytearray()
        self.unsent = memoryview(b"")
        self.was_used = True
        self.is_held = False  # by the same job since the pool began to measure
        self.is_open = True
        self.kill_timer: asyncio.TimerHandle | None = None
        self.outcome: Outcome | None = None  # held until nothing is left of it
        self._importing_since = 0.0

    def is_kept_busy(self, now: float) -> bool:
        if not self.is_held:
            return False
        with suppress(OSError):
            self._importing_since = now * self.aborts.recv(4096, socket.MSG_DONTWAIT).endswith(wire.IMPORTING)
        return now - self._importing_since > IMPORT_S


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
        self._busy: dict[str, _Worker] = {}
        self._waiting: deque[tuple[Job, Mapping[str, str]]] = deque()
        self._width = FEW_WORKERS
        self._measured_since = self._worked_s = 0.0
        self._width_timer: asyncio.TimerHandle | None = None
        self._retire_timer: asyncio.TimerHandle | None = None
        self._chores: set[asyncio.Task[None]] = set()

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    async def open(self) -> None:
        self._pids.mkdir(parents=True, exist_ok=True)
        sessions.end_leftovers(self._pids)

    async def close(self) -> None:
        """Kill whatever still runs, and give no further outcome."""
        for timer in self._width_timer, self._retire_timer:
            if timer:
                timer.cancel()
        self._waiting.clear()
        self._busy.clear()
        for worker in (*self._unborn, *self._workers.values()):
            self._hang_up(worker)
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

    def start(self, job: Job, environment: Mapping[str, str]) -> None:
        if self._idle and len(self._busy) < self._width:
            self._assign(self._idle.pop(), job, environment)
        else:
            self._waiting.append((job, environment))
            self._fill()
        if not self._width_timer and (self._waiting or len(self._busy) > FEW_WORKERS):
            self._measure_later()

    def abort(self, try_id: str) -> None:
        if worker := self._busy.get(try_id):
            if not worker.kill_timer:
                worker.kill_timer = self._loop.call_later(KILL_AFTER_S, self._kill, worker)
                with suppress(OSError):
                    worker.aborts.send(f"{try_id}\n".encode())
        elif entry := next((entry for entry in self._waiting if entry[0].try_id == try_id), None):
            self._waiting.remove(entry)
            self._loop.call_soon(self._on_outcome, try_id, Outcome("aborted", launched=False))

    # Talking to a worker

    def _assign(self, worker: _Worker, job: Job, environment: Mapping[str, str]) -> None:
        changed = None
        if environment is not worker.environment:
            worker.environment = environment
            changed = [(os.fsencode(name), os.fsencode(value)) for name, value in environment.items()]
        worker.try_id, worker.was_used, worker.is_held = job.try_id, True, False
        self._busy[job.try_id] = worker
        self._send(worker, wire.frame(wire.Assignment(job, changed)))

    def _send(self, worker: _Worker, data: bytes | memoryview) -> None:
        try:
            sent = worker.jobs.send(data)
        except BlockingIOError:
            sent = 0
        except OSError:
            sent = len(data)  # It has died, and the nursery will say so.
        if sent < len(data):
            worker.unsent = memoryview(data)[sent:]
            self._loop.add_writer(worker.jobs, lambda: self._send(worker, worker.unsent))
        elif worker.unsent:
            worker.unsent = memoryview(b"")
            self._loop.remove_writer(worker.jobs)

    def _receive(self, worker: _Worker) -> None:
        try:
            data: bytes | bytearray = worker.jobs.recv(65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._hang_up(worker)  # It has died, and the nursery will say so.
            return
        if worker.received or wire.missing_bytes(data):
            worker.received += data
            if wire.missing_bytes(worker.received):
                return
            data, worker.received = worker.received, bytearray()
        message = wire.for_pool(data[4:])
        if isinstance(message, wire.Ask):
            self._do(self._answer(worker, message))
            return
        if message.took_s > QUICK_S:
            self._worked_s += message.took_s
        output = unpack(message.output) if message.output else None
        outcome = Outcome(message.status, output, message.error, message.command, message.launched)
        if message.spent:
            worker.outcome = outcome
            self._kill(worker)
        else:
            try_id = self._release(worker)
            self._put_to_use(worker)
            self._on_outcome(try_id, outcome)

    async def _answer(self, worker: _Worker, ask: wire.Ask) -> None:
        try:
            answer = wire.Answer(await self._on_ask(worker.try_id, ask.topic, ask.payload))
        except Exception as error:
            if not isinstance(error, Refusal | ArchiveError):
                log.exception("a task's request failed")
            answer = wire.Answer(b"", str(error) or repr(error))
        if worker.is_open:
            self._send(worker, wire.frame(answer))

    def _do(self, chore: Awaitable[None]) -> None:
        task = asyncio.ensure_future(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    def _release(self, worker: _Worker) -> str:
        try_id, worker.try_id = worker.try_id, ""
        self._busy.pop(try_id, None)
        if worker.kill_timer:
            worker.kill_timer.cancel()
            worker.kill_timer = None
        return try_id

    def _put_to_use(self, worker: _Worker) -> None:
        if self._waiting and len(self._busy) < self._width:
            self._assign(worker, *self._waiting.popleft())
        else:
            self._idle.append(worker)
            self._retire_timer = self._retire_timer or self._loop.call_later(RETIRE_S, self._retire)

    # Growing and shrinking

    def _fill(self) -> None:
        """Give waiting jobs to idle workers, and fork more, as far as the width allows."""
        while self._waiting and self._idle and len(self._busy) < self._width:
            self._assign(self._idle.pop(), *self._waiting.popleft())
        for _ in range(min(len(self._waiting), self._width - len(self._busy)) - len(self._unborn)):
            self._fork()

    def _set_width(self) -> None:
        """Jobs also wait while the engine is the bottleneck, and then more workers would only slow it."""
        self._width_timer = None
        now = self._loop.time()
        held = sum(worker.is_kept_busy(now) for worker in self._busy.values())
        working = held + self._worked_s / (now - self._measured_since)
        self._width = FEW_WORKERS + round(2 * working)
        if self._waiting:
            self._fill()
            self._measure_later()

    def _measure_later(self) -> None:
        self._measured_since, self._worked_s = self._loop.time(), 0.0
        for worker in self._busy.values():
            worker.is_held = True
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
            self._unborn.append(_Worker(*self._nursery.ask_for_worker()))
        except OSError as error:
            log.warning("cannot start a worker: %s", error)

    def _close_nursery(self) -> "subprocess.Popen[bytes]":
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
        self, process: "subprocess.Popen[bytes]", orphans: dict[int, _Worker], unborn: list[_Worker]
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
                    self._waiting.popleft()[0].try_id, Outcome("failed", error=error, launched=False)
                )

    def _welcome(self, worker: _Worker, pid: int) -> None:
        if not pid:
            self._hang_up(worker)
            return
        worker.pid, self._workers[pid] = pid, worker
        worker.jobs.setblocking(False)
        self._loop.add_reader(worker.jobs, self._receive, worker)
        self._put_to_use(worker)

    def _hang_up(self, worker: _Worker) -> None:
        if worker.is_open:
            worker.is_open = False
            self._loop.remove_reader(worker.jobs)
            self._loop.remove_writer(worker.jobs)
            worker.jobs.close()
            worker.aborts.close()
            with suppress(ValueError):
                self._idle.remove(worker)

    def _kill(self, worker: _Worker) -> None:
        """The nursery then ends the rest of its session, and says when that is done."""
        if worker.pid in self._workers:
            with suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGKILL)
        self._hang_up(worker)

    def _mourn(self, worker: _Worker, status: int) -> None:
        if worker.is_open:
            self._receive(worker)  # Its last words may not have been read yet.
        self._hang_up(worker)
        if not worker.try_id:
            return
        how = (
            f"was killed by {sessions.signal_name(-status)}" if status < 0 else f"exited with status {status}"
        )
        lost = Outcome("aborted") if worker.kill_timer else Outcome("interrupted", error=f"its worker {how}")
        self._on_outcome(self._release(worker), worker.outcome or lost)
