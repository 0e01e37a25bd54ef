"""Rollback, and what a crash does to runs."""

import pytest

from loadplan_machines.errors import WrongState
from tests.support.simulation import group, pipeline, task


def undoable(name, **keys):
    return task(name, undo=task(f"undo-{name}"), **keys)


def test_every_attempts_work_is_undone_with_the_variables_of_its_time(sim):
    step = task("a", output="v", undo=task("u", shell="x {{ vars.v }} {{ item }}"))
    sim.start(pipeline({"name": "l", "for_each": "{{ vars.l }}", "do": step}, task("b"), vars={"l": ["x"]}))
    sim.play(outputs={"a": 1})
    sim.restart(from_step="l", vars={"l": ["y"]})
    sim.play(outputs={"a": 2})
    sim.crash()
    assert [tuple(step) for step in sim.rollback()] == [
        ("l/0/a", "undo", "r", 2),
        ("l/0/a", "undo", "r", 1),
        ("b", "none", "r", 2),
    ]
    assert sim.seen_by("u") == {"vars": {"v": 2}, "item": "y"}
    sim.finish("u")
    assert sim.seen_by("u") == {"vars": {"v": 1}, "item": "x"}
    sim.play()
    assert sim.states()["l/0/a"] == "undone"


def test_a_step_is_undone_from_whatever_state_a_later_attempt_left_it_in(sim):
    names = ["skipped", "ignored", "failed", "stopped", "pending"]
    steps = [undoable(name) for name in names]
    steps[0]["when"], steps[1]["exception"] = "vars.v < 3", {"then": "ignore"}
    steps[2]["on_failure"] = "continue"
    sim.start(pipeline(*steps, vars={"v": 1}))
    sim.play()
    sim.restart(from_step="skipped")
    sim.play()
    sim.restart(from_step="skipped", vars={"v": 3})
    sim.finish("ignored", "failed")
    sim.finish("failed", "failed")
    sim.stop(now=True)
    sim.play()
    sim.rollback()
    for name in reversed(names):
        sim.finish(f"undo-{name}")
    assert [sim.states()[name].split()[0] for name in names[:-1]] == names[:-1]
    assert len(sim.play()) == 5
    assert {sim.states()[name] for name in names} == {"undone"}


def test_partial_work_is_recorded_only_if_a_task_was_launched(sim):
    steps = [undoable(name, undo_partial=True, on_failure="continue") for name in ("never", "began")]
    sim.start(pipeline(*steps))
    sim.end_try(*sim.running, sim.outcome("failed")._replace(launched=False))
    sim.settle()
    sim.play(fail=["began"])
    sim.rollback()
    assert sim.play() == ["undo-began"]


def test_a_halted_undo_resumes_at_its_failed_step_or_is_passed_over_or_is_mended(sim):
    sim.start(pipeline(undoable("a"), task("b", undo=[task("u1"), task("u2")])))
    sim.play()
    sim.rollback()
    assert sim.play(fail=["u2"]) == ["u1", "u2"]
    sim.rollback()
    assert sim.play(fail=["u2"]) == ["u2"]
    assert ("b", "skip", "r", 1) in sim.rollback(skip=["b"])
    assert sim.play(fail=["undo-a"]) == ["undo-a"]
    sim.apply(pipeline(task("a", undo=task("mended"))))
    sim.rollback(latest=True)
    assert sim.play() == ["mended"]
    assert sim.run().state == "rolled_back"


def test_the_work_of_a_step_that_a_newer_version_removed_is_still_undone(sim):
    sim.start(pipeline(undoable("a"), task("b")))
    sim.play(fail=["b"])
    sim.apply(pipeline(task("b")))
    sim.restart(latest=True)
    sim.play()
    sim.rollback()
    assert sim.play() == ["undo-a"]


def test_stop_halts_a_rollback_before_its_next_undo(sim):
    sim.start(pipeline(undoable("a"), undoable("b"), {"sleep": 5}))
    sim.play()
    sim.stop()
    sim.rollback()
    sim.stop()
    assert sim.play() == ["undo-b"]
    assert sim.run().state == "rollback_failed"


def test_a_rollback_waits_for_no_live_relative_but_refuses(sim):
    sim.start(pipeline({"call": "kid"}, task("z")), pipeline(undoable("a"), name="kid"))
    sim.finish("a")
    with pytest.raises(WrongState, match="its parent r is running"):
        sim.rollback("c1")


def test_there_is_no_automatic_rollback_when_only_finally_failed(sim):
    sim.start(pipeline(undoable("a"), rollback="on_failure") | {"finally": [task("f")]})
    assert sim.play(fail=["f"]) == ["a", "f"]
    assert sim.run().state == "failed"


def test_an_automatic_rollback_can_be_late_and_an_interrupted_undo_halts_it(sim):
    late = {"late": {"after": 5, "run": "warn"}, "exceptions": {"warn": [task("w")]}}
    sim.start(pipeline(undoable("a"), task("b"), rollback="on_failure", **late))
    sim.finish("a")
    sim.finish("b", "failed")
    sim.wait(5)
    assert sim.names_running() == ["undo-a", "w"]
    sim.crash()
    assert (sim.run().state, sim.run().failure.reason) == ("rollback_failed", "interrupted")


def test_timers_outlive_a_crash(sim):
    sim.start(pipeline({"name": "nap", "sleep": 100}, task("a")))
    sim.crash(down_s=60)
    sim.wait(39)
    assert not sim.running
    sim.wait(1)
    assert sim.names_running() == ["a"]


def test_a_server_carries_on_each_run_in_the_state_that_it_was_in(sim):
    sim.start(pipeline({"sleep": 9}, task("a")), id="paused")
    sim.pause("paused")
    sim.start(pipeline(task("a"), task("b"), max_active_runs=1), id="queued")
    sim.start(pipeline({"sleep": 9}) | {"finally": [{"sleep": 9}]}, id="stopping")
    sim.stop("stopping")
    sim.crash()
    assert [run.id for run in sim.core.live.values() if run.state == run.id] == [
        "paused",
        "queued",
        "stopping",
    ]


def test_without_a_server_a_crashed_run_stays_as_it_is(sim):
    sim.start(pipeline(group("g", "serial", task("a", retry={"interrupted": True}), timeout=5)))
    sim.crash(on_server=False, down_s=1)
    sim.wait(100)
    assert (sim.run().state, sim.states(), sim.running) == (
        "suspended",
        {"g": "running", "g/a": "running"},
        {},
    )


def test_restarting_a_suspended_run_stops_it_without_finally_or_handlers(sim):
    sim.start(
        pipeline(task("a", exception="page"), exceptions={"page": [task("h")]}) | {"finally": [task("f")]}
    )
    sim.crash(on_server=False)
    sim.restart()
    assert sim.play() == ["a", "f"]
    assert sim.run().attempt == 2
