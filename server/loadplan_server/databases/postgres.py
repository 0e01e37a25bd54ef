"""PostgreSQL, through psycopg."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader

from loadplan_server.databases.columns import (
    BATCH_ROWS,
    DOUBLE_DIGITS,
    Batch,
    Batches,
    Column,
    Kind,
    Rows,
)
from loadplan_server.databases.database import (
    CONNECT_TIMEOUT_S,
    Database,
    DatabaseError,
    Reader,
    Result,
    RowRejected,
    read_cursor,
)
from loadplan_server.databases.urls import server_url

CANCEL_TIMEOUT_S = 3
_KINDS: dict[str, Kind] = {
    "bool": "boolean",
    "int2": "smallint",
    "int4": "integer",
    "int8": "bigint",
    "float4": "float",
    "float8": "float",
    "numeric": "decimal",
    "bytea": "binary",
    "date": "date",
    "time": "time",
    "timestamp": "timestamp",
    "timestamptz": "timestamptz",
    "json": "json",
    "jsonb": "json",
    "uuid": "uuid",
}
_READ_AS_TEXT = ("text", "json", "uuid", "time")
_TYPES = {"float": "double precision", "binary": "bytea", "json": "jsonb", "unknown": "text"}
_MAX_VARCHAR, _MAX_PRECISION = 10_485_760, 1000
_MAY_GIVE_MANY_ROWS = re.compile(r"\A[\s(]*(select|with|values|table|fetch)\b|\breturning\b", re.IGNORECASE)
# The words of these two follow the server's language; their shapes do not.
_COPY_LINE = re.compile(r"^COPY .*?, \w+ (\d+)(?:[,:]|$)", re.MULTILINE)
_MISSING_KEY = re.compile(r"\((.+?)\)=\((.*)\)")


def open_database(url: str, must_exist: bool) -> Database:
    parsed = server_url(url)
    options: dict[str, Any] = {
        "connect_timeout": CONNECT_TIMEOUT_S,
        "fallback_application_name": "loadplan",
        "client_encoding": "utf8",
        **parsed.translate_connect_args(username="user", database="dbname"),
        **{key: ",".join(values) for key, values in parsed.normalized_query.items()},
    }
    try:
        # Prepared statements would only get in the way of a pooler.
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    except psycopg.Error as error:
        raise DatabaseError(str(error).strip()) from None
    return Postgres(connection)


class Postgres(Database):
    dialect = "postgresql"
    sqlalchemy_url = "postgresql+psycopg://"
    takes_text = True
    errors = (psycopg.Error,)
    connection: psycopg.Connection[Any]

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        super().__init__(connection)
        set_json_loads(partial(json.loads, parse_float=Decimal), connection)
        connection.adapters.register_loader("interval", TextLoader)  # a timedelta has no months
        # So that a statement ends even if this process is killed. Servers before 14, or on Windows, refuse.
        self._tidy("set client_connection_check_interval = '500ms'")

    @property
    def in_transaction(self) -> bool:
        return self.connection.info.transaction_status != TransactionStatus.IDLE

    def on_notice(self, callback: Callable[[str], None]) -> None:
        self.connection.add_notice_handler(lambda each: callback(f"{each.severity}: {each.message_primary}"))

    def empty(self, table: str) -> None:
        # Readers go on. A second writer waits, or two loads that both replace would both keep their rows.
        self.execute(f"lock table {table} in share row exclusive mode")
        super().empty(table)

    @contextmanager
    def read(self, query: str, params: Any = None, *, native: bool = False) -> Iterator[Rows]:
        own_transaction = not self.in_transaction
        if own_transaction:
            # Plan for reading every row, and write values in the forms that any server reads back exactly.
            settings = ("cursor_tuple_fraction = 1", "datestyle = iso", "extra_float_digits = 3")
            self.execute("begin; " + "; ".join(f"set local {each}" for each in settings))
        cursor = self.connection.cursor("loadplan_rows")
        try:
            with self.working():
                for info in psycopg.postgres.types:
                    cursor.adapters.register_loader(info.array_oid, TextLoader)
                    if native or _KINDS.get(info.name, "text") in _READ_AS_TEXT:
                        cursor.adapters.register_loader(info.oid, TextLoader)
                cursor.execute(query, params)
                columns = [_column(each) for each in cursor.description or ()]
            yield Rows(columns, self._fetched(cursor))
        finally:
            with self._cancelling:
                try:
                    cursor.close()
                except psycopg.Error:
                    self.connection.close()
            if own_transaction:
                self._tidy("rollback")

    def _fetched(self, cursor: psycopg.ServerCursor[Any]) -> Iterator[Batch]:
        def rows() -> Iterator[Sequence[Any]]:
            while fetched := cursor.fetchmany(cursor.itersize):
                yield from fetched

        cursor.itersize = 16
        for batch in self._batches(rows()):
            cursor.itersize = len(batch)  # which follows the size of the rows
            yield batch

    def write(self, table: str, names: Sequence[str], batches: Batches, *, native: bool = False) -> int:
        statement = f"copy {table} ({', '.join(map(self.quote, names))}) from stdin"
        count = 0
        with self.working():
            try:
                with self.connection.cursor().copy(statement.encode()) as copy:
                    for batch in batches:
                        self.check_cancelled()
                        if isinstance(batch, str):
                            copy.write(batch)
                            count += batch.count("\n")
                            continue
                        for row in batch:
                            try:
                                copy.write_row(row)
                            except psycopg.DataError as error:  # a NUL, which never reaches the server
                                raise RowRejected(str(error), count + batch.index(row) + 1) from None
                        count += len(batch)
            except psycopg.Error as error:
                self.check_cancelled()
                raise self._rejection(error) from None
        return count

    def _rejection(self, error: psycopg.Error) -> DatabaseError:
        facts = error.diag
        if line := _COPY_LINE.search(facts.context or ""):
            column = re.search(r", \w+ (.+?): ", (facts.context or "")[line.end() - 1 :])
            return RowRejected(
                (f"column '{column[1]}': " if column else "") + self._message(error), int(line[1])
            )
        # Foreign keys are checked after the last row, when the server no longer knows the line.
        if key := _MISSING_KEY.search(facts.message_detail or ""):
            pairs = zip(key[1].split(", "), key[2].split(", ", key[1].count(", ")), strict=False)
            return RowRejected(self._message(error), key={name.strip('"'): value for name, value in pairs})
        return DatabaseError(self._message(error))

    def _execute(self, text: str, params: Any, reader: Reader) -> Result:
        cursor = self.connection.cursor()
        if not _MAY_GIVE_MANY_ROWS.search(text):
            return read_cursor(cursor.execute(text.encode(), params), reader)
        # `execute` would hold the whole result in memory.
        size = BATCH_ROWS if psycopg.capabilities.has_stream_chunked() else 1
        rows: Any = cursor.stream(text.encode(), params, size=size)
        with closing(rows):
            try:
                first = [next(rows)]
            except StopIteration:
                first = []
            except psycopg.ProgrammingError as error:
                # This is how psycopg says that the statement succeeded, and was no query after all.
                if error.sqlstate or "didn't produce a result" not in str(error):
                    raise
                first = []
            names = [each.name for each in cursor.description or ()] if first else []
            value = reader(names, chain(first, rows))
            for _ in rows:
                pass
        return Result(value, -1)

    def _interrupt(self) -> None:
        self.connection.cancel_safe(timeout=CANCEL_TIMEOUT_S)

    def _message(self, error: Exception) -> str:
        if not isinstance(error, psycopg.Error) or not error.diag.message_primary:
            return super()._message(error)
        facts = error.diag
        # A function's place helps; that of COPY is told as the row.
        context = "\n".join(
            each for each in (facts.context or "").splitlines() if not each.startswith("COPY ")
        )
        return "\n".join(
            filter(None, (facts.message_primary, facts.message_detail, facts.message_hint, context))
        )

    def _tables_like(self, parts: list[str]) -> Iterable[Sequence[str]]:
        place = "lower(nspname) = lower(%s)" if len(parts) == 2 else "pg_table_is_visible(pg_class.oid)"
        return self.fetch(
            "select nspname, relname from pg_class join pg_namespace on pg_namespace.oid = relnamespace"
            f" where relkind in ('r', 'p', 'v', 'm', 'f') and {place} and lower(relname) = lower(%s::name)",
            parts,
        )

    def _create_table(self, written: str, columns: Callable[[], list[Column]], options: str = "") -> str:
        # Of the loads that find one table missing, one makes it and the others wait.
        self.execute("select pg_advisory_xact_lock(hashtext(%s))", [f"loadplan {written.lower()}"])
        return self.find_table(written) or super()._create_table(written, columns)

    def _type_of(self, column: Column) -> str:
        if column.kind == "decimal":
            bounded = column.size and (column.scale or 0) <= column.size <= _MAX_PRECISION
            return f"numeric({column.size},{column.scale or 0})" if bounded else "numeric"
        if column.kind == "text":
            return f"varchar({column.size})" if column.size and column.size <= _MAX_VARCHAR else "text"
        return _TYPES.get(column.kind, column.kind)


def _column(described: psycopg.Column) -> Column:
    info = psycopg.postgres.types.get(described.type_code)
    if info is None:  # an enum, say, which the other database may not have
        return Column(described.name, "text")
    column = Column(described.name, "text", declared=described.type_display)
    if described.type_code == info.array_oid:
        return column
    if info.name == "numeric":
        size, scale = described.precision, described.scale
        if size is None or scale is None or not 0 <= scale <= size:
            return column._replace(kind="decimal", loose=True)
        return column._replace(kind="decimal", size=size, scale=scale, loose=size > DOUBLE_DIGITS)
    if info.name in ("varchar", "bpchar"):
        return column._replace(size=described.display_size)
    return column._replace(kind=_KINDS.get(info.name, "text"))
