"""What the client returns. The protos describe each field. States are plain text, such as "failed"."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from loadplan.v1 import (
    access_pb2,
    admin_service_pb2,
    event_pb2,
    pipeline_service_pb2,
    run_pb2,
    run_service_pb2,
)
from loadplan.values import decode
from loadplan.views import Field, Names, Time, View


class Failure(NamedTuple):
    step: str
    reason: str
    message: str


class Run(View[run_pb2.Run]):
    id = Field[str]()
    pipeline = Field[str]()
    version = Field[int]()
    state = Field[str]()
    attempt = Field[int]()
    warnings = Field[int]()
    parent_run = Field[str]()
    parent_step = Field[str]()
    create_time = Time()
    start_time = Time()
    end_time = Time()
    schedule_time = Time()
    actor = Field[str]()
    file = Field[str]()
    ended = Field[bool]()
    late = Field[bool]()
    approvals = Names()
    allowed = Names()
    rollback_requested = Field[bool]()
    seq = Field[int]()

    @property
    def vars(self) -> dict[str, Any]:
        """Numbers with a fraction are `Decimal`s, and dates are ISO text. Empty in a list of runs."""
        return {name: decode(text) for name, text in sorted(self.message.vars.items())}

    @property
    def failure(self) -> Failure | None:
        failure = self.message.failure
        return (
            Failure(failure.step, failure.reason, failure.message)
            if self.message.HasField("failure")
            else None
        )


class Step(View[run_pb2.Step]):
    path = Field[str]()
    kind = Field[str]()
    state = Field[str]()
    reason = Field[str]()
    error = Field[str]()
    child_run = Field[str]()
    start_time = Time()
    end_time = Time()
    attempt = Field[int]()
    tries = Field[int]()
    waiting_for = Field[str]()
    command = Field[str]()
    child_count = Field[int]()
    depth = Field[int]()
    description = Field[str]()
    skipped_by = Field[str]()
    skip_note = Field[str]()
    allowed = Names()
    approvers = Names()


class PlannedStep(View[run_pb2.PlannedStep]):
    path = Field[str]()
    action = Field[str]()
    reason = Field[str]()
    repeats = Field[bool]()


class PlannedUndo(View[run_pb2.PlannedUndo]):
    path = Field[str]()
    action = Field[str]()
    run = Field[str]()
    attempt = Field[int]()


class PlannedRun[Planned](Run):
    """A run as a restart or rollback left it, with what that will do to each step."""

    def __init__(self, message: run_pb2.Run, plan: Iterable[Planned], notices: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.plan = list(plan)
        self.notices = list(notices)


class Event(View[event_pb2.Event]):
    seq = Field[int]()
    time = Time()
    machine = Field[str]()
    pipeline = Field[str]()
    run = Field[str]()
    parent_run = Field[str]()
    attempt = Field[int]()
    step = Field[str]()
    from_state = Field[str]()
    to_state = Field[str]()
    state = Field[str]("to_state")
    trigger = Field[str]()
    reason = Field[str]()
    error = Field[str]()
    actor = Field[str]()
    note = Field[str]()

    def __init__(self, message: event_pb2.Event, history: str) -> None:
        self.message = message
        self.history = history  # Keep it with `seq`, to go on from this event in a later process.


class LogPart(View[run_service_pb2.StreamLogsResponse]):
    step = Field[str]()
    attempt = Field[int]()
    try_id = Field[str]()
    data = Field[bytes]()


class Pipeline(View[pipeline_service_pb2.Pipeline]):
    name = Field[str]()
    state = Field[str]()
    version = Field[int]()
    label = Field[str]()
    description = Field[str]()
    cron = Field[str]()
    timezone = Field[str]()

    @property
    def next_times(self) -> list[datetime]:
        return [time.ToDatetime(UTC) for time in self.message.next_times]


class AppliedPipeline(Pipeline):
    def __init__(self, message: pipeline_service_pb2.Pipeline, changed: bool) -> None:
        super().__init__(message)
        self.changed = changed


class PipelineDetails(Pipeline):
    """A pipeline as it now stands, with the variables, steps and YAML of one of its versions."""

    def __init__(self, pages: list[pipeline_service_pb2.GetPipelineResponse]) -> None:
        super().__init__(pages[0].pipeline)
        self.versions = list(pages[0].versions)
        self.vars = list(pages[0].vars)
        self.steps = [step for page in pages for step in page.steps]
        self.text = "".join(page.text for page in pages)


class Backfilled(NamedTuple):
    instant: datetime
    run: str  # Empty in a dry run.


class RoleName(Field[str]):
    def _read(self, message: Any) -> str:
        return access_pb2.Role.Name(message.role).removeprefix("ROLE_").lower()


class Engine(View[admin_service_pb2.Engine]):
    version = Field[str]()
    on_demand = Field[bool]()
    actor = Field[str]()
    role = RoleName()
    dashboard_url = Field[str]()
    pid = Field[int]()


class Token(View[admin_service_pb2.Token]):
    name = Field[str]()
    role = RoleName()
    create_time = Time()
