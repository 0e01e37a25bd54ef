"""The process that forks workers, and outlives them.

The engine must not fork beside gRPC's threads, and a new interpreter takes fifty times as long as a fork.
This process runs no user code, so it can always act: when the engine's end of its socket closes, or the
lease runs out, it kills every worker's session, whatever the tasks are doing.

The pool sends one byte with a worker's ends of its pipes. It hears "born PID" in the order asked, and
"died PID STATUS" once nothing is left of that worker's session.
"""

import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from loadplan_server.tasks import python, shell  # noqa: F401 - loaded once here, for every worker
from loadplan_server.workers import sessions, wire
from loadplan_server.workers.lease import Lease
from loadplan_server.workers.worker import Worker


class Nursery:
    def __init__(self, pool: socket.socket, home: Path, logs: Path, pids: Path, lease: Lease | None) -> None:
        self._pool = pool
        self._home, self._logs, self._pids, self._lease = home, logs, pids, lease
        self._workers: set[int] = set()
        self._woken, self._wake = socket.socketpair()

    def run(self) -> None:
        self._wake.setblocking(False)
        signal.set_wakeup_fd(self._wake.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # A service manager signals every process at once, and the engine wants time to drain.
        signal.signal(signal.SIGTERM, lambda *_: None)
        gc.freeze()
        try:
            while self._serve_once():
                pass
        except ConnectionError:
            pass
        finally:
            signal.set_wakeup_fd(-1)
            sessions.end(self._workers)
            for pid in self._workers:
                (self._pids / str(pid)).unlink(missing_ok=True)

    def _serve_once(self) -> bool:
        # A lease can also be brought forward, so it is looked at twice a second at least.
        patience_s = min(max(self._lease.left_s(), 0.05), 0.5) if self._lease and self._workers else None
        ready, _, _ = select.select([self._pool, self._woken], [], [], patience_s)
        if self._lease and self._lease.left_s() <= 0:
            sessions.end(self._workers)
        if self._woken in ready:
            self._woken.recv(4096)
            self._bury()
        if self._pool in ready:
            request, descriptors, _, _ = socket.recv_fds(self._pool, 1, len(wire.Ends._fields))
            if not request:
                return False
            self._fork(wire.Ends(*descriptors))
        return True

    def _fork(self, ends: wire.Ends) -> None:
        pid = 0
        with suppress(OSError):  # The pool hears of pid 0, and tries again later.
            pid = os.fork() or self._become_worker(ends)
            self._workers.add(pid)
            (self._pids / str(pid)).touch()
        for descriptor in ends:
            os.close(descriptor)
        self._pool.sendall(b"born %d\n" % pid)

    def _become_worker(self, ends: wire.Ends) -> NoReturn:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self._pool, self._woken, self._wake):
                inherited.close()
            Worker(ends, self._home, self._logs, self._lease).run()
            os._exit(0)
        finally:
            os._exit(1)

    def _bury(self) -> None:
        dead: dict[int, int] = {}
        while len(dead) < len(self._workers):
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            dead[pid] = os.waitstatus_to_exitcode(status)
        if dead:
            sessions.end(dead)
        for pid, status in dead.items():
            self._workers.remove(pid)
            (self._pids / str(pid)).unlink(missing_ok=True)
            self._pool.sendall(b"died %d %d\n" % (pid, status))


def main() -> None:
    descriptor, home, logs, pids, lease = sys.argv[1:]
    pool = socket.socket(fileno=int(descriptor))
    Nursery(pool, Path(home), Path(logs), Path(pids), Lease(Path(lease)) if lease else None).run()


if __name__ == "__main__":
    main()
