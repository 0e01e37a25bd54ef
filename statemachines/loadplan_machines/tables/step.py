"""The life of a step."""

from loadplan_machines.tables.lifecycle import Lifecycle, rows

_AT_REST = "pending succeeded failed ignored skipped stopped"

STEP = Lifecycle(
    "step",
    [
        *("pending", "running", "waiting", "succeeded", "failed", "ignored", "skipped", "stopped"),
        *("undoing", "undone", "undo_failed"),
    ],
    [
        # The flow
        *rows("start", "pending", "running"),
        *rows("offer", "pending waiting"),  # to a queue; the state holds until a remote worker claims it
        *rows("wait", "running", "waiting"),
        *rows("wake", "waiting", "running"),
        *rows("abort", "running waiting"),  # the state holds until the work is really gone
        *rows("succeed", "running waiting", "succeeded"),
        *rows("fail", "running waiting", "failed"),
        *rows("ignore", "running waiting", "ignored"),
        *rows("stop", "running waiting", "stopped"),
        *rows("omit", "pending", "skipped"),
        # An operator's mark
        *rows("skip", "pending waiting failed stopped ignored skipped", "skipped"),
        *rows("unskip", "skipped", "pending failed stopped skipped"),
        # A restart
        *rows("resume", "failed stopped succeeded ignored", "pending"),
        *rows("reset", "succeeded failed ignored skipped stopped", "pending"),
        # A rollback
        *rows("undo", f"{_AT_REST} undo_failed", "undoing"),
        *rows("finish_undo", "undoing", "undone"),
        *rows("fail_undo", "undoing", "undo_failed"),
        *rows("restore", "undoing", _AT_REST),  # not all of its records are undone
    ],
)

BUSY = frozenset({"running", "waiting"})
DONE = frozenset({"succeeded", "ignored", "skipped"})
UNFINISHED = frozenset({"failed", "stopped"})
