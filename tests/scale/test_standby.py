"""Two servers on one PostgreSQL, and what happens when the leader or the database goes away."""

import os
import shutil
import signal
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, takewhile

import pytest

from loadplan import Client
from loadplan.errors import OutOfRange, Unreachable
from tests.scale.cluster import FIRST_TRY_HANGS, UNTIL_GO
from tests.support.databases import PASSWORD, PostgresServer, query
from tests.support.project import is_alive, until

TAKEOVER_S = 5
AGAIN = {"times": 3, "delay": 0, "interrupted": True}


def note(word):
    return {"name": word, "shell": f'echo "{word} on $NODE" >> "$SHARED/trace"'}


def pair(cluster, url, *flags):
    return [cluster.serve("--store", url, *flags) for _ in range(2)]


@pytest.fixture
def database():
    """A PostgreSQL that the test may stop."""
    with PostgresServer() as server:
        yield server


def test_a_standby_listens_but_serves_nothing_until_the_leader_leaves(bare_cluster, postgres_url):
    cluster = bare_cluster
    leader, standby = pair(cluster, postgres_url, "--logs", cluster.folder / "logs")
    run = cluster.wait(cluster.start({"shell": "echo kept"})).id
    assert (leader.is_serving(), standby.is_serving()) == (True, False)
    for way in ({"address": standby.address, "token": cluster.token}, {"home": standby.home}):
        with Client(**way, patience_s=0) as client, pytest.raises(Unreachable, match=leader.address):
            client.runs()
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="503"):
        browser.open(f"http://{standby.http}/")

    assert leader.end(signal.SIGTERM) == 0
    assert (cluster.log(run), standby.is_serving()) == ("kept\n", True)
    assert browser.open(f"http://{standby.http}/").status == 200
    assert leader.start().ready().end(signal.SIGTERM) == 0
    assert "standing by" in leader.log.read_text()


def test_a_leader_that_is_killed_under_load_is_replaced_and_nothing_is_lost(cluster, postgres_url):
    leader, standby = pair(cluster, postgres_url, "--lease", "12s")
    for worker in [cluster.worker(name) for name in ("one", "two")]:
        worker.ready()
    long = cluster.start({"shell": UNTIL_GO, "queue": "q"})
    steps = "".join(
        f"  - {{name: {name}, shell: 'echo {{{{ run.id }}}}{name} >> $SHARED/load'}}\n" for name in "abc"
    )
    cluster.client.apply(
        cluster.project.write("load.yaml", f"name: load\ndefaults: {{queue: q}}\nsteps:\n{steps}")
    )
    enough = threading.Event()

    def load():
        return [cluster.client.run("load") for _ in takewhile(lambda _: not enough.is_set(), count())]

    def watch():
        events = cluster.client.events(follow=True)
        return [event.seq for event in takewhile(lambda event: event.run != "last-of-all", events)]

    with ThreadPoolExecutor(5) as threads:
        try:
            watcher, lanes = threads.submit(watch), [threads.submit(load) for _ in range(4)]
            until(lambda: len(cluster.lines("load")) > 60 and cluster.log(long))
            leader.end()
            killed_at, done = time.monotonic(), len(cluster.lines("load"))
            until(standby.is_serving)
            assert time.monotonic() - killed_at < TAKEOVER_S
            until(lambda: len(cluster.lines("load")) > done + 60)
        finally:
            enough.set()
        runs = [run for lane in lanes for run in lane.result()]
        cluster.go()
        assert (cluster.wait(long).state, cluster.log(long)) == ("succeeded", "before\nafter\n")
        cluster.client.run("load", id="last-of-all")
        seen = watcher.result()
    assert seen == list(range(1, next(cluster.client.events("last-of-all")).seq))
    assert {run.state for run in runs} == {"succeeded"}
    ids = [*(run.id for run in runs), "last-of-all"]
    assert Counter(cluster.lines("load")) == Counter(id + name for id in ids for name in "abc")
    assert len(cluster.lines()) == 1


def test_a_frozen_leader_is_replaced_and_then_writes_and_starts_nothing(cluster, postgres_url):
    leader, standby = pair(cluster, postgres_url, "--lease", "9s")
    cluster.worker("one").ready()
    local = cluster.start({"shell": FIRST_TRY_HANGS, "retry": AGAIN})
    remote = cluster.start({"shell": UNTIL_GO.replace("trace", "remote"), "queue": "q"})
    pids = cluster.hanging_pids()
    until(lambda: cluster.lines("remote"))
    # The leader's timer for this one is overdue when it thaws.
    timed = cluster.start({"sleep": 2}, note("woken"))
    leader.send(signal.SIGSTOP)
    until(standby.is_serving)

    cluster.client = cluster.enter_context(Client(standby.address, token=cluster.token))
    alive, event = cluster.alive_when_it_ends(local, pids)
    assert (alive, "the server that ran it was lost" in event.error) == ([], True)
    cluster.go()
    assert [cluster.wait(run).state for run in (local, remote, timed)] == ["succeeded"] * 3

    def written():
        tables = ("journal", "runs", "records")
        return [
            query(postgres_url, f"select * from loadplan_store.{table} order by 1, 2") for table in tables
        ]

    before = written()
    leader.send(signal.SIGCONT)
    leader.until_it_says("standing by")
    assert (written(), leader.is_serving()) == (before, False)
    assert cluster.lines() == ["first on server-1", "woken on server-2", "again on server-2"]
    assert (cluster.lines("overlap"), len(cluster.lines("remote"))) == ([], 1)

    standby.end(signal.SIGTERM)
    cluster.client = cluster.enter_context(Client(leader.address, token=cluster.token))
    cluster.wait(cluster.start(note("back")))
    assert cluster.lines()[-1] == "back on server-1"


def test_a_restart_of_the_database_in_the_middle_of_a_run_loses_nothing(cluster, database):
    leader, standby = pair(cluster, database.url(), "--lease", "30s")
    cluster.worker("one")
    ending = UNTIL_GO + 'echo ended >> "$SHARED/trace"'
    both = [{"name": "local", "shell": ending}, {"name": "remote", "shell": ending, "queue": "q"}]
    run = cluster.start({"name": "both", "parallel": both}, note("last"))
    until(lambda: len(cluster.lines()) == 2)
    with ThreadPoolExecutor(1) as thread:
        watched = thread.submit(lambda: [event.seq for event in cluster.client.watch(run)])
        database.stop(database.kill_signal)
        cluster.go()
        until(lambda: cluster.lines().count("ended") == 2)
        with Client(leader.address, token=cluster.token, patience_s=0) as client:
            with pytest.raises(Unreachable, match="the store"):
                client.pause(run)
            assert len(cluster.lines()) == 4
        database.start()
        assert cluster.wait(run).state == "succeeded"
        assert watched.result() == [event.seq for event in cluster.client.events(run)]
    assert cluster.lines()[2:] == ["ended", "ended", "last on server-1"]
    assert PASSWORD not in leader.log.read_text() + standby.log.read_text()


def test_a_database_that_hangs_holds_no_caller_for_long_and_ends_tasks_with_the_lease(bare_cluster, database):
    cluster = bare_cluster
    server = cluster.serve("--store", database.url())
    run = cluster.start({"shell": FIRST_TRY_HANGS.replace("trap '' TERM", ""), "retry": AGAIN})
    pids = cluster.hanging_pids()
    [(backend,)] = query(
        database.url(), "select pid from pg_stat_activity where application_name = 'loadplan'"
    )
    frozen = [database.process.pid, backend]
    impatient = cluster.enter_context(Client(server.address, token=cluster.token, patience_s=0))
    with ThreadPoolExecutor(1) as thread:
        waiter = thread.submit(impatient.wait, run)
        try:
            for pid in frozen:
                os.kill(pid, signal.SIGSTOP)
            assert isinstance(waiter.exception(60), Unreachable)
            until(lambda: not server.is_serving() and not any(map(is_alive, pids)))
        finally:
            for pid in frozen:
                os.kill(pid, signal.SIGCONT)
    assert (cluster.wait(run).state, cluster.lines("overlap")) == ("succeeded", [])
    assert any("without its store" in event.error for event in cluster.client.events(run))
    until(server.is_serving)


GATED = [{"name": "gate", "approval": "Go on?"}, note("after")]


def test_a_dump_that_is_restored_continues_no_run_by_itself(bare_cluster, postgres_server):
    cluster, (old, new) = bare_cluster, (postgres_server.create_database() for _ in range(2))
    server = cluster.serve("--store", old)
    run = cluster.start(*GATED)
    event = next(cluster.client.watch(run))
    server.end(signal.SIGTERM)
    dump = subprocess.check_output(["pg_dump", "--schema", "loadplan_store", old])
    subprocess.run(["psql", "--quiet", new], input=dump, check=True)
    server = cluster.serve("--store", new)
    assert cluster.client.get(run).state == "suspended"
    with pytest.raises(OutOfRange):
        next(cluster.client.events(after=event.seq, history=event.history))
    cluster.client.resume(run)
    server.end(signal.SIGTERM)
    server.start().ready()
    assert cluster.client.get(run).state == "running"


def test_a_leader_whose_database_comes_back_without_its_last_commits_repeats_nothing(bare_cluster, database):
    cluster, data, replica = bare_cluster, database.folder / "data", database.folder / "replica"
    server = cluster.serve("--store", database.url(), "--lease", "30s")
    run = cluster.start(*GATED)
    until(lambda: cluster.client.get(run).approvals)
    database.stop()
    subprocess.run(["cp", "-Rp", data, replica], check=True)
    database.start()
    cluster.client.approve(run, "gate")
    cluster.wait(run)
    database.stop()
    shutil.rmtree(data)
    replica.rename(data)
    database.start()
    server.until_it_says("has lost commits")
    assert (cluster.client.get(run).state, cluster.lines()) == ("suspended", ["after on server-1"])
