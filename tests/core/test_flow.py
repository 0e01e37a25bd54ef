"""Flow, handlers, routes, stop and pause."""

import pytest

from loadplan_machines.core import groups
from loadplan_machines.errors import Forbidden, WrongState
from loadplan_machines.outcome import Outcome
from tests.support.simulation import group, pipeline, task

PAGE = {"page": [task("h")]}


def test_a_serial_passes_over_omitted_steps_and_ends_at_a_failure(sim):
    omitted = [task("x", enabled=False, on_success="stop"), task("y", when="1 > 2", on_success="stop")]
    sim.start(pipeline(*omitted, task("a"), task("b")))
    assert sim.play(fail=["a"]) == ["a"]
    assert sim.states() == {
        "x": "skipped disabled",
        "y": "skipped condition",
        "a": "failed error",
        "b": "pending",
    }


def test_a_condition_that_cannot_be_evaluated_fails_its_step_without_retries(sim):
    sim.start(
        pipeline(task("a", when="vars.l[3] > 1", retry=2, exception="page"), vars={"l": [1]}, exceptions=PAGE)
    )
    assert sim.play() == ["h"]
    assert sim.run().failure.message.startswith("when: ")


def test_no_state_changes_until_aborted_work_is_gone(sim):
    sim.start(pipeline(group("g", "parallel", task("a"), task("b"), task("c"), max_parallel=2)))
    sim.finish("a", "failed")
    assert sim.states() == {"g": "running", "g/a": "failed error", "g/b": "running", "g/c": "pending"}
    sim.finish("b", "aborted")
    assert sim.states() == {"g": "failed child", "g/a": "failed error", "g/b": "stopped", "g/c": "pending"}


def test_a_task_that_finished_as_it_was_aborted_has_succeeded(sim):
    sim.start(pipeline(task("a", timeout=5), task("b")))
    sim.wait(5)
    assert sim.aborted
    sim.finish("a")
    assert sim.names_running() == ["b"]


def test_an_outcome_for_an_earlier_try_is_dropped(sim):
    sim.start(pipeline(task("a", retry=1)))
    [first] = sim.running
    sim.finish("a", "failed")
    sim.core.finish(first, Outcome("succeeded"))
    sim.settle()
    assert sim.states() == {"a": "running"}


def test_retries_back_off_and_each_has_its_own_timeout(sim):
    sim.start(pipeline(task("a", timeout=5, retry={"times": 2, "delay": 10, "backoff": 3})))
    for delay in (10, 30):
        sim.wait(5)
        sim.play()
        sim.wait(delay - 1)
        assert sim.states() == {"a": "waiting"}
        sim.wait(1)
        assert sim.states() == {"a": "running"}
    sim.wait(5)
    sim.play()
    assert sim.states() == {"a": "failed timeout"}


def test_a_step_aborted_in_its_handler_fails_with_its_own_error_and_takes_no_route(sim):
    inner = task("a", exception={"run": "page", "then": "ignore"}, on_failure={"goto": "z"})
    sim.start(pipeline(group("g", "serial", inner, task("b"), timeout=9), task("z"), exceptions=PAGE))
    sim.finish("a", "failed")
    sim.wait(9)
    assert sim.play() == ["h"]
    assert sim.run().find("g/a").error == "a broke"
    expected = {"g": "failed timeout", "g/a": "failed error", "g/a/@exception/h": "stopped"}
    assert sim.states() == expected | {"g/b": "pending", "z": "pending"}


def test_a_handler_sees_where_the_first_failure_began(sim):
    steps = group("g", "serial", task("a", on_failure="continue"), task("b"), exception="page")
    sim.start(pipeline(steps, exceptions={"page": [task("h", shell="tell {{ error }}")]}))
    sim.play(fail=["a", "b"])
    assert sim.seen_by("h")["error"] == {"step": "g/a", "reason": "error", "message": "a broke"}


def test_a_jump_bypasses_at_once_and_replaces_the_routes_of_the_group_that_it_leaves(sim):
    leaving = group("g", "serial", task("a", on_failure={"goto": "z"}), task("b"), exception="page")
    sim.start(pipeline(leaving | {"on_failure": "stop"}, task("c"), task("z"), exceptions=PAGE))
    sim.finish("a", "failed")
    assert sim.states()["c"] == "skipped bypassed"
    assert sim.play() == ["h", "z"]
    assert sim.run().state == "failed"


def test_each_loop_item_has_its_own_variables(sim):
    body = [task("get", output="v"), task("use", shell="x {{ vars.v }} {{ vars.t }} {{ item }}")]
    sim.start(pipeline({"name": "l", "for_each": ["x", "y"], "as": "t", "do": body, "output": "all"}))
    sim.finish("1/get", output="second")
    assert sim.seen_by("use") == {"vars": {"v": "second", "t": "y"}, "item": "y"}
    sim.play()
    assert sim.run().root.written == {"all": [{"v": "get"}, {"v": "second"}]}


def test_loop_items_get_nodes_only_as_they_start(sim):
    sim.start(pipeline({"name": "l", "for_each": list(range(5000)), "do": task("a"), "max_parallel": 3}))
    assert len(sim.run().find("l").children) == 3


def test_a_long_stretch_without_workers_leaves_room_for_other_runs(sim):
    sim.start(pipeline(task("a"), {"for_each": list(range(3000)), "do": {"set": {"v": 1}}}))
    sim.end_try(*sim.running, Outcome("succeeded"))
    assert not sim.core.settle()
    sim.settle()
    assert sim.run().state == "succeeded"


def test_an_output_that_does_not_fit_its_declared_type_fails_the_step(sim):
    sim.start(pipeline(task("a", output="n"), vars={"n": 0}))
    sim.finish("a", output="many")
    assert "expected an integer" in sim.run().failure.message


def test_only_approvers_resolve_or_get_past_an_approval(sim):
    gate = {"name": "gate", "approval": "Publish?", "approvers": ["cfo"]}
    sim.start(pipeline(task("a"), group("g", "serial", gate), task("b"), vars={"v": 1}))
    for deed in (lambda: sim.skip("gate"), lambda: sim.skip("g")):
        with pytest.raises(Forbidden):
            deed()
    sim.play(fail=["a"])
    with pytest.raises(Forbidden):
        sim.restart(skip=["a"], from_step="b")
    sim.restart()
    sim.play()
    with pytest.raises(Forbidden):
        sim.approve("gate")
    sim.approve("gate", actor="cfo")
    with pytest.raises(WrongState):
        sim.approve("gate", actor="cfo")
    sim.play(fail=["b"])
    for changed in ({"vars": {"v": 2}}, {"latest": True}):
        with pytest.raises(Forbidden):
            sim.restart(**changed)
    assert sim.restart(vars={"v": 2}, actor="cfo")["g/gate"] == "keep"


def test_a_rejection_runs_the_handler(sim):
    sim.start(pipeline({"name": "gate", "approval": "Publish?", "exception": "page"}, exceptions=PAGE))
    sim.approve("gate", approve=False)
    assert sim.play() == ["h"]
    assert sim.states()["gate"] == "failed rejected"


def test_a_rejection_can_be_ignored(sim):
    sim.start(pipeline({"name": "gate", "approval": "Publish?", "exception": {"then": "ignore"}}))
    sim.approve("gate", approve=False)
    assert (sim.run().state, sim.run().warnings) == ("succeeded", 1)


def test_stop_starts_no_retry_or_handler_but_takes_routes_and_runs_finally(sim):
    failing = task("a", retry=1, exception="page", on_failure={"goto": "c"})
    sim.start(pipeline(failing, task("b"), task("c"), exceptions=PAGE) | {"finally": [task("f")]})
    sim.stop()
    assert sim.play(fail=["a"]) == ["a", "f"]
    assert sim.states() == {
        "a": "failed error",
        "b": "skipped bypassed",
        "c": "pending",
        "@finally/f": "succeeded",
    }
    assert sim.run().state == "stopped"


def test_a_stopped_run_with_nothing_left_to_do_has_succeeded(sim):
    sim.start(pipeline(task("a"), task("b", enabled=False)))
    sim.stop()
    sim.play()
    assert sim.run().state == "succeeded"


def test_only_a_second_stop_now_aborts_finally(sim):
    sim.start(pipeline(task("a")) | {"finally": [task("f")]})
    sim.stop(now=True)
    sim.finish("a", "aborted")
    assert (sim.names_running(), sim.aborted) == (["f"], set())
    sim.stop(now=True)
    sim.play()
    assert sim.states() == {"a": "stopped", "@finally/f": "stopped"}


def test_a_failing_finally_fails_a_run_that_was_being_stopped_too_late(sim):
    sim.start(pipeline(task("a")) | {"finally": [task("f")]})
    sim.stop()
    sim.play(fail=["f"])
    assert (sim.run().state, sim.run().failure.step) == ("failed", "@finally/f")


def test_pause_holds_the_tasks_of_children_too(sim):
    sim.start(pipeline({"name": "k", "call": "kid"}), pipeline(task("a"), task("b"), name="kid"))
    sim.pause()
    sim.pause()
    assert sim.play() == ["a"]
    assert sim.run("c1").state == "paused"
    sim.resume()
    assert sim.play() == ["b"]


def test_a_paused_run_ends_with_its_last_task(sim):
    for id, fail, ending in (("good", [], "succeeded"), ("bad", ["a"], "failed")):
        sim.start(pipeline(task("a")), id=id)
        sim.pause(id)
        sim.play(fail)
        assert sim.run(id).state == ending


def test_a_bug_fails_only_its_own_run_and_only_once_its_tasks_are_gone(sim):
    sim.start(pipeline(task("z"), name="other"), id="other", pipeline="other")
    sim.start(
        pipeline(
            group("g", "parallel", task("a"), group("s", "serial", task("b"), {"for_each": [1], "do": []}))
        )
    )
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(groups, "_fix_list", lambda node: 1 / 0)
        sim.finish("b")
    sim.core.bugs.clear()
    assert sim.run().state == "running"
    sim.play()
    assert (sim.run().state, sim.run("other").state) == ("failed", "succeeded")
    assert "a bug in loadplan" in sim.run().failure.message
    sim.restart()
    assert sim.play() == ["a", "b"]
    assert sim.run().state == "succeeded"


def test_a_queued_task_is_pending_until_one_remote_worker_claims_it(sim):
    sim.core.settings = sim.core.settings._replace(has_broker=True)
    sim.start(pipeline(task("a", queue="etl", retry=1)))
    for state, outcome in (("pending", "failed"), ("waiting", "succeeded")):
        assert sim.states() == {"a": state}
        sim.note_start(sim.core.claim(sim.offered[-1]))
        assert sim.core.claim(sim.offered[-1]) is None
        sim.finish("a", outcome)
    assert sim.run().state == "succeeded"


def test_a_value_that_repeats_one_list_many_times_is_refused_without_being_written_out(sim):
    steps = [{"set": {"a": ["{{ vars.a }}"] * 3000}} for _ in range(2)]
    sim.start(pipeline(*steps, vars={"a": list(range(50))}))
    assert "limit of 64 MiB" in sim.run().failure.message
