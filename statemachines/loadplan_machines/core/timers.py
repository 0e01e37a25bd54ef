"""At most one pending wake-up for each subject."""

import heapq
from collections.abc import Hashable
from itertools import count


class Timers[Subject: Hashable]:
    def __init__(self) -> None:
        # The heap holds tickets and not subjects, so that a cancelled timer keeps no run in memory.
        self._heap: list[tuple[float, int]] = []
        self._subjects: dict[int, Subject] = {}
        self._tickets: dict[Subject, int] = {}
        self._next_ticket = count()

    def set(self, subject: Subject, at: float) -> None:
        self.cancel(subject)
        ticket = self._tickets[subject] = next(self._next_ticket)
        self._subjects[ticket] = subject
        heapq.heappush(self._heap, (at, ticket))

    def cancel(self, subject: Subject) -> None:
        ticket = self._tickets.pop(subject, None)
        if ticket is None:
            return
        del self._subjects[ticket]
        if len(self._heap) > 2 * len(self._subjects) + 64:
            self._heap = [timer for timer in self._heap if timer[1] in self._subjects]
            heapq.heapify(self._heap)

    @property
    def next_at(self) -> float | None:
        while self._heap and self._heap[0][1] not in self._subjects:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def take_due(self, now: float) -> list[Subject]:
        due = []
        while (at := self.next_at) is not None and at <= now:
            due.append(self._subjects[self._heap[0][1]])
            self.cancel(due[-1])
        return due
