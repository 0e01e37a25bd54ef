"""Random trees, outcomes, orders of completion, commands and crashes, against what must always hold."""

import os
import random
from collections import Counter

import pytest

from loadplan_machines.core import loading, rollback
from loadplan_machines.core.listing import Walk
from loadplan_machines.errors import Refusal
from loadplan_machines.outcome import Outcome
from loadplan_machines.tables.run import LIVE
from loadplan_machines.tables.step import BUSY, DONE
from tests.support.random_pipelines import RandomPipelines
from tests.support.simulation import Simulation, stored_form

SEEDS = range(int(os.environ.get("FIRST_SEED", 0)), int(os.environ.get("LAST_SEED", 120)))
MOVES = 120


class History:
    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.sim = Simulation(folder, max_tasks=self.random.choice([1, 2, 64]))
        self.generator = RandomPipelines(self.random)
        self.documents = self.generator.documents()
        self.ids = []
        self.states = {}
        self.checked = 0
        self.unplanned = {}  # by run: its attempt, and the paths that the preview said would not run in it
        self.sim.start(*self.documents)
        self.check()

    def some_run(self):
        return "r" if self.random.random() < 0.8 else self.random.choice(self.ids)

    def some_step(self, run_id, *states):
        places = list(Walk(self.sim.run(run_id)))
        fitting = [place for place in places if place.node and place.node.state in states]
        place = self.random.choice(fitting if fitting and self.random.random() < 0.7 else places)
        if place.node and place.node.child_run and self.random.random() < 0.5:
            return f"{place.path}/{self.some_step(place.node.child_run, *states)}"
        return place.path

    # Moves

    def end_tries(self, failure_rate=0.25):
        sim = self.sim
        for try_id in self.random.sample(
            list(sim.running), min(len(sim.running), self.random.choice([1, 1, 3]))
        ):
            status = "failed" if self.random.random() < failure_rate else "succeeded"
            if try_id in sim.aborted and self.random.random() < 0.8:
                status = "aborted"
            elif self.random.random() < failure_rate / 8:
                status = "interrupted"
            sim.end_try(try_id, Outcome(status, self.random.choice([1, 2]), "broke"))
        sim.settle()

    def resolve_approvals(self):
        for run in list(self.sim.core.live.values()):
            for path in run.approvals[:1]:
                self.sim.approve(path, run.id, self.random.random() < 0.8)

    def restart(self):
        run_id, asked = self.some_run(), {}
        if self.random.random() < 0.25:
            asked["from_step"] = self.some_step(run_id, "succeeded", "failed")
        if self.random.random() < 0.3:
            asked["skip"] = [self.some_step(run_id, "succeeded", "failed")]
        if self.random.random() < 0.2:
            asked["vars"] = {"v": self.random.choice([1, 3])}
        if self.random.random() < 0.2:
            self.generator.edit(self.documents)
            self.sim.apply(*self.documents)
            asked["latest"] = True
        seq = self.sim.core.journal.seq
        self.sim.preview(run_id, **asked)
        assert self.sim.core.journal.seq == seq, "a preview changes nothing"
        plan = self.sim.restart(run_id, **asked)
        self.unplanned[run_id] = self.sim.run(run_id).attempt, {path for path in plan if plan[path] == "keep"}

    def roll_back(self):
        run_id = self.some_run()
        skip = [self.some_step(run_id, "undo_failed")] if self.random.random() < 0.3 else []
        self.sim.rollback(run_id, skip, latest=self.random.random() < 0.2)

    def steer(self, command, **options):
        run_id = self.some_run()
        if command != "pause" or self.sim.run(run_id).state in ("running", "paused"):
            getattr(self.sim, command)(run_id, **options)

    def mark(self, command, *states):
        run_id = self.some_run()
        getattr(self.sim, command)(self.some_step(run_id, *states), id=run_id)
        if command == "unskip":
            self.unplanned.clear()

    def move(self):
        sim, is_live = self.sim, bool(self.sim.core.live)
        moves = [
            (30 * bool(sim.running), self.end_tries),
            (6 * is_live, lambda: sim.wait(self.random.choice([3, 12]))),
            (6 * is_live, self.resolve_approvals),
            (2 if is_live else 12, self.restart),
            (0.7, self.roll_back),
            (2, lambda: self.mark("skip", "failed", "waiting", "stopped")),
            (1, lambda: self.mark("unskip", "skipped")),
            (1, lambda: self.steer("stop", now=self.random.random() < 0.5)),
            (1, lambda: self.steer("pause")),
            (4, lambda: self.steer("resume")),
            (1, lambda: sim.crash(on_server=self.random.random() < 0.6)),
            (1, sim.reload),
            (1, sim.core.ended.clear),
        ]
        try:
            self.random.choices([move for _, move in moves], [weight for weight, _ in moves])[0]()
        except Refusal:
            assert sim.core.journal.is_empty
        self.check()

    def play_out(self):
        """With every task ending, every approval given and time passing, every run ends."""
        sim = self.sim
        for _ in range(2000):
            if not sim.core.live:
                return
            for run in list(sim.core.live.values()):
                if run.state in ("paused", "suspended"):
                    sim.resume(run.id)
            self.resolve_approvals()
            if sim.running:
                self.end_tries(failure_rate=0)
            else:
                sim.wait(7)
            self.check()
        pytest.fail(f"these runs hang: {list(sim.core.live.values())}")

    # What must hold

    def check(self):
        sim, events = self.sim, self.sim.events[self.checked :]
        for event in events:
            self.checked += 1
            assert event.seq == self.checked
            if event.trigger == "create" and event.machine == "run":
                self.ids.append(event.run)
            self.check_event(event)
        for run_id in {event.run for event in events if event.run} | set(sim.core.live):
            run = sim.run(run_id)
            assert stored_form(loading.load(sim.core, sim.store.history(run_id))) == stored_form(run)
            self.check_run(run)
        running = [start.node for start in sim.running.values()]
        assert max(Counter((node.run.id, node.path) for node in running).values(), default=0) <= 1, (
            "tries overlap"
        )
        assert sum(bool(node.spec.pool) for node in running) <= 1
        assert sum(node.zone in ("", "@undo") for node in running) <= sim.settings.max_tasks
        assert set(sim.core.tries) == set(sim.running)

    def check_event(self, event):
        if event.machine == "step" and event.trigger == "start":
            attempt, kept = self.unplanned.get(event.run, (0, ()))
            assert attempt != event.attempt or event.step not in kept, "a kept step ran"
        key = event.machine, event.run or event.pipeline, event.step
        # A step that a new version drops and a later one brings back is pending again.
        assert event.from_state in (self.states.get(key), "", "pending"), "a state changed without an event"
        self.states[key] = event.to_state

    def check_run(self, run):
        nodes = [place.node for place in Walk(run) if place.node]
        for node in nodes:
            assert node.state == self.states.get(("step", run.id, node.path), "pending")
        if run.state not in LIVE:
            assert not [node for node in run.nodes() if node.busy or node.state == "undoing"]
        tolerated = sum(node.tolerated for node in run.nodes() if node.state == "succeeded")
        assert run.warnings == tolerated + sum(node.state == "ignored" for node in run.nodes())
        if run.state == "succeeded":
            self.check_all_done(run.root)
        if run.state == "rolled_back":
            assert run.undo_results.keys() == run.undo_records.keys()

    def check_all_done(self, group):
        """No failure is reported as success, and no unfinished work is forgotten."""
        children = [group.child(index) for index in range(group.child_count)]
        failed = [child for child in children if child.state not in DONE]
        assert {child.state for child in failed} <= {"failed"}, f"{group} holds {failed}"
        assert len(failed) <= group.spec.max_errors or group.run.version > 1
        for child in children:
            assert child.state not in BUSY
            if child.state == "succeeded" and child.spec.steps:
                self.check_all_done(child)

    def check_undoing(self):
        """Each record is undone once, newest first."""
        sim = self.sim
        for run_id in self.ids:
            run = sim.run(run_id)
            undone = Counter(
                run.undo_records[seq].path for seq, how in run.undo_results.items() if how == "undone"
            )
            ends = Counter(
                event.step.removesuffix("/@undo")
                for event in sim.events
                if event.run == run_id and event.step.endswith("/@undo") and event.trigger == "succeed"
            )
            assert undone == ends or run.state == "rollback_failed"
            order = [seq for seq, how in run.undo_results.items() if how == "undone"]
            assert order == sorted(order, reverse=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_history_keeps_the_promises(tmp_path, seed):
    history = History(tmp_path, seed)
    for _ in range(MOVES):
        history.move()
    history.play_out()
    while history.sim.run().state in ("succeeded", "failed", "stopped", "rollback_failed"):
        planned = [(step.run, step.path) for step in history.sim.rollback() if step.action == "undo"]
        leading = rollback.members(history.sim.run()) if planned else {}
        since = history.checked
        history.play_out()
        history.check()
        prefixes = {run.id: f"{prefix}/" if prefix else "" for run, prefix in leading.items()}
        done = [
            (event.run, prefixes[event.run] + event.step.removesuffix("/@undo"))
            for event in history.sim.events[since:]
            if event.step.endswith("/@undo") and event.trigger == "succeed"
        ]
        assert done == planned, "the rollback's preview is what then happens"
    history.check_undoing()
    history.sim.store.close()
