import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from loadplan_server.databases import DatabaseError
from loadplan_server.tasks.task import TaskError
from tests.support.databases import KINDS, query
from tests.support.needs import real_data

PAIRS = list(itertools.product(KINDS, KINDS))
TEXT = "Zoë 👩 'q' \"d\" \\N \t\n 50% "
WIDE = "12345678901234567890.123456789"


def numbers(count, *extra):
    """A SQLite database whose table s has the rows 1 to `count`."""
    series = f"with recursive c(a) as (select 1 union all select a + 1 from c where a < {count})"
    query("sqlite:///numbers", "create table s(a integer)", f"insert into s {series} select a from c", *extra)
    return "sqlite:///numbers"


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_types_and_values_survive_any_pair_of_databases(copy, sql, new_database, first, second):
    start, a, b, end = map(new_database, ("postgres", first, second, "postgres"))
    sql(
        start,
        f"""create table s(i bigint, price numeric(10,2), wide numeric(29,9), open numeric, f float8,
            ok boolean, code varchar(5), note text, day date, at timestamp, clock time, raw bytea,
            "Odd ""name"" %s" text);
        insert into s values (9223372036854775807, 1.10, {WIDE}, 0.000001, 0.1::float8 + 0.2::float8, true,
            '007', {{{{ vars.text }}}}, '2027-01-02', '2027-01-02 03:04:05.678901', '03:04:05',
            '\\x00ff5c', '');
        insert into s default values""",
        {"text": TEXT},
    )
    assert copy(start, a, table="s") == copy(a, b, table="t") == copy(b, end, table="t") == 2
    assert query(end, "select * from t order by i") == query(start, "select * from s order by i")
    types = (
        "select attname, format_type(atttypid, atttypmod) from pg_attribute"
        " where attrelid = '%s'::regclass and attnum > 0 and attname <> 'open' order by attnum"
    )
    assert query(end, types % "t") == query(start, types % "s")


def test_postgres_keeps_its_own_types_within_postgres(copy, postgres_url):
    query(
        postgres_url,
        "create type mood as enum ('ok')",
        """create table s as select array['a,b', null] a, interval '1 month' i, '{"n": 1.10}'::jsonb j,
        'infinity'::date d, 'ok'::mood m, '10.0.0.1'::inet n, 'NaN'::numeric x,
        '\\x5c00'::bytea b, 'a'::char(3) c""",
    )
    copy(postgres_url, postgres_url, table="s")
    rows = "select r::text, pg_typeof(a)::text, pg_typeof(i)::text, pg_typeof(j)::text from %s r"
    assert query(postgres_url, rows % "t") == query(postgres_url, rows % "s")


def test_what_sqlite_has_no_type_for_arrives_as_text(copy, postgres_url):
    select = """select array[1, 2] a, '{"n": 1.10}'::jsonb j, 'NaN'::float8 f,
        '2027-01-02 12:00+02'::timestamptz z"""
    copy(postgres_url, "sqlite:///db", query=select)
    assert query("sqlite:///db", "select * from t") == [
        ("{1,2}", '{"n": 1.10}', "NaN", "2027-01-02 10:00:00+00:00")
    ]


def test_mysqls_own_types_arrive_whole(copy, mysql_url, postgres_url):
    query(
        mysql_url,
        "create table s(u bigint unsigned, flag bit(1), small tinyint(1), span time, e enum('a'), y year)",
        "insert into s values (18446744073709551615, 1, 5, '-100:30:00', 'a', 2027)",
    )
    copy(mysql_url, postgres_url, table="s")
    assert query(postgres_url, "select * from t") == [(2**64 - 1, True, 5, "-100:30:00", "a", 2027)]


def test_a_zoned_timestamp_keeps_its_instant_in_mysql(copy, postgres_url, mysql_url):
    query(mysql_url, "create table t(a datetime, b timestamp null)")
    elsewhere = mysql_url + "?init_command=set time_zone='-05:00'"
    select = "select z a, z b from (select '2027-01-02 12:00+02'::timestamptz z) s"
    copy(postgres_url + "?options=-ctimezone=Asia/Tokyo", elsewhere, query=select)
    assert query(mysql_url, "set time_zone = '+00:00'", "select * from t") == [
        (datetime(2027, 1, 2, 10),) * 2
    ]


def test_sqlite_values_that_belie_their_declared_types_get_types_that_hold_them(copy, postgres_url):
    source = "sqlite:///db"
    query(
        source,
        "create table s(a varchar(2), b numeric(5,2), c integer, d date, e datetime, f)",
        "insert into s values ('a', 1, 1, '2027-01-02', null, 1)",
        "insert into s values ('long', 1.005, 'n/a', '2027-01-02 03:04:05', '2027-01-02T12:00+02:00', 0.5)",
    )
    copy(source, postgres_url, table="s")
    assert query(postgres_url, "select * from t order by a desc limit 1") == [
        (
            "long",
            Decimal("1.005"),
            "n/a",
            datetime(2027, 1, 2, 3, 4, 5),
            datetime(2027, 1, 2, 10, tzinfo=UTC),
            0.5,
        )
    ]


def test_a_sqlite_query_with_values_keeps_its_columns_types(copy, postgres_url):
    query(
        "sqlite:///db", "create table s(day date, note text)", "insert into s values ('2027-01-02', 'it''s')"
    )
    select = "select day, count(*) n, {{ vars.v }} v from s where note = {{ vars.v }} -- the end"
    copy("sqlite:///db", postgres_url, {"v": "it's"}, query=select)
    assert query(postgres_url, "select * from t") == [(date(2027, 1, 2), 1, "it's")]


def test_a_decimal_stays_a_number_in_sqlite_where_that_is_exact(copy, postgres_url):
    copy(postgres_url, "sqlite:///db", query=f"select 9.50::numeric(38,2) a, {WIDE} b")
    assert query("sqlite:///db", "select a, a < 10, b from t") == [(9.5, 1, WIDE)]


def test_a_decimal_that_an_existing_sqlite_column_would_round_is_refused(copy, database_url, postgres_url):
    copy(postgres_url, database_url, query=f"select {WIDE} a", into="s")
    query("sqlite:///db", "create table t(a numeric)")
    with pytest.raises(TaskError, match=r"row 1 .*'a'.*lose digits.*DECIMAL_TEXT"):
        copy(database_url, "sqlite:///db", table="s")


def test_append_adds_and_replace_replaces(copy, database_url):
    source = numbers(3)
    for mode, count in [("replace", 3), ("append", 6), ("replace", 3)]:
        assert copy(source, database_url, table="s", mode=mode) == 3
        assert query(database_url, "select count(*) from t") == [(count,)]


def test_an_empty_source_still_makes_the_table(copy, database_url):
    assert copy(numbers(1), database_url, query="select a, a + 1 b from s where a < 0") == 0
    assert query(database_url, "select a, b from t") == []


def test_columns_are_matched_by_name_in_any_case_and_order(copy, database_url):
    query(database_url, "create table t(b integer, order_id integer, c integer default 9)")
    copy(numbers(1), database_url, query='select 1 "Order ID", 2 B', into="T")
    assert query(database_url, "select * from t") == [(2, 1, 9)]


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"query": "select 1 amonut"}, "no column 'amonut'; did you mean 'amount'"),
        ({"query": "select 1 amount, 2 AMOUNT"}, "same column"),
        ({"query": "select 1; select 2"}, "one statement"),
        ({"query": "select * from nowhere"}, "no such table: nowhere"),
        ({"table": "nowhere"}, "source has no table 'nowhere'"),
        ({"table": "s", "mode": "merge"}, "append or replace"),
    ],
)
def test_a_mistake_is_named_and_the_target_keeps_its_rows(copy, keys, says):
    query("sqlite:///db", "create table t as select 7 amount")
    with pytest.raises(TaskError, match=says):
        copy(numbers(1), "sqlite:///db", **{"mode": "replace", **keys})
    assert query("sqlite:///db", "select * from t") == [(7,)]


def test_a_mistyped_sqlite_source_makes_no_file(copy, tmp_path):
    with pytest.raises(DatabaseError, match=r"no SQLite database .*typo\.db"):
        copy("sqlite:///typo.db", "sqlite:///out.db", table="s")
    assert list(tmp_path.iterdir()) == []


def test_a_rejected_row_is_named_and_nothing_changes(copy, database_url):
    query(database_url, "create table t(a integer primary key)", "insert into t values (0)")
    with pytest.raises(TaskError, match=r"^row 3,001 of the source: .*(?i:unique|duplicate)"):
        copy(numbers(3000, "insert into s values (5)"), database_url, table="s", mode="replace")
    assert query(database_url, "select * from t") == [(0,)]


def test_a_sqlite_constraint_that_ends_the_transaction_lets_no_row_in(copy):
    query("sqlite:///db", "create table t(a integer primary key on conflict rollback)")
    with pytest.raises(TaskError, match="UNIQUE"):
        copy(numbers(5, "insert into s values (5)"), "sqlite:///db", table="s")
    assert query("sqlite:///db", "select * from t") == []


def test_a_source_that_fails_midway_leaves_no_table(copy, postgres_url, database_url):
    with pytest.raises(TaskError, match="division by zero"):
        copy(postgres_url, database_url, query="select 1 / (3000 - n) a from generate_series(1, 4000) n")
    query(database_url, "create table t(a integer)")


def test_mysql_keeps_a_key_of_zero(copy, mysql_url):
    query(mysql_url, "create table t(a integer primary key auto_increment)")
    copy(numbers(1), mysql_url, query="select 0 a")
    assert query(mysql_url, "select * from t") == [(0,)]


def test_a_table_may_be_named_with_its_schema(copy, postgres_url):
    query(postgres_url, "create schema mart")
    copy(numbers(2), postgres_url, table="s", into='mart."a.b; drop"')
    assert copy(postgres_url, "sqlite:///db", table='MART."a.b; drop"') == 2


def test_a_table_can_be_added_to_or_replaced_from_itself(copy, database_url):
    copy(numbers(3000), database_url, table="s")
    assert copy(database_url, database_url, table="t") == 3000
    assert copy(database_url, database_url, query="select distinct a from t", mode="replace") == 3000
    assert query(database_url, "select count(*), max(a) from t") == [(3000, 3000)]


@pytest.mark.parametrize(("mode", "count"), [("append", 12000), ("replace", 2000)])
def test_parallel_copies_into_one_missing_table_all_succeed(copy, database_url, mode, count):
    source = numbers(2000)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: copy(source, database_url, table="s", mode=mode), range(6)))
    assert query(database_url, "select count(*) from t") == [(count,)]


def test_parallel_copies_within_and_between_two_sqlite_files_take_turns(copy):
    first, second = numbers(20_000), "sqlite:///second"
    copy(first, second, table="s", into="s")
    ways = list(itertools.product((first, second), repeat=2)) * 2
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda way: copy(*way, table="s"), ways))
    assert query(first, "select count(*) from t") == query(second, "select count(*) from t") == [(80_000,)]


def test_large_rows_pass_in_bounded_memory(copy, database_url):
    source = numbers(400)
    copy(source, database_url, table="s", into="warm_up")
    tracemalloc.start()
    try:
        copy(source, database_url, query="select a, printf('%100000d', a) b from s")
        assert copy(database_url, "sqlite:///back", table="t") == 400
        assert tracemalloc.get_traced_memory()[1] < 20_000_000  # they come to 40 MB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_chinook_goes_there_and_back_unchanged(copy, new_database, kind):
    chinook, middle = f"sqlite:///{real_data('chinook.sqlite')}", new_database(kind)
    for (table,) in query(chinook, "select name from sqlite_master where type = 'table'"):
        copy(chinook, middle, table=table, into=table.lower())
        copy(middle, "sqlite:///back", table=table, into=table)
        rows = f"select * from {table} order by 1, 2"
        assert query("sqlite:///back", rows) == query(chinook, rows)
    total = '"Total"' if kind == "postgres" else "Total"
    assert query(middle, f"select sum({total}) from invoice") == [(Decimal("2328.60"),)]
