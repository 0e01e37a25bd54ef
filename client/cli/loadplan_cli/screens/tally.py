"""What a run's events say of its steps, so that a live view need not have the engine search a large run."""

from collections import defaultdict
from itertools import islice

from loadplan import Event
from loadplan_cli.screens.words import BUSY_STATES, FAILED_STATES

# Of more busy or failed steps than this, the view chooses among those that came first.
MAX_PATHS_SORTED = 1000


class Tally:
    """One thread notes events while another reads. Each read of a collection is a single step in C."""

    def __init__(self) -> None:
        self._ended: defaultdict[tuple[str, str], set[str]] = defaultdict(set)  # by run and group
        self._paths: defaultdict[tuple[str, tuple[str, ...]], dict[str, None]] = defaultdict(dict)

    def note(self, event: Event) -> None:
        if event.machine != "step" or not (path := event.step):
            return
        run, before, state = event.run, event.from_state, event.state
        for states in (BUSY_STATES, FAILED_STATES):
            if state in states:
                self._paths[run, states][path] = None
            elif before in states:
                self._paths[run, states].pop(path, None)
        group, _, name = path.rpartition("/")
        if state == "pending":
            self._ended[run, group].discard(name)
        elif state not in BUSY_STATES and not name.startswith("@"):
            self._ended[run, group].add(name)
        # A group that resumes keeps its children that are done. No other needs its count again.
        if state == "succeeded" or event.trigger == "reset":
            self._ended.pop((run, path), None)

    def ended_in(self, run: str, group: str) -> int:
        return len(self._ended.get((run, group), ()))

    def paths(self, run: str, states: tuple[str, ...], limit: int) -> list[str]:
        """The first of the busy or of the failed steps, each followed by those inside it."""
        paths = list(islice(self._paths.get((run, states), ()), MAX_PATHS_SORTED))
        return sorted(paths, key=lambda path: [(len(name), name) for name in path.split("/")])[:limit]
