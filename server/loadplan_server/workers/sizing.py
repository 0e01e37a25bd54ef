"""How many workers the pool keeps busy, and how many jobs it hands each, from how long tasks have taken."""

# The width is these few, plus twice the workers that were kept busy in the last measurement. So it doubles
# with each one while slow jobs wait.
FEW_WORKERS = 6
# A few workers do as many tasks of this length as the engine can order. A batch is meant to take as long.
QUICK_S = 0.0005
MAX_BATCH_JOBS = 64
# How much the latest task counts in the usual length of one.
LATEST_SHARE = 1 / 8


class Sizing:
    def __init__(self) -> None:
        self.width = FEW_WORKERS
        self.measured_since = 0.0
        self._worked_s = 0.0
        self._usual_s = QUICK_S

    @property
    def batch_size(self) -> int:
        return int(QUICK_S / max(self._usual_s, QUICK_S / MAX_BATCH_JOBS))

    def note_task(self, took_s: float) -> None:
        self._usual_s += (min(took_s, QUICK_S) - self._usual_s) * LATEST_SHARE
        if took_s > QUICK_S:
            self._worked_s += took_s

    def begin_measuring(self, now: float) -> None:
        self.measured_since, self._worked_s = now, 0.0

    def end_measuring(self, now: float, held_workers: int) -> None:
        """Jobs also wait while the engine is the bottleneck, and then more workers would only slow it."""
        self.width = FEW_WORKERS + round(2 * (held_workers + self._worked_s / (now - self.measured_since)))
