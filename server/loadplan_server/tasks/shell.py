"""`shell`: a script for bash, in a process group of its own."""

import os
import re
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from loadplan_machines.errors import Invalid
from loadplan_machines.language.shell import render_shell
from loadplan_machines.language.values import from_json
from loadplan_server.tasks.task import MAX_OUTPUT_BYTES, Task, TaskError, too_large
from loadplan_server.workers.sessions import signal_name
from loadplan_server.workers.shells import SCRIPT, Bash
from loadplan_server.workers.wire import GRACE_S

STDOUT, STDERR = 1, 2
_ERROR_TAIL_BYTES = 1500
# How often to look whether bash has ended, while something that it left behind holds its output open.
_LOOK_MS = 20


class _Script:
    def __init__(self, task: Task, bash: Bash, script: bytes) -> None:
        self._task = task
        self._unsent = memoryview(script)
        self.stdout = bytearray()
        self.stderr_tail = b""
        self._kill_at = 0.0
        self.was_aborted = False  # before bash itself had ended
        self._pid, self._script = bash.pid, bash.script
        self._streams = {bash.stdout: STDOUT, bash.stderr: STDERR}

    def terminate(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if not self._kill_at:
                self._kill_at = time.monotonic() + GRACE_S
                os.killpg(self._pid, signal.SIGTERM)
            elif time.monotonic() >= self._kill_at:
                os.killpg(self._pid, signal.SIGKILL)

    def _feed(self, poll: select.poll) -> None:
        try:
            self._unsent = self._unsent[os.write(self._script, self._unsent[: select.PIPE_BUF]) :]
        except BrokenPipeError:
            self._unsent = self._unsent[:0]
        if not self._unsent:
            poll.unregister(self._script)
            os.close(self._script)
            self._script = -1

    def _read(self, poll: select.poll, descriptor: int) -> None:
        stream, chunk = self._streams[descriptor], os.read(descriptor, 2**16)
        if not chunk:
            poll.unregister(descriptor)
            os.close(descriptor)
            del self._streams[descriptor]
            if stream == STDERR and self.stderr_tail:
                self.stderr_tail += self._task.host.log(stream, b"")
            return
        shown = self._task.host.log(stream, chunk)
        if stream == STDERR:
            self.stderr_tail = (self.stderr_tail + shown)[-_ERROR_TAIL_BYTES:]
        elif self._task.wants_output and len(self.stdout) <= MAX_OUTPUT_BYTES:
            self.stdout += chunk

    def wait(self, meanwhile: Callable[[], None]) -> int:
        poll, status = select.poll(), None
        poll.register(self._script, select.POLLOUT)
        for descriptor in self._streams:
            poll.register(descriptor, select.POLLIN)
        self._feed(poll)
        try:
            meanwhile()
            while self._streams or self._unsent:
                ready = poll.poll(_LOOK_MS)
                for descriptor, _ in ready:
                    self._feed(poll) if descriptor == self._script else self._read(poll, descriptor)
                if status is None and self._streams and (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
                    status, self.was_aborted = ended[1], self._task.host.aborted
                elif status is not None and self._end_leftovers() and not ready:
                    break  # Only a daemon, which has left the group, can still hold the pipes.
            if status is None:
                status, self.was_aborted = os.waitpid(self._pid, 0)[1], self._task.host.aborted
            while not self._end_leftovers():
                time.sleep(_LOOK_MS / 1000)
        finally:
            self._close()
        return os.waitstatus_to_exitcode(status)

    def _end_leftovers(self) -> bool:
        """Go on ending what bash left in its group, and tell whether it is all gone."""
        try:
            with suppress(ChildProcessError):  # The worker inherits the orphans.
                while os.waitpid(-self._pid, os.WNOHANG)[0]:
                    pass
            os.killpg(self._pid, 0)
        except ProcessLookupError, PermissionError:
            return True
        self.terminate()
        return False

    def _close(self) -> None:
        for descriptor in (*self._streams, self._script):
            if descriptor >= 0:
                os.close(descriptor)


def _as_output(stdout: bytearray, form: str | None) -> Any:
    if len(stdout) > MAX_OUTPUT_BYTES:
        raise too_large()
    try:
        text = stdout.decode().rstrip("\n")
        if form == "lines":
            return re.split(r"\r?\n", text.removesuffix("\r")) if text else []
        return from_json(text) if form == "json" else text
    except (UnicodeDecodeError, Invalid) as error:
        raise TaskError(f"cannot use its standard output: {error}") from None


def run(task: Task) -> Any:
    script, environment = task.args["shell"], os.environb._data  # type: ignore[attr-defined]
    if "{{" in script:
        script = render_shell(script, task.context)
    if added := task.args.get("env"):
        environment = environment | {
            name.encode(): task.render_text(value).encode() for name, value in added.items()
        }
    task.launch(script)
    running: _Script | None = None
    with task.on_abort(lambda: running.terminate() if running else None):
        try:
            bash, prelude = task.host.shells.take(environment)
        except (OSError, ValueError) as error:
            raise TaskError(f"cannot start bash: {error}") from None
        running = _Script(task, bash, prelude + script.encode())
        if task.host.aborted:
            running.terminate()
        status = running.wait(task.host.shells.prepare_next)
    if status or running.was_aborted:
        how = f"killed by {signal_name(-status)}" if status < 0 else f"exit status {status}"
        said = (
            running.stderr_tail.decode(errors="replace")
            .replace(f"/dev/fd/{SCRIPT}: ", "")
            .strip()
            .splitlines()
        )
        raise TaskError(": ".join([how, "\n".join(said[-5:])]) if said else how)
    return _as_output(running.stdout, task.args.get("format")) if task.wants_output else None
