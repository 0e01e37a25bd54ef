"""Why a run stands where it does, and the commands to type next."""

import re
from itertools import islice
from typing import NamedTuple

from loadplan import Client, Run, Step
from loadplan.errors import Refused
from loadplan.results import Failure
from loadplan_cli.output import Line, Span, columns, one_line
from loadplan_cli.screens.tree import FAILED_STEPS_READ, origins
from loadplan_cli.screens.words import FAILED_STATES, Commands

LOG_TAIL_BYTES = 4000
MAX_LOG_LINES = 10
MAX_ERROR_LINES = 20
MAX_COMMAND_LINES = 8
MAX_LINE_WIDTH = 500
MAX_LISTED = 5
MAX_RUNS_SEARCHED = 8
MAX_CHILDREN_READ = 100

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# On the last screen it would read as a crash of this command. The task's frames below it are kept.
_TRACEBACK_HEADING = "Traceback (most recent call last):"


class Cause(NamedTuple):
    """The place where a failure began, which may be in a child run."""

    run: Run
    failure: Failure
    step: Step | None  # None for the pipeline as a whole, and for a child's undo step
    path: str  # from the top run, as CALL/STEP


def without_colour(log: str) -> str:
    return _COLOUR.sub("", log)


class Advice:
    def __init__(self, client: Client, run: Run, attempt: int = 0) -> None:
        """`attempt` is given for an earlier attempt, about which nothing can be done any more."""
        self._client = client
        self._run = run
        self._attempt = attempt
        self._command = Commands()

    def lines(self) -> list[Line]:
        cause = self._cause()
        log = self._log_tail(cause) if cause else []
        lines: list[Line] = [[], *self._failure(cause, log)] if cause else []
        if self._run.state == "suspended":
            lines += [[], ["Its engine ended while it ran. Nothing more happens until you choose."]]
        if self._run.state == "queued":
            lines += [[], [self._why_queued()]]
        if choices := [] if self._attempt else self._choices(cause, has_log=bool(log)):
            rows = [[Span(command, "bold"), Span(f"# {effect}", "dim")] for command, effect in choices]
            lines += [[], ["Next:"], *columns(rows, "  ")]
        return lines

    def _why_queued(self) -> str:
        name = self._run.pipeline
        if any(one.name == name and one.state == "paused" for one in self._client.pipelines()):
            return f"It is queued because its pipeline is paused: {self._command('pipelines resume', name)}"
        others = self._command("runs", flags=("--pipeline", name))
        return f"It is queued behind the pipeline's other runs, as `max_active_runs` says: {others}"

    def _cause(self) -> Cause | None:
        run, attempt, prefix, cause = self._run, self._attempt, "", None
        while failure := run.failure:
            steps = self._client.steps(run.id, attempt=attempt, paths=[failure.step]) if failure.step else []
            step = steps[0] if steps else None
            cause = Cause(run, failure, step, f"{prefix}{failure.step}".rstrip("/"))
            child = self._failed_child(run, step) if failure.reason == "child" else None
            if child is None:
                break
            run, attempt, prefix = child, 0, f"{prefix}{child.parent_step}/"
        return cause

    def _failed_child(self, run: Run, step: Step | None) -> Run | None:
        if step and step.child_run:
            return self._client.get(step.child_run)
        # A wait, or the end of the run, met a failed child. One that a restart has replaced is not the cause.
        states = ("failed", "rolled_back", "rollback_failed")
        for child in self._client.runs(parent_run=run.id, states=states, limit=MAX_LISTED):
            if run.failure and child.id in run.failure.message:
                return child
        return None

    def _failure(self, cause: Cause, log: list[str]) -> list[Line]:
        place: list[str | Span] = [Span(cause.path or "the pipeline as a whole", "bold")]
        if cause.run is not self._run:
            place.append(f" (in run {cause.run.id} of {cause.run.pipeline})")
        if cause.step and cause.step.tries > 1:
            place.append(f", after {cause.step.tries} tries")
        lines: list[Line] = [[_label("Step"), *place]]
        lines += _block("Error", _shortened(cause.failure.message, MAX_ERROR_LINES), "red")
        if cause.step:
            lines += _block("Command", _shortened(cause.step.command, MAX_COMMAND_LINES))
        return lines + _block("Log", log) + _block("Also", self._other_failures())

    def _log_tail(self, cause: Cause) -> list[str]:
        run, step = cause.run, cause.step
        try:
            parts = self._client.logs(
                run.id,
                cause.failure.step,
                attempt=step.attempt if step else run.attempt,
                tail_bytes=LOG_TAIL_BYTES,
            )
            data = b"".join(part.data for part in parts)
        except Refused:  # The rest of the screen is worth more than the reason.
            return []
        lines = without_colour(data.decode(errors="replace")).rstrip().splitlines()
        whole = lines[1:] if len(data) >= LOG_TAIL_BYTES and len(lines) > 1 else lines
        return [line[-MAX_LINE_WIDTH:] for line in whole[-MAX_LOG_LINES:] if line != _TRACEBACK_HEADING]

    def _other_failures(self) -> list[str]:
        run = self._run
        steps = self._client.steps(
            run.id, attempt=self._attempt, states=FAILED_STATES, limit=FAILED_STEPS_READ
        )
        others = [
            f"{step.path}: {one_line(step.error, 100)}"
            for step in origins(steps)
            if step.state == "failed" and not (run.failure and step.path == run.failure.step)
        ]
        if len(others) <= MAX_LISTED:
            return others
        at_least = "at least " if len(steps) == FAILED_STEPS_READ else ""
        return [*others[:MAX_LISTED], f"and {at_least}{len(others) - MAX_LISTED} more"]

    def _choices(self, cause: Cause | None, *, has_log: bool) -> list[tuple[str, str]]:
        run, command = self._run, self._command
        approvals = open_approvals(self._client, run)[:MAX_LISTED]
        choices = [choice for approval in approvals for choice in decisions(command, *approval)]
        if run.state == "succeeded":
            return []
        if cause and has_log:
            choices.append((command("logs", run.id, *filter(None, [cause.path])), "the whole log"))
        if "resume" in run.allowed:
            choices.append((command("resume", run.id), "carry on where it is"))
        if run.state == "suspended":
            choices.append((command("stop", run.id), "end it here"))
        if "restart" in run.allowed:
            choices += self._restarts(cause)
        if "rollback" in run.allowed:
            choices += self._rollbacks(cause)
        return choices

    def _restarts(self, cause: Cause | None) -> list[tuple[str, str]]:
        def restart(*flags: str) -> str:
            return self._command("restart", self._run.id, flags=flags)

        choices = [(restart(), "go on from there (--dry-run shows what would run)")]
        if cause:
            choices.append((restart("--latest"), f"the same, {self._after_mending()}"))
        if cause and cause.step and "skip" in cause.step.allowed:
            choices.append((restart("--skip", cause.path), "go on without that step"))
        return choices

    def _rollbacks(self, cause: Cause | None) -> list[tuple[str, str]]:
        def rollback(*flags: str) -> str:
            return self._command("rollback", self._run.id, flags=flags)

        if self._run.state != "rollback_failed":
            return [(rollback(), "undo its work; it cannot be restarted after that")]
        choices = [
            (rollback(), "try that undo again, and go on"),
            (rollback("--latest"), f"the same, {self._after_mending()}"),
        ]
        if cause and "/@undo" in cause.path:
            choices.append((rollback("--skip", cause.path.partition("/@undo")[0]), "go on without that undo"))
        return choices

    def _after_mending(self) -> str:
        return "after you have edited its file" if self._run.file else "after you have applied a new version"


def open_approvals(client: Client, run: Run) -> list[tuple[str, str]]:
    """The run and path of the approvals that wait in it, and in its nearest live child runs."""
    runs = [] if run.ended else [run]
    for parent in islice(runs, MAX_RUNS_SEARCHED):  # The list grows as it is read.
        runs += client.runs(parent_run=parent.id, states=("running", "paused"), limit=MAX_CHILDREN_READ)
    return [(one.id, path) for one in runs for path in one.approvals]


def decisions(command: Commands, run: str, approval: str) -> list[tuple[str, str]]:
    return [
        (command("approve", run, approval), "let it go on"),
        (command("reject", run, approval), "fail it"),
    ]


def _label(text: str) -> Span:
    return Span(f"  {text:<9}", "dim")


def _block(label: str, texts: list[str], style: str = "") -> list[Line]:
    return [[_label("" if index else label), Span(text, style)] for index, text in enumerate(texts)]


def _shortened(text: str, max_lines: int) -> list[str]:
    """Its first and last lines: a traceback ends with the cause, and most other errors begin with it."""
    lines = [
        line if len(line) <= MAX_LINE_WIDTH else f"{line[:MAX_LINE_WIDTH]}..."
        for line in without_colour(text).strip().splitlines()
    ]
    if len(lines) <= max_lines:
        return lines
    half = max_lines // 2
    return [*lines[:half], f"... {len(lines) - 2 * half:,} more lines ...", *lines[-half:]]
