"""Slots, pools, the queue of runs, `late` and schedules."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from loadplan_machines.core import pipelines
from loadplan_machines.errors import NotFound, WrongState
from tests.support.simulation import Simulation, group, pipeline, task

NEW_YORK = ZoneInfo("America/New_York")


def steer_pipeline(sim, trigger):
    sim.command(lambda: pipelines.command(sim.core, "p", trigger, "ann", ""))


def scheduled(cron, **keys):
    return pipeline({"sleep": 0}, schedule={"cron": cron, **keys})


def fired(sim):
    ids = [event.run for event in sim.events if event.machine == "run" and event.trigger == "create"]
    return [sim.run(id).scheduled_at for id in ids]


def missed(sim):
    return [event.note for event in sim.events if event.trigger == "miss"]


def test_priority_goes_first_and_equals_take_turns_by_run(sim):
    tasks = [task(name, pool="dw") for name in "ab"] + [task("urgent", pool="dw", priority=50)]
    sim.start(pipeline(group("g", "parallel", *tasks), pools={"dw": 1}), id="one")
    sim.start(id="two")
    assert (
        sim.core.slots.obstacle(sim.run("two").find("g/a"))
        == "pool 'dw' (size 1), held by g/urgent of run one"
    )
    sim.play()
    order = [f"{start.node.run.id}/{start.node.spec.name}" for start in sim.started]
    assert order == ["one/urgent", "two/urgent", "one/a", "two/a", "one/b", "two/b"]


def test_handlers_and_built_in_tasks_do_not_wait_for_task_slots(tmp_path):
    sim = Simulation(tmp_path, max_tasks=1)
    steps = [task("a"), task("b"), {"fail": "no", "exception": "page"}]
    sim.start(pipeline(group("g", "parallel", *steps), exceptions={"page": [task("h")]}))
    assert sim.names_running() == ["a", "h"]


def test_runs_past_the_limit_queue_in_order_and_a_stopped_one_is_discarded(sim):
    sim.apply(pipeline(task("a"), max_active_runs=1))
    for id in "wxyz":
        sim.start(id=id)
    sim.stop("x")
    sim.play(fail=["a"])
    assert [start.node.run.id for start in sim.started] == ["w", "y", "z"]
    assert sim.run("x").state == "discarded"
    sim.restart("w")
    sim.restart("y")
    sim.stop("y")
    assert sim.run("y").state == "stopped"


def test_a_resumed_run_queues_if_another_has_taken_its_room(sim):
    sim.start(pipeline({"sleep": 5}, task("a"), max_active_runs=1), id="old")
    sim.crash(on_server=False)
    sim.start(id="new")
    sim.resume("old")
    assert sim.run("old").state == "queued"
    sim.wait(5)
    sim.play()
    assert [start.node.run.id for start in sim.started] == ["new", "old"]


def test_late_runs_once_whether_the_run_is_running_paused_or_queued(sim):
    warn = {"warn": [task("w", shell="x {{ error }}")]}
    sim.apply(pipeline(task("a"), late={"after": 60, "run": "warn"}, exceptions=warn, max_active_runs=2))
    for id in ("running", "paused", "queued"):
        sim.start(id=id)
    sim.pause("paused")
    sim.wait(60)
    sim.wait(60)
    assert sim.names_running() == ["a", "a", "w", "w", "w"]
    assert sim.seen_by("w")["error"]["reason"] == "late"
    sim.end_try(next(iter(sim.running)), sim.outcome("succeeded"))
    sim.settle()
    assert sim.run("running").state == "running"
    sim.play(fail=["w"])
    assert sim.run("running").state == "succeeded"


def test_a_paused_pipeline_holds_new_runs_and_a_retired_one_refuses_them(sim):
    sim.start(pipeline(task("a")), id="old")
    sim.play(fail=["a"])
    for trigger in ("resume", "pause", "pause"):
        steer_pipeline(sim, trigger)
    sim.start(pipeline(task("b")), id="held")
    assert sim.run("held").state == "queued"
    steer_pipeline(sim, "resume")
    assert sim.play() == ["b"]
    for trigger in ("retire", "retire"):
        steer_pipeline(sim, trigger)
    for refused in (lambda: sim.start(id="new"), lambda: steer_pipeline(sim, "pause")):
        with pytest.raises(WrongState, match="retired"):
            refused()
    sim.restart("old")
    assert sim.play() == ["a"]
    sim.apply(pipeline(task("b")))
    for trigger in ("pause", "retire"):
        steer_pipeline(sim, trigger)


def test_versions_count_up_and_are_found_by_number_or_label(sim):
    for name, label in (("a", "first"), ("a", "first"), ("b", "second"), ("a", "first")):
        sim.apply(pipeline(task(name), label=label))
    number_for = sim.core.catalog.number_for
    assert [number_for("p", wanted) for wanted in (None, 1, "2", "second", "first")] == [3, 1, 2, 2, 3]
    with pytest.raises(NotFound, match="no version '9'"):
        number_for("p", 9)


@pytest.mark.parametrize("step_s", [600, 3 * 3600 + 1])
@pytest.mark.parametrize(("cron", "day"), [("30 2 * * *", "2027-03-14"), ("30 1 * * *", "2027-11-07")])
def test_a_daily_time_fires_once_on_the_day_that_the_clocks_change(sim, cron, day, step_s):
    sim.now = datetime.fromisoformat(day).replace(tzinfo=NEW_YORK).timestamp()
    sim.wait(0)
    sim.apply(scheduled(cron, timezone="America/New_York"))
    for _ in range(20 * 3600 // step_s):
        sim.wait(step_s)
        sim.crash()
    assert [datetime.fromtimestamp(at, NEW_YORK).date().isoformat() for at in fired(sim)] == [day]


@pytest.mark.parametrize(("catch_up", "hours"), [("latest", [3]), ("none", []), ("all", [1, 2, 3])])
def test_what_fell_due_while_no_server_ran_is_caught_up_or_recorded(sim, catch_up, hours):
    began = sim.now
    sim.apply(scheduled("@hourly", catch_up=catch_up))
    sim.crash(down_s=3.5 * 3600)
    assert fired(sim) == [began + hour * 3600 for hour in hours]
    assert len(missed(sim)) == 3 - len(hours)


def test_editing_pausing_and_resuming_fire_nothing(sim):
    sim.apply(scheduled("0 5 * * *", catch_up="all"))
    sim.wait(4 * 3600)
    sim.apply(scheduled("0 3 * * *", catch_up="all"))
    steer_pipeline(sim, "pause")
    sim.crash(on_server=False, down_s=86400)
    steer_pipeline(sim, "resume")
    sim.crash()
    assert (fired(sim), len(missed(sim))) == ([], 1)


def test_a_schedule_that_cannot_start_its_run_does_not_stop_the_others(sim):
    bad = pipeline(task("a", queue="nowhere"), name="bad", schedule={"cron": "@hourly"})
    sim.apply(bad, scheduled("@hourly"))
    sim.wait(3600)
    sim.wait(3600)
    assert len(fired(sim)) == 2
    assert ["no broker" in note for note in missed(sim)] == [True, True]


def test_a_sleep_holds_no_pool(sim):
    sim.start(
        pipeline(group("g", "parallel", {"sleep": 9, "pool": "dw"}, task("a", pool="dw")), pools={"dw": 1})
    )
    assert sim.names_running() == ["a"]
