"""What the store keeps of a run. The fields' names and defaults are part of the store's format."""

from functools import cached_property
from typing import Any

from msgspec import Struct

from loadplan_machines.errors import Invalid
from loadplan_machines.language.values import least_bytes, pack, unpack

MAX_VALUE_BYTES = 64 * 2**20


class Packed:
    """Users' values beside their stored form, so that each is converted at most once."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    @classmethod
    def of(cls, value: Any) -> Packed:
        # Templates can put one list into a value many times over, which would take minutes to write out.
        if (
            least_bytes(value, {}) > MAX_VALUE_BYTES
            or len((packed := cls(pack(value))).data) > MAX_VALUE_BYTES
        ):
            raise Invalid(f"the value is larger than the limit of {MAX_VALUE_BYTES // 2**20} MiB")
        packed.value = value
        return packed

    @cached_property
    def value(self) -> Any:
        return unpack(self.data)


class Event(Struct, array_like=True, omit_defaults=True, gc=False):
    machine: str
    pipeline: str
    run: str
    parent_run: str
    attempt: int
    step: str
    from_state: str
    to_state: str
    trigger: str
    seq: int = 0  # the journal sets this and the time
    time: float = 0
    reason: str = ""
    error: str = ""
    actor: str = ""
    note: str = ""


class Failure(Struct, frozen=True, array_like=True):
    step: str
    reason: str
    message: str


class Mark(Struct, omit_defaults=True):
    """An operator's skip."""

    actor: str
    note: str = ""
    output: Packed | None = None
    covers: str = "pending"  # the state that `unskip` restores
    covered_reason: str = ""
    unfinished: bool = False  # its serial resumes here, until the flow has passed it
    fate: str = ""  # what a restart would have done without the mark: "resume" or "afresh"


class Restart(Struct, frozen=True, omit_defaults=True):
    """What is asked of a restart. A call keeps one for its child until the flow reaches it."""

    actor: str = ""
    note: str = ""
    skip: tuple[str, ...] = ()
    from_step: str = ""
    latest: bool = False
    whole_step: bool = False  # `restart: failed_step`


class StepRecord(Struct, omit_defaults=True, eq=False, dict=True):
    path: str
    state: str = "pending"
    reason: str = ""
    error: str = ""
    failure: Failure | None = None  # where the first failure in it began
    attempt: int = 0
    started_at: float = 0
    ended_at: float = 0

    # While it is busy
    deadline: float = 0
    waits_for: str = ""  # "approval", "retry", "timer" or "children"
    wake_at: float = 0
    stopping: bool = False  # it starts nothing more
    aborted: str = ""  # why: "timeout", "errors" (past max_errors), "skip", or "above"
    handling: bool = False  # it has failed, and its handler runs
    launched: bool = False  # a task in it was launched; kept only for `undo_partial`

    # What the flow and a restart need to know of it
    resuming: bool = False
    when_failed: bool = False
    jump: str = ""  # the route that it took, or that left it
    mark: Mark | None = None
    owed: bool = False  # it will not run, but the flow has yet to pass it
    writes: Packed | None = None
    written_seq: int = 0
    first_written_seq: int = 0  # earlier, if the flow has since passed it and so written that again

    # A task
    queued: bool = False
    try_id: str = ""
    tries: int = 0
    logs: tuple[tuple[int, str], ...] = ()  # the attempt and id of every try that it has had
    command: str = ""
    ran: bool = False  # in any attempt

    # A group
    closed: bool = False  # a child has raised
    tolerated: int = 0
    chosen: str = ""
    items: Packed | None = None  # outlasts `fixed`, to tell whether a mark's item is still the same
    fixed: bool = False
    question: str = ""

    # A call, and a wait
    child_run: str = ""
    called_seq: int = 0
    keywords: tuple[str, ...] = ()
    child_marks: dict[str, Mark] | None = None
    child_restart: Restart | None = None
    covers: tuple[str, ...] = ()
    settled: bool = False

    # A rollback
    before_undo: str = ""
    undo_seq: int = 0  # on the holder of undo steps: the record that they undo


class RunRecord(Struct, omit_defaults=True, eq=False, dict=True):
    id: str
    pipeline: str
    version: int
    number: int = 0  # the sequence number of its first event, which orders runs
    state: str = "queued"
    attempt: int = 1
    warnings: int = 0
    failure: Failure | None = None
    approvals: tuple[str, ...] = ()
    actor: str = ""
    created_at: float = 0
    asked_at: float = 0
    started_at: float = 0
    ended_at: float = 0
    scheduled_at: float = 0

    # Where it came from
    file: str = ""
    bundle: dict[str, int] = {}  # the versions that came with its file, which its calls find first
    fingerprint: str = ""  # of the request, to tell a repeat from a clash of ids
    parent_run: str = ""
    parent_step: str = ""
    detached: bool = False
    root_number: int = 0  # of the run at the top of its callers; 0 if it is that run
    depth: int = 0

    # While it is live
    on_server: bool = False
    stop: str = ""  # "gently" or "now"
    abandoned: bool = False  # stopped without `finally`, to be restarted
    late: bool = False
    outcome: str = ""  # of its steps, before `finally`
    suspended_from: str = ""
    fault: str = ""  # a bug of ours that it hit

    # A rollback
    rollback_leader: str = ""
    rollback_requested: bool = False
    undo_version: int = 0


class UndoRecord(Struct, omit_defaults=True, dict=True):
    """Work that a rollback must undo.

    Its variables are stored as the difference from the run's previous record. Whole copies would grow with
    the square of a loop's length, as each item sees the loop's list.
    """

    seq: int
    path: str
    attempt: int
    version: int
    changed: Packed | None = None
    dropped: tuple[str, ...] = ()


class Given(Struct, array_like=True):
    """Variables that came with a start or a restart."""

    seq: int
    values: Packed
