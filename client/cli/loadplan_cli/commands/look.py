"""The commands that show how runs stand: status, watch and runs."""

import sys

import click

from loadplan import Client, Run
from loadplan_cli.documents import print_run, run_summary
from loadplan_cli.following import at_rest, conclude, follow
from loadplan_cli.options import COUNT, json_option, pass_client
from loadplan_cli.output import (
    Line,
    Span,
    is_terminal,
    one_line,
    print_json,
    print_table,
    say_lines,
    tell,
    tell_lines,
)
from loadplan_cli.screens.advice import Advice
from loadplan_cli.screens.tree import Tree, headline
from loadplan_cli.screens.words import elapsed, moment, state_word

MAX_STEPS_ON_TERMINAL = 200
MAX_VARIABLES_SHOWN = 12
DEFAULT_RUNS_LISTED = 20
DEFAULT_RUNS_IN_JSON = 1000


@click.command()
@click.argument("run", default="last")
@click.option("--attempt", type=COUNT, metavar="N", help="Show an earlier attempt, as it ended.")
@click.option("--all", "every_step", is_flag=True, help="On a terminal, list every step of a large run too.")
@json_option
@pass_client
def status(client: Client, run: str, attempt: int | None, every_step: bool, as_json: bool) -> None:
    """Show a run, by default the last: its steps, why it failed, and what to do next."""
    found = client.get(run)
    earlier = 0 if attempt in (None, found.attempt) else attempt or 0
    if earlier:
        found = client.get(found.id, attempt=earlier)
    if as_json:
        print_run(client, found, attempt=earlier)
        return
    room = MAX_STEPS_ON_TERMINAL if is_terminal(sys.stdout) and not every_step else None
    steps = Tree(client).lines(found.id, room, earlier)
    say_lines([headline(found), *_facts(found), [], *steps, *Advice(client, found, earlier).lines()])


@click.command()
@click.argument("run", default="last")
@json_option
@pass_client
def watch(client: Client, run: str, as_json: bool) -> None:
    """Follow a run, by default the last, to its end. Ctrl-C ends only the watching."""
    found = client.get(run)
    if not at_rest(found) and (as_json or not is_terminal(sys.stdout)):
        # Plain lines tell only of what happens from now on, and it may be waiting for the watcher.
        tell_lines(Advice(client, found).lines()[1:])
    ended = follow(client, found, after=found.seq, as_json=as_json)
    as_asked = ended.state == "succeeded" or (ended.state == "rolled_back" and ended.rollback_requested)
    conclude(client, ended, as_asked=as_asked, as_json=as_json)


@click.command()
@click.option("--pipeline", default="", metavar="NAME", help="Only this pipeline's.")
@click.option("--state", "states", multiple=True, metavar="STATE", help="Only those in this state.")
@click.option("--parent", metavar="RUN", help="Only the children of this run.")
@click.option("--limit", type=COUNT, metavar="N", help="At most so many. Default: 20, or 1,000 with --json.")
@json_option
@pass_client
def runs(
    client: Client,
    pipeline: str,
    states: tuple[str, ...],
    parent: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List runs, newest first."""
    limit = limit or (DEFAULT_RUNS_IN_JSON if as_json else DEFAULT_RUNS_LISTED)
    parent_id = client.get(parent).id if parent else ""
    found = client.runs(pipeline=pipeline, states=states, parent_run=parent_id, limit=limit)
    if as_json:
        print_json([run_summary(run) for run in found])
    elif not found:
        tell("No runs.")
    else:
        print_table(("RUN", "PIPELINE", "STATE", "ATTEMPT", "STARTED", "TOOK", "NOTE"), map(_row, found))
    if len(found) == limit:
        tell(Span(f"These are the newest {limit:,}; --limit shows more.", "dim"))


def _facts(run: Run) -> list[Line]:
    origin = [
        f"started {moment(run.start_time)}" if run.start_time else f"asked for {moment(run.create_time)}"
    ]
    if run.actor:
        origin.append(f"by {run.actor}")
    if run.parent_run:
        origin.append(f"as {run.parent_step} of run {run.parent_run}")
    if run.schedule_time:
        origin.append(f"for {moment(run.schedule_time)}")
    if run.file:
        origin.append(f"from {run.file}")
    values = sorted(run.message.vars.items())
    facts = [
        " ".join(origin),
        *(f"{name} = {one_line(text, 70)}" for name, text in values[:MAX_VARIABLES_SHOWN]),
    ]
    if len(values) > MAX_VARIABLES_SHOWN:
        facts.append(f"and {len(values) - MAX_VARIABLES_SHOWN:,} more variables, which --json shows")
    return [[Span(f"  {fact}", "dim")] for fact in facts]


def _row(run: Run) -> tuple[object, ...]:
    if run.approvals:
        note = f"waits for approval: {run.approvals[0]}"
    elif run.failure:
        note = ": ".join(filter(None, (run.failure.step, run.failure.message)))
    else:
        note = "late" if run.late else f"child of {run.parent_run}" if run.parent_run else ""
    took = "" if run.state == "suspended" else elapsed(run.start_time, run.end_time)
    started = moment(run.start_time or run.create_time)
    return (run.id, run.pipeline, state_word(run.state), run.attempt, started, took, one_line(note, 60))
