"""The pool's end of one worker: handing it jobs, taking back those that it has not begun, and its news."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple

from loadplan_server.workers import wire
from loadplan_server.workers.job import Job

_READ_BYTES = 2**16


class Work(NamedTuple):
    job: Job
    environment: Mapping[str, str]


class WorkerLink:
    def __init__(self, give_ends: Callable[[wire.Ends], None]) -> None:
        """`give_ends` passes the worker's descriptors on, before they are closed here."""
        with ExitStack() as on_failure, ExitStack() as at_once:

            def pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
                ends = os.pipe()
                reader.callback(os.close, ends[0])
                writer.callback(os.close, ends[1])
                return ends

            its_jobs, jobs = pipe(at_once, on_failure)
            news, its_news = pipe(on_failure, at_once)
            its_aborts, aborts = pipe(at_once, on_failure)
            tickets, self._new_tickets = pipe(on_failure, on_failure)
            self._ends = wire.Ends(jobs, news, aborts, tickets)
            for descriptor in self._ends:
                os.set_blocking(descriptor, False)
            give_ends(wire.Ends(its_jobs, its_news, its_aborts, tickets))
            self._descriptors = on_failure.pop_all()
        self._loop = asyncio.get_running_loop()
        self._environment: Mapping[str, str] | None = None
        self._received = bytearray()
        self._is_sending = False
        self.work: deque[Work] = deque()  # handed over, and with no outcome yet
        self.is_open = True

    def listen(self, on_readable: Callable[[], object]) -> None:
        self._loop.add_reader(self._ends.news, on_readable)

    def hand(self, batch: list[Work]) -> None:
        """Give an idle worker jobs that share their environment."""
        environment, changed = batch[0].environment, None
        if environment is not self._environment:
            self._environment = environment
            changed = [(os.fsencode(name), os.fsencode(value)) for name, value in environment.items()]
        self.work += batch
        if len(batch) > 1:
            os.write(self._new_tickets, bytes(len(batch) - 1))
        self.send(wire.frame(wire.Batch([work.job for work in batch], changed)))

    def take_back(self) -> list[Work]:
        """The jobs that it has not begun, and now never will, last first. It need not be able to answer."""
        if self.is_open and len(self.work) > 1:
            with suppress(BlockingIOError):
                return [self.work.pop() for _ in os.read(self._ends.tickets, _READ_BYTES)]
        return []

    def abort(self, try_id: str) -> None:
        if self.is_open:
            with suppress(OSError):
                os.write(self._ends.aborts, f"{try_id}\n".encode())

    def send(self, data: bytes | memoryview) -> None:
        try:
            sent = os.write(self._ends.jobs, data)
        except BlockingIOError:
            sent = 0
        except OSError:
            sent = len(data)  # It has died, and the nursery will say so.
        if sent < len(data):
            self._loop.add_writer(self._ends.jobs, self.send, memoryview(data)[sent:])
        elif self._is_sending:
            self._loop.remove_writer(self._ends.jobs)
        self._is_sending = sent < len(data)

    def read(self) -> list[wire.News] | None:
        """What it has said since the last time. None if it will say no more."""
        try:
            data = os.read(self._ends.news, _READ_BYTES)
        except BlockingIOError:
            return []
        self._received += data
        return wire.take_news(self._received) if data else None

    def close(self) -> None:
        self.is_open = False
        self._loop.remove_reader(self._ends.news)
        self._loop.remove_writer(self._ends.jobs)
        self._descriptors.close()
