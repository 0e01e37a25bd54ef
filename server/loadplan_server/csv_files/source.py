"""A CSV file as the source of a copy."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice

from loadplan_machines.errors import Invalid
from loadplan_server.csv_files.cells import BadCell, Cells, Moments, Numbers, Truths, TwoWayCells
from loadplan_server.csv_files.file import CsvFile, CsvOptions
from loadplan_server.csv_files.guess import Guess, shape_of
from loadplan_server.csv_files.numbers import MARKS, read_number
from loadplan_server.csv_files.plain import plain_blocks
from loadplan_server.databases import Column, RowRejected
from loadplan_server.databases.columns import INTEGER_KINDS, Batch, Batches

SAMPLE_ROWS = 5000
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class CsvSource:
    native = False
    takes_text = False  # whether the target does: see `Database.takes_text`

    def __init__(self, path: str, options: CsvOptions, log: Callable[[str], None]) -> None:
        if options.decimal not in ("", *MARKS):
            raise Invalid(f'decimal is "." or ",", not "{options.decimal}"')
        if options.date_format:
            _check_date_format(options.date_format)
        self.file = CsvFile(path, options)
        self._options = options
        self._log = log
        self._guessed: list[Column] = []
        self._samples = True
        self._was_sampled = False
        self._readers: list[Cells] = []

    def new_columns(self) -> list[Column]:
        self._read_header([])
        for name in self.file.names:
            if shape_of(name) != "text" and not self._options.header_line:
                raise Invalid(
                    f"{self.file.path}:{self.file.header_line}: '{name}' looks like data, not a name; "
                    "add a header, or say which line it is with `header_line`"
                )
        guesses = [Guess(name, self._options.date_format) for name in self.file.names]
        count = 0
        for batch in self.file.batches():
            self._was_sampled = self._samples and count >= SAMPLE_ROWS
            if self._was_sampled:
                break
            for guess, cells in zip(guesses, batch, strict=True):
                guess.add(cells)
            count += len(batch[0])
        for guess in guesses:
            if guess.odd_one:
                self._log(f"column '{guess.name}' is made as text, as it holds {guess.odd_one[:60]!r}")
        self._guessed = [guess.column() for guess in guesses]
        return self._guessed

    def widen_sample(self) -> bool:
        """Have the next load choose types from the whole file. False if that could make no difference."""
        self._samples, self._guessed = False, []
        return self._was_sampled

    def names(self, target: list[Column]) -> list[str]:
        if not self._guessed:
            self._read_header([each.name for each in target])
        return self.file.names

    def batches(self, columns: list[Column]) -> Batches:
        self._readers = [self._reader(each) for each in self._guessed or columns]
        count, last = 0, []
        if self.takes_text:
            for batch in islice(self.file.batches(), 3):
                self._converted(batch, count)  # settles how the columns are spelt
                count += len(batch[0])
            count = 0
            for block in plain_blocks(self.file, self._readers):
                count += block.count("\n")
                yield block
        for batch in self.file.batches(skipped_lines=count):
            yield self._converted(batch, count)
            count, last = count + len(batch[0]), [cells[-1].strip() for cells in batch]
        if count > 2 and self._is_total(last):
            raise RowRejected("this row is the total of those above it; take it out", count)

    def _converted(self, batch: list[tuple[str, ...]], before: int) -> Batch:
        converted = []
        for name, reader, cells in zip(self.file.names, self._readers, batch, strict=True):
            try:
                converted.append(reader.convert(cells))
            except BadCell as error:
                number = before + [cell.strip() for cell in cells].index(error.text) + 1
                raise RowRejected(f"column '{name}': {error}", number) from None
        return list(zip(*converted, strict=True))

    def place(self, rejection: RowRejected) -> str:
        if rejection.number:
            return self.file.place(rejection.number)
        # All that is known is the key, in the database's own spelling.
        names = [name.casefold() for name in self.file.names]
        key = {
            names.index(name.casefold()): value
            for name, value in rejection.key.items()
            if name.casefold() in names
        }
        for line, cells in self.file.numbered_rows() if key else ():
            if all(self._readers[index].convert([cells[index]])[0] == value for index, value in key.items()):
                return f"{self.file.path}:{line}"
        return self.file.path

    def _read_header(self, known: list[str]) -> None:
        self.file.read_header(known)
        if self.file.header_line > 1 and not self._options.header_line:
            self._log(f"{self.file.path}: the header is on line {self.file.header_line}")

    def _reader(self, column: Column) -> Cells:
        guessed = bool(self._guessed)
        if column.kind in (*INTEGER_KINDS, "decimal", "float"):
            numbers = Numbers(column, self._options.decimal, self._look_ahead, guessed=guessed)
            numbers.delimiter = self.file.delimiter
            return numbers
        if column.kind in ("date", "timestamp", "timestamptz"):
            return Moments(column, self._options.date_format, self._look_ahead, guessed=guessed)
        return Truths(guessed=guessed) if column.kind == "boolean" else Cells()

    def _look_ahead(self, asking: TwoWayCells) -> str:
        """How the column is spelt: by its own cells, or else by the others of its sort, if they agree."""
        open_questions = {
            index: each for index, each in enumerate(self._readers) if isinstance(each, type(asking))
        }
        answers = set()
        for batch in self.file.batches():
            for index, reader in list(open_questions.items()):
                texts = (
                    text
                    for text in map(str.strip, dict.fromkeys(batch[index]))
                    if text and not text.isdigit()
                )
                if way := next(filter(None, map(reader.evidence, texts)), None):
                    if reader is asking:
                        return way
                    answers.add(way)
                    del open_questions[index]
        return answers.pop() if len(answers) == 1 else ""

    def _is_total(self, last: Sequence[str]) -> bool:
        """Whether the last row is labelled as a total, and one of its numbers bears that out."""
        if not _TOTAL.fullmatch(next(filter(None, last), "")):
            return False
        sums = {(index, mark): Decimal(0) for index, text in enumerate(last) if text for mark in MARKS}
        for _, cells in self.file.numbered_rows():
            for index, mark in sums:
                sums[index, mark] += _amount(cells[index].strip(), mark)
        return any(total and total == 2 * _amount(last[index], mark) for (index, mark), total in sums.items())


def _amount(text: str, mark: str) -> Decimal:
    return Decimal((text and read_number(text, mark)) or 0)


def _check_date_format(form: str) -> None:
    probe = datetime(2027, 11, 23, tzinfo=UTC)
    try:
        is_whole = datetime.strptime(probe.strftime(form), form).date() == probe.date()
    except ValueError, re.error:
        is_whole = False
    if not is_whole:
        raise Invalid(f'date_format gives the day, month and year as in "%d/%m/%Y"; "{form}" does not')
