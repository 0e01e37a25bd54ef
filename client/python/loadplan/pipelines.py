"""The operations on applied pipelines."""

from collections.abc import Mapping
from datetime import UTC, date
from itertools import zip_longest
from typing import Any

from loadplan.results import AppliedPipeline, Backfilled, Pipeline, PipelineDetails
from loadplan.session import Session, StrPath
from loadplan.source import call_with_source
from loadplan.v1 import pipeline_service_pb2 as api
from loadplan.values import encode_each


class Pipelines:
    _session: Session

    async def apply(self, file: StrPath) -> list[AppliedPipeline]:
        """Make each document of the file its pipeline's current version."""
        request = api.ApplyPipelinesRequest()
        reply = await call_with_source(self._session, request, api.ApplyPipelinesResponse, file)
        changed = set(reply.changed)
        return [AppliedPipeline(pipeline, pipeline.name in changed) for pipeline in reply.pipelines]

    async def validate(self, file: StrPath) -> list[str]:
        """Check the file as `apply` does, store nothing, and return its pipelines' names."""
        request = api.ValidatePipelinesRequest()
        return list(
            (await call_with_source(self._session, request, api.ValidatePipelinesResponse, file)).names
        )

    async def pipelines(self) -> list[Pipeline]:
        """The applied pipelines, by name."""
        pages = self._session.pages(api.ListPipelinesRequest(), api.ListPipelinesResponse)
        return [Pipeline(pipeline) async for page in pages for pipeline in page.pipelines]

    async def pipeline(self, name: str, *, version: int | str = "") -> PipelineDetails:
        """One version of a pipeline, by number or label; by default the current one."""
        request = api.GetPipelineRequest(name=name, version=str(version))
        return PipelineDetails([page async for page in self._session.pages(request, api.GetPipelineResponse)])

    async def pause_pipeline(self, name: str, *, reason: str = "") -> Pipeline:
        """Stop its schedule from firing, and keep its new runs queued."""
        request = api.PausePipelineRequest(name=name, note=reason)
        return Pipeline((await self._session.call(request, api.PausePipelineResponse)).pipeline)

    async def resume_pipeline(self, name: str, *, reason: str = "") -> Pipeline:
        """Make a paused pipeline active."""
        request = api.ResumePipelineRequest(name=name, note=reason)
        return Pipeline((await self._session.call(request, api.ResumePipelineResponse)).pipeline)

    async def retire_pipeline(self, name: str, *, reason: str = "") -> Pipeline:
        """Refuse new runs of it, until it is applied again."""
        request = api.RetirePipelineRequest(name=name, note=reason)
        return Pipeline((await self._session.call(request, api.RetirePipelineResponse)).pipeline)

    async def backfill(
        self,
        name: str,
        start: date | str,
        end: date | str,
        *,
        vars: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> list[Backfilled]:
        """Start a run for each instant of the schedule in a range. Naive times are in the schedule's zone."""
        request = api.BackfillPipelineRequest(
            name=name, start=_iso(start), end=_iso(end), vars=encode_each(vars), dry_run=dry_run
        )
        reply = await self._session.call(request, api.BackfillPipelineResponse)
        pairs = zip_longest((instant.ToDatetime(UTC) for instant in reply.instants), reply.runs)
        return [Backfilled(instant, run or "") for instant, run in pairs]

    async def state_machines(self) -> list[api.StateMachine]:
        """The transition tables that the engine runs on."""
        reply = await self._session.call(
            api.DescribeStateMachinesRequest(), api.DescribeStateMachinesResponse
        )
        return list(reply.machines)


def _iso(moment: date | str) -> str:
    return moment if isinstance(moment, str) else moment.isoformat()
