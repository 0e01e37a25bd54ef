"""Turning a column's cells into the text that every database reads the same way.

Most files are spelt that way already, which one pattern over a whole batch shows. Only the others are read
cell by cell. A number or date may have two readings; the first cell that has only one settles its column.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, time
from typing import Any, ClassVar

from loadplan_server.csv_files.dates import DAY_FIRST, ORDERS, has_clock, has_short_year, read_moment
from loadplan_server.csv_files.numbers import MARKS, is_surely_number, is_zero_padded, read_number
from loadplan_server.databases.columns import INTEGER_KINDS, Column

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), "1"),
    **dict.fromkeys(("false", "f", "no", "n", "0"), "0"),
}
_SHOWN_CHARACTERS = 60


class BadCell(Exception):
    def __init__(self, text: str, problem: str) -> None:
        shown = text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"
        super().__init__(f"{shown!r} {problem}")
        self.text = text


class Cells:
    """A column of text, which is left as it is. An empty cell is null."""

    @property
    def plain(self) -> str | None:
        """A pattern for the cells that are known to need no rewriting. None is any text."""
        return None

    def convert(self, cells: Sequence[str]) -> Sequence[str | None]:
        return cells if all(cells) else [cell or None for cell in cells]


class TypedCells(Cells, ABC):
    def convert(self, cells: Sequence[str]) -> Sequence[str | None]:
        if clean := self._at_once(cells):
            return super().convert(clean)
        done = {cell: self._one(text) if (text := cell.strip()) else None for cell in dict.fromkeys(cells)}
        return [done[cell] for cell in cells]

    def _at_once(self, cells: Sequence[str]) -> Sequence[str] | None:
        return None

    @abstractmethod
    def _one(self, text: str) -> str:
        """One cell that is not empty, rewritten. Raises BadCell."""


class Truths(TypedCells):
    def __init__(self, *, guessed: bool) -> None:
        self._guessed = guessed

    @property
    def plain(self) -> str:
        return "(?ai:true|false)" if self._guessed else "(?ai:true|false|yes|no|[tfyn10])"

    def _one(self, text: str) -> str:
        if text.lower() not in (("true", "false") if self._guessed else _TRUTHS):
            raise BadCell(text, "is not true or false")
        return _TRUTHS[text.lower()]


class TwoWayCells(TypedCells):
    """Cells that some places spell one way, and some another.

    `guessed` says that the column's type came from the file, so a value that is doubtful disproves it.
    `look_ahead` searches the file for what settles this column.
    """

    ways: ClassVar[tuple[str, str]]

    def __init__(self, column: Column, way: str, look_ahead: Callable[[Any], str], *, guessed: bool) -> None:
        self.column = column
        self.way = way
        self._was_told = bool(way)
        self._look_ahead = look_ahead
        self._guessed = guessed

    @staticmethod
    @abstractmethod
    def read(text: str, way: str, /) -> Any:
        """What the text means when it is read in this way, or None."""

    def evidence(self, text: str) -> str:
        """The only way in which the text can be read, if there is just one."""
        possible = [way for way in self.ways if self.read(text, way) is not None]
        return possible[0] if len(possible) == 1 else ""

    def _read(self, text: str) -> Any:
        if not self.way:
            first, second = (self.read(text, way) for way in self.ways)
            if first == second:
                return first
            self.way = self.evidence(text) or self._convention(text) or self._look_ahead(self)
            if not self.way:
                raise BadCell(text, self._dilemma(first, second))
        return self.read(text, self.way)

    @abstractmethod
    def _convention(self, text: str) -> str:
        """The way that custom settles for a text with two readings, if it settles one."""

    @abstractmethod
    def _dilemma(self, first: Any, second: Any) -> str:
        """What to tell the user about two readings that nothing decides between."""


class Numbers(TwoWayCells):
    ways = MARKS
    read = staticmethod(read_number)
    delimiter = ""

    def _at_once(self, cells: Sequence[str]) -> Sequence[str] | None:
        joined = "\n".join(cells)
        if self.way == "," and "." not in joined and joined.count("\n") < len(cells):
            joined = joined.replace(",", ".")
            cells = joined.split("\n")
        elif self.way != "." and "." in joined:
            return None
        return cells if _all_match(self._pattern(self._decimals), joined, len(cells)) else None

    @property
    def plain(self) -> str:
        return self._pattern(self._decimals if self.way == "." else 0)

    @staticmethod
    def _pattern(decimals: int | None) -> str:
        fraction = "" if decimals == 0 else rf"(?:\.[0-9]{{1,{decimals or ''}}}+)?+"
        return f"-?+(?:[1-9][0-9]*+|0){fraction}"

    @property
    def _decimals(self) -> int | None:
        return 0 if self.column.kind in INTEGER_KINDS else self.column.scale

    def _one(self, text: str) -> str:
        number: str | None = self._read(text)
        if number is None or (self._guessed and not is_surely_number(text)):
            mark = f" with '{self.way}' as its decimal mark" if self.evidence(text) and self.way else ""
            raise BadCell(text, f"is not a number{mark}")
        if is_zero_padded(text) and not self._was_told:
            raise BadCell(
                text, "would lose its leading zeros; make the column text, or set `decimal` if it is a number"
            )
        if self._decimals is None:
            return number
        whole, _, fraction = number.partition(".")
        if fraction[self._decimals :].strip("0"):
            problem = f"has more decimals than the column's {self._decimals}"
            raise BadCell(text, problem if self._decimals else "is not a whole number")
        # A spreadsheet saves a long id as 1.23457E+15.
        if self.column.kind in INTEGER_KINDS and "e" in text.lower() and len(whole) > 11:
            raise BadCell(text, "may have been rounded when it was saved; save it with all its digits")
        return f"{whole}.{fraction[: self._decimals]}".removesuffix(".")

    def _convention(self, text: str) -> str:
        # Where the decimal mark is a comma, files are separated by something else.
        return "." if self.delimiter == "," and "." in text else ""

    def _dilemma(self, first: Any, second: Any) -> str:
        return f'could be {first} or {second}; set `decimal` to "." or ","'


class Moments(TwoWayCells):
    ways = ORDERS
    read = staticmethod(read_moment)

    @property
    def plain(self) -> str:
        if self._was_told:
            return "(?!)"
        day, clock = "[0-9]{4}-[0-9]{2}-[0-9]{2}", r"(?:[01][0-9]|2[0-3]):[0-9]{2}:[0-5][0-9](?:\.[0-9]{6})?+"
        zone = "[-+][0-9]{2}:[0-9]{2}" if self.column.kind == "timestamptz" else ""
        return day if self.column.kind == "date" else f"{day} {clock}{zone}"

    def _at_once(self, cells: Sequence[str]) -> Sequence[str] | None:
        if not _all_match(self.plain, "\n".join(cells), len(cells)):
            return None
        try:
            all(map(datetime.fromisoformat, filter(None, cells)))
        except ValueError:
            return None
        return cells

    def _one(self, text: str) -> str:
        moment: datetime | None = self._read(text)
        if moment is None:
            raise BadCell(text, self._why_not(text))
        if self.column.kind == "date":
            if moment.time() != time() or (self._guessed and has_clock(text)):
                raise BadCell(text, "has a time of day, which a date column would lose")
            return moment.date().isoformat()
        if self._guessed and bool(moment.tzinfo) != (self.column.kind == "timestamptz"):
            raise BadCell(text, "differs from the rows above in having a time zone, or none")
        if moment.tzinfo and self.column.kind == "timestamp":
            moment = moment.astimezone(UTC).replace(tzinfo=None)
        return moment.isoformat(" ")

    def _why_not(self, text: str) -> str:
        if self._was_told:
            return f"is not a date of the form {self.way}"
        if self.evidence(text):
            return f"is not a date with the {self.way}, as others in the file are"
        if has_short_year(text):
            return 'has a year of two digits; set `date_format`, such as "%d/%m/%y" or "%m/%d/%y"'
        return 'is not a date; if it is in a form of its own, set `date_format`, such as "%Y%m%d"'

    def _convention(self, text: str) -> str:
        return DAY_FIRST if "." in text[:3] else ""  # nobody writes month.day.year

    def _dilemma(self, first: Any, second: Any) -> str:
        return f'could be {first.date()} or {second.date()}; set `date_format` to "%d/%m/%Y" or "%m/%d/%Y"'


def _all_match(pattern: str, joined: str, count: int) -> bool:
    """Whether each of so many cells, joined by line breaks, matches."""
    return joined.count("\n") == count - 1 and bool(re.fullmatch(rf"(?:(?:{pattern})?+\n)*+", joined + "\n"))
