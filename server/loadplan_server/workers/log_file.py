"""One try's log: masked, capped, and made only when there is something to write."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from loadplan_server.workers.mask import Mask, MaskedStream

HEAD_BYTES = 8 * 2**20
TAIL_BYTES = 2 * 2**20


class LogFile:
    """The file only grows, as readers follow it by offset. So past the head, the tail waits for the end."""

    def __init__(self, path: Path, mask: Callable[[], Mask]) -> None:
        self._path = path
        self.mask = mask()
        self._streams: dict[int, MaskedStream] = {}
        self._file: int | None = None
        self._room = HEAD_BYTES
        self._tail = bytearray()
        self._dropped_bytes = 0

    def write(self, stream: int, chunk: bytes) -> bytes:
        """Log a chunk of one stream, and give what could be shown of it. An empty chunk ends the stream."""
        if stream not in self._streams:
            self._streams[stream] = MaskedStream(self.mask)
        shown = self._streams[stream].feed(chunk)
        head = shown[: self._room]
        self._room -= len(head)
        self._append(head)
        self._tail += shown[len(head) :]
        if (excess := len(self._tail) - TAIL_BYTES) > 0:
            del self._tail[:excess]
            self._dropped_bytes += excess
        return shown

    def close(self) -> None:
        for stream in list(self._streams):
            self.write(stream, b"")
        if self._dropped_bytes:
            limit = (HEAD_BYTES + TAIL_BYTES) // 2**20
            self._append(f"\n[{self._dropped_bytes:,} bytes left out: a log keeps {limit} MiB]\n".encode())
        self._append(bytes(self._tail))
        if self._file is not None:
            os.close(self._file)

    def _append(self, data: bytes) -> None:
        if not data:
            return
        with suppress(OSError):  # A full disk costs the log, and not the task.
            if self._file is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.write(self._file, data)
