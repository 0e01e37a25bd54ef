"""Old runs go, with their events and logs, and nothing that is still needed goes with them."""

import signal
from datetime import timedelta

import pytest

from tests.operations.pipelines import PIPELINES
from tests.support.project import until

NOW = timedelta(0)


@pytest.fixture
def server(project):
    return project.serve()


@pytest.fixture
def client(project, server):
    with project.client() as connected:
        connected.apply(project.write("p.yaml", PIPELINES))
        yield connected


def states(client):
    return sorted((run.pipeline, run.state) for run in client.runs())


def logged_runs(project):
    return sorted(path.name.split(".")[0] for path in project.home.glob("logs/*/*.log"))


def test_prune_takes_ended_families_with_their_logs_and_spares_a_live_runs_child(project, client):
    client.run("load", id="failed")
    client.run("parent", id="old", vars={"child": "hello"})
    client.start("ask", id="live")
    until(lambda: client.get("live").approvals)
    [child] = client.runs(parent_run="live")
    assert (client.prune(timedelta(hours=1)), client.prune(NOW, dry_run=True)) == (0, 3)
    assert len(logged_runs(project)) == 3

    assert client.prune(NOW) == 3
    assert states(client) == [("ask", "running"), ("hello", "succeeded")]
    assert (logged_runs(project), len(list(project.home.glob("logs/*")))) == ([child.id], 1)
    assert {event.run for event in client.events(machines=["run", "step"])} == {"live", child.id}
    client.approve("live", "ask")
    assert client.wait("live").state == "succeeded"
    assert [part.data for part in client.logs("live")] == [b"hello\n"]


def test_an_ended_run_that_has_come_to_life_again_is_spared_with_its_family(project, client):
    for run in ("restarted", "rolling"):
        client.run("load", id=run)
    client.run("parent", id="parent", vars={"child": "load"})
    client.run("parent", id="left", vars={"child": "ask", "mode": "detached"})
    project.write("hold")
    client.restart("restarted")
    client.rollback("rolling")
    client.restart(client.runs(parent_run="parent")[0].id)
    assert client.prune(NOW) == 0


def test_a_suspended_run_is_spared(project, server, client):
    client.start("ask", id="r")
    until(lambda: client.get("r").approvals)
    client.backup(project.folder / "copy")
    server.end()
    project.cli("restore", "copy")
    project.serve()
    assert (client.get("r").state, client.prune(NOW)) == ("suspended", 0)


def test_a_server_with_a_retention_prunes_by_itself_and_goes_on_numbering_events(project, server, client):
    client.start("ask", id="live")
    until(lambda: client.get("live").approvals)
    last = client.run("load", id="old").seq
    server.end()
    server = project.serve("--retain", "1s")
    client.run("load", id="newer")
    until(lambda: states(client) == [("ask", "running"), ("hello", "succeeded")])
    until(lambda: len(logged_runs(project)) == 1)

    server.end(signal.SIGKILL)
    project.serve()
    assert next(client.events(client.run("hello").id)).seq > last
