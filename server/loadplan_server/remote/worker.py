"""A remote worker's tries: each is claimed, run in the local pool under a lease, and reported."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from loadplan import errors
from loadplan.v1 import worker_service_pb2 as pb
from loadplan_machines.errors import Refusal
from loadplan_machines.language.values import pack
from loadplan_machines.outcome import Outcome
from loadplan_server.remote.uplink import Uplink
from loadplan_server.workers.job import Job
from loadplan_server.workers.lease import Fence
from loadplan_server.workers.pool import WorkerPool
from loadplan_server.workers.worker_link import Work

# Shares of a lease: how long the server may hold a renewal, and how long it then has to answer.
RENEWAL_SHARE = 1 / 10
ANSWER_SHARE = 1 / 10
SHORTEST_ANSWER_S = 1.0
LOG_POLL_S = 0.2
LOG_PART_BYTES = 2**20

_LEASE_LOST = "its worker could not renew the lease and ended it; its outcome is unknown"

log = logging.getLogger(__name__)


class _Try:
    def __init__(self, try_id: str, log_path: Path) -> None:
        self.id = try_id
        self.log_path = log_path
        self.log_sent = 0
        self.is_started = False
        self.ends_at = 0.0  # its lease, on the monotonic clock
        self.abort_reason = ""
        self.outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

    @property
    def is_running(self) -> bool:
        return self.is_started and not self.outcome.done()


class RemoteWorker:
    def __init__(
        self, name: str, uplink: Uplink, home: Path, folder: Path, workdir: Path, fence: Fence
    ) -> None:
        """The home has the secrets, and may be shared. `folder` is this worker's alone."""
        self.logs = folder / "logs"
        self.is_draining = False
        self.is_connected = asyncio.Event()
        self.pool = WorkerPool(
            home, self.logs, self._on_outcome, self._ask, pids=folder / "pids", lease=fence.path
        )
        self._name = name
        self._uplink = uplink
        self._workdir = str(workdir)
        self._fence = fence
        self._environment = dict(os.environ)
        self._tries: dict[str, _Try] = {}
        self._numbers = count()
        self._renewed_until = 0.0

    @property
    def is_idle(self) -> bool:
        return not self._tries

    # One try

    async def perform(self, try_id: str) -> None:
        if try_id in self._tries or self.is_draining:
            return
        held = self._tries[try_id] = _Try(try_id, self.logs / f"{next(self._numbers)}.log")
        try:
            if job := await self._claim(held):
                self._start(held, job)
                await self._report(held)
        except Exception as error:
            is_bug = not isinstance(error, errors.LoadplanError)
            log.warning("giving up a try: %s", error, extra={"try": try_id}, exc_info=is_bug)
            # Its lease is no longer renewed, so it must not go on.
            self._abort(held, _LEASE_LOST)
            if held.is_started:
                await held.outcome
        finally:
            del self._tries[try_id]
            if held.is_started:
                held.log_path.unlink(missing_ok=True)

    async def _claim(self, held: _Try) -> bytes:
        request = pb.ClaimTryRequest(worker=self._name, try_id=held.id)
        while True:
            reply, sent_at = await self._uplink.call(request, pb.ClaimTryResponse)
            held.ends_at = sent_at + reply.lease_seconds
            if not reply.job or time.monotonic() < sent_at + reply.lease_seconds / 2:
                return reply.job

    def _start(self, held: _Try, encoded: bytes) -> None:
        if held.abort_reason:
            held.outcome.set_result(Outcome("aborted", error=held.abort_reason, launched=False))
            return
        try:
            job = msgspec.msgpack.decode(encoded, type=Job)
        except msgspec.DecodeError:
            error = f"the worker {self._name} cannot read the task; install the server's release there"
            held.outcome.set_result(Outcome("failed", error=error, launched=False))
            return
        job.workdir, job.log = self._workdir, held.log_path.name
        held.is_started = True
        self._move_fence()
        self.pool.start([Work(job, self._environment)])

    def _on_outcome(self, try_id: str, outcome: Outcome) -> None:
        held = self._tries[try_id]
        if outcome.status in ("aborted", "interrupted"):
            reason = _LEASE_LOST if held.ends_at < time.monotonic() else held.abort_reason
            outcome = outcome._replace(error=reason or outcome.error)
        held.outcome.set_result(outcome)

    async def _report(self, held: _Try) -> None:
        """Send the log as it grows, and the outcome with its last part."""
        outcome = None
        while True:
            if not outcome and held.outcome.done():
                outcome = _message(held.outcome.result())
            part = _read(held.log_path, held.log_sent)
            is_last = outcome is not None and len(part) < LOG_PART_BYTES
            if part or is_last:
                try:
                    is_taken = await self._send(held, part, outcome if is_last else None)
                except (errors.Exhausted, errors.InvalidInput) as refusal:
                    if not (is_last and outcome and outcome.output):
                        raise
                    outcome = _message(Outcome("failed", error=f"the server refused its output: {refusal}"))
                    continue
                if is_last and is_taken:
                    return
            if not outcome and len(part) < LOG_PART_BYTES:
                await asyncio.wait([held.outcome], timeout=LOG_POLL_S)

    async def _send(self, held: _Try, part: bytes, outcome: pb.TryOutcome | None) -> bool:
        request = pb.ReportTryRequest(
            worker=self._name, try_id=held.id, log_offset=held.log_sent, log=part, outcome=outcome
        )
        reply, _ = await self._uplink.call(request, pb.ReportTryResponse)
        # A new leader with a folder of its own has less, and gets the log from its start.
        held.log_sent = reply.log_bytes
        return reply.log_bytes >= request.log_offset

    async def _ask(self, try_id: str, topic: str, payload: bytes) -> bytes:
        request = pb.AskEngineRequest(worker=self._name, try_id=try_id, topic=topic, payload=payload)
        try:
            return (await self._uplink.call(request, pb.AskEngineResponse))[0].payload
        except errors.LoadplanError as refusal:
            raise Refusal(str(refusal)) from None

    # Leases

    async def renew_leases(self) -> None:
        """Goes on until the server refuses this worker."""
        wait_s = 0.0
        while True:
            tries = list(self._tries.values())
            # Of one whose claim is still on its way, the server's answer may say nothing.
            started = [held for held in tries if held.is_started]
            request = pb.RenewLeasesRequest(
                worker=self._name,
                try_ids=[held.id for held in tries],
                aborting_try_ids=[held.id for held in tries if held.abort_reason],
                wait_seconds=wait_s,
            )
            sent_at = time.monotonic()
            reply = await self._uplink.attempt(
                request, pb.RenewLeasesResponse, wait_s + self._uplink.timeout_s
            )
            if reply is None:
                wait_s = 0
                continue
            wait_s = reply.lease_seconds * RENEWAL_SHARE
            self._uplink.timeout_s = max(reply.lease_seconds * ANSWER_SHARE, SHORTEST_ANSWER_S)
            self._renewed_until = sent_at + reply.lease_seconds
            renewed, now = set(reply.try_ids), time.monotonic()
            for held in started:
                if held.id in renewed and held.ends_at > now:
                    held.ends_at = max(held.ends_at, self._renewed_until)
                else:
                    self._abort(held, _LEASE_LOST)
            for try_id in self._tries.keys() & reply.abort_try_ids:
                self._abort(self._tries[try_id], "it was aborted")
            self._move_fence()
            self.is_connected.set()

    def abort_all(self, reason: str) -> None:
        for held in list(self._tries.values()):
            self._abort(held, reason)

    def _abort(self, held: _Try, reason: str) -> None:
        if not held.abort_reason:
            held.abort_reason = reason
            if held.is_running:
                self.pool.abort(held.id)

    def _move_fence(self) -> None:
        """To the end of the first lease that has not ended yet."""
        ends, now = [], time.monotonic()
        for held in self._tries.values():
            if held.is_running and held.ends_at > now:
                ends.append(held.ends_at)
            elif held.is_running:
                self._abort(held, _LEASE_LOST)
        self._fence.move(min(ends, default=self._renewed_until))


def _message(outcome: Outcome) -> pb.TryOutcome:
    return pb.TryOutcome(
        status=outcome.status,
        output=b"" if outcome.output is None else pack(outcome.output),
        error=outcome.error,
        command=outcome.command,
        launched=outcome.launched,
    )


def _read(path: Path, offset: int) -> bytes:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        file.seek(offset)
        return file.read(LOG_PART_BYTES)
    return b""
