"""Tasks on remote workers, while nothing fails but the broker."""

import base64
import json
import signal
from decimal import Decimal

import pytest
import trustme

from loadplan.errors import InvalidInput
from loadplan_server.remote.offers import RESEND_S
from tests.scale.cluster import FIRST_TRY_HANGS, UNTIL_GO, Cluster
from tests.support.brokers import PASSWORD, RabbitServer, RedisServer
from tests.support.project import Project, free_port, is_alive, until

SECRET = "only-the-worker-knows-this"
NOTE_RUN = {"shell": 'echo "ran on $NODE" >> "$SHARED/trace"', "queue": "q"}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Cluster(Project(tmp_path_factory.mktemp("cluster"))) as cluster:
        cluster.broker = cluster.enter_context(RedisServer())
        cluster.serve(env={"LOADPLAN_SECRET_ON_SERVER": "only-the-server-knows-this"})
        red = cluster.worker("red", queue="red", env={"LOADPLAN_SECRET_KEY": SECRET})
        blue = cluster.worker("blue", "--concurrency", "2", queue="blue")
        cluster.red, cluster.blue = red.ready(), blue.ready()
        yield cluster


@pytest.fixture
def two(started):
    """A server with the workers red and blue, each on the queue of its name."""
    for name in ("trace", "go", "pids"):
        (started.folder / name).unlink(missing_ok=True)
    return started


def test_tasks_go_to_their_queues_and_their_outputs_come_back(two):
    where = 'echo "$NODE in ${PWD##*/}"'
    run = two.start(
        {"name": "a", "shell": where, "queue": "red", "output": "a"},
        {"name": "b", "shell": f"{where} after {{{{ vars.a }}}}", "queue": "blue", "output": "b"},
        {"name": "c", "shell": 'echo "$NODE"', "output": "c"},
    )
    expected = {"a": "red in red", "b": "blue in blue after red in red", "c": "server-1"}
    assert two.wait(run).vars == expected


def test_values_keep_their_types_and_may_be_large(two):
    code = (
        "from decimal import Decimal\ndef make(): return {'sum': Decimal('0.10'), 'text': 'x' * 6_000_000}\n"
    )
    (two.red.workdir / "jobs.py").write_text(code + "def size(text): return len(text)\n")
    run = two.start(
        {"name": "make", "python": "jobs:make", "output": "made"},
        {"name": "size", "python": "jobs:size", "with": {"text": "{{ vars.made.text }}"}, "output": "size"},
        defaults={"queue": "red"},
    )
    found = two.wait(run).vars
    assert (found["made"]["sum"], found["size"]) == (Decimal("0.10"), 6_000_000)


def test_a_log_arrives_while_the_task_runs(two):
    run = two.start({"shell": UNTIL_GO, "queue": "red"})
    parts = two.client.logs(run, follow=True)
    assert (next(parts).data, two.step(run).state) == (b"before\n", "running")
    two.go()
    assert b"".join(part.data for part in parts) == b"after\n"


def test_a_long_log_arrives_whole(two):
    run = two.start({"shell": "seq 500000", "queue": "red"})
    two.wait(run)
    assert two.log(run).split() == [str(number) for number in range(1, 500_001)]


def test_a_failure_comes_back_with_its_error_and_is_retried(two):
    run = two.start({"shell": "echo no luck >&2; exit 7", "queue": "blue", "retry": {"times": 1, "delay": 0}})
    assert two.wait(run).state == "failed"
    step = two.step(run)
    assert (step.reason, step.tries, "7" in step.error, two.log(run)) == ("error", 2, True, "no luck\n" * 2)


@pytest.mark.parametrize("cause", ["timeout", "stop"])
def test_an_abort_ends_the_remote_process_tree_before_the_step_ends(two, cause):
    script = FIRST_TRY_HANGS.replace("trap '' TERM", "")
    run = two.start({"shell": script, "queue": "red", "timeout": "2s" if cause == "timeout" else "1h"})
    pids = two.hanging_pids()
    if cause == "stop":
        assert all(map(is_alive, pids))
        two.client.stop(run, now=True)
    alive, event = two.alive_when_it_ends(run, pids)
    assert (alive, event.to_state) == ([], "failed" if cause == "timeout" else "stopped")


def test_a_worker_runs_no_more_than_its_concurrency(two):
    tasks = [{"name": f"t{number}", "shell": UNTIL_GO, "queue": "blue"} for number in range(5)]
    run = two.start({"name": "all", "parallel": tasks})
    until(lambda: len(two.lines()) == 2)
    two.wait(two.start({"shell": "true", "queue": "red"}))
    waiting = two.client.steps(run, states=["pending"])
    assert [step.waiting_for for step in waiting] == ["a worker of the queue 'blue'"] * 3
    two.go()
    assert (two.wait(run).state, len(two.lines())) == ("succeeded", 5)


def test_a_remote_task_can_ask_the_engine_for_a_report(two):
    run = two.start({"name": "first-step", "set": {"a": 1}}, {"report": "report.html", "queue": "red"})
    assert two.wait(run).state == "succeeded"
    assert "first-step" in (two.red.workdir / "report.html").read_text()


def test_a_task_has_its_workers_secrets_masked_and_no_password_of_ours(two):
    run = two.start(
        {"name": "own", "shell": "echo key={{ secrets.KEY }}; env", "queue": "red"},
        {"name": "servers", "shell": "echo {{ secrets.ON_SERVER }}", "queue": "red"},
    )
    assert two.wait(run).failure.step == "servers"
    log = two.log(run)
    assert "key=***" in log
    assert [word for word in (SECRET, PASSWORD, "LOADPLAN_TOKEN", "LOADPLAN_BROKER") if word in log] == []


def test_only_the_trys_id_passes_through_the_broker(two):
    with two.broker.client().monitor() as monitor:
        script = "echo {{ vars.word }} {{ secrets.KEY }} >/dev/null; echo the-output # the-command"
        run = two.start({"shell": script, "queue": "red", "output": "o"}, vars={"word": "the-variable"})
        assert two.wait(run).vars["o"] == "the-output"
        two.broker.client().echo("the-end")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO the-end"))
    [message] = [json.loads(text.split(" ", 2)[2]) for text in commands if text.startswith("LPUSH red")]
    body = base64.b64decode(message["body"]).decode()
    [part] = two.client.logs(run)
    assert json.loads(body)[:2] == [[part.try_id], {}]
    private = (SECRET, "the-variable", "the-output", "the-command", two.worker_token)
    assert [word for word in private if word in " ".join([*commands, body])] == []


def test_a_message_that_is_delivered_many_times_runs_once(cluster):
    cluster.serve()
    run, redis = cluster.start({"shell": UNTIL_GO, "queue": "q"}), cluster.broker.client()
    message = json.loads(until(lambda: redis.lindex("q", 0)))

    def deliver_again(tags):
        for tag in tags:
            message["properties"]["delivery_tag"] = tag
            redis.lpush("q", json.dumps(message))

    deliver_again("abcdefghijklmnopqrst")
    for worker in [cluster.worker(name, "--concurrency", "2") for name in ("one", "two")]:
        worker.ready()
    until(lambda: cluster.lines() and not redis.llen("q"))
    cluster.go()
    assert cluster.wait(run).state == "succeeded"
    deliver_again("uv")
    cluster.wait(cluster.start(NOTE_RUN))
    assert [line.split()[0] for line in cluster.lines()] == ["began", "ran"]


def test_a_task_runs_once_after_the_broker_has_lost_its_message(cluster):
    server = cluster.serve()
    lost = cluster.start(NOTE_RUN)
    until(lambda: cluster.broker.client().llen("q"))
    cluster.broker.stop()
    never_sent = cluster.start(NOTE_RUN)
    server.until_it_says("cannot reach the broker")
    cluster.broker.start()
    worker = cluster.worker("one")
    assert [cluster.wait(run).state for run in (lost, never_sent)] == ["succeeded"] * 2
    cluster.broker.stop()
    cluster.broker.start()
    assert (cluster.wait(cluster.start(NOTE_RUN)).state, cluster.lines()) == ("succeeded", ["ran on one"] * 3)
    assert PASSWORD not in server.log.read_text() + worker.log.read_text()


def test_a_queue_without_workers_does_not_grow_and_a_stopped_try_is_never_run(cluster):
    cluster.serve()
    stopped = cluster.start(NOTE_RUN)
    cluster.wait(cluster.start({"sleep": 2.2 * RESEND_S}))
    assert cluster.broker.client().llen("q") == 1
    cluster.client.stop(stopped)
    cluster.worker("one", "--concurrency", "1")
    cluster.wait(cluster.start(NOTE_RUN))
    assert (cluster.lines(), cluster.step(stopped).state) == (["ran on one"], "pending")


def test_without_a_broker_a_queue_is_refused_and_a_waiting_task_fails(cluster):
    server = cluster.serve()
    run = cluster.start(NOTE_RUN)
    server.end(signal.SIGTERM)
    home = {"LOADPLAN_HOME": str(server.home)}
    cluster.broker = None
    cluster.serve(env=home)
    assert "no broker" in cluster.wait(run).failure.message
    with pytest.raises(InvalidInput, match="--broker"):
        cluster.start(NOTE_RUN)


def test_a_brokers_certificate_is_checked(tmp_path, monkeypatch):
    redis, authority, port = RedisServer(), trustme.CA(), free_port()
    from loadplan_server.remote.broker import Publisher

    pem = tmp_path / "redis.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    redis.options = [
        "--tls-port",
        port,
        "--tls-cert-file",
        pem,
        "--tls-key-file",
        pem,
        "--tls-auth-clients",
        "no",
    ]

    def count_at(host):
        return Publisher(f"rediss://:{PASSWORD}@{host}:{port}/0").count_waiting("q")

    with redis:
        with pytest.raises(Exception, match="certificate verify failed"):
            count_at("127.0.0.1")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert count_at("127.0.0.1") == 0
        with pytest.raises(Exception, match="mismatch"):
            count_at("localhost")


def test_rabbitmq_delivers_tasks_too(bare_cluster):
    cluster = bare_cluster
    cluster.broker = cluster.enter_context(RabbitServer())
    server = cluster.serve()
    run = cluster.start(NOTE_RUN | {"name": "a"}, NOTE_RUN | {"name": "b"})
    cluster.wait(cluster.start({"sleep": 1.2 * RESEND_S}))  # so that the engine has counted the queue
    worker = cluster.worker("one")
    assert (cluster.wait(run).state, cluster.lines()) == ("succeeded", ["ran on one"] * 2)
    assert (worker.end(signal.SIGTERM), server.end(signal.SIGTERM)) == (0, 0)
    assert "warning" not in server.log.read_text() + worker.log.read_text()
