"""A run's steps in tree order, pending ones too, without making a node for each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loadplan_machines.core.tree import FINALLY, LATE, UNDO, Node, Run, join
from loadplan_machines.language.definition import Step


class Place(NamedTuple):
    path: str
    spec: Step
    node: Node | None
    depth: int  # -1 for the root
    position: int = 0  # among the steps listed in its parent


def top(run: Run) -> Place:
    return Place("", run.root.spec, run.root, -1)


def _has_news(node: Node) -> bool:
    return any(inner.state != "pending" or inner.child_marks for inner in node.subtree())


def _holders(run: Run, node: Node) -> Iterator[Node]:
    """The holders whose steps are listed as this step's own. One that has not run is left out."""
    if node.handler and _has_news(node.handler):
        yield node.handler
    if node.parent:
        if undo := run.holders.get(join(node.path, UNDO)) if run.holders else None:
            yield undo
    else:
        if (late := run.holders.get(LATE)) and _has_news(late):
            yield late
        if final := run.open_holder(FINALLY):
            yield final


class Inside:
    """The steps listed directly inside one, by position."""

    def __init__(self, run: Run, place: Place) -> None:
        self._place = place
        node = place.node
        self._indexes: Sequence[int]
        if place.spec.kind != "for_each":
            self._indexes = range(len(place.spec.steps))
        elif node and not node.fixed:
            self._indexes = sorted(index for index, item in node.children.items() if _has_news(item))
        else:
            self._indexes = range(node.child_count if node else 0)
        self._held = (
            [(holder, i) for holder in _holders(run, node) for i in range(holder.child_count)] if node else []
        )
        self.count = len(self._indexes) + len(self._held)

    def at(self, position: int) -> Place:
        path, spec, node, depth, _ = self._place
        if position < len(self._indexes):
            index = self._indexes[position]
        else:
            node, index = self._held[position - len(self._indexes)]
            path = node.path
        name, child = node.child_spec(index) if node else (spec.steps[index].name, spec.steps[index])
        return Place(join(path, name), child, node.children.get(index) if node else None, depth + 1, position)

    def position_of(self, holder: str, name: str) -> int | None:
        if holder:
            names = [(held.spec.name, held.spec.steps[index].name) for held, index in self._held]
            return len(self._indexes) + names.index((holder, name)) if (holder, name) in names else None
        node = self._place.node
        index = node.position_of(name) if node else self._place.spec.positions.get(name)
        return self._indexes.index(index) if index is not None and index in self._indexes else None


def is_leaf(place: Place) -> bool:
    """A quick test: False does not promise that anything is listed inside."""
    node = place.node
    return not place.spec.steps and not (node and (node.handler or node.before_undo))


def locate(run: Run, path: str) -> Place | None:
    place, names = top(run), iter(path.split("/") if path else ())
    for name in names:
        inside = Inside(run, place)
        position = (
            inside.position_of(name, next(names, "")) if name[:1] == "@" else inside.position_of("", name)
        )
        if position is None:
            return None
        place = inside.at(position)
    return place


class Walk:
    """Every step in tree order. `bookmark` is where the next one is, to go on from in another walk."""

    def __init__(self, run: Run, bookmark: Sequence[int] = (0,)) -> None:
        self._run = run
        self._levels = [Inside(run, top(run))]
        self.bookmark = [bookmark[0]]
        for position in bookmark[1:]:
            if not 0 < self.bookmark[-1] <= self._levels[-1].count:
                break  # A restart has changed the tree since.
            self._levels.append(Inside(run, self._levels[-1].at(self.bookmark[-1] - 1)))
            self.bookmark.append(position)

    def __iter__(self) -> Iterator[Place]:
        levels, bookmark = self._levels, self.bookmark
        while levels:
            if bookmark[-1] >= levels[-1].count:
                levels.pop()
                bookmark.pop()
                continue
            place = levels[-1].at(bookmark[-1])
            bookmark[-1] += 1
            if not is_leaf(place):
                levels.append(Inside(self._run, place))
                bookmark.append(0)
            yield place
