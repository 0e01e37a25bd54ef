"""Ending all that a worker started.

Each worker leads a session, and its tasks' processes stay in it whichever process groups they make. While a
worker lives there is a file named after its pid, for a later pool to find if this one is killed.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

# In the environment of a pool's workers and of their tasks' processes: the folder of its files.
MARK = "LOADPLAN_WORKERS"
NURSERY = "loadplan_server.workers.nursery"
_POLL_S = 0.005


def _ps(*arguments: str) -> str:
    return subprocess.run(["ps", *arguments], capture_output=True, text=True, errors="replace").stdout


def _living() -> list[tuple[int, int]]:
    """Each process that is not a zombie, with its session."""
    found = []
    if sys.platform == "linux":
        for name in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError), open(f"/proc/{name}/stat", "rb", buffering=0) as stat:
                state, _, _, session, *_ = stat.read(512).rpartition(b")")[2].split() or [b"X"] * 4
                if state not in b"ZX":
                    found.append((int(name), int(session)))
    else:
        for pid, state in map(str.split, _ps("-axo", "pid=,stat=").splitlines()):
            with suppress(OSError):
                if state[0] != "Z":
                    found.append((int(pid), os.getsid(int(pid))))
    return found


def members(sessions: Collection[int]) -> list[int]:
    return [pid for pid, session in _living() if session in sessions]


def _send(pids: list[int], number: int) -> list[int]:
    """Gives those that took the signal: one that runs as another user, through sudo, is out of reach."""
    reached = []
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            reached.append(pid)
    return reached


def end(sessions: Collection[int], grace_s: float = 0, *, but: int = 0) -> None:
    """Return when nothing is left of these sessions: SIGTERM, and SIGKILL after the grace."""

    def left() -> list[int]:
        return [pid for pid in members(sessions) if pid != but]

    deadline = time.monotonic() + grace_s
    if grace_s and _send(left(), signal.SIGTERM):
        while time.monotonic() < deadline and _send(left(), 0):
            time.sleep(_POLL_S * 4)
    while _send(left(), signal.SIGKILL):
        time.sleep(_POLL_S)


def signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def _is_ours(pid: int, folder: Path) -> bool:
    mark = f"{MARK}={folder.resolve()}"
    if sys.platform != "linux":
        return f"{mark} " in _ps("-Eww", "-o", "command=", "-p", str(pid)).replace("\n", " ")
    with suppress(OSError):
        return os.fsencode(mark) in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return False


def end_leftovers(folder: Path) -> None:
    """End the sessions of a killed pool. A pid may have been reused, so each must show that it is ours."""
    files = [file for file in folder.iterdir() if file.name.isdecimal()]
    if not files:
        return
    recorded = {int(file.name) for file in files} - {os.getsid(0)}
    end({session for pid, session in _living() if session in recorded and _is_ours(pid, folder)})
    for file in files:
        file.unlink(missing_ok=True)
