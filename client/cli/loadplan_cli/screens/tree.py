"""A run's steps as a tree. Where they do not fit, it shows what is running and what has failed.

It asks the engine only for as many steps as it has room for.
"""

from loadplan import Client, Run, Step
from loadplan_cli.output import Line, Span, one_line
from loadplan_cli.screens.tally import Tally
from loadplan_cli.screens.words import BUSY_STATES, FAILED_STATES, counted, elapsed, state_column, state_word

MAX_NAME_WIDTH = 44
MAX_CHILD_RUNS_SHOWN = 8
MIN_CHILD_RUN_ROWS = 3
FAILED_STEPS_READ = 200
MAX_UNCOUNTED_CHILDREN = 5

type Row = tuple[str, str, str, Span]  # state, indented name, time, remark


def headline(run: Run) -> Line:
    facts = [run.pipeline, f"version {run.version}"]
    if run.attempt > 1:
        facts.append(f"attempt {run.attempt}")
    if run.start_time and run.state != "suspended":
        facts.append(elapsed(run.start_time, run.end_time))
    if run.warnings:
        facts.append(counted(run.warnings, "warning"))
    if run.late:
        facts.append("late")
    return ["Run ", Span(run.id, "bold"), " ", state_word(run.state), Span(f" ({', '.join(facts)})", "dim")]


def origins(failed: list[Step]) -> list[Step]:
    """Those of the failed steps that did not fail only because of one inside them."""
    return [step for step in failed if step.reason != "child" or step.kind in ("call", "wait")]


class Tree:
    def __init__(self, client: Client, tally: Tally | None = None) -> None:
        self._client = client
        self._tally = tally
        self._child_runs_left = 0

    def lines(self, run: str, room: int | None, attempt: int = 0) -> list[Line]:
        """At most `room` lines; with no room given, every step."""
        self._child_runs_left = MAX_CHILD_RUNS_SHOWN
        rows = self._rows(run, room, attempt, depth=0)
        width = min(MAX_NAME_WIDTH, max((len(name) for state, name, _, _ in rows if state), default=0))
        return [
            ["  ", state_column(state), *_cells(name, width, time, remark)]
            for state, name, time, remark in rows
        ]

    def _rows(self, run: str, room: int | None, attempt: int, depth: int) -> list[Row]:
        steps = self._client.steps(run, attempt=attempt, limit=room and room + 1)
        if room is None or len(steps) <= room:
            return self._nested(run, steps, room and room - len(steps), depth)
        failed = origins(self._first(run, attempt, FAILED_STATES, FAILED_STEPS_READ))
        busy = self._first(run, attempt, BUSY_STATES, room + 1)
        room -= 1
        shown_failed = failed[: max(room // 2, room - len(busy))]
        shown_busy = busy[: room - len(shown_failed)]
        spare = room - len(shown_busy) - len(shown_failed)
        rows = self._nested(run, shown_busy, spare, depth)
        rows += self._nested(run, shown_failed, room - len(rows) - len(shown_failed), depth)
        note = "... and more steps"
        note += ", some running" if len(busy) > len(shown_busy) else ""
        note += ", some failed" if len(failed) > len(shown_failed) else ""
        return [*rows, ("", "  " * depth + note, "", Span(""))]

    def _first(self, run: str, attempt: int, states: tuple[str, ...], limit: int) -> list[Step]:
        if not self._tally:
            return self._client.steps(run, attempt=attempt, states=states, limit=limit)
        paths = self._tally.paths(run, states, limit)
        return self._client.steps(run, states=states, paths=paths) if paths else []

    def _nested(self, run: str, steps: list[Step], spare: int | None, depth: int) -> list[Row]:
        """The steps' rows, and those of the child runs that need attention, as far as the spare room goes."""
        rows: list[Row] = []
        enclosing: list[str] = []
        for step in steps:
            path = step.path
            while enclosing and not path.startswith(enclosing[-1]):
                enclosing.pop()
            level = depth + len(enclosing)
            name = "  " * level + one_line(path.removeprefix(enclosing[-1]) if enclosing else path)
            enclosing.append(f"{path}/")
            rows.append((step.state, name, _time(step), self._remark(run, step)))
            has_room = self._child_runs_left and (spare is None or spare >= MIN_CHILD_RUN_ROWS)
            if step.child_run and has_room and step.state in BUSY_STATES + FAILED_STATES:
                self._child_runs_left -= 1
                inner = self._rows(step.child_run, spare, 0, level + 1)
                rows += inner
                spare = spare and spare - len(inner)
        return rows

    def _remark(self, run: str, step: Step) -> Span:
        if step.state == "skipped":
            why = f"by {step.skipped_by}" if step.skipped_by else step.reason
            return Span(one_line(f"{why}: {step.skip_note}" if step.skip_note else why), "dim")
        if step.waiting_for:
            is_question = "approve" in step.allowed
            return Span(
                one_line(step.waiting_for if is_question else f"waits for {step.waiting_for}"), "yellow"
            )
        if step.error and step.reason != "child":
            return Span(one_line(step.error), "yellow" if step.state == "ignored" else "red")
        if step.child_run:
            return Span(f"run {step.child_run}", "dim")
        ended = self._tally.ended_in(run, step.path) if self._tally else 0
        if ended and step.state in BUSY_STATES and step.child_count > MAX_UNCOUNTED_CHILDREN:
            return Span(f"{min(ended, step.child_count):,} of {step.child_count:,} ended", "dim")
        if step.tries > 1:
            return Span(f"try {step.tries}", "yellow")
        # A loop's item is known only by its number, unless its element is shown.
        return Span(one_line(step.description, 60) if step.path.rpartition("/")[2].isdecimal() else "", "dim")


def _time(step: Step) -> str:
    if step.state in ("running", "waiting"):
        return elapsed(step.start_time, None)
    return elapsed(step.start_time, step.end_time) if step.end_time and step.state != "pending" else ""


def _cells(name: str, width: int, time: str, remark: Span) -> Line:
    if not (time or remark.text):
        return [name]
    return [name.ljust(width), Span(f" {time:>7}", "dim"), "  " if remark.text else "", remark]
