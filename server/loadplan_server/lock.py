"""The locks that give a home to one engine. The system frees them when their holder dies, however it dies."""

import fcntl
import os
from pathlib import Path
from typing import Self

# Held by whoever has the store open.
ENGINE_LOCK = "engine.lock"
# Held by `serve` from its start, so that it can tell another server from an on-demand engine.
SERVER_LOCK = "server.lock"


class Lock:
    """A file that names its last holder's process. It is never deleted, or two could each lock their own."""

    def __init__(self, path: Path) -> None:
        # Python opens it close-on-exec, so no worker or task keeps it after the engine has gone.
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def take(self, *, wait: bool = False) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        # One write of a fixed length covers what the last holder left.
        os.pwrite(self._descriptor, f"{os.getpid():<10}\n".encode(), 0)
        return True

    @property
    def holder(self) -> str:
        pid = os.pread(self._descriptor, 10, 0).decode(errors="replace").strip()
        return f"process {pid}" if pid else "another process"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)
