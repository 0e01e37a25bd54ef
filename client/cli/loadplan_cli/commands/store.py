"""The commands that look after the store: backup, restore and prune."""

import os
from datetime import timedelta
from pathlib import Path

import click

from loadplan import Client
from loadplan.errors import InvalidInput
from loadplan.home import find_home
from loadplan_cli.options import connection_flags, dry_run_option, json_option, pass_client, read_duration
from loadplan_cli.output import print_json, say
from loadplan_cli.screens.words import counted
lazy from loadplan_server import launch


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
@pass_client
def backup(client: Client, file: Path, as_json: bool) -> None:
    """Write a consistent copy of the store to FILE, while runs go on. Logs and secrets are not in it."""
    if not file.parent.is_dir():
        raise InvalidInput(f"{file.parent}: no such folder")
    if file.exists() and file.resolve().parent == find_home().resolve():
        raise InvalidInput(f"{file} is one of the home's own files; choose another place")
    size = client.backup(file)
    if as_json:
        print_json({"file": str(file), "bytes": size})
    else:
        say(f"Wrote {file} ({counted(size, 'byte')}).")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@json_option
def restore(file: Path, as_json: bool) -> None:
    """Replace the home's store with a backup. No engine may be running on the home."""
    if connection_flags() or os.environ.get("LOADPLAN_SERVER"):
        raise InvalidInput(
            "restore works on this machine's home, so it takes no --server or $LOADPLAN_SERVER"
        )
    home = find_home()
    launch.restore(home, file)
    if as_json:
        print_json({"file": str(file), "home": str(home)})
    else:
        say(f"Restored {file} into {home}.")


@click.command()
@click.option(
    "--older-than",
    "age_s",
    required=True,
    metavar="DURATION",
    callback=read_duration,
    help="Only runs that ended at least so long ago, such as 90d.",
)
@dry_run_option
@json_option
@pass_client
def prune(client: Client, age_s: float, dry_run: bool, as_json: bool) -> None:
    """Remove old ended runs with their events and logs. A run goes only with its parent and children."""
    count = client.prune(timedelta(seconds=age_s), dry_run=dry_run)
    if as_json:
        print_json({"runs": count, "dry_run": dry_run})
    else:
        say(f"{'Would remove' if dry_run else 'Removed'} {counted(count, 'run')}.")
