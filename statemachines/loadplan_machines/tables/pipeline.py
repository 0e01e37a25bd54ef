"""The life of an applied pipeline."""

from loadplan_machines.tables.lifecycle import Lifecycle, rows

PIPELINE = Lifecycle(
    "pipeline",
    ["active", "paused", "retired"],
    [
        *rows("apply", "active retired", "active"),
        *rows("apply", "paused"),
        *rows("pause", "active paused", "paused"),
        *rows("resume", "paused active", "active"),
        *rows("retire", "active paused retired", "retired"),
        *rows("miss", "active paused"),  # an instant of its schedule started no run
    ],
)
