"""What every kind of database does, and the parts of that which are the same for all of them."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import chain
from typing import Any, ClassVar, NamedTuple, Self

lazy from sqlalchemy import Connection, StaticPool, create_engine

from loadplan_machines.errors import Refusal
from loadplan_server.databases.columns import Batch, Batches, Column, Rows, in_batches

CONNECT_TIMEOUT_S = 30

# Is given the names of a result's columns and its rows. What it leaves unread is passed over.
type Reader = Callable[[list[str], Iterator[Sequence[Any]]], Any]
type Converter = Callable[[Any], Any]

_NAME_PART = re.compile(r'"((?:[^"]|"")+)"(?=\.|$)|([^.]+)')


class DatabaseError(Refusal):
    """The database's own message."""


class Cancelled(DatabaseError):
    def __init__(self) -> None:
        super().__init__("the statement was cancelled")


class RowRejected(DatabaseError):
    """One of the rows being written was refused: the one with this number (from 1), or with this key."""

    def __init__(self, message: str, number: int = 0, key: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.number = number
        self.key = key or {}


class Result(NamedTuple):
    value: Any  # what the reader returned
    changed: int  # how many rows the statement wrote; -1 if it is not that kind of statement


class Database(ABC):
    """One connection. Outside `transaction`, each statement commits by itself.

    It belongs to one thread, but for `cancel`. Every failure is raised as `DatabaseError`.
    """

    dialect: ClassVar[str]  # how `render_sql` writes statements for it
    sqlalchemy_url: ClassVar[str]
    placeholder: ClassVar[str] = "%s"
    # Whether `write` also takes, ahead of any rows, batches that are text in the format of PostgreSQL's COPY.
    takes_text: ClassVar[bool] = False
    max_parameters = 1_000_000
    errors: tuple[type[Exception], ...]

    def __init__(self, connection: Any) -> None:
        self.connection = connection  # the driver's own
        self._cancelled = False
        self._closed = False
        self._cancelling = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._cancelling, suppress(*self.errors):
            self._closed = True
            self.connection.close()

    def cancel(self) -> None:
        """From any thread: end the current statement on the server, and refuse all later ones.

        A request that overtakes its statement is lost, so call this again until the work has ended.
        """
        self._cancelled = True
        with self._cancelling, suppress(*self.errors):
            if not self._closed:
                self._interrupt()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Wraps a use of the driver, to turn its errors into ours."""
        self.check_cancelled()
        failures: tuple[type[Exception], ...] = (*self.errors, OverflowError, UnicodeError)
        try:
            yield
        except failures as error:
            self.check_cancelled()
            raise DatabaseError(self._message(error)) from None

    def check_cancelled(self) -> None:
        if self._cancelled:
            raise Cancelled

    def execute(self, text: str, params: Any = None, reader: Reader | None = None) -> Result:
        """Run a statement to its end. Its rows are held only as far as `reader` holds them."""
        with self.working():
            result = self._execute(text, params, reader or (lambda names, rows: None))
        self.check_cancelled()  # MySQL's SLEEP, for one, takes being killed as success
        return result

    def fetch(self, text: str, params: Any = None) -> list[Sequence[Any]]:
        """All the rows of a small result."""
        rows: list[Sequence[Any]] = self.execute(text, params, lambda names, rows: list(rows)).value
        return rows

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[None]:
        try:
            self._begin(writes)
            yield
            with self.working():
                self._commit()
        except BaseException:
            with self._cancelling, suppress(*self.errors):
                self.connection.rollback()
            raise

    def quote(self, *parts: str) -> str:
        return ".".join('"' + part.replace('"', '""') + '"' for part in parts)

    def name_parts(self, written: str) -> list[str]:
        """The parts of a name such as `sales`, `mart.sales` or `"v1.2".sales`."""
        parts = [bare or quoted.replace('""', '"') for quoted, bare in _NAME_PART.findall(written.strip())]
        if not 1 <= len(parts) <= 2:
            raise DatabaseError(f"'{written}' is not a table's name: write TABLE or SCHEMA.TABLE")
        return parts

    def find_table(self, written: str) -> str | None:
        """The quoted name of a table or view. Letter case is forgiven where that leaves no doubt."""
        parts = self.name_parts(written)
        found = [list(each) for each in self._tables_like(parts)]
        exact = [each for each in found if each[-len(parts) :] == parts]
        if len(found) > 1 and not exact:
            names = " or ".join(".".join(each) for each in found)
            raise DatabaseError(f"'{written}' could be {names}: write it in the same letter case")
        return self.quote(*(exact or found)[0]) if found else None

    def columns(self, table: str) -> list[Column]:
        with self.read(f"select * from {table} where 1 = 0") as rows:
            return rows.columns

    @contextmanager
    def filling(self, written: str, columns: Callable[[], list[Column]]) -> Iterator[str]:
        """A transaction in which the table exists, made with `columns()` if need be. Gives its name."""
        with self.transaction():
            yield self.find_table(written) or self._create_table(written, columns)

    def empty(self, table: str) -> None:
        # Unlike TRUNCATE, this is part of the transaction everywhere, and readers see the old rows meanwhile.
        self.execute(f"delete from {table}")

    def write(self, table: str, names: Sequence[str], batches: Batches, *, native: bool = False) -> int:
        """Add rows by the fastest path, inside a transaction, and count them. `table` is a quoted name.

        `native` says that the rows come from a `read` of this kind of database, and need no converting.
        """
        columns = {column.name: column for column in self.columns(table)}
        converters = [None if native else self._converter(columns[name]) for name in names]
        head = f"insert into {table} ({', '.join(map(self.quote, names))}) values "
        rows_at_once = max(1, self.max_parameters // len(names))
        count = 0
        for batch in batches:
            if any(converters):
                batch = _converted(batch, names, converters, count)
            for start in range(0, len(batch), rows_at_once):
                self._insert_or_blame(head, batch[start : start + rows_at_once], count + start)
            count += len(batch)
        return count

    def sqlalchemy(self) -> Connection:
        """This same connection, for reflection and Alembic. Take it before a transaction; leave it open."""
        engine = create_engine(
            self.sqlalchemy_url,
            creator=lambda: self.connection,
            poolclass=StaticPool,
            isolation_level="AUTOCOMMIT",
            skip_autocommit_rollback=True,
        )
        return engine.connect()

    def on_notice(self, callback: Callable[[str], None]) -> None:  # noqa: B027
        """Pass on what the server says along the way, where it does."""

    def is_same_kind(self, other: Database) -> bool:
        return type(self) is type(other)

    def shares_locks_with(self, other: Database) -> bool:
        """Whether a read of the other would stand in the way of a write to this one."""
        return False

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    def read(self, query: str, params: Any = None, *, native: bool = False) -> AbstractContextManager[Rows]:
        """Stream a query's rows. A value of a type that the databases do not share comes as text.

        `native` says that the rows go to this kind of database, and may come in whatever form suits that.
        """

    @abstractmethod
    def _execute(self, text: str, params: Any, reader: Reader) -> Result: ...

    @abstractmethod
    def _interrupt(self) -> None: ...

    @abstractmethod
    def _tables_like(self, parts: list[str]) -> Iterable[Sequence[str]]:
        """The full names of the tables and views that have this name in some letter case."""

    @abstractmethod
    def _type_of(self, column: Column) -> str: ...

    def _begin(self, writes: bool) -> None:
        self.execute("begin")

    def _commit(self) -> None:
        self.connection.commit()

    def _batches(self, rows: Iterable[Sequence[Any]]) -> Iterator[Batch]:
        with self.working():
            for batch in in_batches(rows):
                self.check_cancelled()
                yield batch
        self.check_cancelled()

    def _message(self, error: Exception) -> str:
        return str(error).strip()

    def _converter(self, column: Column) -> Converter | None:
        """What makes a value, other than None, fit for the column. It may raise ValueError."""
        return None

    def _tidy(self, text: str) -> bool:
        """Run a statement that cleans up, out of reach of `cancel`, and say whether it worked."""
        with self._cancelling, suppress(*self.errors):
            self.connection.cursor().execute(text)
            return True
        return False

    def _create_table(self, written: str, columns: Callable[[], list[Column]], options: str = "") -> str:
        table = self.quote(*self.name_parts(written))
        types = [
            f"{self.quote(each.name)} {self._type_of(each) if each.declared is None else each.declared}"
            for each in columns()
        ]
        self.execute(f"create table {table} ({', '.join(types)}) {options}")
        return table

    def _insert(self, head: str, rows: Batch) -> None:
        if self.placeholder == "%s":
            head = head.replace("%", "%%")
        marks = f"({','.join([self.placeholder] * len(rows[0]))})"
        self.execute(head + ",".join([marks] * len(rows)), tuple(chain.from_iterable(rows)))

    def _insert_or_blame(self, head: str, rows: Batch, before: int) -> None:
        """Insert rows together. If that fails, go over them singly to find the one at fault."""
        self.execute("savepoint loadplan_batch")
        try:
            self._insert(head, rows)
        except DatabaseError as error:
            try:
                self.execute("rollback to savepoint loadplan_batch")
            except DatabaseError:
                raise error from None  # the whole transaction is gone, so nothing more may be written
            for number, row in enumerate(rows, before + 1):
                try:
                    self._insert(head, [row])
                except DatabaseError as rejection:
                    self.check_cancelled()
                    raise RowRejected(str(rejection), number) from None
        self.execute("release savepoint loadplan_batch")


def _converted(
    batch: Batch, names: Sequence[str], converters: Sequence[Converter | None], before: int
) -> Batch:
    by_column: list[Sequence[Any]] = list(zip(*batch, strict=True))
    for index, convert in enumerate(converters):
        if convert:
            done: list[Any] = []
            try:
                for value in by_column[index]:
                    done.append(None if value is None else convert(value))
            except ValueError as error:
                raise RowRejected(f"column '{names[index]}': {error}", before + len(done) + 1) from None
            by_column[index] = done
    return list(zip(*by_column, strict=True))


def read_cursor(cursor: Any, reader: Reader) -> Result:
    """Hand the result of a DB-API cursor to the reader, and pass over what is left of it."""
    if not cursor.description:
        return Result(reader([], iter(())), cursor.rowcount)
    rows = iter(cursor.fetchone, None)
    value = reader([each[0] for each in cursor.description], rows)
    for _ in rows:
        pass
    return Result(value, -1)
