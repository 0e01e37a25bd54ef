"""What becomes of a run, and of the exit status, when something happens to the command."""

import os
import signal
import subprocess

from tests.support.project import until


def start(project, *command):
    process = project.spawn(
        *command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, process_group=0
    )
    until((project.folder / "started").exists, "the first step has started")
    return process


def press_ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)


def test_ctrl_c_lets_the_running_task_finish(slow):
    process = start(slow, "run", "slow.yaml")
    press_ctrl_c(process)
    assert "Ctrl-C again" in process.stderr.readline()
    slow.write("go")
    assert process.wait() == 1
    assert slow.states() == {"first": "succeeded", "second": "pending"}


def test_a_second_ctrl_c_aborts_it(slow):
    process = start(slow, "run", "slow.yaml")
    press_ctrl_c(process)
    process.stderr.readline()
    press_ctrl_c(process)
    assert process.wait() == 1
    assert slow.states() == {"first": "stopped", "second": "pending"}


def test_a_third_ctrl_c_leaves_a_stubborn_task_to_the_engine(project):
    project.write("p.yaml", "name: p\nsteps: {shell: trap '' TERM; touch started; sleep 100}")
    process = start(project, "run", "p.yaml")
    for _ in range(2):
        press_ctrl_c(process)
        process.stderr.readline()
    press_ctrl_c(process)
    assert process.wait() == 130
    assert "stopped" in project.cli("watch", exit=1).stdout


def test_sigterm_aborts_it_and_the_command_says_how_to_go_on(slow):
    process = start(slow, "run", "slow.yaml", "--id", "r")
    process.terminate()
    assert "loadplan restart r" in process.communicate()[1]
    assert (process.returncode, slow.states()["first"]) == (1, "stopped")


def test_the_run_outlives_a_killed_command_and_an_interrupted_watch(slow):
    start(slow, "run", "slow.yaml").kill()
    watch = start(slow, "watch")
    assert "running" in watch.stdout.readline()
    press_ctrl_c(watch)
    assert "Traceback" not in watch.communicate()[1]
    assert watch.returncode == 130
    slow.write("go")
    slow.cli("watch")


def test_a_run_whose_reader_has_gone_still_gives_its_own_exit_status(slow):
    process = start(slow, "run", "slow.yaml")
    process.stdout.close()
    slow.write("go")
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_a_listing_whose_reader_has_gone_ends_quietly(project):
    project.write("p.yaml", "name: p\nsteps: {shell: seq 200000}")
    project.cli("run", "p.yaml")
    process = project.spawn("logs", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_run_whose_engine_is_killed_is_suspended_and_names_the_ways_on(slow):
    process = start(slow, "run", "slow.yaml", "--id", "r")
    with slow.client() as client:
        os.kill(client.engine().pid, signal.SIGKILL)
    screen = process.communicate()[1]
    assert process.returncode == 1
    for verb in ("resume", "stop", "restart"):
        assert f"loadplan {verb} r" in screen
