"""The engine as the services see it: send it a change, read a run, wait for one."""

import asyncio
import os
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import json

from loadplan_machines.core import loading, runs
from loadplan_machines.core.core import Core, Settings
from loadplan_machines.core.tree import Run, Surroundings
from loadplan_machines.errors import ArchiveError, NotFound, Unavailable, WrongState
from loadplan_machines.language.definition import Pipeline
from loadplan_machines.tables.run import LIVE
from loadplan_server.engine.performer import CLAIM_KIND, KILL_S, LocalPerformer, set_later_logs_aside
from loadplan_server.engine.report import report_data
from loadplan_server.engine.tidying import Tidier
from loadplan_server.engine.writer import Commit, Writer
from loadplan_server.options import DEFAULT_LEASE_S
from loadplan_server.store import Store
from loadplan_server.store.store import RunFilter
from loadplan_server.workers.secrets import Secrets, TaskSecrets, is_secret
lazy from loadplan_server.remote.elsewhere import Elsewhere

if TYPE_CHECKING:
    from loadplan_server.remote.leases import Leases
    from loadplan_server.workers.lease import Fence

__all__ = ["Commit", "Engine"]

# A longer one is stored as its hash, as PostgreSQL limits the size of a key.
PLAIN_REQUEST_ID_CHARS = 128


def _ignore(_secret: str) -> None:
    """A condition writes no log to mask."""


def is_at_rest(run: Run) -> bool:
    """Whether nothing more happens to it without a command."""
    return run.state not in LIVE or run.state == "suspended"


class Engine:
    def __init__(
        self,
        store: Store,
        home: Path,
        logs: Path,
        *,
        on_demand: bool,
        max_tasks: int,
        broker_url: str = "",
        lease_s: float = DEFAULT_LEASE_S,
        fence: Fence | None = None,
    ) -> None:
        """`fence` is for a store that other servers share: this one's own tasks end when it is passed."""
        self.store = store
        self.home = home
        self.logs = logs
        self.on_demand = on_demand
        self.topics: dict[str, Callable[[str, bytes], Awaitable[bytes]]] = {"report": self._report}
        own = self._surroundings_of(dict(os.environ))
        settings = Settings(
            own,
            lambda: secrets.token_hex(6),
            on_server=not on_demand,
            max_tasks=max_tasks,
            has_broker=bool(broker_url),
            shares_store=bool(fence),
        )
        self._performer = LocalPerformer(
            home, logs, lambda *outcome: self._writer.finish(*outcome), self.answer, fence
        )
        self._writer: Writer = Writer(store, settings, self._performer)
        self._claims = store.records(CLAIM_KIND)
        self._elsewhere: Elsewhere | None = None
        if broker_url or fence or self._claims:
            self._elsewhere = Elsewhere(self._writer, broker_url, lease_s, fence)
            self._performer.perform_elsewhere = self._elsewhere.perform
        self._tidier = Tidier(self._writer)
        self._waiters: dict[str, list[asyncio.Future[None]]] = {}
        self._earlier: Run | None = None
        self.listeners = self._writer.listeners
        self.listeners.append(self._wake_waiters)

    async def open(self) -> None:
        await self._performer.pool.open()  # A dead engine's tasks are gone before their steps change.
        try:
            if self.store.record("store", "restored") is not None:
                set_later_logs_aside(self.logs, self.store.find_end())
            if self._elsewhere:
                self._elsewhere.open(self._claims, self._performer.tries)
            else:
                self._writer.open()
        except ArchiveError:
            await self._performer.pool.close()
            raise

    async def close(self, grace_s: float) -> None:
        """Drain, and abort what outlasts the grace. Remote tasks go on, and report to the next engine."""
        self._writer.drain()
        await self._until_no_tries(grace_s)
        for try_id in list(self._performer.tries):
            self._performer.pool.abort(try_id)
        await self._until_no_tries(KILL_S)
        self._writer.close()
        if self._elsewhere:
            self._elsewhere.close()
        self._tidier.close()
        await self._performer.pool.close()

    async def _until_no_tries(self, patience_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                while self._performer.tries:
                    await asyncio.sleep(0.01)

    # Changing

    def submit(
        self, change: Callable[[Core], str], request_id: str = "", *, rehearses: bool = False
    ) -> asyncio.Future[str]:
        """Make a change in the next commit, unless this request made it before, and give its result.

        A change must raise its refusals before it touches anything. One that cannot know in time tries itself
        on `core.rehearsal()` first, and says so here: a rehearsal sees only what has been committed.
        """
        if len(request_id) > PLAIN_REQUEST_ID_CHARS:
            request_id = sha256(request_id.encode()).hexdigest()
        return self._writer.submit(change, request_id, rehearses)

    async def check_store(self) -> None:
        """Write, to find out if the store is away. If it is, whoever reads or waits is told so."""

        def probe(core: Core) -> str:
            core.journal.put("store", "probe", b"")
            return ""

        with suppress(Unavailable):
            await self.submit(probe)
        self._wake(list(self._waiters))

    def warm(self) -> None:
        """A task is likely to start soon."""
        self._performer.pool.warm()

    def surroundings(self, environment: Mapping[str, str]) -> Surroundings | None:
        """Those of a run that a command with this environment starts or continues."""
        return self._surroundings_of(dict(environment)) if self.on_demand and environment else None

    def _surroundings_of(self, environment: dict[str, str]) -> Surroundings:
        plain = {name: value for name, value in environment.items() if not is_secret(name)}
        return Surroundings(
            plain, partial(TaskSecrets, Secrets(environment, self.home), {}, _ignore), environment
        )

    def start_internal(
        self, core: Core, definition: Pipeline, actor: str, environment: Mapping[str, str]
    ) -> Run:
        """Inside a change: start a run of a pipeline that the server made up, and not a user."""
        number = core.catalog.add(definition, "", actor, applied=False)
        run = runs.create(core, Run(core.new_id(), definition.name, number, actor=actor), {})
        run.surroundings = self.surroundings(environment)
        return run

    # Reading

    @property
    def core(self) -> Core:
        """Outside a change it is only for reading, and holds only what is on disk. Do not keep it."""
        return self._writer.core

    @property
    def history(self) -> str:
        return self._writer.history

    @property
    def has_live_runs(self) -> bool:
        if self._writer.has_inputs or self._performer.tries:
            return True
        return not all(map(is_at_rest, self._writer.runs_in_hand))

    def census(self) -> Counter[tuple[str, str]]:
        """How many live runs there are, by pipeline and state."""
        return Counter((run.pipeline, run.state) for run in self.core.live.values())

    @property
    def running_tasks(self) -> int:
        return len(self._performer.tries) + (self.leases.count if self.leases else 0)

    @property
    def leases(self) -> Leases | None:
        return self._elsewhere.leases if self._elsewhere else None

    def summary(self, reference: str) -> Run:
        """The run that an id, a unique prefix or "last" names. Only its own record is sure to be there."""
        core = self.core
        if run := core.live.get(reference) or core.ended.get(reference) or self.store.summary(reference):
            return run
        if reference == "last":
            newest = self.store.summaries(RunFilter(top_level=True), 0, 1)
            if not newest:
                raise NotFound("there are no runs yet")
            return self.summary(newest[0].id)
        ids = self.store.ids_starting(reference, 6) if reference else []
        if len(ids) > 1:
            raise WrongState(f"'{reference}' begins the ids of several runs: {', '.join(ids[:5])}")
        if not ids:
            raise NotFound(f"there is no run '{reference}'")
        return self.summary(ids[0])

    def run(self, reference: str, attempt: int = 0) -> Run:
        """A whole run as it stands, or as an earlier attempt left it."""
        summary = self.summary(reference)
        if attempt in (0, summary.attempt):
            self._tidier.keep(summary.id)
            return self.core.run(summary.id)
        if not 0 < attempt < summary.attempt:
            raise NotFound(f"run {summary.id} has no attempt {attempt}; its last is {summary.attempt}")
        if not (self._earlier and (self._earlier.number, self._earlier.attempt) == (summary.number, attempt)):
            self._earlier = loading.load(self.core, self.store.history(summary.id) or (), attempt)
            asyncio.get_running_loop().call_later(5, setattr, self, "_earlier", None)
        return self._earlier

    async def until_at_rest(self, run_id: str) -> None:
        while (run := self.core.live.get(run_id)) and not is_at_rest(run):
            waiter = asyncio.get_running_loop().create_future()
            waiters = self._waiters.setdefault(run_id, [])
            waiters.append(waiter)
            try:
                await waiter
            finally:
                waiters.remove(waiter)

    def _wake_waiters(self, commit: Commit) -> None:
        # After a failed commit that happened all the same, no batch names the runs that it ended.
        at_rest = [run.id for run in commit.batch.runs if is_at_rest(run)]
        self._wake(list(self._waiters) if commit.follows_trouble else at_rest)

    def _wake(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            for waiter in self._waiters.pop(run_id, ()):
                if not waiter.done():
                    waiter.set_result(None)

    # What tasks ask

    async def answer(self, try_id: str, topic: str, payload: bytes) -> bytes:
        if topic not in self.topics:
            raise NotFound(f"the engine has no topic '{topic}'")
        return await self.topics[topic](try_id, payload)

    async def _report(self, try_id: str, _payload: bytes) -> bytes:
        return json.encode(await report_data(self, self.core.tries[try_id].run.id))
