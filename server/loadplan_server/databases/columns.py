"""A column's type, in terms that every database shares."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any, Literal, NamedTuple

from loadplan_machines.language.values import exact

type Kind = Literal[
    "boolean",
    "smallint",
    "integer",
    "bigint",
    "float",
    "decimal",
    "text",
    "binary",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "json",
    "uuid",
    "unknown",
]
INTEGER_KINDS = ("smallint", "integer", "bigint")
DOUBLE_DIGITS = 15  # a decimal of so many digits comes back from a double unchanged
BATCH_ROWS = 1000
BATCH_BYTES = 2_000_000

type Batch = Sequence[Sequence[Any]]
type Batches = Iterable[Batch]


class Column(NamedTuple):
    name: str
    kind: Kind
    size: int | None = None  # the most characters of a text, or digits of a decimal
    scale: int | None = None  # a decimal's digits after the point
    declared: str | None = None  # the type in its own database's words, for a copy within that kind
    loose: bool = False  # only the values can tell which type would hold them in another kind of database
    beyond_double: bool = False  # a decimal with values that a double would change


class Rows(NamedTuple):
    columns: list[Column]
    batches: Batches


def loosely(name: str) -> str:
    """A name without what people vary in typing it: `Order Date` is `order_date`."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def in_batches[Row: Sequence[Any]](rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Lists of rows, which are shorter where a sample shows the rows to be large."""
    rows = iter(rows)
    count = 16
    while batch := list(islice(rows, count)):
        sample = batch[:: len(batch) // 4 + 1]
        row_bytes = max(sum(len(each) for each in row if isinstance(each, str | bytes)) for row in sample)
        count = max(1, min(BATCH_ROWS, count * 4, BATCH_BYTES // (row_bytes + 1)))
        yield batch


def as_double_or_integer(number: Decimal) -> int | float | None:
    """The 64-bit number that is written with the same digits, if there is one."""
    if not number.is_finite():
        return None
    text = str(number)
    if len(text) <= DOUBLE_DIGITS and "E" not in text:  # the usual case, and much the quicker
        return float(text) if "." in text else int(text)
    if number.copy_abs() < 2**63 and number == int(number):
        return int(number)
    return float(number) if exact(float(number)) == number else None


def decimals_of(number: Decimal) -> int:
    """How many digits a finite number needs after its point."""
    return len(format(number, "f").partition(".")[2].rstrip("0"))
