"""A store that this release must not write to is refused, by every way in, and not a byte of it changes."""

import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from loadplan_server.store.sqlite import CHECK_PAGES_UP_TO_BYTES, STORE_NAME
from loadplan_server.store.store import FORMAT
from tests.operations.pipelines import PIPELINES
from tests.support.project import Project, until

SERVE = ("serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
PAGE_BYTES = 4096


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A store with a failed run and a live one, which any engine that accepted it would write to."""
    project = Project(tmp_path_factory.mktemp("sound"))
    try:
        server = project.serve()
        with project.client() as client:
            client.apply(project.write("p.yaml", PIPELINES))
            client.run("load", id="failed")
            client.start("ask", id="live")
            until(lambda: client.get("live").approvals)
        server.end()
    finally:
        project.close()
    return project.home / STORE_NAME


@pytest.fixture
def store(project, sound):
    project.home.mkdir(0o700)
    return shutil.copy(sound, project.home / STORE_NAME)


def execute(path, statement, *values):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement, values).fetchall()


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def spoil_table(path, name):
    [(page,)] = execute(path, "select rootpage from sqlite_master where name = ?", name)
    overwrite(path, (page - 1) * PAGE_BYTES, b"\xff" * PAGE_BYTES)


def spoil_large(path):
    execute(path, "insert into records values ('ballast', '', zeroblob(?), 0)", CHECK_PAGES_UP_TO_BYTES)
    spoil_table(path, "journal")


HARMS = {
    "newer": (lambda path: execute(path, f"pragma user_version = {FORMAT + 1}"), "upgrade loadplan"),
    "foreign": (lambda path: execute(path, "pragma application_id = 0"), "not a loadplan store"),
    "header": (lambda path: overwrite(path, 0, bytes(100)), "damaged"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[: 3 * PAGE_BYTES + 7]), "damaged"),
    "page": (lambda path: spoil_table(path, "runs_by_pipeline"), "damaged"),
    "page of a large store": (spoil_large, "damaged"),
    "record": (lambda path: execute(path, "update journal set changes = x'c1' where run > 0"), "damaged"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_bad_store_is_refused_and_left_as_it_was(project, store, harm):
    do_harm, words = HARMS[harm]
    do_harm(store)
    before = store.read_bytes()
    server = project.spawn(*SERVE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    said = server.stdout.readline()
    assert (words in said, str(store) in said) == (True, True), said
    assert server.wait() == 3
    assert words in project.cli("runs", exit=4).stderr
    assert store.read_bytes() == before
    assert not any(log.stat().st_size for log in project.home.glob("*-wal"))


@pytest.mark.parametrize("harm", ["newer", "foreign", "cut short", "page of a large store"])
def test_a_bad_backup_replaces_nothing(project, store, harm):
    do_harm, words = HARMS[harm]
    backup = shutil.copy(store, project.folder / "backup")
    do_harm(backup)
    before = store.read_bytes(), backup.read_bytes()
    assert words in project.cli("restore", backup, exit=3).stderr
    assert (store.read_bytes(), backup.read_bytes()) == before


def test_a_newer_format_is_seen_while_it_is_only_in_the_wal(project, store):
    server = project.serve()
    execute(store, f"pragma user_version = {FORMAT + 1}")
    server.end(signal.SIGKILL)
    files = [store, project.home / f"{STORE_NAME}-wal"]
    before = [file.read_bytes() for file in files]
    assert "upgrade loadplan" in project.cli(*SERVE, exit=3).stderr
    assert [file.read_bytes() for file in files] == before


def test_a_backup_takes_the_place_of_a_damaged_store(project, sound, store):
    overwrite(store, 0, bytes(100))
    damaged = store.read_bytes()
    project.cli("restore", shutil.copy(sound, project.folder / "backup"))
    assert project.status("failed")["state"] == "failed"
    assert [path.read_bytes() for path in project.home.glob(f"{STORE_NAME}.before-*")] == [damaged]
