"""A worker or its server goes away in the middle of a task."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.scale.cluster import FIRST_TRY_HANGS, UNTIL_GO
from tests.support.brokers import RedisServer
from tests.support.needs import missing
from tests.support.project import is_alive, until

RETRIED = {"shell": FIRST_TRY_HANGS, "queue": "q", "retry": {"times": 1, "delay": 0, "interrupted": True}}
SERVER_IP, WORKER_IP = "10.9.0.1", "10.9.0.2"


def assert_dead_then_retried_elsewhere(cluster, run, pids):
    alive, event = cluster.alive_when_it_ends(run, pids)
    assert (alive, "its worker" in event.error, "unknown" in event.error) == ([], True, True)
    assert cluster.wait(run).state == "succeeded"
    assert (cluster.lines(), cluster.lines("overlap")) == (["first on one", "again on two"], [])


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_workers_task_is_dead_before_it_is_tried_again(cluster, blow):
    cluster.serve()
    one, run = cluster.worker("one"), cluster.start(RETRIED)
    pids = cluster.hanging_pids()
    one.send(blow)
    cluster.worker("two")
    assert_dead_then_retried_elsewhere(cluster, run, pids)


def namespace(cluster):
    """A new network namespace: its holder's process id, and the words that run a command in it."""
    holder = cluster.enter_context(
        subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
    )
    if not holder.stdout.readline():
        missing("network namespaces cannot be made here")
    return holder.pid, ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]


def ip(inside, command):
    subprocess.run([*inside, "ip", *command.split()], check=True)


def test_a_cut_off_workers_task_is_dead_before_it_is_tried_again(bare_cluster):
    if os.geteuid() or not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        missing("network namespaces need Linux, root and iproute2")
    cluster = bare_cluster
    (_, near), (far_pid, far) = namespace(cluster), namespace(cluster)
    ip(near, f"link add wire type veth peer name wire netns {far_pid}")
    for inside, address in (near, SERVER_IP), (far, WORKER_IP):
        ip(inside, f"address add {address}/24 dev wire")
        ip(inside, "link set wire up")
    cluster.broker = cluster.enter_context(RedisServer(SERVER_IP, near))
    cluster.serve("--behind-proxy", host=SERVER_IP, inside=near)
    one, run = cluster.worker("one", inside=far), cluster.start(RETRIED)
    pids = cluster.hanging_pids()
    two = cluster.worker("two", inside=near)
    ip(near, "link set wire down")
    assert_dead_then_retried_elsewhere(cluster, run, pids)

    two.end(signal.SIGTERM)
    ip(near, "link set wire up")
    assert cluster.wait(cluster.start(RETRIED)).state == "succeeded"
    assert (cluster.lines()[2:], cluster.step(run).tries, one.process.poll()) == (["again on one"], 2, None)


def test_a_stopped_worker_finishes_what_ends_within_its_grace_and_ends_the_rest(cluster):
    cluster.serve()
    worker = cluster.worker("one", "--grace", "2s")
    script = FIRST_TRY_HANGS.replace("trap '' TERM", "")
    slow, quick = (cluster.start({"shell": text, "queue": "q"}) for text in (script, UNTIL_GO))
    pids = cluster.hanging_pids()
    until(lambda: len(cluster.lines()) == 2)
    worker.send(signal.SIGTERM)
    worker.until_it_says("worker stopping")
    later = cluster.start({"shell": "true", "queue": "q"})
    cluster.go()
    assert (worker.process.wait(), any(map(is_alive, pids))) == (0, False)
    assert [cluster.step(run).state for run in (quick, slow, later)] == ["succeeded", "failed", "pending"]
    assert cluster.step(slow).reason == "interrupted"


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_restart_of_the_server_does_not_disturb_a_remote_task(cluster, blow):
    server = cluster.serve("--lease", "30s")
    cluster.worker("one")
    ends_meanwhile = cluster.start({"shell": UNTIL_GO, "queue": "q"})
    goes_on = cluster.start({"shell": FIRST_TRY_HANGS.replace("trap '' TERM", ""), "queue": "q"})
    pids = cluster.hanging_pids()
    until(lambda: cluster.log(ends_meanwhile))
    server.end(blow)
    cluster.go()
    server.start().ready()
    assert (cluster.wait(ends_meanwhile).state, cluster.log(ends_meanwhile)) == (
        "succeeded",
        "before\nafter\n",
    )
    assert all(map(is_alive, pids))
    cluster.client.stop(goes_on, now=True)
    assert (cluster.wait(goes_on).state, any(map(is_alive, pids))) == ("stopped", False)
    assert len(cluster.lines()) == 2


def test_a_worker_whose_token_is_revoked_ends_its_tasks_and_says_why(cluster):
    cluster.serve()
    worker = cluster.worker("one")
    cluster.start({"shell": FIRST_TRY_HANGS.replace("trap '' TERM", ""), "queue": "q"})
    pids = cluster.hanging_pids()
    cluster.client.revoke_token("workers")
    assert (worker.process.wait(), any(map(is_alive, pids))) == (3, False)
    assert "revoked" in worker.log.read_text()
