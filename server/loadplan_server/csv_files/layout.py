"""Where a file's table begins, and what separates its fields."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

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

    def matches(record: Header) -> int:
        return len(wanted.intersection(map(loosely, record.cells)))

    best = max((each for records in readings for each in records[: 1 if header_line else None]), key=matches)
    if matches(best):
        return best
    records = max(readings, key=_regularity)
    if header_line:
        return records[0]
    return next((each for each in records if not _is_title(each, records)), records[0])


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


def _regularity(records: list[Header]) -> tuple[bool, int, int]:
    count, width = _usual_width(records)
    # A file of one column may have a separator in every value, but has none in its header.
    has_header = any(len(each.cells) == width and not re.search(r"^\W*\d", each.cells[0]) for each in records)
    wide = Counter(len(each.cells) for each in records if len(each.cells) > 1)
    if width == 1 and wide and len(records[-1].cells) > 1:  # more lines of titles than of rows
        width = len(records[-1].cells)
        count = wide[width]
    return (has_header, count, width) if width > 1 else (True, 0, 0)


def _is_title(record: Header, records: list[Header]) -> bool:
    """Whether this is too sparse to name the columns that the file has."""
    columns = max(each.filled for each in records)
    is_comment = record.cells[0].startswith("#") and len(record.cells) != _usual_width(records)[1]
    # A header may lack its first name, as that of a data frame does. It is refused by name later.
    lacks_first_name = not record.cells[0].strip() and record.filled == columns - 1
    return is_comment or (record.filled * 2 <= columns and not lacks_first_name)
