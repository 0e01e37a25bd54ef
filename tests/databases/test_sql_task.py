import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from loadplan_server.tasks import sql as sql_task
from loadplan_server.tasks.task import TaskError
from tests.support.databases import query

DIGITS = "(select 0 as d union all " + " union all ".join(f"select {n}" for n in range(1, 10)) + ")"
MANY_ROWS = (
    f"select a.d, '{'x' * 200}' as wide from {DIGITS} a, {DIGITS} b, {DIGITS} c, {DIGITS} d, {DIGITS} e"
)


@pytest.fixture
def url(database_url):
    query(database_url, "create table t(a integer primary key, b varchar(40))")
    return database_url


def test_the_output_is_the_last_statements_rows(sql, url):
    script = "insert into t values (1, {{ vars.b }}), (2, null); select 0; select * from t order by a"
    assert sql(url, script, {"b": "it's 50%"}) == [{"a": 1, "b": "it's 50%"}, {"a": 2, "b": None}]
    assert sql(url, "select a, b from t order by a", format="column") == [1, 2]
    assert sql(url, "select a, b from t order by a desc", format="value") == 2


@pytest.mark.parametrize("script", ["select * from t", "delete from t"])
def test_no_rows_are_an_empty_list_or_a_null_value(sql, url, script):
    assert sql(url, script) == sql(url, script, format="column") == []
    assert sql(url, script, format="value") is None


def test_a_failure_names_its_line_and_leaves_nothing(sql, url):
    with pytest.raises(TaskError, match=r"^line 3: .*missing"):
        sql(url, "insert into t values (1, 'a');\n\ninsert into missing values (2)")
    assert query(url, "select * from t") == []


def test_a_failure_in_a_file_names_the_file(sql, url):
    with pytest.raises(TaskError, match=r"^load\.sql:2: "):
        sql(url, "select 1;\nselect nonsense(", sql_file="load.sql")


def test_what_follows_a_create_is_still_rolled_back(sql, url):
    with pytest.raises(TaskError):
        sql(url, "create table u(a integer); insert into t values (1, 'a'); select * from missing")
    assert query(url, "select * from t") == []


def test_without_a_transaction_each_statement_stands(sql, url):
    with pytest.raises(TaskError):
        sql(url, "insert into t values (1, 'a'); select * from missing", transaction=False)
    assert query(url, "select a from t") == [(1,)]


def test_a_transaction_left_open_is_a_failure_not_a_silent_loss(sql, url):
    with pytest.raises(TaskError, match="did not commit"):
        sql(url, "begin; insert into t values (1, 'a')", transaction=False)
    assert query(url, "select * from t") == []


def test_a_script_wrapped_in_begin_and_commit_runs(sql, url):
    sql(url, "BEGIN; insert into t values (1, 'a'); COMMIT;")
    assert query(url, "select a from t") == [(1,)]


def test_a_commit_midway_is_refused_before_anything_runs(sql, url):
    with pytest.raises(TaskError, match=r"line 2: .*COMMIT.*transaction: false"):
        sql(url, "insert into t values (1, 'a');\ncommit; select * from missing")
    assert query(url, "select * from t") == []


def test_savepoints_work_inside_the_transaction(sql, url):
    sql(url, "insert into t values (1, 'a'); savepoint s; delete from t; rollback to savepoint s")
    assert query(url, "select a from t") == [(1,)]


def test_an_output_that_cannot_be_had_commits_nothing(sql, url):
    with pytest.raises(TaskError, match="2 columns named 'a'"):
        sql(url, "insert into t values (1, 'a'); select a, a from t")
    assert query(url, "select * from t") == []


def test_unwanted_rows_are_not_held(sql, url):
    sql(url, "select 1")  # imports the driver
    tracemalloc.start()
    try:
        assert sql(url, MANY_ROWS + " where e.d < 3", wants_output=False) is None
        assert tracemalloc.get_traced_memory()[1] < 2_000_000  # they come to 6 MB
    finally:
        tracemalloc.stop()


def test_a_large_output_is_refused_by_its_limit(sql, url, monkeypatch):
    monkeypatch.setattr(sql_task, "MAX_OUTPUT_BYTES", 2**20)
    with pytest.raises(TaskError, match="larger than the limit"):
        sql(url, "insert into t values (1, 'a');" + MANY_ROWS)
    assert query(url, "select * from t") == []


@pytest.mark.parametrize("keys", [{}, {"format": "column"}, {"format": "value"}])
def test_an_output_that_the_worker_would_refuse_is_not_committed(sql, keys):
    url, two_byte_characters = "sqlite:///db", 17 * 2**20
    query(url, "create table t (a int)")
    script = f"insert into t values (1); select printf('%.*c', {two_byte_characters}, 'é') as a"
    with pytest.raises(TaskError, match="larger than the limit of 32 MiB"):
        sql(url, script, **keys)
    assert query(url, "select * from t") == []


@pytest.mark.parametrize(("kind", "timestamp"), [("postgres", "timestamp"), ("mysql", "datetime(6)")])
def test_decimals_and_timestamps_stay_exact(sql, new_database, kind, timestamp):
    row = {
        "n": Decimal("12345678901234567890.123456789"),
        "at": datetime(2027, 1, 2, 3, 4, 5, 678901),
        "day": date(2027, 1, 2),
    }
    script = (
        f"create table t(n decimal(29,9), at {timestamp}, day date);"
        "insert into t values ({{ vars.n }}, {{ vars.at }}, {{ vars.day }}); select * from t"
    )
    assert sql(new_database(kind), script, row) == [row]


def test_mysql_gets_a_zoned_timestamp_in_utc(sql, mysql_url):
    moment = datetime(2027, 1, 2, 12, tzinfo=timezone(timedelta(hours=2)))
    assert sql(mysql_url, "select {{ vars.at }}", {"at": moment}, format="value") == "2027-01-02 10:00:00"


def test_postgres_types_become_values(sql, postgres_url):
    script = """select '{"n": 0.12345678901234567890}'::jsonb j, array[1, 2] a, interval '1 month' i,
        '2027-01-02 12:00+02'::timestamptz z"""
    assert sql(postgres_url, script) == [
        {
            "j": {"n": Decimal("0.12345678901234567890")},
            "a": [1, 2],
            "i": "1 mon",
            "z": datetime(2027, 1, 2, 10, tzinfo=UTC),
        }
    ]


def test_a_postgres_statement_that_only_looks_like_a_query_runs_once(sql, postgres_url):
    script = "select 1 as a into t; with x as (select 2) insert into t select * from x"
    assert sql(postgres_url, script) == []
    assert query(postgres_url, "select * from t order by a") == [(1,), (2,)]


def test_the_log_has_notices_and_row_counts(sql, postgres_url, capsys):
    sql(
        postgres_url,
        "create table t(a int);\ninsert into t values (1), (2);\ndo $$begin raise notice 'hi'; end$$",
    )
    assert capsys.readouterr().err.splitlines() == ["line 2: 2 rows", "NOTICE: hi"]


def test_a_mysql_procedure_that_fails_after_sending_rows_fails_the_step(sql, mysql_url):
    script = "create procedure p() begin select 1; select * from missing; end; call p()"
    with pytest.raises(TaskError, match="missing"):
        sql(mysql_url, script)


def test_a_leading_sqlite_pragma_takes_effect(sql):
    sql("sqlite:///db", "create table p(a primary key); create table c(a references p)")
    with pytest.raises(TaskError, match="FOREIGN KEY"):
        sql("sqlite:///db", "pragma foreign_keys = on; insert into c values (1)")


def test_a_sqlite_script_may_attach_and_detach(sql):
    sql("sqlite:///a", "create table t as select 1 as a")
    sql("sqlite:///b", "attach 'a' as a; create table t as select * from a.t; detach a")
    assert query("sqlite:///b", "select * from t") == [(1,)]


def test_writers_of_one_sqlite_file_take_turns(sql):
    sql("sqlite:///db", "create table t as select 0 as n")
    script = f"select count(*) from t, ({MANY_ROWS}); update t set n = n + 1"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: sql("sqlite:///db", script), range(16)))
    assert query("sqlite:///db", "select n from t") == [(16,)]
