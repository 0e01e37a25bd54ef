"""The operations that start and steer runs.

`reason` goes into the history. With `expected_attempt`, a call is refused in any other attempt.
"""

import os
from collections.abc import Mapping
from typing import Any

from google.protobuf.message import Message

from loadplan.errors import InvalidInput
from loadplan.reading import Names, Reading, listed
from loadplan.results import PlannedRun, PlannedStep, PlannedUndo, Run
from loadplan.session import StrPath
from loadplan.source import call_with_source, is_file_name, looks_like_pipeline
from loadplan.v1 import run_service_pb2 as api
from loadplan.values import encode, encode_each

NO_OUTPUT = sentinel("NO_OUTPUT")


class Steering(Reading):
    async def start(
        self, pipeline: StrPath, *, vars: Mapping[str, Any] | None = None, skip: Names = (), id: str = ""
    ) -> Run:
        """Start a run of an applied pipeline, or of a file: a `Path`, or text with a / or a YAML suffix."""
        return await self._start(pipeline, vars, skip, id, wait=False)

    async def run(
        self, pipeline: StrPath, *, vars: Mapping[str, Any] | None = None, skip: Names = (), id: str = ""
    ) -> Run:
        """Start a run as `start` does, and return it once it has ended, well or badly, or is suspended."""
        return await self._start(pipeline, vars, skip, id, wait=True)

    async def restart(
        self,
        run: str,
        *,
        skip: Names = (),
        from_step: str = "",
        vars: Mapping[str, Any] | None = None,
        latest: bool = False,
        dry_run: bool = False,
        reason: str = "",
        expected_attempt: int = 0,
    ) -> PlannedRun[PlannedStep]:
        """Begin a new attempt. `latest` takes the run's file, if it is here, else the applied version."""
        request = api.RestartRunRequest(
            skip=listed(skip),
            from_step=from_step,
            vars=encode_each(vars),
            latest=latest,
            dry_run=dry_run,
            note=reason,
            expected_attempt=expected_attempt,
        )
        request.run, file = await self._with_file(run)
        reply = None
        if file:
            # Without `latest` the file serves only for a notice, so a broken one must not be in the way.
            try:
                reply = await call_with_source(self._session, request, api.RestartRunResponse, file)
            except InvalidInput:
                if latest:
                    raise
        if reply is None:
            request.ClearField("source")
            reply = await self._session.call(request, api.RestartRunResponse)
        plan = [*reply.steps, *(step for page in await self._rest_of_plan(reply) for step in page.steps)]
        return PlannedRun(await self._whole(reply.run), map(PlannedStep, plan), reply.notices)

    async def rollback(
        self,
        run: str,
        *,
        skip: Names = (),
        latest: bool = False,
        dry_run: bool = False,
        reason: str = "",
        expected_attempt: int = 0,
    ) -> PlannedRun[PlannedUndo]:
        """Begin to undo the run's work, newest first, or go on with a rollback that halted."""
        request = api.RollbackRunRequest(
            skip=listed(skip), latest=latest, dry_run=dry_run, note=reason, expected_attempt=expected_attempt
        )
        request.run, file = await self._with_file(run) if latest else (run, "")
        if file:
            reply = await call_with_source(self._session, request, api.RollbackRunResponse, file)
        else:
            reply = await self._session.call(request, api.RollbackRunResponse)
        plan = [*reply.steps, *(undo for page in await self._rest_of_plan(reply) for undo in page.undos)]
        return PlannedRun(await self._whole(reply.run), map(PlannedUndo, plan))

    async def skip(
        self, run: str, steps: Names, *, output: Any = NO_OUTPUT, reason: str = "", expected_attempt: int = 0
    ) -> Run:
        """Mark steps as skipped, and perhaps supply their output. This never restarts the run."""
        request = api.SkipStepsRequest(
            run=run,
            steps=listed(steps),
            output=None if output is NO_OUTPUT else encode(output),
            note=reason,
            expected_attempt=expected_attempt,
        )
        return await self._steer(request, api.SkipStepsResponse)

    async def unskip(self, run: str, steps: Names, *, reason: str = "", expected_attempt: int = 0) -> Run:
        """Take an operator's marks off steps."""
        request = api.UnskipStepsRequest(
            run=run, steps=listed(steps), note=reason, expected_attempt=expected_attempt
        )
        return await self._steer(request, api.UnskipStepsResponse)

    async def stop(self, run: str, *, now: bool = False, reason: str = "", expected_attempt: int = 0) -> Run:
        """Ask the run to stop after its running tasks or, with `now`, to abort them. Returns at once."""
        request = api.StopRunRequest(run=run, now=now, note=reason, expected_attempt=expected_attempt)
        return await self._steer(request, api.StopRunResponse)

    async def pause(self, run: str, *, reason: str = "", expected_attempt: int = 0) -> Run:
        """Start no further task in the run or its children."""
        request = api.PauseRunRequest(run=run, note=reason, expected_attempt=expected_attempt)
        return await self._steer(request, api.PauseRunResponse)

    async def resume(self, run: str, *, reason: str = "", expected_attempt: int = 0) -> Run:
        """Continue a paused or suspended run."""
        request = api.ResumeRunRequest(run=run, note=reason, expected_attempt=expected_attempt)
        return await self._steer(request, api.ResumeRunResponse)

    async def approve(self, run: str, step: str, *, reason: str = "", expected_attempt: int = 0) -> Run:
        """Let a waiting approval succeed."""
        return await self._resolve(run, step, reason, expected_attempt, approve=True)

    async def reject(self, run: str, step: str, *, reason: str = "", expected_attempt: int = 0) -> Run:
        """Make a waiting approval fail."""
        return await self._resolve(run, step, reason, expected_attempt, approve=False)

    async def _start(
        self, pipeline: StrPath, vars: Mapping[str, Any] | None, skip: Names, id: str, *, wait: bool
    ) -> Run:
        request = api.StartRunRequest(vars=encode_each(vars), skip=listed(skip), id=id, wait=wait)
        if is_file_name(pipeline):
            reply = await call_with_source(self._session, request, api.StartRunResponse, pipeline)
        else:
            request.pipeline = str(pipeline)
            reply = await self._session.call(request, api.StartRunResponse)
        return Run(await self._whole(reply.run))

    async def _resolve(
        self, run: str, step: str, reason: str, expected_attempt: int, *, approve: bool
    ) -> Run:
        request = api.ResolveApprovalRequest(
            run=run, step=step, approve=approve, note=reason, expected_attempt=expected_attempt
        )
        return await self._steer(request, api.ResolveApprovalResponse)

    async def _steer(self, request: Any, reply_type: type[Message]) -> Run:
        reply: Any = await self._session.call(request, reply_type)
        return Run(await self._whole(reply.run))

    async def _with_file(self, run: str) -> tuple[str, str]:
        """The run's id, and the file that it was started from if that is on this machine."""
        found = (await self._session.call(api.GetRunRequest(run=run), api.GetRunResponse)).run
        # The path is the engine's word, and a server must not be able to fetch any file of ours with it.
        is_here = os.path.isfile(found.file) and (
            not self._session.is_remote or looks_like_pipeline(found.file)
        )
        return found.id, found.file if is_here else ""

    async def _rest_of_plan(
        self, reply: api.RestartRunResponse | api.RollbackRunResponse
    ) -> list[api.ListPlanResponse]:
        if not reply.next_page_token:
            return []
        request = api.ListPlanRequest(page_token=reply.next_page_token)
        return [page async for page in self._session.pages(request, api.ListPlanResponse)]
