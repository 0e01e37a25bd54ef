"""The moment at which a pool's tasks must end, kept in a file so that it holds while its owner is frozen."""

import os
import struct
from pathlib import Path


class Fence:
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
