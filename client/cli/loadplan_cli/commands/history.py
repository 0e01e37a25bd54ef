"""The commands that print what has happened: logs, events and report."""

import codecs
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from loadplan import Client, Event
from loadplan.results import LogPart
from loadplan_cli.documents import document
from loadplan_cli.options import COUNT, json_option, pass_client
from loadplan_cli.output import (
    Line,
    Span,
    harmless,
    one_line,
    print_file,
    print_json,
    render,
    say,
    tell,
    write,
)
from loadplan_cli.screens.advice import without_colour
from loadplan_cli.screens.words import moment, state_word

MACHINES = ("step", "run", "pipeline", "schema_run")
REPORT_FORMATS = ("txt", "csv", "json", "html")

follow_option = click.option("--follow", "-f", is_flag=True, help="Go on as more arrives.")


@click.command()
@click.argument("run", default="last")
@click.argument("step", default="")
@click.option("--attempt", type=COUNT, metavar="N", help="Only this attempt's. Default: all.")
@follow_option
@json_option
@pass_client
def logs(client: Client, run: str, step: str, attempt: int | None, follow: bool, as_json: bool) -> None:
    """Print the output of a run's tasks, or of those in one step, oldest first.

    A pipe or a file gets the very bytes; a terminal gets no control characters.
    """
    parts = client.logs(run, step, attempt=attempt or 0, follow=follow)
    if as_json:
        for part, text in _decoded(parts):
            print_json({"step": part.step, "attempt": part.attempt, "try_id": part.try_id, "text": text})
        return
    current_try, is_mid_line, on_terminal = None, False, sys.stdout.isatty()
    for part, text in _decoded(parts):
        # The first log of the very task that was asked for needs no heading.
        is_asked_for = current_try is None and f"/{part.step}".endswith(f"/{step}")
        if part.try_id != current_try and not is_asked_for:
            heading = Span(f"==> {one_line(part.step)} (attempt {part.attempt}) <==", "bold")
            write(sys.stdout, "\n" * is_mid_line + render([[heading]], sys.stdout))
        current_try, is_mid_line = part.try_id, not part.data.endswith(b"\n")
        if on_terminal:
            write(sys.stdout, harmless(without_colour(text).replace("\r\n", "\n").replace("\r", "\n")))
        else:
            write(sys.stdout, part.data)
    if current_try is None:
        tell("No output.")


@click.command()
@click.argument("run", default="")
@click.option("--after", type=click.IntRange(0, 2**63 - 1), metavar="N", help="Only those after this number.")
@click.option("--pipeline", default="", metavar="NAME", help="Only this pipeline's.")
@click.option("--machine", "machines", multiple=True, type=click.Choice(MACHINES), help="Only this kind.")
@follow_option
@json_option
@pass_client
def events(
    client: Client,
    run: str,
    after: int | None,
    pipeline: str,
    machines: tuple[str, ...],
    follow: bool,
    as_json: bool,
) -> None:
    """Print every change of state, or those of one run and its children, with who asked for it and why."""
    for event in client.events(run, pipeline=pipeline, machines=machines, after=after, follow=follow):
        if as_json:
            print_json(document(event))
        else:
            say(*_event_line(event))


@click.command()
@click.argument("run", default="last")
@click.option("--format", "form", type=click.Choice(REPORT_FORMATS), help="Default: FILE's suffix, else txt.")
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Write it to this file."
)
@json_option
@pass_client
def report(client: Client, run: str, form: str | None, output: Path | None, as_json: bool) -> None:
    """Print the execution report of a run and its children: each step's state, times and error."""
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"--json and --format {form} contradict each other")
    suffix = output.suffix[1:].lower() if output else ""
    data = client.report(run, "json" if as_json else form or (suffix if suffix in REPORT_FORMATS else "txt"))
    if output:
        output.write_bytes(data)
        tell(f"Wrote {output}.")
    else:
        print_file(data)


def _decoded(parts: Iterable[LogPart]) -> Iterator[tuple[LogPart, str]]:
    """Each part with its text. A character may be split between two parts of one try."""
    decoders = defaultdict[str, codecs.IncrementalDecoder](
        lambda: codecs.getincrementaldecoder("utf-8")("replace")
    )
    return ((part, decoders[part.try_id].decode(part.data)) for part in parts)


def _event_line(event: Event) -> Line:
    subject = f"{event.run}/{event.step}" if event.machine == "step" else event.run or event.pipeline
    remarks = (event.reason, event.error, f"by {event.actor}" if event.actor else "", event.note)
    remark = one_line(": ".join(filter(None, remarks)), 300)
    return [
        Span(f"{event.seq:>6}  {moment(event.time)}  {event.machine:<8} ", "dim"),
        one_line(subject),
        Span(f"  {event.trigger}: {event.from_state or 'new'} -> ", "dim"),
        state_word(event.state),
        f"  {remark}" if remark else "",
    ]
