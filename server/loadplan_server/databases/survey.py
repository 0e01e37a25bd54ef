"""Choosing types from values, for the columns whose declared type does not settle it.

SQLite takes any value in any column, and declares nothing for an expression. A declared type is kept if
every value bears it out; otherwise the column gets the narrowest type that holds them all unchanged.
"""

import re
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from loadplan_machines.language.values import exact
from loadplan_server.databases.columns import Batch, Column, Kind, as_double_or_integer, decimals_of
from loadplan_server.databases.database import DatabaseError

# An open-ended decimal gets this many digits before and after its point where a database wants them stated.
_USUAL_WHOLE_DIGITS, _USUAL_DECIMALS = 35, 30
_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_KINDS_BY_TYPES: list[tuple[set[type], Kind]] = [
    ({str}, "text"),
    ({bool}, "boolean"),
    ({int}, "bigint"),
    ({float}, "float"),
    ({int, float, Decimal}, "decimal"),
    ({bytes}, "binary"),
    ({date}, "date"),
    ({datetime}, "timestamp"),
]


def _spelt(pattern: str, parse: Callable[[str], object]) -> Callable[[Any], bool]:
    match = re.compile(pattern).fullmatch

    def check(value: Any) -> bool:
        try:
            return isinstance(value, str) and bool(match(value)) and parse(value) is not None
        except ValueError:
            return False

    return check


_CHECKS: dict[str, Callable[[Any], bool]] = {
    "boolean": lambda value: isinstance(value, int) and value in (0, 1),
    "date": _spelt(_DAY, date.fromisoformat),
    "time": _spelt(_CLOCK, time.fromisoformat),
    "timestamp": _spelt(f"{_DAY}([ T]{_CLOCK})?", datetime.fromisoformat),
    "timestamptz": _spelt(rf"{_DAY}[ T]{_CLOCK}(Z|[+-]\d\d:\d\d)", datetime.fromisoformat),
}
# What a column of some kind may turn out to be instead.
_NEIGHBOURS: dict[str, list[Kind]] = {
    "date": ["timestamp", "timestamptz"],
    "timestamp": ["timestamptz"],
    "timestamptz": ["timestamp"],
}


class Survey:
    def __init__(self, columns: list[Column]) -> None:
        self._columns = columns
        self._findings = {index: _Findings(each) for index, each in enumerate(columns) if each.loose}

    def see(self, batch: Batch) -> Batch:
        for index, findings in self._findings.items():
            findings.add([row[index] for row in batch if row[index] is not None])
        return batch

    def columns(self) -> list[Column]:
        return [
            self._findings[index].column() if each.loose else each for index, each in enumerate(self._columns)
        ]


class _Findings:
    """What one column's values have shown so far."""

    def __init__(self, column: Column) -> None:
        self.declared = column
        self.types: set[type] = set()
        self.kinds = [column.kind, *_NEIGHBOURS.get(column.kind, [])] if column.kind in _CHECKS else []
        self.length = self.whole_digits = self.decimals = 0
        self.beyond_double = self.has_zones = False

    def add(self, values: list[Any]) -> None:
        types = set(map(type, values))
        self.types |= types
        self.kinds = [kind for kind in self.kinds if all(map(_CHECKS[kind], values))]
        if self.declared.kind == "text" and types == {str}:
            self.length = max(self.length, *map(len, values))
        if datetime in types:
            self.has_zones |= any(getattr(each, "tzinfo", None) for each in values)
        if self.declared.kind == "decimal" or Decimal in types:
            for value in set(values):
                self._add_decimal(value)

    def _add_decimal(self, value: Any) -> None:
        try:
            number = value if isinstance(value, Decimal) else exact(value)
        except ArithmeticError, TypeError, ValueError:
            self.types.add(object)  # no number at all
            return
        if number.is_finite():
            self.whole_digits = max(self.whole_digits, number.adjusted() + 1 if number else 0)
            self.decimals = max(self.decimals, decimals_of(number))
        self.beyond_double |= as_double_or_integer(number) is None

    def column(self) -> Column:
        declared = self.declared
        if self.kinds:
            return declared._replace(kind=self.kinds[0])
        if not self.types:
            return declared
        if bytes in self.types and len(self.types - {object}) > 1:
            raise DatabaseError(f"column '{declared.name}' mixes binary and other values; cast it in a query")
        kind: Kind = next((kind for types, kind in _KINDS_BY_TYPES if self.types <= types), "text")
        if kind == "decimal" or (declared.kind == "decimal" and object not in self.types):
            return self._decimal_column()
        if kind == "timestamp" and self.has_zones:
            kind = "timestamptz"
        keeps_size = kind == declared.kind and self.length <= (declared.size or 0)
        return Column(declared.name, kind, declared.size if keeps_size else None)

    def _decimal_column(self) -> Column:
        name, _, size, scale, *_ = self.declared
        if not (size and self.decimals <= (scale or 0) and self.whole_digits <= size - (scale or 0)):
            is_usual = self.whole_digits <= _USUAL_WHOLE_DIGITS and self.decimals <= _USUAL_DECIMALS
            size, scale = None, None if is_usual else self.decimals
        return Column(name, "decimal", size, scale, beyond_double=self.beyond_double)
