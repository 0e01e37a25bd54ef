"""The staging objects: a copy of each source table, and a pivot view for each pivoted one."""

from collections.abc import Iterable

from loadplan_machines.schema.catalog import SchemaError
from loadplan_machines.schema.layout import Feed, Layout, StagingObject
from loadplan_machines.schema.names import Namespace
from loadplan_machines.schema.types import TEXT
from loadplan_server.schema.dialects.base import Dialect
from loadplan_server.schema.live import Live
from loadplan_server.schema.records import Change


def objects(layout: Layout, dialect: Dialect) -> dict[str, StagingObject]:
    """The tables first, and then the views over them."""
    made = {
        s.table.name: StagingObject("table", dialect.create_table(s.table)) for s in layout.stages.values()
    }
    for feed in layout.feeds.values():
        if feed.view:
            over = (
                layout.stages[source].table.name for source in (feed.source, *(p.source for p in feed.pivots))
            )
            made[feed.view] = StagingObject("view", _pivot_view(feed, layout, dialect), tuple(over))
    return made


def _pivot_view(feed: Feed, layout: Layout, dialect: Dialect) -> str:
    quote, parent = dialect.quote, layout.stages[feed.source].table
    selected, joins = [dialect.quote_all(parent.columns, "p.")], []
    for number, pivot in enumerate(pivot for pivot in feed.pivots if pivot.fields):
        rows, alias = layout.stages[pivot.source].table, f"f{number + 1}"
        values = []
        for position, field in enumerate(pivot.fields, 1):
            name = dialect.exact(dialect.literal(field.name), TEXT)
            value = f"CASE WHEN {quote(pivot.name)} = {name} THEN {quote(field.value)} END"
            values.append(f"{dialect.largest(value, rows.columns[field.value].type)} AS c{position}")
            selected.append(f"{alias}.c{position} AS {quote(field.column)}")
        key, lines = quote(pivot.key), ",\n    ".join(values)
        joins.append(
            f"\nLEFT JOIN (\n  SELECT {key} AS k,\n    {lines}\n  FROM {quote(rows.name)} GROUP BY {key}"
            f"\n) {alias} ON {alias}.k = p.{quote(pivot.parent_key)}"
        )
    query = f"SELECT {', '.join(selected)}\nFROM {quote(parent.name)} p{''.join(joins)}"
    return f"CREATE VIEW {quote(feed.view)} AS\n{query}"


def scripts(
    present: dict[str, StagingObject], wanted: dict[str, StagingObject], dialect: Dialect
) -> list[Change]:
    """What leads from one set of objects to the other. They hold only copies, so any may be dropped."""
    stale = {name for name in present | wanted if present.get(name) != wanted.get(name)}
    stale |= {name for name, each in (present | wanted).items() if not stale.isdisjoint(each.over)}

    def drop(name: str, each: StagingObject) -> str:
        return f"DROP {each.kind.upper()} IF EXISTS {dialect.quote(name)}"

    changes = [
        Change(f"drop_{each.kind}", name, f"drop staging {each.kind} {name}", [drop(name, each)], [each.sql])
        for name, each in sorted(present.items(), key=lambda item: item[1].kind != "view")
        if name in stale
    ]
    return changes + [
        Change(
            f"create_{each.kind}", name, f"create staging {each.kind} {name}", [each.sql], [drop(name, each)]
        )
        for name, each in wanted.items()
        if name in stale
    ]


def check_free(staging: Live, names: Iterable[str], ours: Iterable[str]) -> None:
    taken = Namespace(staging.dialect.traits, staging.names().keys() - set(ours))
    if clashes := [name for name in names if name in taken]:
        raise SchemaError(
            f"staging already has {clashes[0]}, which this sync did not create and will not touch: "
            "rename it or drop it"
        )
