"""The tries that run where this engine cannot see them: on remote workers, or under a deposed leader.

Whoever runs such a try ends it by its own clock when its lease is out. So once the lease and the time that a
kill takes have passed here too, the work is gone, and the step can fail or be tried again.
"""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import msgpack

from loadplan_machines.core import scopes
from loadplan_machines.core.core import Core
from loadplan_machines.core.tasks import Start
from loadplan_machines.errors import NotFound, Unavailable
from loadplan_machines.outcome import Outcome
from loadplan_server.engine.performer import CLAIM_KIND, KILL_S, job_for, log_name
from loadplan_server.engine.writer import RETRY_S, Writer
from loadplan_server.workers.job import Job
from loadplan_server.workers.lease import Fence

type Worker = tuple[str, str]  # its token's name, and its own


class Claim(NamedTuple):
    """Stored with the start of the try, so that the next engine knows whose it is."""

    worker: Worker
    log: str


@dataclass
class Lease:
    claim: Claim | None  # None if nobody can renew it
    ends_at: float
    is_aborted: bool = False
    has_outcome: bool = False
    timer: asyncio.TimerHandle | None = None


class Leases:
    def __init__(self, writer: Writer, lease_s: float, fence: Fence | None) -> None:
        """`fence` is the end of this engine's own lease, if another engine may take its store."""
        self.lease_s = lease_s
        self._writer = writer
        self._fence = fence
        self._loop = asyncio.get_running_loop()
        self._leases: dict[str, Lease] = {}
        self._listening: dict[Worker, asyncio.Future[None]] = {}

    @property
    def count(self) -> int:
        return len(self._leases)

    def inherit(self, claims: Mapping[str, bytes], own_tries: Collection[str], lease_s: float) -> None:
        """Take on what earlier engines left running, whose leases may have been renewed until just now."""
        running = {try_id: node for try_id, node in self._writer.core.tries.items() if not node.queued}
        for try_id in {*running, *claims}.difference(own_tries):
            claim = msgpack.decode(claims[try_id], type=Claim) if try_id in claims else None
            is_aborted = try_id not in running or running[try_id].abort_sent
            self._add(try_id, Lease(claim, time.monotonic() + lease_s, is_aborted))

    def close(self) -> None:
        for try_id in list(self._leases):
            self._remove(try_id)

    def abort(self, try_id: str) -> None:
        if lease := self._leases.get(try_id):
            lease.is_aborted = True
            if lease.claim and (news := self._listening.pop(lease.claim.worker, None)):
                news.set_result(None)

    # What workers ask

    def grantable_s(self) -> float:
        """No lease outlasts this engine's own, or a worker could go on while a successor repeats its task."""
        left_s = self._fence.until - time.monotonic() if self._fence else self.lease_s
        if left_s < self.lease_s / 2:
            raise Unavailable("the engine has lost its store, and may have been replaced")
        return left_s

    async def claim(self, worker: Worker, try_id: str) -> Job | None:
        """The try's job, if it is this worker's. One whose reply was lost gets it when it asks again."""
        job = None

        def change(core: Core) -> str:
            nonlocal job
            if start := core.claim(try_id):
                claim = Claim(worker, log_name(start.node.run, try_id))
                core.journal.put(CLAIM_KIND, try_id, msgpack.encode(claim))
                # Now, for a commit that seems to fail may have happened.
                self._add(try_id, Lease(claim, time.monotonic() + self.lease_s))
            elif (node := core.tries.get(try_id)) and not node.queued and self.renew(worker, [try_id]):
                start = Start(try_id, node, scopes.task_context(node))
            job = job_for(start) if start else None
            return ""

        await self._writer.submit(change, "", False)
        return job

    def renew(self, worker: Worker, try_ids: Collection[str]) -> list[str]:
        held = [try_id for try_id in try_ids if self._held(worker, try_id)]
        for try_id in held:
            lease = self._leases[try_id]
            lease.ends_at = max(lease.ends_at, time.monotonic() + self.lease_s)
        return held

    def aborted(self, try_ids: Collection[str]) -> list[str]:
        return [try_id for try_id in try_ids if (lease := self._leases.get(try_id)) and lease.is_aborted]

    async def until_abort(self, worker: Worker, patience_s: float) -> None:
        news = self._listening[worker] = self._loop.create_future()
        try:
            await asyncio.wait([news], timeout=patience_s)
        finally:
            if self._listening.get(worker) is news:
                del self._listening[worker]

    def claim_of(self, worker: Worker, try_id: str) -> Claim:
        if claim := self._held(worker, try_id):
            return claim
        raise NotFound("this worker holds no such try")

    def finish(self, try_id: str, outcome: Outcome) -> asyncio.Future[str]:
        """The future is done when the outcome is on disk. If the store is away, it is held all the same."""
        lease = self._leases[try_id]
        if not lease.has_outcome:
            lease.has_outcome = True
            self._writer.finish(try_id, outcome)

        def forget_claim(core: Core) -> str:
            core.journal.put(CLAIM_KIND, try_id, None)
            return ""

        def forget_lease(committed: asyncio.Future[str]) -> None:
            if not committed.cancelled() and not committed.exception():
                self._remove(try_id)

        committed = self._writer.submit(forget_claim, "", False)
        committed.add_done_callback(forget_lease)
        return committed

    def _held(self, worker: Worker, try_id: str) -> Claim | None:
        lease = self._leases.get(try_id)
        return lease.claim if lease and lease.claim and lease.claim.worker == worker else None

    # Expiry

    def _add(self, try_id: str, lease: Lease) -> None:
        self._remove(try_id)
        self._leases[try_id] = lease
        self._check(try_id)

    def _remove(self, try_id: str) -> None:
        if (lease := self._leases.pop(try_id, None)) and lease.timer:
            lease.timer.cancel()

    def _check(self, try_id: str) -> None:
        lease = self._leases[try_id]
        left_s = lease.ends_at + KILL_S - time.monotonic()
        lease.timer = self._loop.call_later(max(left_s, RETRY_S), self._check, try_id)
        if left_s <= 0:
            with suppress(Unavailable):
                self._expire(try_id, lease)

    def _expire(self, try_id: str, lease: Lease) -> None:
        node = self._writer.core.tries.get(try_id)
        if self._writer.trouble or (node and node.run.state == "suspended"):
            return
        if node and node.queued:  # Its claim was never committed.
            self._remove(try_id)
            return
        who = f"its worker {lease.claim.worker[1]}" if lease.claim else "the server that ran it"
        lease.claim = None
        error = f"{who} was lost while it ran; its outcome is unknown"
        self.finish(try_id, Outcome("interrupted", error=error))
