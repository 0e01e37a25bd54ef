import csv
import io
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from loadplan_machines.errors import Invalid
from loadplan_server.csv_files import file as csv_file
from loadplan_server.csv_files.file import MAX_CELL_CHARACTERS
from loadplan_server.csv_files.source import SAMPLE_ROWS
from loadplan_server.tasks.task import TaskError
from tests.support.databases import query

DB = "sqlite:///db"
REFUSED = (TaskError, Invalid)
TABLE = "create table t(zip varchar(10), name varchar(40), amount decimal(10,2), day date)"
CLEAN = 'zip,name,amount,day\n00501,"Müller, Zoë",1234.50,2024-01-02\n10001,,-0.10,2024-03-25\n'
ROWS = [("00501", "Müller, Zoë", 1234.5, "2024-01-02"), ("10001", None, -0.1, "2024-03-25")]
SEMICOLONS = "zip;name;amount;day\n00501;Müller, Zoë;1.234,50;02.01.2024\n10001;;-0,10;25.03.2024\n"


def with_days(first, second):
    return CLEAN.replace("2024-01-02", first).replace("2024-03-25", second)


AS_SAVED = {
    "clean": CLEAN,
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR and no last line end": CLEAN.replace("\n", "\r").rstrip(),
    "semicolons and decimal commas": SEMICOLONS,
    "tabs and spaced thousands": SEMICOLONS.replace(";", "\t").replace("1.234", "1\xa0234"),
    "Excel's hint": "sep=|\n" + SEMICOLONS.replace(";", "|"),
    "title": "Sales by zip\n\n" + CLEAN,
    "padded title": "Sales,,,\nExported,2024-04-01,,\n,,,\n" + CLEAN,
    "many comments": "# a\n# b\n# c\n# d, e\n" + CLEAN,
    "empty rows": CLEAN.replace("\n1", "\n\n,,,\n  \n1") + ",,,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "header in capitals": CLEAN.replace("zip,name,amount,day", "ZIP ,Name,AMOUNT,Day "),
    "repeated header": CLEAN.replace("\n1", "\nzip,name,amount,day\n1"),
    "spaces after commas": CLEAN.replace(", ", "_").replace(",", ", ").replace("_", ", "),
    "thousands and brackets": CLEAN.replace("1234.50", '"1,234.50"').replace("-0.10", "(0.10)"),
    "exponents": CLEAN.replace("1234.50", "1.2345E+03").replace("-0.10", "\u22121e-1"),
    "day first": with_days("02/01/2024", "25/03/2024"),
    "month first": with_days("1/2/2024", "3/25/2024"),
    "month names": with_days("02-JAN-2024", '"March 25, 2024"'),
    "year first": with_days("2024/1/2", "2024/03/25"),
}


@pytest.mark.parametrize("exists", [True, False], ids=["existing", "new"])
@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_loads_the_same_however_it_was_saved(load, form, exists):
    if exists:
        query(DB, TABLE)
    assert load(DB, AS_SAVED[form]) == 2
    assert query(DB, "select zip, name, amount, day from t") == ROWS


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_new_table_gets_types_that_lose_nothing(load, new_database, kind):
    url, wide = new_database(kind), "12345678901234567890.123"
    content = f"""id,zip,phone,wide,day,at,paid,mixed,empty
        1,00501,+4412345,{wide},2024-01-02,1/13/2024 1:05 PM,TRUE,12,
        2,10001,555 123,1.10,,2024-01-02T00:00:00.5,false,n/a,""".replace("  ", "")
    load(url, content)
    assert query(url, "select * from t order by id") == [
        (
            1,
            "00501",
            "+4412345",
            Decimal(wide),
            date(2024, 1, 2),
            datetime(2024, 1, 13, 13, 5),
            True,
            "12",
            None,
        ),
        (
            2,
            "10001",
            "555 123",
            Decimal("1.1"),
            None,
            datetime(2024, 1, 2, 0, 0, 0, 500000),
            False,
            "n/a",
            None,
        ),
    ]


def test_the_log_says_why_a_column_of_numbers_became_text(load, capsys):
    load(DB, "a\n1\n#DIV/0!\n")
    assert "column 'a' is made as text, as it holds '#DIV/0!'" in capsys.readouterr().err


def test_decimals_that_a_double_would_change_stay_exact_in_sqlite(load):
    load(DB, "a\n12345678901234567.89\n1.10\n")
    assert query(DB, "select * from t") == [("12345678901234567.89",), ("1.10",)]


@pytest.mark.parametrize("late", ["007", "1.25", "12345678901234567890123"])
def test_a_late_value_that_misfits_the_first_rows_is_kept_whole(load, database_url, late):
    assert load(database_url, "a\n" + "1\n" * (SAMPLE_ROWS * 2) + late) == SAMPLE_ROWS * 2 + 1
    assert late in {str(value) for (value,) in query(database_url, "select distinct a from t")}


def test_a_time_zone_is_kept_or_turned_into_utc(load, postgres_url):
    query(postgres_url, "create table t(a timestamptz, b timestamp)")
    load(postgres_url, "a,b\n2027-01-02T12:00+02:00,2027-01-02T12:00+02:00\n")
    assert query(postgres_url, "select * from t") == [
        (datetime(2027, 1, 2, 10, tzinfo=UTC), datetime(2027, 1, 2, 10))
    ]


@pytest.mark.parametrize(
    ("content", "keys", "value"),
    [
        ("amount;zip\n1,234;a", {"decimal": ","}, 1.234),
        ("amount;zip\n1.234;a", {"decimal": ","}, 1234),
        ("amount;zip\n0012.5;a", {"decimal": "."}, 12.5),
        ("amount,zip\n1.234,a", {}, 1.234),
        ("amount;zip\n1.234;a\n" + "1;a\n" * 3000 + "0,5;a", {}, 1234),
        ("amount;other\n1.234;0,5", {}, 1234),
        ("day\n01/02/2024", {"date_format": "%m/%d/%Y"}, "2024-01-02"),
        ("day\n1/2/24 0:00", {"date_format": "%d/%m/%y"}, "2024-02-01"),
        ("day\n20240102", {"date_format": "%Y%m%d"}, "2024-01-02"),
        ("day\n01/01/2024", {}, "2024-01-01"),
        ("zip\nZoë".encode("cp1252"), {"encoding": "cp1252"}, "Zoë"),
        ("zip\tday\nZoë\t".encode("utf-16"), {"encoding": "utf-16", "delimiter": "tab"}, "Zoë"),
        ("zip:day\nzip:day:\nzip\na", {"header_line": 3, "delimiter": ":"}, "a"),
    ],
)
def test_what_is_doubtful_is_settled_by_the_file_or_by_an_option(load, content, keys, value):
    query(DB, "create table t(amount decimal, other decimal, zip text, day date)")
    load(DB, content, **keys)
    assert query(DB, "select coalesce(amount, day, zip) from t limit 1") == [(value,)]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("amount;zip\n1;a\n1,234;a", r"in.csv:3: .*'amount'.*could be 1234 or 1.234; set `decimal`"),
        ("amount;zip\n1,5;a\n2.5;a", r"in.csv:3: .*'2.5' is not a number with ','"),
        ("amount\n1\n#DIV/0!", r"in.csv:3: .*'#DIV/0!' is not a number"),
        ('amount\n"1\n2"', r"in.csv:2: .*not a number"),
        ("amount\n1.005", r"in.csv:2: .*more decimals than the column's 2"),
        ("n\n1.5", r"in.csv:2: .*not a whole number"),
        ("n\n00501", r"in.csv:2: .*leading zeros"),
        ("n\n1.23457E+15", r"in.csv:2: .*rounded"),
        ("n\n12345678901234567890", r"in.csv:2: .*lose digits"),
        ("day\n01/02/2024", r"in.csv:2: .*could be 2024-02-01 or 2024-01-02; set `date_format`"),
        ("day\n13/02/2024\n02/13/2024", r"in.csv:3: .*day first"),
        ("day\n1/2/24", r"in.csv:2: .*two digits"),
        ("day\n2024-02-30", r"in.csv:2: .*not a date"),
        ("day\n45293", r"in.csv:2: .*not a date"),
        ("day\n2024-01-02 13:05", r"in.csv:2: .*time of day"),
        ("zip,n\na,1\nb", r"in.csv:3: the row has 1 field, and the header \(line 1\) has 2"),
        ("zip,n\na,1\nb,2,3", r"in.csv:3: the row has 3 fields"),
        ("zip,,n\na,b,1", r"in.csv:2: column 2 has a value, but no name"),
        ('zip,n\na,1\n"b,2\nc,3\n', r"in.csv:3: a quote is opened and never closed"),
        ("zip,n\na,1\nb,2\nTotal,3", r"in.csv:4: this row is the total"),
        ("zip,amonut\na,1", r"no column 'amonut'; did you mean 'amount'"),
        ("zip,Zip\na,b", r"same column"),
        ("zip\na\nZoë".encode("cp1252"), r"in.csv:3: this is not utf-8 text.*`encoding`"),
        ("zip\na".encode("utf-16"), r"in.csv:1: this is not utf-8 text"),
        ("\n", r"in.csv is empty"),
    ],
)
def test_a_bad_file_is_refused_by_line_and_cause_with_nothing_loaded(load, content, says):
    query(
        DB,
        "create table t(zip text, amount decimal(10,2), n integer, day date)",
        "insert into t(n) values (7)",
    )
    with pytest.raises(REFUSED, match=says):
        load(DB, content, mode="replace")
    assert query(DB, "select n from t") == [(7,)]


@pytest.mark.parametrize("exists", [True, False], ids=["existing", "new"])
def test_one_column_with_decimal_commas_is_not_taken_for_two(load, exists):
    if exists:
        query(DB, "create table t(amount decimal)")
    load(DB, "amount\n1,5\n22,25\n")
    assert query(DB, "select amount from t") == [(1.5,), (22.25,)]


@pytest.mark.parametrize("content", ["a,b\nv,w,x,y,z", "a,b\nc,d\nv,w,x,y,z", ",a\n0,x\n1,y"])
def test_a_header_is_not_passed_over_as_a_title_because_of_a_bad_row(load, content):
    with pytest.raises(Invalid, match=r"header \(line 1\)"):
        load(DB, content)


def test_a_last_row_that_is_merely_called_total_is_data(load):
    assert load(DB, "company,n\nShell,1\nBP,2\nTotal,5") == 3


@pytest.mark.parametrize(
    ("content", "says"),
    [("1,Ann\n2,Bob", "looks like data"), ("day\n01/02/2024", "could be"), ("a,A\n1,2", "same")],
)
def test_no_table_is_made_from_a_doubtful_file(load, database_url, content, says):
    with pytest.raises(REFUSED, match=says):
        load(database_url, content)
    query(database_url, "create table t(a integer)")


@pytest.mark.parametrize("bad", ["5,again", ",nameless", "9999,bad"])
def test_a_row_that_the_database_rejects_is_named_by_its_line(load, database_url, bad):
    query(database_url, "create table t(a int not null unique, b varchar(20) check (b <> 'bad'))")
    rows = "".join(f"{n},x\n" for n in range(1, 2000))
    with pytest.raises(TaskError, match=r"^in.csv:2006: "):
        load(database_url, f'Title\n\na,b\n0,"two\nlines"\n\n{rows}{bad}\n3000,x\n')
    assert query(database_url, "select * from t") == []


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
@pytest.mark.parametrize(("bad", "says"), [("8,b", "(?i:foreign key)"), ("7,long", "'b'")])
def test_a_missing_parent_or_a_long_text_is_named_by_its_line(load, new_database, kind, bad, says):
    url = new_database(kind)
    query(url, "create table p(a int primary key)", "insert into p values (7)")
    query(url, "create table t(a int, b varchar(2), foreign key (a) references p(a))")
    with pytest.raises(TaskError, match=rf"^in.csv:3: .*{says}"):
        load(url, f"a,b\n7,a\n{bad}\n7,c\n")


def test_a_nul_that_postgres_cannot_store_is_named_by_its_line(load, postgres_url):
    with pytest.raises(TaskError, match=r"^in.csv:3: .*NUL"):
        load(postgres_url, "a\nx\ny\0\n")


def test_an_overlong_cell_is_refused_by_its_limit(load):
    with pytest.raises(Invalid, match=r"in.csv:3: .*limit of 16,777,216"):
        load(DB, "a\nx\n" + "y" * (MAX_CELL_CHARACTERS + 1))


@pytest.mark.parametrize(
    "keys",
    [
        {"delimiter": "ab"},
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"decimal": "x"},
        {"date_format": "DD/MM/YYYY"},
    ],
    ids=str,
)
def test_a_wrong_option_is_refused_by_name(load, keys):
    with pytest.raises(Invalid, match=next(iter(keys))):
        load(DB, CLEAN, **keys)


CELLS = st.text(st.sampled_from('ab ,;|\t"\\\n\r.N0é'), max_size=6)


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(CELLS, CELLS), max_size=5), st.sampled_from(",;\t|"))
def test_any_text_that_a_csv_writer_saves_arrives_unchanged(load, rows, delimiter):
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter).writerows(
        [("n", "x", "y"), *((n, *row) for n, row in enumerate(rows))]
    )
    query(DB, "create table if not exists t(n integer, x text, y text)")
    load(DB, saved.getvalue(), mode="replace")
    assert query(DB, "select x, y from t") == [(x or None, y or None) for x, y in rows]


TYPED_ROWS = st.tuples(
    st.text(st.sampled_from('x ,;"\\.Né'), max_size=4) | CELLS,
    st.sampled_from(["", "0", "-12", "1.5", " 3", "1e2"]),
    st.sampled_from(["", "2024-01-02", "2024/1/3"]),
    st.sampled_from(["", "true", "N"]),
    st.sampled_from(["", "a", '"', '""', "\\N"]),
)


@settings(max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(TYPED_ROWS, min_size=3, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_the_short_way_into_postgres_loads_what_the_long_way_does(
    load, postgres_url, monkeypatch, rows, delimiter, quoting
):
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows([("x", "n", "d", "b", "y"), *rows])
    query(postgres_url, "create table if not exists t(x text, n numeric, d date, b boolean, y text)")
    loaded = []
    for characters in (1, 2**16):  # a block for each line; one block, which as the last goes the long way
        monkeypatch.setattr(csv_file, "BLOCK_CHARACTERS", characters)
        count = load(postgres_url, saved.getvalue(), mode="replace")
        loaded.append((count, query(postgres_url, "select * from t order by 1, 2, 3, 4, 5")))
    assert loaded[0] == loaded[1]


@pytest.mark.parametrize("bad", ["5,2024-01-02", "-1,2024-02-30", "007,", "-1"])
def test_a_bad_row_amid_plain_lines_is_named_by_its_line(load, postgres_url, bad):
    query(postgres_url, "create table t(a integer unique, day date)")
    lines = [f"{n},2024-01-02" for n in range(30_000)]
    with pytest.raises(REFUSED, match=r"^in.csv:15002: "):
        load(postgres_url, "\n".join(["a,day", *lines[:15_000], bad, *lines[15_000:]]))
    assert query(postgres_url, "select * from t") == []
