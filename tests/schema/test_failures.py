"""Failures, drift, stops and crashes."""

import contextlib
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from loadplan.errors import WrongState
from tests.schema.lab import Lab, ThreeTables
from tests.support.databases import KINDS, PASSWORD, PostgresServer, connect
from tests.support.project import until

FIRST_ONLY = [("a", True), ("b", False), ("c", False)]


@contextlib.contextmanager
def holding(url, table):
    """A session whose lock keeps the table from being altered, though not from being read."""
    with contextlib.closing(connect(url)) as connection:
        cursor = connection.cursor()
        cursor.execute("begin immediate" if url.startswith("sqlite") else "begin")
        cursor.execute(f"select * from {table}")
        yield


def waits_for_lock(lab, run):
    if lab.target.startswith("sqlite"):
        return lab.schema.get(run.id).status == "Applying"
    if lab.target.startswith("mysql"):
        return lab.in_target("select 1 from information_schema.processlist where state like '%metadata lock'")
    return lab.in_target("select 1 from pg_locks where not granted")


def leave(lab, tables, run, way_out):
    if way_out == "go on":
        lab.execute(run)
        assert tables.widened() == ["a", "b", "c"]
        assert lab.schema.sync(lab.file) == []
    else:
        lab.roll_back(run)
        assert lab.catalog(staging=True) == tables.snapshot
    assert [lab.in_target(f"select id from {name}") for name in "abc"] == [[(1,)]] * 3


@pytest.mark.parametrize("way_out", ["go on", "roll back"])
def test_the_second_of_three_tables_fails(lab, way_out):
    tables = ThreeTables(lab)
    tables.obstruct("b")
    run = lab.execute(lab.processed("subsequent"), "ChangesPartiallyApplied")
    assert "could not alter column b.id" in run.error
    assert (lab.applied(run), tables.widened()) == (FIRST_ONLY, ["a"])
    assert run.allowed == ["process", "execute", "rollback"]
    with pytest.raises(WrongState, match="finish it or roll it back"):
        lab.schema.load(lab.file)
    tables.mend()
    leave(lab, tables, run, way_out)


def test_a_partly_applied_run_that_is_processed_again_remembers_what_it_did(lab):
    tables = ThreeTables(lab)
    lab.in_source("create table a_new (id integer)")
    tables.obstruct("b")
    run = lab.execute(lab.processed("subsequent"), "ChangesPartiallyApplied")
    tables.mend()
    run = lab.schema.process(run.id)
    assert lab.applied(run) == [("b", False), ("c", False)]
    with pytest.raises(WrongState, match="has applied changes"):
        lab.schema.discard(run.id)
    lab.execute(run)
    leave(lab, tables, run, "roll back")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way_out", ["go on", "roll back"])
def test_the_engine_is_killed_before_it_hears_that_the_first_table_committed(
    project, new_database, kind, way_out
):
    server = project.serve()
    with project.client() as client:
        lab = Lab(client, project.folder, new_database(kind), new_database(kind))
        tables = ThreeTables(lab)
        run = lab.processed("subsequent")
        with holding(lab.target, "a"):
            command = project.spawn("schema", "execute", run.id)
            until(lambda: waits_for_lock(lab, run))
            server.process.send_signal(signal.SIGSTOP)
        until(tables.widened)
        command.kill()
        server.end(signal.SIGKILL)

        if way_out == "go on":  # the other way is left to an engine started on demand
            project.serve()
            until(lambda: any(event.state == "ChangesPartiallyApplied" for event in client.events()))
        run = lab.expect(lab.schema.get(run.id), "ChangesPartiallyApplied")
        assert "interrupted" in run.error
        assert (lab.applied(run), tables.widened()) == (FIRST_ONLY, ["a"])
        leave(lab, tables, run, way_out)
        assert all(each.ended for each in client.runs())


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_stop_cancels_the_statement_and_the_sync_is_busy_until_then(new_lab, kind):
    lab = new_lab(kind, kind)
    tables = ThreeTables(lab)
    run = lab.processed("subsequent")
    with holding(lab.target, "b"), ThreadPoolExecutor() as pool:
        executing = pool.submit(lab.schema.execute, run.id)
        until(lambda: waits_for_lock(lab, run))
        with pytest.raises(WrongState, match="Applying"):
            lab.schema.process(run.id)
        lab.client.stop(lab.schema.get(run.id).message.work.run, now=True)
        assert "was stopped" in lab.expect(executing.result(), "ChangesPartiallyApplied").error
    assert (lab.applied(run), tables.widened()) == (FIRST_ONLY, ["a"])


def test_a_run_is_not_discarded_while_the_fate_of_a_change_is_unknown(served, new_database, tmp_path):
    with PostgresServer() as server, ThreadPoolExecutor() as pool:
        lab = Lab(served, tmp_path, new_database("sqlite"), server.create_database())
        tables = ThreeTables(lab)
        run = lab.processed("subsequent")
        with holding(lab.target, "a"):
            executing = pool.submit(lab.schema.execute, run.id)
            until(lambda: waits_for_lock(lab, run))
            server.stop()
        run = lab.expect(executing.result(), "ChangesPartiallyApplied")
        assert "may have been applied" in run.error
        assert "discard" not in run.allowed
        server.start()
        leave(lab, tables, run, "go on")


def test_processing_that_is_cut_off_fails_where_it_stood(project, new_database):
    server = project.serve()
    with project.client() as client:
        lab = Lab(client, project.folder, new_database("sqlite"), new_database("sqlite"))
        lab.in_source("create table t (id integer)")
        lab.carry("install")
        run = lab.schema.create(lab.file, "initial")
        with contextlib.closing(connect(lab.source)) as writer:
            writer.execute("begin exclusive")
            command = project.spawn("schema", "process", run.id)
            until(lambda: lab.schema.get(run.id).status == "RequestSent")
            command.kill()
            server.end(signal.SIGKILL)
            assert "interrupted" in lab.expect(lab.schema.get(run.id), "ResponseFailed").error
        lab.execute(lab.schema.process(run.id))


@pytest.mark.parametrize(
    "drift",
    [
        "alter table c add column late integer",
        "create index late on c (id)",
        "drop table c",
        "create table late (id integer)",
    ],
)
def test_a_target_that_has_drifted_refuses_the_change_log(lab, drift):
    lab.in_source("create table a (id integer)", "create table c (id integer)")
    lab.sync()
    lab.in_source("alter table a add column more integer")
    run = lab.processed("subsequent")
    lab.in_target(drift)
    with pytest.raises(WrongState, match=r"the target has drifted .*: (c|late) "):
        lab.schema.execute(run.id)
    assert (lab.schema.get(run.id).status, list(lab.columns("a"))) == ("ChangeLogCompleted", ["id"])
    lab.execute(lab.schema.process(run.id))


def test_staging_does_not_replace_a_users_table(new_lab, new_database):
    lab = new_lab(staging=new_database("sqlite"))
    lab.in_source("create table t (id integer)")
    staging = connect(lab.keys["staging"])
    with contextlib.closing(staging):
        staging.execute("create table t as select 7")
        *_, run = lab.schema.sync(lab.file)
        assert "staging already has t" in lab.expect(run, "StagingPending").error
        staging.execute("alter table t rename to mine")
    assert lab.sync().id == run.id


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
@pytest.mark.parametrize("written", ["in the file", "as a secret"])
def test_an_unreachable_source_fails_with_no_password_shown_or_stored(project, scheme, written):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"{scheme}://me:hunter2-secret@127.0.0.1:{unheard.getsockname()[1]}/policies"
        project.env["LOADPLAN_SECRET_DB"] = url
        source = url if written == "in the file" else "{{ secrets.DB }}"
        project.write("sync.yaml", f"{{name: s, source: '{source}', target: 'sqlite:///target.db'}}")
        done = [project.cli("schema", "sync", "sync.yaml", "--yes", exit=1)]
        done += [
            project.cli("schema", "show", "last", "--json"),
            project.cli("events"),
            project.cli("logs", "last"),
        ]
    assert '"ResponseFailed"' in done[1].stdout
    assert "cannot open the source" in done[0].stderr
    assert not any("hunter2" in each.stdout + each.stderr for each in done)
    for path in project.home.rglob("*"):
        with contextlib.suppress(OSError):  # the engine may be taking its files away
            assert b"hunter2" not in path.read_bytes()


def test_a_password_in_the_file_is_read_again_by_the_next_engine(project, postgres_url):
    assert PASSWORD in postgres_url
    project.write("sync.yaml", f"{{name: s, source: 'sqlite:///source.db', target: '{postgres_url}'}}")
    server = project.serve()
    project.cli("schema", "create", "sync.yaml", "install")
    project.cli("schema", "process", "last")
    server.end()
    (project.folder / "sync.yaml").rename(project.folder / "away.yaml")
    assert "the target's password is not stored" in project.cli("schema", "execute", "last", exit=1).stderr
    (project.folder / "away.yaml").rename(project.folder / "sync.yaml")
    project.cli("schema", "execute", "last")
