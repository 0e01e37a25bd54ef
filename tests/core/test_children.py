"""Child runs, through restarts, skips and stops."""

import pytest

from loadplan_machines.errors import WrongState
from tests.support.simulation import group, pipeline, task

KID = pipeline(task("a"), group("g", "serial", task("b"), task("c")), name="kid")


def call(name="k", **keys):
    return {"name": name, "call": "kid", **keys}


def test_a_call_gives_its_childs_variables_and_its_childs_error(sim):
    kid = pipeline(task("a", output="rows"), name="kid", vars={"day": 0})
    sim.start(pipeline(call(output="got", **{"with": {"day": "{{ 1 + 1 }}"}})), kid)
    sim.play(fail=["a"])
    assert sim.run().failure.message == "run c1 of kid failed at a: a broke"
    sim.restart()
    sim.play()
    assert sim.run().root.written == {"got": {"day": 2, "rows": "a"}}


def test_a_computed_name_that_finds_nothing_says_that_it_must_be_applied(sim):
    sim.start(pipeline({"call": "{{ 'k' ~ 'id' }}"}))
    assert (
        sim.run().failure.message == "a computed name finds no file, and no pipeline 'kid' has been applied"
    )


def test_calls_nest_only_so_deep(sim):
    sim.start(pipeline({"call": "p"}))
    assert sim.run().state == "failed"
    assert "calls nest more than 32 deep" in sim.run("c32").failure.message


def test_a_call_that_could_never_get_room_fails_instead_of_hanging(sim):
    sim.start(pipeline({"call": "p"}, max_active_runs=1))
    assert "would wait for ever" in sim.run().failure.message


def test_a_child_that_has_since_succeeded_is_not_run_again(sim):
    sim.start(pipeline(call(), task("z")), KID)
    sim.play(fail=["c"])
    sim.restart("c1")
    sim.restart()
    assert sim.play() == ["c", "z"]


def test_a_child_that_was_rolled_back_is_replaced_and_one_that_is_half_rolled_back_refuses(sim):
    sim.start(
        pipeline(call(restart="failed_task")), pipeline(task("a", undo=task("u")), task("b"), name="kid")
    )
    sim.play(fail=["b"])
    sim.rollback("c1")
    sim.play(fail=["u"])
    with pytest.raises(WrongState, match="rollback of run c1"):
        sim.restart()
    sim.rollback("c1")
    sim.play()
    sim.restart()
    assert sim.play() == ["a", "b"]


def test_the_preview_and_from_reach_into_a_child(sim):
    sim.start(pipeline(call(restart="failed_task"), task("z")), KID)
    sim.play(fail=["c"])
    assert sim.restart() == {
        "k": "run",
        "k/a": "keep",
        "k/g": "run",
        "k/g/b": "keep",
        "k/g/c": "run",
        "z": "run",
    }
    sim.play()
    sim.restart(from_step="b")
    assert sim.play() == ["b", "c", "z"]


def test_a_mark_beyond_a_call_applies_to_every_child_that_it_starts(sim):
    sim.start(pipeline(call()), KID, skip=["b"])
    assert sim.play(fail=["c"]) == ["a", "c"]
    sim.restart()
    assert sim.play(fail=["c"]) == ["a", "c"]
    sim.unskip("k/g/b")
    sim.restart(skip=["k/g/c"])
    assert sim.play() == ["a", "b"]


def test_skipping_a_waiting_call_aborts_its_child_first(sim):
    sim.start(pipeline(call(), task("z")), KID)
    sim.skip("k")
    assert sim.states()["k"] == "waiting"
    assert sim.play() == ["a", "z"]
    assert (sim.run().state, sim.run("c1").state) == ("succeeded", "stopped")


def test_a_skipped_waiting_wait_settles_nothing_but_a_skipped_failed_one_does(sim):
    sim.start(pipeline(call(mode="async"), {"name": "w", "wait": "children"}), KID)
    sim.skip("w")
    sim.play(fail=["a"])
    assert (sim.run().state, sim.run().failure.step) == ("failed", "k")
    sim.start(id="second")
    sim.play(fail=["a"])
    sim.restart("second", skip=["w"])
    assert sim.run("second").state == "succeeded"


def test_the_new_child_of_a_kept_call_gets_the_variables_of_its_time(sim):
    kid = pipeline(task("a", shell="x {{ vars.t }}"), name="kid", vars={"t": ""})
    start = call(mode="async", **{"with": {"t": "{{ vars.t }}"}})
    sim.start(pipeline({"set": {"t": "early"}}, start, {"set": {"t": "late"}}, {"wait": "children"}), kid)
    sim.play(fail=["a"])
    sim.restart()
    assert sim.seen_by("a") == {"vars": {"t": "early"}}
    sim.play()
    assert sim.run().state == "succeeded"


def test_a_child_that_cannot_be_replaced_gets_a_notice_and_still_fails_its_parent(sim):
    sim.start(pipeline(call(mode="async")), KID)
    sim.play(fail=["a"])
    sim.apply(KID | {"vars": {"needed": {"type": "date"}}})
    sim.restart()
    assert sim.run().state == "failed"
    assert any("was not restarted" in event.note for event in sim.events)


def test_wait_tolerates_failures_as_warnings(sim):
    sim.start(
        pipeline(call("one", mode="async"), call("two", mode="async"), {"wait": {"max_errors": 1}}), KID
    )
    sim.end_try(next(iter(sim.running)), sim.outcome("failed"))
    sim.play()
    assert (sim.run().state, sim.run().warnings) == ("succeeded", 1)


def test_a_wait_of_another_run_neither_settles_nor_aborts(sim):
    sim.start(pipeline(call(mode="async")), KID)
    sim.start(pipeline({"name": "w", "wait": {"of": "r"}, "timeout": 5}, name="q"), id="q", pipeline="q")
    sim.wait(5)
    assert (sim.states("q"), sim.aborted) == ({"w": "failed timeout"}, set())
    sim.restart("q")
    sim.play()
    assert (sim.run("q").state, sim.run().state) == ("succeeded", "succeeded")


def test_a_detached_child_is_neither_awaited_nor_stopped(sim):
    sim.start(pipeline(call(mode="detached"), {"sleep": 9}), KID)
    sim.stop(now=True)
    assert (sim.run().state, sim.run("c1").state, sim.aborted) == ("stopped", "running", set())


def test_a_child_runs_its_finally_though_it_is_aborted_twice_over(sim):
    kid = pipeline(task("a"), name="kid") | {"finally": [task("f")]}
    sim.start(pipeline(call(mode="async"), {"wait": "children"}), kid)
    sim.stop(now=True)
    sim.play()
    assert sim.states("c1") == {"a": "stopped", "@finally/f": "succeeded"}


def test_latest_moves_a_restarted_child_unless_its_version_is_fixed(sim):
    calls = [call("free", restart="failed_task"), call("fixed", restart="failed_task", version=1)]
    sim.start(pipeline(group("both", "parallel", *calls, restart="failed_children")), KID)
    sim.play(fail=["a"])
    sim.apply(pipeline(task("mended"), name="kid"))
    sim.restart(latest=True)
    assert sim.names_running() == ["mended", "a"]
