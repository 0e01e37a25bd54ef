"""The one place where states change.

A lifecycle is a table of rows, run by one `transitions` machine that all its subjects share: registering
each step as a model would cost more than the step itself. A subject is any object with a `state`.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, Protocol

from transitions import EventData, Machine


class Subject(Protocol):
    state: str


class Row(NamedTuple):
    trigger: str
    source: str
    dest: str


def rows(trigger: str, sources: str, dests: str = "") -> list[Row]:
    """A row from each of the space-separated sources to each dest, or back to itself if none is given."""
    return [Row(trigger, source, dest) for source in sources.split() for dest in dests.split() or [source]]


def _leads_to(dest: str, data: EventData) -> bool:
    return bool(data.args == (dest,))


class Lifecycle:
    def __init__(self, name: str, states: Iterable[str], table: Iterable[Row]) -> None:
        self.name = name
        self.states = tuple(states)
        self.table = tuple(table)
        self._dests: dict[tuple[str, str], list[str]] = {}
        for row in self.table:
            self._dests.setdefault((row.trigger, row.source), []).append(row.dest)
        machine = Machine(
            model=None, states=self.states, initial=self.states[0], auto_transitions=False, send_event=True
        )
        for trigger, source, dest in self.table:
            forks = len(self._dests[trigger, source]) > 1
            machine.add_transition(trigger, source, dest, partial(_leads_to, dest) if forks else None)
        self._events = machine.events

    def allows(self, trigger: str, state: str) -> bool:
        return (trigger, state) in self._dests

    def fire(self, subject: Subject, trigger: str, to: str = "") -> None:
        """Take a row, or raise. Where a trigger has several rows from one state, `to` picks among them."""
        if not self._events[trigger].trigger(subject, to):
            raise ValueError(f"no {self.name} row '{trigger}' from {subject.state} to {to}")
