"""Applying, pausing and retiring pipelines, and firing their schedules."""

from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import takewhile
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from cronsim import CronSim

from loadplan_machines.core import runs
from loadplan_machines.core.catalog import PipelineRecord
from loadplan_machines.core.records import Event
from loadplan_machines.core.tree import Run
from loadplan_machines.errors import Refusal, WrongState
from loadplan_machines.language.definition import Pipeline, Schedule
from loadplan_machines.language.values import from_json
from loadplan_machines.tables.pipeline import PIPELINE

if TYPE_CHECKING:
    from loadplan_machines.core.core import Core

# An instant that is found no later than this counts as on time, and not as missed.
ON_TIME_S = 60
MAX_CATCH_UP_RUNS = 1000


def _emit(core: Core, pipeline: PipelineRecord, before: str, trigger: str, actor: str, note: str) -> None:
    event = Event(
        "pipeline", pipeline.name, "", "", 0, "", before, pipeline.state, trigger, actor=actor, note=note
    )
    core.journal.emit(event)
    core.catalog.save(pipeline)


def move(core: Core, pipeline: PipelineRecord, trigger: str, actor: str = "", note: str = "") -> None:
    before = pipeline.state
    if not PIPELINE.allows(trigger, before):
        raise WrongState(
            f"cannot {trigger} pipeline '{pipeline.name}', which is {before}; apply it again first"
        )
    PIPELINE.fire(pipeline, trigger)
    _emit(core, pipeline, before, trigger, actor, note)


def command(core: Core, name: str, trigger: str, actor: str, note: str) -> None:
    """Pause, resume or retire."""
    pipeline = core.catalog.pipeline(name)
    if pipeline.state == "paused":
        advance(core, pipeline)  # What fell due in the pause is missed, also if no server was up to see it.
    move(core, pipeline, trigger, actor, note)
    for run in core.queued[name]:
        core.poke(run)


def schedule_of(core: Core, pipeline: PipelineRecord) -> Schedule | None:
    return core.catalog.definition(pipeline.name, pipeline.version).schedule


def apply(core: Core, definition: Pipeline, text: str, actor: str) -> bool:
    """Make this the pipeline's current version, and tell whether that changes anything."""
    number = core.catalog.add(definition, text, actor, applied=True)
    pipeline = core.catalog.applied.get(definition.name)
    if pipeline is None:
        pipeline = PipelineRecord(definition.name, number, fired_through=core.journal.now)
        _emit(core, pipeline, "", "create", actor, f"version {number}")
    elif pipeline.version != number or pipeline.state == "retired":
        if pipeline.state == "retired" or schedule_of(core, pipeline) != definition.schedule:
            pipeline.fired_through = max(pipeline.fired_through, core.journal.now)
        pipeline.version = number
        move(core, pipeline, "apply", actor, f"version {number}")
    else:
        return False
    if core.settings.on_server:
        core.poke(pipeline)
    return True


def instants(schedule: Schedule, after: float) -> Iterator[float]:
    # Within a repeated hour cronsim starts from the first pass, so it may give instants that are not later.
    moments = CronSim(schedule.cron, datetime.fromtimestamp(after, ZoneInfo(schedule.timezone)))
    return (instant for instant in map(datetime.timestamp, moments) if instant > after)


def start_for(
    core: Core, pipeline: PipelineRecord, instant: float, actor: str, more: Mapping[str, Any]
) -> Run:
    schedule = schedule_of(core, pipeline)
    assert schedule
    variables = {name: from_json(text) for name, text in schedule.vars_json.items()} | dict(more)
    run = Run(core.new_id(), pipeline.name, pipeline.version, actor=actor, scheduled_at=instant)
    return runs.create(core, run, variables)


def _miss(core: Core, pipeline: PipelineRecord, schedule: Schedule, instant: float, why: str) -> None:
    when = datetime.fromtimestamp(instant, ZoneInfo(schedule.timezone)).isoformat()
    move(core, pipeline, "miss", "schedule", f"{when}: {why}")


def advance(core: Core, pipeline: PipelineRecord) -> None:
    """Deal with every instant that is due. Its run and the schedule's new position share a commit."""
    schedule, now = schedule_of(core, pipeline), core.journal.now
    if not schedule or pipeline.state == "retired" or core.draining:
        return
    due: deque[float] = deque()
    for instant in takewhile(lambda at: at <= now, instants(schedule, pipeline.fired_through)):
        due.append(instant)
        if len(due) > MAX_CATCH_UP_RUNS:
            oldest = due.popleft()
            if oldest == next(instants(schedule, pipeline.fired_through)):
                _miss(core, pipeline, schedule, oldest, f"and all since, but the last {MAX_CATCH_UP_RUNS:,}")
    for instant in due:
        pipeline.fired_through = instant
        core.catalog.save(pipeline)
        is_caught_up = schedule.catch_up == "all" or (schedule.catch_up == "latest" and instant == due[-1])
        if pipeline.state == "paused":
            _miss(core, pipeline, schedule, instant, "the pipeline was paused")
        elif now - instant > ON_TIME_S and not is_caught_up:
            _miss(core, pipeline, schedule, instant, "no server was running")
        else:
            try:
                start_for(core, pipeline, instant, "schedule", {})
            except Refusal as refusal:
                _miss(core, pipeline, schedule, instant, str(refusal))
    upcoming = next(instants(schedule, max(now, pipeline.fired_through)), None)
    if upcoming and core.settings.on_server:
        core.timers.set(pipeline, upcoming)
