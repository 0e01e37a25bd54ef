"""SQLite, through the standard library alone."""

import math
import os
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import date
from decimal import ROUND_HALF_UP, Context, Decimal, InvalidOperation
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

from loadplan_machines.language.values import to_text
from loadplan_server.databases.columns import (
    DOUBLE_DIGITS,
    Column,
    Kind,
    Rows,
    as_double_or_integer,
    decimals_of,
)
from loadplan_server.databases.database import Converter, Database, DatabaseError, Reader, Result, read_cursor

# SQLite's own wait for a lock cannot be interrupted, so it is kept short, and repeated as long as it takes.
LOCK_WAIT_S = 0.02
_URI_OPTIONS = ("mode", "immutable", "cache", "nolock", "vfs")
# A type with TEXT in its name keeps what it is given, where DECIMAL would turn it into a double.
_EXACT_DECIMAL = "DECIMAL_TEXT"
# The first pattern that a declared type holds gives its kind. Where these and SQLite's rules of affinity
# both apply, they agree.
_KINDS: list[tuple[str, Kind]] = [
    ("INT", "bigint"),
    (_EXACT_DECIMAL, "decimal"),
    ("CHAR|CLOB|TEXT", "text"),
    ("BLOB", "binary"),
    ("REAL|FLOA|DOUB", "float"),
    ("BOOL", "boolean"),
    ("TIMESTAMPTZ|WITH TIME ZONE", "timestamptz"),
    ("DATETIME|TIMESTAMP", "timestamp"),
    ("DATE", "date"),
    ("TIME", "time"),
    ("DEC|NUM|MONEY", "decimal"),
]
_TYPES = {"bigint": "INTEGER", "float": "REAL", "binary": "BLOB", "timestamp": "DATETIME", "unknown": ""}
_SIMPLE_TYPE = re.compile(r"[\w ]*(?:\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\))?")
_ROUNDING = Context(prec=1000, rounding=ROUND_HALF_UP)


def open_database(url: str, must_exist: bool) -> Database:
    location, _, query = url.partition("://")[2].partition("?")
    if location and not location.startswith("/"):
        raise DatabaseError("a SQLite URL is sqlite:///relative/path.db or sqlite:////absolute/path.db")
    name = unquote(location[1:]).removeprefix("file:")
    if name in ("", ":memory:"):
        return Sqlite(sqlite3.connect(":memory:", isolation_level=None), None)
    path = Path(name).absolute()
    if must_exist and not path.exists():
        raise DatabaseError(f"there is no SQLite database {path}")
    if not path.parent.is_dir():
        raise DatabaseError(f"cannot make the SQLite database {path}: there is no such folder")
    options = urlencode([(key, value) for key, value in parse_qsl(query) if key in _URI_OPTIONS])
    try:
        uri = f"{path.as_uri()}?{options}"
        return Sqlite(sqlite3.connect(uri, uri=True, isolation_level=None, timeout=LOCK_WAIT_S), path)
    except sqlite3.Error as error:
        raise DatabaseError(f"{path}: {error}") from None


class Sqlite(Database):
    dialect = "sqlite"
    sqlalchemy_url = "sqlite://"
    placeholder = "?"
    errors = (sqlite3.Error,)

    def __init__(self, connection: sqlite3.Connection, path: Path | None) -> None:
        super().__init__(connection)
        self.path = path
        self.max_parameters = connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)

    @property
    def in_transaction(self) -> bool:
        return bool(self.connection.in_transaction)

    def shares_locks_with(self, other: Database) -> bool:
        if not isinstance(other, Sqlite) or not (self.path and other.path):
            return False
        return os.path.samefile(self.path, other.path)

    def name_parts(self, written: str) -> list[str]:
        # There are no schemas, so a dot is part of the name.
        return [".".join(super().name_parts(written)).removeprefix("main.")]

    def columns(self, table: str) -> list[Column]:
        return [_column(row[1], row[2]) for row in self.fetch(f"pragma table_xinfo({table})") if row[6] != 1]

    @contextmanager
    def read(self, query: str, params: Any = None, *, native: bool = False) -> Iterator[Rows]:
        # Python does not pass on a result's declared types. A view has them, but takes no parameters, so it
        # is made of the statement as SQLite reports it, with the values written out.
        self.execute(f"explain {query}", params)  # so that a mistake is reported in the user's own terms
        traced: list[str] = []
        self.connection.set_trace_callback(traced.append)
        try:
            self.execute(f"select * from (\n{query}\n) limit 0", params)
        finally:
            self.connection.set_trace_callback(None)
        self.execute(f"create temp view loadplan_query as {traced[0]}")
        described = self.columns("loadplan_query")
        self.execute("drop view temp.loadplan_query")
        with self.working():
            cursor = self._patiently(partial(self.connection.execute, query, params or ()))
        with closing(cursor):
            names = [each[0] for each in cursor.description]
            columns = [column._replace(name=name) for column, name in zip(described, names, strict=True)]
            yield Rows(columns, self._batches(cursor))

    def _execute(self, text: str, params: Any, reader: Reader) -> Result:
        def attempt() -> Result:
            with closing(self.connection.execute(text, params or ())) as cursor:
                return read_cursor(cursor, reader)

        result: Result = self._patiently(attempt)
        return result

    def _patiently(self, attempt: Any) -> Any:
        while True:
            began = time.monotonic()
            try:
                return attempt()
            except sqlite3.OperationalError as error:
                # SQLite gives up without waiting where waiting would deadlock.
                hopeless = self.in_transaction and time.monotonic() - began < LOCK_WAIT_S / 2
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY or hopeless:
                    raise
            time.sleep(LOCK_WAIT_S)
            self.check_cancelled()

    def _begin(self, writes: bool) -> None:
        # Two transactions that read and only then asked to write could never both go on.
        self.execute("begin immediate" if writes else "begin")

    def _commit(self) -> None:
        self._patiently(self.connection.commit)

    def _interrupt(self) -> None:
        self.connection.interrupt()

    def _message(self, error: Exception) -> str:
        # A program may have many files open, and these messages name none.
        about_file = ("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_READONLY", "SQLITE_FULL", "SQLITE_CANTOPEN")
        return (
            f"{error} ({self.path})" if getattr(error, "sqlite_errorname", "") in about_file else str(error)
        )

    def _tables_like(self, parts: list[str]) -> Iterable[Sequence[str]]:
        tables = "select name from sqlite_master where type in ('table', 'view') and name = ? collate nocase"
        return self.fetch(tables, parts)

    def _type_of(self, column: Column) -> str:
        if column.kind == "decimal":
            name = _EXACT_DECIMAL if column.beyond_double else "DECIMAL"
            return f"{name}({column.size},{column.scale or 0})" if column.size else name
        if column.kind in ("text", "json", "uuid"):
            return f"VARCHAR({column.size})" if column.size else "TEXT"
        return _TYPES.get(column.kind, column.kind.upper())

    def _converter(self, column: Column) -> Converter | None:
        if column.kind == "text" or column.beyond_double:
            return _as_text
        if column.kind in ("decimal", "bigint"):
            return partial(_as_number, column.scale)
        return _as_spelt if column.kind == "unknown" and column.declared else _as_stored


def _column(name: str, declared: str) -> Column:
    kind: Kind = next((kind for words, kind in _KINDS if re.search(words, declared.upper())), "unknown")
    simple = _SIMPLE_TYPE.fullmatch(declared)
    size = int(simple[1]) if simple and simple[1] and kind in ("text", "decimal") else None
    scale = int(simple[2] or 0) if simple and size and kind == "decimal" else None
    if declared.upper() == "ANY":  # outside a STRICT table this would turn '007' into 7
        declared = ""
    is_exact = _EXACT_DECIMAL in declared.upper()
    return Column(name, kind, size, scale, declared if simple else None, loose=True, beyond_double=is_exact)


def _as_stored(value: Any) -> Any:
    if isinstance(value, (str, int, bytes)):
        return value
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else value  # SQLite would store NULL
    if isinstance(value, Decimal):
        number = as_double_or_integer(value)
        return to_text(value) if number is None else number
    return str(value) if isinstance(value, date) else to_text(value)  # with a space, as SQLite writes it


def _as_spelt(value: Any) -> Any:
    """A value for a column whose type SQLite does not know, such as STRING, and so takes for a number."""
    if isinstance(value, str) and re.fullmatch(r"0[0-9]+|[0-9]{19,}", value):
        raise ValueError(f"SQLite would turn '{value}' into another number; declare the column TEXT")
    return _as_stored(value)


def _as_text(value: Any) -> Any:
    if isinstance(value, str):
        return value
    # SQLite itself would write a double with 15 digits only.
    return to_text(value) if isinstance(value, Decimal | float) else _as_stored(value)


def _as_number(scale: int | None, value: Any) -> Any:
    """A value for a column that turns whatever looks like a number into a 64-bit one."""
    if isinstance(value, int):
        return value
    if isinstance(value, str):
        if len(value) <= DOUBLE_DIGITS:
            return value
        try:
            value = Decimal(value)
        except InvalidOperation:
            return value
    if not isinstance(value, Decimal) or not value.is_finite():
        return _as_stored(value)
    if scale is not None and decimals_of(value) > scale:  # as the other databases do
        value = _ROUNDING.quantize(value, Decimal(1).scaleb(-scale))
    number = as_double_or_integer(value)
    if number is None:
        raise ValueError(
            f"SQLite would lose digits of {to_text(value)}; round it, or declare the column {_EXACT_DECIMAL}"
        )
    return number
