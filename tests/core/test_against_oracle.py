"""The core and the naive oracle get the same pipelines, outcomes and commands, and must agree."""

import copy
import os
import random
from collections import Counter

import pytest

from loadplan_machines.errors import Refusal
from loadplan_machines.outcome import Outcome
from tests.core import oracle, oracle_commands
from tests.core.oracle_pipelines import LISTS, TimelessPipelines

SEEDS = range(int(os.environ.get("FIRST_SEED", 0)), int(os.environ.get("LAST_SEED", 150)))
COMMANDS = 8


def beyond_sight(run, *, calls_too=False):
    """How the paths begin that lie in a loop which has yet to fix its list, or in a child run."""
    return tuple(
        f"{step.path}/"
        for step in run.root.walk()
        if (step.kind == "for_each" and step.items is None) or (calls_too and step.kind == "call")
    )


class Comparison:
    def __init__(self, sim, documents, script, *, in_order):
        self.sim, self.script, self.in_order = sim, script, in_order
        self.random = random.Random(0)
        self.names = {"r": "r"}  # the oracle's name for each of the core's runs
        self.tries, self.try_counts, self.events_read = [], Counter(), 0
        self.expected = oracle.Run(oracle.World(documents, script), "r", "p", {})
        self.expected.attempt()
        sim.start(*documents)
        self.play_and_compare()

    def name_new_runs(self):
        for event in self.sim.events[self.events_read :]:
            if event.machine == "run" and event.run not in self.names:
                run = self.sim.run(event.run)
                call = f"{self.names[run.parent_run]}>{run.parent_step}"
                number = sum(name.rpartition("#")[0] == call for name in self.names.values())
                self.names[run.id] = f"{call}#{number}"
        self.events_read = len(self.sim.events)

    def play(self):
        sim = self.sim
        self.name_new_runs()
        while sim.running:
            assert len(sim.running) == 1 or not self.in_order
            start = self.random.choice(list(sim.running.values()))
            key, seen = (self.names[start.node.run.id], start.node.path), start.context
            error_step = seen.get("error", {}).get("step")
            self.tries.append(oracle.Try(*key, seen["vars"], seen.get("item"), error_step))
            self.try_counts[key] += 1
            output = self.script(*key, self.try_counts[key])
            sim.end_try(start.try_id, Outcome("failed" if output is None else "succeeded", output, "broke"))
            sim.settle()
            self.name_new_runs()

    def comparable(self, tries):
        """Where tasks race, neither their order nor whose failure came first is defined."""
        if self.in_order:
            return list(tries)
        return sorted((each._replace(error_step=None) for each in tries), key=lambda each: each[:2])

    def play_and_compare(self):
        self.play()
        world = self.expected.world
        assert self.comparable(self.tries) == self.comparable(world.tries)
        self.tries.clear()
        world.tries.clear()
        assert sorted(self.names.values()) == sorted(world.runs)
        for run_id, name in self.names.items():
            self.compare_run(run_id, world.runs[name])

    def compare_run(self, run_id, expected):
        run = self.sim.run(run_id)
        assert (expected.name, run.state) == (expected.name, expected.state)
        if any(each.state.startswith("roll") for each in expected.world.runs.values()):
            return
        unfixed = beyond_sight(expected)
        states = {
            path: state
            for path, state in self.sim.states(run_id).items()
            if "@" not in path and not path.startswith(unfixed)
        }
        assert states == {
            step.path: f"{step.state} {step.reason}" if step.state in ("failed", "skipped") else step.state
            for step in expected.root.listed()
        }
        assert run.warnings == expected.warnings()

    def command(self, name, *args, **options):
        """Gives both sides one command. They must both obey it, or both refuse."""
        print(name, args, options)  # The history, which pytest shows if they disagree.
        trial = copy.deepcopy(self.expected)
        try:
            if name == "restart":
                oracle_commands.prepare_restart(trial, copy.deepcopy(trial), **options)
                kept = {step.path for step in trial.root.walk() if step.plan.startswith("keep")}
                unknown = beyond_sight(trial, calls_too=True)
                oracle_commands.finish_restart(trial)
            else:
                getattr(oracle_commands, name)(trial, *args, **options)
        except oracle_commands.Refused:
            with pytest.raises(Refusal):
                getattr(self.sim, name)(*args, **options)
            return
        self.expected = trial
        plan = getattr(self.sim, name)(*args, **options)
        if name == "restart":
            self.compare_preview(plan, kept, unknown)
        self.play_and_compare()

    def compare_preview(self, plan, kept, unknown):
        plan = {
            path: action for path, action in plan.items() if "@" not in path and not path.startswith(unknown)
        }
        assert {path for path, action in plan.items() if action == "keep"} <= kept
        assert not {path for path, action in plan.items() if action == "run"} & kept
        ran = {each.path for each in self.expected.world.tries if each.run == "r"}
        assert {plan.get(path, "run") for path in ran} <= {"run"}


def random_command(choose, run):
    steps = list(run.root.listed())

    def some_step(*states):
        fitting = [step for step in steps if step.state in states]
        return choose.choice(fitting if fitting and choose.random() < 0.8 else steps).path

    marked = [step.path for step in steps if step.covered]
    roll = choose.random()
    if run.state.startswith("roll") or roll < 0.06:
        return "rollback", [], {}
    if roll < 0.25 and run.state == "failed":
        path = some_step("failed", "pending")
        has_output = "output" in oracle_commands.find(run, path).spec
        return "skip", [path], {"output": (choose.randrange(6),)} if has_output else {}
    if roll < 0.35 and marked:
        return "unskip", [choose.choice(marked)], {}
    options = {}
    if choose.random() < (0.9 if run.state == "succeeded" else 0.2):
        options["from_step"] = some_step("succeeded", "failed")
    if choose.random() < 0.3:
        options["skip"] = [some_step("succeeded", "failed")]
    if choose.random() < 0.2:
        options["vars"] = choose.choice([{"v": choose.randrange(6)}, {"list": choose.choice(LISTS)}])
    return "restart", [], options


def script_for(seed, *, undo_may_fail):
    def script(run, path, number):
        choose = random.Random(f"{seed} {run} {path} {number}")
        failure_rate = 0.3 if "@" not in path else 0.15 * (undo_may_fail or "@undo" not in path)
        return None if choose.random() < failure_rate else choose.randrange(10, 1000)

    return script


@pytest.mark.parametrize("seed", SEEDS)
def test_the_core_does_what_the_oracle_predicts(sim, seed):
    choose, in_order = random.Random(seed), seed % 3 != 0
    documents = TimelessPipelines(choose, in_order=in_order, depth=choose.randint(1, 3)).documents()
    comparison = Comparison(sim, documents, script_for(seed, undo_may_fail=in_order), in_order=in_order)
    for _ in range(COMMANDS):
        name, args, options = random_command(choose, comparison.expected)
        comparison.command(name, *args, **options)
