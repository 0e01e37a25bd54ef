"""How every format words a run's or a step's facts."""

from datetime import UTC, datetime
from typing import Any

from loadplan_machines.language.durations import format_duration

type Row = dict[str, Any]


def moment(at: float | None) -> str | None:
    return None if at is None else datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def clock(at: float | None) -> str:
    return "" if at is None else f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"


def duration_s(row: Row) -> float | None:
    if row["started_at"] is None or row["ended_at"] is None:
        return None
    return round(float(max(0, row["ended_at"] - row["started_at"])), 3)


def took(row: Row) -> str:
    seconds = duration_s(row)
    return "" if seconds is None else format_duration(seconds if seconds < 60 else round(seconds))


def state(step: Row) -> str:
    notes = [step["reason"], f"{step['tries']} tries" if step["tries"] > 1 else ""]
    return f"{step['state']} ({', '.join(filter(None, notes))})" if any(notes) else str(step["state"])


def summary(run: Row) -> str:
    parts = [
        f"run {run['id']}",
        f"version {run['version']}",
        f"attempt {run['attempt']}",
        run["started_at"] and f"started {clock(run['started_at'])}",
        took(run) and f"took {took(run)}",
        run["warnings"] and f"{run['warnings']} warning{'s' * (run['warnings'] > 1)}",
        run["parent_run"] and f"called by {run['parent_step']} of run {run['parent_run']}",
    ]
    return ", ".join(filter(None, parts))
