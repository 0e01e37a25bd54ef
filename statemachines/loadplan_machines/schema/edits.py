"""The entries of a change log: what each does to a catalog, what reverses it, and how far a log has got."""

from collections.abc import Collection, Sequence

from msgspec import Struct, structs

from loadplan_machines.schema.catalog import Catalog, Column, Index, Table


class Edit(Struct, frozen=True, omit_defaults=True):
    """One change. Its kind says which of the other fields it has.

    create_table, drop_table                 shape
    rename_table, set_aside_table            name (the new one)
    add_column, drop_column                  column
    alter_column                             old, column
    rename_column, set_aside_column          old, column (the same but for its name)
    add_key, drop_key                        key
    create_index, drop_index                 index
    create_alias, drop_alias, refresh_alias  name
    keep_table, keep_column                  name (a column's); these have no SQL
    """

    kind: str
    table: str
    group: int = 0  # edits of one group are one transaction, where DDL is transactional
    shape: Table | None = None
    old: Column | None = None
    column: Column | None = None
    key: tuple[str, ...] = ()
    index: Index | None = None
    name: str = ""

    @property
    def touches(self) -> tuple[str, ...]:
        """The tables and aliases whose definitions it changes."""
        if self.kind.endswith("_alias"):
            return (self.name,)
        return (self.table, self.name) if self.kind in _TABLE_RENAMES else (self.table,)

    def inverse(self) -> Edit:
        if self.kind in _TABLE_RENAMES:
            return Edit("rename_table", self.name, name=self.table)
        if self.old:
            kind = "alter_column" if self.kind == "alter_column" else "rename_column"
            return Edit(kind, self.table, old=self.column, column=self.old)
        return structs.replace(self, kind=_OPPOSITES.get(self.kind, self.kind))

    def __str__(self) -> str:
        verb, _, noun = self.kind.rpartition("_")
        verb = verb.replace("_", " ")
        if self.old and self.column:
            if verb == "alter":
                return f"alter column {self.table}.{self.old.name} from {self.old} to {self.column}"
            return f"{verb} column {self.table}.{self.old.name} as {self.column.name}"
        if self.column:
            return f"{verb} column {self.table}.{self.column.name} {self.column}"
        if self.index:
            unique = "unique " if self.index.unique else ""
            return f"{verb} {unique}index {self.index.name} on {self.table} ({', '.join(self.index.columns)})"
        if noun == "key":
            return f"{verb} primary key of {self.table} ({', '.join(self.key)})"
        if noun == "alias":
            return f"{verb} alias {self.name} for {self.table}"
        if verb == "keep":
            return f"keep {noun} {self.table}{'.' * bool(self.name)}{self.name}, which has left the source"
        return f"{verb} table {self.table}" + (f" as {self.name}" if self.name else "")


_TABLE_RENAMES = ("rename_table", "set_aside_table")
_PAIRS = {
    "create_table": "drop_table",
    "add_column": "drop_column",
    "add_key": "drop_key",
    "create_index": "drop_index",
    "create_alias": "drop_alias",
}
_OPPOSITES = _PAIRS | {second: first for first, second in _PAIRS.items()}


def apply(edit: Edit, catalog: Catalog, *, owned: bool = False) -> None:
    """Change the catalog as the database will. A catalog of `owned` objects forgets what is set aside."""
    forget = owned and edit.kind.startswith("set_aside")
    if edit.kind == "drop_alias":
        catalog.aliases.pop(edit.name, None)
    elif edit.kind.endswith("_alias"):
        catalog.aliases[edit.name] = edit.table
    elif edit.kind == "drop_table" or (forget and not edit.column):
        del catalog.tables[edit.table]
    elif edit.shape:
        catalog.tables[edit.table] = edit.shape
    elif edit.kind in _TABLE_RENAMES:
        catalog.tables[edit.name] = structs.replace(catalog.tables.pop(edit.table), name=edit.name)
    elif not edit.kind.startswith("keep"):
        catalog.tables[edit.table] = _edited(catalog.tables[edit.table], edit, forget)


def _edited(table: Table, edit: Edit, forget: bool) -> Table:
    if edit.index:
        indexes = {name: index for name, index in table.indexes.items() if name != edit.index.name}
        if edit.kind == "create_index":
            indexes[edit.index.name] = edit.index
        return structs.replace(table, indexes=indexes)
    if not edit.column:
        return structs.replace(table, key=edit.key if edit.kind == "add_key" else ())
    if edit.old:
        table = table.with_column_renamed(edit.old.name, edit.column.name)
    columns = table.columns | {edit.column.name: edit.column}
    if forget or edit.kind == "drop_column":
        del columns[edit.column.name]
    return structs.replace(table, columns=columns)


def after(edits: Sequence[Edit], catalog: Catalog, *, owned: bool = False) -> Catalog:
    result = catalog.copy()
    for edit in edits:
        apply(edit, result, owned=owned)
    return result


def batches(edits: Sequence[Edit], start: int, transactional: bool) -> list[range]:
    """The positions of the edits from `start` on, in the units that commit together."""
    ends = [
        end
        for end in range(start + 1, len(edits) + 1)
        if end == len(edits) or not transactional or edits[end].group != edits[end - 1].group
    ]
    return [range(first, end) for first, end in zip([start, *ends], ends, strict=False)]


def count_applied(
    edits: Sequence[Edit],
    known: int,
    snapshot: Catalog,
    live: Catalog,
    stale: Collection[str],
    transactional: bool,
) -> int:
    """How many of the edits the live catalog shows, given that `known` were seen to commit.

    Edits apply in order, so this is the longest run of them that leaves all that they touch as it now is.
    """
    expected = after(edits[:known], snapshot)
    count = known
    differing: set[str] = set()
    for batch in batches(edits, known, transactional):
        for edit in edits[batch.start : batch.stop]:
            apply(edit, expected)
            for name in edit.touches:
                if name in stale or expected.state(name) != live.state(name):
                    differing.add(name)
                else:
                    differing.discard(name)
        if not differing:
            count = batch.stop
    return count


def drift(expected: Catalog, live: Catalog, names: Collection[str]) -> list[str]:
    """In words, how the named tables and aliases differ from what was expected."""
    found = []
    for name in sorted(names):
        was, now = expected.state(name), live.state(name)
        if was == now:
            continue
        if isinstance(was, Table) and isinstance(now, Table):
            parts = [
                f"column {n}" for n in was.columns | now.columns if was.columns.get(n) != now.columns.get(n)
            ]
            parts += [
                f"index {n}" for n in was.indexes | now.indexes if was.indexes.get(n) != now.indexes.get(n)
            ]
            found.append(f"{name} has changed ({', '.join(parts) or 'primary key'})")
        else:
            found.append(f"{name} {'is new' if was is None else 'is gone' if now is None else 'has changed'}")
    return found
