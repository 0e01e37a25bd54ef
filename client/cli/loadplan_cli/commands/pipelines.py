"""The commands on applied pipelines."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import click

from loadplan import Client
from loadplan.results import Pipeline
from loadplan.values import decode
from loadplan_cli.documents import document
from loadplan_cli.options import dry_run_option, json_option, pass_client, reason_option, var_option
from loadplan_cli.output import Span, one_line, print_json, print_table, say, tell
from loadplan_cli.screens.words import Commands, counted, state_word

name_argument = click.argument("name")


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False))
@json_option
@pass_client
def apply(client: Client, files: tuple[str, ...], as_json: bool) -> None:
    """Make each pipeline in these files the version that schedules, calls and `run NAME` use.

    If any of the files has a mistake, none is applied.
    """
    if len(files) > 1:
        for file in files:
            client.validate(file)
    applied = [pipeline for file in files for pipeline in client.apply(file)]
    if as_json:
        print_json([_document(pipeline) | {"changed": pipeline.changed} for pipeline in applied])
    else:
        for pipeline in applied:
            say(f"{pipeline.name}: version {pipeline.version}{'' if pipeline.changed else ', unchanged'}")
    if any(pipeline.cron for pipeline in applied) and client.engine().on_demand:
        tell(Span("note: ", "yellow"), "schedules fire only while `loadplan serve` is running")


@click.group(invoke_without_command=True)
@click.option("--server", metavar="HOST:PORT", hidden=True)
@json_option
@click.pass_context
def pipelines(context: click.Context, server: str | None, as_json: bool) -> None:
    """List, show, pause, resume and retire applied pipelines. By itself it lists them."""
    if context.invoked_subcommand is None:
        context.invoke(list_pipelines, as_json=as_json)


@pipelines.command("list")
@json_option
@pass_client
def list_pipelines(client: Client, as_json: bool) -> None:
    """List the applied pipelines."""
    found = client.pipelines()
    if as_json:
        print_json([_document(pipeline) for pipeline in found])
    elif found:
        print_table(("PIPELINE", "STATE", "VERSION", "SCHEDULE", "NEXT", "DESCRIPTION"), map(_row, found))
    else:
        tell("No pipeline has been applied.")


@pipelines.command()
@name_argument
@click.option(
    "--version", default="", metavar="VERSION", help="A number or a label. Default: the current one."
)
@json_option
@pass_client
def show(client: Client, name: str, version: str, as_json: bool) -> None:
    """Print a pipeline's YAML, with passwords masked."""
    found = client.pipeline(name, version=version)
    versions = [
        {"version": one.version, "label": one.label or None, "actor": one.actor or None}
        | {"create_time": one.create_time.ToJsonString()}
        for one in found.versions
    ]
    if as_json:
        variables = {
            one.name: {"type": one.type, "description": one.description or None}
            | ({"default": decode(one.default_json)} if one.HasField("default_json") else {})
            for one in found.vars
        }
        steps = [{"path": step.path, "kind": step.kind} for step in found.steps]
        print_json(
            _document(found) | {"versions": versions, "vars": variables, "steps": steps, "text": found.text}
        )
        return
    say(
        Span(
            f"# {one_line(found.name)} is {found.state}, at version {found.version} of {len(versions)}", "dim"
        )
    )
    if found.next_times:
        say(Span(f"# next: {', '.join(_instant(time, found) for time in found.next_times)}", "dim"))
    say(found.text.rstrip())


@pipelines.command()
@name_argument
@reason_option
@json_option
@pass_client
def pause(client: Client, name: str, reason: str, as_json: bool) -> None:
    """Stop a pipeline's schedule from firing, and keep its new runs queued."""
    _show(client.pause_pipeline(name, reason=reason), as_json)


@pipelines.command()
@name_argument
@reason_option
@json_option
@pass_client
def resume(client: Client, name: str, reason: str, as_json: bool) -> None:
    """Make a paused pipeline active."""
    _show(client.resume_pipeline(name, reason=reason), as_json)


@pipelines.command()
@name_argument
@reason_option
@json_option
@pass_client
def retire(client: Client, name: str, reason: str, as_json: bool) -> None:
    """Refuse new runs of a pipeline, until it is applied again."""
    _show(client.retire_pipeline(name, reason=reason), as_json)


@click.command()
@name_argument
@click.option("--from", "start", required=True, metavar="TIME", help="An ISO date or time: the first moment.")
@click.option(
    "--to", "end", required=True, metavar="TIME", help="The last moment. A date includes its whole day."
)
@var_option
@dry_run_option
@json_option
@pass_client
def backfill(
    client: Client, name: str, start: str, end: str, variables: dict[str, str], dry_run: bool, as_json: bool
) -> None:
    """Start one run for each instant of a pipeline's schedule in a range, and return at once.

    Times without an offset are in the schedule's time zone.
    """
    started = client.backfill(name, start, end, vars=variables, dry_run=dry_run)
    if as_json:
        print_json([{"instant": instant, "run": run or None} for instant, run in started])
        return
    if started:
        pipeline = client.pipeline(name)
        print_table(("INSTANT", "RUN"), [(_instant(time, pipeline), run) for time, run in started])
    if dry_run or not started:
        tell(f"The schedule has {counted(len(started), 'instant')} in that range.")
    else:
        tell(f"Started {counted(len(started), 'run')}: {Commands()('runs', flags=('--pipeline', name))}")


def _document(pipeline: Pipeline) -> dict[str, Any]:
    return document(pipeline) | {"next_times": pipeline.next_times}


def _instant(time: datetime, pipeline: Pipeline) -> str:
    """In the schedule's zone, where it has the day and the hour that the user wrote."""
    return time.astimezone(ZoneInfo(pipeline.timezone)).isoformat(" ")


def _row(pipeline: Pipeline) -> tuple[object, ...]:
    version = f"{pipeline.version} ({pipeline.label})" if pipeline.label else pipeline.version
    schedule = f"{pipeline.cron} {pipeline.timezone}" if pipeline.cron else ""
    next_time = _instant(pipeline.next_times[0], pipeline) if pipeline.next_times else ""
    return (pipeline.name, state_word(pipeline.state), version, schedule, next_time, pipeline.description)


def _show(pipeline: Pipeline, as_json: bool) -> None:
    if as_json:
        print_json(_document(pipeline))
    else:
        say(f"{pipeline.name} is ", state_word(pipeline.state))
