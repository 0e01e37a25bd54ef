"""Where a step stands, which decides what it may read, write and jump to."""

from dataclasses import dataclass, field
from typing import NamedTuple

from loadplan_machines.errors import suggestion


@dataclass
class Scope:
    """The variables that are written in one loop item, in one undo, or outside all of those."""

    parent: Scope | None = None
    writes: list[tuple[str, int]] = field(default_factory=list)  # name and line, in the file's order
    names: set[str] = field(default_factory=set)

    def write(self, name: str, line: int) -> None:
        self.writes.append((name, line))
        self.names.add(name)

    def has(self, name: str) -> bool:
        return name in self.names or (self.parent is not None and self.parent.has(name))


class Siblings(NamedTuple):
    """A step's position in its group, and that group's own."""

    group: str  # "serial", "case" or "parallel"; or, for steps that no jump may leave, what they are
    positions: dict[str, int]
    at: int
    outer: Siblings | None


class Place(NamedTuple):
    scope: Scope
    siblings: Siblings | None = None
    depth: int = 0
    has_item: bool = False
    has_error: bool = False
    sees_all: bool = False  # a handler or a connection, which may be used inside any loop
    limited_by: str = ""  # the handler or undo that it is in, as a message calls it


def jump_problem(siblings: Siblings | None, target: str | None) -> str:
    """Why a step cannot go to a target, or to the pipeline's end (None). Empty if it can."""
    objection, levels, barrier = "", [], ""
    while siblings is not None:
        position = siblings.positions.get(target or "")
        if siblings.group == "parallel":
            barrier = barrier or "a parallel"
        if position is None:
            pass
        elif barrier:
            objection = objection or f"a jump cannot leave {barrier}"
        elif siblings.group == "case":
            objection = objection or f"'{target}' is a branch of a case, which no jump can go to"
        elif position > siblings.at:
            return ""
        else:
            objection = objection or f"'{target}' does not come later; a jump cannot go backwards"
        if siblings.group not in ("serial", "case", "parallel"):
            barrier = barrier or siblings.group
        levels.append(siblings)
        siblings = siblings.outer
    if target is None:
        return barrier and f"'stop' cannot leave {barrier}"
    names = (name for level in levels for name, position in level.positions.items() if position > level.at)
    unknown = f"no later sibling of this step, or of one around it, is named '{target}'"
    return objection or unknown + suggestion(target, names)
