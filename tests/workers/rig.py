"""A real worker pool, on a loop in another thread, so that tests can be written without `await`."""

import asyncio
import itertools
import os
import textwrap
import threading
from collections import defaultdict

import pytest

from loadplan_machines.errors import NotFound
from loadplan_machines.language.values import pack
from loadplan_server.workers.job import Job
from loadplan_server.workers.pool import WorkerPool
from loadplan_server.workers.worker_link import Work
from tests.support.project import until


class Rig:
    def __init__(self, folder):
        self.folder, self.home, self.logs = folder / "work", folder / "home", folder / "logs"
        self.folder.mkdir(exist_ok=True)
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("LOADPLAN_") and not name.lower().endswith("_proxy")
        }
        self.answers = {}
        self._outcomes = defaultdict(list)
        self._numbers = itertools.count(1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._wait(self._open())

    async def _open(self):
        self.pool = WorkerPool(self.home, self.logs, self._on_outcome, self._on_ask)
        await self.pool.open()

    def _on_outcome(self, try_id, outcome):
        self._outcomes[try_id].append(outcome)

    async def _on_ask(self, try_id, topic, payload):
        if topic not in self.answers:
            raise NotFound(f"nobody answers {topic}")
        return self.answers[topic](payload)

    def _wait(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _job(self, args, *, vars=None, connections=None, workdir=None, generation=1, output=True):
        self.last = try_id = f"try-{next(self._numbers)}"
        return Job(
            try_id=try_id,
            run_id="r",
            step="group/step",
            attempt=2,
            generation=generation,
            kind=next(iter(args)),
            args=args,
            context=pack({"vars": vars}) if vars else b"",
            connections=connections or {},
            workdir=str(workdir or self.folder),
            wants_output=output,
            log=f"1/{try_id}.log",
        )

    def start(self, args, *, env=None, **options):
        """Start a task, whose kind is the first key of `args`, and give its try's id."""
        return self.start_together([args], [self.env | env] if env else None, **options)[0]

    def start_together(self, tasks, environments=None, **options):
        jobs = [self._job(args, **options) for args in tasks]
        work = list(map(Work, jobs, environments or [self.env] * len(jobs), strict=True))
        self._loop.call_soon_threadsafe(self.pool.start, work)
        return [job.try_id for job in jobs]

    def abort(self, try_id):
        self._loop.call_soon_threadsafe(self.pool.abort, try_id)

    def outcome(self, try_id):
        return until(lambda: self._outcomes[try_id], f"{try_id} has an outcome")[0]

    def run(self, args, **options):
        return self.outcome(self.start(args, **options))

    def output(self, args, **options):
        outcome = self.run(args, **options)
        assert outcome.status == "succeeded", f"{outcome}\n{self.log()}"
        return outcome.output

    def error(self, args, **options):
        outcome = self.run(args, **options)
        assert outcome.status == "failed", outcome
        return outcome.error

    def log(self, try_id=None):
        path = self.logs / "1" / f"{try_id or self.last}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def write(self, name, text=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def pid(self, name):
        """The number that a task writes to this file, once it has."""
        path = self.folder / name
        return int(until(lambda: path.exists() and path.read_text().strip(), f"{name} is written"))

    def close(self):
        self._wait(self.pool.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        assert all(len(outcomes) <= 1 for outcomes in self._outcomes.values())


@pytest.fixture
def rig(tmp_path):
    made = Rig(tmp_path)
    yield made
    made.close()
