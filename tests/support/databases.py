"""Real database servers for the tests, each in a temporary folder and on a free loopback port.

A server starts when the first test asks for it, and every test gets a new, empty database on it.
"""

import contextlib
import importlib.util
import itertools
import os
import pwd
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.needs import missing
from tests.support.project import PATIENCE_S, free_port, until

KINDS = ("sqlite", "postgres", "mysql")
USER, PASSWORD = "loadplan", "tests-pa55word"


def connect(url):
    """The driver's own connection, in autocommit mode: an observer that shares no code with the product."""
    parts = urlsplit(url)
    if parts.scheme == "sqlite":
        return sqlite3.connect(parts.path[1:], isolation_level=None, timeout=PATIENCE_S)
    if parts.scheme == "postgresql":
        import psycopg

        return psycopg.connect(url, autocommit=True)
    import pymysql

    return pymysql.connect(
        host=parts.hostname,
        port=parts.port,
        user=parts.username,
        password=parts.password,
        database=parts.path[1:],
        autocommit=True,
    )


def query(url, *statements):
    """Run the statements, and return the last one's rows as a list of tuples."""
    with contextlib.closing(connect(url)) as connection:
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else []


class DatabaseServer:
    """`with PostgresServer() as server:` gives a running server. A restart keeps its port and its data."""

    scheme: str
    driver: str
    first_database: str
    stop_signal: signal.Signals  # a clean shutdown that does not wait for clients
    kill_signal: signal.Signals  # the quickest end that takes the server's children with it

    def __init__(self):
        if not importlib.util.find_spec(self.driver):
            missing(f"the Python package {self.driver} is not installed")
        self._programs = self._find_programs()
        # Neither server runs as root, and pytest's own folders are closed to other users.
        owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        # Popen's own `user` would make a real fork, which can crash beside gRPC's threads.
        self._as_owner = (
            ["setpriv", f"--reuid={owner.pw_uid}", f"--regid={owner.pw_gid}", "--clear-groups"]
            if owner
            else []
        )
        self.folder = Path(tempfile.mkdtemp(prefix=f"loadplan-{self.scheme}-", dir="/tmp"))
        if owner:
            os.chown(self.folder, owner.pw_uid, owner.pw_gid)
        self.log = self.folder / "server.log"
        self.process = None
        self._numbers = itertools.count(1)

    def __enter__(self):
        try:
            self._initialise()
            self.port = free_port()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(self.kill_signal)
        shutil.rmtree(self.folder)

    def url(self, database=None):
        return f"{self.scheme}://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database or self.first_database}"

    def create_database(self):
        """Make an empty database, and return its URL."""
        name = f"test_{next(self._numbers)}"
        query(self.url(), f"create database {name}")
        return self.url(name)

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self._as_owner, *self._command()],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # Should pytest itself be killed, this pipe closes and the server ends too.
        cleanup = (
            f'read _ || {{ kill -{self.kill_signal.name[3:]} {self.process.pid}; sleep 1; rm -rf "$0"; }}'
        )
        self._guard = subprocess.Popen(
            ["sh", "-c", cleanup, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        until(self._answers, f"{self.scheme} accepts connections")

    def stop(self, number=None):
        if self.process:
            self.process.send_signal(number or self.stop_signal)
            self.process.wait(PATIENCE_S)
            self._guard.communicate(b"\n")
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return query(self.url(), "select 1")
        except importlib.import_module(self.driver).OperationalError:
            return False

    def _run(self, *command):
        done = subprocess.run([*self._as_owner, *command], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


class PostgresServer(DatabaseServer):
    scheme, driver, first_database = "postgresql", "psycopg", "postgres"
    stop_signal, kill_signal = signal.SIGINT, signal.SIGQUIT

    def __init__(self, *, durable=False):
        """`durable` leaves syncing to disk on, as a benchmark needs."""
        super().__init__()
        self._durable = durable

    def _find_programs(self):
        # Debian keeps the server's programs off the PATH.
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if not found:
            missing("PostgreSQL's server is not installed")
        return Path(found).resolve().parent

    def _initialise(self):
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = f"-D data -U {USER} --pwfile password -A password -E UTF8 --no-locale --no-sync"
        self._run(self._programs / "initdb", *options.split())

    def _command(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "timezone": "UTC",
            "fsync": self._durable,
        }
        options = (f"--{name}={value}" for name, value in settings.items())
        return [self._programs / "postgres", "-D", "data", *options]


class MariaDBServer(DatabaseServer):
    scheme, driver, first_database = "mysql", "pymysql", "mysql"
    stop_signal, kill_signal = signal.SIGTERM, signal.SIGKILL

    def _find_programs(self):
        path = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
        found = {name: shutil.which(name, path=path) for name in ("mariadbd", "mariadb-install-db")}
        if not all(found.values()):
            missing("MariaDB's server is not installed")
        return found

    def _options(self):
        return [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            f"--tmpdir={self.folder}",
            "--innodb-log-file-size=16M",
            "--innodb-flush-log-at-trx-commit=2",
            "--debug-no-sync",
        ]

    def _initialise(self):
        self._run(
            self._programs["mariadb-install-db"], *self._options(), "--skip-test-db", "--skip-name-resolve"
        )
        grant = f"grant all on *.* to {USER}@'127.0.0.1' identified by '{PASSWORD}' with grant option;\n"
        (self.folder / "init.sql").write_text(grant)
        (self.folder / "init.sql").chmod(0o644)

    def _command(self):
        return [
            self._programs["mariadbd"],
            *self._options(),
            f"--init-file={self.folder}/init.sql",
            f"--socket={self.folder}/socket",
            "--bind-address=127.0.0.1",
            f"--port={self.port}",
            "--skip-name-resolve",
            "--character-set-server=utf8mb4",
        ]


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server():
    with MariaDBServer() as server:
        yield server


@pytest.fixture
def new_database(request, tmp_path):
    """A function from one of KINDS to the URL of a new, empty database."""
    numbers = itertools.count(1)

    def make(kind):
        if kind != "sqlite":
            return request.getfixturevalue(f"{kind}_server").create_database()
        path = tmp_path / f"database-{next(numbers)}.sqlite"
        path.touch()
        return f"sqlite:///{path}"

    return make


@pytest.fixture
def postgres_url(new_database):
    return new_database("postgres")


@pytest.fixture
def mysql_url(new_database):
    return new_database("mysql")


@pytest.fixture(params=KINDS)
def database_url(request, new_database):
    return new_database(request.param)
