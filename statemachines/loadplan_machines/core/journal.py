"""What inputs have changed since the last commit, and the only way to change a state.

The stored history is a list of entries. Each has some events of one run and, in its last entry of a commit,
the records that changed. Loading a run is reading its entries and keeping the last record of each path.
"""

from typing import Any, NamedTuple

from msgspec import Struct, msgpack

from loadplan_machines.core.records import Event, Given, Packed, UndoRecord
from loadplan_machines.core.tree import Node, Run
from loadplan_machines.tables.run import RUN
from loadplan_machines.tables.step import STEP

MAX_TEXT_CHARS = 8000


class Changes(Struct, omit_defaults=True):
    run: Run | None = None
    steps: dict[str, Node] = {}
    whole: bool = False  # `steps` replaces all earlier ones, as the tree has another shape now
    given: list[Given] = []
    child_runs: list[str] = []
    undo_records: list[UndoRecord] = []
    undo_results: dict[int, str] = {}


def _stored_form(value: Packed) -> bytes:
    return value.data


def _from_stored_form(_kind: type, data: Any) -> Packed:
    return Packed(data)


encode = msgpack.Encoder(enc_hook=_stored_form).encode
decode_changes = msgpack.Decoder(Changes, dec_hook=_from_stored_form).decode
decode_events = msgpack.Decoder(list[Event]).decode
decode_run = msgpack.Decoder(Run).decode


def clipped(text: str) -> str:
    if len(text) <= MAX_TEXT_CHARS:
        return text
    return f"{text[: MAX_TEXT_CHARS // 2]}\n[…]\n{text[-MAX_TEXT_CHARS // 2 :]}"


class Entry(Struct):
    run_number: int  # 0 for the events of other machines
    root_number: int
    seq: int  # of its last event or, if it has none, of the last one before it
    events: list[Event]
    changes: bytes | None = None


class Batch(NamedTuple):
    """One transaction's worth."""

    entries: list[Entry]
    runs: list[Run]  # those whose own record changed
    records: dict[tuple[str, str], bytes | None]


class Journal:
    def __init__(self, seq: int) -> None:
        self.seq = seq
        self.now = 0.0
        self.records: dict[tuple[str, str], bytes | None] = {}
        self._entries: list[Entry] = []
        self._unsaved: dict[Run, Entry | None] = {}
        self._changed_runs: dict[Run, None] = {}

    @property
    def is_empty(self) -> bool:
        return not (self._entries or self._unsaved or self.records)

    def put(self, kind: str, key: str, value: bytes | None) -> None:
        """Write a record that belongs to no run, or delete it."""
        self.records[kind, key] = value

    def emit(self, event: Event, run: Run | None = None) -> None:
        event.seq = self.seq = self.seq + 1
        event.time = self.now
        entry = self._entry(run)
        entry.events.append(event)
        entry.seq = self.seq

    def _entry(self, run: Run | None) -> Entry:
        number = run.number if run else 0
        last = self._entries[-1] if self._entries else None
        if last is None or last.run_number != number or last.changes is not None:
            last = Entry(number, run.root_number if run else 0, self.seq, [])
            self._entries.append(last)
        if run:
            self._unsaved[run] = last
        return last

    def changes(self, run: Run) -> Changes:
        if run.unsaved is None:
            run.unsaved = Changes()
            self._unsaved.setdefault(run, None)
        return run.unsaved

    def save_run(self, run: Run) -> None:
        self.changes(run).run = run
        self._changed_runs[run] = None

    def seal(self, run: Run) -> None:
        """Fix a run's records as they are now, so that its history can be read up to this point."""
        if run.unsaved is not None:
            entry = self._unsaved[run] or self._entry(run)
            entry.changes, run.unsaved = encode(run.unsaved), None
        self._unsaved.pop(run, None)

    def take(self) -> Batch:
        for run in list(self._unsaved):
            self.seal(run)
        batch = Batch(self._entries, list(self._changed_runs), self.records)
        self._entries, self._changed_runs, self.records = [], {}, {}
        return batch


def save(node: Node) -> None:
    """Have a step's record stored as it stands at the next commit."""
    run = node.run
    (run.unsaved or run.core.journal.changes(run)).steps[node.path] = node


def warnings_of(node: Node) -> int:
    return node.tolerated if node.state == "succeeded" else node.state == "ignored"


def move(
    node: Node,
    trigger: str,
    *,
    to: str = "",
    reason: str = "",
    error: str = "",
    actor: str = "",
    note: str = "",
) -> None:
    """Take a row of the step machine."""
    run, before, warnings = node.run, node.state, warnings_of(node)
    STEP.fire(node, trigger, to)
    journal = run.core.journal
    journal.emit(
        Event(
            "step",
            run.pipeline,
            run.id,
            run.parent_run,
            run.attempt,
            node.path,
            before,
            node.state,
            trigger,
            reason=reason,
            error=error,
            actor=actor,
            note=note,
        ),
        run,
    )
    save(node)
    if change := warnings_of(node) - warnings:
        run.warnings += change
        journal.save_run(run)


def record_run_event(run: Run, before: str, trigger: str, actor: str = "", note: str = "") -> None:
    event = Event("run", run.pipeline, run.id, run.parent_run, run.attempt, "", before, run.state, trigger)
    event.actor, event.note = actor, note
    if run.failure and trigger in ("fail", "fail_rollback"):
        event.reason, event.error = run.failure.reason, run.failure.message
    run.core.journal.emit(event, run)
    run.last_seq = event.seq
    run.core.journal.save_run(run)
    run.core.file(run)


def move_run(run: Run, trigger: str, *, to: str = "", actor: str = "", note: str = "") -> None:
    """Take a row of the run machine."""
    before = run.state
    RUN.fire(run, trigger, to)
    record_run_event(run, before, trigger, actor, note)
