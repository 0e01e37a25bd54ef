"""Making one target table hold what staging holds, in one transaction.

A table that is the sync's alone is emptied and filled. One that holds more (a column that has left the
source, a user's column or trigger, rows that other tables refer to) is merged by its key, so that this stays.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

from loadplan_machines.schema.catalog import Column, SchemaError, Table
from loadplan_machines.schema.layout import Layout
from loadplan_machines.schema.names import Namespace
from loadplan_server.databases.columns import Batch
from loadplan_server.schema.audit import audit_pivot
from loadplan_server.schema.cells import checked
from loadplan_server.schema.live import Live
from loadplan_server.schema.sites import Sites

_INCOMING = "loadplan_incoming"


def transfer(
    source: Live,
    relation: str,
    columns: Sequence[Column],
    target: Live,
    table: Table,
    watch: Callable[[Iterable[Batch]], Iterable[Batch]] = iter,
) -> None:
    """Stream columns of a table or view into the columns of a table in another database, in order."""
    alike = source.database.is_same_kind(target.database)
    untyped = source.dialect.name == "sqlite"  # any column may hold any value
    pairs = list(zip(columns, table.columns.values(), strict=True))
    doubtful = {
        position: Column(old.name, new.type)
        for position, (old, new) in enumerate(pairs)
        if (not alike if untyped else old.type != new.type)
    }
    native = alike and not doubtful
    # A char's padding is no part of its value, but would be in a column of any other type.
    selected = (
        f"CAST({source.quote(old.name)} AS {source.dialect.text_type})"
        if old.type.kind == "char" != new.type.kind
        else source.quote(old.name)
        for old, new in pairs
    )
    query = f"SELECT {', '.join(selected)} FROM {source.quote(relation)}"
    with source.database.read(query, native=native) as rows:
        batches = checked(watch(rows.batches), relation, doubtful)
        target.database.write(target.quote(table.name), list(table.columns), batches, native=native)


class Refresh:
    def __init__(self, sites: Sites, layout: Layout, name: str, notice: Callable[[str], None]) -> None:
        self._target, self._staging, self._layout, self._notice = sites.target, sites.staging, layout, notice
        self._name, self._feed, self._live = name, layout.feeds[name], sites.target.catalog.tables[name]
        self._table = self._target.quote(name)
        self._columns = {column: self._live.columns[column] for column in self._feed.columns}

    def run(self) -> None:
        target, name = self._target, self._name
        extra = [column for column in self._live.columns if column not in self._columns]
        shared = (extra or target.has_dependents(name)) and target.has_rows(name)
        keyed = self._live.key and set(self._live.key) <= self._columns.keys()
        if shared and not keyed:
            self._check_children("1 = 1")
            self._keep_copy([column for column in extra if target.has_values(name, column)])
        with target.database.transaction():
            if shared and keyed:
                self._merge()
            else:
                target.database.empty(self._table)
                self._fill(Table(name, self._columns))
            for pivot in self._feed.pivots:
                audit_pivot(self._staging, target, self._layout, name, pivot, self._notice)

    def _fill(self, table: Table) -> None:
        target, feed, stages = self._target, self._feed, self._layout.stages
        relation = feed.view or stages[feed.source].table.name
        staged = list(stages[feed.source].table.columns.values())
        for pivot in feed.pivots:
            holders = stages[pivot.source].table.columns
            staged += [Column(field.column, holders[field.value].type) for field in pivot.fields]
        if self._staging is not target:
            transfer(self._staging, relation, staged, target, table)
            return
        into, selected = (
            target.dialect.quote_all(table.columns),
            target.dialect.quote_all(feed.columns.values()),
        )
        query = f"SELECT {selected} FROM {target.quote(relation)}"
        target.run([f"INSERT INTO {target.quote(table.name)} ({into}) {query}"])

    def _merge(self) -> None:
        target, dialect, key = self._target, self._target.dialect, self._live.key
        table, incoming = self._table, target.quote(_INCOMING)
        shape = Table(_INCOMING, self._columns, key)
        target.run([dialect.drop_temporary(incoming), dialect.create_table(shape, temporary=True)])
        self._fill(shape)
        target.run(dialect.analyse(incoming))

        def join(alias: str) -> str:
            return " AND ".join(f"{alias}.{column} = n.{column}" for column in map(target.quote, key))

        def exactly(alias: str, columns: Iterable[str]) -> str:
            return ", ".join(
                dialect.exact(f"{alias}.{target.quote(c)}", self._columns[c].type) for c in columns
            )

        def update(columns: list[str], value: str) -> list[str]:
            values = {column: value.format(column) for column in map(target.quote, columns)}
            unless = (exactly("t", columns), exactly("n", columns))
            return [dialect.update(table, incoming, join("t"), values, unless)] if columns else []

        self._check_children(f"NOT EXISTS (SELECT 1 FROM {incoming} n WHERE {join('t')})")
        others = [column for column in self._columns if column not in key]
        unique = {column for index in self._live.indexes.values() if index.unique for column in index.columns}
        # Uniqueness is checked row by row, so values that pass from one row to another are cleared first.
        passing = [column for column in others if column in unique and self._columns[column].nullable]
        columns = dialect.quote_all(self._columns)
        target.run(
            [
                f"DELETE FROM {table} WHERE NOT EXISTS (SELECT 1 FROM {incoming} n WHERE {join(table)})",
                *(update(passing, "NULL") if not target.has_dependents(self._name) else []),
                *update(others, "n.{}"),
                f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {incoming} n"
                f" WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {join('t')})",
                dialect.drop_temporary(incoming),
            ]
        )

    def _check_children(self, leaving: str) -> None:
        """Refuse to delete a row that another table refers to: a cascade would delete there too."""
        target = self._target
        for child, child_columns, columns in target.references.get(self._name, ()):
            pairs = zip(
                map(target.quote, child_columns), map(target.quote, columns or self._live.key), strict=False
            )
            join = " AND ".join(f"c.{theirs} = t.{ours}" for theirs, ours in pairs)
            if join and child != self._table:
                found = target.first(
                    f"SELECT 1 FROM {child} c JOIN {self._table} t ON {join} WHERE {leaving}"
                )
                if found:
                    raise SchemaError(
                        f"rows of {child} refer to rows that the load would delete: remove those first"
                    )

    def _keep_copy(self, filled: list[str]) -> None:
        """With no key to match rows by, values that the source lacks outlast the load only in a copy."""
        if filled:
            target = self._target
            names = Namespace(target.dialect.traits, target.names())
            copy = names.claim_table(f"{self._name}_aside_{datetime.now(UTC):%Y%m%d}")
            with target.database.transaction():
                target.run([f"CREATE TABLE {target.quote(copy)} AS SELECT * FROM {self._table}"])
            self._notice(
                f"{self._name} has no primary key, so its values of {', '.join(filled)} are kept in {copy}"
            )
