"""Whole runs through a real server, on both databases."""

import signal
from datetime import timedelta

import pytest

from loadplan import Client
from loadplan.errors import NotFound, OutOfRange
from loadplan_server.store.store import FORMAT
from tests.api.wire import Wire
from tests.support.project import until

PIPELINES = """
name: nightly
vars: {day: "2027-01-02"}
steps:
  - {name: read, shell: "echo read >> trace; echo 42", output: rows, undo: [{shell: "echo unread >> trace"}]}
  - {name: parts, for_each: [a, b], do: [{call: part, with: {part: "{{ item }}"}}]}
  - {name: check, shell: "echo checking {{ vars.rows }}; test -f fixed"}
  - {name: publish, approval: "Publish?"}
---
name: part
vars: {part: ""}
steps: [{shell: "echo {{ vars.part }} >> trace"}]
"""


@pytest.fixture
def server(project, place):
    started = project.serve(*place.flags)
    project.cli("apply", project.write("nightly.yaml", PIPELINES))
    return started


def trace(project):
    return sorted((project.folder / "trace").read_text().split())


def test_a_run_fails_restarts_waits_and_rolls_back_across_crashes(project, place, server):
    with project.client() as client:
        assert client.run("nightly", id="r").failure.step == "check"
        token, before = client.create_token("alice", "operator"), [event.seq for event in client.events()]
    server.end(signal.SIGKILL)
    server = project.serve(*place.flags)
    project.write("fixed")
    with Client(server.grpc, token=token) as client:
        client.restart("r")
        until(lambda: client.get("r").approvals)
    server.end(signal.SIGKILL)
    with Client(project.serve(*place.flags).grpc, token=token) as client:
        client.approve("r", "publish")
        assert (client.wait("r").state, trace(project)) == ("succeeded", ["a", "b", "read"])
        assert client.get("r", attempt=1).state == "failed"
        assert [part.data for part in client.logs("r", "check")] == [b"checking 42\n"] * 2
        assert [run.pipeline for run in client.runs()] == ["part", "part", "nightly"]
        client.rollback("r")
        assert (client.wait("r").state, trace(project)[-1]) == ("rolled_back", "unread")
        seqs = [event.seq for event in client.events()]
    assert (seqs, seqs[: len(before)]) == (list(range(1, len(seqs) + 1)), before)


def test_pruning_removes_ended_families_and_their_cursors(project, server):
    with project.client() as client:
        client.run("nightly", id="old")
        assert client.prune(timedelta(0)) == 3
        with pytest.raises(NotFound):
            client.get("old")
        with pytest.raises(OutOfRange):
            list(client.events(after=1))
        assert client.run("nightly", id="old").attempt == 1


def test_a_request_acts_once_however_long_or_odd_its_id(project, server):
    wire = Wire.socket(project.home)
    for request_id in ("plain", "a\0b", "".join(map(str, range(5000)))):
        wire.PausePipeline(name="part", request_id=request_id)
        wire.ResumePipeline(name="part")
        assert wire.PausePipeline(name="part", request_id=request_id).pipeline.state == "active"


def test_a_server_refuses_a_newer_format(project, place, server):
    server.end()
    place.set_format(FORMAT + 1)
    refused = project.cli("serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", *place.flags, exit=3)
    assert "upgrade loadplan" in refused.stderr
