"""What a change in the source does to the target, and what a rollback does about it."""

import pytest

from loadplan.errors import WrongState

CLIENT = 'id integer primary key, "Surname" varchar(11) not null, age integer'


def with_clients(lab):
    lab.in_source(f'create table "Client" ({CLIENT})', "insert into \"Client\" values (1, 'Featherston', 40)")
    initial = lab.sync()
    lab.load()
    return initial


def rename_surname(lab):
    lab.in_source('alter table "Client" rename column "Surname" to "LastName"')


def test_keys_indexes_and_nullability_are_carried_over_and_the_rest_is_listed(across):
    across.in_source(
        "create table parent (id integer primary key)",
        "create table child (a integer not null, b varchar(9) not null, c text, d integer,"
        " primary key (b, a), unique (d), foreign key (a) references parent (id),"
        " constraint positive check (a > 0))",
        "create index by_a_d on child (a, d)",
    )
    run = across.sync()
    child = across.catalog()["child"]
    assert [nullable for _, nullable in child["columns"].values()] == [False, False, True, True]
    assert child["key"] == ["b", "a"]
    assert child["indexes"].pop("by_a_d") == (["a", "d"], False)
    assert list(child["indexes"].values()) == [(["d"], True)]
    assert "not carried over: the foreign key from child (a) to parent" in across.notes(run)
    assert "not carried over: the check positive on child" in across.notes(run)


def test_a_renamed_column_that_is_not_declared_keeps_its_values_through_a_load(lab):
    with_clients(lab)
    rename_surname(lab)
    lab.in_source("insert into \"Client\" values (2, 'Ng', 30)")
    run = lab.sync()
    lab.load()
    assert "Client.Surname has left the source" in lab.notes(run)
    assert lab.in_target('select "Surname", "LastName" from "Client" order by id') == [
        ("Featherston", "Featherston"),
        (None, "Ng"),
    ]
    assert lab.summaries(lab.sync()) == [
        "alter column Client.LastName from varchar(11) to varchar(11) not null"
    ]


def test_a_declared_rename_keeps_the_values_under_the_new_name_and_can_be_rolled_back(lab):
    lab.edit(aliases={"Client": "Clients"})
    with_clients(lab)
    before = lab.catalog(staging=True)
    rename_surname(lab)
    lab.edit(renames={"Client.Surname": "LastName"})
    run = lab.sync()
    assert list(lab.columns("Client")) == ["id", "LastName", "age"]
    assert lab.in_target('select "LastName" from "Clients"') == [("Featherston",)]
    lab.roll_back(run)
    assert lab.catalog(staging=True) == before
    assert lab.in_target('select "Surname" from "Clients"') == [("Featherston",)]


def test_a_declared_rename_of_a_table_takes_its_rows_and_its_alias_along(lab):
    lab.edit(aliases={"Client": "Clients"})
    with_clients(lab)
    before = lab.catalog()
    lab.in_source('alter table "Client" rename to "Person"')
    rename = {"Client": "Person", "Person.Surname": "LastName"}
    lab.in_source('alter table "Person" rename column "Surname" to "LastName"')
    lab.edit(renames=rename, aliases={"Person": "Clients"})
    run = lab.carry("subsequent")
    assert sorted(lab.catalog()) == ["Clients", "Person"]
    assert lab.in_target('select "LastName" from "Clients"') == [("Featherston",)]
    lab.roll_back(run)
    assert lab.catalog() == before


def test_a_renamed_key_that_is_not_declared_loses_nothing(lab):
    with_clients(lab)
    lab.in_source('alter table "Client" rename column id to number')
    lab.sync()
    [notice] = lab.load().notices
    assert lab.in_target(f'select id from "{notice.split()[-1]}"') == [(1,)]
    lab.sync()
    assert lab.catalog()["Client"]["key"] == ["number"]


def test_a_table_that_left_the_source_stays_with_its_rows(lab):
    lab.in_source("create table other (id integer)")
    with_clients(lab)
    lab.in_source('drop table "Client"')
    assert lab.summaries(lab.sync()) == ["keep table Client, which has left the source"]
    lab.load()
    assert lab.in_target('select age from "Client"') == [(40,)]


def test_widening_is_applied_and_narrowing_only_when_the_values_fit(across):
    across.edit(aliases={"Client": "Clients"})
    with_clients(across)
    across.remake("Client", CLIENT.replace("(11)", "(35)").replace("age integer", "age bigint"))
    across.sync()
    widened = across.catalog()
    assert widened["Client"]["columns"]["Surname"] == ("VARCHAR(35)", False)
    assert widened["Client"]["columns"]["age"] == ("BIGINT", True)

    across.remake("Client", CLIENT.replace("(11)", "(5)") + ", added integer")
    run = across.processed("subsequent", "ChangeLogFailed")
    assert "Client.Surname" in run.error
    assert "'Featherston', which does not fit varchar(5)" in run.error
    assert across.catalog() == widened

    across.in_target('update "Client" set "Surname" = \'Lee\'')
    across.execute(across.schema.process(run.id))
    assert across.columns("Client")["Surname"] == ("VARCHAR(5)", False)
    assert across.in_target('select "Surname", age from "Clients"') == [("Lee", 40)]


@pytest.mark.parametrize(
    ("old", "new", "fits", "misfit"),
    [
        ("bigint", "smallint", "32767", "32768"),
        ("numeric(8,3)", "numeric(8,1)", "1.5", "1.25"),
        ("varchar(9)", "integer", "'12'", "'twelve'"),
        ("timestamp", "date", "'2027-01-02 00:00:00'", "'2027-01-02 03:00:00'"),
        ("integer", "boolean", "1", "2"),
        ("integer", "integer not null", "1", "null"),
    ],
)
def test_a_value_that_arrives_after_the_review_is_not_cut_either(lab, old, new, fits, misfit):
    lab.in_source(f"create table t (v {old} null)")
    lab.sync()
    lab.in_target(f"insert into t values ({fits})")
    lab.remake("t", f"v {new}")
    run = lab.processed("subsequent")
    lab.in_target(f"insert into t values ({misfit})")
    before = lab.catalog()
    with pytest.raises(WrongState, match=r"the stored values do not allow this: cannot alter column t\.v"):
        lab.schema.execute(run.id)
    assert lab.catalog() == before
    lab.in_target("delete from t", f"insert into t values ({fits})")
    lab.execute(run)
    assert lab.catalog() != before


def test_a_changed_key_and_changed_indexes_are_followed_and_rolled_back(lab):
    lab.in_source(
        "create table t (a integer primary key, b integer not null, c text)", "create index i on t (b)"
    )
    lab.sync()
    before = lab.catalog()
    lab.in_target("insert into t values (1, 7, 'x'), (2, 7, 'y')")
    lab.remake("t", "a integer not null, b integer primary key, c varchar(20)")
    lab.in_source("create index i on t (c, a)")
    run = lab.processed("subsequent", "ChangeLogFailed")
    assert "cannot add primary key of t (b), as the table has duplicates" in run.error
    lab.in_target("update t set b = a")
    lab.execute(lab.schema.process(run.id))
    assert (lab.catalog()["t"]["key"], lab.catalog()["t"]["indexes"]) == (["b"], {"i": (["c", "a"], False)})
    lab.roll_back(run)
    assert lab.catalog() == before


def test_a_rollback_drops_what_is_empty_and_sets_aside_what_is_not(lab):
    with_clients(lab)
    before = lab.catalog()
    lab.in_source(
        'alter table "Client" add column filled integer',
        'alter table "Client" add column blank integer',
        'update "Client" set filled = 7',
        "create table full_one (id integer primary key)",
        "create table empty_one (id integer primary key)",
        "insert into full_one values (5)",
    )
    run = lab.sync()
    lab.load()
    rollback = lab.roll_back(run)
    assert (lab.schema.get(run.id).status, lab.schema.get(run.id).reverted_by) == ("Reverted", rollback.id)

    now = lab.catalog()
    del now[f"full_one_aside_{run.id}"], now["Client"]["columns"][f"filled_aside_{run.id}"]
    assert now == before
    lab.sync()
    lab.load()
    assert lab.in_target(f'select filled, filled_aside_{run.id} from "Client"') == [(7, 7)]
    assert lab.in_target(f"select id from full_one_aside_{run.id}") == [(5,)]


def test_a_rollback_does_not_drop_what_was_filled_after_its_review(lab):
    lab.in_source("create table t (id integer)")
    rollback = lab.schema.rollback(lab.sync().id)
    lab.in_target("insert into t values (1)")
    with pytest.raises(WrongState, match="cannot drop table t, as it holds rows"):
        lab.schema.execute(rollback.id)


def test_runs_are_rolled_back_one_after_another_to_the_first_snapshot(lab):
    lab.in_target("create table own (id integer)")
    snapshot = lab.catalog(staging=True)
    lab.in_source(f'create table "Client" ({CLIENT})', 'create index by_age on "Client" (age)')
    initial = lab.sync()
    lab.edit(aliases={"Client": "Clients"})
    alias = lab.sync()
    with pytest.raises(WrongState, match=f"while {alias.id} .* is newer"):
        lab.schema.rollback(initial.id)
    lab.roll_back(alias)
    lab.roll_back(initial)
    assert lab.catalog(staging=True) == snapshot
    lab.carry("initial")


def test_aliases_are_created_changed_and_removed_and_follow_their_tables(lab):
    lab.in_source("create table a (x integer)", "create table b (y integer)")
    lab.edit(aliases={"a": "First", "b": "Second"})
    lab.sync()
    lab.in_source("alter table b add column z integer")
    lab.sync()
    assert (lab.catalog()["First"], lab.catalog()["Second"]) == (["x"], ["y", "z"])
    lab.edit(aliases={"b": "First"})
    lab.sync()
    assert (lab.catalog()["First"], "Second" in lab.catalog()) == (["y", "z"], False)


def test_an_alias_keeps_its_grants_when_postgresql_has_to_make_it_again(new_lab):
    lab = new_lab("sqlite", "postgres", aliases={"Client": "Clients"})
    with_clients(lab)
    lab.in_target('grant select on "Clients" to public')
    lab.remake("Client", CLIENT.replace("(11)", "(35)"))
    lab.sync()
    assert lab.in_target("select has_table_privilege('public', '\"Clients\"', 'select')") == [(True,)]


def test_a_table_and_an_alias_that_were_dropped_by_hand_are_made_again(lab):
    lab.edit(aliases={"Client": "Clients"})
    with_clients(lab)
    before = lab.catalog()
    lab.in_target('drop view "Clients"', 'drop table "Client"')
    assert "the target has lost Client" in lab.schema.load(lab.file).error
    lab.sync()
    assert lab.catalog() == before
