"""The one place where states change.

A lifecycle is a table of rows, run by one `transitions` machine that all its subjects share: registering
each step as a model would cost more than the step itself. A subject is any object with a `state`.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from transitions import Event, EventData, Machine


class Subject(Protocol):
    state: str


class Row(NamedTuple):
    trigger: str
    source: str
    dest: str


def rows(trigger: str, sources: str, dests: str = "") -> list[Row]:
    """A row from each of the space-separated sources to each dest, or back to itself if none is given."""
    return [Row(trigger, source, dest) for source in sources.split() for dest in dests.split() or [source]]


class _Event(Event):
    """No row or state has a callback, and looking for them would take a tenth of the engine's time."""

    def _trigger(self, event_data: EventData) -> bool:
        subject: Any = event_data.model
        [to] = event_data.args
        for transition in self.transitions.get(subject.state, ()):
            if transition.dest and to in ("", transition.dest):
                self.machine.set_state(transition.dest, subject)
                return True
        return False


class _Machine(Machine):
    event_cls = _Event


class Lifecycle:
    def __init__(self, name: str, states: Iterable[str], table: Iterable[Row]) -> None:
        self.name = name
        self.states = tuple(states)
        self.table = tuple(table)
        self._allowed = {(row.trigger, row.source) for row in self.table}
        self._events = _Machine(
            model=None,
            states=self.states,
            initial=self.states[0],
            transitions=[list(row) for row in self.table],
            auto_transitions=False,
        ).events

    def allows(self, trigger: str, state: str) -> bool:
        return (trigger, state) in self._allowed

    def fire(self, subject: Subject, trigger: str, to: str = "") -> None:
        """Take a row, or raise. Where a trigger has several rows from one state, `to` picks among them."""
        if not self._events[trigger].trigger(subject, to):
            raise ValueError(f"no {self.name} row '{trigger}' from {subject.state} to {to or 'any state'}")
