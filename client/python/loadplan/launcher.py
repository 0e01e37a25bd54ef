"""Starts a home's on-demand engine when nothing listens on its socket."""

import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from loadplan.errors import Unreachable
from loadplan.home import make_home, socket_path

LOG_NAME = "engine.log"
SHOWN_LOG_BYTES = 4000

# An engine that finds the home locked exits at once. The holder is starting or leaving: give it time to.
RELAUNCH_PAUSE_S = 0.1


def is_listening(home: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(socket_path(home))
        except FileNotFoundError, NotADirectoryError, ConnectionRefusedError:
            return False
        except BlockingIOError:  # Its backlog is full.
            return True
        except OSError as error:
            raise Unreachable(f"cannot reach the engine in {home}: {error.strerror or error}") from None
    return True


class Launcher:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._process: subprocess.Popen[bytes] | None = None
        self._log_offset = 0
        self._idle_until = 0.0

    def ensure_started(self) -> None:
        """Start an engine unless ours is on its way. Raises if the last one could not start."""
        if self._process is None:
            if time.monotonic() >= self._idle_until:
                self._process = self._launch()
        elif (status := self._process.returncode) is not None:
            self._process = None
            if status:
                raise Unreachable(f"the engine could not start: {self._last_words() or f'status {status}'}")
            self._idle_until = time.monotonic() + RELAUNCH_PAUSE_S

    def forget(self) -> None:
        """An engine has answered, so however ours ends from now on, that is no failure to start."""
        self._process = None

    def _launch(self) -> subprocess.Popen[bytes]:
        try:
            make_home(self._home)
            with open(self._home / LOG_NAME, "ab", opener=_private) as log:
                self._log_offset = log.tell()
                # -P: a file in the working folder must not stand in for one of the engine's modules.
                # No `preexec_fn`: a fork that runs Python beside gRPC's threads can crash.
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "loadplan_server", str(self._home)],
                    cwd=self._home,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise Unreachable(f"cannot start an engine in {self._home}: {error.strerror or error}") from None
        threading.Thread(target=process.wait, name="loadplan-engine-reaper", daemon=True).start()
        return process

    def _last_words(self) -> str:
        if not os.statvfs(self._home).f_bavail:  # Then it could not write them down.
            return f"the disk that holds {self._home} is full"
        with open(self._home / LOG_NAME, "rb") as log:
            log.seek(max(self._log_offset, log.seek(0, os.SEEK_END) - SHOWN_LOG_BYTES))
            *earlier, last = log.read().decode(errors="replace").strip().split("\n")
        return f"{last} (more in {log.name})" if earlier else last


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
