"""From the source's catalog to the tables that the target and staging should have."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import structs

from loadplan_machines.schema.catalog import Catalog, Column, Index, SchemaError, Table
from loadplan_machines.schema.layout import FIELD, Feed, Field, Layout, Stage, StagedPivot
from loadplan_machines.schema.names import Namespace, Traits, find
from loadplan_machines.schema.pivots import Pivoted
from loadplan_machines.schema.sync import Sync, matches
from loadplan_machines.schema.types import (
    MYSQL_INDEX_CHARACTERS,
    MYSQL_ROW_CHARACTERS,
    TEXT,
    TEXT_KINDS,
    ColumnType,
    nearest,
)


class Databases(NamedTuple):
    source: Traits
    target: Traits
    staging: Traits
    staging_prefix: str


class Goal(NamedTuple):
    """What the sync's own objects in the target should be. Index names are only wishes."""

    catalog: Catalog
    table_renames: dict[str, str]  # the old name, by the new
    column_renames: dict[str, dict[str, str]]  # likewise, by the table's new name


class Transformation:
    def __init__(
        self, sync: Sync, source: Catalog, live: Catalog, before: Layout, databases: Databases
    ) -> None:
        self._sync, self._source, self._live = sync, source, live
        self._before, self._databases = before, databases
        self._unused_renames = dict(sync.renames)
        self._table_names = Namespace(databases.target, [*before.table_names.values(), *before.owned.aliases])
        self._gone_tables = before.table_names.keys() - source.tables.keys()
        self._staging_names = Namespace(databases.staging)
        self.notes: list[str] = []
        self.goal = Goal(Catalog(), {}, {})
        self.layout = structs.replace(
            before,
            table_names=dict(before.table_names),
            column_names=dict(before.column_names),
            feeds={},
            stages={},
        )

    def run(self, pivots: Sequence[Pivoted]) -> None:
        for pattern in self._sync.tables:
            if not any(matches(table, pattern) for table in self._source.tables):
                self.notes.append(f"no table of the source matches '{pattern}'")
        if not self._source.tables and not self._before.table_names:
            raise SchemaError(f"the source has no table that matches {' or '.join(self._sync.tables)}")
        field_tables = {each.pivot.table for each in pivots} - {each.pivot.into for each in pivots}
        for name, table in sorted(self._source.tables.items()):
            self.layout.stages[name] = self._stage(table, pivots)
        for name, table in sorted(self._source.tables.items()):
            if name not in field_tables:
                self._carry(table, [each for each in pivots if each.pivot.into == name])
        renamed = {old: new for new, old in self.goal.table_renames.items()}
        for alias, stands_for in self._before.owned.aliases.items():
            self.goal.catalog.aliases[alias] = renamed.get(stands_for, stands_for)
        for old, new in self._unused_renames.items():
            self.notes.append(f"the rename of {old} to {new} matches nothing, and does nothing")

    def _stage(self, table: Table, pivots: Sequence[Pivoted]) -> Stage:
        own = [each.pivot for each in pivots if each.pivot.table == table.name]
        name_columns = {pivot.name for pivot in own}
        joined = {pivot.key for pivot in own} | {p.parent_key for p in pivots if p.pivot.into == table.name}
        traits = self._databases.staging
        names = Namespace(traits, traits.system_columns)
        # Field names are compared as text, whatever holds them.
        origins = tuple(
            structs.replace(c, type=TEXT) if c.name in name_columns and c.type.kind not in TEXT_KINDS else c
            for c in table.columns.values()
        )
        columns = [Column(names.claim(c.name), self._nearest(c.type, traits)) for c in origins]
        name = self._staging_names.claim_table(self._databases.staging_prefix + table.name)
        keys = tuple(column.name for column, c in zip(columns, origins, strict=True) if c.name in joined)
        return Stage(table.name, origins, structs.replace(_table(name, columns, keys, traits), key=()))

    def _carry(self, table: Table, pivots: Sequence[Pivoted]) -> None:
        target = self._databases.target
        origins = dict(table.columns)
        for each in pivots:
            for field, holder in each.fields.items():
                if FIELD + field in origins:
                    raise SchemaError(f"two pivots give {table.name} a field '{field}'")
                origins[FIELD + field] = Column(
                    field, self._source.tables[each.pivot.table].columns[holder].type
                )
        if len(origins) > (most := min(target.max_columns, self._databases.staging.max_columns)):
            hint = ": list the fields that you need under `fields`" * bool(pivots)
            raise SchemaError(
                f"{table.name} would have more than the {most} columns that a table can have{hint}"
            )

        name = self._name_table(table.name)
        names = self._name_columns(table.name, name, origins)
        columns = []
        for origin, column in origins.items():
            carried = self._nearest(column.type, target)
            columns.append(Column(names[origin], carried, column.nullable))
            if carried.kind != column.type.kind and column.type.kind in ("native", "timestamptz"):
                how = " in UTC" * (carried.kind == "timestamp")
                self.notes.append(
                    f"{table.name}.{column.name} is {column.type}, and is kept as {carried}{how}"
                )
        indexes = {
            index.name: Index(index.name, tuple(names[column] for column in index.columns), index.unique)
            for index in table.indexes.values()
        }
        shape = _table(name, columns, tuple(names[column] for column in table.key), target)
        self.goal.catalog.tables[name] = structs.replace(shape, indexes=indexes)
        self.layout.feeds[name] = self._feed(table.name, list(shape.columns), pivots)

    def _feed(self, source: str, columns: list[str], pivots: Sequence[Pivoted]) -> Feed:
        stage = self.layout.stages[source]
        staged = list(stage.table.columns)
        names = Namespace(self._databases.staging, staged)
        staged_pivots = []
        for pivot, parent_key, holders in pivots:
            of = self.layout.stages[pivot.table].staged
            fields = tuple(
                Field(name, of(holder).name, names.claim(name)) for name, holder in holders.items()
            )
            staged += [field.column for field in fields]
            staged_pivots.append(
                StagedPivot(
                    pivot.table,
                    stage.staged(parent_key).name,
                    of(pivot.key).name,
                    of(pivot.name).name,
                    of(pivot.type).name,
                    {code: of(holder).name for code, holder in pivot.values.items()},
                    fields,
                    declared=bool(pivot.fields),
                )
            )
        view = self._staging_names.claim_table(f"{stage.table.name}_pivot") if pivots else ""
        return Feed(source, dict(zip(columns, staged, strict=True)), view, tuple(staged_pivots))

    def _name_table(self, source: str) -> str:
        names, columns = self.layout.table_names, self.layout.column_names
        old = self._renamed_to(source, "", names)
        if source not in names:
            if recased := find(source, self._gone_tables):
                self._gone_tables.remove(recased)
                names[source], columns[source] = names.pop(recased), columns.pop(recased)
            else:
                names[source] = self._table_names.claim_table(source)
        name, owned = names[source], self._before.owned.tables
        if old and old in names and names[old] in owned and name not in owned:
            self.goal.table_renames[name] = names[old]
            columns[source] = columns[old]
        if name != source:
            self.notes.append(f"the table {source} is named {name} in the target")
        return name

    def _name_columns(self, source: str, table: str, origins: dict[str, Column]) -> dict[str, str]:
        names = self.layout.column_names[source] = dict(self.layout.column_names.get(source, {}))
        was = self.goal.table_renames.get(table, table)
        ours = self._before.owned.tables[was].columns if was in self._before.owned.tables else {}
        present = self._live.tables[was].columns if ours else {}
        traits = self._databases.target
        taken = Namespace(traits, [*traits.system_columns, *present, *names.values()])
        for origin, column in origins.items():
            mark = FIELD * origin.startswith(FIELD)
            alike = (name.removeprefix(FIELD) for name in names if name.startswith(FIELD) == bool(mark))
            old = self._renamed_to(column.name, source + ".", alike)
            old_name = names.get(mark + old) if old else None
            renaming = old_name in ours and names.get(origin) not in ours
            if renaming and old and old_name and mark + old not in origins:
                taken.release(names.pop(mark + old))
            if origin not in names:
                gone = (name for name in names if name not in origins)
                recased = None if mark else find(origin, gone)
                names[origin] = names.pop(recased) if recased else taken.claim(column.name)
            if renaming and old_name:
                self.goal.column_renames.setdefault(table, {})[names[origin]] = old_name
            if names[origin] != column.name:
                self.notes.append(f"{source}.{column.name} is named {names[origin]} in the target")
        return names

    def _renamed_to(self, new: str, prefix: str, known: Iterable[str]) -> str | None:
        """The known name that the sync file's `renames` turns into this one."""
        for old, written in self._sync.renames.items():
            if written.casefold().removeprefix(prefix.casefold()) != new.casefold():
                continue
            if old[: len(prefix)].casefold() == prefix.casefold():
                if found := find(old[len(prefix) :], known := list(known)):
                    self._unused_renames.pop(old, None)
                    return found
                if prefix and find(new, known):  # it was done long ago
                    self._unused_renames.pop(old, None)
        return None

    def _nearest(self, type: ColumnType, traits: Traits) -> ColumnType:
        return nearest(type, self._databases.source.dialect, traits.dialect)


def _table(name: str, columns: list[Column], key: tuple[str, ...], traits: Traits) -> Table:
    if traits.dialect == "mysql":
        columns = _fit_in_mysql(columns, key)
    return Table(name, {column.name: column for column in columns}, key)


def _fit_in_mysql(columns: list[Column], key: tuple[str, ...]) -> list[Column]:
    """Bound the key's columns, and turn the varchars that the row has no room for into text."""
    strings = [c for c in columns if c.name in key and c.type.kind in (*TEXT_KINDS, "binary", "varbinary")]
    share = MYSQL_INDEX_CHARACTERS // max(1, len(strings))
    crowded = sum(c.type.size or share for c in strings) > MYSQL_INDEX_CHARACTERS
    room = MYSQL_ROW_CHARACTERS
    fitted = []
    for column in columns:
        type = column.type
        if column in strings:
            if not type.size or (crowded and type.size > share):
                type = ColumnType("varchar" if type.kind in TEXT_KINDS else "varbinary", share)
        elif type.kind == "varchar":
            type, room = (TEXT, room) if type.size > room else (type, room - type.size)
        fitted.append(structs.replace(column, type=type))
    return fitted
