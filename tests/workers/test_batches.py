"""Jobs that a worker gets together fare as if each had come alone."""

import os
import random
import signal
from collections import Counter

import pytest

from loadplan_server.workers import pool, sizing
from tests.support.project import is_alive, until

JOBS = """
    import ctypes, os, pathlib, threading, time

    def note():
        with open("ran", "a") as ran:
            print(os.environ["LOADPLAN_TRY_ID"], file=ran)
        return os.getpid()
    def hold():
        pathlib.Path("pid").write_text(str(os.getpid()))
        while not os.path.exists("go"):
            time.sleep(0.01)
    def hold_the_interpreter():
        pathlib.Path("pid").write_text(str(os.getpid()))
        ctypes.PyDLL(None).sleep(600)
    def nap(): time.sleep(0.01)
    def die(): os._exit(9)
    def leave_a_thread(): threading.Thread(target=time.sleep, args=[600]).start()
    def read(): return os.environ.get("WHOSE")
"""
NOTE = {"python": "jobs:note"}


@pytest.fixture(autouse=True)
def in_batches(rig, monkeypatch):
    """However slow this machine is, its tasks count as quick."""
    monkeypatch.setattr(sizing.Sizing, "batch_size", sizing.MAX_BATCH_JOBS)
    rig.write("jobs.py", JOBS)


@pytest.fixture
def never_overdue(monkeypatch):
    monkeypatch.setattr(pool, "TAKE_BACK_S", 3600)


def ran(rig):
    path = rig.folder / "ran"
    return sorted(path.read_text().split()) if path.exists() else []


def statuses(rig, tries):
    return [rig.outcome(try_id).status for try_id in tries]


def test_quick_jobs_share_a_worker_and_each_runs_once(rig, never_overdue):
    tries = rig.start_together([NOTE] * 50)
    assert len({rig.outcome(try_id).output for try_id in tries}) == 1
    assert ran(rig) == sorted(tries)


@pytest.mark.parametrize("slow", ["hold", "hold_the_interpreter"])
def test_no_job_waits_for_a_slow_one_ahead_of_it(rig, slow):
    before, _, *behind = rig.start_together([NOTE, {"python": f"jobs:{slow}"}, NOTE, NOTE])
    assert statuses(rig, [before, *behind]) == ["succeeded"] * 3


def test_a_job_that_was_taken_back_is_not_run_by_its_first_worker_too(rig):
    slow, *behind = rig.start_together([{"python": "jobs:hold"}, NOTE, NOTE])
    statuses(rig, behind)
    rig.write("go")
    assert statuses(rig, [slow]) == ["succeeded"]
    later = rig.start_together([NOTE] * 3)
    statuses(rig, later)
    assert ran(rig) == sorted(behind + later)


@pytest.mark.parametrize(("second", "status"), [("die", "interrupted"), ("leave_a_thread", "succeeded")])
def test_a_workers_end_touches_only_the_job_at_hand(rig, never_overdue, second, status):
    first, middle, *behind = rig.start_together([NOTE, {"python": f"jobs:{second}"}, NOTE, NOTE])
    assert statuses(rig, [first, middle, *behind]) == ["succeeded", status, "succeeded", "succeeded"]
    assert rig.outcome(behind[0]).output != rig.outcome(first).output
    assert ran(rig) == sorted([first, *behind])


def test_the_nurserys_death_touches_only_the_job_at_hand(rig, never_overdue):
    nursery = rig.output({"python": "os:getppid"})
    tries = rig.start_together([NOTE, {"python": "jobs:hold"}, NOTE])
    worker = rig.pid("pid")
    os.kill(nursery, signal.SIGKILL)
    assert statuses(rig, tries) == ["succeeded", "interrupted", "succeeded"]
    assert not is_alive(worker)


def test_a_job_aborted_before_its_turn_never_begins(rig, never_overdue):
    slow, aborted, last = rig.start_together([{"python": "jobs:hold"}, NOTE, NOTE])
    rig.pid("pid")
    rig.abort(aborted)
    assert (rig.outcome(aborted).status, rig.outcome(aborted).launched) == ("aborted", False)
    rig.write("go")
    assert statuses(rig, [slow, last]) == ["succeeded"] * 2
    assert ran(rig) == [last]


def test_aborting_the_job_at_hand_spares_those_behind_it(rig, never_overdue):
    tries = rig.start_together([NOTE, {"python": "jobs:hold"}, NOTE])
    worker = rig.pid("pid")
    rig.abort(tries[1])
    assert statuses(rig, tries) == ["succeeded", "aborted", "succeeded"]
    until(lambda: not is_alive(worker))


def test_each_job_gets_its_own_environment(rig):
    first, second = rig.env | {"WHOSE": "first"}, rig.env | {"WHOSE": "second"}
    tries = rig.start_together([{"python": "jobs:read"}] * 4, [first, first, second, first])
    assert [rig.outcome(try_id).output for try_id in tries] == ["first", "first", "second", "first"]


@pytest.mark.parametrize("seed", range(3))
def test_under_random_deaths_and_aborts_each_job_runs_at_most_once_and_says_so(rig, seed):
    chance = random.Random(seed)
    kinds = chance.choices(["note", "nap", "die", "leave_a_thread"], [100, 6, 1, 1], k=400)
    tries, aborted = [], set()
    while len(tries) < len(kinds):
        tasks = [{"python": f"jobs:{kind}"} for kind in kinds[len(tries) :][: chance.randint(1, 40)]]
        tries += rig.start_together(tasks)
        for try_id in chance.choices(tries[-40:], k=3):
            aborted.add(try_id)
            rig.abort(try_id)
        rig.outcome(chance.choice(tries))
    outcomes = list(map(rig.outcome, tries))
    counts = Counter(ran(rig))
    for kind, try_id, outcome in zip(kinds, tries, outcomes, strict=True):
        expected = "interrupted" if kind == "die" else "succeeded"
        assert outcome.status == expected or (outcome.status == "aborted" and try_id in aborted)
        assert counts[try_id] <= outcome.launched
        assert counts[try_id] == 1 or (kind, outcome.status) != ("note", "succeeded")
