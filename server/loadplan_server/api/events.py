"""WatchEvents.

A watcher is only a cursor into the store, which it reads at its own pace, so replay and live are one path
and a stalled watcher costs nothing. Watchers that are at the same place share one read.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

from loadplan.v1 import run_service_pb2 as pb
from loadplan_machines.core.journal import decode_events
from loadplan_machines.errors import Invalid, OutOfRange, suggestion
from loadplan_server.api.messages import fill_event
from loadplan_server.api.paging import PAGE_CHARS
from loadplan_server.engine.engine import Commit, Engine, is_at_rest
from loadplan_server.store.store import RunFilter

MACHINES = ("step", "run", "pipeline", "schema_run")
BOOKMARK_S = 10
ENTRIES_AT_ONCE = 256
EVENTS_AT_ONCE = 2000
# A watcher that is up to date waits this long before it looks again, so that a quick run sends it a few
# full messages and not one for each commit.
GATHER_S = 0.005


class _Filter(NamedTuple):
    run: str
    root: int
    pipeline: str
    machines: frozenset[str]


class Feed:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._pages: dict[tuple[_Filter, int], pb.WatchEventsResponse] = {}
        self._news: dict[int, asyncio.Event] = {}  # by the number of a family's top run; 0 for any news
        engine.listeners.append(self._after_commit)

    def _after_commit(self, commit: Commit) -> None:
        if self._pages:
            self._pages.clear()
        if self._news:
            roots = {0, *(entry.root_number or entry.run_number for entry in commit.batch.entries)}
            for root in list(self._news) if commit.follows_trouble else roots:
                if news := self._news.pop(root, None):
                    news.set()

    def _filter(self, request: pb.WatchEventsRequest) -> _Filter:
        for machine in request.machines:
            if machine not in MACHINES:
                raise Invalid(f"there is no machine '{machine}'{suggestion(machine, MACHINES)}")
        run = self._engine.summary(request.run) if request.run else None
        root = run.root_number or run.number if run else 0
        return _Filter(run.id if run else "", root, request.pipeline, frozenset(request.machines))

    def _first_cursor(self, request: pb.WatchEventsRequest, wanted: _Filter) -> int:
        engine, last = self._engine, self._engine.core.journal.seq
        if request.history not in ("", engine.history):
            raise OutOfRange("the cursor is from another store, or from before a backup was restored")
        if not request.HasField("after_seq"):
            return last if request.live_only else 0
        if not 0 <= request.after_seq <= last:
            raise OutOfRange(
                f"the cursor {request.after_seq} is not from this store, whose last event is {last}"
            )
        if not wanted.run and request.after_seq < engine.store.pruned_through:
            raise OutOfRange(
                f"events after {request.after_seq} have been pruned, up to {engine.store.pruned_through}"
            )
        return request.after_seq

    def _descendants(self, wanted: _Filter) -> set[str] | None:
        """The run's id and those of its descendants, unless they are its whole family."""
        if not wanted.run or not self._engine.summary(wanted.run).root_number:
            return None
        ids = {wanted.run}
        for run in reversed(self._engine.store.summaries(RunFilter(root=wanted.root), 0, 2**31)):
            if run.parent_run in ids:
                ids.add(run.id)
        return ids

    def _read(self, wanted: _Filter, cursor: int, ids: set[str] | None) -> pb.WatchEventsResponse:
        engine = self._engine
        page = pb.WatchEventsResponse(seq=engine.core.journal.seq, history=engine.history)
        entries = engine.store.events_after(cursor, wanted.root, ENTRIES_AT_ONCE)
        add, left, room = page.events.add, EVENTS_AT_ONCE, PAGE_CHARS
        for entry in entries:
            for event in decode_events(entry):
                if event.seq <= cursor:
                    continue
                cursor = event.seq
                if ids is not None:
                    if event.run not in ids and event.parent_run not in ids:
                        continue
                    ids.add(event.run)
                if wanted.pipeline in ("", event.pipeline) and (
                    not wanted.machines or event.machine in wanted.machines
                ):
                    fill_event(add(), event)
                    room -= len(event.step) + len(event.error) + len(event.note) + len(event.pipeline)
                left -= 1
                if not left or room < 0:
                    page.seq = cursor
                    return page
        if len(entries) == ENTRIES_AT_ONCE:
            page.seq = cursor
        return page

    def _page(self, wanted: _Filter, cursor: int, ids: set[str] | None) -> pb.WatchEventsResponse:
        page = self._pages.get((wanted, cursor)) or self._read(wanted, cursor, ids)
        # Only small live pages are shared: a replay's would pile up while nothing is committed.
        if ids is None and page.seq == self._engine.core.journal.seq and len(page.events) < 200:
            if len(self._pages) > 64:
                self._pages.clear()
            self._pages[wanted, cursor] = page
        return page

    async def watch(self, request: pb.WatchEventsRequest) -> AsyncIterator[pb.WatchEventsResponse]:
        engine, loop, wanted = self._engine, asyncio.get_running_loop(), self._filter(request)
        cursor, ids = self._first_cursor(request, wanted), self._descendants(wanted)
        pruned_through, end = engine.store.pruned_through, engine.core.journal.seq
        bookmark_at = 0.0
        while True:
            if not wanted.run and pruned_through < engine.store.pruned_through > cursor:
                raise OutOfRange(f"events after {cursor} were pruned while they were being sent")
            page = self._page(wanted, cursor, ids)
            cursor, is_current = page.seq, page.seq == engine.core.journal.seq
            is_over = request.stored_only and cursor >= end
            if wanted.run and is_current:
                is_over |= is_at_rest(engine.summary(wanted.run))
            news = self._news.setdefault(wanted.root, asyncio.Event()) if is_current and not is_over else None
            if page.events or is_over or loop.time() >= bookmark_at:
                yield page
                bookmark_at = loop.time() + BOOKMARK_S
            if is_over:
                return
            await asyncio.sleep(GATHER_S if news else 0)
            if news and not news.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(bookmark_at):
                        await news.wait()
