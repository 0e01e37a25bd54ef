"""Accounting for every value of a name/value table after it has been pivoted.

A pivot takes one value for each key and known field, and says nothing of the rest. Two counts show whether
there is a rest; only then do the slower queries look for its cause.
"""

from collections.abc import Callable

from loadplan_machines.schema.catalog import SchemaError, Table
from loadplan_machines.schema.layout import Layout, StagedPivot
from loadplan_machines.schema.pivots import known_code
from loadplan_server.schema.live import Live, decoded

_NAMED_AT_MOST = 10


def audit_pivot(
    staging: Live, target: Live, layout: Layout, name: str, pivot: StagedPivot, notice: Callable[[str], None]
) -> None:
    feed, rows = layout.feeds[name], layout.stages[pivot.source].table
    in_target = {staged: column for column, staged in feed.columns.items()}
    placed = _count_values(target, name, [in_target[field.column] for field in pivot.fields], "1 = 1")
    names = ", ".join(staging.dialect.literal(field.name) for field in pivot.fields) or "NULL"
    exact_name = staging.dialect.exact(staging.quote(pivot.name), rows.columns[pivot.name].type)
    known = f"{exact_name} IN ({names})"
    holders = list(dict.fromkeys(pivot.values.values()))
    if placed == _count_values(staging, rows.name, holders, known if pivot.declared else "1 = 1"):
        return

    _check_fields(staging, rows, pivot, notice)
    table, key = staging.quote(rows.name), staging.quote(pivot.key)
    differ = " OR ".join(
        f"COUNT(DISTINCT {staging.dialect.exact(staging.quote(holder), rows.columns[holder].type)}) > 1"
        for holder in holders
    )
    clash = (
        f"SELECT {key}, {exact_name} FROM {table} WHERE {known} GROUP BY {key}, {exact_name} HAVING {differ}"
    )
    if found := staging.first(clash):
        raise SchemaError(
            f"{pivot.source} has different values of the field '{decoded(found[1])}' for {found[0]}"
        )
    parent = staging.quote(layout.stages[feed.source].table.name)
    [(orphans,)] = staging.database.fetch(
        f"SELECT COUNT(*) FROM (SELECT DISTINCT {key} AS k FROM {table}) f"
        f" LEFT JOIN (SELECT DISTINCT {staging.quote(pivot.parent_key)} AS k FROM {parent}) p ON p.k = f.k"
        " WHERE p.k IS NULL"
    )
    if orphans:
        notice(
            f"{pivot.source} has fields for keys that {feed.source} lacks ({orphans:,}), which are left out"
        )


def _count_values(live: Live, table: str, columns: list[str], condition: str) -> int:
    counts = ", ".join(f"COUNT({live.quote(column)})" for column in columns)
    return (
        sum(live.database.fetch(f"SELECT {counts} FROM {live.quote(table)} WHERE {condition}")[0])
        if columns
        else 0
    )


def _check_fields(staging: Live, rows: Table, pivot: StagedPivot, notice: Callable[[str], None]) -> None:
    """Look for fields that are new, or that have changed their type, since the last sync."""
    holders = {field.name: field.value for field in pivot.fields}
    valued = " OR ".join(f"{staging.quote(holder)} IS NOT NULL" for holder in pivot.values.values())
    pairs = ", ".join(staging.as_text(rows.columns[column]) for column in (pivot.name, pivot.type))
    new: set[str] = set()
    with staging.database.read(
        f"SELECT DISTINCT {pairs} FROM {staging.quote(rows.name)} WHERE {valued}"
    ) as found:
        for name, code in (map(decoded, row) for batch in found.batches for row in batch):
            if name not in holders:
                new.update([str(name)] * (len(new) < _NAMED_AT_MOST))
            elif code is not None and pivot.values.get(known_code(code, pivot.values)) != holders[name]:
                stray = f"the field '{name}' has rows with another type code, '{code}'"
                if not pivot.declared:
                    raise SchemaError(f"{stray}: sync it first")
                notice(f"{stray}, whose values are left out")
    if new and not pivot.declared:
        notice(
            f"{pivot.source} has new fields, which are left out until the next sync: {', '.join(sorted(new))}"
        )
