"""What is checked against the live target before any DDL, and what it shows to have been applied."""

from collections.abc import Iterator, Sequence

from loadplan_machines.schema.catalog import SchemaError, first_few
from loadplan_machines.schema.edits import Edit, after, count_applied, drift
from loadplan_machines.schema.history import SchemaRun
from loadplan_machines.schema.types import widens
from loadplan_server.schema.live import Live
from loadplan_server.schema.records import Plan


def applied_count(target: Live, run: SchemaRun, plan: Plan) -> int:
    """How many of a plan's edits are in the target, which has been reflected."""
    pending = plan.edits[run.applied_count :]
    stale = {edit.name for edit in pending if edit.kind == "refresh_alias" and target.is_stale(edit.name)}
    transactional = target.dialect.traits.transactional_ddl
    count = count_applied(plan.edits, run.applied_count, plan.snapshot, target.catalog, stale, transactional)
    if all(edit.kind.startswith("keep") for edit in plan.edits[:count]):
        return 0
    # A DBA may have run the whole script. But a lone table that looks like ours is somebody else's.
    return count if run.executed or count == len(plan.edits) else 0


def check_drift(target: Live, plan: Plan, applied: int, every_table: bool) -> None:
    expected, live = after(plan.edits[:applied], plan.snapshot), target.catalog
    names = {*plan.owned.tables, *plan.owned.aliases, *(name for edit in plan.edits for name in edit.touches)}
    found = drift(expected, live, names.union(expected.tables, live.tables) if every_table else names)
    begun = {edit.table for edit in plan.edits[:applied] if not edit.kind.endswith("_alias")}
    for table, guard in target.dialect.guard(target.database, plan.edits[applied:]).items():
        if (
            not found
            and table not in begun
            and table in plan.snapshot.tables
            and plan.guards.get(table) != guard
        ):
            found.append(f"{table} has changed (its definition, or its triggers)")
    if found:
        raise SchemaError(
            f"the target has drifted since the run was processed: {first_few(found)}. Process it again"
        )


def check_fit(target: Live, edits: Sequence[Edit]) -> None:
    if found := list(_misfits(target, edits)):
        raise SchemaError(
            f"the stored values do not allow this: {first_few(found)}. "
            "Mend those rows, or load to replace them"
        )


def _misfits(target: Live, edits: Sequence[Edit]) -> Iterator[str]:
    # The live name of each table and column that an edit has renamed, and None for one that it has made.
    tables: dict[str, str | None] = {}
    columns: dict[tuple[str, str], str | None] = {}
    for edit in edits:
        if edit.kind == "create_table":
            tables[edit.table] = None
        elif edit.kind == "rename_table":
            tables[edit.name] = edit.table
        table = tables.get(edit.table, edit.table)
        if table is None:
            continue
        if edit.kind == "add_column" and edit.column:
            columns[table, edit.column.name] = None
        elif edit.kind == "rename_column" and edit.old and edit.column:
            columns[table, edit.column.name] = edit.old.name
        unique = (
            edit.index.columns if edit.kind == "create_index" and edit.index and edit.index.unique else ()
        )
        named = [
            columns.get((table, name), name) for name in (edit.key if edit.kind == "add_key" else unique)
        ]
        if named and all(named) and target.has_duplicates(table, list(filter(None, named))):
            yield f"cannot {edit}, as the table has duplicates"
        elif why := _obstacle(target, table, edit):
            yield f"cannot {edit}, as it holds {why}"


def _obstacle(target: Live, table: str, edit: Edit) -> str:
    old, new = edit.old, edit.column
    if edit.kind == "drop_table" or (edit.kind == "add_column" and new and not new.nullable):
        return "rows" * target.has_rows(table)
    if edit.kind == "drop_column" and new:
        return "values" * target.has_values(table, new.name)
    if edit.kind == "alter_column" and old and new:
        if old.nullable and not new.nullable and target.has_nulls(table, old.name):
            return "nulls"
        if old.type != new.type and not widens(old.type, new.type):
            return target.misfit(table, old.name, new.type)
    return ""
