"""Types, pivots and the rows themselves."""

from datetime import date, datetime
from decimal import Decimal

import pytest

from loadplan.errors import WrongState
from tests.schema.lab import PIVOT, POLICIES, catalog, field, sql
from tests.support.databases import KINDS
from tests.support.needs import real_data


def plain(rows):
    """Rows in a form that does not depend on the driver."""

    def value(each):
        if isinstance(each, float | Decimal):
            return Decimal(str(each))
        return str(each) if isinstance(each, date) else each

    return sorted((tuple(map(value, row)) for row in rows), key=lambda row: row[:2])


@pytest.fixture
def policies(new_lab):
    lab = new_lab(pivot=[PIVOT])
    lab.in_source(*POLICIES, field("a", "Age", "03", count=40), field("b", "Age", "03", count=50))
    lab.sync()
    lab.load()
    return lab


def test_values_arrive_unchanged(across):
    kind = across.source.partition(":")[0]
    moment = "timestamp" if kind == "postgresql" else "datetime(6)"
    binary, data = ("bytea", r"'\x00ff'") if kind == "postgresql" else ("blob", "x'00ff'")
    across.in_source(
        "create table t (id bigint primary key, flag boolean, price numeric(12,2), ratio double precision,"
        f" words text, day date, moment {moment}, data {binary})",
        "insert into t values (9007199254740993, true, 1234567890.10, 0.1234567890123456, '007 \U0001f600 ',"
        f" '2027-01-02', '2027-01-02 03:04:05.000006', {data})",
        "insert into t (id) values (0)",
    )
    across.sync()
    assert across.load().rows == 2
    assert plain(across.in_target("select * from t")) == plain(across.in_source("select * from t"))


@pytest.mark.parametrize("target", KINDS)
def test_postgresqls_own_types_are_kept_or_become_text(new_lab, target):
    lab = new_lab("postgres", target)
    lab.in_source(
        "create type mood as enum ('calm')",
        "create table t (id uuid primary key, tags integer[], doc json, mood mood, span interval,"
        " place point, moment timestamptz, wide numeric, code char(3))",
        "insert into t values ('00000000-0000-0000-0000-000000000001', '{1,2}', '{\"a\": 1.10}', 'calm',"
        " '1 month', '(1,2)', '2027-01-02 03:00+02', 12345678901234567890.123, 'abc')",
    )
    lab.sync()
    lab.in_target("alter table t add column own integer")
    for _ in "filled", "merged":
        lab.load()
        text = "char" if target == "mysql" else "text"
        casts = (f"cast({name} as {text})" for name in ("id", "tags", "doc", "mood", "span", "place", "code"))
        [(*texts, moment, wide)] = lab.in_target(f"select {', '.join(casts)}, moment, wide from t")
        assert texts == [
            "00000000-0000-0000-0000-000000000001",
            "{1,2}",
            '{"a": 1.10}',
            "calm",
            "1 mon",
            "(1,2)",
            "abc",
        ]
        assert str(moment).startswith("2027-01-02 01:00:00")
        assert Decimal(wide) == Decimal("12345678901234567890.123")


@pytest.mark.parametrize("target", KINDS)
def test_mysqls_own_types_are_carried_over(new_lab, target):
    lab = new_lab("mysql", target)
    lab.in_source(
        "create table t (big bigint unsigned, small tinyint, size enum('s', 'xl'), kinds set('a', 'b'),"
        " year year, bits bit(4), hash varbinary(4), long_one mediumtext, index (long_one(9)))",
        "insert into t values (18446744073709551615, -7, 'xl', 'a,b', 2027, b'101', x'01', 'x')",
    )
    lab.sync()
    lab.load()
    [(big, *rest)] = lab.in_target("select * from t")
    assert (int(big), *rest) == (2**64 - 1, -7, "xl", "a,b", 2027, 5, b"\x01", "x")


@pytest.mark.parametrize("target", ["postgres", "mysql"])
def test_what_sqlite_holds_beyond_its_declared_types_gets_room_or_is_refused(new_lab, target):
    lab = new_lab("sqlite", target)
    lab.in_source(
        "create table t (id text primary key, n integer, fine numeric(5,2), sum numeric(5,2),"
        " day date, u uuid)",
        "insert into t values ('a', 5000000000, 1.2345, 0.1 + 0.2, '2027-01-02 00:00:00', 'x-1')",
        "insert into t (id) values ('A')",
    )
    lab.sync()
    lab.load()
    loaded = [("a", 5000000000, Decimal("1.2345"), Decimal("0.3"), date(2027, 1, 2), "x-1")]
    assert lab.in_target("select * from t where id = 'a'") == loaded
    lab.in_source("update t set day = '2027-01-02 09:30'")
    assert (
        "t.day holds the text '2027-01-02 09:30', which does not fit date" in lab.schema.load(lab.file).error
    )
    assert lab.in_target("select * from t where id = 'a'") == loaded


def test_a_load_before_the_sync_does_not_round_what_the_source_has_widened(new_lab):
    lab = new_lab("postgres", "postgres")
    lab.in_source("create table t (v numeric(6,2))")
    lab.sync()
    lab.in_source("alter table t alter v type numeric(8,4)", "insert into t values (1.2345)")
    assert "1.2345, which does not fit decimal(6,2)" in lab.schema.load(lab.file).error


@pytest.mark.parametrize("staging", [None, *KINDS])
def test_fields_become_typed_columns_wherever_staging_is(lab, new_database, staging):
    lab.edit(pivot=[PIVOT], **({"staging": new_database(staging)} if staging else {}))
    lab.in_source(
        *POLICIES,
        field("a", "Born", "01", day="'1980-05-06'"),
        field("a", "Age", "03", count=46),
        field("b", "Plan", "02", words="'Gold'"),
    )
    lab.sync()
    lab.load()
    assert {name: type for name, (type, _) in lab.columns("Policy").items()} == {
        "Guid": "VARCHAR(36)",
        "Number": "VARCHAR(20)",
        "Age": "INTEGER",
        "Born": "DATE",
        "Plan": "VARCHAR(100)",
    }
    expected = [("a", "P-1", 46, "1980-05-06", None), ("b", "P-2", None, None, "Gold")]
    assert plain(lab.in_target('select * from "Policy"')) == expected
    if staging:
        assert list(lab.catalog(staging=True)) == ["Policy"]
        assert sorted(catalog(lab.keys["staging"])) == ["Field", "Policy", "Policy_pivot"]

    lab.in_source(
        'delete from "Field" where "Name" = \'Age\'',
        'update "Field" set "Words" = \'Tin\' where "Guid" = \'b\'',
    )
    lab.sync()
    lab.load()
    assert lab.in_target('select "Age", "Plan" from "Policy" order by "Guid"') == [(46, None), (None, "Tin")]


def test_many_long_text_fields_fit_a_mysql_row(new_lab):
    lab = new_lab("sqlite", "mysql", pivot=[PIVOT])
    lab.in_source(*(each.replace("varchar(100)", "varchar(4000)") for each in POLICIES))
    lab.in_source(*(field("a", f"f{number}", "02", words="'x'") for number in range(12)))
    lab.sync()
    lab.load()
    assert lab.in_target('select f0, f9 from "Policy" where "Guid" = \'a\'') == [("x", "x")]


def test_a_field_whose_rows_disagree_fails_by_name_until_its_type_is_declared(lab):
    lab.edit(pivot=[PIVOT])
    lab.in_source(*POLICIES, field("a", "Age", "03", count=4), field("b", "Age", "02", words="'four'"))
    lab.carry("install")
    run = lab.processed("initial", "TransformationFailed")
    assert "the rows of the field 'Age' disagree on its type (02, 03)" in run.error
    lab.edit(pivot=[PIVOT | {"fields": {"Age": "03"}}])
    lab.execute(lab.schema.process(run.id))
    assert "'Age' has rows with another type code, '02'" in lab.load().notices[0]
    assert lab.in_target('select "Age" from "Policy" order by "Guid"') == [(4,), (None,)]


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        (field("a", "Age", "03", count=41), "Field has different values of the field 'Age' for a"),
        (field("c", "Age", "02", words="'old'"), "the field 'Age' has rows with another type code, '02'"),
    ],
)
def test_a_load_that_would_pick_among_values_fails_and_keeps_the_old_rows(policies, row, complaint):
    policies.in_source(row, 'update "Policy" set "Number" = \'new\'')
    assert complaint in policies.schema.load(policies.file).error
    assert policies.in_target('select * from "Policy"') == [("a", "P-1", 40), ("b", "P-2", 50)]


def test_a_load_says_what_it_leaves_out(policies):
    policies.in_source(
        field("a", "Height", "03", count=2),
        field("z", "Age", "03", count=1),
        field("a", "Age", "03", count=40),
        'alter table "Policy" add column "Owner" text',
    )
    assert policies.load().notices == [
        "the source's column Policy.Owner is new, and is left out until the next sync",
        "Field has new fields, which are left out until the next sync: Height",
        "Field has fields for keys that Policy lacks (1), which are left out",
    ]


def test_a_load_makes_staging_again_if_it_was_thrown_away(new_lab, tmp_path):
    lab = new_lab(pivot=[PIVOT], staging="sqlite:///staging.db")
    lab.in_source(*POLICIES, field("a", "Age", "03", count=40))
    lab.sync()
    (tmp_path / "staging.db").unlink()
    assert lab.load().rows == 3


def test_a_merge_lets_rows_swap_their_unique_values(lab):
    lab.in_source(
        "create table t (id integer primary key, mail varchar(9) unique)",
        "insert into t values (1, 'a'), (2, 'b')",
    )
    lab.sync()
    lab.load()
    lab.in_target("alter table t add column own integer", "update t set own = id")
    lab.in_source("delete from t", "insert into t values (1, 'b'), (2, 'a')")
    lab.load()
    assert lab.in_target("select * from t order by id") == [(1, "b", 1), (2, "a", 2)]


def test_there_is_nothing_to_load_before_the_initial_run(new_lab):
    lab = new_lab()
    with pytest.raises(WrongState, match="no completed initial run"):
        lab.schema.load(lab.file)


def test_chinook_goes_into_postgresql_and_back_with_every_row_equal(new_lab):
    original = f"sqlite:///{real_data('chinook.sqlite')}"
    there = new_lab("sqlite", "postgres")
    there.edit(source=f"{original}?mode=ro")
    there.sync()
    there.load()
    back = new_lab()
    back.edit(source=there.target, tables=list(there.catalog()))
    back.sync()
    back.load()

    count = 0
    for table in catalog(original):
        rows = sql(original, f'select * from "{table}" order by 1, 2')
        assert plain(there.in_target(f'select * from "{table}"')) == plain(rows)
        assert back.in_target(f'select * from "{table}" order by 1, 2') == rows
        count += len(rows)
    assert count == 15_607
    assert there.in_target('select max("InvoiceDate") from "Invoice"')[0][0] > datetime(2009, 1, 1)


@pytest.mark.parametrize("target", KINDS)
def test_two_pivots_with_numeric_codes_text_keys_and_a_renamed_field(new_lab, target):
    pivots = [
        {"table": "flags", "key": "owner", "values": {"01": "yes"}},
        {"table": "marks", "key": "ID", "values": {"02": "data"}},
    ]
    common = {"into": "thing", "name": "name", "type": "code"}
    lab = new_lab("postgres", target, tables=["thing"], pivot=[each | common for each in pivots])
    lab.in_source(
        "create table thing (id text primary key)",
        "create table flags (owner text, name char(9), code integer, yes boolean)",
        "create table marks (id text, name integer, code char(4), data bytea)",
        "insert into thing values ('k'), ('K')",
        "insert into flags values ('k', 'open', 1, true), ('K', 'open', 1, false)",
        r"insert into marks values ('k', 7, '02', '\x00ff')",
    )
    lab.sync()
    assert lab.load().notices == []
    lab.in_source("update flags set name = 'is open'")
    lab.edit(renames={"thing.open": "is open"})
    lab.sync()
    assert sorted(lab.in_target('select id, "is open", "7" from thing')) == [
        ("K", False, None),
        ("k", True, b"\x00\xff"),
    ]


def test_more_fields_than_a_table_has_room_for_are_refused_by_the_limit(new_lab):
    lab = new_lab(pivot=[PIVOT])
    numbers = "with recursive n (i) as (select 1 union all select i + 1 from n where i < 30000)"
    lab.in_source(*POLICIES, f"{numbers} insert into Field (Guid, Name, Code) select 'a', i, '03' from n")
    run = lab.expect(lab.schema.sync(lab.file)[-1], "TransformationFailed")
    assert "Policy would have more than the 2000 columns" in run.error
