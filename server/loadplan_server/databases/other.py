"""Any other database for which a SQLAlchemy dialect is installed, on the common ground of the DB-API."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import sqlalchemy
from sqlalchemy import types
from sqlalchemy.exc import NoSuchModuleError, SQLAlchemyError

from loadplan_server.databases.columns import Batches, Column, Rows
from loadplan_server.databases.database import Database, DatabaseError, Reader, Result, read_cursor
from loadplan_server.databases.urls import server_url

_MARKERS = {"qmark": "?", "numeric": ":{}", "numeric_dollar": "${}", "named": ":p{}"}
_TYPES: dict[str, types.TypeEngine[Any]] = {
    "boolean": types.Boolean(),
    "smallint": types.SmallInteger(),
    "integer": types.Integer(),
    "bigint": types.BigInteger(),
    "float": types.Double(),
    "binary": types.LargeBinary(),
    "date": types.Date(),
    "timestamp": types.TIMESTAMP(),
    "timestamptz": types.TIMESTAMP(timezone=True),
}
_MAX_PRECISION, _USUAL_SCALE = 38, 18


def open_database(url: str, must_exist: bool) -> Database:
    parsed = server_url(url)
    try:
        return OtherDatabase(sqlalchemy.create_engine(parsed, poolclass=sqlalchemy.NullPool).connect())
    except NoSuchModuleError:
        raise DatabaseError(
            f"'{parsed.drivername}' is not sqlite, postgresql or mysql, nor an installed SQLAlchemy dialect"
        ) from None
    except ImportError as error:
        raise DatabaseError(f"{parsed.drivername} needs the driver {error.name}: install it") from None
    except SQLAlchemyError as error:
        raise DatabaseError(str(getattr(error, "orig", error))) from None


class OtherDatabase(Database):
    dialect = "postgresql"  # the nearest to the standard, and its parameters can be rewritten in any style

    def __init__(self, outer: sqlalchemy.Connection) -> None:
        super().__init__(outer.connection.dbapi_connection)
        self._outer = outer
        self._in_transaction = False
        self._cursor: Any = None
        self.errors = (outer.dialect.loaded_dbapi.Error, SQLAlchemyError)

    def __exit__(self, *_: object) -> None:
        with self._cancelling:
            self._closed = True
            self._outer.close()

    @property
    def in_transaction(self) -> bool:
        return self._in_transaction

    def is_same_kind(self, other: Database) -> bool:
        return False  # its own names for types are not known

    def sqlalchemy(self) -> sqlalchemy.Connection:
        return self._outer

    def quote(self, *parts: str) -> str:
        # This leaves a plain lower-case name bare, so that Oracle and its like fold it as they usually do.
        return ".".join(map(self._outer.dialect.identifier_preparer.quote, parts))

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[None]:
        self._in_transaction = True
        try:
            with super().transaction(writes=writes):
                yield
        finally:
            self._in_transaction = False

    @contextmanager
    def read(self, query: str, params: Any = None, *, native: bool = False) -> Iterator[Rows]:
        with self.working():
            cursor = self._start(query, params)
        with closing(cursor):
            columns = [Column(each[0], "unknown", loose=True) for each in cursor.description or ()]
            yield Rows(columns, self._batches(iter(cursor.fetchone, None)))

    def write(self, table: str, names: Sequence[str], batches: Batches, *, native: bool = False) -> int:
        head = f"insert into {table} ({', '.join(map(self.quote, names))})".replace("%", "%%")
        statement = f"{head} values ({', '.join(['%s'] * len(names))})"
        count = 0
        for batch in batches:
            with self.working(), closing(self._new_cursor()) as cursor:
                cursor.executemany(self._restyled(statement, len(names)), list(map(self._bound, batch)))
            count += len(batch)
        return count

    def _execute(self, text: str, params: Any, reader: Reader) -> Result:
        with closing(self._start(text, params)) as cursor:
            result = read_cursor(cursor, reader)
        if not self._in_transaction:
            self.connection.commit()
        return result

    def _new_cursor(self) -> Any:
        self._cursor = self.connection.cursor()
        return self._cursor

    def _start(self, text: str, params: Any) -> Any:
        cursor = self._new_cursor()
        cursor.execute(*((self._restyled(text, len(params)), self._bound(params)) if params else (text,)))
        return cursor

    def _restyled(self, text: str, count: int) -> str:
        marker = _MARKERS.get(self._outer.dialect.paramstyle)
        return text % tuple(marker.format(number + 1) for number in range(count)) if marker else text

    def _bound(self, values: Sequence[Any]) -> Any:
        if self._outer.dialect.paramstyle == "named":
            return {f"p{number}": value for number, value in enumerate(values, 1)}
        return tuple(values)

    def _begin(self, writes: bool) -> None:
        """A DB-API connection begins by itself."""

    def _interrupt(self) -> None:
        # The DB-API has no word for this. These are those of oracledb, pyodbc and DuckDB.
        for owner, name in (
            (self.connection, "cancel"),
            (self._cursor, "cancel"),
            (self.connection, "interrupt"),
        ):
            if hasattr(owner, name):
                getattr(owner, name)()
                return

    def _tables_like(self, parts: list[str]) -> Iterable[Sequence[str]]:
        *schema, name = parts
        with self.working():
            catalog = sqlalchemy.inspect(self._outer)
            names = catalog.get_table_names(*schema) + catalog.get_view_names(*schema)
        return [[*schema, each] for each in names if each.lower() == name.lower()]

    def _type_of(self, column: Column) -> str:
        chosen = _TYPES.get(column.kind, types.String(column.size) if column.size else types.Text())
        if column.kind == "decimal":
            scale = _USUAL_SCALE if column.scale is None else column.scale
            chosen = types.Numeric(column.size or _MAX_PRECISION, scale)
        return chosen.compile(self._outer.dialect)
