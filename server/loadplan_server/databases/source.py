"""A query as the source of a copy."""

import pickle
from contextlib import ExitStack
from functools import cached_property
from tempfile import TemporaryFile
from typing import Any, Self

from loadplan_server.databases.columns import Batches, Column, Rows
from loadplan_server.databases.database import Database, RowRejected
from loadplan_server.databases.survey import Survey


class QuerySource(ExitStack):
    """Runs its query once, and no sooner than it must: by then the target's locks are held."""

    def __init__(self, origin: Database, query: str, params: Any, target: Database) -> None:
        super().__init__()
        # A second connection to one SQLite file would wait for the first, for ever.
        self._is_target = target.shares_locks_with(origin)
        self._origin = target if self._is_target else origin
        self._query, self._params = query, params
        self.native = origin.is_same_kind(target)
        self._spooled: Batches | None = None
        self._reading = self.enter_context(ExitStack())

    def __enter__(self) -> Self:
        return self

    @cached_property
    def _rows(self) -> Rows:
        read = self._origin.read(self._query, self._params, native=self.native)
        rows = self._reading.enter_context(read)
        # The query may read the very table that is about to be emptied, or added to.
        return rows._replace(batches=self._spool(rows.batches)) if self._is_target else rows

    def new_columns(self) -> list[Column]:
        if self.native:
            return self._rows.columns
        columns = [each._replace(declared=None) for each in self._rows.columns]
        if not any(each.loose for each in columns):
            return columns
        survey = Survey(columns)
        self._spooled = self._spool(map(survey.see, self._rows.batches))
        return survey.columns()

    def names(self, target: list[Column]) -> list[str]:
        # Digits that SQLite holds as text must be checked on their way into a column of doubles.
        self.native &= not any(each.beyond_double for each in self._rows.columns)
        return [each.name for each in self._rows.columns]

    def batches(self, columns: list[Column]) -> Batches:
        yield from self._spooled or self._rows.batches
        self._reading.close()  # so that the source holds no lock while the target waits to commit

    def place(self, rejection: RowRejected) -> str:
        return f"row {rejection.number:,} of the source" if rejection.number else "a row of the source"

    def _spool(self, batches: Batches) -> Batches:
        """Read all the rows now, into a temporary file, and give them back from there."""
        file = self.enter_context(TemporaryFile())  # noqa: SIM115
        count = 0
        for batch in batches:
            pickle.dump(batch, file)
            count += 1
        self._reading.close()
        file.seek(0)
        return (pickle.load(file) for _ in range(count))
