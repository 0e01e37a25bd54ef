"""Changing a column's type, its nullability or a primary key in SQLite, which means making the table again.

Alembic's rebuild loses triggers. This one edits the table's own CREATE statement, so that whatever its users
have added stays as they wrote it, and then makes its indexes and triggers again from their own text. Earlier
changes in the same log rewrite those texts, so they are first rehearsed on an empty copy of the schema.
"""

import sqlite3
from contextlib import suppress

from loadplan_machines.language.sql_scanner import split
from loadplan_machines.schema.catalog import SchemaError
from loadplan_machines.schema.edits import Edit
from loadplan_server.databases import Database
from loadplan_server.schema.dialects.base import Dialect, Statements, unquote

REBUILT_FOR = ("alter_column", "add_key", "drop_key")
_NEW_TABLE = '"loadplan_rebuilt"'


class Rehearsal:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._copy: sqlite3.Connection | None = None
        self._pending: Statements = []

    def add(self, statements: Statements) -> None:
        self._pending += statements

    def rebuild(self, database: Database, edit: Edit) -> Statements:
        copy, dialect = self._caught_up(database), self._dialect
        objects = "select type, sql from sqlite_master where tbl_name = ? collate nocase and sql is not null"
        found = copy.execute(objects, [edit.table]).fetchall()
        parts, options = _definitions(next(sql for type, sql in found if type == "table"))
        if edit.column:
            position = next(i for i, (first, _) in enumerate(parts) if unquote(first) == edit.column.name)
            parts[position] = ("", dialect.define(edit.column))
        elif edit.kind == "add_key":
            parts.append(("", f"PRIMARY KEY ({dialect.quote_all(edit.key)})"))
        else:
            parts = [part for part in parts if part[0].lower() != "primary"]
        stored = copy.execute("select name from pragma_table_xinfo(?) where not hidden", [edit.table])
        table, columns = dialect.quote(edit.table), dialect.quote_all(name for (name,) in stored)
        return [
            f"CREATE TABLE {_NEW_TABLE} ({', '.join(text for _, text in parts)}){options}",
            f"INSERT INTO {_NEW_TABLE} ({columns}) SELECT {columns} FROM {table}",
            f"DROP TABLE {table}",
            # Or the rename would fail on the views and triggers that name the missing table.
            "PRAGMA legacy_alter_table = ON",
            f"ALTER TABLE {_NEW_TABLE} RENAME TO {table}",
            "PRAGMA legacy_alter_table = OFF",
            *(sql for type, sql in found if type != "table"),
        ]

    def _caught_up(self, database: Database) -> sqlite3.Connection:
        if self._copy is None:
            self._copy = sqlite3.connect(":memory:", isolation_level=None)
            for (sql,) in database.fetch(
                "select sql from sqlite_master where sql is not null order by rowid"
            ):
                with suppress(sqlite3.OperationalError):  # SQLite's own tables, and those of virtual tables
                    self._copy.execute(sql)
        for sql in self._pending:
            try:
                self._copy.execute(sql)
            except sqlite3.Error as error:
                raise SchemaError(f"SQLite would refuse {sql}: {error}") from None
        self._pending.clear()
        return self._copy


def _definitions(create: str) -> tuple[list[tuple[str, str]], str]:
    """A CREATE TABLE's columns and constraints, each as its first word and its text; and what follows."""
    tokens = next(split(create, "sqlite"))
    parts: list[tuple[str, str]] = []
    depth = first = 0
    for index, token in enumerate(tokens):
        depth += (token.word == "(") - (token.word == ")")
        if (depth, token.word) in ((1, ","), (0, ")")):
            start = tokens[first]
            parts.append((create[start.start : start.end], create[start.start : tokens[index - 1].end]))
            if depth == 0:
                return parts, create[token.end :]
        if depth == 1 and token.word in ("(", ","):
            first = index + 1
    raise SchemaError(f"cannot read the definition {create}")
