"""A CSV file as a header and rows of text. Lines are counted only once a row is known to be bad."""

import codecs
import csv
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from loadplan_machines.errors import Invalid
from loadplan_server.csv_files.layout import find_header
from loadplan_server.databases.columns import in_batches

MAX_CELL_CHARACTERS = 16 * 2**20
BLOCK_CHARACTERS = 2**16
HEADER_SEARCH_LINES = 100
_HEADER_SEARCH_CHARACTERS = 2**20


class CsvOptions(NamedTuple):
    delimiter: str = ""
    encoding: str = "utf-8"
    header_line: int = 0
    date_format: str = ""
    decimal: str = ""


class CsvFile:
    """Call `read_header` first. After that, its rows can be read any number of times."""

    def __init__(self, path: str, options: CsvOptions) -> None:
        self.path = path
        self.between_batches: Callable[[], None] = lambda: None
        self._options = options
        self.delimiter = "\t" if options.delimiter.lower() in ("tab", r"\t") else options.delimiter
        if len(self.delimiter) > 1 or self.delimiter in ('"', "\n", "\r"):
            raise Invalid(f"delimiter is one character, or tab, not '{options.delimiter}'")
        if options.header_line < 0:
            raise Invalid("header_line counts from 1")
        try:
            encoding = codecs.lookup(options.encoding).name
            "".encode(encoding)  # refuses codecs that are not for text
        except LookupError:
            raise Invalid(f"there is no encoding '{options.encoding}'; try utf-8, utf-16 or cp1252") from None
        self._encoding = "utf-8-sig" if encoding == "utf-8" else encoding
        if not Path(path).is_file():
            raise Invalid(f"there is no file {Path(path).absolute()}")
        csv.field_size_limit(MAX_CELL_CHARACTERS)

    def read_header(self, known: Collection[str]) -> None:
        wanted = self._options.header_line
        with self._open() as text:
            start = StringIO(text.read(_HEADER_SEARCH_CHARACTERS).removeprefix("\ufeff"), newline="")
        lines = list(islice(start, wanted + HEADER_SEARCH_LINES))
        header = find_header(lines, self.delimiter, wanted, known)
        if not header:
            raise Invalid(
                f"{self.path} has nothing from line {wanted} on" if wanted else f"{self.path} is empty"
            )
        if "\0" in header.cells[0]:
            raise self._not_text(header.line)
        self.header_line, self.delimiter = header.line, header.delimiter
        self._has_spaces = f"{self.delimiter} " in lines[header.line - 1].rstrip()
        self._header_cells = header.cells
        self._named = [index for index, cell in enumerate(header.cells) if cell.strip()]
        self.names = [header.cells[index].strip() for index in self._named]

    def batches(self, skipped_lines: int = 0) -> Iterator[list[tuple[str, ...]]]:
        """The rows that hold data, a batch at a time, as one tuple of cells for each of `names`."""
        width = len(self._header_cells)
        with self._reader(skipped_lines) as reader:
            try:
                for rows in in_batches(reader):
                    self.between_batches()
                    is_regular = width == len(self._named) and set(map(len, rows)) == {width}
                    columns = list(zip(*rows, strict=True)) if is_regular else []
                    # A blank row, or a repeated header, shows in the first column.
                    if (
                        not columns
                        or not all(map(str.strip, columns[0]))
                        or self._header_cells[0] in columns[0]
                    ):
                        columns = list(zip(*filter(None, map(self._data, rows)), strict=True))
                    if columns:
                        yield columns
            except csv.Error:
                for _ in self.numbered_rows():  # meets the same fault, and knows its line
                    pass
                raise Invalid(f"{self.path} changed while it was read") from None

    @property
    def is_plain(self) -> bool:
        """Whether its lines can be taken apart by the delimiter and quotes alone."""
        is_all_named = len(self._named) == len(self._header_cells)
        return is_all_named and not self._has_spaces and self.delimiter in ",;|\t"

    def blocks(self) -> Iterator[str]:
        """The text below the header, in pieces that end with a line."""
        with self._open() as text:
            self._rows_of(text)
            while block := text.read(BLOCK_CHARACTERS):
                yield block + text.readline()

    def numbered_rows(self) -> Iterator[tuple[int, list[str]]]:
        """The same rows, one by one, each with the line on which it starts."""
        with self._reader() as reader:
            line = self.header_line + reader.line_num
            try:
                for cells in reader:
                    if data := self._data(cells):
                        yield line, data
                    line = self.header_line + reader.line_num
            except csv.Error as error:
                raise Invalid(f"{self.path}:{line}: {_explained(error)}") from None

    def place(self, number: int) -> str:
        """Where the row with this number, counted from 1, is."""
        found = next(islice(self.numbered_rows(), number - 1, None), None)
        return f"{self.path}:{found[0]}" if found else self.path

    def _data(self, cells: list[str]) -> list[str] | None:
        """A row's cells under the named columns, or None if it holds no data."""
        if not "".join(cells).strip(" \t\xa0\x1a") or (cells == self._header_cells and len(self._named) > 1):
            return None
        if len(cells) > self._named[-1]:
            data = [cells[index] for index in self._named]
            if "".join(data).strip() == "".join(cells).strip():
                return data
        if len(cells) == len(self._header_cells):
            stray = next(at for at, cell in enumerate(cells) if cell.strip() and at not in self._named)
            raise csv.Error(
                f"column {stray + 1} has a value, but no name in the header (line {self.header_line})"
            )
        raise csv.Error(
            f"the row has {len(cells)} field{'s' * (len(cells) > 1)}, "
            f"and the header (line {self.header_line}) has {len(self._header_cells)}"
        )

    @contextmanager
    def _reader(self, skipped_lines: int = 0) -> Iterator[Any]:
        with self._open() as text:
            reader = self._rows_of(text)
            deque(islice(text, skipped_lines), maxlen=0)
            yield reader

    def _rows_of(self, text: TextIO) -> Any:
        """A reader that has passed the header."""
        deque(islice(text, self.header_line - 1), maxlen=0)
        spaces = self._has_spaces and self.delimiter != " "
        reader = csv.reader(text, delimiter=self.delimiter, skipinitialspace=spaces, strict=True)
        try:
            next(reader, None)
        except csv.Error as error:
            raise Invalid(f"{self.path}:{self.header_line}: {_explained(error)}") from None
        return reader

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with open(self.path, encoding=self._encoding, newline="") as text:
                yield text
        except OSError as error:
            raise Invalid(f"cannot read {self.path}: {error.strerror}") from None
        except UnicodeDecodeError:
            with open(self.path, encoding=self._encoding, errors="replace") as text:
                line = next((number for number, each in enumerate(text, 1) if "\ufffd" in each), 1)
            raise self._not_text(line) from None
        except UnicodeError:  # UTF-16 without its mark
            raise self._not_text(1) from None

    def _not_text(self, line: int) -> Invalid:
        return Invalid(
            f"{self.path}:{line}: this is not {self._options.encoding} text; save it as CSV UTF-8, "
            "or set `encoding` (Excel's plain CSV is often cp1252, and its Unicode text is utf-16)"
        )


def _explained(error: csv.Error) -> str:
    text = str(error)
    if "field limit" in text:
        return f"a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters; is a quote left open?"
    if "end of data" in text:
        return "a quote is opened and never closed"
    if "expected after" in text:
        return 'a quoted field goes on after its closing quote; a quote inside one is written ""'
    return text
