"""Commands that race, come twice or come at the wrong time, sent to a real server."""

import json
import signal

import pytest

from tests.api.wire import Wire, refusal, source
from tests.support.project import until

PIPELINE = """
name: p
steps:
  - {name: read, shell: "echo read >> ledger", undo: {shell: "echo unread >> ledger"}}
  - name: load
    shell: |
      echo load >> ledger
      echo "attempt {{ run.attempt }}"
      while test -e hold; do sleep 0.02; done
      test -e mended
  - {name: publish, shell: "echo publish >> ledger"}
"""


@pytest.fixture
def server(project):
    """It has the failed run "r"."""
    started = project.serve()
    wire = Wire.socket(project.home)
    wire.ApplyPipelines(source=source(PIPELINE, project.folder))
    assert wire.StartRun(pipeline="p", id="r", wait=True).run.state == "failed"
    return started


@pytest.fixture
def wire(project, server):
    return Wire.socket(project.home)


def ledger(project):
    return (project.folder / "ledger").read_text().split()


def test_restarts_sent_at_once_give_one_attempt(project, wire):
    project.write("hold")
    calls = [Wire.socket(project.home).begin("RestartRun", run="r", request_id=f"{n}") for n in range(8)]
    assert sorted(call.code().name for call in calls) == [*["FAILED_PRECONDITION"] * 7, "OK"]
    (project.folder / "hold").unlink()
    assert (wire.WaitRun(run="r").run.attempt, ledger(project)) == (2, ["read", "load", "load"])


def test_a_restart_and_a_rollback_sent_at_once_do_not_both_act(project, wire):
    project.write("hold")
    calls = [wire.begin(method, run="r") for method in ("RollbackRun", "RestartRun")]
    assert sorted(call.code().name for call in calls) == ["FAILED_PRECONDITION", "OK"]


def test_a_repeated_request_acts_once_even_after_a_crash(project, server, wire):
    def send_all(wire):
        started = wire.StartRun(pipeline="p", request_id="start", wait=True).run.id
        for call in [wire.begin("RestartRun", run="r", request_id="restart") for _ in range(3)]:
            call.result()
        wire.WaitRun(run="r")
        wire.SkipSteps(run="r", steps=["load"], request_id="skip")
        wire.UnskipSteps(run="r", steps=["load"], request_id="unskip")
        wire.RollbackRun(run=started, request_id="rollback")
        assert wire.WaitRun(run=started).run.state == "rolled_back"
        return started, wire.GetRun(run="r").run.attempt, wire.ListRuns().seq, ledger(project)

    first = send_all(wire)
    assert first[1] == 2
    assert send_all(wire) == first
    server.end(signal.SIGKILL)
    project.serve()
    assert send_all(Wire.socket(project.home)) == first


def test_a_forbidden_command_says_what_is_allowed_and_changes_nothing(project, wire):
    def check(allowed, *methods):
        before = wire.ListRuns().seq
        for method in methods:
            fields = {"steps": ["publish"]} if method == "SkipSteps" else {}
            error = refusal("FAILED_PRECONDITION", wire.begin(method, run="r", **fields).result)
            assert error.details().endswith(allowed), method
        assert wire.ListRuns().seq == before

    check("restart, skip, rollback", "StopRun", "PauseRun", "ResumeRun")
    project.write("hold")
    wire.RestartRun(run="r")
    until(lambda: ledger(project).count("load") == 2)
    check("skip, stop, pause", "RestartRun", "RollbackRun", "ResumeRun")
    wire.StopRun(run="r", now=True)
    wire.WaitRun(run="r")
    wire.RollbackRun(run="r")
    wire.WaitRun(run="r")
    check("no further command", "RestartRun", "RollbackRun", "SkipSteps", "StopRun", "PauseRun", "ResumeRun")


def test_earlier_attempts_stay_readable_with_who_did_what_and_why(project, server, wire):
    alice = wire.using(wire.new_token("alice", "operator"))
    alice.RestartRun(run="r", note="perhaps a blip")
    wire.WaitRun(run="r")
    alice.RestartRun(run="r", skip=["load"], note="loaded by hand")
    assert wire.WaitRun(run="r").run.state == "succeeded"
    server.end(signal.SIGKILL)
    project.serve()

    attempts = [project.status("r", "--attempt", number) for number in (1, 2, 3)]
    assert [[run["state"], *(step["state"] for step in run["steps"])] for run in attempts] == [
        ["failed", "succeeded", "failed", "pending"],
        ["failed", "succeeded", "failed", "pending"],
        ["succeeded", "succeeded", "skipped", "succeeded"],
    ]
    assert project.cli("logs", "r", "load", "--attempt", 1).stdout == "attempt 1\n"
    events = list(map(json.loads, project.cli("events", "r", "--json").stdout.splitlines()))
    assert {(event["actor"], event["trigger"], event["note"]) for event in events if event["note"]} == {
        ("alice", "restart", "perhaps a blip"),
        ("alice", "restart", "loaded by hand"),
        ("alice", "skip", "loaded by hand"),
    }
    failures = [event for event in events if (event["step"], event["to_state"]) == ("load", "failed")]
    assert [(event["attempt"], bool(event["error"])) for event in failures] == [(1, True), (2, True)]


def test_the_next_server_goes_on_after_the_task_that_ended_within_the_grace(project, server, wire):
    project.write("hold")
    project.write("mended")
    wire.RestartRun(run="r")
    until(lambda: ledger(project).count("load") == 2)
    server.process.terminate()
    until(lambda: "server stopping" in server.log.read_text())
    (project.folder / "hold").unlink()
    assert (server.process.wait(), ledger(project)) == (0, ["read", "load", "load"])

    project.serve()
    run = Wire.socket(project.home).WaitRun(run="r").run
    assert (run.state, run.attempt, ledger(project)) == ("succeeded", 2, ["read", "load", "load", "publish"])
