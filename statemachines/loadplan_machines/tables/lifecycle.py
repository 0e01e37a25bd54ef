"""The one place where states change.

A lifecycle is a table of rows, run by one `transitions` machine that all its subjects share: registering
each step as a model would cost more than the step itself. A subject is any object with a `state`.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from transitions import EventData, Machine, Transition


class Subject(Protocol):
    state: str


class Row(NamedTuple):
    trigger: str
    source: str
    dest: str


def rows(trigger: str, sources: str, dests: str = "") -> list[Row]:
    """A row from each of the space-separated sources to each dest, or back to itself if none is given."""
    return [Row(trigger, source, dest) for source in sources.split() for dest in dests.split() or [source]]


class _Transition(Transition):
    """No row or state has a callback, and looking for them would be half of a transition's time."""

    def execute(self, event_data: EventData) -> bool:
        assert self.dest
        if event_data.args not in (("",), (self.dest,)):
            return False
        event_data.machine.set_state(self.dest, event_data.model)
        return True


class _Machine(Machine):
    transition_cls = _Transition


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
            raise ValueError(f"no {self.name} row '{trigger}' from {subject.state} to {to}")
