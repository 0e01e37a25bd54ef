"""What is kept, and every query on it, for whichever database holds it.

`journal` is the history, and the truth about each run. A commit appends to it and seldom touches more, so
that syncing it costs as few pages as can be. `runs` repeats each run's own record, to list and find runs by.
`records` is a key-value table for all else: pipelines, versions, tokens, request ids and schema runs.
"""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from loadplan_machines.core.journal import Batch, decode_run, encode
from loadplan_machines.core.tree import Run
from loadplan_machines.errors import ArchiveError, WrongState
from loadplan_machines.tables.run import LIVE

FORMAT = 1

# An entry's position is its `seq` shifted by this, plus one for each entry without events since. So one key
# both orders the entries and finds a sequence number, and no second index has to be synced.
_SEQ_SHIFT = 20

type Statement = tuple[str, Sequence[Sequence[Any]]]  # to be executed once for each row of parameters


def check_format(store: object, version: int) -> None:
    if version > FORMAT:
        raise WrongState(
            f"the store {store} has format {version}, and this loadplan reads up to {FORMAT};"
            " upgrade loadplan"
        )


def schema(key: str, text: str, blob: str) -> list[str]:
    """The tables, given the types for an integer key, for text that sorts by bytes, and for bytes."""
    return [
        f"create table journal (position {key} primary key, run bigint not null, root bigint not null,"
        f" events {blob}, changes {blob})",
        "create index journal_by_run on journal (run, position)",
        "create index journal_by_root on journal (root, position) where root > 0",
        f"create table runs (number {key} primary key, id {text} not null unique, pipeline {text} not null,"
        f" state {text} not null, parent {text} not null, root bigint not null,"
        f" ended_at double precision not null, record {blob} not null)",
        "create index runs_by_state on runs (state, number)",
        "create index runs_by_pipeline on runs (pipeline, number)",
        "create index runs_by_root on runs (root, number) where root > 0",
        f"create table records (kind {text} not null, name {text} not null, value {blob} not null,"
        " written_at double precision not null, primary key (kind, name))",
    ]


_APPEND = "insert into journal values (?, ?, ?, ?, ?)"
_SAVE_RUN = (
    "insert into runs values (?, ?, ?, ?, ?, ?, ?, ?) on conflict (number) do update"
    " set state = excluded.state, ended_at = excluded.ended_at, record = excluded.record"
)
_PUT = (
    "insert into records values (?, ?, ?, ?) on conflict (kind, name) do update"
    " set value = excluded.value, written_at = excluded.written_at"
)
_DELETE = "delete from records where kind = ? and name = ?"


class RunFilter(NamedTuple):
    pipeline: str = ""
    states: Sequence[str] = ()
    parent: str = ""
    top_level: bool = False
    root: int = 0


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


class Store(ABC):
    """Every method raises ArchiveError while the database cannot be used."""

    def __init__(self) -> None:
        self._position = 0
        self.pruned_through = 0  # some events up to here are gone

    @abstractmethod
    def _read(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def _write(self, statements: Sequence[Statement]) -> None:
        """Execute all of them or none, and return only when they are on disk."""

    @abstractmethod
    def close(self) -> None: ...

    def damage(self, why: Exception) -> ArchiveError:
        """The error to raise when what was read makes no sense."""
        return ArchiveError(f"the store is damaged ({why})")

    def find_end(self) -> int:
        """The last stored sequence number. Call it before the first commit, and after one that failed."""
        self.pruned_through = int(self.record("store", "pruned_through") or 0)
        [(position,)] = self._read("select coalesce(max(position), 0) from journal")
        self._position = max(position, self.pruned_through << _SEQ_SHIFT)
        return self._position >> _SEQ_SHIFT

    def commit(self, batch: Batch) -> None:
        position, rows = self._position, []
        for entry in batch.entries:
            position = max(position + 1, entry.seq << _SEQ_SHIFT)
            events = encode(entry.events) if entry.events else None
            rows.append((position, entry.run_number, entry.root_number, events, entry.changes))
        statements: list[Statement] = [(_APPEND, rows)] if rows else []
        if batch.runs:
            runs = [
                (
                    run.number,
                    run.id,
                    run.pipeline,
                    run.state,
                    run.parent_run,
                    run.root_number,
                    run.ended_at,
                    encode(run),
                )
                for run in batch.runs
            ]
            statements.append((_SAVE_RUN, runs))
        if batch.records:
            now, records = time.time(), batch.records.items()
            statements.append((_PUT, [(*key, value, now) for key, value in records if value is not None]))
            statements.append((_DELETE, [key for key, value in records if value is None]))
        self._write(statements)
        self._position = position

    def put(self, kind: str, key: str, value: bytes) -> None:
        """Write one record in a commit of its own."""
        self._write([(_PUT, [(kind, key, value, time.time())])])

    def note_restore(self) -> None:
        """Have the engine continue no run by itself, and refuse old cursors, as after any restore."""
        self.put("store", "history", secrets.token_hex(8).encode())
        self.put("store", "restored", b"")

    # Records

    def record(self, kind: str, key: str) -> bytes | None:
        rows = self._read("select value from records where kind = ? and name = ?", (kind, key))
        return rows[0][0] if rows else None

    def records(self, kind: str) -> dict[str, bytes]:
        return dict(self._read("select name, value from records where kind = ? order by name", (kind,)))

    # Runs

    def history(self, run_id: str) -> list[bytes] | None:
        query = (
            "select changes from journal where run = (select number from runs where id = ?)"
            " and changes is not null order by position"
        )
        return [changes for (changes,) in self._read(query, (run_id,))] or None

    def summary(self, run_id: str) -> Run | None:
        """A run's own record, without its steps."""
        rows = self._read("select record from runs where id = ?", (run_id,))
        return decode_run(rows[0][0]) if rows else None

    def live_run_ids(self) -> list[str]:
        rows = self._read(f"select number, id from runs where state in ({_marks([*LIVE])})", [*LIVE])
        return [run_id for _, run_id in sorted(rows)]

    def ids_starting(self, prefix: str, limit: int) -> list[str]:
        query = "select id from runs where id >= ? and id < ? order by id limit ?"
        return [run_id for (run_id,) in self._read(query, (prefix, prefix + "\x7f", limit))]

    def summaries(self, wanted: RunFilter, before_number: int, limit: int) -> list[Run]:
        """Newest first. A `before_number` of 0 starts at the newest of all."""
        tests: list[tuple[object, str, Sequence[object]]] = [
            (before_number, "number < ?", [before_number]),
            (wanted.pipeline, "pipeline = ?", [wanted.pipeline]),
            (wanted.parent, "parent = ?", [wanted.parent]),
            (wanted.top_level, "parent = ''", []),
            (wanted.root, "root > 0 and root = ?", [wanted.root]),
        ]
        conditions = [test for applies, test, _ in tests if applies]
        values = [value for applies, _, values in tests if applies for value in values]
        # One query for each state reads only the rows that it returns; `in` would sort all that match.
        rows = []
        for state in set(wanted.states) or [""]:
            where = " and ".join([*conditions, "state = ?" if state else "1 = 1"])
            query = f"select number, record from runs where {where} order by number desc limit ?"
            rows += self._read(query, [*values, state, limit] if state else [*values, limit])
        return [decode_run(record) for _, record in sorted(rows, reverse=True)[:limit]]

    # Events

    def events_after(self, seq: int, root: int, limit: int) -> list[bytes]:
        """The next entries' events, of all runs or of one family. The first entry may begin before `seq`."""
        start = (seq + 1) << _SEQ_SHIFT
        rows = []
        for test in ("run = ? and", "root > 0 and root = ? and") if root else ("",):
            query = (
                f"select position, events from journal where {test} position >= ? and events is not null"
                " order by position limit ?"
            )
            rows += self._read(query, (root, start, limit) if root else (start, limit))
        return [events for _, events in sorted(rows)[:limit]]

    # Pruning

    def old_families(self, ended_before: float, after_number: int, limit: int) -> list[int]:
        """The numbers of top runs that ended before then, as did all that they called."""
        query = (
            "select number from runs as top where root = 0 and number > ? and ended_at > 0 and ended_at < ?"
            " and not exists (select 1 from runs where root > 0 and root = top.number"
            " and (ended_at = 0 or ended_at >= ?)) order by number limit ?"
        )
        return [number for (number,) in self._read(query, (after_number, ended_before, ended_before, limit))]

    def family_members(self, roots: Sequence[int]) -> dict[int, str]:
        """The ids of these top runs and their descendants, by number."""
        tests = (f"number in ({_marks(roots)})", f"root > 0 and root in ({_marks(roots)})")
        return dict(
            row for test in tests for row in self._read(f"select number, id from runs where {test}", roots)
        )

    def delete_runs(self, numbers: Sequence[int]) -> None:
        last = "select coalesce(max(position), 0) from journal where run = ?"
        through = max(self._read(last, (number,))[0][0] >> _SEQ_SHIFT for number in numbers)
        through = max(through, self.pruned_through)
        keys = [(number,) for number in numbers]
        self._write(
            [
                ("delete from journal where run = ?", keys),
                ("delete from runs where number = ?", keys),
                (_PUT, [("store", "pruned_through", str(through).encode(), time.time())]),
            ]
        )
        self.pruned_through = through

    def delete_old_records(self, kind: str, written_before: float) -> None:
        self._write([("delete from records where kind = ? and written_at < ?", [(kind, written_before)])])
