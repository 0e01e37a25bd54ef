"""The edits that lead from the live target to a goal, without losing a value or touching what is not ours."""

from collections.abc import Collection, Sequence
from itertools import count
from typing import Protocol

from msgspec import structs

from loadplan_machines.schema.catalog import Catalog, Column, Index, SchemaError, Table
from loadplan_machines.schema.edits import Edit
from loadplan_machines.schema.layout import Layout
from loadplan_machines.schema.names import Namespace, Traits
from loadplan_machines.schema.transform import Goal

# PostgreSQL refuses these under a view, or would leave the view with the old name.
_BLOCKED_BY_VIEWS = ("drop_column", "rename_column", "set_aside_column")


class Stored(Protocol):
    """Questions about the live target that its catalog does not answer."""

    def has_rows(self, table: str) -> bool: ...
    def has_values(self, table: str, column: str) -> bool: ...
    def has_nulls(self, table: str, column: str) -> bool: ...
    def has_dependents(self, table: str) -> bool: ...
    def views_of(self, table: str) -> set[str]: ...
    def is_stale(self, alias: str) -> bool: ...


class Comparison:
    """With `aside`, what the goal lacks is removed, or set aside under that suffix. Without, it is kept."""

    def __init__(
        self, live: Catalog, before: Layout, stored: Stored, traits: Traits, aside: str = ""
    ) -> None:
        self._live, self._before, self._stored = live, before, stored
        self._traits, self._aside = traits, aside
        self._owned = live.only(before.owned)
        self._optional = set() if aside else before.optional_columns()
        # Tables, views and indexes share their names in some databases, so they do here.
        indexes = (name for table in live.tables.values() for name in table.indexes)
        self._names = Namespace(traits, [*live.tables, *live.aliases, *indexes, "PRIMARY"])
        self._foreign = Namespace(
            traits, [n for n in (*live.tables, *live.aliases) if not self._owned.state(n)]
        )
        self._groups = count(1)
        self._group = 0
        self._aliases = dict(self._owned.aliases)  # those that exist after the edits so far
        self.edits: list[Edit] = []
        self.notes: list[str] = []

    def run(self, goal: Goal) -> None:
        wanted = goal.catalog
        for name in (*wanted.tables, *wanted.aliases):
            if name in self._foreign:
                raise SchemaError(
                    f"the target already has {name}, which this sync did not create and will not touch: "
                    "rename it or drop it, or change the sync file"
                )
            if name not in self._names:
                self._names.claim(name)
        self._group = next(self._groups)
        self._drop_aliases([a for a, table in self._aliases.items() if wanted.aliases.get(a) != table])
        renames = {new: old for new, old in goal.table_renames.items() if old in self._owned.tables}
        for name in self._owned.tables:
            if name not in wanted.tables and name not in renames.values():
                self._group = next(self._groups)
                self._leave_table(name)
        # A renamed table goes first, in case a new one takes its old name.
        for name, table in sorted(wanted.tables.items(), key=lambda item: (item[0] not in renames, item[0])):
            self._group = next(self._groups)
            was = renames.get(name, "" if name in renames.values() else name)
            if was in self._owned.tables:
                self._change_table(was, table, goal.column_renames.get(name, {}))
            else:
                self._add("create_table", name, shape=structs.replace(table, indexes={}))
                self._create_indexes(name, table.indexes.values())
            self._create_aliases(wanted, name)
        self._group = next(self._groups)
        for name in sorted(set(wanted.aliases.values()) - wanted.tables.keys()):
            self._create_aliases(wanted, name)

    def _add(self, kind: str, table: str, **fields: object) -> None:
        self.edits.append(structs.replace(Edit(kind, table, self._group), **fields))

    def _drop_aliases(self, aliases: Collection[str]) -> None:
        for alias in aliases:
            self._add("drop_alias", self._aliases.pop(alias), name=alias)

    def _create_aliases(self, wanted: Catalog, table: str) -> None:
        for alias in (alias for alias, stands_for in wanted.aliases.items() if stands_for == table):
            if alias not in self._aliases:
                self._add("create_alias", table, name=alias)
            elif self._traits.dialect != "sqlite" and (self._reshaped(table) or self._stored.is_stale(alias)):
                self._add("refresh_alias", table, name=alias)

    def _reshaped(self, table: str) -> bool:
        return any(edit.table == table and edit.column for edit in self.edits)

    def _create_indexes(self, table: str, indexes: Collection[Index]) -> None:
        for index in indexes:
            self._add("create_index", table, index=structs.replace(index, name=self._names.claim(index.name)))

    def _drop_indexes(self, table: str, indexes: Collection[Index]) -> None:
        for index in indexes:
            self._add("drop_index", table, index=index)
            self._names.release(index.name)

    def _leave_table(self, name: str) -> None:
        if not self._aside:
            self.notes.append(f"the table {name} has left the source: it stays, and is no longer loaded")
            if name in self._before.feeds:
                self._add("keep_table", name)
            return
        ours = self._owned.tables[name]
        self._drop_indexes(name, ours.indexes.values())
        if (
            self._stored.has_rows(name)
            or ours != self._live.tables[name]
            or self._stored.has_dependents(name)
            or self._stored.views_of(name) - self._owned.aliases.keys()
        ):
            self._add("set_aside_table", name, name=self._names.claim_table(name + self._aside))
        else:
            self._add("drop_table", name, shape=structs.replace(ours, indexes={}))

    def _change_table(self, was: str, wanted: Table, renames: dict[str, str]) -> None:
        name, ours, start = wanted.name, self._owned.tables[was], len(self.edits)
        if was != name:
            self._add("rename_table", was, name=name)
        renames = {new: old for new, old in renames.items() if old in ours.columns}
        # The present name of each wanted column that exists.
        now = {
            new: new for new in wanted.columns if new in ours.columns and new not in renames.values()
        } | renames
        columns = [self._attainable(was, column, now.get(column.name)) for column in wanted.columns.values()]
        key = wanted.key
        if any(column.nullable for column in columns if column.name in key):
            self.notes.append(f"{name} gets its primary key from the first run after a load has filled it")
            key = ()
        same_key = ours.key == tuple(now.get(column) for column in key)

        retyped = {now[c.name] for c in columns if c.name in now and c.type != ours.columns[now[c.name]].type}
        # MySQL indexes only the beginning of a long column, so such an index is made again for the new type.
        remade = retyped if self._traits.dialect == "mysql" else set()
        spare = dict(ours.indexes)
        missing = []
        for index in wanted.indexes.values():
            shape = (tuple(now.get(column) for column in index.columns), index.unique)
            found = [each for each in spare.values() if (each.columns, each.unique) == shape]
            if found and remade.isdisjoint(found[0].columns):
                del spare[found[0].name]
            else:
                missing.append(index)

        self._drop_indexes(name, spare.values())
        if ours.key and not same_key:
            self._add("drop_key", name, key=ours.key)
        for column in ours.columns.values():
            if column.name not in now.values():
                self._leave_column(was, name, column)
        for column in columns:
            if column.name in now:
                old = ours.columns[now[column.name]]
                if (altered := structs.replace(column, name=old.name)) != old:
                    self._add("alter_column", name, old=old, column=altered)
                if altered != column:
                    self._add("rename_column", name, old=altered, column=column)
        for column in columns:
            if column.name not in now:
                self._add("add_column", name, column=column)
        if key and not same_key:
            self._add("add_key", name, key=key)
        self._create_indexes(name, missing)

        blocked = retyped or any(edit.kind in _BLOCKED_BY_VIEWS for edit in self.edits[start:])
        if blocked and self._traits.dialect == "postgresql":
            edits, self.edits = self.edits[start:], self.edits[:start]
            self._drop_aliases([alias for alias, table in self._aliases.items() if table == was])
            self.edits += edits

    def _attainable(self, table: str, column: Column, present: str | None) -> Column:
        """The column, left nullable for as long as it has rows that only a load can fill."""
        if column.nullable or (present and not self._owned.tables[table].columns[present].nullable):
            return column
        if (table, present) in self._optional:
            return column  # the source has just become stricter: stored nulls are a reason to refuse
        if not (self._stored.has_nulls(table, present) if present else self._stored.has_rows(table)):
            return column
        self.notes.append(f"{table}.{column.name} is left nullable, as some rows have no value for it")
        return structs.replace(column, nullable=True)

    def _leave_column(self, was: str, table: str, column: Column) -> None:
        live = self._live.tables[was]
        others = [
            index for name, index in live.indexes.items() if name not in self._owned.tables[was].indexes
        ]
        indexed = any(column.name in index.columns for index in others)
        if self._aside and not indexed and not self._stored.has_values(was, column.name):
            self._add("drop_column", table, column=column)
            return
        relaxed = structs.replace(column, nullable=True)
        if not self._aside:
            self.notes.append(f"{table}.{column.name} has left the source: it stays, with its values")
            if was in self._before.feeds and column.name in self._before.feeds[was].columns:
                self._add("keep_column", table, name=column.name)
        if relaxed != column:
            self._add("alter_column", table, old=column, column=relaxed)
        if self._aside:
            name = Namespace(self._traits, live.columns).claim(column.name + self._aside)
            self._add("set_aside_column", table, old=relaxed, column=structs.replace(relaxed, name=name))


def reversal_goal(before: Catalog, applied: Sequence[Edit]) -> Goal:
    """The goal that returns to a catalog, by undoing the renames among the edits that were applied since."""
    tables: dict[str, str] = {}
    columns: dict[str, dict[str, str]] = {}
    for edit in applied:
        if edit.kind == "rename_table":
            _follow(tables, edit.table, edit.name)
        elif edit.kind == "rename_column" and edit.old and edit.column:
            original = next((old for old, now in tables.items() if now == edit.table), edit.table)
            _follow(columns.setdefault(original, {}), edit.old.name, edit.column.name)
    return Goal(before, tables, columns)


def _follow(present: dict[str, str], old: str, new: str) -> None:
    present[next((first for first, now in present.items() if now == old), old)] = new
