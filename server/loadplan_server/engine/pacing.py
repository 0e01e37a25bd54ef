"""When the next turn happens.

A lone run must never wait for a commit. When much goes on at once, a sync for each input would take most of
the engine's time, so inputs wait a moment for others to share it: the more runs are moving, the longer.
"""

import asyncio
import math
import time
from collections.abc import Callable

from loadplan_machines.core.journal import Batch

GATHER_S_PER_PAIR = 0.0003
LONGEST_GATHER_S = 0.002
ENOUGH_INPUTS = 16
# A run counts as moving for about this long after a commit that touched it.
MOVING_S = 0.02
# The loop rounds a sleep up to a millisecond, so a wait below this is spent going round it instead.
SHORTEST_SLEEP_S = 0.0003
# The loop's clock stands still while a machine sleeps, and the wall clock can be set.
LONGEST_SLEEP_S = 30


class Pacer:
    def __init__(self, turn: Callable[[], None]) -> None:
        self._turn = turn
        self._loop = asyncio.get_running_loop()
        self._is_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = self._gather_until = self._counted_since = 0.0
        self._moving: set[int] = set()
        self._moved_lately: set[int] = set()

    def note_commit(self, batch: Batch) -> None:
        now = time.time()
        if not 0 <= now - self._counted_since < MOVING_S:
            self._counted_since, self._moving, self._moved_lately = now, self._moved_lately, set()
        self._moved_lately.update([entry.run_number for entry in batch.entries])
        self._moving |= self._moved_lately
        for run in batch.runs:
            if run.ended_at:
                self._moving.discard(run.number)
                self._moved_lately.discard(run.number)
        self._gather_until = now + min(math.comb(len(self._moving), 2) * GATHER_S_PER_PAIR, LONGEST_GATHER_S)

    def for_inputs(self, count: int) -> None:
        if count >= ENOUGH_INPUTS:
            self._gather_until = 0
        if self._is_due:
            return
        now = time.time()
        wait_s = min(self._gather_until - now, LONGEST_GATHER_S)
        if wait_s > SHORTEST_SLEEP_S:
            self.by(now + wait_s - SHORTEST_SLEEP_S)
        else:
            self.now()

    def now(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._when_due)

    def by(self, at: float) -> None:
        """No later than this time of the wall clock."""
        if self._timer:
            if self._timer_at <= at:
                return
            self._timer.cancel()
        self._timer_at = at
        self._timer = self._loop.call_later(min(at - time.time(), LONGEST_SLEEP_S), self._on_timer)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _when_due(self) -> None:
        if 0 < self._gather_until - time.time() <= SHORTEST_SLEEP_S:
            self._loop.call_soon(self._when_due)
        else:
            self._is_due = False
            self._turn()

    def _on_timer(self) -> None:
        self._timer = None
        self._turn()
