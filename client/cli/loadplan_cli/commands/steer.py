"""The commands that change a run's course."""

from decimal import Decimal
from typing import Any

import click

from loadplan import Client, Run
from loadplan.steering import NO_OUTPUT
from loadplan.values import decode
from loadplan_cli.documents import print_run
from loadplan_cli.following import conclude
from loadplan_cli.options import json_option, pass_client, reason_option
from loadplan_cli.output import say, tell
from loadplan_cli.screens.tree import headline
from loadplan_cli.screens.words import Commands

run_argument = click.argument("run")
steps_argument = click.argument("steps", metavar="STEP...", nargs=-1, required=True)


@click.command()
@run_argument
@steps_argument
@click.option("--output", metavar="VALUE", help="Supply the step's output: JSON, or else text.")
@reason_option
@json_option
@pass_client
def skip(
    client: Client, run: str, steps: tuple[str, ...], output: str | None, reason: str, as_json: bool
) -> None:
    """Mark steps as skipped, through every restart. This never restarts the run."""
    marked = client.skip(run, steps, output=_value(output), reason=reason)
    _show(client, marked, as_json, f"Skipped {', '.join(steps)}.")
    if "restart" in marked.allowed:
        tell(f"To go on: {Commands()('restart', marked.id)}")


@click.command()
@run_argument
@steps_argument
@reason_option
@json_option
@pass_client
def unskip(client: Client, run: str, steps: tuple[str, ...], reason: str, as_json: bool) -> None:
    """Take the marks off skipped steps."""
    _show(client, client.unskip(run, steps, reason=reason), as_json, f"Unskipped {', '.join(steps)}.")


@click.command()
@run_argument
@click.option("--now", is_flag=True, help="Abort the running tasks too.")
@reason_option
@json_option
@pass_client
def stop(client: Client, run: str, now: bool, reason: str, as_json: bool) -> None:
    """Start nothing more but the `finally` steps, and wait until the run has ended."""
    asked = client.stop(run, now=now, reason=reason)
    if not (asked.ended or now):
        tell(
            f"Waiting for the running tasks. To abort them: {Commands()('stop', asked.id, flags=('--now',))}"
        )
    stopped = asked if asked.ended else client.wait(asked.id)
    if not as_json:
        say(*headline(stopped))
    conclude(client, stopped, as_asked=stopped.ended, as_json=as_json)


@click.command()
@run_argument
@reason_option
@json_option
@pass_client
def pause(client: Client, run: str, reason: str, as_json: bool) -> None:
    """Start no further task in a run or its children, until `resume`. Running tasks go on."""
    _show(client, client.pause(run, reason=reason), as_json)


@click.command()
@run_argument
@reason_option
@json_option
@pass_client
def resume(client: Client, run: str, reason: str, as_json: bool) -> None:
    """Continue a paused or suspended run, and return at once."""
    _show(client, client.resume(run, reason=reason), as_json)


@click.command()
@run_argument
@click.argument("step")
@reason_option
@json_option
@pass_client
def approve(client: Client, run: str, step: str, reason: str, as_json: bool) -> None:
    """Let a waiting approval succeed."""
    _show(client, client.approve(run, step, reason=reason), as_json, f"Approved {step}.")


@click.command()
@run_argument
@click.argument("step")
@reason_option
@json_option
@pass_client
def reject(client: Client, run: str, step: str, reason: str, as_json: bool) -> None:
    """Make a waiting approval fail."""
    _show(client, client.reject(run, step, reason=reason), as_json, f"Rejected {step}.")


def _value(text: str | None) -> Any:
    if text is None:
        return NO_OUTPUT
    try:
        value = decode(text)
    except ValueError, RecursionError:
        return text
    # As a number, a version such as 1.10 would lose its spelling.
    return text if isinstance(value, Decimal) and repr(float(value)) != text else value


def _show(client: Client, run: Run, as_json: bool, done: str = "") -> None:
    if as_json:
        print_run(client, run)
    else:
        say(done and f"{done} ", *headline(run))
