"""RunService: the calls that read runs, on top of those that change them."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator

from loadplan.v1 import run_service_pb2 as pb
from loadplan_machines.core import listing
from loadplan_machines.core.tree import Run
from loadplan_machines.errors import Invalid, NotFound, suggestion
from loadplan_machines.language.values import to_json
from loadplan_machines.tables.lifecycle import Lifecycle
from loadplan_machines.tables.run import RUN
from loadplan_machines.tables.step import STEP
from loadplan_server.api.caller import Caller
from loadplan_server.api.events import Feed
from loadplan_server.api.logs import stream_logs
from loadplan_server.api.messages import fill_run, fill_step, fill_summary
from loadplan_server.api.paging import PAGE_CHARS, number_in, numbers_in, page_size
from loadplan_server.api.run_commands import RunCommands
from loadplan_server.engine.engine import Engine
from loadplan_server.engine.report import report_data
from loadplan_server.store.store import RunFilter
lazy from loadplan_server.reports import render_report

# One page looks at no more steps than this, so that a filter on a huge run never holds the engine up.
SCANNED_STEPS = 10_000
REPORT_FORMATS = ("csv", "json", "html", "txt")


def _known_states(machine: Lifecycle, states: Iterable[str]) -> frozenset[str]:
    for state in states:
        if state not in machine.states:
            raise Invalid(f"a {machine.name} has no state '{state}'{suggestion(state, machine.states)}")
    return frozenset(states)


class _StepCursor:
    """The steps that a ListSteps request ranges over, and the token for going on after the last one taken."""

    def __init__(self, run: Run, request: pb.ListStepsRequest) -> None:
        self.total = 0
        self._walk: listing.Walk | None = None
        self._next = number_in(request.page_token) or max(request.offset, 0)
        self.places: Iterator[listing.Place]
        if request.paths:
            self._end = len(request.paths)
            found = (listing.locate(run, request.paths[at]) for at in self._positions())
            self.places = (place for place in found if place and place.path)
        elif request.HasField("parent"):
            parent = listing.locate(run, request.parent)
            if not parent:
                raise NotFound(f"run {run.id} has no step '{request.parent}'")
            inside = listing.Inside(run, parent)
            self.total = self._end = inside.count
            self.places = map(inside.at, self._positions())
        else:
            self._walk = listing.Walk(run, numbers_in(request.page_token) or [0])
            self.places = iter(self._walk)

    def _positions(self) -> Iterator[int]:
        while self._next < self._end:
            self._next += 1
            yield self._next - 1

    @property
    def token(self) -> str:
        token = ".".join(map(str, self._walk.bookmark)) if self._walk else str(self._next)
        return token if next(self.places, None) else ""


class RunService(RunCommands):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._feed = Feed(engine)

    async def GetRun(self, request: pb.GetRunRequest, _caller: Caller) -> pb.GetRunResponse:
        response = pb.GetRunResponse()
        fill_run(response.run, self._engine.run(request.run, request.attempt))
        return response

    async def WaitRun(self, request: pb.WaitRunRequest, _caller: Caller) -> pb.WaitRunResponse:
        run_id = self._engine.summary(request.run).id
        await self._engine.until_at_rest(run_id)
        response = pb.WaitRunResponse()
        fill_run(response.run, self._engine.run(run_id))
        return response

    async def GetVariable(self, request: pb.GetVariableRequest, _caller: Caller) -> pb.GetVariableResponse:
        if request.page_token:
            part, token = self._shelf.next(request.page_token)
        else:
            run = self._engine.run(request.run, request.attempt)
            variables = run.root.written or {}
            if request.name not in variables:
                raise NotFound(
                    f"run {run.id} has no variable '{request.name}'{suggestion(request.name, variables)}"
                )
            text = await asyncio.to_thread(to_json, variables[request.name])
            part, token = self._shelf.first(text.encode())
        return pb.GetVariableResponse(json=part, next_page_token=token)

    async def GetReport(self, request: pb.GetReportRequest, _caller: Caller) -> pb.GetReportResponse:
        if request.page_token:
            part, token = self._shelf.next(request.page_token)
        elif request.format not in REPORT_FORMATS:
            raise Invalid(
                f"a report's format is one of {', '.join(REPORT_FORMATS)}, and not '{request.format}'"
            )
        else:
            data = await report_data(self._engine, self._engine.summary(request.run).id)
            part, token = self._shelf.first(
                await asyncio.to_thread(render_report, data, f".{request.format}")
            )
        return pb.GetReportResponse(data=part, next_page_token=token)

    async def ListRuns(self, request: pb.ListRunsRequest, _caller: Caller) -> pb.ListRunsResponse:
        engine, size, root = self._engine, page_size(request.page_size, 50, 1000), 0
        if request.parent_run:
            parent = engine.summary(request.parent_run)
            request.parent_run, root = parent.id, parent.root_number or parent.number
        states = list(_known_states(RUN, request.states))
        wanted = RunFilter(request.pipeline, states, request.parent_run, request.top_level, root)
        found = engine.store.summaries(wanted, number_in(request.page_token), size + 1)
        response, room = pb.ListRunsResponse(seq=engine.core.journal.seq), PAGE_CHARS
        for run, following in zip(found, [*found[1:], None], strict=False):
            message = response.runs.add()
            fill_summary(message, run, response.seq)
            room -= message.ByteSize()
            if following and (len(response.runs) == size or room < 0):
                response.next_page_token = str(run.number)
                break
        return response

    async def ListSteps(self, request: pb.ListStepsRequest, _caller: Caller) -> pb.ListStepsResponse:
        run, states = self._engine.run(request.run, request.attempt), _known_states(STEP, request.states)
        cursor = _StepCursor(run, request)
        response = pb.ListStepsResponse(seq=run.core.journal.seq, total=cursor.total)
        left, room = page_size(request.page_size, 2500, 2500), PAGE_CHARS
        for scanned, place in enumerate(cursor.places, 1):
            node = place.node
            if not states or (node.state if node else "pending") in states:
                fill_step(response.steps.add(), run, place)
                left -= 1
                room -= len(place.path) + len(place.spec.description)
                if node and node.state != "succeeded":
                    room -= response.steps[-1].ByteSize()
            if not left or room < 0 or scanned >= SCANNED_STEPS:
                response.next_page_token = cursor.token
                break
        return response

    def WatchEvents(
        self, request: pb.WatchEventsRequest, _caller: Caller
    ) -> AsyncIterator[pb.WatchEventsResponse]:
        return self._feed.watch(request)

    def StreamLogs(
        self, request: pb.StreamLogsRequest, _caller: Caller
    ) -> AsyncIterator[pb.StreamLogsResponse]:
        return stream_logs(self._engine, request)
