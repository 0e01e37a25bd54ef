"""Follows a run in plain lines, for a log file or a pipe."""

from collections.abc import Iterator
from datetime import datetime

from loadplan import Client, Event, Run
from loadplan_cli.output import Line, Span, one_line
from loadplan_cli.screens.advice import decisions
from loadplan_cli.screens.words import Commands, elapsed, moment, state_column

# The last screen tells of a run's end.
_RUN_STATES_SHOWN = ("paused", "stopping", "rolling_back")


def progress_lines(client: Client, run: Run, after: int | None) -> Iterator[list[Line]]:
    """The lines for each event that is news, until the run ends."""
    command = Commands()
    starts: dict[tuple[str, str], datetime | None] = {}
    for event in client.watch(run.id, after=after):
        if not _is_news(event):
            continue
        key, time = (event.run, event.step), event.time
        took = ""
        if event.state in ("running", "undoing"):
            starts.setdefault(key, time)
        elif event.state != "waiting":
            took = elapsed(starts.pop(key, None), time)
        name = event.step if event.machine == "step" else f"run {event.run}"
        if event.machine == "step" and event.run != run.id:
            name = f"{event.pipeline}[{event.run}]/{name}"
        remark = ": ".join(filter(None, _remarks(event)))
        lines: list[Line] = [
            [
                Span(moment(time, "%H:%M:%S  "), "dim"),
                state_column(event.state),
                one_line(name),
                Span(f"  {took}" if took else "", "dim"),
                f"  {one_line(remark)}" if remark else "",
            ]
        ]
        if event.state == "waiting" and event.reason == "approval":
            lines += [[f"{'':10}{step.waiting_for}"] for step in client.steps(event.run, paths=[event.step])]
            lines += [[f"{'':10}{text}"] for text, _ in decisions(command, event.run, event.step)]
        yield lines


def _is_news(event: Event) -> bool:
    if event.machine != "step":
        was_paused = event.from_state == "paused" and event.state == "running"
        is_change = event.state != event.from_state and (event.state in _RUN_STATES_SHOWN or was_paused)
        return is_change or event.trigger == "late"
    is_holder = event.step.rpartition("/")[2].startswith("@")
    return bool(event.step) and not is_holder and event.state not in ("pending", event.from_state)


def _remarks(event: Event) -> tuple[str, ...]:
    if event.trigger == "late":
        return ("late", event.note)
    if event.reason == "child":
        return ()
    who = f"by {event.actor}" if event.actor else ""
    if event.reason == "operator":
        return (who, event.note)
    return ("" if event.reason == "error" else event.reason, event.error, who, event.note)
