"""Reading the source: its catalog, the fields of its pivots, and the types that only values tell."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from loadplan_machines.schema.catalog import Catalog, Column, SchemaError, Table
from loadplan_machines.schema.layout import Layout
from loadplan_machines.schema.pivots import resolve
from loadplan_machines.schema.sync import Pivot, Sync
from loadplan_machines.schema.types import BIGINT, INTEGER_BITS, ColumnType
from loadplan_server.databases.columns import DOUBLE_DIGITS
from loadplan_server.schema.live import Live, decoded

# Enough pairs of a name and a type code to be past any database's limit of columns.
_MAX_FIELD_PAIRS = 20_000


class Response(NamedTuple):
    catalog: Catalog
    fields: list[list[tuple[str, str | None]]]  # for each pivot
    notes: list[str]


@contextmanager
def snapshot(live: Live) -> Iterator[None]:
    """Inside, every table is read as of one moment."""
    with live.database.transaction(writes=False):
        live.run(live.dialect.begin_snapshot)
        yield


def read_source(source: Live, sync: Sync, before: Layout, destinations: set[str]) -> Response:
    """`destinations` are the dialects of the target and of staging."""
    with snapshot(source):
        catalog = source.reflect(sync.covers)
        left_out = [*source.not_carried(), *(f"the view {name}" for name in sorted(catalog.aliases))]
        tables = {
            name: _with_room(source, table, before, destinations) for name, table in catalog.tables.items()
        }
        fields = [_fields(source, pivot) for pivot in sync.pivots]
    return Response(Catalog(tables), fields, [f"not carried over: {each}" for each in left_out])


def _fields(source: Live, pivot: Pivot) -> list[tuple[str, str | None]]:
    with suppress(SchemaError):  # the transformation reports a name that the source lacks
        pivot = resolve(pivot, source.catalog)
        if not pivot.fields:
            columns = source.catalog.tables[pivot.table].columns
            pair = ", ".join(source.as_text(columns[name]) for name in (pivot.name, pivot.type))
            query = (
                f"SELECT DISTINCT {pair}"
                f" FROM {source.quote(pivot.table)} WHERE {source.quote(pivot.name)} IS NOT NULL"
            )
            with source.database.read(query) as rows:
                pairs = islice((row for batch in rows.batches for row in batch), _MAX_FIELD_PAIRS)
                return [(decoded(name) or "", decoded(code)) for name, code in pairs]
    return []


def _with_room(source: Live, table: Table, before: Layout, destinations: set[str]) -> Table:
    """The table with a roomier type for each column whose values need one, or ever did."""
    doubts = {
        column.name: doubt
        for column in table.columns.values()
        if (doubt := _doubt(source, column, destinations))
    }
    if not doubts:
        return table
    tests = ", ".join(f"MAX(CASE WHEN {test} THEN 1 END)" for _, test in doubts.values())
    [found] = source.database.fetch(f"SELECT {tests} FROM {source.quote(table.name)}")
    earlier = (
        {c.name: c.type for c in before.stages[table.name].columns} if table.name in before.stages else {}
    )
    roomier = {
        name: structs.replace(table.columns[name], type=type)
        for (name, (type, _)), needed in zip(doubts.items(), found, strict=True)
        if needed or earlier.get(name) == type
    }
    return structs.replace(table, columns=table.columns | roomier)


def _doubt(source: Live, column: Column, destinations: set[str]) -> tuple[ColumnType, str] | None:
    """The type that a column may need, and the test for a value that needs it.

    SQLite lets any integer column hold 64 bits and any decimal column any scale, but keeps only 15 digits.
    """
    type = column.type
    if source.dialect.name == "sqlite" and destinations != {"sqlite"}:
        if type.kind in ("smallint", "integer"):
            name, limit = source.quote(column.name), 2 ** (INTEGER_BITS[type.kind] - 1)
            return BIGINT, f"typeof({name}) = 'integer' AND {name} NOT BETWEEN -{limit} AND {limit - 1}"
        if type.kind == "decimal" and type.size:
            name = source.quote(column.name)
            finer = f"abs({name} - round({name}, {type.scale})) > abs({name}) * 1e-14"
            return ColumnType("decimal"), f"{finer} OR abs({name}) >= 1e{type.size - type.scale}"
    wide = type.kind == "decimal" and not 0 < type.size <= DOUBLE_DIGITS
    if wide and source.dialect.name in ("postgresql", "mysql") and "sqlite" in destinations:
        text = f"CAST(ABS({source.quote(column.name)}) AS {source.dialect.text_type})"
        digits = f"LENGTH(TRIM(BOTH '0' FROM REPLACE({text}, '.', '')))"
        return structs.replace(type, kind="decimal_text"), f"{digits} > {DOUBLE_DIGITS}"
    return None
