"""Letting go of ended runs, which stay in memory only while someone is looking at them."""

import asyncio
import ctypes
import gc
import sys
import time
from itertools import islice

from loadplan_server.engine.writer import Commit, Writer

KEPT_RUNS = 256
SWEEP_S = 5
# For one that had to be read from the store, which takes a second for 100,000 loop items.
REREAD_KEPT_S = 90


class Tidier:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._wanted: dict[str, float] = {}  # until when
        self._timer: asyncio.TimerHandle | None = None
        self._has_garbage = False
        writer.listeners.append(self._after_commit)

    def keep(self, run_id: str) -> None:
        """Call this just before reading a run."""
        core = self._writer.core
        kept_s = SWEEP_S if run_id in core.live or run_id in core.ended else REREAD_KEPT_S
        self._wanted[run_id] = max(self._wanted.pop(run_id, 0), time.monotonic() + kept_s)
        if len(self._wanted) > KEPT_RUNS // 4:
            del self._wanted[next(iter(self._wanted))]
        self._let_go_of_oldest()
        self._sweep_later()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _after_commit(self, commit: Commit) -> None:
        if commit.batch.runs and self._writer.core.ended:
            self._let_go_of_oldest()
            self._sweep_later()

    def _let_go_of_oldest(self) -> None:
        core = self._writer.core
        if len(core.ended) > KEPT_RUNS and core.journal.is_empty:
            for run_id in list(islice(core.ended, len(core.ended) - KEPT_RUNS // 2)):
                if run_id not in self._wanted:
                    del core.ended[run_id]

    def _sweep_later(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(SWEEP_S, self._sweep)

    def _sweep(self) -> None:
        self._timer = None
        if self._writer.trouble:
            return
        core = self._writer.core
        self._wanted = {run_id: until for run_id, until in self._wanted.items() if until > time.monotonic()}
        kept = {run_id: run for run_id, run in core.ended.items() if run_id in self._wanted}
        self._has_garbage |= len(kept) < len(core.ended)
        core.ended = kept
        if kept or core.tries:
            self._sweep_later()
        if core.tries or not self._has_garbage:
            return
        self._has_garbage = False
        core.catalog.forget_definitions()
        gc.collect()  # A run's tree is a cycle.
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)  # glibc keeps freed memory unless it is asked
