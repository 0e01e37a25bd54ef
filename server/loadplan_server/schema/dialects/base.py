"""Standard SQL and SQLAlchemy's reflection: all that any database gets, and what the tested ones refine."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import registry
from sqlalchemy.exc import NoSuchModuleError

from loadplan_machines.schema.catalog import Catalog, Column, Index, SchemaError, Table
from loadplan_machines.schema.edits import Edit, apply
from loadplan_machines.schema.names import Traits
from loadplan_machines.schema.types import BINARY, TEXT, ColumnType
from loadplan_server.databases import Database
lazy from loadplan_server.schema.dialects.alter import alter

type Statements = list[str]

# In order, as some are subclasses of those after them.
_SIMPLE_TYPES: dict[str, type[sa.types.TypeEngine[Any]]] = {
    "boolean": sa.Boolean,
    "smallint": sa.SmallInteger,
    "bigint": sa.BigInteger,
    "integer": sa.Integer,
    "float": sa.Float,
    "date": sa.Date,
    "time": sa.Time,
    "uuid": sa.Uuid,
    "binary": sa.LargeBinary,
}
_SYNONYMS = {
    "oracle": "select synonym_name, table_name from user_synonyms",
    "mssql": "select name, parsename(base_object_name, 1) from sys.synonyms",
}
_NAME = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|[\w$]+'
_ENDS_WITH_TABLE = re.compile(rf"\bfrom\s+(?:(?:{_NAME})\.)?({_NAME})[\s;]*\Z", re.IGNORECASE)


class Reference(NamedTuple):
    """A foreign key, seen from the table that it points to."""

    child: str  # quoted
    child_columns: Sequence[str]
    columns: Sequence[str]  # empty if it means the primary key


class Dialect:
    spellings: ClassVar[dict[str, str]] = {}
    prelude: ClassVar[Statements] = []  # the session's settings for changing or loading tables
    # Run first in a transaction, to read all tables as of one moment.
    begin_snapshot: ClassVar[Statements] = []
    table_options = ""
    text_type = "VARCHAR(4000)"
    differs_from = "IS DISTINCT FROM"
    trigger_query = ""  # the name and the table of each trigger
    view_query = ""  # the name and the definition of each view

    def __init__(self, name: str) -> None:
        self.name = name
        try:
            # With any other style of parameter, a "%" in a name would be doubled.
            self.sqlalchemy: sa.Dialect = registry.load(name)(paramstyle="named")
        except NoSuchModuleError:
            raise SchemaError(
                "a URL starts with sqlite://, postgresql://, mysql:// or another of SQLAlchemy's"
            ) from None

    @cached_property
    def traits(self) -> Traits:
        return Traits(self.name, self.sqlalchemy.max_identifier_length)

    # Writing SQL

    def quote(self, name: str) -> str:
        return self.sqlalchemy.identifier_preparer.quote_identifier(name)

    def quote_all(self, names: Iterable[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.quote(name) for name in names)

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def exact(self, expression: str, type: ColumnType) -> str:
        """The expression in a form that equals only the very same value, whatever its collation."""
        return expression

    def largest(self, expression: str, type: ColumnType) -> str:
        return f"MAX({expression})"

    def spell(self, type: ColumnType) -> str:
        if type.kind == "native":
            return type.native
        if name := self.spellings.get(type.kind):
            return name + str(type).removeprefix(type.kind)
        generic: sa.types.TypeEngine[Any]
        if type.kind in _SIMPLE_TYPES:
            generic = sa.Double() if type.kind == "float" else _SIMPLE_TYPES[type.kind]()
        elif type.kind == "decimal":
            generic = sa.Numeric(type.size, type.scale) if type.size else sa.Numeric()
        elif type.kind == "timestamp":
            generic = sa.DateTime()
        elif type.kind == "char":
            generic = sa.CHAR(type.size)
        else:
            generic = sa.String(type.size) if type.size else sa.Text()
        return generic.compile(self.sqlalchemy)

    def define(self, column: Column) -> str:
        typed = f"{self.quote(column.name)} {self.spell(column.type)}".rstrip()
        return typed if column.nullable else f"{typed} NOT NULL"

    def create_table(self, table: Table, temporary: bool = False) -> str:
        parts = [*map(self.define, table.columns.values())]
        parts += [f"PRIMARY KEY ({self.quote_all(table.key)})"] * bool(table.key)
        head = f"CREATE {'TEMPORARY ' * temporary}TABLE {self.quote(table.name)}"
        return f"{head} ({', '.join(parts)}){self.table_options}"

    def render(
        self, database: Database, live: Catalog, edits: Sequence[Edit]
    ) -> list[tuple[Statements, Statements]]:
        """Each edit's statements, and those that reverse it."""
        catalog = live.copy()
        rendered = []
        for edit in edits:
            forward = self.statements(database, edit, catalog)
            apply(edit, catalog)
            self.rehearse(forward)
            rendered.append((forward, self.statements(database, edit.inverse(), catalog)))
        return rendered

    def rehearse(self, statements: Statements) -> None:
        """Note statements that will have run before any that are written from now on."""

    def statements(self, database: Database, edit: Edit, catalog: Catalog) -> Statements:
        table, name = self.quote(edit.table), self.quote(edit.name) if edit.name else ""
        synonyms = self.name in _SYNONYMS
        match edit:
            case Edit(kind="keep_table" | "keep_column"):
                return []
            case Edit(kind="create_table", shape=Table() as shape):
                return [self.create_table(shape)]
            case Edit(kind="drop_table"):
                return [f"DROP TABLE {table}"]
            case Edit(kind="create_index", index=Index() as index):
                columns = self.index_columns(catalog.tables[edit.table], index)
                return [
                    f"CREATE {'UNIQUE ' * index.unique}INDEX {self.quote(index.name)} ON {table} ({columns})"
                ]
            case Edit(kind="drop_index", index=Index() as index):
                on_table = f" ON {table}" * (self.name in ("mysql", "mssql"))
                return [f"DROP INDEX {self.quote(index.name)}{on_table}"]
            case Edit(kind="add_key"):
                return [f"ALTER TABLE {table} ADD PRIMARY KEY ({self.quote_all(edit.key)})"]
            case Edit(kind="drop_key"):
                return [f"ALTER TABLE {table} DROP PRIMARY KEY"]
            case Edit(kind="create_alias") if synonyms:
                return [f"CREATE SYNONYM {name} FOR {table}"]
            case Edit(kind="drop_alias"):
                return [f"DROP {'SYNONYM' if synonyms else 'VIEW'} {name}"]
            case Edit(kind="create_alias" | "refresh_alias"):
                replace = "OR REPLACE " * (edit.kind == "refresh_alias")
                return [] if synonyms else [f"CREATE {replace}VIEW {name} AS SELECT * FROM {table}"]
        return alter(self, edit)

    def index_columns(self, table: Table, index: Index) -> str:
        return self.quote_all(index.columns)

    def conversion(self, old: Column, new: Column) -> str | None:
        """The expression that turns a column's values into its new type, where the database wants one."""
        return None

    # Loading

    def clear(self, table: str) -> str:
        return f"DELETE FROM {table}"

    def analyse(self, table: str) -> Statements:
        return []

    def drop_temporary(self, table: str) -> str:
        return f"DROP TABLE IF EXISTS {table}"

    def update(
        self, table: str, other: str, join: str, values: dict[str, str], unless: tuple[str, str]
    ) -> str:
        """Set columns of `table` (as t) from `other` (as n), unless two lists of values are the same."""
        settings = ", ".join(f"{column} = {value}" for column, value in values.items())
        differs = f"({unless[0]}) {self.differs_from} ({unless[1]})"
        return f"UPDATE {table} AS t SET {settings} FROM {other} AS n WHERE {join} AND {differs}"

    # Reading a live database

    def connected(self, database: Database) -> None:
        """Learn what only the server can tell."""

    def lock(self, database: Database, name: str) -> None:
        """Wait until no other session works on this sync, such as that of a task which was killed."""

    def guard(self, database: Database, edits: Iterable[Edit]) -> dict[str, str]:
        """By table, whatever the statements of these edits rely on that a catalog does not hold."""
        return {}

    def table_names(self, database: Database, inspector: sa.Inspector) -> list[str]:
        return inspector.get_table_names()

    def tables(
        self, database: Database, inspector: sa.Inspector, names: list[str], left_out: list[str]
    ) -> Iterator[Table]:
        """The named tables. Indexes that are more than a list of columns are described in `left_out`."""
        spelt = self.reflected_name
        keys = inspector.get_multi_pk_constraint(filter_names=names)
        indexes = inspector.get_multi_indexes(filter_names=names)
        for place, found in inspector.get_multi_columns(filter_names=names).items():
            columns = (Column(spelt(c["name"]), self.portable(c["type"]), c["nullable"]) for c in found)
            plain = {}
            for index in indexes.get(place, ()):
                name, named = (
                    spelt(str(index["name"])),
                    tuple(map(spelt, filter(None, index["column_names"]))),
                )
                options = [
                    key for key, value in index.get("dialect_options", {}).items() if value is not None
                ]
                if len(named) < len(index["column_names"]) or any(map(_is_special, options)):
                    left_out.append(f"the index {name} on {place[1]}")
                else:
                    plain[name] = Index(name, named, bool(index["unique"]))
            key = tuple(map(spelt, keys[place]["constrained_columns"]))
            yield Table(place[1], {column.name: column for column in columns}, key, plain)

    def reflected_name(self, name: str) -> str:
        return name

    def portable(self, type: sa.types.TypeEngine[Any]) -> ColumnType:
        if isinstance(type, sa.DateTime):
            return ColumnType("timestamptz" if type.timezone else "timestamp")
        for kind, generic in _SIMPLE_TYPES.items():
            if isinstance(type, generic):
                return ColumnType(kind)
        if isinstance(type, sa.Numeric):
            return ColumnType("decimal", type.precision or 0, type.scale or 0)
        if isinstance(type, sa.String):
            return (
                ColumnType("char" if isinstance(type, sa.CHAR) else "varchar", type.length)
                if type.length
                else TEXT
            )
        if isinstance(type, sa.BINARY | sa.VARBINARY):
            return ColumnType("varbinary", type.length) if type.length else BINARY
        return ColumnType(
            "native", native="" if isinstance(type, sa.types.NullType) else type.compile(self.sqlalchemy)
        )

    def views(self, database: Database, inspector: sa.Inspector) -> dict[str, str]:
        """The table that each view or synonym shows, if it is no more than that."""
        if self.view_query:
            defined = [(name, text or "") for name, text in database.fetch(self.view_query)]
        else:
            defined = [(name, inspector.get_view_definition(name)) for name in inspector.get_view_names()]
        views = {
            name: unquote(found[1]) if (found := _ENDS_WITH_TABLE.search(text)) else ""
            for name, text in defined
        }
        if self.name in _SYNONYMS:
            spelt: Callable[[str], str] = self.sqlalchemy.normalize_name if self.name == "oracle" else str
            views |= {spelt(name): spelt(table) for name, table in database.fetch(_SYNONYMS[self.name])}
        return views

    def views_of(self, database: Database, table: str) -> set[str]:
        named = re.compile(rf"(?<!\w){re.escape(table)}(?!\w)", re.IGNORECASE)
        defined = database.fetch(self.view_query) if self.view_query else []
        return {name for name, text in defined if named.search(text or "")}

    def constraints(self, database: Database, inspector: sa.Inspector, names: list[str]) -> Iterator[str]:
        """The foreign keys and checks of the named tables, in words."""
        for (_, table), keys in inspector.get_multi_foreign_keys(filter_names=names).items():
            for key in keys:
                yield foreign_key(table, key["constrained_columns"], key["referred_table"])
        try:
            checks = inspector.get_multi_check_constraints(filter_names=names)
        except NotImplementedError:
            return
        for (_, table), found in checks.items():
            yield from (f"the check {check['name']} on {table}" for check in found)

    def references(self, database: Database, inspector: sa.Inspector) -> Iterator[tuple[str, Reference]]:
        """Every foreign key, with the table that it points to."""
        for (_, table), keys in inspector.get_multi_foreign_keys().items():
            for key in keys:
                reference = Reference(self.quote(table), key["constrained_columns"], key["referred_columns"])
                yield key["referred_table"], reference


def _is_special(option: str) -> bool:
    return option.endswith(("_where", "_using", "_prefix"))


def unquote(name: str) -> str:
    return name[1:-1].replace(name[0] * 2, name[0]) if name[0] in "\"`['" else name


def foreign_key(table: str, columns: Collection[str], parent: str) -> str:
    return f"the foreign key from {table} ({', '.join(columns)}) to {parent}"


def grouped_references(rows: Iterable[Sequence[Any]]) -> Iterator[tuple[str, Reference]]:
    """From rows of (parent, quoted child, key's id, child column, parent column), in the columns' order."""
    keys: dict[tuple[Any, ...], list[Sequence[Any]]] = {}
    for row in rows:
        keys.setdefault(tuple(row[:3]), []).append(row[3:])
    for (parent, child, _), pairs in keys.items():
        yield parent, Reference(child, [pair[0] for pair in pairs], [pair[1] for pair in pairs if pair[1]])
