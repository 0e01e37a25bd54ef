"""Timeouts, crashes and parallel steps, with the real command and real workers."""

import contextlib
import signal
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from loadplan_server import databases
from tests.support.databases import PASSWORD, connect, query
from tests.support.project import PATIENCE_S, until

ENDLESS = {
    "sqlite": "with recursive c(i) as (select 1 union all select i + 1 from c) select max(i) as a from c",
    "postgresql": "select 1 as a from pg_sleep(600)",
    "mysql": "select sleep(600) as a",
}
OUR_STATEMENTS = {
    "postgresql": "select query from pg_stat_activity where datname = current_database()"
    " and state = 'active' and backend_type = 'client backend' and pid <> pg_backend_pid()",
    "mysql": "select info from information_schema.processlist where db = database()"
    " and info is not null and id <> connection_id()",
}


def kind(url):
    return url.partition(":")[0]


def running(url):
    return query(url, OUR_STATEMENTS[kind(url)]) if kind(url) in OUR_STATEMENTS else []


def pipeline(project, url, *steps):
    project.write("p.yaml", f"name: p\nconnections: {{db: '{url}'}}\nsteps: [{', '.join(steps)}]")
    return "p.yaml"


def reasons(project):
    return [step["reason"] for step in project.status()["steps"]]


@pytest.mark.parametrize("waits_for_lock", [False, True])
def test_a_cancel_alone_ends_a_statement_without_its_process_being_killed(database_url, waits_for_lock):
    query(database_url, "create table t(a integer primary key)")
    opened = Future()

    def work():
        with databases.connect(database_url) as database, database.transaction(writes=False):
            opened.set_result(database)
            database.execute("insert into t values (1)" if waits_for_lock else ENDLESS[kind(database_url)])

    with ThreadPoolExecutor() as pool, contextlib.closing(connect(database_url)) as holder:
        holder.cursor().execute("begin")
        holder.cursor().execute("insert into t values (1)")
        working = pool.submit(work)
        database = opened.result(PATIENCE_S)
        until(lambda: kind(database_url) == "sqlite" or running(database_url))
        until(lambda: database.cancel() or working.done())
        assert isinstance(working.exception(), databases.Cancelled)
        assert running(database_url) == []


def test_a_timeout_ends_the_statement_on_the_server(project, database_url):
    query(database_url, "create table t(a integer)")
    endless, limit = ENDLESS[kind(database_url)], "timeout: 1500ms, on_failure: continue"
    file = pipeline(
        project,
        database_url,
        f"{{sql: 'insert into t values (1); {endless}', {limit}}}",
        f"{{copy: {{query: '{endless}', into: t}}, {limit}}}",
    )
    project.cli("run", file, exit=1)
    assert reasons(project) == ["timeout", "timeout"]
    assert running(database_url) == []
    assert query(database_url, "select * from t") == []


def test_a_timeout_ends_a_wait_for_a_lock(project, database_url):
    query(database_url, "create table t(a integer primary key)")
    project.write("in.csv", "a\n1\n")
    limit = "timeout: 1500ms, on_failure: continue"
    file = pipeline(
        project,
        database_url,
        f"{{sql: insert into t values (1), {limit}}}",
        f"{{copy: {{csv: in.csv, into: t}}, {limit}}}",
    )
    with contextlib.closing(connect(database_url)) as holder:
        holder.cursor().execute("begin")
        holder.cursor().execute("insert into t values (1)")
        project.cli("run", file, exit=1)
        assert running(database_url) == []
    assert reasons(project) == ["timeout", "timeout"]
    assert query(database_url, "select * from t") == []


@pytest.mark.parametrize("server", ["postgres", "mysql"])
def test_a_statement_ends_with_its_engine(project, new_database, server):
    url = new_database(server)
    engine = project.serve()
    project.cli("run", pipeline(project, url, f"{{sql: '{ENDLESS[kind(url)]}'}}"), "--detach")
    until(lambda: any("600" in text for (text,) in running(url)))
    engine.end(signal.SIGKILL)
    until(lambda: not running(url))


def test_a_failure_shows_the_line_and_the_servers_message_but_no_password(project, postgres_url):
    project.write("load.sql", "select 1;\n\nselect * from nowhere;")
    done = project.cli("run", pipeline(project, postgres_url, "{sql_file: load.sql}"), exit=1)
    assert 'load.sql:3: relation "nowhere" does not exist' in done.stdout + done.stderr
    assert PASSWORD not in done.stdout + done.stderr


def test_parallel_steps_share_one_sqlite_file(project):
    url = f"sqlite:///{project.folder}/db"
    query(url, "create table s as select 1 as a", "create table t(a)")
    steps = "[{copy: {table: s, into: t}}, {sql: 'select count(*) from t; insert into t values (2)'}]"
    project.cli("run", pipeline(project, url, f"{{for_each: '{{{{ range(8) }}}}', do: {steps}}}"))
    assert query(url, "select count(*), sum(a) from t") == [(16, 24)]


def test_a_step_whose_output_holds_a_secret_has_written_nothing(project):
    url = f"sqlite:///{project.folder}/db"
    query(url, "create table t(a text)")
    step = '{sql: "insert into t values ({{ secrets.KEY }}); select a from t", output: rows}'
    done = project.cli("run", pipeline(project, url, step), exit=1, env={"LOADPLAN_SECRET_KEY": "s3cret"})
    assert "holds the secret KEY" in done.stderr
    assert query(url, "select * from t") == []


def test_an_output_that_does_not_fit_its_variable_commits_nothing(project):
    project.write(
        "p.yaml",
        """
        name: p
        vars: {n: 0}
        connections: {db: "sqlite:///db.sqlite"}
        steps:
          - sql: create table t (a)
          - {sql: "insert into t values ('many'); select a from t", format: value, output: n}
        """,
    )
    project.cli("run", "p.yaml", exit=1)
    assert "expected an integer" in project.status()["steps"][1]["error"]
    assert query(f"sqlite:///{project.folder}/db.sqlite", "select count(*) from t") == [(0,)]
