"""What a database holds, in terms that are the same for every kind of database."""

from msgspec import Struct, structs

from loadplan_machines.schema.types import ColumnType

_NAMED_AT_MOST = 10


class SchemaError(Exception):
    """Why a piece of schema work cannot be done. The message is for the user."""


class Column(Struct, frozen=True, array_like=True):
    name: str
    type: ColumnType
    nullable: bool = True

    def __str__(self) -> str:
        return f"{self.type}{'' if self.nullable else ' not null'}"


class Index(Struct, frozen=True, array_like=True):
    name: str
    columns: tuple[str, ...]
    unique: bool = False


class Table(Struct, frozen=True, omit_defaults=True):
    name: str
    columns: dict[str, Column]  # in order, though order plays no part in equality
    key: tuple[str, ...] = ()
    indexes: dict[str, Index] = {}

    def with_column_renamed(self, old: str, new: str) -> Table:
        def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(new if name == old else name for name in names)

        columns = (structs.replace(c, name=new) if c.name == old else c for c in self.columns.values())
        indexes = {n: structs.replace(i, columns=renamed(i.columns)) for n, i in self.indexes.items()}
        return Table(self.name, {column.name: column for column in columns}, renamed(self.key), indexes)


class Catalog(Struct, omit_defaults=True):
    tables: dict[str, Table] = {}
    # The table that each alias stands for. Any other view is here too, with no table.
    aliases: dict[str, str] = {}

    def copy(self) -> Catalog:
        return Catalog(dict(self.tables), dict(self.aliases))

    def state(self, name: str) -> Table | str | None:
        return self.tables.get(name) or self.aliases.get(name)

    def only(self, owned: Catalog) -> Catalog:
        """The tables, columns, indexes and aliases that `owned` names, as they are here."""
        tables = {}
        for name, ours in owned.tables.items():
            if table := self.tables.get(name):
                columns = {n: column for n, column in table.columns.items() if n in ours.columns}
                indexes = {n: index for n, index in table.indexes.items() if n in ours.indexes}
                tables[name] = Table(name, columns, table.key, indexes)
        return Catalog(tables, {name: self.aliases[name] for name in owned.aliases if self.aliases.get(name)})


def first_few(faults: list[str]) -> str:
    """For a message, which names some and counts the rest."""
    more = [f"and {len(faults) - _NAMED_AT_MOST} more"] * (len(faults) > _NAMED_AT_MOST)
    return "; ".join(faults[:_NAMED_AT_MOST] + more)
