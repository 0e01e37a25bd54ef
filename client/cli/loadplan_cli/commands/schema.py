"""`loadplan schema`: create, review, execute and roll back schema runs, and load their targets."""

import shutil
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from loadplan import Client
from loadplan.errors import WrongState
from loadplan.schema import ChangeLog, SchemaChange, SchemaRun, SchemaWork
from loadplan_cli import exits
from loadplan_cli.options import json_option, pass_client, reason_option
from loadplan_cli.output import (
    Line,
    Span,
    harmless,
    is_terminal,
    one_line,
    print_json,
    print_table,
    say,
    say_lines,
    tell,
    tell_lines,
    write,
)
from loadplan_cli.screens.words import Commands, moment

PLAIN_PROGRESS_EVERY_S = 5
_COLOURS = {
    "Completed": "green",
    "Discarded": "dim",
    "Reverted": "dim",
    "Pending": "",
    "ChangeLogCompleted": "cyan",
}
_RUN_FIELDS = (
    "id",
    "type",
    "status",
    "sync",
    "error",
    "allowed",
    "reverts",
    "reverted_by",
    "create_time",
    "actor",
)
_CHANGE_FIELDS = ("kind", "table", "summary", "sql", "reversal", "applied")
_PURPOSES = {
    "process": "compute the change log against the live target",
    "execute": "apply the changes that are left",
    "discard": "close it",
    "rollback": "compute the way back",
}

id_argument = click.argument("id")
file_argument = click.argument("file", type=click.Path(readable=False))


@click.group(epilog="ID is a schema run's id, a unique prefix of one, or `last`.")
def schema() -> None:
    """Keep a reporting schema in step with its source, with review and rollback."""


@schema.command()
@file_argument
@click.argument("type")
@json_option
@pass_client
def create(client: Client, file: str, type: str, as_json: bool) -> None:
    """Make a run. TYPE is install, initial, subsequent, alias or rollback."""
    _conclude(client, client.schema.create(file, type), "Pending", as_json)


@schema.command()
@id_argument
@json_option
@pass_client
def process(client: Client, id: str, as_json: bool) -> None:
    """Compute a run's change log. This changes no database."""
    with _progress(client) as progress:
        run = client.schema.process(id, progress=progress)
    _conclude(client, run, "ChangeLogCompleted", as_json)


@schema.command()
@id_argument
@click.option("--sql", is_flag=True, help="Print the changes that are left as a script for a DBA.")
@json_option
@pass_client
def show(client: Client, id: str, sql: bool, as_json: bool) -> None:
    """Show a run and its change log."""
    run = client.schema.get(id)
    if sql and as_json:
        print_json(_document(client, run) | {"sql": client.schema.script(run.id)})
    elif sql:  # A script that is saved must be exact. One on a terminal must be harmless.
        script = client.schema.script(run.id)
        write(sys.stdout, harmless(script) if sys.stdout.isatty() else script.encode())
    elif as_json:
        print_json(_document(client, run))
    else:
        say_lines([*_lines(run, client.schema.change_log(run.id), with_sql=True), *_advice(run)])


@schema.command()
@id_argument
@json_option
@pass_client
def execute(client: Client, id: str, as_json: bool) -> None:
    """Apply a run's change log, from the first change not applied."""
    with _progress(client) as progress:
        run = client.schema.execute(id, progress=progress)
    _conclude(client, run, "Completed", as_json)


@schema.command()
@id_argument
@reason_option
@json_option
@pass_client
def discard(client: Client, id: str, reason: str, as_json: bool) -> None:
    """Close a run that has applied nothing."""
    _conclude(client, client.schema.discard(id, reason=reason), "Discarded", as_json)


@schema.command()
@id_argument
@json_option
@pass_client
def rollback(client: Client, id: str, as_json: bool) -> None:
    """Make and process the run that reverts one. Review that run, and execute it."""
    with _progress(client) as progress:
        run = client.schema.rollback(id, progress=progress)
    _conclude(client, run, "ChangeLogCompleted", as_json)


@schema.command("list")
@click.option("--sync", "name", default="", metavar="NAME", help="Only this sync's runs.")
@json_option
@pass_client
def list_runs(client: Client, name: str, as_json: bool) -> None:
    """List schema runs, newest first."""
    runs = client.schema.runs(name)
    if as_json:
        print_json([_document(client, run) for run in runs])
        return
    rows = (
        (
            run.id,
            run.sync,
            run.type,
            _status(run),
            f"{run.applied_count}/{run.change_count}",
            moment(run.create_time),
            run.actor,
        )
        for run in runs
    )
    print_table(("ID", "SYNC", "TYPE", "STATUS", "APPLIED", "CREATED", "BY"), rows)


@schema.command()
@file_argument
@click.option("--yes", "-y", is_flag=True, help="Execute without asking.")
@json_option
@pass_client
def sync(client: Client, file: str, yes: bool, as_json: bool) -> None:
    """Do whatever runs are due, asking before each one that changes something."""
    print_lines = tell_lines if as_json else say_lines

    def confirm(run: SchemaRun, log: ChangeLog) -> bool:
        progress.clear()
        print_lines(_lines(run, log))
        if yes or not (log.changes or log.staging):
            return True
        write(sys.stderr, "Execute it? [y/N] ")
        answer = sys.stdin.readline() if sys.stdin else ""
        if not answer:
            tell("\nThere was no answer. To execute without asking, add --yes.")
        return answer.strip().lower() in ("y", "yes")

    with _progress(client) as progress:
        runs = client.schema.sync(file, confirm=confirm, progress=progress)
    if as_json:
        print_json([_document(client, run) for run in runs])
    print_lines([_headline(run) for run in runs] or [["The target is up to date."]])
    if runs and runs[-1].status != "Completed":
        tell_lines(_advice(runs[-1]))
        raise SystemExit(exits.ENDED_OTHERWISE)


@schema.command()
@file_argument
@json_option
@pass_client
def load(client: Client, file: str, as_json: bool) -> None:
    """Stream the source into staging, and refresh each target table from there."""
    with _progress(client) as progress:
        work = client.schema.load(file, progress=progress)
    tell_lines([Span("note: ", "yellow"), notice] for notice in work.notices)
    if as_json:
        print_json({"run": work.run, "rows": work.rows, "notices": work.notices, "error": work.error})
    elif not work.error:
        say(f"Read {work.rows:,} rows and {work.doing}.")
    if work.error:
        tell(Span("error: ", "red"), work.error)
        raise SystemExit(exits.ENDED_OTHERWISE)


class _Progress:
    """One line that is redrawn on a terminal; elsewhere, a line now and then."""

    def __init__(self) -> None:
        self.work: SchemaWork | None = None
        self._told_at = time.monotonic()

    def __call__(self, work: SchemaWork) -> None:
        self.work = work
        text = (
            f"[{work.done}/{work.total}] " * bool(work.total)
            + work.doing
            + f", {work.rows:,} rows" * bool(work.rows)
        )
        if is_terminal(sys.stderr):
            write(
                sys.stderr,
                f"\r\x1b[K{one_line(harmless(text), shutil.get_terminal_size().columns - 1)}",
                vital=False,
            )
        elif text and time.monotonic() - self._told_at >= PLAIN_PROGRESS_EVERY_S:
            self._told_at = time.monotonic()
            tell(text)

    def clear(self) -> None:
        if self.work and is_terminal(sys.stderr):
            write(sys.stderr, "\r\x1b[K", vital=False)
        self.work = None


@contextmanager
def _progress(client: Client) -> Iterator[_Progress]:
    """Ctrl-C and SIGTERM abort the work. A second Ctrl-C leaves it to itself."""
    progress = _Progress()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield progress
    except KeyboardInterrupt:
        if (work := progress.work) is None:
            raise
        progress.clear()
        try:
            client.stop(work.run, now=True, reason="interrupted")
        except WrongState:
            tell("The work had just ended.")
        tell(client.schema.wait(work).error or "It was done before it could be stopped.")
        raise SystemExit(exits.ENDED_OTHERWISE) from None
    finally:
        progress.clear()


def _conclude(client: Client, run: SchemaRun, wanted: str, as_json: bool) -> None:
    as_asked = run.status == wanted and (not run.error or wanted == "Discarded")
    if as_json:
        print_json(_document(client, run))
    elif as_asked and wanted in ("Completed", "Discarded"):
        say(*_headline(run))
    else:
        say_lines(_lines(run, client.schema.change_log(run.id)))
    if not as_asked or not (as_json or wanted in ("Completed", "Discarded")):
        tell_lines(_advice(run))
    if not as_asked:
        raise SystemExit(exits.ENDED_OTHERWISE)


def _document(client: Client, run: SchemaRun) -> dict[str, Any]:
    def entries(changes: list[SchemaChange]) -> list[dict[str, Any]]:
        return [{name: getattr(change, name) for name in _CHANGE_FIELDS} for change in changes]

    log = client.schema.change_log(run.id)
    fields = {name: getattr(run, name) or None for name in _RUN_FIELDS} | {"allowed": run.allowed}
    return fields | {"changes": entries(log.changes), "staging": entries(log.staging), "notes": log.notes}


def _status(run: SchemaRun) -> Span:
    return Span(run.status, _COLOURS.get(run.status, "red" if run.error else "yellow"))


def _headline(run: SchemaRun) -> Line:
    of = f" of {run.reverts}" * bool(run.reverts)
    counts = f", {run.applied_count} of {run.change_count} changes applied" * bool(run.applied_count)
    return [Span(run.id, "bold"), f"  {run.sync}, {run.type}{of}: ", _status(run), counts]


def _lines(run: SchemaRun, log: ChangeLog, with_sql: bool = False) -> Iterator[Line]:
    yield _headline(run)
    for change in log.changes:
        mark = Span("applied  ", "green") if change.applied else "to do    " * bool(run.applied_count)
        yield ["  ", mark, change.summary]
        for label, sql in (
            (("", change.sql), ("reversal: ", change.reversal)) if with_sql and change.sql else ()
        ):
            yield [Span("      " + label + sql.replace("\n", "\n      "), "dim")]
    if log.staging:
        yield [f"  and {len(log.staging)} staging scripts"]
    elif run.revision and not log.changes:
        yield ["  nothing to change"]
    yield from ([Span(f"  note: {note}", "dim")] for note in log.notes)


def _advice(run: SchemaRun) -> Iterator[Line]:
    if run.error:
        yield [Span("error: ", "red"), run.error]
    command = Commands()
    for verb in run.allowed:
        yield ["  ", command(f"schema {verb}", run.id), Span(f"  # {_PURPOSES[verb]}", "dim")]
