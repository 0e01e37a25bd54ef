"""A checked sync file. It is stored with each schema run, so a field's name is part of the store's format."""

from fnmatch import fnmatchcase

from msgspec import Struct, structs

from loadplan_machines.language.masking import mask_urls


class Pivot(Struct, frozen=True, omit_defaults=True):
    table: str
    into: str
    key: str
    name: str
    type: str
    values: dict[str, str]  # the value's column, by type code
    fields: dict[str, str] = {}  # each field's type code; if empty, they are found in the data


class Sync(Struct, frozen=True, omit_defaults=True):
    name: str
    file: str  # absolute; relative SQLite URLs resolve beside it
    source: str  # the three URLs are templates
    target: str
    staging: str = ""
    tables: tuple[str, ...] = ("*",)
    pivots: tuple[Pivot, ...] = ()
    aliases: dict[str, str] = {}
    renames: dict[str, str] = {}

    def masked(self) -> Sync:
        """This sync without the passwords that are written into its URLs."""
        return structs.replace(
            self,
            source=mask_urls(self.source),
            target=mask_urls(self.target),
            staging=mask_urls(self.staging),
        )

    def covers(self, table: str) -> bool:
        """Whether the source's table is part of the sync. Patterns ignore letter case, as SQL does."""
        folded = table.casefold()
        if any(folded in (pivot.table.casefold(), pivot.into.casefold()) for pivot in self.pivots):
            return True
        return any(matches(table, pattern) for pattern in self.tables)


def matches(table: str, pattern: str) -> bool:
    return table == pattern or fnmatchcase(table.casefold(), pattern.casefold())
