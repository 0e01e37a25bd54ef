"""The types of a table that is made from a file. A column is text unless another type loses nothing."""

import re
from collections.abc import Sequence
from decimal import Decimal

from loadplan_server.csv_files.dates import ORDERS, has_clock, has_short_year, read_moment
from loadplan_server.csv_files.numbers import MARKS, is_surely_number, read_number
from loadplan_server.databases.columns import DOUBLE_DIGITS, Column, Kind, as_double_or_integer

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_KINDS_BY_SHAPES: list[tuple[set[str], Kind]] = [
    ({"boolean"}, "boolean"),
    ({"bigint"}, "bigint"),
    ({"bigint", "decimal"}, "decimal"),
    ({"date"}, "date"),
    ({"date", "timestamp"}, "timestamp"),
    ({"timestamptz"}, "timestamptz"),
]


class Guess:
    """What one column's cells have shown so far."""

    def __init__(self, name: str, date_format: str) -> None:
        self.name = name
        self._date_format = date_format
        self._shapes: set[str] = set()
        self.odd_one = ""  # the first text in a column that has numbers or dates too
        self._decimals = 0
        self._beyond_double = False

    def add(self, cells: Sequence[str]) -> None:
        if "text" in self._shapes:
            return
        texts = filter(None, map(str.strip, dict.fromkeys(cells)))
        shapes = {text: shape_of(text, self._date_format) for text in texts}
        if len(self._shapes.union(shapes.values())) > 1:
            self.odd_one = next((text for text, shape in shapes.items() if shape == "text"), "")
        for text, shape in shapes.items():
            self._shapes.add(shape)
            if shape == "decimal":
                # The decimal mark is not settled yet, so allow for either.
                for number in filter(None, (read_number(text, mark) for mark in MARKS)):
                    self._decimals = max(self._decimals, len(number.partition(".")[2]))
                    if len(number) > DOUBLE_DIGITS and as_double_or_integer(Decimal(number)) is None:
                        self._beyond_double = True

    def column(self) -> Column:
        kinds = (kind for shapes, kind in _KINDS_BY_SHAPES if self._shapes and self._shapes <= shapes)
        kind: Kind = next(kinds, "text")
        if kind == "decimal":
            return Column(self.name, kind, scale=self._decimals, beyond_double=self._beyond_double)
        return Column(self.name, kind)


def shape_of(text: str, date_format: str = "") -> Kind:
    moment = read_moment(text, date_format) if date_format else None
    # strptime takes 202411 for %Y%m%d, which is more likely an id.
    if moment and text.isdigit() and moment.strftime(date_format) != text:
        moment = None
    if not moment:
        if _INTEGER.fullmatch(text):
            return "bigint"
        if is_surely_number(text):
            return "decimal"
        if text.lower() in ("true", "false"):
            return "boolean"
        moment = read_moment(text, ORDERS[0]) or read_moment(text, ORDERS[1])
    if not moment:
        # Such a date is refused later, with the remedy.
        return "date" if has_short_year(text) and "." not in text else "text"
    if moment.tzinfo:
        return "timestamptz"
    return "timestamp" if has_clock(text) or any(moment.timetuple()[3:6]) else "date"
