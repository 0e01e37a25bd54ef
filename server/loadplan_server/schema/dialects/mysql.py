"""MySQL and MariaDB, where each DDL statement commits by itself."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from loadplan_machines.schema.catalog import Index, Table
from loadplan_machines.schema.names import Traits
from loadplan_machines.schema.types import BINARY, MYSQL_INDEX_CHARACTERS, TEXT, TEXT_KINDS, ColumnType
from loadplan_server.databases import Database
from loadplan_server.schema.dialects.base import Dialect, Reference, grouped_references

_YEAR_S = 31_536_000
# For each type of integer: what holds it when it is signed, and when it is not.
_INTEGERS = {
    mysql.TINYINT: (ColumnType("smallint"), ColumnType("smallint")),
    mysql.YEAR: (ColumnType("smallint"), ColumnType("smallint")),
    mysql.SMALLINT: (ColumnType("smallint"), ColumnType("integer")),
    mysql.MEDIUMINT: (ColumnType("integer"), ColumnType("integer")),
    mysql.INTEGER: (ColumnType("integer"), ColumnType("bigint")),
    mysql.BIGINT: (ColumnType("bigint"), ColumnType("decimal", 20)),
    mysql.BIT: (ColumnType("decimal", 20), ColumnType("decimal", 20)),
}
_REFERENCES = """
    select referenced_table_name, table_schema, table_name, constraint_name,
        column_name, referenced_column_name
    from information_schema.key_column_usage where referenced_table_schema = database()
    order by ordinal_position"""


class Mysql(Dialect):
    spellings: ClassVar = {
        "boolean": "BOOLEAN",
        "smallint": "SMALLINT",
        "integer": "INTEGER",
        "bigint": "BIGINT",
        "decimal": "DECIMAL",
        "float": "DOUBLE",
        "char": "CHAR",
        "varchar": "VARCHAR",
        "text": "LONGTEXT",
        "varbinary": "VARBINARY",
        "binary": "LONGBLOB",
        "date": "DATE",
        "time": "TIME(6)",
        "timestamp": "DATETIME(6)",
    }
    # Without this, a value that does not fit is cut and not refused.
    prelude: ClassVar = ["SET NAMES utf8mb4", "SET sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')"]
    begin_snapshot: ClassVar = [
        "set transaction isolation level repeatable read",
        "start transaction with consistent snapshot, read only",
    ]
    # The usual collations would take the keys 'a', 'A' and 'á' for one.
    table_options = " CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
    text_type = "CHAR"
    trigger_query = """
        select trigger_name, event_object_table from information_schema.triggers
        where trigger_schema = database()"""
    view_query = (
        "select table_name, view_definition from information_schema.views where table_schema = database()"
    )

    @cached_property
    def traits(self) -> Traits:
        system = ("DB_ROW_ID", "DB_TRX_ID", "DB_ROLL_PTR")
        return Traits(self.name, 64, 1017, counts_bytes=False, system_columns=system)

    def connected(self, database: Database) -> None:
        [(mode,)] = database.fetch("select @@lower_case_table_names")
        self.traits = self.traits._replace(lowers_tables=mode == 1)

    def literal(self, text: str) -> str:
        # What a backslash means depends on the server's mode.
        return f"_utf8mb4 X'{text.encode().hex()}'" if "\\" in text or "\0" in text else super().literal(text)

    def exact(self, expression: str, type: ColumnType) -> str:
        textual = type.kind in TEXT_KINDS
        return f"CAST(CONVERT({expression} USING utf8mb4) AS BINARY)" if textual else expression

    def index_columns(self, table: Table, index: Index) -> str:
        types = {name: table.columns[name].type for name in index.columns}
        strings = {
            name: type.size
            for name, type in types.items()
            if type.kind in (*TEXT_KINDS, "binary", "varbinary")
        }
        if all(strings.values()) and sum(strings.values()) <= MYSQL_INDEX_CHARACTERS:
            return self.quote_all(index.columns)
        share = MYSQL_INDEX_CHARACTERS // len(strings)
        long = {name for name, size in strings.items() if not 0 < size <= share}
        return ", ".join(self.quote(name) + f"({share})" * (name in long) for name in index.columns)

    def clear(self, table: str) -> str:
        return f"TRUNCATE {table}"

    def drop_temporary(self, table: str) -> str:
        return f"DROP TEMPORARY TABLE IF EXISTS {table}"

    def update(
        self, table: str, other: str, join: str, values: dict[str, str], unless: tuple[str, str]
    ) -> str:
        settings = ", ".join(f"t.{column} = {value}" for column, value in values.items())
        same = f"({unless[0]}) <=> ({unless[1]})"
        return f"UPDATE {table} t JOIN {other} n ON {join} SET {settings} WHERE NOT ({same})"

    def lock(self, database: Database, name: str) -> None:
        [(place,)] = database.fetch("select database()")  # a lock's name holds for the whole server
        database.execute(
            "select get_lock(%s, %s)", (hashlib.sha256(f"{place} sync {name}".encode()).hexdigest(), _YEAR_S)
        )

    def reflected_name(self, name: str) -> str:
        return name.replace("``", "`")  # SQLAlchemy leaves a name as SHOW CREATE TABLE escapes it

    def portable(self, type: sa.types.TypeEngine[Any]) -> ColumnType:
        if isinstance(type, mysql.TINYINT) and type.display_width == 1:
            return ColumnType("boolean")
        if isinstance(type, mysql.BIT) and (type.length or 1) == 1:
            return ColumnType("boolean")
        if type.__class__ in _INTEGERS:
            return _INTEGERS[type.__class__][bool(getattr(type, "unsigned", False))]
        if isinstance(type, mysql.TINYBLOB | mysql.MEDIUMBLOB | mysql.LONGBLOB):
            return BINARY
        return TEXT if isinstance(type, mysql.SET) else super().portable(type)

    def references(self, database: Database, inspector: sa.Inspector) -> Iterator[tuple[str, Reference]]:
        return grouped_references(
            (parent, f"{self.quote(schema)}.{self.quote(child)}", *rest)
            for parent, schema, child, *rest in database.fetch(_REFERENCES)
        )


DIALECT = Mysql
