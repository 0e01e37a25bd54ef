"""Letting go of ended runs, which stay in memory only while someone is looking at them."""

import asyncio
import ctypes
import gc
import sys
from itertools import islice

from loadplan_server.engine.writer import Commit, Writer

KEPT_RUNS = 256
SWEEP_S = 8


class Tidier:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._wanted: set[str] = set()
        self._timer: asyncio.TimerHandle | None = None
        writer.listeners.append(self._after_commit)

    def keep(self, run_id: str) -> None:
        """Keep a run through the next sweep."""
        self._wanted.add(run_id)
        self._sweep_later()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _after_commit(self, commit: Commit) -> None:
        if commit.batch.runs and (ended := self._writer.core.ended):
            if len(ended) > KEPT_RUNS:
                for run_id in list(islice(ended, len(ended) - KEPT_RUNS // 2)):
                    if run_id not in self._wanted:
                        del ended[run_id]
            self._sweep_later()

    def _sweep_later(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(SWEEP_S, self._sweep)

    def _sweep(self) -> None:
        self._timer = None
        if self._writer.trouble:
            return
        core = self._writer.core
        core.ended = {run_id: run for run_id, run in core.ended.items() if run_id in self._wanted}
        self._wanted.clear()
        if core.ended or core.tries:
            self._sweep_later()
            return
        core.catalog.forget_definitions()
        gc.collect()  # A run's tree is a cycle.
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)  # glibc keeps freed memory unless it is asked
