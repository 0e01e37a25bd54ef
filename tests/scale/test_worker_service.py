"""The calls of a worker, made by hand, and the flags of both sides."""

import pytest

from loadplan_server.api.workers import LOG_ROOM_BYTES
from tests.api.wire import ROUTES, Wire, answer, refusal
from tests.support.project import until

DONE = {"status": "succeeded", "launched": True}
WORKERS_CALLS = {"ClaimTry", "RenewLeases", "ReportTry", "AskEngine"}


@pytest.fixture
def offered(cluster):
    """A run whose task is on offer, the try's id, and a worker's way to the server."""
    server = cluster.serve("--lease", "60s")
    run = cluster.start({"shell": "true", "queue": "q"})
    offer = until(lambda: [event for event in cluster.client.events(run) if event.trigger == "offer"])[0]
    return run, f"{run}.{offer.seq}", Wire.socket(server.home).using(cluster.worker_token)


def test_a_workers_token_can_do_nothing_but_a_workers_calls(cluster, offered):
    _, _, worker = offered
    owner = worker.using(cluster.token)
    assert {method for method in ROUTES if answer(worker, method) != "PERMISSION_DENIED"} == WORKERS_CALLS
    assert {answer(owner, method) for method in WORKERS_CALLS} == {"PERMISSION_DENIED"}


def test_a_claim_whose_reply_was_lost_is_answered_again_even_by_the_next_engine(cluster, offered):
    run, try_id, wire = offered
    job = wire.ClaimTry(worker="one", try_id=try_id).job
    assert job
    assert (
        wire.ClaimTry(worker="one", try_id=try_id).job,
        wire.ClaimTry(worker="two", try_id=try_id).job,
    ) == (job, b"")
    [server] = cluster.servers
    server.end()
    wire = Wire.socket(server.start().ready().home).using(cluster.worker_token)
    assert not wire.ClaimTry(worker="two", try_id=try_id).job
    assert wire.ClaimTry(worker="one", try_id=try_id).job
    wire.ReportTry(worker="one", try_id=try_id, outcome=DONE)
    assert (cluster.wait(run).state, cluster.step(run).tries) == ("succeeded", 1)
    assert not wire.ClaimTry(worker="one", try_id=try_id).job


def test_only_the_claimant_can_speak_for_a_try_and_only_sense(cluster, offered):
    run, try_id, wire = offered
    mine = {"worker": "one", "try_id": try_id}
    refusal("NOT_FOUND", lambda: wire.ReportTry(**mine, outcome=DONE))
    wire.ClaimTry(**mine)
    other_token = wire.using(cluster.client.create_token("others", "worker"))
    for other, name in (wire, "two"), (other_token, "one"):
        assert not other.RenewLeases(worker=name, try_ids=[try_id]).try_ids
        refusal("NOT_FOUND", other.begin("ReportTry", worker=name, try_id=try_id, outcome=DONE).result)
        refusal("NOT_FOUND", other.begin("AskEngine", worker=name, try_id=try_id, topic="report").result)
    refusal("PERMISSION_DENIED", lambda: wire.AskEngine(**mine, topic="schema"))
    for nonsense in (
        {"outcome": {"status": "fine"}},
        {"outcome": DONE | {"output": b"\xc1"}},
        {"log_offset": LOG_ROOM_BYTES, "log": b"x"},
    ):
        refusal("INVALID_ARGUMENT", wire.begin("ReportTry", **mine, **nonsense).result)
    assert cluster.step(run).state == "running"


def test_a_part_of_a_log_counts_once_and_leaves_no_gap(cluster, offered):
    run, try_id, wire = offered
    mine = {"worker": "one", "try_id": try_id}
    wire.ClaimTry(**mine)
    parts = [(0, b"ab"), (0, b"ab"), (1, b"bcd"), (9, b"z")]
    assert [wire.ReportTry(**mine, log_offset=at, log=data).log_bytes for at, data in parts] == [2, 2, 4, 4]
    wire.ReportTry(**mine, log_offset=9, outcome=DONE)
    assert (cluster.log(run), cluster.step(run).state) == ("abcd", "running")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("serve --broker memory://", "redis://"),
        ("serve --broker redis://:s3cret/x@127.0.0.1:1/0", "%2F"),
        ("serve --store sqlite:///s3cret", "postgresql://"),
        ("serve --lease 1s", "at least 3s"),
        ("serve --logs shared", "goes with --store"),
        ("worker --broker redis://127.0.0.1:1 --queue q", "--server"),
        ("worker --broker redis://127.0.0.1:1 --queue q --server 127.0.0.1:1", "LOADPLAN_TOKEN"),
    ],
)
def test_a_bad_flag_is_refused_with_its_cause(project, command, cause):
    said = project.cli(*command.split(), exit=2).stderr
    assert (cause in said, "s3cret" in said) == (True, False), said


def test_a_worker_says_why_a_server_will_not_have_it(cluster):
    broker, cluster.broker = cluster.broker, None
    cluster.serve()
    cluster.broker = broker
    workers = [cluster.worker("one"), cluster.worker("two", env={"LOADPLAN_TOKEN": cluster.token})]
    assert [worker.process.wait() for worker in workers] == [3, 3]
    assert "no broker" in workers[0].log.read_text()
    assert "role worker" in workers[1].log.read_text()


def test_a_server_without_these_flags_loads_none_of_it(project):
    server = project.serve(env={"PYTHONPROFILEIMPORTTIME": "1"})
    project.cli("run", project.write("p.yaml", "name: p\nsteps: [{shell: 'true'}]"))
    loaded = {line.rpartition("|")[2].strip() for line in server.log.read_text().splitlines()}
    assert "loadplan_server.engine.engine" in loaded
    assert not loaded & {"celery", "kombu", "psycopg", "loadplan_server.remote", "loadplan_server.standby"}
