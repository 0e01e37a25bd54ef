"""MySQL and MariaDB, through PyMySQL."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import pymysql
from pymysql.constants import FIELD_TYPE, FLAG, SERVER_STATUS
from pymysql.converters import conversions, escape_datetime
from pymysql.cursors import SSCursor
from sqlalchemy.dialects.mysql.pymysql import MySQLDialect_pymysql

from loadplan_server.databases.columns import DOUBLE_DIGITS, Batches, Column, Kind, Rows
from loadplan_server.databases.database import (
    CONNECT_TIMEOUT_S,
    Converter,
    Database,
    DatabaseError,
    Reader,
    Result,
    read_cursor,
)
from loadplan_server.databases.urls import server_url

_YEAR_S = 31_536_000  # the longest wait that the server's settings take
_BINARY_CHARSET = 63
_BYTES_PER_CHARACTER = 4  # of utf8mb4, in which the server states the lengths of a result's columns
_MAX_VARCHAR = 1024  # all the VARCHARs of a row share 65,535 bytes
_MAX_PRECISION, _MAX_SCALE = 65, 30
# For each type of integer: its kind when signed, and when unsigned.
_INTEGERS: dict[int, tuple[Kind, Kind]] = {
    FIELD_TYPE.TINY: ("smallint", "smallint"),
    FIELD_TYPE.YEAR: ("smallint", "smallint"),
    FIELD_TYPE.SHORT: ("smallint", "integer"),
    FIELD_TYPE.INT24: ("integer", "integer"),
    FIELD_TYPE.LONG: ("integer", "bigint"),
    FIELD_TYPE.LONGLONG: ("bigint", "decimal"),
    FIELD_TYPE.BIT: ("bigint", "bigint"),
}
_KINDS: dict[int, Kind] = {
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "float",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.DATETIME: "timestamp",
    FIELD_TYPE.TIMESTAMP: "timestamp",
    FIELD_TYPE.TIME: "time",
    FIELD_TYPE.JSON: "json",
    FIELD_TYPE.NULL: "text",
}
_TYPES = {
    "float": "double",
    "binary": "longblob",
    "time": "time(6)",
    "timestamp": "datetime(6)",
    "timestamptz": "datetime(6)",
    "uuid": "char(36)",
    "unknown": "longtext",
}
# A TIME stays text: as a timedelta, -00:30:00 would be written "-1 day, 23:30:00".
_CONVERSIONS = {key: value for key, value in conversions.items() if key != FIELD_TYPE.TIME}
# The driver would drop a time zone, and keep the time on the clock.
_CONVERSIONS[datetime] = lambda value, _: escape_datetime(value.astimezone(UTC) if value.tzinfo else value)


def open_database(url: str, must_exist: bool) -> Database:
    _, options = MySQLDialect_pymysql().create_connect_args(server_url(url))
    options = {"connect_timeout": CONNECT_TIMEOUT_S, **options, "autocommit": True, "conv": _CONVERSIONS}
    options["password"] = options.get("password", "").encode()  # PyMySQL would take it for Latin-1
    try:
        return Mysql(options)
    except (pymysql.Error, TypeError, OSError) as error:  # an unknown option; a missing certificate
        raise DatabaseError(_message(error)) from None


class Mysql(Database):
    dialect = "mysql"
    sqlalchemy_url = "mysql+pymysql://"
    errors = (pymysql.Error,)

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(pymysql.connect(**options))
        self._options = options
        self._thread_id = self.connection.thread_id()

    @property
    def in_transaction(self) -> bool:
        self.execute("do 0")  # the driver notes the server's status only from a reply without rows
        return bool(self.connection.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS)

    def quote(self, *parts: str) -> str:
        return ".".join("`" + part.replace("`", "``") + "`" for part in parts)

    @contextmanager
    def filling(self, written: str, columns: Callable[[], list[Column]]) -> Iterator[str]:
        # CREATE commits, so a new table is dropped if its load fails. Until then a lock keeps others out.
        lock = hashlib.sha256(f"{self.connection.db} {written.lower()}".encode()).hexdigest()
        self.execute("select get_lock(%s, %s)", (lock, _YEAR_S))
        found = self.find_table(written)
        if found:
            self.execute("select release_lock(%s)", (lock,))
        table = found or self._create_table(written, columns, "character set utf8mb4")
        try:
            with self.transaction():
                yield table
        except BaseException:
            if not found:
                self._tidy(f"drop table {table}")
            raise
        finally:
            self._tidy(f"do release_lock('{lock}')")

    @contextmanager
    def read(self, query: str, params: Any = None, *, native: bool = False) -> Iterator[Rows]:
        # The server hangs up on a reader that pauses for a minute, say to wait for a lock elsewhere.
        self.execute(f"set net_write_timeout = {_YEAR_S}")
        with self._streaming() as cursor:
            with self.working():
                cursor.execute(query, params)
            if not cursor.description:
                raise DatabaseError("the statement gives no rows")
            fields = cursor._result.fields  # `description` lacks the flags and the character sets
            bits = [index for index, field in enumerate(fields) if field.type_code == FIELD_TYPE.BIT]
            rows = cursor.fetchall_unbuffered()
            if bits:
                rows = (_with_numbers(row, bits) for row in rows)
            yield Rows([_column(field) for field in fields], self._batches(rows))

    def write(self, table: str, names: Sequence[str], batches: Batches, *, native: bool = False) -> int:
        # Refuse what does not fit instead of cutting it, and keep a key of 0 instead of numbering it anew.
        self.execute("set sql_mode = concat(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')")
        return super().write(table, names, batches, native=native)

    @contextmanager
    def _streaming(self) -> Iterator[Any]:
        cursor = self.connection.cursor(SSCursor)
        try:
            yield cursor
        finally:
            # Closing reads all that the server has yet to send.
            if cursor._result is not None and cursor._result.unbuffered_active:
                with suppress(pymysql.Error):
                    self._interrupt()
            with suppress(pymysql.Error, AttributeError):  # the latter once the connection is lost
                cursor.close()
            cursor.connection = None

    def _execute(self, text: str, params: Any, reader: Reader) -> Result:
        with self._streaming() as cursor:
            cursor.execute(text, params)
            result = read_cursor(cursor, reader)
            while cursor.nextset():  # a procedure may fail after it has sent rows
                if cursor.description:
                    result = read_cursor(cursor, reader)
            return result

    def _begin(self, writes: bool) -> None:
        # Unlike BEGIN, this also covers what follows a statement that commits by itself, such as CREATE.
        self.execute("set autocommit = 0")

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[None]:
        try:
            with super().transaction(writes=writes):
                yield
        finally:
            if self._tidy("rollback"):  # turning autocommit on would commit anything still open
                self._tidy("set autocommit = 1")

    def _interrupt(self) -> None:
        with closing(pymysql.connect(**self._options)) as other:
            other.cursor().execute(f"kill query {self._thread_id}")

    def _message(self, error: Exception) -> str:
        return _message(error)

    def _tables_like(self, parts: list[str]) -> Iterable[Sequence[str]]:
        schema = "lower(table_schema) = lower(%s)" if len(parts) == 2 else "table_schema = database()"
        tables = f"select table_schema, table_name from information_schema.tables where {schema}"
        # The catalog's collation would forgive accents too.
        found = self.fetch(f"{tables} and lower(table_name) = lower(%s)", parts)
        return [each for each in found if each[1].lower() == parts[-1].lower()]

    def _type_of(self, column: Column) -> str:
        if column.kind == "decimal":
            scale = _MAX_SCALE if column.scale is None else column.scale
            size = min(column.size or _MAX_PRECISION, _MAX_PRECISION)
            return f"decimal({max(size, scale)},{scale})" if scale <= _MAX_SCALE else "longtext"
        if column.kind == "text":
            return f"varchar({column.size})" if column.size and column.size <= _MAX_VARCHAR else "longtext"
        return _TYPES.get(column.kind, column.kind)

    def _converter(self, column: Column) -> Converter | None:
        if column.kind == "text":  # the driver would drop a time zone
            return lambda value: value.isoformat(" ") if isinstance(value, datetime) else value
        if column.kind != "timestamp":
            return None
        # A TIMESTAMP reads what it is given in the session's zone. A DATETIME has no zone, and gets UTC.
        follows_session = (column.declared or "").startswith("timestamp")

        def without_zone(value: Any) -> Any:
            nonlocal follows_session
            moment = datetime.fromisoformat(value) if isinstance(value, str) else value
            if not isinstance(moment, datetime) or moment.tzinfo is None:
                return value
            if follows_session:
                self.execute("set time_zone = '+00:00'")
                follows_session = False
            return moment.astimezone(UTC).replace(tzinfo=None)

        return without_zone


def _message(error: Exception) -> str:
    match error.args:
        case (int(code), str(text)) if text:
            return f"{text} (error {code})"
    return str(error)


def _with_numbers(row: Sequence[Any], bits: list[int]) -> list[Any]:
    return [int.from_bytes(each) if each and index in bits else each for index, each in enumerate(row)]


def _column(field: Any) -> Column:
    name, code, unsigned = field.name, field.type_code, bool(field.flags & FLAG.UNSIGNED)
    if code in _INTEGERS:
        if code in (FIELD_TYPE.TINY, FIELD_TYPE.BIT) and field.length == 1:
            # BOOLEAN is another name for TINYINT(1), which can hold more than 0 and 1.
            return Column(name, "boolean", loose=True)
        kind = _INTEGERS[code][unsigned]
        if kind == "decimal":
            return Column(name, kind, 20, 0, declared="bigint unsigned", loose=True)
        return Column(name, kind)
    if code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        size = field.length - bool(field.scale) - (not unsigned)  # less the point and the sign
        return Column(name, "decimal", size, field.scale, loose=size > DOUBLE_DIGITS)
    if code in _KINDS:
        declared = "timestamp(6) null" if code == FIELD_TYPE.TIMESTAMP else None
        return Column(name, _KINDS[code], declared=declared, loose=code == FIELD_TYPE.TIME)
    if field.charsetnr == _BINARY_CHARSET:
        return Column(name, "binary")
    if code in (FIELD_TYPE.VARCHAR, FIELD_TYPE.VAR_STRING, FIELD_TYPE.STRING):
        return Column(name, "text", field.length // _BYTES_PER_CHARACTER or None)
    return Column(name, "text")
