"""What the sync did not create is left alone."""

import pytest

from loadplan.errors import WrongState

TRIGGERS = {
    "sqlite": ["create trigger watch after update on item begin insert into seen values (new.id); end"],
    "mysql": ["create trigger watch after update on item for each row insert into seen values (new.id)"],
    "postgresql": [
        "create function see() returns trigger language plpgsql"
        " as $$ begin insert into seen values (new.id); return null; end $$",
        "create trigger watch after update on item for each row execute function see()",
    ],
}


@pytest.fixture
def shared(lab):
    """A loaded table with a user's column, index, trigger and cascading child on it."""
    lab.in_source(
        "create table item (id integer primary key, name varchar(11), size integer)",
        "insert into item values (1, 'bolt', 3), (2, 'nut', 4), (3, 'pin', 5)",
    )
    lab.sync()
    lab.load()
    lab.in_target(
        "alter table item add column remark varchar(30) default 'a, (b' check (remark <> 'no')",
        "update item set remark = 'mine' where id = 1",
        "create index by_remark on item (remark, name)",
        "create table seen (id integer)",
        "create table note (item integer, foreign key (item) references item (id) on delete cascade)",
        "insert into note values (1), (2)",
        "create view sizes as select size from item",
        *TRIGGERS[lab.target.partition(":")[0]],
    )
    return lab


def test_a_users_objects_and_rows_outlast_a_change_a_load_and_a_rollback(shared):
    before = shared.catalog()
    shared.remake("item", "id integer primary key, title varchar(35), size integer, extra integer")
    shared.in_source("insert into item values (1, 'bolt', 3, null), (2, 'nut', 9, null), (4, 'cog', 1, null)")
    shared.edit(renames={"item.name": "title"})
    run = shared.sync()
    shared.load()
    shared.roll_back(run)

    assert shared.catalog() == before
    assert shared.in_target("select * from item order by id") == [
        (1, "bolt", 3, "mine"),
        (2, "nut", 9, "a, (b"),
        (4, "cog", 1, "a, (b"),
    ]
    assert shared.in_target("select * from note order by 1") == [(1,), (2,)]
    assert shared.in_target("select * from seen") == [(2,)]  # only the row that changed
    assert shared.in_target("update item set size = 0 where id = 4", "select count(*) from seen") == [(2,)]
    with pytest.raises(Exception, match=r"(?i)constraint"):
        shared.in_target("update item set remark = 'no'")


def test_a_load_does_not_delete_a_row_that_a_users_table_refers_to(shared):
    shared.in_source("delete from item where id > 1")
    error = shared.schema.load(shared.file).error
    assert "could not refresh item" in error
    assert "note" in error
    assert shared.in_target("select (select count(*) from item), (select count(*) from note)") == [(3, 2)]


def test_a_users_table_with_a_source_tables_name_is_not_taken_over(lab):
    lab.in_source("create table item (id integer primary key)")
    lab.in_target("create table item (id integer primary key)", "insert into item values (7)")
    *_, initial = lab.schema.sync(lab.file)
    assert initial.status == "ChangeLogFailed"
    assert "the target already has item" in initial.error
    assert lab.in_target("select * from item") == [(7,)]


def test_an_alias_does_not_replace_a_users_view(lab):
    lab.in_source("create table item (id integer)")
    lab.in_target("create view items as select 7 as id")
    lab.sync()
    lab.edit(aliases={"item": "items"})
    assert "the target already has items" in lab.processed("alias", "ChangeLogFailed").error


def test_a_new_source_column_does_not_take_over_a_users_column(shared):
    shared.in_source("alter table item add column remark integer", "update item set remark = 8")
    assert "item.remark is named remark_" in shared.notes(shared.sync())
    shared.load()
    assert shared.in_target("select * from item where id = 1") == [(1, "bolt", 3, "mine", 8)]


def test_nothing_in_another_database_counts_as_the_syncs_own(new_lab, new_database):
    lab = new_lab()
    lab.in_source("create table item (id integer)")
    lab.sync()
    lab.target = new_database("sqlite")
    lab.edit(target=lab.target)
    lab.in_target("create table item (id integer)", "insert into item values (7)")
    assert "not the one that was synced" in lab.schema.load(lab.file).error
    assert "the target already has item" in lab.schema.sync(lab.file)[-1].error


def test_a_trigger_made_after_the_review_is_not_lost_in_a_rebuild(new_lab):
    lab = new_lab()
    lab.in_source("create table item (id integer primary key, name varchar(5))")
    lab.sync()
    lab.in_target("create table seen (id integer)")
    lab.remake("item", "id integer primary key, name varchar(9)")
    run = lab.processed("subsequent")
    lab.in_target(*TRIGGERS["sqlite"])
    with pytest.raises(WrongState, match="drifted"):
        lab.schema.execute(run.id)
    lab.execute(lab.schema.process(run.id))
    assert lab.in_target("select name from sqlite_master where type = 'trigger'") == [("watch",)]


def test_a_rollback_does_not_drop_an_empty_table_from_under_a_users_view(lab):
    lab.in_source("create table item (id integer)", "create table items (id integer)")
    run = lab.sync()
    lab.in_target("create view mine as select id from item")
    assert lab.summaries(lab.roll_back(run)) == [
        f"set aside table item as item_aside_{run.id}",
        "drop table items",
    ]
