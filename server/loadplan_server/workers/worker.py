"""A worker process: it runs one task at a time in its main thread.

A second thread hears of aborts and copies what Python tasks print into their logs. A task that prints
nothing and is not aborted never wakes it.
"""

import ctypes
import io
import os
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from loadplan_machines.errors import Refusal
from loadplan_machines.language.masking import mask_urls
from loadplan_server.tasks import registry
from loadplan_server.tasks.task import Aborted, Task, TaskError
from loadplan_server.workers import sessions, wire
from loadplan_server.workers.helpers import dismiss_helpers
from loadplan_server.workers.job import Job
from loadplan_server.workers.lease import Lease
from loadplan_server.workers.log_file import LogFile
from loadplan_server.workers.mask import encode
from loadplan_server.workers.modules import UserModules
from loadplan_server.workers.secrets import Secrets, is_secret
from loadplan_server.workers.shells import TRY_VARIABLES, Shells

MAX_SHOWN_CHARS = 4000
_PR_SET_CHILD_SUBREAPER = 36
_PRINTED = 0  # the log's stream for the worker's own descriptors
_libc = ctypes.CDLL(None)


def _python_path(environment: Any) -> list[str]:
    return [os.path.abspath(part) for part in environment.get("PYTHONPATH", "").split(os.pathsep) if part]


class _Printer(io.FileIO):
    """Logs what Python prints before `print` returns, so that a crash just after it loses nothing."""

    def __init__(self, descriptor: int, after_write: Callable[[], None]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._after_write, self._pid = after_write, os.getpid()

    def write(self, data: Any) -> int:
        written = super().write(data)
        if os.getpid() == self._pid:
            self._after_write()
        return written


class Worker:
    def __init__(self, ends: wire.Ends, home: Path, logs: Path, lease: Lease | None) -> None:
        self._ends, self._home, self._logs, self._lease = ends, home, logs, lease
        self._jobs, self._news = os.fdopen(ends.jobs, "rb"), os.fdopen(ends.news, "wb")
        self._pid = os.getpid()
        self._modules = UserModules([part for part in sys.path if part not in _python_path(os.environ)])
        self._python_path: list[str] = []
        self._environment: dict[bytes, bytes] = {}
        self._adopted: list[tuple[bytes, bytes]] | None = None
        self._mark = os.environb[sessions.MARK.encode()]
        self._umask = os.umask(0o077)
        self._task: Task | None = None
        self._log: LogFile | None = None
        self._log_lock = threading.RLock()
        self._printed, self._printer = os.pipe()
        self._is_printed = select.poll()
        self._is_printed.register(self._printed, select.POLLIN)
        self._aborted_try = ""
        self._on_abort: list[Callable[[], object]] = []
        self._is_interruptible = False
        self.secrets = Secrets({}, home)
        self._began = 0.0
        self.shells = Shells()
        self.spent = False

    def run(self) -> None:
        for descriptor in self._ends:
            os.set_inheritable(descriptor, False)
        if sys.platform == "linux":  # so that a task's orphans are seen as this process's children
            _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        os.set_blocking(self._printed, False)
        for number, name in ((1, "stdout"), (2, "stderr")):
            os.dup2(self._printer, number)
            buffer = io.BufferedWriter(_Printer(number, self._copy_printed))
            setattr(sys, name, io.TextIOWrapper(buffer, "utf-8", "backslashreplace", line_buffering=True))
        self._streams = sys.stdout, sys.stderr
        signal.signal(signal.SIGTERM, self._interrupt)
        threading.Thread(target=self._listen, daemon=True).start()
        with suppress(ConnectionError):
            while isinstance(batch := wire.receive(self._jobs), wire.Batch):
                if batch.environment is not None and batch.environment != self._adopted:
                    self._adopt(batch.environment)
                self._modules.expect({job.generation for job in batch.jobs})
                for job in batch.jobs:
                    ended = self._perform(job)
                    goes_on = job is not batch.jobs[-1] and not self.spent and self._take_ticket()
                    self._tell(ended)
                    if not goes_on:
                        break

    def _take_ticket(self) -> bool:
        try:
            return bool(os.read(self._ends.tickets, 1))
        except BlockingIOError:  # The pool has taken the rest of the batch back.
            return False

    def _tell(self, news: wire.News) -> None:
        self._news.write(wire.frame(news))
        self._news.flush()

    # One task

    def _adopt(self, environment: list[tuple[bytes, bytes]]) -> None:
        self._adopted = environment
        self.secrets = Secrets(
            {os.fsdecode(name): os.fsdecode(value) for name, value in environment}, self._home
        )
        self._environment = {name: value for name, value in environment if not is_secret(os.fsdecode(name))}
        self._environment[sessions.MARK.encode()] = self._mark
        self._restore_environment()
        self._python_path = _python_path(os.environ)

    def _restore_environment(self) -> None:
        os.environb.clear()
        os.environb.update(self._environment)
        self._modules.forget()

    def _enter(self, job: Job) -> None:
        if os.environb._data != self._environment:  # type: ignore[attr-defined]  # 30 times as fast as by keys
            self._restore_environment()
        for name, value in zip(
            TRY_VARIABLES, (job.try_id, job.run_id, job.step, str(job.attempt)), strict=True
        ):
            if self._environment.get(name) != (data := value.encode()):
                os.environb[name] = self._environment[name] = data
        os.umask(self._umask)
        try:
            os.chdir(job.workdir)
        except OSError as error:
            raise TaskError(f"cannot enter the workdir {job.workdir}: {error.strerror}") from None
        if job.kind != "shell":
            self.shells.drop_spare()
        # Only a Python task finds modules in the workdir, where a user's csv.py would break our own kinds.
        if job.kind == "python":
            self._modules.prepare([job.workdir, *self._python_path])
        elif job.kind != "shell":
            self._modules.prepare(self._python_path)

    def _perform(self, job: Job) -> wire.Ended:
        if self._lease and self._lease.left_s() <= 0:
            return wire.Ended("interrupted", error="the lease ran out before it began", launched=False)
        self._began = time.monotonic()
        task = self._task = Task(job, self)
        try:
            ended = wire.Ended("succeeded", self._output_of(task))
        except BaseException as error:
            ended = self._failure(task, error)
        if os.getpid() != self._pid:  # The task forked, and this is its child.
            os._exit(0)
        self._modules.note_imports()
        ended.launched = task.launched
        ended.spent = self.spent = self.spent or self.shells.has_other_children() or self._is_spoilt()
        if ended.spent:
            dismiss_helpers()
            sessions.end([self._pid], wire.GRACE_S, but=self._pid)
        self._close_log()
        ended.took_s = time.monotonic() - self._began
        return ended

    def _is_spoilt(self) -> bool:
        """Whether the task left a thread running, or broke the streams, which the next task must not meet."""
        streams = sys.stdout, sys.stderr
        return (
            threading.active_count() > 2 or streams != self._streams or streams[0].closed or streams[1].closed
        )

    def _output_of(self, task: Task) -> bytes:
        self._enter(task.job)
        run = registry.find(task.job.kind)
        try:
            self._is_interruptible = True
            if self.aborted:
                raise Aborted
            output = run(task)
            return task.packed(output) if task.wants_output else b""
        finally:
            self._is_interruptible = False

    def _failure(self, task: Task, error: BaseException) -> wire.Ended:
        mask = task.secrets.mask()

        def shown(text: str) -> str:
            return mask_urls(mask.text(text)[: 4 * MAX_SHOWN_CHARS])[:MAX_SHOWN_CHARS]

        command = shown(task.command if isinstance(task.command, str) else task.command())
        # A half-done import may be left, which must not meet the next task or a retry.
        self.spent |= self.aborted and task.job.kind == "python"
        if self.aborted:
            return wire.Ended("aborted", command=command)
        if isinstance(error, TaskError | Refusal):
            message = str(error)
        else:
            message = "".join(traceback.format_exception_only(error)).strip()
            frames = error.__traceback__
            while (
                frames
                and frames.tb_next
                and frames.tb_frame.f_globals.get("__name__", "").startswith("loadplan_")
            ):
                frames = frames.tb_next
            self._copy_printed()
            calls = "".join(traceback.format_exception(type(error), error, frames))
            # Python's own heading would read as a crash of the command that shows this log.
            self.log(_PRINTED, encode(calls.replace("Traceback (most recent call last)", "The task's calls")))
        return wire.Ended("failed", error=shown(message), command=command)

    # The log

    def log(self, stream: int, chunk: bytes) -> bytes:
        with self._log_lock:
            if not self._task:
                return b""
            self._log = self._log or LogFile(self._logs / self._task.job.log, self._task.secrets.mask)
            return self._log.write(stream, chunk)

    def hide(self, text: str) -> None:
        with self._log_lock:
            if self._log:
                self._log.mask.add(text)

    def _copy_printed(self) -> None:
        with self._log_lock:
            for _ in range(4):  # more than a pipe holds, yet an end if something goes on writing
                if not self._is_printed.poll(0):
                    return
                self.log(_PRINTED, os.read(self._printed, 2**16))

    def _close_log(self) -> None:
        with suppress(ValueError):  # The task closed one.
            sys.stdout.flush()
            sys.stderr.flush()
        with self._log_lock:
            self._copy_printed()
            if self._log:
                self._log.close()
            self._task = self._log = None

    # Aborts, and requests to the engine

    @property
    def aborted(self) -> bool:
        task = self._task
        return task is not None and task.job.try_id == self._aborted_try

    def _listen(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # It is for the main thread.
        aborts = self._ends.aborts
        while True:
            ready, _, _ = select.select([self._printed, aborts], [], [], 1 if self.aborted else None)
            if self._printed in ready:
                self._copy_printed()
            if aborts in ready:
                try_ids = os.read(aborts, 4096).split()
                if not try_ids:  # The engine has gone. The nursery acts too, unless it has gone as well.
                    self._cancel()
                    sessions.end([self._pid], but=self._pid)
                    os._exit(1)
                self._aborted_try = try_ids[-1].decode()
                if self.aborted and self._is_interruptible:
                    os.killpg(self._pid, signal.SIGTERM)
            if self.aborted and ready != [self._printed]:
                self._cancel()

    def _cancel(self) -> None:
        for callback in list(self._on_abort):
            with suppress(Exception):  # It is tried again in a second, and the kill comes anyway.
                callback()

    def _interrupt(self, *_: object) -> None:
        if os.getpid() != self._pid:
            os._exit(128 + signal.SIGTERM)
        if self.aborted and self._is_interruptible:
            self._is_interruptible = False
            raise Aborted

    @contextmanager
    def on_abort(self, callback: Callable[[], object]) -> Iterator[None]:
        self._is_interruptible = False
        self._on_abort.append(callback)
        try:
            if self.aborted:
                raise Aborted
            yield
        finally:
            self._on_abort.remove(callback)

    @contextmanager
    def importing(self) -> Iterator[None]:
        """A slow first import is no reason for more workers, each of which would have to repeat it."""
        self._tell(wire.Importing(is_over=False))
        try:
            yield
        finally:
            self._began = time.monotonic()
            self._tell(wire.Importing(is_over=True))

    def ask(self, topic: str, payload: bytes) -> bytes:
        was_interruptible, self._is_interruptible = self._is_interruptible, False
        self._tell(wire.Ask(topic, payload))
        answer = wire.receive(self._jobs)
        self._is_interruptible = was_interruptible
        if not isinstance(answer, wire.Answer):
            raise TaskError("the engine has gone")
        if answer.refusal is not None:
            raise TaskError(answer.refusal)
        return answer.payload
