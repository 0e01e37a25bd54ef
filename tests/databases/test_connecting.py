import subprocess
import sys
from urllib.parse import quote

import pytest
from sqlalchemy.dialects import registry

from loadplan_server.databases import DatabaseError, connect, urls
from loadplan_server.tasks.task import TaskError
from tests.support.databases import PASSWORD, query


def one(url):
    with connect(url) as database:
        return database.fetch("select 1")[0][0]


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg2", "PostgreSQL+psycopg"])
def test_postgres_is_reached_by_any_of_its_schemes(postgres_url, scheme):
    assert one(postgres_url.replace("postgresql", scheme) + "?sslmode=disable") == 1


@pytest.mark.parametrize("scheme", ["mariadb", "mysql+mysqldb", "mariadb+pymysql"])
def test_mysql_is_reached_by_any_of_its_schemes(mysql_url, scheme):
    assert one(mysql_url.replace("mysql", scheme, 1) + "?connect_timeout=20&charset=utf8mb4") == 1


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_password_may_hold_any_character(new_database, kind):
    url, password = new_database(kind), "p@ss/wö:rd#?€"
    if kind == "postgres":
        query(url, f"create user odd password '{password}'")
    else:
        query(url, f"grant select on *.* to odd@'127.0.0.1' identified by '{password}'")
    assert one(url.replace(f"loadplan:{PASSWORD}", f"odd:{quote(password, safe='')}")) == 1


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_refused_login_gives_the_servers_reason_and_no_password(new_database, kind):
    with pytest.raises(DatabaseError, match=r"authentication failed|Access denied") as refusal:
        connect(new_database(kind).replace(PASSWORD, "hunter2"))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("url", ["postgresql://me:hun@ter2@127.0.0.1/db", "mysql://me:hunter2/db"])
def test_a_malformed_url_is_refused_without_showing_its_password(url):
    with pytest.raises(DatabaseError, match="%40") as refusal:
        connect(url)
    assert "ter2" not in str(refusal.value)


def test_a_missing_driver_names_its_extra(monkeypatch):
    monkeypatch.setattr(urls, "find_spec", lambda name: None)
    with pytest.raises(DatabaseError, match=r"psycopg.*\[postgres\]"):
        connect("postgresql://")


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("warehouse.db", "a connection is a URL"),
        ("sqlite://warehouse.db", "sqlite:///relative"),
        ("sqlite:///no/folder.db", "no such folder"),
        ("nosuch://", "nor an installed SQLAlchemy dialect"),
    ],
)
def test_a_wrong_url_says_what_is_wrong(url, says):
    with pytest.raises(DatabaseError, match=says):
        connect(url)


def test_a_sqlite_path_may_have_spaces_accents_and_escapes(sql, tmp_path):
    sql("sqlite:///my daté%3F#1.db", "create table t(a)")
    assert (tmp_path / "my daté?#1.db").exists()
    with pytest.raises(TaskError, match="readonly"):
        sql("sqlite:///my daté%3F#1.db?mode=ro", "insert into t values (1)")


def test_a_file_that_is_no_database_is_named(sql, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database\n" * 20)
    with pytest.raises((TaskError, DatabaseError), match=r"not a database.*notes\.txt"):
        sql("sqlite:///notes.txt", "select * from t")


def test_sqlite_needs_no_sqlalchemy():
    script = (
        "import sys, loadplan_server.tasks.sql, loadplan_server.tasks.copy\n"
        "loadplan_server.databases.connect('sqlite://').fetch('select 1')\n"
        "assert not {'sqlalchemy', 'psycopg', 'pymysql'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_another_sqlalchemy_dialect_can_be_queried_read_and_written(sql, copy, postgres_url):
    registry.register("another", "sqlalchemy.dialects.sqlite.pysqlite", "SQLiteDialect_pysqlite")
    other = "another:///other.db"
    sql(other, "create table s(a, b); insert into s values ({{ vars.a }}, '50% ?')", {"a": 7})
    with pytest.raises(TaskError, match="line 1: no such table"):
        sql(other, "delete from s; select * from missing")
    assert copy(other, postgres_url, table="S") == 1
    assert copy(postgres_url, other, table="t", into="back") == 1
    assert sql(other, "select * from back") == [{"a": 7, "b": "50% ?"}]
