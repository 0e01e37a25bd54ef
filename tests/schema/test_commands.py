"""The commands, the task, the asyncio client and the example."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from loadplan import AsyncClient, Client
from loadplan.errors import PermissionDenied
from tests.schema.lab import PIVOT, POLICIES, field, sql
from tests.support.databases import connect
from tests.support.needs import ROOT, missing
from tests.support.project import LOADPLAN, PATIENCE_S, until

SYNC = "{name: reporting, source: 'sqlite:///source.db', target: 'sqlite:///target.db', aliases: {t: Things}}"


@pytest.fixture
def source(project):
    project.write("syncs/sync.yaml", SYNC)
    url = f"sqlite:///{project.folder}/syncs/source.db"
    sql(url, "create table t (id integer primary key)", "insert into t values (1), (2)")
    return url


def test_the_example_and_its_page_go_from_install_to_rollback(project):
    shutil.copytree(ROOT / "examples/schema-runs", project.folder, dirs_exist_ok=True)
    page = (ROOT / "docs/how-to/schema-runs.md").read_text()
    walk = page.partition("## Walk through the example")[2].partition("\n## ")[0]
    script = "\n".join(re.findall(r"```sh\n(.*?)```", walk, re.DOTALL)).replace(
        "cd examples/schema-runs\n", ""
    )
    project.serve()
    done = subprocess.run(
        ["bash", "-e", "-c", script], cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    runs = json.loads(project.cli("schema", "list", "--json").stdout)
    assert [(run["type"], run["status"]) for run in reversed(runs)] == [
        ("install", "Completed"),
        ("initial", "Completed"),
        ("subsequent", "Completed"),
        ("alias", "Reverted"),
        ("rollback", "Completed"),
    ]
    target = f"sqlite:///{project.folder}/reporting.db"
    query = "select LastName, IssueAge, FaceAmount, Smoker from AsPolicy join AsClient using (ClientGUID)"
    assert sql(target, f"{query} order by PolicyNumber") == [
        ("Okafor", 34, 250000, "N"),
        ("Lindqvist", 52, 100000, "Y"),
        ("Okafor", 41, 75000.5, None),
    ]
    project.cli("run", "nightly.yaml")
    assert sql(target, "select count(*) from Policies") == [(3,)]


def test_commands_print_a_run_as_json_and_exit_by_its_outcome(project, source):
    project.serve()

    def schema(*args, exit=0):
        return json.loads(project.cli("schema", *args, "--json", exit=exit).stdout or "null")

    schema("create", "syncs/sync.yaml", "initial", exit=3)
    schema("create", "syncs/sync.yaml", "first", exit=2)
    schema("create", "absent.yaml", "install", exit=2)
    run = schema("create", "syncs/sync.yaml", "install")
    assert (run["type"], run["status"], run["changes"]) == ("install", "Pending", [])
    schema("execute", run["id"], exit=3)
    assert schema("discard", run["id"])["status"] == "Discarded"
    _, initial, alias = schema("sync", "syncs/sync.yaml", "--yes")
    [change] = initial["changes"]
    assert (change["kind"], change["applied"], change["reversal"]) == (
        "create_table",
        True,
        'DROP TABLE "t";',
    )
    assert schema("load", "syncs/sync.yaml")["rows"] == 2
    rollback = schema("rollback", alias["id"])
    assert (rollback["type"], rollback["status"]) == ("rollback", "ChangeLogCompleted")
    sql(source.replace("source", "target"), "alter table t add column drift")
    schema("execute", rollback["id"], exit=3)
    schema("discard", "last")
    sql(source, "drop table t")
    assert "no longer has the table t" in schema("load", "syncs/sync.yaml", exit=1)["error"]


@pytest.mark.parametrize(("answers", "exit", "tables"), [("y\nY\n", 0, 2), ("yes\nn\n", 1, 1), ("", 1, 0)])
def test_sync_asks_before_it_executes(project, source, answers, exit, tables):
    command = [LOADPLAN, "schema", "sync", "syncs/sync.yaml"]
    done = subprocess.run(
        command, input=answers, cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == exit, done.stderr
    assert "create table t" in done.stdout
    made = "select count(*) from sqlite_master where name in ('t', 'Things')"
    assert sql(source.replace("source", "target"), made) == [(tables,)]


def test_a_terminal_shows_progress_and_ctrl_c_aborts_the_work(project, source):
    project.serve()
    project.cli("schema", "sync", "syncs/sync.yaml", "--yes")
    screen, terminal = os.openpty()
    with contextlib.closing(connect(source.replace("source", "target"))) as writer:
        writer.execute("begin immediate")
        command = project.spawn("schema", "load", "syncs/sync.yaml", stderr=terminal, env={"TERM": "xterm"})
        shown = bytearray()
        until(lambda: shown.extend(os.read(screen, 4096)) or b"[0/2] staging t" in shown)
        command.send_signal(signal.SIGINT)
        assert command.wait(PATIENCE_S) == 1
    os.close(screen)
    os.close(terminal)
    assert project.status()["state"] == "stopped"


def test_a_dba_can_run_the_script_and_the_run_then_finds_it_done(lab):
    url = urlsplit(lab.target)
    command = {
        "sqlite": ["sqlite3", "-bail", url.path[1:]],
        "postgresql": ["psql", "-X", "-v", "ON_ERROR_STOP=1", lab.target],
        "mysql": [
            "mariadb",
            "--no-defaults",
            f"-h{url.hostname}",
            f"-P{url.port}",
            f"-u{url.username}",
            f"-p{url.password}",
            url.path[1:],
        ],
    }[url.scheme]
    if not shutil.which(command[0]):
        missing(f"{command[0]} is not installed")
    lab.edit(pivot=[PIVOT], aliases={"Policy": "Policies"})
    lab.in_source(*POLICIES, "create table t (v varchar(5))")
    lab.sync()
    lab.remake("t", "v varchar(9)")
    lab.in_source(field("a", "it's 5%;\nnew", "03", count=3))
    run = lab.processed("subsequent")
    done = subprocess.run(command, input=lab.schema.script(run.id), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert lab.summaries(lab.execute(lab.schema.process(run.id))) == []
    lab.load()
    assert lab.columns("t")["v"][0] == "VARCHAR(9)"
    assert lab.in_target('select * from "Policies" where "Guid" = \'a\'') == [("a", "P-1", 3)]


def test_each_changes_reversal_undoes_it(lab):
    lab.in_source("create table t (id integer primary key, a varchar(5), b integer not null)")
    lab.edit(aliases={"t": "things"})
    lab.sync()
    before = lab.catalog()
    lab.remake("t", "id integer not null, renamed varchar(9) unique, c integer not null, primary key (id, c)")
    lab.in_source("create table u (id integer)")
    lab.edit(renames={"t.a": "renamed"})
    changes = lab.schema.change_log(lab.sync().id).changes
    lab.in_target(*(line for change in reversed(changes) for line in change.reversal.splitlines()))
    if lab.target.startswith("mysql"):  # where a view is refreshed after its table, in either direction
        lab.in_target(changes[-2].reversal)
    assert lab.catalog() == before


def test_a_pipeline_syncs_and_loads_and_a_restart_resumes_the_open_run(project, source):
    project.serve()
    project.write(
        "nightly.yaml",
        """
        name: nightly
        steps:
          - {name: install, schema_run: {sync: syncs/sync.yaml, type: install}}
          - {name: initial, schema_run: {sync: syncs/sync.yaml, type: initial}, output: initial}
          - {name: sync, schema_run: {sync: syncs/sync.yaml, type: sync}, output: synced}
          - {name: again, schema_run: {sync: syncs/sync.yaml, type: sync}, output: again}
          - {name: load, schema_run: {sync: syncs/sync.yaml, type: load}, output: loaded}
          - {name: back, schema_run: {sync: syncs/sync.yaml, type: rollback}}
        """,
    )
    target = source.replace("source", "target")
    sql(target, "create table t (mine)")
    assert "the target already has t" in project.cli("run", "nightly.yaml", exit=1).stderr
    sql(target, "drop table t")
    project.cli("restart", "last")
    rollback, alias, initial, _ = json.loads(project.cli("schema", "list", "--json").stdout)
    variables = project.status()["vars"]
    assert variables["initial"] == {"id": initial["id"], "status": "Completed"}
    assert variables["synced"] == variables["again"] == {"id": alias["id"], "status": "Completed"}
    assert (variables["loaded"]["rows"], sql(target, "select id from t")) == (2, [(1,), (2,)])
    assert (rollback["status"], alias["status"]) == ("Completed", "Reverted")
    assert "The task's calls" not in project.cli("logs", "last").stdout


def test_the_asyncio_client_does_the_same_and_only_an_admin_changes_anything(project, source):
    server = project.serve()
    file = project.folder / "syncs/sync.yaml"

    async def sync_and_load():
        async with AsyncClient(server.grpc, token=project.token) as client:
            return await client.schema.sync(file), await client.schema.load(file)

    runs, work = asyncio.run(sync_and_load())
    assert ([run.type for run in runs], work.rows) == (["install", "initial", "alias"], 2)
    token = project.cli("token", "create", "night", "--role", "operator").stdout.strip()
    with Client(server.grpc, token=token) as client:
        assert client.schema.get("last") == runs[-1]
        with pytest.raises(PermissionDenied):
            client.schema.rollback("last")
        assert client.restart(work.run, from_step="load") and client.wait(work.run).state == "failed"


def test_a_long_history_and_a_long_change_log_come_in_pages(new_lab):
    lab = new_lab()
    for _ in range(51):
        lab.schema.discard(lab.schema.create(lab.file, "install").id)
    assert len({run.id for run in lab.schema.runs(lab.name)}) == 51
    columns = ", ".join(f"{'c' * 900}{number} integer" for number in range(120))
    lab.in_source(*(f"create table t{number} ({columns})" for number in range(25)))
    lab.carry("install")
    run = lab.processed("initial")
    log = lab.schema.change_log(run.id)
    assert (len(log.changes), len(log.staging)) == (25, 25)
    assert lab.schema.script(run.id).count("c" * 900) == 2 * 25 * 120


def test_the_engine_imports_neither_sqlalchemy_nor_alembic():
    code = "import sys, loadplan_server.api.schema; print({'sqlalchemy', 'alembic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_commands_that_are_suggested_can_be_pasted(project, source):
    done = project.cli("schema", "create", "syncs/sync.yaml", "install", "--tls-root", "my certs/ca.pem")
    assert re.search(r"loadplan schema process \w+ --tls-root 'my certs/ca.pem'", done.stderr)
