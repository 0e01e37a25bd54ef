"""The pure core on a real store, with the test in the place of the workers and the clock."""

import itertools
import json
import textwrap

from loadplan_machines.core import (
    addressing,
    approvals,
    marks,
    pipelines,
    preview,
    restart,
    rollback,
    runs,
    steering,
)
from loadplan_machines.core.core import Core, Settings
from loadplan_machines.core.journal import encode
from loadplan_machines.core.listing import Walk
from loadplan_machines.core.records import Restart
from loadplan_machines.core.tasks import Abort, Offer, Start
from loadplan_machines.core.tree import Node, Run, Surroundings
from loadplan_machines.errors import Refusal
from loadplan_machines.language.loader import Source, load
from loadplan_machines.outcome import Outcome
from loadplan_server.store.sqlite import SqliteStore

START_OF_2027 = 1_798_761_600.0


def compile_yaml(*documents):
    """Each document is YAML text or a map. One that has no name is called "p"."""
    texts = [
        json.dumps({"name": "p", **each}) if isinstance(each, dict) else textwrap.dedent(each)
        for each in documents
    ]
    texts = [
        text if text.startswith("{") or "\nname:" in f"\n{text}" else f"name: p\n{text}" for text in texts
    ]
    return load(Source("p.yaml", "/", {"p.yaml": "\n---\n".join(texts).encode()}, frozenset()))


class Simulation:
    def __init__(self, folder, max_tasks=64, has_broker=False):
        self.store = SqliteStore(folder / "store.sqlite")
        self.store._db.execute("pragma synchronous = off")  # No machine crashes here.
        ids = (f"c{number}" for number in itertools.count(1))
        self.settings = Settings(Surroundings({}, dict, {}), lambda: next(ids), True, max_tasks, has_broker)
        self.core = Core(self.store, self.settings, self.store.find_end())
        self.now = START_OF_2027
        self.running = {}  # each try that was started and has no outcome, by id
        self.aborted = set()
        self.offered = []
        self.started = []
        self.events = []
        self.core.tick(self.now)

    def commit(self):
        batch = self.core.journal.take()
        self.store.commit(batch)
        self.events += [event for entry in batch.entries for event in entry.events]
        effects, self.core.effects = self.core.effects, []
        for effect in effects:
            if isinstance(effect, Start):
                self.note_start(effect)
            elif isinstance(effect, Offer):
                self.offered.append(effect.try_id)
            elif isinstance(effect, Abort):
                self.aborted.add(effect.try_id)

    def note_start(self, start):
        self.running[start.try_id] = start
        self.started.append(start)

    def settle(self):
        self.core.tick(self.now)
        while not self.core.settle():
            self.commit()
        self.commit()
        if self.core.bugs:
            raise self.core.bugs[0]

    def command(self, change):
        """Checks the promise that a refusal changes nothing."""
        try:
            result = change()
        except Refusal:
            assert self.core.journal.is_empty
            raise
        self.settle()
        return result

    # What an operator does

    def apply(self, *documents):
        for document in compile_yaml(*documents):
            pipelines.apply(self.core, document.pipeline, document.text, "ann")
        self.settle()

    def start(self, *documents, id="r", pipeline="p", vars=None, skip=()):
        if documents:
            self.apply(*documents)

        def change():
            run = Run(id, pipeline, self.core.catalog.number_for(pipeline), actor="ann")
            marks.skip(runs.create(self.core, run, vars or {}), skip, "ann")

        self.command(change)

    def preview(self, id="r", vars=None, actor="ann", skip=(), **asked):
        request = Restart(actor, skip=tuple(skip), **asked)
        return preview.rehearse(self.run(id), request, vars or {}, lambda core: {})

    def restart(self, id="r", vars=None, actor="ann", skip=(), **asked):
        plan = self.preview(id, vars, actor, skip, **asked)
        request = Restart(actor, skip=tuple(skip), **asked)
        self.command(lambda: restart.command(self.run(id), request, vars or {}))
        return {step.path: step.action for step in plan}

    def rollback(self, id="r", skip=(), latest=False):
        bundle = {} if latest else None
        return self.command(lambda: rollback.command(self.run(id), "ann", "", skip, bundle))

    def skip(self, *steps, id="r", output=None, actor="ann"):
        steering.require(self.run(id), "skip")
        self.command(lambda: marks.skip(self.run(id), steps, actor, "", output))

    def unskip(self, *steps, id="r"):
        self.command(lambda: marks.unskip(self.run(id), steps, "ann", ""))

    def stop(self, id="r", now=False):
        steering.require(self.run(id), "stop")
        self.command(lambda: steering.stop(steering.leader(self.run(id)), now=now, actor="ann"))

    def pause(self, id="r"):
        self.command(lambda: steering.pause(self.run(id), "ann"))

    def resume(self, id="r"):
        steering.require(self.run(id), "resume")
        self.command(lambda: steering.resume(steering.leader(self.run(id)), "ann"))

    def approve(self, step, id="r", approve=True, actor="ann"):
        node = addressing.follow(self.run(id), addressing.resolve(self.run(id), step))
        self.command(lambda: approvals.resolve(node, approve=approve, actor=actor, note=""))

    # What the world does

    @staticmethod
    def outcome(status):
        return Outcome(status, error="it broke")

    def end_try(self, try_id, outcome):
        del self.running[try_id]
        self.aborted.discard(try_id)
        self.core.finish(try_id, outcome)

    def finish(self, name, status="succeeded", output=None):
        [try_id] = [key for key, start in self.running.items() if f"/{start.node.path}".endswith(f"/{name}")]
        self.end_try(try_id, Outcome(status, output, f"{name} broke" if status == "failed" else ""))
        self.settle()

    def play(self, fail=(), outputs=None):
        """End tasks one at a time, oldest first, until none runs. Gives the names of those that it ended."""
        ended = []
        while self.running:
            try_id, start = next(iter(self.running.items()))
            name = start.node.spec.name
            fails = name in fail or start.node.path in fail
            status = "aborted" if try_id in self.aborted else "failed" if fails else "succeeded"
            self.end_try(try_id, Outcome(status, (outputs or {}).get(name, name), f"{name} broke"))
            self.settle()
            ended.append(name)
        return ended

    def wait(self, seconds):
        self.now += seconds
        self.settle()

    def crash(self, *, on_server=True, down_s=0):
        """The engine dies with its tasks, and another opens the store."""
        self.running.clear()
        self.aborted.clear()
        self.now += down_s
        self.core = Core(self.store, self.settings._replace(on_server=on_server), self.store.find_end())
        self.core.tick(self.now)
        self.core.take_over(self.store.live_run_ids())
        self.core.recover()
        self.settle()

    def reload(self):
        """What the engine does after a failed commit: its tasks live on, and it reads everything again."""
        self.core = Core(self.store, self.core.settings, self.store.find_end())
        self.core.take_over(self.store.live_run_ids(), self.running)
        self.core.wake_all()
        self.settle()

    # Looking

    def run(self, id="r"):
        return self.core.run(id)

    def states(self, id="r"):
        nodes = {place.path: place.node or Node("") for place in Walk(self.run(id))}
        return {
            path: f"{node.state} {node.reason}" if node.state in ("failed", "skipped") else node.state
            for path, node in nodes.items()
        }

    def names_running(self):
        return [start.node.spec.name for start in self.running.values()]

    def seen_by(self, name):
        """What the latest try of a task was given."""
        return next(start.context for start in reversed(self.started) if start.node.spec.name == name)


def stored_form(run):
    """All of a run that matters, in a form that can be compared."""
    return {
        "run": encode(run),
        "steps": {node.path: encode(node) for node in run.nodes() if encode(node) != encode(Node(node.path))},
        "variables": {
            node.path: node.written for node in run.nodes() if node.written and node.zone != "@undo"
        },
        "children": (run.child_runs, set(run.unsettled)),
        "undo": (run.undo_views, run.undo_results),
    }


def task(name, **keys):
    """A step for a worker, whose outcome the test decides."""
    return {"name": name, "shell": "work", **keys}


def group(name, kind, *steps, **keys):
    return {"name": name, kind: list(steps), **keys}


def pipeline(*steps, **keys):
    return {"steps": list(steps), **keys}
