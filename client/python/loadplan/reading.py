"""The operations that read and follow runs. `run` is an id, a unique prefix of one, or "last"."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from loadplan.results import Event, LogPart, Run, Step
from loadplan.session import Session
from loadplan.v1 import run_pb2
from loadplan.v1 import run_service_pb2 as api

type Names = str | Iterable[str]


def listed(names: Names) -> Iterable[str]:
    """One name stands for a list of one, not for its letters."""
    return (names,) if isinstance(names, str) else names


class Reading:
    _session: Session

    async def get(self, run: str, *, attempt: int = 0) -> Run:
        """The run as it stands, or an earlier attempt as it ended."""
        reply = await self._session.call(api.GetRunRequest(run=run, attempt=attempt), api.GetRunResponse)
        return Run(await self._whole(reply.run, attempt))

    async def wait(self, run: str, *, timeout_s: float | None = None) -> Run:
        """The run, once it has ended or is suspended."""
        request = api.WaitRunRequest(run=await self._pinned(run))
        return Run(await self._whole((await self._session.call(request, api.WaitRunResponse, timeout_s)).run))

    async def runs(
        self,
        *,
        pipeline: str = "",
        states: Names = (),
        parent_run: str = "",
        top_level: bool = False,
        limit: int | None = None,
    ) -> list[Run]:
        """Runs, newest first, without their variables."""
        request = api.ListRunsRequest(
            pipeline=pipeline,
            states=listed(states),
            parent_run=parent_run,
            top_level=top_level,
            page_size=limit or 0,
        )
        runs: list[Run] = []
        async for page in self._session.pages(request, api.ListRunsResponse):
            runs += map(Run, page.runs)
            if limit is not None and len(runs) >= limit:
                break
        return runs[:limit]

    async def steps(
        self, run: str, *, attempt: int = 0, states: Names = (), paths: Names = (), limit: int | None = None
    ) -> list[Step]:
        """The run's steps in tree order, or only those in these states or with these exact paths."""
        request = api.ListStepsRequest(
            run=await self._pinned(run),
            attempt=attempt,
            states=listed(states),
            paths=listed(paths),
            page_size=limit or 0,
        )
        steps: list[Step] = []
        async for page in self._session.pages(request, api.ListStepsResponse):
            steps += map(Step, page.steps)
            if limit is not None and len(steps) >= limit:
                break
        return steps[:limit]

    def watch(self, run: str, *, after: int | None = None, history: str = "") -> AsyncGenerator[Event]:
        """A run's events and its children's, all or those after a `seq`, until it ends or is suspended."""
        return self.events(run, after=after, history=history, follow=True)

    async def events(
        self,
        run: str = "",
        *,
        pipeline: str = "",
        machines: Names = (),
        after: int | None = None,
        history: str = "",
        follow: bool = False,
        replay: bool = True,
    ) -> AsyncGenerator[Event]:
        """The stored events (unless `replay` is false) and, with `follow`, the coming ones: none twice."""
        request = api.WatchEventsRequest(
            run=await self._pinned(run),
            pipeline=pipeline,
            machines=listed(machines),
            after_seq=after,
            history=history,
            stored_only=not follow,
            live_only=not replay and after is None,
        )
        async with aclosing(self._session.stream(request, api.WatchEventsResponse)) as replies:
            async for reply in replies:
                history = reply.history
                request.after_seq, request.history, request.live_only = reply.seq, history, False
                for event in reply.events:
                    yield Event(event, history)

    async def logs(
        self, run: str, step: str = "", *, attempt: int = 0, follow: bool = False, tail_bytes: int = 0
    ) -> AsyncGenerator[LogPart]:
        """The output of the run's tasks, or of those in one step, oldest try first."""
        request = api.StreamLogsRequest(
            run=await self._pinned(run), step=step, attempt=attempt, follow=follow, tail_bytes=tail_bytes
        )
        # After a cut the engine begins again, so we count each try's bytes and pass over those already given.
        given: Counter[str] = Counter()
        received: Counter[str] = Counter()
        async with aclosing(self._session.stream(request, api.StreamLogsResponse, received.clear)) as parts:
            async for part in parts:
                repeated = given[part.try_id] - received[part.try_id]
                received[part.try_id] += len(part.data)
                if repeated < len(part.data):
                    part.data = part.data[repeated:]
                    given[part.try_id] = received[part.try_id]
                    yield LogPart(part)

    async def report(self, run: str, format: str = "txt") -> bytes:
        """The execution report of a run and its children, as "txt", "csv", "json" or "html"."""
        request = api.GetReportRequest(run=await self._pinned(run), format=format)
        return b"".join([page.data async for page in self._session.pages(request, api.GetReportResponse)])

    async def _pinned(self, run: str) -> str:
        """For work that takes several calls, between which "last" could come to mean another run."""
        if run != "last":
            return run
        return (await self._session.call(api.GetRunRequest(run=run), api.GetRunResponse)).run.id

    async def _whole(self, run: run_pb2.Run, attempt: int = 0) -> run_pb2.Run:
        """The run, with the variables that were too large for its message."""
        while run.omitted_vars:
            request = api.GetVariableRequest(run=run.id, attempt=attempt, name=run.omitted_vars.pop())
            parts = [page.json async for page in self._session.pages(request, api.GetVariableResponse)]
            run.vars[request.name] = b"".join(parts).decode()
        return run
