"""Commit, then act.

A turn takes every input that is ready, gives them to the core, and commits what changed. It runs on the
event loop without yielding, so between turns the core's memory is exactly what is on disk, and anyone may
read it. If a turn fails, that is no longer so: the core is thrown away and read again from the store.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from msgspec import DecodeError

from loadplan_machines.core.core import Core, Settings
from loadplan_machines.core.journal import Batch
from loadplan_machines.core.records import Event
from loadplan_machines.core.tasks import Abort, Effect
from loadplan_machines.core.tree import Run
from loadplan_machines.errors import ArchiveError, Refusal, Unavailable
from loadplan_machines.outcome import Outcome
from loadplan_server.engine.pacing import Pacer
from loadplan_server.store import Store

RETRY_S = 0.5

log = logging.getLogger(__name__)


class Command(NamedTuple):
    change: Callable[[Core], str]
    request_id: str
    needs_commit_first: bool
    done: asyncio.Future[str]


class Commit(NamedTuple):
    batch: Batch
    duration_s: float
    follows_trouble: bool

    @property
    def events(self) -> list[Event]:
        return [event for entry in self.batch.entries for event in entry.events]


class Performer(Protocol):
    @property
    def tries(self) -> Collection[str]:
        """Those that have been started or offered, and have no outcome yet."""

    def perform(self, effects: list[Effect]) -> None: ...


class Writer:
    def __init__(self, store: Store, settings: Settings, performer: Performer) -> None:
        self.store = store
        self.listeners: list[Callable[[Commit], None]] = []
        self.trouble: Exception | None = None  # why commits fail, while they do
        self.history = ""
        self._settings = settings
        self._performer = performer
        self._loop = asyncio.get_running_loop()
        self._core: Core | None = None
        self._discarded: Core | None = None
        self._commands: list[Command] = []
        self._outcomes: list[tuple[str, Outcome]] = []
        self._unsure: list[Effect] = []  # of a commit that failed, but may have happened
        self._is_recovered = self._is_awake = self._is_closed = self._is_draining = False
        self._pacer = Pacer(self.turn)

    @property
    def core(self) -> Core:
        if self._core is None:
            raise Unavailable(str(self.trouble))
        return self._core

    @property
    def has_inputs(self) -> bool:
        return bool(self._commands or self._outcomes)

    @property
    def runs_in_hand(self) -> Collection[Run]:
        """The live runs, also while commits fail. An engine that never got to recover has taken none."""
        core = self._core or self._discarded
        return core.live.values() if core and self._is_recovered else ()

    def open(self) -> None:
        try:
            self._read_core()
        except DecodeError as error:
            raise self.store.damage(error) from None
        self.history = (self.store.record("store", "history") or secrets.token_hex(8).encode()).decode()
        self.turn()

    def drain(self) -> None:
        self._is_draining = True
        if self._core:
            self._core.draining = True

    def close(self) -> None:
        self.turn()
        self._is_closed = True
        self._pacer.close()
        self._refuse(self._commands, Unavailable("the engine is shutting down"))

    # Inputs

    def submit(
        self, change: Callable[[Core], str], request_id: str, needs_commit_first: bool
    ) -> asyncio.Future[str]:
        if self.trouble or self._is_closed:
            raise Unavailable(str(self.trouble or "the engine is shutting down"))
        done = self._loop.create_future()
        self._commands.append(Command(change, request_id, needs_commit_first, done))
        self._pace()
        return done

    def finish(self, try_id: str, outcome: Outcome) -> None:
        self._outcomes.append((try_id, outcome))
        if not self.trouble:
            self._pace()

    def _pace(self) -> None:
        self._pacer.for_inputs(len(self._commands) + len(self._outcomes))

    # A turn

    def turn(self) -> None:
        if self._is_closed:
            return
        commands, self._commands = self._commands, []
        results: list[tuple[Command, str]] = []
        try:
            core = self._ready_core()
            self._obey(core, commands, results)
            for try_id, outcome in self._outcomes:
                core.finish(try_id, outcome)
            is_settled = core.settle()
            commit = self._commit(core)
        except Exception as error:
            self._start_over(error, commands)
            return
        self._outcomes.clear()
        self._is_recovered = True
        self._act(core, commit, results)
        if self._commands or not is_settled:
            self._pacer.now()
        elif (at := core.timers.next_at) is not None:
            self._pacer.by(at)

    def _read_core(self) -> Core:
        seq = self.store.find_end()
        core = Core(self.store, self._settings, seq)
        core.draining = self._is_draining
        alive = {*self._performer.tries, *dict(self._outcomes), *(effect.try_id for effect in self._unsure)}
        core.take_over(self.store.live_run_ids(), alive)
        for run in core.live.values() if self._discarded else ():
            assert self._discarded
            before = self._discarded.live.get(run.id) or self._discarded.ended.get(run.id)
            run.surroundings = before.surroundings if before else None
        self._core, self._discarded, self._is_awake = core, None, False
        return core

    def _ready_core(self) -> Core:
        if self.trouble:
            # Cheaper than reading every live run again, only to fail once more.
            self.store.put("store", "probe", bytes(8192))
        core = self._core or self._read_core()
        core.tick(time.time())
        if self._is_awake:
            return core
        self._is_awake = True
        core.effects += [effect for effect in self._unsure if effect.try_id in core.tries]
        if self._is_recovered:
            core.wake_all()
            return core
        is_restored = self.store.record("store", "restored") is not None
        core.recover(is_restored=is_restored)
        if is_restored or self.store.record("store", "history") is None:
            core.journal.put("store", "restored", None)
            core.journal.put("store", "history", self.history.encode())
        return core

    def _obey(self, core: Core, commands: list[Command], results: list[tuple[Command, str]]) -> None:
        journal = core.journal
        for at, command in enumerate(commands):
            change, request_id, needs_commit_first, _ = command
            if needs_commit_first and not journal.is_empty:
                self._commands += commands[at:]
                del commands[at:]
                return
            before = journal.seq, len(journal.records)
            stored = core.record("request", request_id) if request_id else None
            try:
                result = change(core) if stored is None else stored.decode()
            except ArchiveError:
                raise
            except Exception as error:
                self._refuse([command], error)
                if isinstance(error, Refusal) and before == (journal.seq, len(journal.records)):
                    continue
                raise _HalfDone from error
            if request_id and stored is None:
                journal.put("request", request_id, result.encode())
            results.append((command, result))

    def _commit(self, core: Core) -> Commit | None:
        if core.journal.is_empty and not self.trouble:
            return None
        batch, began = core.journal.take(), time.perf_counter()
        self._unsure = core.effects
        self.store.commit(batch)
        return Commit(batch, time.perf_counter() - began, bool(self.trouble))

    def _act(self, core: Core, commit: Commit | None, results: list[tuple[Command, str]]) -> None:
        effects, core.effects, self._unsure = core.effects, [], []
        if effects:
            self._performer.perform(effects)
        if self.trouble:
            log.warning("the store can be written again")
            self.trouble = None
        for command, result in results:
            if not command.done.done():
                command.done.set_result(result)
        while core.bugs:
            log.error("a run hit a bug", exc_info=core.bugs.pop())
        if commit:
            self._pacer.note_commit(commit.batch)
            for listener in self.listeners:
                listener(commit)

    def _start_over(self, error: Exception, commands: list[Command]) -> None:
        """The outcomes are held, to be given to the next core."""
        self._discarded, self._core = self._core or self._discarded, None
        self._unsure = [effect for effect in self._unsure if not isinstance(effect, Abort)]
        if isinstance(error, _HalfDone):
            self._commands[:0] = [command for command in commands if not command.done.done()]
            self.turn()
            return
        if not self.trouble:
            log.error("cannot commit: %s", error, exc_info=not isinstance(error, ArchiveError))
        self.trouble = error
        self._refuse([*commands, *self._commands], Unavailable(str(error)))
        self._commands = []
        try:
            self._read_core()  # so that reads go on
        except ArchiveError:
            self._core = None
        self._pacer.by(time.time() + RETRY_S)

    @staticmethod
    def _refuse(commands: list[Command], error: Exception) -> None:
        for command in commands:
            if not command.done.done():
                command.done.set_exception(error)


class _HalfDone(Exception):
    """A command failed after it had begun to change the core."""
