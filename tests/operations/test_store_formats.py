"""Stores that earlier releases wrote, which this one must open and carry on. See make_fixture.py."""

import gzip
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from loadplan_server.store import open_store
from loadplan_server.store.sqlite import STORE_NAME
from loadplan_server.store.store import FORMAT
from tests.operations.make_fixture import ACTOR, FIXTURES, RATE


@pytest.fixture(params=range(1, FORMAT + 1), ids="format {}".format)
def stored(request, project):
    data = gzip.decompress((FIXTURES / f"format-{request.param}.sqlite.gz").read_bytes())
    project.home.mkdir(0o700)
    (project.home / STORE_NAME).write_bytes(data)
    return data


def layout(home):
    with closing(open_store(home)), closing(sqlite3.connect(home / STORE_NAME)) as db:
        return db.execute(
            "select name, sql, user_version, application_id"
            " from sqlite_master, pragma_user_version, pragma_application_id order by name"
        ).fetchall()


def test_an_opened_fixture_has_the_schema_of_a_fresh_store(project, stored):
    assert layout(project.home) == layout(project.folder)


def test_its_runs_are_read_and_carried_on(project, stored):
    project.serve(env={"WORK": str(project.folder)})
    with project.client() as client:
        assert {run.id: run.state for run in client.runs(pipeline="nightly")} == {
            "failed": "failed",
            "suspended": "suspended",
            "half-rolled-back": "rollback_failed",
        }
        assert client.get("failed").vars == {
            "day": "2027-01-02",
            "rate": Decimal(RATE),
            "tables": ["a", "b"],
        }
        assert [client.get("failed", attempt=n).failure.step for n in (1, 2)] == [
            "load/0/call",
            "load/0/call",
        ]
        assert (ACTOR, "wrong day") in [
            (event.actor, event.note) for event in client.events("half-rolled-back")
        ]
        assert client.pipeline("yearly").timezone == "Europe/Paris"

        client.restart("failed")
        assert client.wait("failed").state == "succeeded"
        client.resume("suspended")
        client.approve("suspended", "ask")
        assert client.wait("suspended").state == "succeeded"
        client.rollback("half-rolled-back")
        assert client.wait("half-rolled-back").state == "rolled_back"
        assert client.run("nightly", id="new", vars={"day": "2027-01-03", "rate": 1}).state == "succeeded"
        seqs = [event.seq for event in client.events()]

    assert seqs == list(range(1, len(seqs) + 1))
    assert [line for line in (project.folder / "ledger").read_text().splitlines() if line[:3] != "new"] == [
        "failed copy a",
        f"failed publish {RATE}",
        f"suspended publish {RATE}",
        "half-rolled-back uncopy a",
        "half-rolled-back unread 2027-01-03",
    ]
