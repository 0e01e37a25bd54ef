"""The commands that set a run going and follow it: run, restart and rollback."""

import os
from typing import Any

import click

from loadplan import Client, Run
from loadplan.errors import NotFound
from loadplan.results import PlannedRun
from loadplan.source import is_file_name
from loadplan_cli.documents import document, print_run
from loadplan_cli.following import Stopper, conclude, follow
from loadplan_cli.options import dry_run_option, json_option, pass_client, reason_option, var_option
from loadplan_cli.output import Span, print_json, say, say_lines, tell, tell_lines
from loadplan_cli.screens import plans
from loadplan_cli.screens.advice import Advice
from loadplan_cli.screens.words import Commands

detach_option = click.option("--detach", is_flag=True, help="Print the run's id and return; the run goes on.")


@click.command()
@click.argument("pipeline", metavar="FILE-or-NAME", type=click.Path(readable=False))
@var_option
@click.option("--skip", multiple=True, metavar="STEP", help="Skip this step.")
@click.option("--id", "run_id", default="", metavar="ID", help="Name the run. Asking twice gives one run.")
@detach_option
@json_option
@pass_client
def run(
    client: Client,
    pipeline: str,
    variables: dict[str, str],
    skip: tuple[str, ...],
    run_id: str,
    detach: bool,
    as_json: bool,
) -> None:
    """Run a pipeline file, or an applied pipeline, and follow it to its end.

    Ctrl-C stops the run when its running tasks end. A second Ctrl-C, or SIGTERM, aborts them.
    """
    is_on_server = not client.engine().on_demand
    stopper = None if detach else Stopper(client)
    try:
        started = client.start(pipeline, vars=variables, skip=skip, id=run_id)
    except NotFound as error:
        if is_file_name(pipeline) or not os.path.isfile(pipeline):
            raise
        raise NotFound(f"{error} (for the file of that name, write ./{pipeline})") from None
    if is_on_server:
        tell(Span("A server runs this, so the tasks get its environment and not this shell's.", "dim"))
    _see_through(client, started, stopper, after=None, wanted="succeeded", as_json=as_json)


@click.command()
@click.argument("run")
@click.option("--skip", multiple=True, metavar="STEP", help="Skip this step, or keep it if it had succeeded.")
@click.option(
    "--from", "from_step", default="", metavar="STEP", help="Run this step and all that follows it."
)
@var_option
@click.option("--latest", is_flag=True, help="Use the run's file as it is now, or else the applied version.")
@reason_option
@dry_run_option
@detach_option
@json_option
@pass_client
def restart(
    client: Client,
    run: str,
    variables: dict[str, str],
    dry_run: bool,
    detach: bool,
    as_json: bool,
    **how: Any,
) -> None:
    """Go on with a failed, stopped or suspended run. What succeeded is kept, by the pipeline's rules."""
    before = client.get(run)
    stopper = None if detach or dry_run else Stopper(client)
    planned = client.restart(before.id, vars=variables, dry_run=dry_run, **how)
    if dry_run and not as_json:
        say_lines(plans.restart_preview(planned))
    tell_lines(plans.restart_warnings(planned))
    if not dry_run:
        _see_through(client, planned, stopper, after=before.seq, wanted="succeeded", as_json=as_json)
    elif as_json:
        print_json({"id": planned.id, "notices": planned.notices, "steps": _plan(planned)})


@click.command()
@click.argument("run")
@click.option("--skip", multiple=True, metavar="STEP", help="Pass over this step's newest undo.")
@click.option("--latest", is_flag=True, help="Take the undo steps from the newest version.")
@reason_option
@dry_run_option
@detach_option
@json_option
@pass_client
def rollback(client: Client, run: str, dry_run: bool, detach: bool, as_json: bool, **how: Any) -> None:
    """Undo a run's work, newest first, or go on with a rollback that halted.

    The run cannot be restarted afterwards.
    """
    before = client.get(run)
    stopper = None if detach or dry_run else Stopper(client)
    planned = client.rollback(before.id, dry_run=dry_run, **how)
    if not dry_run:
        tell_lines(plans.rollback_warnings(planned))
        _see_through(client, planned, stopper, after=before.seq, wanted="rolled_back", as_json=as_json)
    elif as_json:
        print_json({"id": planned.id, "steps": _plan(planned)})
    else:
        say_lines(plans.rollback_preview(planned))


def _plan(run: PlannedRun[Any]) -> list[dict[str, Any]]:
    return [document(step) for step in run.plan]


def _see_through(
    client: Client, run: Run, stopper: Stopper | None, *, after: int | None, wanted: str, as_json: bool
) -> None:
    """With no stopper the command is detached."""
    more: dict[str, Any] = {"plan": _plan(run)} if as_json and isinstance(run, PlannedRun) else {}
    if stopper:
        stopper.aim_at(run)
        if run.state == "queued":
            tell_lines(Advice(client, run).lines()[1:])
        ended = follow(client, run, after=after, as_json=as_json)
        conclude(client, ended, as_asked=ended.state == wanted, as_json=as_json, **more)
    elif as_json:
        print_run(client, run, **more)
    else:
        say(run.id)
        tell(Span(f"To follow it: {Commands()('watch', run.id)}", "dim"))
