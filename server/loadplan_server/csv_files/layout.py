"""Where a file's table begins, and what separates its fields."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from loadplan_server.csv_files.numbers import read_number
from loadplan_server.databases.columns import loosely

_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


class Header(NamedTuple):
    line: int
    cells: list[str]
    delimiter: str

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def find_header(lines: list[str], delimiter: str, header_line: int, known: Collection[str]) -> Header | None:
    """The header among a file's first lines. `known` has the columns of the table that it goes to, if any."""
    start = max(header_line - 1, 0)
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        delimiter, start = delimiter or hint[1], max(start, 1)
    readings = [_records(lines, start, each) for each in delimiter or _DELIMITERS]
    if not any(readings):
        return None
    wanted = set(map(loosely, known))
    # Of lines that name the table's columns equally well, take the one that is as wide as its rows.
    scored = [
        (len(wanted.intersection(map(loosely, each.cells))), len(each.cells) == width, each)
        for records in readings
        for width in [_usual_width(records)[1]]
        for each in records[: 1 if header_line else None]
    ]
    matches, _, best = max(scored, key=lambda each: each[:2])
    if matches:
        return best
    records = max(readings, key=_regularity)
    if header_line:
        return records[0]
    width = _regularity(records)[1]
    columns = max((each.filled for each in records if len(each.cells) == width), default=1)
    return next((each for each in records[:-1] if not _is_title(each, width, columns)), records[0])


def _records(lines: list[str], start: int, delimiter: str) -> list[Header]:
    """The records that are not blank, each of which might be the header."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=delimiter != " ")
    records, line = [], start + 1
    for cells in reader:
        records.append(Header(line, cells, delimiter))
        line = start + reader.line_num + 1
    return [each for each in records if each.filled]


def _usual_width(records: list[Header]) -> tuple[int, int]:
    """How many records have the commonest number of fields, and that number."""
    widths = Counter(len(each.cells) for each in records)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _regularity(records: list[Header]) -> tuple[int, int]:
    """How many records are of the table's width under this delimiter, and that width."""
    wide = [each for each in records if len(each.cells) > 1]
    if not wide or (wide[-1] is not records[-1] and _usual_width(records)[1] == 1):
        return 0, 1
    if wide[0].delimiter == "," and all(read_number(",".join(each.cells), ",") for each in wide):
        return -1, 1  # one column, of numbers with decimal commas
    return _usual_width(wide)


def _is_title(record: Header, width: int, columns: int) -> bool:
    """Whether this is too sparse to name so many columns."""
    is_comment = record.cells[0].startswith("#") and len(record.cells) != width
    # A header may lack its first name, as that of a data frame does. That is refused by name later.
    lacks_first_name = not record.cells[0].strip() and record.filled == columns - 1
    return is_comment or (record.filled * 2 <= columns and not lacks_first_name)
