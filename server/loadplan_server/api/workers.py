"""WorkerService: what remote workers call."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

from msgspec import msgpack

from loadplan.v1 import worker_service_pb2 as pb
from loadplan_machines.errors import Forbidden, Invalid, WrongState
from loadplan_machines.language.values import unpack
from loadplan_machines.outcome import Outcome
from loadplan_server.api.caller import Caller

if TYPE_CHECKING:
    from loadplan_server.engine.engine import Engine
    from loadplan_server.remote.leases import Leases

MAX_WORKER_NAME_CHARS = 200
# A worker keeps a log far shorter than this.
LOG_ROOM_BYTES = 64 * 2**20
# The other topics belong to tasks that the engine makes up itself, which never go to a queue.
REMOTE_TOPICS = ("report",)

_STATUSES = get_args(get_type_hints(Outcome)["status"])

log = logging.getLogger(__name__)


class WorkerService:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def ClaimTry(self, request: pb.ClaimTryRequest, caller: Caller) -> pb.ClaimTryResponse:
        leases, worker = self._leases(), _worker(request, caller)
        lease_s = leases.grantable_s()
        job = await leases.claim(worker, request.try_id)
        return pb.ClaimTryResponse(job=msgpack.encode(job) if job else b"", lease_seconds=lease_s)

    async def RenewLeases(self, request: pb.RenewLeasesRequest, caller: Caller) -> pb.RenewLeasesResponse:
        leases, worker = self._leases(), _worker(request, caller)
        lease_s = leases.grantable_s()
        held = leases.renew(worker, request.try_ids)
        if request.wait_seconds > 0 and set(leases.aborted(held)).issubset(request.aborting_try_ids):
            await leases.until_abort(worker, min(request.wait_seconds, leases.lease_s))
        return pb.RenewLeasesResponse(try_ids=held, abort_try_ids=leases.aborted(held), lease_seconds=lease_s)

    async def ReportTry(self, request: pb.ReportTryRequest, caller: Caller) -> pb.ReportTryResponse:
        leases = self._leases()
        claim = leases.claim_of(_worker(request, caller), request.try_id)
        outcome = _outcome(request.outcome) if request.HasField("outcome") else None
        log_bytes = _write_log(self._engine.logs / claim.log, request.log_offset, request.log)
        if outcome and log_bytes >= request.log_offset:
            await leases.finish(request.try_id, outcome)
        return pb.ReportTryResponse(log_bytes=log_bytes)

    async def AskEngine(self, request: pb.AskEngineRequest, caller: Caller) -> pb.AskEngineResponse:
        self._leases().claim_of(_worker(request, caller), request.try_id)
        if request.topic not in REMOTE_TOPICS:
            raise Forbidden(f"a task on a remote worker cannot ask about '{request.topic}'")
        answer = await self._engine.answer(request.try_id, request.topic, request.payload)
        return pb.AskEngineResponse(payload=answer)

    def _leases(self) -> Leases:
        if self._engine.leases is None:
            raise WrongState("this engine has no broker; start it with `loadplan serve --broker URL`")
        return self._engine.leases


def _worker(request: Any, caller: Caller) -> tuple[str, str]:
    if not 0 < len(request.worker) <= MAX_WORKER_NAME_CHARS:
        raise Invalid(f"a worker's name has 1 to {MAX_WORKER_NAME_CHARS} characters")
    return caller.name, request.worker


def _outcome(message: pb.TryOutcome) -> Outcome:
    status: Any = message.status
    if status not in _STATUSES:
        raise Invalid(f"a try's status is one of {', '.join(_STATUSES)}")
    try:
        output = unpack(message.output) if message.output else None
    except Exception:  # Each kind of value fails in a way of its own.
        raise Invalid("the try's output cannot be read; is the worker of the server's release?") from None
    return Outcome(status, output, message.error, message.command, message.launched)


def _write_log(path: Path, offset: int, data: bytes) -> int:
    """Add what is new in a part of a log, unless it would leave a gap. Gives the length that is settled."""
    end = offset + len(data)
    if not end:
        return 0
    if end > LOG_ROOM_BYTES:
        raise Invalid(f"a try's log has at most {LOG_ROOM_BYTES} bytes")
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if (size := file.tell()) < offset:
                return size
            file.write(data[size - offset :])
    except OSError as error:
        # A full disk must not keep the outcome out.
        log.warning("cannot write the log of a remote task: %s", error)
    return end
