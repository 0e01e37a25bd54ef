"""Column types that mean the same everywhere, and the nearest one that each kind of database has."""

from msgspec import Struct


class ColumnType(Struct, frozen=True, array_like=True):
    """The kinds: boolean, smallint, integer, bigint, decimal, float, char, varchar, text, varbinary, binary,
    date, time, timestamp, timestamptz, uuid; decimal_text, for SQLite's decimals that a double would
    change; and native, for a type that only its own database has.
    """

    kind: str
    size: int = 0  # a length, or a decimal's digits; 0 is no limit
    scale: int = 0
    native: str = ""  # how a native type is spelt

    def __str__(self) -> str:
        if not self.size:
            return self.native or ("untyped" if self.kind == "native" else self.kind)
        return (
            f"{self.kind}({self.size},{self.scale})"
            if "decimal" in self.kind
            else f"{self.kind}({self.size})"
        )


TEXT = ColumnType("text")
BINARY = ColumnType("binary")
BIGINT = ColumnType("bigint")
INTEGER_BITS = {"smallint": 16, "integer": 32, "bigint": 64}
_INTEGER_DIGITS = {"smallint": 5, "integer": 10, "bigint": 19}
TEXT_KINDS = frozenset({"char", "varchar", "text"})
# InnoDB's limits of 3,072 bytes for an index and 65,535 for a row, in characters of four bytes, with room
# for the columns that are not text.
MYSQL_INDEX_CHARACTERS = 750
MYSQL_ROW_CHARACTERS = 14_000

_UUID_TEXT = ColumnType("varchar", 36)
_POSTGRESQL_MAX_VARCHAR = 10_485_760
_MYSQL_MAX_VARCHAR = 16_383
_MYSQL_MAX_DECIMAL = ColumnType("decimal", 65, 30)


def nearest(wanted: ColumnType, source: str, target: str) -> ColumnType:
    """The type that holds a source column's values in the target, and that the target reports as such."""
    kind = wanted.kind
    if kind == "native":
        # SQLite's columns may have no type at all.
        return wanted if source == target and (wanted.native or target == "sqlite") else TEXT
    if kind == "decimal_text" and target != "sqlite":
        wanted, kind = ColumnType("decimal", wanted.size, wanted.scale), "decimal"
    if kind == "char" and source != target:  # the databases disagree about padding
        wanted, kind = ColumnType("varchar", wanted.size), "varchar"
    if target == "postgresql":
        if kind == "varchar" and wanted.size > _POSTGRESQL_MAX_VARCHAR:
            return TEXT
        return BINARY if kind == "varbinary" else wanted
    if kind == "uuid":
        return _UUID_TEXT
    if target == "mysql":
        return _nearest_in_mysql(wanted)
    if kind == "timestamptz":
        return ColumnType("timestamp")
    return BINARY if kind == "varbinary" else wanted


def _nearest_in_mysql(wanted: ColumnType) -> ColumnType:
    if wanted.kind == "timestamptz":
        return ColumnType("timestamp")
    if wanted.kind == "varchar" and wanted.size > _MYSQL_MAX_VARCHAR:
        return TEXT
    if wanted.kind == "decimal" and not wanted.size:
        return _MYSQL_MAX_DECIMAL
    if wanted.kind == "decimal" and (
        wanted.size > _MYSQL_MAX_DECIMAL.size
        or not 0 <= wanted.scale <= min(wanted.size, _MYSQL_MAX_DECIMAL.scale)
    ):
        return TEXT
    return wanted


def widens(old: ColumnType, new: ColumnType) -> bool:
    """Whether every value of the old type is one of the new type."""
    if new.kind == "text":
        return old.kind not in ("binary", "varbinary")
    if new.kind in ("char", "varchar"):
        return old.kind in ("char", "varchar") and old.size <= new.size
    if new.kind in INTEGER_BITS:
        return old.kind == "boolean" or INTEGER_BITS.get(old.kind, 65) <= INTEGER_BITS[new.kind]
    if "decimal" in new.kind and old.kind in INTEGER_BITS:
        return not new.size or new.size - new.scale >= _INTEGER_DIGITS[old.kind]
    if "decimal" in new.kind and old.kind in ("decimal", new.kind):
        wider = new.scale >= old.scale and new.size - new.scale >= old.size - old.scale
        return not new.size or (old.size > 0 and wider)
    return (old.kind, new.kind) in {("date", "timestamp"), ("varbinary", "binary")}
