"""PipelineService."""

from datetime import UTC, date, datetime, time
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from msgspec import json

from loadplan.v1 import pipeline_service_pb2 as pb
from loadplan_machines.core import pipelines
from loadplan_machines.core.core import Core
from loadplan_machines.errors import Invalid, WrongState
from loadplan_machines.language.definition import Schedule
from loadplan_machines.language.values import parse_moment
from loadplan_machines.tables.pipeline import PIPELINE
from loadplan_machines.tables.run import RUN
from loadplan_machines.tables.schema_run import SCHEMA_RUN
from loadplan_machines.tables.step import STEP
from loadplan_server.api.caller import Caller
from loadplan_server.api.messages import check_note, read_values, set_time
from loadplan_server.api.paging import PAGE_CHARS, numbers_in, page_size
from loadplan_server.api.sources import compile_source
from loadplan_server.engine.engine import Engine
lazy from loadplan_machines.language.outline import outline

NEXT_TIMES = 5
MAX_LISTED_VERSIONS = 1000
MAX_BACKFILL_RUNS = 10_000

type Steering = pb.PausePipelineRequest | pb.ResumePipelineRequest | pb.RetirePipelineRequest


def _moment(text: str, schedule: Schedule, time_of_day: time) -> float:
    moment: date | None = parse_moment(text)
    if moment is None:
        raise Invalid(f"'{text}' is not a date or time such as 2027-01-31 or 2027-01-31T02:30")
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time_of_day)
    return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(schedule.timezone)).timestamp()


def _backfill_instants(core: Core, request: pb.BackfillPipelineRequest) -> list[float]:
    schedule = pipelines.schedule_of(core, core.catalog.pipeline(request.name))
    if not schedule:
        raise WrongState(f"pipeline '{request.name}' has no schedule to backfill")
    start, end = (
        _moment(request.start, schedule, time.min),
        _moment(request.end, schedule, time(23, 59, 59, fold=1)),
    )
    if end < start:
        raise Invalid("the range ends before it starts")
    within = takewhile(lambda instant: instant <= end, pipelines.instants(schedule, start - 1))
    instants = [instant for instant in islice(within, MAX_BACKFILL_RUNS + 1) if instant >= start]
    if len(instants) > MAX_BACKFILL_RUNS:
        raise Invalid(
            f"the range has more than the limit of {MAX_BACKFILL_RUNS:,} instants; backfill it in parts"
        )
    return instants


class PipelineService:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def _describe(self, name: str, number: int = 0) -> pb.Pipeline:
        catalog = self._engine.core.catalog
        applied = catalog.pipeline(name)
        definition = catalog.definition(name, number or applied.version)
        message = pb.Pipeline(name=name, state=applied.state, version=number or applied.version)
        message.label, message.description = definition.label, definition.description
        if schedule := definition.schedule:
            message.cron, message.timezone = schedule.cron, schedule.timezone
            if applied.state == "active" and message.version == applied.version:
                for instant in islice(
                    pipelines.instants(schedule, datetime.now(UTC).timestamp()), NEXT_TIMES
                ):
                    set_time(message.next_times.add(), instant)
        return message

    async def ApplyPipelines(
        self, request: pb.ApplyPipelinesRequest, caller: Caller
    ) -> pb.ApplyPipelinesResponse:
        documents = await compile_source(request.source, with_called=False)

        def apply(core: Core) -> str:
            changed = [
                d.pipeline.name for d in documents if pipelines.apply(core, d.pipeline, d.text, caller.name)
            ]
            return json.encode(changed).decode()

        changed = json.decode(await self._engine.submit(apply, request.request_id))
        described = [self._describe(document.pipeline.name) for document in documents]
        return pb.ApplyPipelinesResponse(pipelines=described, changed=changed)

    async def ValidatePipelines(
        self, request: pb.ValidatePipelinesRequest, _caller: Caller
    ) -> pb.ValidatePipelinesResponse:
        documents = await compile_source(request.source, with_called=False)
        return pb.ValidatePipelinesResponse(names=[document.pipeline.name for document in documents])

    async def GetPipeline(self, request: pb.GetPipelineRequest, _caller: Caller) -> pb.GetPipelineResponse:
        catalog, name = self._engine.core.catalog, request.name
        # The token names the version too, so that an apply between two pages cannot mix two.
        number, steps_sent, text_sent, *_ = *numbers_in(request.page_token), 0, 0, 0
        number = catalog.number_for(name, number or request.version)
        definition, text = catalog.definition(name, number), catalog.text(name, number)
        response = pb.GetPipelineResponse(pipeline=self._describe(name, number))
        if not request.page_token:
            applied = [version for version in reversed(catalog.versions(name)) if version.applied]
            for version in applied[:MAX_LISTED_VERSIONS]:
                listed = response.versions.add(
                    version=version.number, label=version.label, actor=version.actor
                )
                set_time(listed.create_time, version.created_at)
            for key, variable in definition.vars.items():
                declared = response.vars.add(name=key, type=variable.type, description=variable.description)
                if variable.default_json is not None:
                    declared.default_json = variable.default_json
        response.text = text[text_sent : text_sent + PAGE_CHARS // 2]
        text_sent += PAGE_CHARS // 2
        room = PAGE_CHARS
        for row in islice(outline(definition), steps_sent, None):
            room -= response.steps.add(**row._asdict()).ByteSize()
            if room < 0:
                break
        if room < 0 or text_sent < len(text):
            response.next_page_token = f"{number}.{steps_sent + len(response.steps)}.{text_sent}"
        return response

    async def ListPipelines(
        self, request: pb.ListPipelinesRequest, _caller: Caller
    ) -> pb.ListPipelinesResponse:
        names = sorted(name for name in self._engine.core.catalog.applied if name > request.page_token)
        response, room = pb.ListPipelinesResponse(), PAGE_CHARS
        for name in names[: page_size(request.page_size, 100, 500)]:
            response.pipelines.append(self._describe(name))
            room -= response.pipelines[-1].ByteSize()
            if room < 0:
                break
        if len(response.pipelines) < len(names):
            response.next_page_token = response.pipelines[-1].name
        return response

    async def _steer(self, request: Steering, trigger: str, caller: Caller) -> pb.Pipeline:
        check_note(request.note)

        def steer(core: Core) -> str:
            pipelines.command(core, request.name, trigger, caller.name, request.note)
            return request.name

        return self._describe(await self._engine.submit(steer, request.request_id))

    async def PausePipeline(
        self, request: pb.PausePipelineRequest, caller: Caller
    ) -> pb.PausePipelineResponse:
        return pb.PausePipelineResponse(pipeline=await self._steer(request, "pause", caller))

    async def ResumePipeline(
        self, request: pb.ResumePipelineRequest, caller: Caller
    ) -> pb.ResumePipelineResponse:
        return pb.ResumePipelineResponse(pipeline=await self._steer(request, "resume", caller))

    async def RetirePipeline(
        self, request: pb.RetirePipelineRequest, caller: Caller
    ) -> pb.RetirePipelineResponse:
        return pb.RetirePipelineResponse(pipeline=await self._steer(request, "retire", caller))

    async def BackfillPipeline(
        self, request: pb.BackfillPipelineRequest, caller: Caller
    ) -> pb.BackfillPipelineResponse:
        instants, variables = _backfill_instants(self._engine.core, request), read_values(request.vars)
        surroundings = self._engine.surroundings(request.environment)

        def backfill(core: Core) -> str:
            pipeline = core.catalog.pipeline(request.name)
            started = [
                pipelines.start_for(core, pipeline, instant, caller.name, variables) for instant in instants
            ]
            for run in started:
                run.surroundings = surroundings
            return " ".join(run.id for run in started)

        response = pb.BackfillPipelineResponse()
        for instant in instants:
            set_time(response.instants.add(), instant)
        if not request.dry_run:
            response.runs.extend((await self._engine.submit(backfill, request.request_id)).split())
        return response

    async def DescribeStateMachines(
        self, _request: pb.DescribeStateMachinesRequest, _caller: Caller
    ) -> pb.DescribeStateMachinesResponse:
        response = pb.DescribeStateMachinesResponse()
        for machine in (STEP, RUN, PIPELINE, SCHEMA_RUN):
            described = response.machines.add(name=machine.name, states=machine.states)
            for trigger, source, dest in machine.table:
                described.transitions.add(trigger=trigger, from_state=source, to_state=dest)
        return response
