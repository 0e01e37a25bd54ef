"""What only the store in PostgreSQL has: epochs, a connection that can break, and a URL with a password."""

import asyncio
import subprocess
from contextlib import closing

import pytest

from loadplan_machines.errors import ArchiveError
from tests.support.databases import PASSWORD, connect, query

FREE_PORTS = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")


def lead(url, lease_s=30):
    from loadplan_server.store.leadership import Leadership

    return closing(asyncio.run(Leadership(url, lease_s).win("here:1", asyncio.sleep)))


def names(url):
    return query(url, "select name from loadplan_store.records order by 1")


def test_a_leader_of_an_earlier_epoch_writes_nothing_even_with_its_lock(postgres_url):
    with lead(postgres_url) as store:
        store.put("a", "before", b"")
        query(postgres_url, "update loadplan_store.leader set epoch = epoch + 1")
        with pytest.raises(ArchiveError, match="another server leads"):
            store.put("a", "after", b"")
    assert names(postgres_url) == [("before",)]


def test_a_silent_leader_is_replaced_under_the_next_epoch(postgres_url):
    with lead(postgres_url) as old, lead(postgres_url, lease_s=3) as new:
        with pytest.raises(ArchiveError):
            old.put("a", "old", b"")
        new.put("a", "new", b"")
        assert (new.epoch, names(postgres_url)) == (old.epoch + 1, [("new",)])


def test_a_statement_that_is_kept_waiting_is_given_up(postgres_url):
    with lead(postgres_url, lease_s=3) as store, connect(postgres_url) as other, other.transaction():
        other.execute("lock table loadplan_store.records")
        with pytest.raises(ArchiveError, match="has not answered"):
            store.put("a", "b", b"")


def test_commits_are_synced_even_where_the_database_would_not(postgres_url):
    query(postgres_url, f"alter database {postgres_url.rpartition('/')[2]} set synchronous_commit = off")
    with lead(postgres_url) as store:
        assert store.session.query("select current_setting('synchronous_commit')") == [("on",)]


def test_the_databases_own_tables_are_left_alone(postgres_url):
    query(postgres_url, "create table runs as select 'mine' as whose")
    with lead(postgres_url) as store:
        assert store.live_run_ids() == []
    assert query(postgres_url, "select current_schema()") == [("public",)]
    assert query(postgres_url, "select * from runs") == [("mine",)]


def test_no_command_takes_the_home_for_one_with_a_store_of_its_own(project, postgres_url):
    server = project.serve(env={"LOADPLAN_STORE": postgres_url})
    project.cli("run", project.write("p.yaml", "name: p\nsteps: [{shell: env}]"))
    assert "LOADPLAN_STORE" not in project.cli("logs", "last").stdout
    assert "pg_dump" in project.cli("backup", "copy", exit=3).stderr
    assert server.end() == 0
    for command, status in (("runs",), 4), (("serve", *FREE_PORTS), 3), (("restore", "p.yaml"), 3):
        assert "serve --store" in project.cli(*command, exit=status).stderr
    assert not (project.home / "store.sqlite").exists()
    files = [server.log, *(path for path in project.home.rglob("*") if path.is_file())]
    assert [path for path in files if PASSWORD.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("password", "tail", "status", "cause"),
    [
        ("wrong-s3cret", "", 3, "password authentication failed"),
        ("odd@s3cret", "", 2, "%40"),
        ("s3cret/odd", "", 2, "%2F"),
        ("123/s3cret", "", 2, "%2F"),
        ("s3cret%zz", "", 2, "%25"),
        ("s3cret", "?colour=blue", 2, "unknown option"),
    ],
)
def test_a_bad_url_is_refused_without_showing_its_password(
    project, postgres_url, password, tail, status, cause
):
    url = postgres_url.replace(PASSWORD, password) + tail
    said = project.cli("serve", *FREE_PORTS, "--store", url, exit=status).stderr
    assert (cause in said, "s3cret" in said) == (True, False), said


def test_the_logs_that_a_restored_dump_forgot_are_not_taken_for_those_of_new_tries(project, postgres_server):
    def restart(client, word):
        project.write("word", word)
        client.restart("r")
        client.wait("r")

    old, new = (postgres_server.create_database() for _ in range(2))
    server = project.serve("--store", old)
    with project.client() as client:
        client.run(project.write("p.yaml", "name: p\nsteps: [{shell: cat word; false}]"), id="r")
        dump = subprocess.check_output(["pg_dump", "--schema", "loadplan_store", old])
        restart(client, "forgotten")
    server.end()
    subprocess.run(["psql", "--quiet", new], input=dump, check=True)
    project.serve("--store", new)
    with project.client() as client:
        restart(client, "new")
        assert b"".join(part.data for part in client.logs("r", "shell", attempt=2)) == b"new"
