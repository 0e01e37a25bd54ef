"""The engine's own log: one JSON object a line on stderr.

A thread writes it in batches, so that neither a burst of runs nor a stalled pipe holds up the engine.
"""

import json
import logging
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from loadplan_machines.language.masking import mask_urls

MAX_WAITING_LINES = 10_000
BATCH_INTERVAL_S = 0.1
LAST_WRITE_PATIENCE_S = 2.0
# Whatever else a record holds was given as `extra`.
RECORD_ATTRIBUTES = frozenset(vars(logging.makeLogRecord({}))) | {"message"}


class JsonLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._waiting: deque[tuple[float, str, str, dict[str, Any]]] = deque()
        self._dropped = 0
        self._has_lines = threading.Event()
        self._is_ending = threading.Event()
        self._writer = threading.Thread(target=self._write_batches, name="log", daemon=True)
        self._writer.start()

    def add(self, level: str, message: str, fields: dict[str, Any]) -> None:
        """Log a line at a small part of the cost of a `logging` record."""
        if len(self._waiting) >= MAX_WAITING_LINES:
            self._dropped += 1
            return
        if self._dropped:
            self._waiting.append((time.time(), "warning", "log lines were dropped", {"lines": self._dropped}))
            self._dropped = 0
        self._waiting.append((time.time(), level, message, fields))
        if not self._has_lines.is_set():
            self._has_lines.set()

    def emit(self, record: logging.LogRecord) -> None:
        fields = {name: value for name, value in vars(record).items() if name not in RECORD_ATTRIBUTES}
        if record.exc_info:
            fields["traceback"] = mask_urls("".join(traceback.format_exception(*record.exc_info)))
        self.add(record.levelname.lower(), mask_urls(record.getMessage()), {"logger": record.name, **fields})

    def end(self) -> None:
        self._is_ending.set()
        self._has_lines.set()
        self._writer.join(LAST_WRITE_PATIENCE_S)

    def _write_batches(self) -> None:
        # A file of its own: at exit Python needs the lock of `sys.stderr`, which a stalled write would keep.
        stderr = open(sys.stderr.fileno(), "wb", closefd=False)  # noqa: SIM115
        while self._waiting or not self._is_ending.is_set():
            self._has_lines.clear()
            if not self._waiting and not self._is_ending.is_set():
                self._has_lines.wait()
            lines = [_line(*self._waiting.popleft()) for _ in range(len(self._waiting))]
            # A closed pipe or a full disk is no reason to stop the runs.
            with suppress(OSError):
                stderr.write(b"".join(lines))
                stderr.flush()
            self._is_ending.wait(BATCH_INTERVAL_S)


def _line(at: float, level: str, message: str, fields: dict[str, Any]) -> bytes:
    moment = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
    entry = {"time": moment, "level": level, "message": message, **fields}
    return f"{json.dumps(entry, default=str)}\n".encode()


@contextmanager
def json_log() -> Iterator[JsonLog]:
    """Send all of `logging` to the log: our own records from INFO up, and libraries' from WARNING."""
    handler = JsonLog()
    logging.getLogger().addHandler(handler)
    logging.getLogger("loadplan_server").setLevel(logging.INFO)
    logging.captureWarnings(True)
    try:
        yield handler
    finally:
        logging.getLogger().removeHandler(handler)
        handler.end()
