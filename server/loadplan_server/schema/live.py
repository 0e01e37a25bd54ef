"""One open database: its catalog, and questions about the values in it."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, SAWarning

from loadplan_machines.language.dialects import DIALECTS
from loadplan_machines.schema.catalog import Catalog, Column
from loadplan_machines.schema.types import TEXT, ColumnType
from loadplan_server.databases import Database, DatabaseError
from loadplan_server.schema import cells
from loadplan_server.schema.dialects.base import Dialect, Reference


class Live:
    def __init__(self, database: Database, dialect: Dialect) -> None:
        self.database, self.dialect, self.quote = database, dialect, dialect.quote
        self.catalog = Catalog()  # as `reflect` last found it
        self.left_out: list[str] = []  # in words, the indexes that the catalog cannot express
        dialect.connected(database)
        with self._errors():
            self._connection = database.sqlalchemy()
        self._inspector = sa.inspect(self._connection)

    def close(self) -> None:
        """Left to the collector, SQLAlchemy would reset a closed connection, and log its failure."""
        self._connection.invalidate()
        self._connection.close()

    def run(self, statements: Iterable[str]) -> None:
        for statement in statements:
            self.database.execute(statement)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        with self.database.working(), warnings.catch_warnings():
            warnings.simplefilter("ignore", SAWarning)  # about types that it does not know, which are listed
            try:
                yield
            except DBAPIError as error:
                raise (error.orig or error) from None

    def names(self) -> dict[str, str]:
        """Whether each name is a "table" or a "view"."""
        with self._errors():
            self._inspector.clear_cache()
            views = self.dialect.views(self.database, self._inspector)
            tables = self.dialect.table_names(self.database, self._inspector)
        return dict.fromkeys(views, "view") | dict.fromkeys(tables, "table")

    def reflect(self, wanted: Callable[[str], bool]) -> Catalog:
        self.left_out = []
        with self._errors():
            self._inspector.clear_cache()
            names = [*filter(wanted, self.dialect.table_names(self.database, self._inspector))]
            tables = (
                self.dialect.tables(self.database, self._inspector, names, self.left_out) if names else ()
            )
            self.catalog = Catalog(
                {table.name: table for table in tables},
                {
                    n: table
                    for n, table in self.dialect.views(self.database, self._inspector).items()
                    if wanted(n)
                },
            )
        return self.catalog

    def not_carried(self) -> list[str]:
        """In words, what the reflected tables have that a catalog leaves out."""
        names = list(self.catalog.tables)
        with self._errors():
            constraints = (
                list(self.dialect.constraints(self.database, self._inspector, names)) if names else []
            )
        triggers = [
            f"the trigger {name} on {table}" for name, table in self._triggers if table in self.catalog.tables
        ]
        return [*constraints, *self.left_out, *triggers]

    @cached_property
    def _triggers(self) -> list[tuple[str, str]]:
        rows = self.database.fetch(self.dialect.trigger_query) if self.dialect.trigger_query else []
        return [(name, self._spelt(table)) for name, table in rows]

    @cached_property
    def references(self) -> dict[str, list[Reference]]:
        """The foreign keys that point to each table."""
        found: dict[str, list[Reference]] = {}
        with self._errors():
            for parent, reference in self.dialect.references(self.database, self._inspector):
                found.setdefault(self._spelt(parent), []).append(reference)
        return found

    def _spelt(self, table: str) -> str:
        """SQLite reports a table in the letter case in which a trigger or a foreign key names it."""
        if table in self.catalog.tables or self.dialect.traits.tells_case:
            return table
        return next((name for name in self.catalog.tables if name.lower() == table.lower()), table)

    def first(self, query: str) -> Sequence[object] | None:
        # The other databases each have a way of their own to say this.
        limited = f"{query} LIMIT 1" if self.dialect.name in DIALECTS else query
        row: Sequence[object] | None = self.database.execute(
            limited, None, lambda _, rows: next(rows, None)
        ).value
        return row

    def has_rows(self, table: str, condition: str = "1 = 1") -> bool:
        return self.first(f"SELECT 1 FROM {self.quote(table)} WHERE {condition}") is not None

    def has_values(self, table: str, column: str) -> bool:
        return self.has_rows(table, f"{self.quote(column)} IS NOT NULL")

    def has_nulls(self, table: str, column: str) -> bool:
        return self.has_rows(table, f"{self.quote(column)} IS NULL")

    def has_duplicates(self, table: str, columns: Collection[str]) -> bool:
        known = " AND ".join(f"{self.quote(column)} IS NOT NULL" for column in columns)
        return self.has_rows(table, f"{known} GROUP BY {self.dialect.quote_all(columns)} HAVING COUNT(*) > 1")

    def has_dependents(self, table: str) -> bool:
        return table in self.references or any(on == table for _, on in self._triggers)

    def views_of(self, table: str) -> set[str]:
        """The views that may read a table."""
        return self.dialect.views_of(self.database, table) & self.catalog.aliases.keys()

    def is_stale(self, alias: str) -> bool:
        """Whether a view shows other columns than its table has."""
        table = self.catalog.tables.get(self.catalog.aliases.get(alias, ""))
        try:
            shown = [column.name for column in self.database.columns(self.quote(alias))]
        except DatabaseError:
            self.database.check_cancelled()
            return alias in self.catalog.aliases  # MySQL lets a view outlive its columns
        return table is not None and shown != list(table.columns)

    def misfit(self, table: str, column: str, type: ColumnType) -> str:
        """In words, the first stored value that the type cannot hold. Empty if there is none."""
        name = self.quote(column)
        with self.database.read(f"SELECT {name} FROM {self.quote(table)} WHERE {name} IS NOT NULL") as rows:
            values = (value for batch in rows.batches for (value,) in batch)
            return next(
                (cells.misfit(value, type) for value in values if cells.fitted(value, type) is None), ""
            )

    def as_text(self, column: Column) -> str:
        """A column as text that is compared letter for letter."""
        return self.dialect.exact(f"CAST({self.quote(column.name)} AS {self.dialect.text_type})", TEXT)


def decoded(value: object) -> str | None:
    """What `Live.as_text` selected."""
    return value.decode() if isinstance(value, bytes) else None if value is None else str(value)
