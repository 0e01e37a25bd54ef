"""Names are users' text."""

from hypothesis import given, settings
from hypothesis import strategies as st

from loadplan_machines.schema.names import Namespace, Traits
from tests.schema.lab import PIVOT, POLICIES, field

SHARED = "é" * 31 + "x"  # 63 bytes
FIELDS = [
    "Age",
    "AGE",
    "Number",
    "select",
    "xmin",
    'it\'s "5%s" of `x`; -- :y?',
    "two words",
    "two words ",
    "tab\there",
    "smile \U0001f600",
    "",
    SHARED + "1",
    SHARED + "2",
    "L" * 70 + "1",
    "L" * 70 + "2",
]


def test_mixed_case_and_reserved_words_are_kept(across):
    across.in_source(
        'create table "Order" ("Group" integer primary key, "select" varchar(5), "100% sure?" integer)',
        'create index "From" on "Order" ("select")',
        "insert into \"Order\" values (1, 'x', 2)",
    )
    across.edit(aliases={"Order": "Table"})
    across.sync()
    across.in_source('alter table "Order" add column "a:b %s" integer')
    across.sync()
    across.load()
    assert across.in_target('select "Group", "select", "100% sure?", "a:b %s" from "Table"') == [
        (1, "x", 2, None)
    ]


def test_every_field_name_gets_a_column_of_its_own(across):
    across.in_source(*POLICIES, *(field("a", name, "03", count=number) for number, name in enumerate(FIELDS)))
    across.edit(pivot=[PIVOT])
    across.sync()
    assert across.load().notices == []
    [row] = across.in_target('select * from "Policy" where "Guid" = \'a\'')
    assert row[:2] == ("a", "P-1")
    assert sorted(row[2:]) == list(range(len(FIELDS)))
    kept = ", ".join('"' + name.replace('"', '""') + '"' for name in (FIELDS[3], FIELDS[5], FIELDS[6]))
    assert across.in_target(f'select {kept} from "Policy" order by "Guid"')[0] == (3, 5, 6)


def test_a_field_name_may_hold_a_backslash(new_lab):
    for target in ("postgres", "mysql"):
        lab = new_lab("sqlite", target, pivot=[PIVOT])
        lab.in_source(*POLICIES, field("a", "c:\\", "03", count=1))
        lab.sync()
        lab.load()
        assert lab.in_target('select * from "Policy" order by 1') == [("a", "P-1", 1), ("b", "P-2", None)]


def test_a_name_stays_with_its_field_when_a_rival_comes_and_when_one_goes(new_lab):
    lab = new_lab(pivot=[PIVOT])
    lab.in_source(*POLICIES, field("a", "age", "03", count=1))
    lab.sync()
    lab.in_source(field("a", "AGE", "03", count=2))  # which sorts first
    lab.sync()
    *_, first, second = lab.columns("Policy")
    assert (first, second[:4]) == ("age", "AGE_")
    lab.load()
    lab.in_source('delete from "Field" where "Count" = 1', 'update "Field" set "Count" = 3')
    lab.sync()
    lab.load()
    assert lab.in_target(f'select age, {second} from "Policy" where "Guid" = \'a\'') == [(1, 3)]


def test_tables_that_collide_in_the_target_get_distinct_names(new_lab):
    for source, target, names in (
        ("postgres", "sqlite", ["item", "Item"]),
        ("sqlite", "postgres", [SHARED + "1", SHARED + "2"]),
        ("sqlite", "mysql", ["t" * 64 + "1", "t" * 64 + "2"]),
    ):
        lab = new_lab(source, target)
        for number, name in enumerate(names):
            lab.in_source(
                f'create table "{name}" (n integer unique)', f'insert into "{name}" values ({number})'
            )
        lab.sync()
        lab.load()
        assert sorted(lab.in_target(f'select n from "{name}"') for name in lab.catalog()) == [[(0,)], [(1,)]]


@settings(derandomize=True, database=None, max_examples=200)
@given(st.lists(st.text("aAé\u00df\U0001f600 \t", max_size=30), unique=True, max_size=12), st.booleans())
def test_claimed_names_are_distinct_and_within_the_limit(wanted, counts_bytes):
    names = Namespace(Traits("mysql", 12, counts_bytes=counts_bytes))
    claimed = [names.claim(name) for name in wanted]
    assert len({name.casefold() for name in claimed}) == len(wanted)
    assert all(0 < len(name.encode() if counts_bytes else name) <= 12 for name in claimed)
    assert not any(name.endswith(" ") for name in claimed)
