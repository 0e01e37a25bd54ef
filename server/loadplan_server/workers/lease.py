"""The moment after which a pool's tasks must be dead, even if its owner is frozen with its sockets open."""

import os
import struct
import time
from pathlib import Path


class Lease:
    """A file of one double, on the clock of `time.monotonic`, which its owner overwrites to renew it."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDONLY)

    def left_s(self) -> float:
        [until] = struct.unpack("d", os.pread(self._file, 8, 0))
        return float(until - time.monotonic())


class Fence:
    """The owner's side of that file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self.move(0)

    def move(self, until: float) -> None:
        """`until` is on the monotonic clock, which all of a machine's processes share."""
        self.until = until
        os.pwrite(self._descriptor, struct.pack("d", until), 0)

    def close(self) -> None:
        os.close(self._descriptor)
