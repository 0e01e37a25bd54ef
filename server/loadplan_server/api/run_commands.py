"""The calls of RunService that change a run."""

import re
from collections.abc import AsyncIterator, Callable
from hashlib import blake2b
from typing import TYPE_CHECKING, Protocol

from loadplan.v1 import run_service_pb2 as pb
from loadplan.v1.access_pb2 import ROLE_ADMIN
from loadplan_machines.core import addressing, approvals, marks, restart, rollback, runs, steering
from loadplan_machines.core.core import Core
from loadplan_machines.core.preview import PlannedStep, rehearse
from loadplan_machines.core.records import Restart
from loadplan_machines.core.tree import Run
from loadplan_machines.errors import AlreadyExists, Invalid, InvalidFile, WrongState
from loadplan_machines.language.values import from_json
from loadplan_server.api.caller import Caller
from loadplan_server.api.messages import check_note, fill_run, read_values
from loadplan_server.api.paging import Shelf
from loadplan_server.api.sources import compile_source, file_of, is_known_as, store_bundle
from loadplan_server.api.start_stream import StartStream
from loadplan_server.engine.engine import Engine

if TYPE_CHECKING:
    from loadplan_machines.language.loader import Document

_RUN_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:+@=-]{0,127}")


class AboutRun(Protocol):
    request_id: str
    run: str
    expected_attempt: int
    note: str


def _digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def _change_notices(run: Run, documents: list[Document]) -> list[str]:
    stored = run.core.catalog.definition
    for document in documents:
        number = run.bundle.get(document.pipeline.name)
        if not number or stored(document.pipeline.name, number) != document.pipeline:
            return [f"{run.file} has changed, and this uses the stored version; --latest takes the new one"]
    return []


class RunCommands:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._shelf = Shelf()

    async def StartRun(self, request: pb.StartRunRequest, caller: Caller) -> pb.StartRunResponse:
        response = pb.StartRunResponse()
        fill_run(response.run, await self._start(request, caller))
        return response

    def StartRuns(
        self, requests: AsyncIterator[pb.StartRunsRequest], caller: Caller
    ) -> AsyncIterator[pb.StartRunsResponse]:
        return StartStream(self._start, caller).serve(requests)

    async def _start(self, request: pb.StartRunRequest, caller: Caller) -> Run:
        engine, has_source = self._engine, request.HasField("source")
        if has_source == bool(request.pipeline):
            raise Invalid("give either a pipeline's name or a file")
        if request.id and not _RUN_ID.fullmatch(request.id):
            raise Invalid("a run's id is a letter or digit, then up to 127 more or any of _.:+@=-")
        if request.id == "last":
            raise Invalid("'last' means the newest run, so it cannot be a run's id")
        documents = []
        if has_source:
            caller.require(ROLE_ADMIN)
            engine.warm()
            documents = await compile_source(request.source, with_called=True)
        variables, skip = read_values(request.vars), list(request.skip)
        # The id follows from the request's, so that a repeat finds its run and no second record is needed.
        run_id = request.id or (request.request_id and _digest(request.request_id)[:12])
        what = [document.pipeline for document in documents] or request.pipeline
        fingerprint = _digest(what, sorted(variables.items()), skip)

        def start(core: Core) -> str:
            run = Run(
                run_id or core.new_id(), request.pipeline, 0, actor=caller.name, fingerprint=fingerprint
            )
            if documents:
                run.bundle, run.file = (
                    store_bundle(core, request.source, documents, caller.name),
                    file_of(request.source),
                )
                run.pipeline = documents[0].pipeline.name
            run.version = core.catalog.number_for(run.pipeline, None, run.bundle)
            runs.create(core, run, variables)
            run.surroundings = engine.surroundings(request.environment)
            if skip:
                marks.skip(run, skip, caller.name)
            return run.id

        def start_once(core: Core) -> str:
            if known := core.live.get(run_id) or core.ended.get(run_id) or engine.store.summary(run_id):
                if known.fingerprint != fingerprint:
                    raise AlreadyExists(f"run {run_id} exists already, and was started by another request")
                return run_id
            if documents or skip:
                start(core.rehearsal())
                if documents:
                    steering.require_room(core, documents[0].pipeline)
            return start(core)

        run_id = await engine.submit(start_once, rehearses=bool(documents or skip))
        if request.wait:
            await engine.until_at_rest(run_id)
        return engine.core.run(run_id)

    async def _steer(
        self, request: AboutRun, change: Callable[[Run], object], *, rehearses: bool = False
    ) -> Run:
        """Apply a command to a run once, however often the request comes."""
        check_note(request.note)

        def steer(core: Core) -> str:
            run = core.run(self._engine.summary(request.run).id)
            if request.expected_attempt not in (0, run.attempt):
                raise WrongState(
                    f"run {run.id} is at attempt {run.attempt}, and not {request.expected_attempt}"
                )
            change(run)
            return run.id

        is_preview = getattr(request, "dry_run", False)
        request_id = (
            "" if is_preview or not request.request_id else _digest(type(request), request.request_id)
        )
        return self._engine.run(await self._engine.submit(steer, request_id, rehearses=rehearses))

    async def _newest(
        self, request: pb.RestartRunRequest | pb.RollbackRunRequest, caller: Caller
    ) -> list[Document]:
        if not (request.latest and request.HasField("source")):
            return []
        caller.require(ROLE_ADMIN)
        documents = await compile_source(request.source, with_called=True)
        name = self._engine.summary(request.run).pipeline
        if all(document.pipeline.name != name for document in documents):
            raise Invalid(f"{request.source.path} no longer has the pipeline '{name}'")
        return documents

    async def _file_notices(self, request: pb.RestartRunRequest) -> list[str]:
        if request.latest or not request.HasField("source"):
            return []
        if is_known_as(self._engine.core, request.source, self._engine.summary(request.run).bundle):
            return []
        try:
            documents = await compile_source(request.source, with_called=True)
        except InvalidFile:
            return [f"{request.source.path} has changed and now has mistakes; this uses the stored version"]
        return _change_notices(self._engine.run(request.run), documents)

    async def RestartRun(self, request: pb.RestartRunRequest, caller: Caller) -> pb.RestartRunResponse:
        if not request.dry_run:
            self._engine.warm()
        documents, notices = await self._newest(request, caller), await self._file_notices(request)
        asked = Restart(caller.name, request.note, tuple(request.skip), request.from_step, request.latest)
        overrides = read_values(request.vars)
        plan: list[PlannedStep] = []

        def rehearse_and_restart(run: Run) -> None:
            plan[:] = rehearse(
                run, asked, overrides, lambda core: store_bundle(core, request.source, documents, caller.name)
            )
            if not request.dry_run:
                run.surroundings = self._engine.surroundings(request.environment)
                restart.command(
                    run, asked, overrides, store_bundle(run.core, request.source, documents, caller.name)
                )

        response = pb.RestartRunResponse(notices=notices)
        fill_run(response.run, await self._steer(request, rehearse_and_restart, rehearses=True))
        steps, response.next_page_token = self._shelf.first(plan)
        for path, action, reason, repeats in steps:
            response.steps.add(path=path, action=action, reason=reason, repeats=repeats)
        return response

    async def RollbackRun(self, request: pb.RollbackRunRequest, caller: Caller) -> pb.RollbackRunResponse:
        documents = await self._newest(request, caller)
        plan: list[rollback.PlannedUndo] = []

        def roll_back(run: Run) -> list[rollback.PlannedUndo]:
            bundle = (
                store_bundle(run.core, request.source, documents, caller.name) if request.latest else None
            )
            run.surroundings = self._engine.surroundings(request.environment)
            return rollback.command(run, caller.name, request.note, request.skip, bundle)

        def rehearse_and_roll_back(run: Run) -> None:
            plan[:] = roll_back(run.core.rehearsal().run(run.id))
            if not request.dry_run:
                roll_back(run)

        response = pb.RollbackRunResponse()
        fill_run(response.run, await self._steer(request, rehearse_and_roll_back, rehearses=True))
        steps, response.next_page_token = self._shelf.first(plan)
        for step in steps:
            response.steps.add(**step._asdict())
        return response

    async def ListPlan(self, request: pb.ListPlanRequest, _caller: Caller) -> pb.ListPlanResponse:
        steps, token = self._shelf.next(request.page_token)
        response = pb.ListPlanResponse(next_page_token=token)
        for step in steps:
            (response.steps if isinstance(step, PlannedStep) else response.undos).add(**step._asdict())
        return response

    async def SkipSteps(self, request: pb.SkipStepsRequest, caller: Caller) -> pb.SkipStepsResponse:
        output = (from_json(request.output),) if request.HasField("output") else None

        def skip(run: Run) -> None:
            steering.require(run, "skip")
            marks.skip(run, request.steps, caller.name, request.note, output)

        response = pb.SkipStepsResponse()
        fill_run(response.run, await self._steer(request, skip))
        return response

    async def UnskipSteps(self, request: pb.UnskipStepsRequest, caller: Caller) -> pb.UnskipStepsResponse:
        response = pb.UnskipStepsResponse()
        run = await self._steer(
            request, lambda run: marks.unskip(run, request.steps, caller.name, request.note)
        )
        fill_run(response.run, run)
        return response

    async def StopRun(self, request: pb.StopRunRequest, caller: Caller) -> pb.StopRunResponse:
        def stop(run: Run) -> None:
            steering.require(run, "stop")
            run = steering.leader(run)
            run.surroundings = run.surroundings or self._engine.surroundings(request.environment)
            steering.stop(run, now=request.now, actor=caller.name, note=request.note)

        response = pb.StopRunResponse()
        fill_run(response.run, await self._steer(request, stop))
        return response

    async def PauseRun(self, request: pb.PauseRunRequest, caller: Caller) -> pb.PauseRunResponse:
        def pause(run: Run) -> None:
            if run.state != "paused":
                steering.require(run, "pause")
            steering.pause(run, caller.name, request.note)

        response = pb.PauseRunResponse()
        fill_run(response.run, await self._steer(request, pause))
        return response

    async def ResumeRun(self, request: pb.ResumeRunRequest, caller: Caller) -> pb.ResumeRunResponse:
        def resume(run: Run) -> None:
            steering.require(run, "resume")
            run = steering.leader(run)
            if run.suspended_from in ("running", "paused", "queued"):
                steering.require_room(run.core, run.definition)
            run.surroundings = run.surroundings or self._engine.surroundings(request.environment)
            steering.resume(run, caller.name, request.note)

        response = pb.ResumeRunResponse()
        fill_run(response.run, await self._steer(request, resume))
        return response

    async def ResolveApproval(
        self, request: pb.ResolveApprovalRequest, caller: Caller
    ) -> pb.ResolveApprovalResponse:
        def resolve(run: Run) -> None:
            path = addressing.resolve(run, request.step)
            node = addressing.follow(run, path)
            if not node:
                raise WrongState(f"step '{path}' has not been reached")
            approvals.resolve(node, approve=request.approve, actor=caller.name, note=request.note)

        response = pb.ResolveApprovalResponse()
        fill_run(response.run, await self._steer(request, resolve))
        return response
