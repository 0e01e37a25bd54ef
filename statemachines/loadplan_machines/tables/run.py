"""The life of a run."""

from loadplan_machines.tables.lifecycle import Lifecycle, rows

_LIVE = "queued running paused stopping rolling_back"

RUN = Lifecycle(
    "run",
    [
        *("queued", "running", "paused", "suspended", "stopping", "succeeded", "failed", "stopped"),
        *("rolling_back", "rolled_back", "rollback_failed", "discarded"),
    ],
    [
        *rows("admit", "queued", "running"),
        *rows("pause", "running paused", "paused"),
        *rows("resume", "paused", "running"),
        *rows("stop", "running paused stopping", "stopping"),
        *rows("stop", "queued rolling_back"),
        *rows("late", "queued running paused rolling_back"),
        *rows("notice", "running"),  # something that the operator should know
        *rows("succeed", "running paused stopping", "succeeded"),
        *rows("fail", "running paused stopping", "failed"),
        *rows("halt", "queued stopping", "stopped"),
        *rows("discard", "queued", "discarded"),
        *rows("restart", "failed stopped succeeded", "queued"),
        *rows("roll_back", "failed stopped succeeded rollback_failed running", "rolling_back"),
        *rows("finish_rollback", "rolling_back", "rolled_back"),
        *rows("fail_rollback", "rolling_back", "rollback_failed"),
        *rows("suspend", _LIVE, "suspended"),
        *rows("continue", "suspended", _LIVE),
    ],
)

# The runs that count towards `max_active_runs`, and whose steps move.
ACTIVE = frozenset({"running", "paused", "stopping", "rolling_back"})
LIVE = ACTIVE | {"queued", "suspended"}

_COMMANDS = {
    "queued": ("skip", "stop"),
    "running": ("skip", "stop", "pause"),
    "paused": ("skip", "stop", "resume"),
    "suspended": ("restart", "skip", "stop", "resume"),
    "stopping": ("skip", "stop"),
    "succeeded": ("restart", "skip", "rollback"),
    "failed": ("restart", "skip", "rollback"),
    "stopped": ("restart", "skip", "rollback"),
    "rolling_back": ("stop",),
    "rollback_failed": ("rollback",),
}


def allowed_commands(state: str) -> tuple[str, ...]:
    return _COMMANDS.get(state, ())
