"""Starting bash, which takes longer than most scripts do.

While a worker runs one script after another, it starts the next bash during the current one. That has run
nothing yet: it waits for its script, and is used only if it started just as a fresh one would now.
"""

import os
import signal
from contextlib import suppress
from typing import NamedTuple

from loadplan_machines.language.shell import shell_spelling

# The script comes through a pipe, as it may hold secrets, which an argument would show to every user. The
# number is one that no script is likely to redirect.
SCRIPT = 63
TRY_VARIABLES = (b"LOADPLAN_TRY_ID", b"LOADPLAN_RUN_ID", b"LOADPLAN_STEP", b"LOADPLAN_ATTEMPT")
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these, and children would inherit that.


class Bash(NamedTuple):
    pid: int  # also of its process group
    script: int
    stdout: int
    stderr: int


def _spawn(environment: dict[bytes, bytes]) -> Bash:
    (script_out, script), (stdout, stdout_in), (stderr, stderr_in) = os.pipe(), os.pipe(), os.pipe()
    its_ends = {script_out: SCRIPT, stdout_in: 1, stderr_in: 2}
    to_close = [script, stdout, stderr]
    try:
        pid = os.posix_spawnp(
            "bash",
            ["bash", "-e", "-o", "pipefail", f"/dev/fd/{SCRIPT}"],
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, *pair) for pair in its_ends.items()],
            setpgroup=0,
            setsigdef=_DEFAULT_SIGNALS,
        )
        to_close.clear()
    finally:
        for descriptor in (*its_ends, *to_close):
            os.close(descriptor)
    return Bash(pid, script, stdout, stderr)


class Shells:
    def __init__(self) -> None:
        self._spare: Bash | None = None
        self._last: tuple[dict[bytes, bytes], int, int] | None = None
        self._is_repeat = False
        self._own: dict[bytes, bytes] = {}  # the last try's variables, which the spare has inherited
        self._children = None
        # Without this file, which is Linux's, a spare could not be told from what a task left running.
        with suppress(OSError):
            self._children = os.open(f"/proc/self/task/{os.getpid()}/children", os.O_RDONLY)

    def take(self, environment: dict[bytes, bytes]) -> tuple[Bash, bytes]:
        """A bash for this environment and the current folder, and what its script must begin with."""
        lasting, folder = dict(environment), os.stat(".")
        inherited, self._own = self._own, {name: lasting.pop(name) for name in TRY_VARIABLES}
        wanted = lasting, folder.st_dev, folder.st_ino
        self._is_repeat, self._last = wanted == self._last, wanted
        if not self._is_repeat or (self._spare and self._spare.pid not in self._living_children()):
            self.drop_spare()
        bash, self._spare = self._spare, None
        if bash is None:
            return _spawn(environment), b""
        # It is kept short, as bash reads a pipe a byte at a time.
        changes = [
            f"{name.decode()}='{shell_spelling(value.decode())}' "
            for name, value in self._own.items()
            if value != inherited[name]
        ]
        return bash, f"{''.join(changes)}SECONDS=0; ".encode()

    def prepare_next(self) -> None:
        # bash runs $BASH_ENV as it starts, which would be before the step has.
        if self._is_repeat and self._children and self._last and b"BASH_ENV" not in self._last[0]:
            with suppress(OSError):
                self._spare = _spawn(self._last[0] | self._own)

    def drop_spare(self) -> None:
        if spare := self._spare:
            self._spare = None
            for descriptor in spare[1:]:
                os.close(descriptor)  # With no script to read, it exits.
            with suppress(ChildProcessError):
                os.waitpid(spare.pid, 0)

    def _living_children(self) -> list[int]:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return []
        if not (self._spare and self._children):
            return [0]  # There are some, and which does not matter.
        return [int(pid) for pid in os.pread(self._children, 4096, 0).split()]

    def has_other_children(self) -> bool:
        """Whether the worker has a child process besides the spare."""
        return any(not self._spare or pid != self._spare.pid for pid in self._living_children())
