"""The pool's end of the nursery: launching it, asking it for workers, and hearing of their fates."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from loadplan_server.workers import sessions, wire

# Takes each worker's pid with its exit status, or None if it was just born; and whether the nursery has gone.
type Listener = Callable[[list[tuple[int, int | None]], bool], None]


class NurseryLink:
    def __init__(self, pids: Path, arguments: list[str], listener: Listener) -> None:
        self._listener = listener
        self._heard = b""
        self._loop = asyncio.get_running_loop()
        self._channel, theirs = socket.socketpair()
        # Without the secrets, which a task could else read from /proc, and with none of the engine's output.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LOADPLAN_")}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", sessions.NURSERY, str(theirs.fileno()), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=environment | {sessions.MARK: str(pids.resolve())},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._loop.add_reader(self._channel, self._hear)

    def ask_for_worker(self, ends: wire.Ends) -> None:
        socket.send_fds(self._channel, [b"w"], ends)

    def close(self) -> subprocess.Popen[bytes]:
        """It then kills what is left of its workers, and exits."""
        self._loop.remove_reader(self._channel)
        self._channel.close()
        return self._process

    def _hear(self) -> None:
        try:
            data = self._channel.recv(65536)
        except OSError:
            data = b""
        *lines, self._heard = (self._heard + data).split(b"\n")
        news = [(int(pid), int(status[0]) if status else None) for _, pid, *status in map(bytes.split, lines)]
        self._listener(news, not data)
