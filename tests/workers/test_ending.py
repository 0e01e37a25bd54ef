"""Aborts and deaths: an outcome is given only when the work is gone."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.needs import ROOT
from tests.support.project import is_alive, until
from tests.workers.rig import Rig

JOBS = """
    import os, pathlib, subprocess, time
    def up(pid=None): pathlib.Path("pid").write_text(str(pid or os.getpid()))
    def spin():
        up()
        while True: pass
    def hold_the_interpreter():
        up()
        sum(range(10**15))
    def swallow():
        try:
            up()
            time.sleep(600)
        except BaseException:
            return "half of it"
    def tidy():
        try:
            up()
            time.sleep(600)
        finally:
            pathlib.Path("tidied").touch()
    def leave(): up(subprocess.Popen(["sleep", "600"]).pid)
    def leave_an_orphan(): os.system("sleep 600 & echo $! > pid")
    def die():
        leave()
        os._exit(9)
"""
SLEEPER = {"shell": "sleep 600 & echo $! > pid; wait"}


@pytest.fixture(autouse=True)
def jobs(rig):
    rig.write("jobs.py", JOBS)


@pytest.mark.parametrize(
    "args",
    [
        SLEEPER,
        {"shell": "trap 'exit 0' TERM; sleep 600 & echo $! > pid; wait"},
        {"shell": "trap '' TERM; sleep 600 & echo $! > pid; wait"},
        {"shell": "set -m; sleep 600 & echo $! > pid; wait"},
        {"python": "jobs:spin"},
        {"python": "jobs:hold_the_interpreter"},
        {"python": "jobs:swallow"},
    ],
    ids=str,
)
def test_an_aborted_task_is_gone_by_its_outcome_and_never_succeeds(rig, args):
    try_id = rig.start(args)
    pid = rig.pid("pid")
    rig.abort(try_id)
    assert rig.outcome(try_id).status == "aborted"
    assert not is_alive(pid)
    assert rig.output({"shell": "echo next"}) == "next"


@pytest.mark.parametrize(
    "args",
    [
        {"python": "jobs:tidy"},
        {"shell": "trap 'sleep 0.2; touch tidied' TERM; sleep 600 & echo $! > pid; wait"},
    ],
    ids=str,
)
def test_an_aborted_task_may_tidy_up(rig, args):
    try_id = rig.start(args)
    rig.pid("pid")
    rig.abort(try_id)
    rig.outcome(try_id)
    assert (rig.folder / "tidied").exists()


def test_a_script_that_had_finished_keeps_its_outcome(rig):
    # What it leaves behind delays the outcome until the test lets it go.
    script = "trap '' TERM; (until [ -e go ]; do sleep 0.02; done) & echo $$ > pid"
    try_id = rig.start({"shell": script})
    bash = rig.pid("pid")
    until(lambda: subprocess.run(["ps", "-p", str(bash)], capture_output=True).returncode, "bash is reaped")
    rig.abort(try_id)
    rig.output({"shell": "touch go"})
    assert rig.outcome(try_id).status == "succeeded"


def test_a_task_aborted_before_it_began_was_not_launched(rig):
    try_id = rig.start({"shell": "touch ran"})
    rig.abort(try_id)
    outcome = rig.outcome(try_id)
    assert (outcome.status, outcome.launched) == ("aborted", False)
    assert not (rig.folder / "ran").exists()


@pytest.mark.parametrize(
    "args",
    [
        {"shell": "sleep 600 & echo $! > pid"},
        {"shell": "sleep 600 > /dev/null 2>&1 & echo $! > pid"},
        {"shell": "set -m; sleep 600 & echo $! > pid"},
        {"python": "jobs:leave"},
        {"python": "jobs:leave_an_orphan"},
    ],
    ids=str,
)
def test_what_a_task_left_running_is_ended(rig, args):
    rig.output(args)
    assert not is_alive(rig.pid("pid"))


def test_a_dead_worker_interrupts_its_own_task_only(rig):
    other = rig.start({"shell": "echo $$ > other; until [ -e go ]; do sleep 0.02; done"})
    rig.pid("other")
    outcome = rig.run({"python": "jobs:die"})
    assert outcome.status == "interrupted"
    assert "status 9" in outcome.error
    assert not is_alive(rig.pid("pid"))
    rig.write("go")
    assert rig.outcome(other).status == "succeeded"


def test_a_killed_worker_takes_its_script_along(rig):
    try_id = rig.start(SLEEPER)
    pid = rig.pid("pid")
    os.kill(os.getsid(pid), signal.SIGKILL)
    assert rig.outcome(try_id).status == "interrupted"
    assert not is_alive(pid)


def test_an_idle_worker_retires(rig):
    worker = rig.output({"python": "os:getpid"})
    nursery = parent_of(worker)
    until(lambda: not is_alive(worker) and not is_alive(nursery))
    assert rig.output({"shell": "echo back"}) == "back"


def parent_of(pid):
    return int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(pid)]))


@pytest.fixture
def engine(tmp_path):
    """Starts a process with a pool and one task."""
    started = []

    def start(args):
        code = f"from pathlib import *; from tests.workers.rig import Rig; Rig({tmp_path!r}).run({args})"
        started.append(subprocess.Popen([sys.executable, "-c", code], cwd=ROOT))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    "args", [SLEEPER, {"python": "jobs:spin"}, {"python": "jobs:hold_the_interpreter"}], ids=str
)
def test_tasks_die_with_their_engine(rig, engine, args):
    process = engine(args)
    pid = rig.pid("pid")
    process.kill()
    until(lambda: not is_alive(pid))


def test_the_next_pool_ends_the_tasks_of_one_that_was_killed_whole(rig, engine, tmp_path):
    process = engine(SLEEPER)
    pid = rig.pid("pid")
    worker = os.getsid(pid)
    nursery = parent_of(worker)
    # Those that would tidy up are frozen first, so that none sees another die.
    for each in process.pid, nursery:
        os.kill(each, signal.SIGSTOP)
    for each in worker, nursery, process.pid:
        os.kill(each, signal.SIGKILL)
    process.wait()
    assert is_alive(pid)
    Rig(tmp_path).close()
    assert not is_alive(pid)


@pytest.mark.parametrize("env", [{}, {"LOADPLAN_TRY_ID": "of another home"}], ids=["stranger", "other task"])
def test_the_next_pool_spares_a_process_that_got_a_dead_workers_pid(rig, tmp_path, env):
    bystander = subprocess.Popen(["sleep", "600"], start_new_session=True, env=rig.env | env)
    try:
        (rig.home / "workers" / str(bystander.pid)).touch()
        Rig(tmp_path).close()
        assert bystander.poll() is None
    finally:
        bystander.kill()
        bystander.wait()


def test_tasks_that_wait_for_each_other_all_get_to_run(rig):
    script = "touch up.$LOADPLAN_TRY_ID; until set -- up.*; [ $# = 64 ]; do sleep 0.3; done"
    tries = [rig.start({"shell": script}) for _ in range(64)]
    assert {rig.outcome(try_id).status for try_id in tries} == {"succeeded"}
