"""The options and argument types that several commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

lazy from loadplan import Client
lazy from loadplan_machines.errors import Invalid
lazy from loadplan_machines.language.durations import parse_duration

# The API's numbers are 32 bits wide.
COUNT = click.IntRange(1, 2**31 - 1)

json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")
reason_option = click.option("--reason", default="", metavar="TEXT", help="Say why, for the history.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only show what it would do.")


def _read_assignments(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    values: dict[str, str] = {}
    for assignment in given:
        name, equals, value = assignment.partition("=")
        if not (name and equals):
            raise click.BadParameter(f"write NAME=VALUE, not {assignment!r}")
        values[name] = value
    return values


var_option = click.option(
    "--var",
    "variables",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_read_assignments,
    help="Set a variable. Lists and maps are JSON.",
)


def read_duration(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except Invalid as error:
        raise click.BadParameter(str(error)) from None


def connection_flags() -> dict[str, str]:
    """The --server and --tls-root that were typed, before the command's name or after it."""
    flags: dict[str, str] = {}
    context: click.Context | None = click.get_current_context()
    while context:
        typed = {"--server": context.params.get("server"), "--tls-root": context.params.get("tls_root")}
        flags = {flag: value for flag, value in typed.items() if value} | flags
        context = context.parent
    return flags


def pass_client(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command the options that name an engine, and a client of that engine as its first argument."""

    @click.option("--server", metavar="HOST:PORT", help="Use a remote engine. Default: $LOADPLAN_SERVER.")
    @click.option("--tls-root", metavar="FILE", help="Trust these certificates. Default: $LOADPLAN_TLS_ROOT.")
    @wraps(command)
    def connected(*args: Any, server: str | None, tls_root: str | None, **kwargs: Any) -> None:
        with Client(connection_flags().get("--server"), tls_root=tls_root) as client:
            command(client, *args, **kwargs)

    return connected
