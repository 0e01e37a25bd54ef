"""The runs that an engine holds, and the loop that moves them until nothing more can happen."""

from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple, Protocol

from loadplan_machines.core import (
    approvals,
    children,
    faults,
    groups,
    loading,
    pipelines,
    runs,
    steering,
    steps,
    tasks,
)
from loadplan_machines.core.catalog import Catalog, PipelineRecord
from loadplan_machines.core.journal import Journal
from loadplan_machines.core.slots import Slots, needs_of
from loadplan_machines.core.timers import Timers
from loadplan_machines.core.tree import LATE, Node, Run, Surroundings
from loadplan_machines.errors import ArchiveError, NotFound
from loadplan_machines.outcome import Outcome
from loadplan_machines.tables.run import ACTIVE, LIVE

# About how many steps one `settle` may move, so that a huge run cannot keep the engine from others.
FUEL = 300

type Subject = Node | Run | PipelineRecord

_ADVANCE: dict[str, Callable[[Node], None]] = {
    "serial": groups.advance_serial,
    "parallel": groups.advance_parallel,
    "case": groups.advance_case,
    "for_each": groups.advance_loop,
    "call": children.advance_call,
    "wait": children.advance_wait,
    "approval": approvals.advance,
}


class Archive(Protocol):
    """What has been committed."""

    def history(self, run_id: str) -> Iterable[bytes] | None:
        """A run's stored changes, oldest first."""

    def record(self, kind: str, key: str) -> bytes | None: ...

    def records(self, kind: str) -> dict[str, bytes]: ...


class Settings(NamedTuple):
    surroundings: Surroundings  # of the runs that bring none
    new_id: Callable[[], str]
    on_server: bool = True
    max_tasks: int = 64
    has_broker: bool = False
    shares_store: bool = False  # an engine on another machine may have left tasks running


class Core:
    def __init__(self, archive: Archive, settings: Settings, seq: int) -> None:
        self.archive = archive
        self.settings = settings
        self.new_id = settings.new_id
        self.journal = Journal(seq)
        self.effects: list[tasks.Effect] = []
        self.bugs: list[Exception] = []
        self.catalog = Catalog(self)
        self.slots = Slots(settings.max_tasks)
        self.timers: Timers[Subject] = Timers()
        self.tries: dict[str, Node] = {}
        self.live: dict[str, Run] = {}
        self.ended: dict[str, Run] = {}  # a cache, which may be emptied after any commit
        self.active: defaultdict[str, dict[Run, None]] = defaultdict(dict)
        self.queued: defaultdict[str, dict[Run, None]] = defaultdict(dict)
        self.draining = False  # Nothing more starts.
        self.fuel = FUEL
        self._agenda: deque[Subject] = deque()
        self._out_of_fuel: list[Node] = []
        self._watchers: dict[str, dict[Node | Run, None]] = {}
        self._live_but_not_loaded: Container[str] = ()

    def rehearsal(self) -> Core:
        """A core on which a command can be tried and thrown away. Everything must have been committed."""
        copy = Core(self.archive, self.settings, self.journal.seq)
        copy.journal.now, copy._live_but_not_loaded = self.journal.now, self.live
        copy.catalog.share_definitions(self.catalog)
        return copy

    # Finding things

    def record(self, kind: str, key: str) -> bytes | None:
        uncommitted = self.journal.records
        return uncommitted[kind, key] if (kind, key) in uncommitted else self.archive.record(kind, key)

    def find(self, run_id: str) -> Run | None:
        run = self.live.get(run_id) or self.ended.get(run_id)
        if run is None and (history := self.archive.history(run_id)) is not None:
            run = loading.load(self, history)
            self._sort(run)
        return run

    def run(self, run_id: str) -> Run:
        if run := self.find(run_id):
            return run
        raise NotFound(f"there is no run '{run_id}'")

    def live_run(self, run_id: str) -> Run | None:
        if run_id in self._live_but_not_loaded:
            self.run(run_id)
        return self.live.get(run_id)

    def surroundings(self, run: Run) -> Surroundings:
        return run.surroundings or self.settings.surroundings

    def _sort(self, run: Run) -> None:
        is_live = run.state in LIVE
        (self.ended if is_live else self.live).pop(run.id, None)
        (self.live if is_live else self.ended)[run.id] = run
        # Stopped runs leave the line at once, or each that ends would look past all the others.
        is_in_line = run.state == "queued" and not run.stop
        for found, belongs in ((self.active, run.state in ACTIVE), (self.queued, is_in_line)):
            if belongs:
                found[run.pipeline].setdefault(run)
            else:
                found[run.pipeline].pop(run, None)

    def file(self, run: Run) -> None:
        """Take note of a run's new state, and poke whatever it may set free."""
        self._sort(run)
        if run.state != "queued" and (following := runs.next_in_line(self.queued[run.pipeline])):
            self.poke(following)
        if run.state in LIVE:
            return
        self.timers.cancel(run)
        self.slots.forget(run)
        for watcher in self._watchers.pop(run.id, ()):
            if watcher.watching:
                watcher.watching.discard(run.id)
                if not watcher.watching:
                    self.poke(watcher)

    def have_ended(self, watcher: Node | Run, run_ids: Iterable[str]) -> bool:
        """Whether these runs have all ended. If not, the watcher is poked when they have."""
        if not watcher.watching:
            watcher.watching = {run_id for run_id in run_ids if self.live_run(run_id)}
            for run_id in watcher.watching:
                self._watchers.setdefault(run_id, {})[watcher] = None
        return not watcher.watching

    # Inputs. Commands are the functions of `steering`, `restart`, `marks`, `rollback` and `pipelines`.

    def take_over(self, run_ids: Iterable[str], alive: Container[str] = ()) -> None:
        """Load the live runs, and hold the tries that workers still have. Remote workers keep theirs."""
        for run in map(self.run, run_ids):
            for node in steering.busy_nodes(run):
                is_elsewhere = not node.queued and (node.spec.queue or self.settings.shares_store)
                if node.try_id and (node.try_id in alive or is_elsewhere):
                    self.tries[node.try_id] = node
                    self.slots.hold(node, needs_of(node))

    def recover(self, *, is_restored: bool = False) -> None:
        """What an engine does with the live runs that it has taken over from another.

        A store that was restored from a backup does not know what ran since, so nothing goes on by itself.
        """
        found = list(self.live.values())
        for pipeline in list(self.catalog.applied.values()) if is_restored else ():
            pipeline.fired_through = self.journal.now
            self.catalog.save(pipeline)
        for run in found:
            if is_restored:
                run.on_server = False
                self.journal.save_run(run)
            if run.state != "suspended":
                steering.suspend(run)
        if self.settings.on_server:
            # Those that were active get their room back before those that were queued.
            for run in sorted(found, key=lambda run: (run.suspended_from == "queued", run.asked_at)):
                if run.on_server:
                    steering.carry_on(run)
        self.wake_schedules()

    def wake_all(self) -> None:
        """Go on with runs that this same engine had before it had to read them again."""
        for run in list(self.live.values()):
            if run.state != "suspended":
                steering.wake(run)
        self.wake_schedules()

    def wake_schedules(self) -> None:
        self._agenda += self.catalog.applied.values() if self.settings.on_server else ()

    def finish(self, try_id: str, outcome: Outcome) -> None:
        """An outcome for any try but the current one is dropped."""
        node = self.tries.get(try_id)
        if node is None:
            return
        try:
            if node.run.fault:
                tasks.release(node)
                self.poke(node.run)
            else:
                tasks.finish(node, outcome)
        except Exception as error:
            self._contain(node, error)

    def claim(self, try_id: str) -> tasks.Start | None:
        """Give an offered try to the first remote worker that asks."""
        node = self.tries.get(try_id)
        return tasks.claim(node) if node and node.queued and not node.halting and not self.draining else None

    def tick(self, now: float) -> None:
        self.journal.now = now
        self._agenda += self.timers.take_due(now)

    # Moving

    def poke(self, subject: Subject) -> None:
        self._agenda.append(subject)

    def poke_later(self, group: Node) -> None:
        """Let a group that has run out of fuel go on in the next `settle`."""
        self._out_of_fuel.append(group)

    def advance(self, node: Node) -> None:
        run = node.run
        if run.fault or (run.state not in ACTIVE and not (run.state == "queued" and node.zone == LATE)):
            return
        if not node.busy:
            if node.child_restart and node.state != "pending" and run.root.state == "pending":
                children.revive(node)
        elif node.handling:
            steps.after_handler(node)
        else:
            if node.deadline and node.deadline <= self.journal.now and not node.aborted:
                steps.abort(node, "timeout")
            _ADVANCE.get(node.spec.kind, tasks.advance)(node)

    def _attend(self, subject: Subject) -> None:
        try:
            if isinstance(subject, Node):
                self.advance(subject)
            elif isinstance(subject, PipelineRecord):
                pipelines.advance(self, subject)
            elif subject.state in LIVE and subject.state != "suspended":
                (faults.advance if subject.fault else runs.advance)(subject)
        except Exception as error:
            self._contain(subject, error)

    def _contain(self, subject: Subject, error: Exception) -> None:
        if isinstance(error, ArchiveError):
            raise error
        self.bugs.append(error)
        if not isinstance(subject, PipelineRecord):
            faults.contain(subject.run if isinstance(subject, Node) else subject, error)

    def _refuel(self) -> None:
        self.fuel = FUEL
        if self._out_of_fuel:
            self._agenda += dict.fromkeys(self._out_of_fuel)
            self._out_of_fuel.clear()

    def drain(self) -> None:
        """Attend to every poke, however long that takes, and launch nothing."""
        while self._agenda or self._out_of_fuel:
            self._refuel()
            self._attend(self._agenda.popleft())

    def settle(self) -> bool:
        """Move everything that can move, and tell whether that is done or the fuel ran out first."""
        self._refuel()
        agenda = self._agenda
        while True:
            while agenda:
                self._attend(agenda.popleft())
            self._launch_all()
            if not agenda or self.fuel <= 0:
                return not (agenda or self._out_of_fuel)

    def _launch_all(self) -> None:
        while not self.draining and (node := self.slots.take_next()):
            self.fuel -= 1
            try:
                tasks.launch(node)
            except Exception as error:
                self._contain(node, error)
