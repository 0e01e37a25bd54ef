"""What the engine and a task tell each other about schema work, and what the engine stores of it."""

from collections.abc import Iterator

from msgspec import Struct, structs

from loadplan_machines.schema.catalog import Catalog
from loadplan_machines.schema.edits import Edit, after
from loadplan_machines.schema.history import SchemaRun
from loadplan_machines.schema.layout import Layout
from loadplan_machines.schema.sync import Sync

TOPIC = "schema"
UNCERTAIN = "the next change may have been applied too"


class Change(Struct, array_like=True):
    kind: str
    table: str
    summary: str
    sql: list[str]
    reversal: list[str]
    batch: int = 0  # changes that share one are one transaction; 0 where DDL commits by itself


class ChangeLog(Struct, omit_defaults=True):
    """A plan as its reviewer sees it."""

    changes: list[Change] = []
    staging: list[Change] = []
    notes: list[str] = []
    prelude: list[str] = []  # the session's settings
    staging_apart: bool = False

    def script(self, title: str, applied: int) -> Iterator[str]:
        """The lines of a script of the changes after the first `applied`."""
        yield from _comment(f"{title}\nStop at the first error: psql -v ON_ERROR_STOP=1, or sqlite3 -bail.")
        yield from (f"{statement};" for statement in self.prelude)
        batch = 0
        for change in self.changes[applied:]:
            if change.batch != batch:
                yield from ["COMMIT;"] * bool(batch) + ["", "BEGIN;"]
                batch = change.batch
            yield from _comment(change.summary)
            yield from (f"{statement};" for statement in change.sql)
        yield from ["COMMIT;"] * bool(batch)
        staging = [f"{statement};" for change in self.staging for statement in change.sql]
        if staging and self.staging_apart:
            yield from [
                "",
                *_comment("\n".join(["For the staging database, and not for this one:", *staging])),
            ]
        elif staging:
            yield from ["", "-- Staging", *staging]


def _comment(text: str) -> list[str]:
    return [f"-- {line}" for line in text.splitlines()]


class Plan(Struct, omit_defaults=True):
    """What a task needs to carry a change log out, or to take it back."""

    snapshot: Catalog  # the live target when this was computed
    origin: Layout  # the sync before the run had applied anything
    earlier: list[Edit]  # applied under the run's earlier change logs
    owned: Catalog  # the sync's own part of the snapshot
    edits: list[Edit]
    goal: Layout
    guards: dict[str, str] = {}  # the SQLite definitions that a table's rebuild repeats
    staged: list[str] = []  # the staging objects that are known to be the sync's own

    def reached(self, applied: int) -> Layout:
        """The sync as it stands after so many of the edits."""
        names = {
            table: self.origin.column_names.get(table, {}) | self.goal.column_names.get(table, {})
            for table in self.origin.column_names | self.goal.column_names
        }
        return structs.replace(
            self.origin,
            owned=after(self.edits[:applied], self.owned, owned=True),
            table_names=self.origin.table_names | self.goal.table_names,
            column_names=names,
        )


class Assignment(Struct):
    """One piece of work. Plans and logs are encoded, as the engine has no need to read them."""

    action: str  # "process", "execute", "settle" or "load"
    sync: Sync
    run: SchemaRun | None
    plan: bytes | None
    log: bytes | None
    standing: bytes | None  # the plan of the newest completed run
    reverted: SchemaRun | None  # for a rollback run
    reverted_plan: bytes | None
    reviewed: bool  # time has passed since the change log was computed, so any change to any table is drift


class Computed(Struct):
    plan: bytes
    log: bytes
    change_count: int
    staging_count: int
    nothing_to_do: bool
    applied_earlier: bool
    aliases: dict[str, str]


class WorkRecord(Struct, omit_defaults=True):
    """The engine's record of one piece of work."""

    key: str  # the id of the run that was started for it; for a user's task, a new id
    action: str
    sync: Sync  # masked
    actor: str
    schema_run: str
    task_run: str  # the run whose task has it now
    try_id: str = ""  # empty until that task has taken it
    commanded: bool = False  # a command asked for it, and not a step of a pipeline
    settles: int = 0  # how many tasks have been started to find out how far it got
    doing: str = ""
    done: int = 0
    total: int = 0
    rows: int = 0
    notices: list[str] = []
    updates: int = 1
    ended: bool = False
    error: str = ""
    refused: bool = False


class Report(Struct, tag_field="is", omit_defaults=True):
    """News of the work. The engine has committed it by the time that it answers."""

    moves: list[tuple[str, str]] = []  # triggers, each with the status that it leads to
    computed: Computed | None = None
    applied: int | None = None
    uncertain: bool = False  # more than `applied` may have been
    staging_claimed: bool = False
    doing: str = ""
    done: int = 0
    total: int = 0
    rows: int = 0
    notices: list[str] = []
    ended: bool = False
    error: str = ""
    refused: bool = False


class Take(Struct, tag_field="is"):
    """Asks for the assignment of the work that the engine started this task for."""


class Begin(Struct, tag_field="is"):
    """A user's task asks for the next piece of work towards a run of this type, or "sync" or "load"."""

    sync: Sync
    type: str
    done: list[str]
    current: str  # the schema run that it has been working on


class Next(Struct):
    """The answer to `Begin`: more work, or else how the task's schema run ended."""

    assignment: Assignment | None
    id: str = ""
    status: str = ""
    done: list[str] = []
