"""The life of a schema run: computed, reviewed, applied, and perhaps reverted.

A run is in a working status only while a task works on it. When that task is lost, the run leaves by the row
that a failure at that point would take, so an interruption needs no rows of its own.
"""

from loadplan_machines.tables.lifecycle import Lifecycle, rows

_FAILED = "ResponseFailed TransformationFailed ChangeLogFailed ExecutionFailed"
_OUTCOMES = "ExecutionFailed ChangesPartiallyApplied StagingPending Completed"

SCHEMA_RUN = Lifecycle(
    "schema_run",
    [
        "Pending",
        "RequestSent",
        "ResponseReceived",
        "ResponseFailed",
        "TransformationCompleted",
        "TransformationFailed",
        "ChangeLogStarted",
        "ChangeLogCompleted",
        "ChangeLogFailed",
        "Applying",
        "ExecutionFailed",
        "ChangesPartiallyApplied",
        "StagingPending",
        "Completed",
        "Discarded",
        "Reverted",
    ],
    [
        *rows("process", f"Pending {_FAILED} ChangeLogCompleted ChangesPartiallyApplied", "RequestSent"),
        # Install, alias and rollback runs do not read the source, or fail in the statuses that do.
        *rows(
            "process",
            "Pending ChangeLogFailed ExecutionFailed ChangeLogCompleted ChangesPartiallyApplied",
            "ChangeLogStarted",
        ),
        *rows("read", "RequestSent", "ResponseReceived ResponseFailed"),
        *rows("transform", "ResponseReceived", "TransformationCompleted TransformationFailed"),
        *rows("compare", "TransformationCompleted", "ChangeLogStarted"),
        *rows("log", "ChangeLogStarted", "ChangeLogCompleted ChangeLogFailed"),
        *rows("execute", "ChangeLogCompleted ExecutionFailed ChangesPartiallyApplied", "Applying"),
        *rows("apply", "Applying", _OUTCOMES),
        *rows("stage", "StagingPending", "Completed StagingPending"),
        *rows("discard", f"Pending ChangeLogCompleted {_FAILED}", "Discarded"),
        # A partly applied run that is processed again can come to rest in any of the first four.
        *rows(
            "revert",
            "ResponseFailed TransformationFailed ChangeLogFailed ChangeLogCompleted"
            " ChangesPartiallyApplied StagingPending Completed",
            "Reverted",
        ),
    ],
)

WORKING = frozenset(
    {"RequestSent", "ResponseReceived", "TransformationCompleted", "ChangeLogStarted", "Applying"}
)
CLOSED = frozenset({"Completed", "Discarded", "Reverted"})
