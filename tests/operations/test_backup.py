"""Backing up a busy server, and what a restore brings back."""

import signal
import sqlite3
from contextlib import closing

import pytest

from loadplan.errors import NotFound, OutOfRange
from tests.operations.pipelines import PIPELINES, ledger
from tests.support.project import until


@pytest.fixture
def server(project):
    started = project.serve()
    with project.client() as client:
        client.apply(project.write("p.yaml", PIPELINES))
    return started


def restore(project, server, file):
    server.end(signal.SIGKILL)
    project.cli("restore", file)
    return project.serve()


def test_a_backup_under_load_is_one_moment_of_the_store(project, server):
    copies = []
    with project.client() as client:
        for number in range(3):
            client.start("busy", id=f"busy{number}")
        for number in range(3):
            before = client.start("busy").seq
            until(lambda seq=before: client.get("busy0").seq > seq + 500)
            client.backup(project.folder / f"copy{number}")
            copies.append((project.folder / f"copy{number}", before, client.get("busy0").seq))
        until(lambda: client.get("busy0").seq > copies[-1][2], "the load outlasts the backups")

    for file, before, after in copies:
        with closing(sqlite3.connect(file)) as db:
            assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        server = restore(project, server, file)
        with project.client() as client:
            events = list(client.events())
            assert [event.seq for event in events] == list(range(1, len(events) + 1))
            assert before < max(event.seq for event in events if event.trigger != "suspend") <= after
            runs = {run.id: run.state for run in client.runs()}
            assert runs == {event.run: event.state for event in events if event.machine == "run"}
            assert runs["busy0"] == "suspended"
            by_events = {event.step: event.state for event in events if event.run == "busy0" and event.step}
            assert {
                step.path: step.state for step in client.steps("busy0") if step.state != "pending"
            } == by_events


def test_a_restore_brings_back_a_failed_run_and_suspends_a_live_one(project, server):
    with project.client() as client:
        client.run("load", id="failed")
        client.start("ask", id="live")
        until(lambda: client.get("live").approvals)
        *_, cursor = client.events()
        client.backup(project.folder / "copy")
        client.run("load", id="later")
    server = restore(project, server, "copy")
    server.end()
    project.serve()  # Nor does a later server take the suspended run for one to carry on.

    with project.client() as client:
        assert {run.id: run.state for run in client.runs(top_level=True)} == {
            "failed": "failed",
            "live": "suspended",
        }
        with pytest.raises(NotFound):
            client.get("later")
        with pytest.raises(OutOfRange):
            list(client.events(after=cursor.seq, history=cursor.history))
        project.write("mended")
        client.restart("failed")
        client.resume("live")
        client.approve("live", "ask")
        assert [client.wait(run).state for run in ("failed", "live")] == ["succeeded"] * 2
    assert ledger(project, "failed") == ["read", "load", "load"]


def test_a_backup_restores_into_a_new_home(project, server):
    with project.client() as client:
        client.run("load", id="r")
    project.cli("backup", "copy")
    elsewhere = {"LOADPLAN_HOME": str(project.folder / "new home")}
    project.cli("restore", "copy", env=elsewhere)
    project.write("mended")
    project.cli("restart", "r", env=elsewhere)
    assert ledger(project, "r") == ["read", "load", "load"]


def test_the_logs_of_work_that_a_restore_forgot_are_not_taken_for_those_of_new_tries(project, server):
    def restart(client, word):
        project.write("word", word)
        client.restart("r")
        client.wait("r")

    with project.client() as client:
        client.run("load", id="r")
        client.backup(project.folder / "copy")
        restart(client, "forgotten")
    restore(project, server, "copy")
    with project.client() as client:
        restart(client, "new")
        assert b"".join(part.data for part in client.logs("r", "load", attempt=2)) == b"new"
        assert [part.data for part in client.logs("r", "read")] == [b"read\n"]


def test_a_restore_keeps_the_store_that_it_replaces(project, server):
    with project.client() as client:
        client.backup(project.folder / "copy")
        client.run("load", id="later")
    server = restore(project, server, "copy")
    [aside] = [
        path for path in project.home.glob("store.sqlite.before-*") if path.name[-4:] not in ("-wal", "-shm")
    ]
    restore(project, server, aside)
    assert project.status("later")["state"] == "failed"
