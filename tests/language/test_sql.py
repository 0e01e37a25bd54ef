"""Values and scripts in SQL, checked against the real databases and their drivers."""

from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadplan_machines.language.dialects import DIALECTS
from loadplan_machines.language.sql import render_sql, sql_placements
from loadplan_machines.language.templates import TemplateError
from tests.language.fuzzing import seeded
from tests.support.databases import connect

pieces = st.sampled_from([*"'\"`\\%?;\n\r #é", "--", "/*", "*/", "$$", "%s", "%(a)s", ":x", "$1", "{{ 1 }}"])
texts = st.lists(pieces | st.characters(codec="utf-8", exclude_characters="\0"), max_size=8).map("".join)


class Database:
    def __init__(self, url):
        self.dialect = url.partition(":")[0]
        self.connection = connect(url)

    def run(self, script, **variables):
        """The rows of the last statement."""
        cursor = self.connection.cursor()
        for text, params, _ in render_sql(script, self.dialect, {"vars": variables}):
            cursor.execute(text, params or () if self.dialect == "sqlite" else params)
        return [tuple(row) for row in cursor.fetchall()] if cursor.description else None


@pytest.fixture
def database(database_url):
    made = Database(database_url)
    yield made
    made.connection.close()


# Each is a constant with its value, and could make a scanner lose its place.
CONSTANTS = {
    "any": [
        ("'a;''b'", "a;'b"),
        ("'50% ? %s :x'", "50% ? %s :x"),
        ("/* ; ' */ '--'", "--"),
        ("-- ';\n'/*'", "/*"),
    ],
    "sqlite": [("'C:\\'", "C:\\"), ("(select 'x' as [a;'])", "x"), ("/* /* */ 'y'", "y")],
    "postgresql": [
        *[("'C:\\'", "C:\\"), ("E'\\';'", "';"), ("$$;'$$", ";'"), ("$a$ $$; $a$", " $$; ")],
        *[
            ("/* /* ; */ ' */ 'y'::text", "y"),
            ("(select 'x' as a$b$)", "x"),
            ("('{\"a\":1}'::jsonb ? 'a')", True),
        ],
    ],
    "mysql": [("'\\';'", "';"), ('"a\\";"', 'a";'), ("# ';\n1--1", 2), ("(select 'x' as `a;'`)", "x")],
}


@seeded
@given(st.data(), texts, st.sampled_from(["", " | literal"]))
def test_any_value_arrives_unchanged_among_any_constants(database, data, value, ending):
    constants = data.draw(
        st.lists(st.sampled_from(CONSTANTS["any"] + CONSTANTS[database.dialect]), max_size=3)
    )
    before = "".join(f"{text}, " for text, _ in constants)
    template = "{{ vars.v" + ending + " }}"
    script = f"select {before} 1; select {before} {template}, {before} 7 % 4; -- {{{{ vars.unset }}}}"
    expected = [each for _, each in constants]
    assert len(render_sql(script, database.dialect, {"vars": {"v": value}})) == 2
    assert database.run(script, v=value) == [(*expected, value, *expected, 3)]


def test_a_dump_is_split_between_its_inserts(database):
    constants = [each for each in CONSTANTS["any"] + CONSTANTS[database.dialect] if isinstance(each[1], str)]
    dump = "create table t(a text);" + "".join(f"insert into t values ({text}) ;\n" for text, _ in constants)
    assert len(render_sql(dump, database.dialect, {})) == 1 + len(constants)
    assert database.run(dump + "select a from t") == [(value,) for _, value in constants]


@seeded
@given(st.lists(pieces, max_size=6).map(lambda parts: f"a{''.join(parts)}z"))
def test_any_name_arrives_unchanged(database, name):
    cursor = database.connection.cursor()
    [statement] = render_sql(
        "select {{ 1 }} as {{ vars.n | identifier }}", database.dialect, {"vars": {"n": name}}
    )
    cursor.execute(statement.text, statement.params)
    assert cursor.description[0][0] == name


def test_a_misspelt_name_is_an_error_and_not_text(database):
    with pytest.raises(Exception, match="nmae"):
        database.run("select {{ 'nmae' | identifier }} from (select 1 as name) t")


def test_numbers_and_dates_compare_as_such(database):
    database.run(
        "create table t(amount decimal(10, 2), day date); insert into t values (523.06, '2027-01-02')"
    )
    query = "select count(*) from t where amount + 0 = {{ vars.a }} and day = {{ vars.d }}"
    assert database.run("select 1-{{ -1 | literal }}") == [(2,)]
    assert database.run(query, a=Decimal("523.06"), d=date(2027, 1, 2)) == [(1,)]
    for number in (10**30 + 1, Decimal("12345678901234567890.12")):
        assert str(database.run("select {{ vars.n }}", n=number)[0][0]) == str(number)


@pytest.mark.parametrize("form", ["{{ vars.ids }}", "({{ vars.ids }})", "( {{ vars.ids | literal }} )"])
def test_a_list_fills_an_in(database, form):
    database.run("create table t(id int); insert into t values {{ vars.rows }}", rows=[[1], [2], [3]])
    for ids, count in [([1, 3], 2), ([], 0), (2, 1), ([{"id": 2}], 1), (list(range(2, 70_000)), 2)]:
        assert database.run(f"select count(*) from t where id in {form}", ids=ids) == [(count,)]
        assert database.run(f"select count(*) from t where id NOT IN {form}", ids=ids) == [(3 - count,)]


def test_a_list_joins_the_other_elements_of_an_in_and_a_map_is_json(database):
    assert database.run("select 1 where 3 in (1, {{ [2, 3] }})") == [(1,)]
    assert database.run("select {{ {'a': [1]} }}") == [('{"a": [1]}',)]


COMPOUND = {
    "sqlite": """
        create temp trigger copy after insert on t begin
          insert into log values (case when new.a > 0 then 1 else 0 end);
          update log set a = case a when 1 then 10 end;
        end;
        begin; insert into t values (1); end;
    """,
    "postgresql": """
        create function nothing() returns void language sql begin atomic end;
        create function add(n int) returns void language sql begin atomic
          insert into log values (case when n > 0 then 4 end); select case n when 1 then 1 end;
        end;
        create rule copy as on insert to t do also (insert into log values (1); insert into log values (2));
        do $body$ begin perform add(1); insert into log values (3); end $body$;
        begin; insert into t values (1); end;
    """,
    "mysql": """
        create definer = current_user procedure fill(n int) outer_block: begin
          declare i int default 0;
          declare continue handler for sqlexception begin end;
          drop table if exists nothing;
          while i < n do set i = i + 1; end while;
          repeat set i = i - length(repeat('a', 1)); until i = 0 end repeat;
          again: loop leave again; end loop again;
          case n when 1 then insert into log select if(n > 0, case n when 1 then 1 end, 0);
            else begin end; end case;
          if (n = 1) then select begin, end into i, i from (select 1 as `begin`, 2 as `end`) x; end if;
        end outer_block;
        create trigger copy after insert on t for each row if new.a > 0 then insert into log values (2);
          end if;
        create function two() returns int deterministic return if(1, 2, 3);
        DELIMITER $$
        create procedure more() begin insert into log values (two()); end$$
        delimiter ;
        begin not atomic call fill(1); call more(); end;
        if not exists (select 1 from t) then insert into log values (4); end if;
        /*!50000 insert into log values (1) */;
        begin; insert into t values (1); commit;
    """,
}


def test_compound_statements_are_kept_whole(database):
    script = (
        f"create table t(a int); create table log(a int);;{COMPOUND[database.dialect]} select sum(a) from log"
    )
    statements = render_sql(script, database.dialect, {})
    assert len(statements) == {"sqlite": 7, "postgresql": 10, "mysql": 13}[database.dialect]
    assert database.run(script) == [(10,)]


def test_a_statement_knows_its_line():
    statements = render_sql("-- a\nselect 1;\n\n/* b\n*/ select\n2; select 3; -- c", "sqlite", {})
    assert [(each.line, each.text) for each in statements] == [
        (2, "select 1"),
        (5, "select\n2"),
        (6, "select 3"),
    ]


@pytest.mark.parametrize(
    ("script", "dialect"),
    [
        *[("select '%{{ 1 }}%'", dialect) for dialect in DIALECTS],
        ('select "{{ 1 }}"', "sqlite"),
        ("do $$ begin perform {{ 1 | literal }}; end $$", "postgresql"),
        ("select E{{ 'a' | literal }}", "postgresql"),
        ("select 'a\\', {{ 1 }}", "mysql"),
        ("select /*! {{ 1 }} */", "mysql"),
        ("select * from sales_{{ 1 }}", "sqlite"),
        ("select * from {{ 't' }}", "sqlite"),
        ("insert into {{ 's' }}.t values (1)", "sqlite"),
    ],
)
def test_a_position_where_a_value_cannot_be_bound_is_refused(script, dialect):
    [placement] = sql_placements(script, dialect)
    assert placement.problem
    with pytest.raises(TemplateError):
        render_sql(script, dialect, {})


@pytest.mark.parametrize(
    "script",
    ["select extract(year from {{ 1 }})", "select a is distinct from {{ 1 }}", "select {{ 1 }}::text"],
)
def test_a_value_after_from_is_not_always_a_name(script):
    assert render_sql(script, "postgresql", {})[0].params == (1,)


WORDS = [
    "begin",
    "end",
    "create trigger",
    "if",
    "case",
    "delimiter //\n",
    "in",
    "not",
    "values",
    "{{ [1] }}",
    " ",
]


@settings(seeded, max_examples=400)
@given(
    st.lists(st.sampled_from([*"'\"`;()$\\\n[#", "--", "/*", "*/", "//", *WORDS]), max_size=12),
    st.sampled_from(DIALECTS),
)
def test_any_script_is_split_or_refused(parts, dialect):
    try:
        for text, params, _ in render_sql("".join(parts), dialect, {}):
            assert text.count("?" if dialect == "sqlite" else "%s") == len(params or ())
    except TemplateError:
        assert any(placement.problem for placement in sql_placements("".join(parts), dialect))
