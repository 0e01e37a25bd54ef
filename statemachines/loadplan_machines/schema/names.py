"""Names that are distinct in a database, and the same each time that they are chosen."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from loadplan_machines.errors import suggestion
from loadplan_machines.schema.catalog import SchemaError

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_NOT_IN_MYSQL = re.compile(r"[\U00010000-\U0010ffff]|\s$")


class Traits(NamedTuple):
    """The rules of one kind of database that bear on a design."""

    dialect: str
    max_name: int
    max_columns: int = 1000
    counts_bytes: bool = True
    tells_case: bool = False
    lowers_tables: bool = False
    transactional_ddl: bool = False
    system_columns: tuple[str, ...] = ()


class Namespace:
    def __init__(self, traits: Traits, taken: Iterable[str] = ()) -> None:
        self._traits = traits
        self._taken = {self._fold(name) for name in taken}

    def __contains__(self, name: str) -> bool:
        return self._fold(name) in self._taken

    def release(self, name: str) -> None:
        self._taken.discard(self._fold(name))

    def claim(self, wanted: str) -> str:
        """The name itself where it is legal and free, or else its beginning with a digest of the whole."""
        legal = _CONTROL.sub("_", wanted) or "_"
        if self._traits.dialect == "mysql":
            legal = _NOT_IN_MYSQL.sub("_", legal)
        elif self._traits.dialect == "sqlite" and legal.lower().startswith("sqlite_"):
            legal = f"_{legal}"
        name, tries = legal, 0
        while name in self or self._cut(name, self._traits.max_name) != name:
            tail = "_" + hashlib.sha256(f"{tries}:{wanted}".encode()).hexdigest()[:8]
            name, tries = self._cut(legal, self._traits.max_name - len(tail)) + tail, tries + 1
        self._taken.add(self._fold(name))
        return name

    def claim_table(self, wanted: str) -> str:
        return self.claim(wanted.lower() if self._traits.lowers_tables else wanted)

    def _fold(self, name: str) -> str:
        return name if self._traits.tells_case else name.casefold()

    def _cut(self, name: str, length: int) -> str:
        if self._traits.counts_bytes:
            return name.encode()[:length].decode(errors="ignore")
        return name[:length]


def find(name: str, known: Iterable[str]) -> str | None:
    """The known name that a user means: itself, or the only one that differs from it just in letter case."""
    alike = [other for other in known if other.casefold() == name.casefold()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def require(name: str, known: Iterable[str], lacking: str) -> str:
    names = list(known)
    if (found := find(name, names)) is None:
        raise SchemaError(f"{lacking} '{name}'{suggestion(name, names)}")
    return found
