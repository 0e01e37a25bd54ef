"""Restart and skip."""

import pytest

from loadplan_machines.errors import Invalid, NotFound, WrongState
from tests.support.simulation import group, pipeline, task


def failed(sim, document, *fail, **options):
    sim.start(document, **options)
    sim.play(fail)


def test_the_preview_says_why_and_points_out_what_repeats(sim):
    failed(
        sim, pipeline(task("a"), group("g", "parallel", task("b"), task("c")), task("d", enabled=False)), "c"
    )
    assert [tuple(step) for step in sim.preview()] == [
        ("a", "keep", "it is done (succeeded)", False),
        ("g", "run", "it failed", False),
        ("g/b", "run", "'g' restarts all its children", True),
        ("g/c", "run", "'g' restarts all its children", False),
        ("d", "skip", "it is disabled", False),
    ]


def test_what_a_step_that_starts_afresh_wrote_is_forgotten(sim):
    steps = [task("a", shell="x {{ vars.v }}", on_failure="continue"), task("b", output="v")]
    failed(sim, pipeline(*steps, vars={"v": "default"}), "a")
    sim.restart()
    assert sim.seen_by("a") == {"vars": {"v": "default"}}


def test_an_override_outranks_a_kept_write_and_lasts(sim):
    failed(sim, pipeline({"set": {"n": 1}}, task("a", shell="x {{ vars.n }}")), "a")
    with pytest.raises(Invalid, match="did you mean 'n'"):
        sim.restart(vars={"nn": "5"})
    for overrides in ({"n": "5"}, {}):
        sim.restart(vars=overrides)
        assert sim.seen_by("a") == {"vars": {"n": 5}}
        sim.play(fail=["a"])


def test_only_finally_repeats_when_only_it_failed(sim):
    failed(sim, pipeline(task("a"), restart="all_children") | {"finally": [task("e"), task("f")]}, "f")
    sim.restart()
    assert sim.play() == ["e", "f"]


def test_a_case_chooses_again_only_if_its_condition_is_what_failed(sim):
    branches = [task("a", when="vars.l[1] > 5"), task("b")]
    failed(sim, pipeline(group("pick", "case", *branches), vars={"l": [1]}))
    assert sim.states()["pick/a"] == "failed error"
    sim.restart(vars={"l": [1, 2]})
    assert sim.play(fail=["b"]) == ["b"]
    sim.restart(vars={"l": [1, 9]})
    assert sim.play() == ["b"]


def test_from_refuses_what_was_not_chosen_reached_or_finished(sim):
    case = group("pick", "case", task("x", when="false"), task("y"))
    failed(sim, pipeline(case, task("a"), group("g", "serial", task("b"))), "a")
    for step, why in (("x", "did not choose"), ("b", "never reached"), ("g", "'a' before it is unfinished")):
        with pytest.raises(WrongState, match=why):
            sim.restart(from_step=step)
    assert sim.run().attempt == 1


def test_from_reaches_into_an_ignored_group_and_past_a_kept_jump(sim):
    forgiven = group("g", "serial", task("a"), task("b"), exception={"then": "ignore"})
    failed(sim, pipeline(forgiven, task("c", on_success="stop"), task("d")), "b")
    sim.restart(from_step="d")
    assert sim.play() == ["d"]
    sim.restart(from_step="b")
    assert sim.play() == ["b", "c"]
    assert sim.run().warnings == 0


def test_latest_runs_new_steps_only_where_the_flow_resumes(sim):
    before = [group("g", "serial", task("a")), task("j", on_success={"goto": "gone"}), task("over")]
    failed(sim, pipeline(*before, task("gone", on_failure="continue"), task("z")), "gone")
    edited = group("g", "serial", task("a", shell="other"), task("in-kept"))
    sim.apply(pipeline(task("first"), edited, task("j"), task("jumped"), task("over"), task("z")))
    assert "edited" in {step.path: step.reason for step in sim.preview(latest=True)}["g/a"]
    sim.restart(latest=True)
    assert sim.play() == ["first", "z"]
    assert sim.states()["g/in-kept"] == sim.states()["jumped"] == "skipped bypassed"


def test_latest_needs_a_value_for_a_new_required_variable(sim):
    failed(sim, pipeline(task("a")), "a")
    sim.apply(
        pipeline(task("a", shell="x {{ vars.day }} {{ vars.n }}"), vars={"day": {"type": "integer"}, "n": 7})
    )
    with pytest.raises(Invalid, match="day"):
        sim.restart(latest=True)
    sim.restart(latest=True, vars={"day": "3"})
    assert sim.seen_by("a") == {"vars": {"day": 3, "n": 7}}


def test_a_skipped_failure_is_where_its_serial_resumes_only_once(sim):
    failed(sim, pipeline(task("a", on_failure="continue"), task("b"), task("c")), "a")
    sim.skip("a")
    sim.restart()
    assert sim.play(fail=["c"]) == ["b", "c"]
    sim.restart()
    assert sim.play() == ["c"]


def test_a_skipped_step_follows_its_success_route_and_the_preview_knows(sim):
    failed(sim, pipeline(task("a", on_success={"goto": "c"}), task("b"), task("c")), "a")
    assert sim.restart(skip=["a"]) == {"a": "skip", "b": "skip", "c": "run"}
    assert sim.play() == ["c"]


def test_a_step_kept_once_writes_and_jumps_again(sim):
    steps = [task("a", output="v"), task("b", output="v", on_success={"goto": "d"}), task("c")]
    failed(sim, pipeline(*steps, task("d", shell="x {{ vars.v }}"), restart="all_children"), "d")
    sim.restart(skip=["b"])
    assert sim.play() == ["a", "d"]
    assert sim.seen_by("d") == {"vars": {"v": "b"}}


def test_restart_cannot_skip_what_it_would_not_run_and_leaves_no_mark(sim):
    failed(sim, pipeline(task("a"), task("b")), "b")
    with pytest.raises(WrongState, match="would not run 'a'"):
        sim.restart(skip=["b", "a"])
    assert sim.states() == {"a": "succeeded", "b": "failed error"}


def test_restart_skips_a_step_that_was_ignored_or_bypassed(sim):
    steps = [task("a", exception={"then": "ignore"}, on_success={"goto": "c"}), task("b"), task("c")]
    failed(sim, pipeline(*steps, restart="all_children"), "a", "c")
    sim.restart(skip=["a", "b"])
    assert sim.states() == {"a": "skipped operator", "b": "skipped operator", "c": "running"}


def test_unskip_restores_what_the_mark_covered(sim):
    sim.start(pipeline(group("g", "parallel", task("a"), task("b")), task("c")))
    sim.play(fail=["a"])
    before = sim.states()
    sim.skip("a", "b", "c")
    sim.unskip("a", "b", "c")
    assert sim.states() == before


def test_unskip_after_a_restart_lets_the_step_resume(sim):
    failed(sim, pipeline(group("g", "serial", task("a"), task("b"))), "b")
    sim.apply(pipeline(task("new"), group("g", "serial", task("a"), task("b"))))
    sim.restart(skip=["g"], latest=True)
    sim.unskip("g")
    assert sim.play() == ["new", "b"]


def test_a_step_that_the_flow_has_passed_stays_skipped_until_it_starts_afresh(sim):
    sim.start(pipeline(task("a"), task("b"), restart="all_children"), skip=["a"])
    sim.unskip("a")
    assert sim.states()["a"] == "skipped operator"
    sim.play(fail=["b"])
    sim.restart()
    assert sim.play() == ["a", "b"]


def test_in_a_paused_run_a_mark_on_the_next_step_can_be_taken_back(sim):
    sim.start(pipeline(task("a"), task("b"), task("c")))
    sim.pause()
    sim.play()
    sim.skip("b")
    sim.unskip("b")
    sim.resume()
    assert sim.play() == ["b", "c"]


def test_skipping_a_waiting_step_moves_the_flow_on_with_the_supplied_output(sim):
    sim.start(pipeline(task("a", retry={"delay": 60}, output="v"), task("b", shell="x {{ vars.v }}")))
    sim.finish("a", "failed")
    sim.skip("a", output=("007",))
    assert sim.seen_by("b") == {"vars": {"v": "007"}}


def test_a_mark_in_a_loop_item_is_dropped_when_its_element_changes(sim):
    loop = {"name": "l", "for_each": "{{ vars.l }}", "do": task("a")}
    failed(sim, pipeline(loop, vars={"l": ["x", "y"]}, restart="all_children"), "a")
    sim.skip("l/0/a", "l/1/a")
    sim.restart(vars={"l": ["x", "other"]})
    assert [start.node.path for start in sim.running.values()] == ["l/1/a"]
    assert any("mark is dropped" in event.note for event in sim.events)


def test_a_step_is_named_by_its_path_or_a_unique_tail(sim):
    sim.start(
        pipeline(task("hold"), task("a"), *(group(name, "serial", task("a"), task("b")) for name in "gh"))
    )
    with pytest.raises(WrongState, match="g/b, h/b"):
        sim.skip("b")
    with pytest.raises(NotFound, match="did you mean 'hold'"):
        sim.skip("hodl")
    sim.skip("a")
    assert [path for path, state in sim.states().items() if state == "skipped operator"] == ["a"]


def test_a_failed_finally_step_can_be_skipped(sim):
    failed(sim, pipeline(task("a")) | {"finally": [task("f")]}, "f")
    sim.restart(skip=["f"])
    assert sim.run().state == "succeeded"


def test_an_ignored_step_that_starts_afresh_is_no_longer_a_warning(sim):
    failed(
        sim, pipeline(task("a", exception={"then": "ignore"}), task("b"), restart="all_children"), "a", "b"
    )
    assert sim.run().warnings == 1
    sim.restart()
    assert sim.play() == ["a", "b"]
    assert sim.run().warnings == 0


def test_an_override_outranks_what_a_skipped_group_wrote(sim):
    steps = [group("g", "serial", task("a", output="v"), task("b")), task("c", shell="x {{ vars.v }}")]
    failed(sim, pipeline(*steps, vars={"v": "default"}), "b")
    sim.restart(skip=["g"], vars={"v": "mine"})
    assert sim.seen_by("c") == {"vars": {"v": "mine"}}


def test_a_dropped_mark_takes_its_output_with_it(sim):
    body = [task("a", shell="x {{ vars.v }}", output="v")]
    loop = {"name": "l", "for_each": "{{ vars.l }}", "do": body}
    failed(sim, pipeline(loop, vars={"l": ["x"], "v": "default"}, restart="all_children"), "a")
    sim.skip("l/0/a", output=("meant for x",))
    sim.restart(vars={"l": ["y"]})
    assert sim.seen_by("a") == {"vars": {"v": "default"}}


def test_a_branch_that_is_no_longer_chosen_forgets_what_it_was_to_keep(sim):
    case = group("pick", "case", task("a", when="vars.n == 1", output="v"), task("b"))
    steps = [case, task("c", shell="x {{ vars.v }}")]
    failed(sim, pipeline(*steps, vars={"n": 1, "v": "default"}, restart="all_children"), "c")
    sim.restart(skip=["a"], vars={"n": 2})
    sim.finish("b")
    assert sim.seen_by("c") == {"vars": {"v": "default"}}


def test_what_follows_a_removed_failure_starts_afresh_even_if_it_failed_too(sim):
    after = group("g", "serial", task("a"), task("b"))
    failed(sim, pipeline(task("gone", on_failure="continue"), after), "gone", "b")
    sim.apply(pipeline(after))
    sim.restart(latest=True)
    assert sim.play() == ["a", "b"]


def test_restart_cannot_skip_a_succeeded_step_in_the_child_of_a_kept_call(sim):
    sim.start(pipeline({"name": "c", "call": "kid"}, task("z")), pipeline(task("a"), name="kid"))
    sim.play(fail=["z"])
    with pytest.raises(WrongState, match="would not run 'c/a'"):
        sim.restart(skip=["c/a"])


def test_only_finally_repeats_also_after_a_restart_that_was_stopped_in_the_queue(sim):
    document = pipeline(task("a"), restart="all_children", max_active_runs=1) | {"finally": [task("f")]}
    failed(sim, document, "f")
    sim.start(id="other")
    sim.restart()
    sim.stop()
    sim.play()
    sim.restart()
    assert sim.play() == ["f"]


def test_skipping_a_task_between_its_tries_records_its_partial_work(sim):
    sim.start(pipeline(task("a", retry={"delay": 60}, undo=task("u"), undo_partial=True)))
    sim.finish("a", "failed")
    sim.skip("a")
    sim.rollback()
    assert sim.play() == ["u"]


def test_what_a_group_kept_once_wrote_again_lasts_into_a_restart_from_inside_it(sim):
    inner = group("g", "serial", task("x", output="v"), task("y", shell="x {{ vars.v }}"))
    failed(sim, pipeline(task("a", output="v"), inner, task("z"), restart="all_children"), "z")
    sim.restart(skip=["g"])
    assert sim.play() == ["a", "z"]
    sim.restart(from_step="y")
    assert sim.seen_by("y") == {"vars": {"v": "x"}}


def test_outputs_supplied_for_neighbours_keep_their_order_across_a_restart(sim):
    steps = [task("t"), task("a", output="v"), task("b", output="v"), task("c", shell="x {{ vars.v }}")]
    sim.start(pipeline(*steps))
    sim.skip("b", output=("second",))
    sim.skip("a", output=("first",))
    sim.play(fail=["c"])
    sim.restart()
    assert sim.seen_by("c") == {"vars": {"v": "second"}}


def test_the_preview_does_not_trust_a_skipped_steps_jump_that_another_may_land_behind(sim):
    steps = [task("a", on_success={"goto": "c"}), task("b", on_success="stop"), task("c")]
    failed(sim, pipeline(*steps), "a")
    assert sim.restart(skip=["b"])["c"] == "run"
    assert sim.play() == ["a", "c"]


def test_a_kept_calls_new_child_gets_the_variables_of_its_time_after_they_were_written_again(sim):
    call = {"name": "c", "call": "kid", "mode": "async", "with": {"v": "{{ vars.v }}"}}
    steps = [task("first"), group("g", "serial", {"set": {"v": 2}}, call)]
    kid = pipeline(task("a", shell="x {{ vars.v }}"), name="kid", vars={"v": 0})
    sim.start(pipeline(*steps, vars={"v": 1}), kid)
    sim.play(fail=["a"])
    sim.restart(from_step="first", skip=["g"])
    sim.play(fail=["a"])
    sim.restart()
    assert sim.seen_by("a") == {"vars": {"v": 2}}


def test_the_preview_shows_the_child_that_restarts_inside_a_skipped_group(sim):
    call = {"name": "c", "call": "kid", "mode": "async", "restart": "failed_task"}
    sim.start(pipeline(group("g", "serial", call, task("t"))), pipeline(task("k"), name="kid"))
    sim.play(fail=["k", "t"])
    assert sim.restart(skip=["g"])["g/c/k"] == "run"
    assert sim.play() == ["k"]


def test_a_kept_calls_new_child_gets_what_a_step_that_starts_afresh_had_written(sim):
    call = {"name": "c", "call": "kid", "mode": "async", "with": {"v": "{{ vars.v }}"}}
    kid = pipeline(task("k", shell="x {{ vars.v }}"), name="kid", vars={"v": ""})
    sim.start(pipeline(task("a", output="v"), call, vars={"v": "default"}, restart="all_children"), kid)
    sim.play(fail=["k"])
    sim.restart(skip=["c"])
    assert sim.seen_by("k") == {"vars": {"v": "a"}}
