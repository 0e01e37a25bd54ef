"""The machine: every row of its table by a real cause, and which runs a sync allows."""

import pytest

from loadplan.errors import InvalidInput, NotFound, WrongState
from loadplan_machines.tables.schema_run import SCHEMA_RUN
from tests.schema.lab import PIVOT, ThreeTables


class Walk:
    def __init__(self, lab):
        self.lab, self.tables, self.sound = lab, ThreeTables(lab), dict(lab.keys, pivot=[])
        self.faults = {
            "ResponseFailed": {"source": "sqlite:///absent.db"},
            "TransformationFailed": {"pivot": [PIVOT]},
            "ChangeLogFailed": {"target": lab.target.replace(":///", ":///absent")},
            "ChangeLogCompleted": {},
        }

    def process(self, run, status="ChangeLogCompleted"):
        self.lab.edit(**self.sound | self.faults[status])
        return self.lab.expect(self.lab.schema.process(run.id), status)

    def new(self, status, type="subsequent"):
        return self.process(self.lab.schema.create(self.lab.file, type), status)

    def fail(self, run, table, status):
        self.tables.obstruct(table)
        self.lab.execute(run, status)
        self.tables.mend()
        return run

    def discard(self, run):
        self.lab.expect(self.lab.schema.discard(run.id), "Discarded")

    def revert(self, run):
        self.lab.edit(**self.sound)
        self.lab.execute(self.process(self.lab.schema.create(self.lab.file, "rollback")))
        self.lab.expect(self.lab.schema.get(run.id), "Reverted")
        assert self.tables.widened() == []


def test_every_row_of_the_table_is_taken(new_lab, tmp_path):
    lab = new_lab()
    walk = Walk(lab)
    walk.discard(lab.schema.create(lab.file, "alias"))
    for status in walk.faults:
        walk.discard(walk.process(walk.new(status), status))
        partial = walk.fail(walk.new("ChangeLogCompleted"), "b", "ChangesPartiallyApplied")
        walk.revert(walk.process(partial, status))
    walk.discard(walk.process(walk.process(walk.new("ChangeLogFailed", "alias"))))

    run = walk.fail(walk.new("ChangeLogCompleted"), "a", "ExecutionFailed")
    walk.discard(walk.fail(walk.process(run), "a", "ExecutionFailed"))
    run = walk.fail(walk.new("ChangeLogCompleted"), "a", "ExecutionFailed")
    walk.revert(walk.fail(walk.fail(run, "b", "ChangesPartiallyApplied"), "c", "ChangesPartiallyApplied"))

    rollback = walk.fail(lab.schema.rollback(lab.carry("subsequent").id), "a", "ExecutionFailed")
    lab.execute(walk.process(walk.fail(walk.process(rollback), "b", "ChangesPartiallyApplied")))

    walk.sound["staging"] = "sqlite:///later/staging.db"
    run = lab.execute(walk.new("ChangeLogCompleted"), "StagingPending")
    assert "there is no such folder" in run.error
    walk.revert(run)
    run = lab.execute(walk.new("ChangeLogCompleted"), "StagingPending")
    (tmp_path / "later").mkdir()
    assert not lab.execute(run).error

    events = [event for event in lab.client.events(pipeline=lab.name) if event.machine == "schema_run"]
    taken = {(event.trigger, event.from_state, event.state) for event in events if event.from_state}
    assert taken == set(SCHEMA_RUN.table)
    assert len({event.state for event in events}) == len(SCHEMA_RUN.states) == 16


def test_each_type_is_allowed_only_in_its_turn(new_lab):
    lab = new_lab()
    lab.in_source("create table t (id integer)")

    def refused(type, why):
        with pytest.raises(WrongState, match=why):
            lab.schema.create(lab.file, type)

    refused("initial", "needs a completed install")
    refused("rollback", "no run to roll back")
    install = lab.carry("install")
    refused("install", "has had its install")
    refused("subsequent", "needs a completed initial")
    refused("alias", "needs a completed initial")
    initial = lab.processed("initial")
    refused("initial", f"has an open initial run, {initial.id}")
    with pytest.raises(WrongState, match="nothing to roll back"):
        lab.schema.rollback(initial.id)
    with pytest.raises(WrongState, match="still open"):
        lab.schema.rollback(install.id)
    lab.execute(initial)
    refused("initial", "has had its initial")
    with pytest.raises(WrongState, match="is Completed"):
        lab.schema.discard(initial.id)
    rollback = lab.roll_back(initial)
    with pytest.raises(WrongState, match="is itself a rollback"):
        lab.schema.rollback(rollback.id)
    lab.roll_back(install)
    lab.carry("install")
    with pytest.raises(InvalidInput, match="did you mean 'initial'"):
        lab.schema.create(lab.file, "inital")
    with pytest.raises(NotFound):
        lab.schema.get("nothing")


def test_a_sync_that_finds_nothing_to_do_leaves_no_history(new_lab):
    lab = new_lab()
    lab.in_source("create table t (id integer)")
    initial = lab.sync()
    assert lab.schema.sync(lab.file) == []
    assert [run.type for run in lab.schema.runs(lab.name)] == ["initial", "install"]
    assert lab.schema.get(initial.id[:8]).allowed == ["rollback"]


def test_only_the_change_log_that_was_reviewed_is_executed(new_lab):
    lab = new_lab()
    reviewed = lab.processed("install")
    lab.schema.process(reviewed.id)
    with pytest.raises(WrongState, match="processed again"):
        lab.schema.execute(reviewed.id, revision=reviewed.revision)
