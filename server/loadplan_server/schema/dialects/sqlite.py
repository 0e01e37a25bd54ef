"""SQLite. Its catalog is read through its pragmas, in three queries.

SQLAlchemy's reflection would search all of sqlite_master for each table, pass over indexes on expressions,
and take a declared type that it does not know, such as UUID, for a number.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import groupby
from operator import itemgetter
from typing import ClassVar

import sqlalchemy as sa

from loadplan_machines.schema.catalog import Catalog, Column, Index, Table
from loadplan_machines.schema.edits import Edit
from loadplan_machines.schema.names import Traits
from loadplan_machines.schema.types import TEXT, TEXT_KINDS, ColumnType
from loadplan_server.databases import Database
from loadplan_server.schema.dialects.base import (
    Dialect,
    Reference,
    Statements,
    foreign_key,
    grouped_references,
    unquote,
)
from loadplan_server.schema.dialects.sqlite_rebuild import REBUILT_FOR, Rehearsal

_TABLES = """
    select name, sql from sqlite_master
    where type = 'table' and rootpage and name not like 'sqlite!_%' escape '!'"""
_COLUMNS = f"""
    select t.name, c.name, c.type, c."notnull", c.pk
    from ({_TABLES}) t cross join pragma_table_xinfo(t.name) c"""
_INDEXES = f"""
    select t.name, i.name, i."unique", i.partial, i.origin, c.name
    from ({_TABLES}) t cross join pragma_index_list(t.name) i cross join pragma_index_info(i.name) c
    where i.origin <> 'pk'"""
_REFERENCES = f"""
    select k."table", t.name, k.id, k."from", k."to"
    from ({_TABLES}) t cross join pragma_foreign_key_list(t.name) k"""
_CHECK = re.compile(r"(?:\bconstraint\s+(\S+)\s+)?\bcheck\s*\(", re.IGNORECASE)
_DECLARED = re.compile(r"[\w ]*(?:\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\))?")
# The first pattern that a declared type holds gives its kind.
_KINDS = {
    "BIGINT|INT8|BIG INT": "bigint",
    "SMALLINT|TINYINT|INT2": "smallint",
    r"INT(EGER|\d*)\b(?<!POINT)": "integer",
    "DECIMAL_TEXT": "decimal_text",
    r"^N?CHAR(ACTER)?\s*\(": "char",
    "CHAR": "varchar",
    "CLOB|TEXT": "text",
    "BLOB": "binary",
    "REAL|FLOA|DOUB": "float",
    "BOOL": "boolean",
    "DATETIME|TIMESTAMP": "timestamp",
    "DATE": "date",
    "TIME": "time",
    "DEC|NUM|MONEY": "decimal",
}


class Sqlite(Dialect):
    spellings: ClassVar = {
        "boolean": "BOOLEAN",
        "smallint": "SMALLINT",
        "integer": "INTEGER",
        "bigint": "BIGINT",
        "decimal": "NUMERIC",
        "decimal_text": "DECIMAL_TEXT",
        "float": "REAL",
        "char": "CHAR",
        "varchar": "VARCHAR",
        "text": "TEXT",
        "binary": "BLOB",
        "date": "DATE",
        "time": "TIME",
        "timestamp": "DATETIME",
    }
    # Or dropping a table in order to rebuild it would delete its children's rows.
    prelude: ClassVar = ["PRAGMA foreign_keys = OFF"]
    text_type = "TEXT"
    differs_from = "IS NOT"
    trigger_query = "select name, tbl_name from sqlite_master where type = 'trigger'"
    view_query = (
        "select name, sql from sqlite_master where type = 'view' or (type = 'table' and not rootpage)"
    )

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._rehearsal = Rehearsal(self)

    @cached_property
    def traits(self) -> Traits:
        return Traits(self.name, 1024, 2000, transactional_ddl=True)

    def exact(self, expression: str, type: ColumnType) -> str:
        return f"{expression} COLLATE BINARY" if type.kind in TEXT_KINDS else expression

    def statements(self, database: Database, edit: Edit, catalog: Catalog) -> Statements:
        if edit.kind in REBUILT_FOR:
            return self._rehearsal.rebuild(database, edit)
        return super().statements(database, edit, catalog)

    def rehearse(self, statements: Statements) -> None:
        self._rehearsal.add(statements)

    def guard(self, database: Database, edits: Iterable[Edit]) -> dict[str, str]:
        attached = "select sql from sqlite_master where tbl_name = ? collate nocase order by name"
        return {
            table: hashlib.sha256(repr(database.fetch(attached, [table])).encode()).hexdigest()
            for table in {
                edit.table for edit in edits if edit.kind in (*REBUILT_FOR, "drop_table", "rename_table")
            }
        }

    def drop_temporary(self, table: str) -> str:
        return f"DROP TABLE IF EXISTS temp.{table}"

    def table_names(self, database: Database, inspector: sa.Inspector) -> list[str]:
        return [name for name, _ in database.fetch(_TABLES)]

    def tables(
        self, database: Database, inspector: sa.Inspector, names: list[str], left_out: list[str]
    ) -> Iterator[Table]:
        indexes: dict[str, dict[str, Index]] = {name: {} for name in names}
        for (table, name, unique, partial, origin), rows in groupby(
            database.fetch(_INDEXES), itemgetter(0, 1, 2, 3, 4)
        ):
            named = tuple(row[5] for row in rows)
            if table in indexes and (partial or None in named):
                left_out.append(f"the index {name} on {table}")
            elif table in indexes:
                name = name if origin == "c" else f"{table}_{'_'.join(named)}_key"  # for a UNIQUE constraint
                indexes[table][name] = Index(name, named, bool(unique))
        for table, group in groupby(database.fetch(_COLUMNS), itemgetter(0)):
            if table in indexes:
                found = list(group)
                columns = {
                    name: Column(name, _portable(type), not (required or in_key))
                    for _, name, type, required, in_key in found
                }
                key = tuple(row[1] for row in sorted(found, key=itemgetter(4)) if row[4])
                yield Table(table, columns, key, dict(sorted(indexes[table].items())))

    def constraints(self, database: Database, inspector: sa.Inspector, names: list[str]) -> Iterator[str]:
        wanted = set(names)
        for parent, reference in self.references(database, inspector):
            if unquote(reference.child) in wanted:
                yield foreign_key(unquote(reference.child), reference.child_columns, parent)
        for table, sql in database.fetch(_TABLES):
            for name in _CHECK.findall(sql) if table in wanted and "check" in sql.lower() else ():
                yield f"the check {unquote(name)} on {table}" if name else f"a check on {table}"

    def references(self, database: Database, inspector: sa.Inspector) -> Iterator[tuple[str, Reference]]:
        rows = database.fetch(_REFERENCES)
        return grouped_references((parent, self.quote(child), *rest) for parent, child, *rest in rows)


@cache
def _portable(declared: str) -> ColumnType:
    kind = next((kind for words, kind in _KINDS.items() if re.search(words, declared.upper())), "native")
    simple = _DECLARED.fullmatch(declared)
    size, scale = (int(simple[1] or 0), int(simple[2] or 0)) if simple else (0, 0)
    if kind == "native":
        # ANY keeps what it is given only in a STRICT table; elsewhere, no type at all does that.
        return ColumnType(kind, native=declared.upper() if simple and declared.upper() != "ANY" else "")
    if kind in ("char", "varchar"):
        return ColumnType(kind, size) if size else TEXT
    return ColumnType(kind, size, scale) if "decimal" in kind else ColumnType(kind)


DIALECT = Sqlite
