"""What a sync has made in its target, and how to fill it. Each completed run leaves one for the next.

It is kept in the engine's store, so the target holds no bookkeeping.
"""

from msgspec import Struct, field

from loadplan_machines.schema.catalog import Catalog, Column, Table


class Stage(Struct, frozen=True):
    """The staging copy of one source table."""

    source: str
    columns: tuple[Column, ...]  # as the source has them
    table: Table  # as staging has them, in the same order

    def staged(self, column: str) -> Column:
        return list(self.table.columns.values())[[c.name for c in self.columns].index(column)]


class Field(Struct, frozen=True, array_like=True):
    name: str
    value: str  # the staged column that holds its values
    column: str  # its column in the pivot view


class StagedPivot(Struct, frozen=True):
    """One field table of a pivot view. Its columns go by their staged names."""

    source: str
    parent_key: str
    key: str
    name: str
    type: str
    values: dict[str, str]  # the value's column, by type code
    fields: tuple[Field, ...]
    declared: bool  # the sync file lists the fields, and leaves any others out on purpose


class Feed(Struct, frozen=True, omit_defaults=True):
    """How one target table is filled."""

    source: str
    columns: dict[str, str]  # the column of the staging table or view, by target column
    view: str = ""
    pivots: tuple[StagedPivot, ...] = ()


class StagingObject(Struct, frozen=True, array_like=True):
    kind: str  # "table" or "view"
    sql: str
    over: tuple[str, ...] = ()  # the tables that a view reads


class Layout(Struct, omit_defaults=True):
    # Digests that tell one database from another: nothing is the sync's own in any other database.
    target_place: str = ""
    staging_place: str = ""
    owned: Catalog = field(default_factory=Catalog)
    # The target's name for everything that the source has ever had. A pivoted field goes by FIELD + its name.
    table_names: dict[str, str] = {}
    column_names: dict[str, dict[str, str]] = {}
    feeds: dict[str, Feed] = {}  # by target table
    stages: dict[str, Stage] = {}  # by source table
    staging: dict[str, StagingObject] = {}
    aliases: dict[str, str] = {}  # as the sync file had them at the last alias run

    def optional_columns(self) -> set[tuple[str, str]]:
        """The target's columns whose source columns allow nulls."""
        return {
            (table, name)
            for table, feed in self.feeds.items()
            for name, column in zip(feed.columns, self.stages[feed.source].columns, strict=False)
            if column.nullable
        }


FIELD = "\0"  # no column's name starts with this
