"""`loadplan serve`."""

import os
from pathlib import Path
from typing import Any

import click

from loadplan.home import find_home
from loadplan_cli.options import COUNT, read_duration
from loadplan_server import launch
from loadplan_server.launch import ServeOptions

PEM_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option(
    "--listen", default=ServeOptions.listen, metavar="HOST:PORT", help="gRPC. Port 0 picks a free one."
)
@click.option("--http", default=ServeOptions.http, metavar="HOST:PORT", help="The dashboard and metrics.")
@click.option("--max-tasks", default=ServeOptions.max_tasks, type=COUNT, metavar="N", help="Tasks at once.")
@click.option(
    "--grace",
    "grace_s",
    default=f"{ServeOptions.grace_s:g}s",
    metavar="DURATION",
    callback=read_duration,
    help="After SIGTERM, how long running tasks have to end.",
)
@click.option(
    "--retain",
    "retain_s",
    metavar="DURATION",
    callback=read_duration,
    help="Remove runs that ended longer ago than this. Default: keep them.",
)
@click.option("--tls-cert", type=PEM_FILE, help="The certificate chain for both ports, in PEM.")
@click.option("--tls-key", type=PEM_FILE, help="Its private key.")
@click.option("--behind-proxy", is_flag=True, help="Listen beyond loopback without TLS: a proxy provides it.")
@click.option("--public-url", default="", metavar="URL", help="Where browsers reach the dashboard.")
@click.option(
    "--store",
    default="",
    envvar="LOADPLAN_STORE",
    metavar="URL",
    help="Keep the state in PostgreSQL, which standbys may share. Default: $LOADPLAN_STORE, else SQLite.",
)
@click.option(
    "--logs",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    metavar="DIR",
    help="With --store: a folder for tasks' logs that the servers share.",
)
@click.option(
    "--broker",
    default="",
    envvar="LOADPLAN_BROKER",
    metavar="URL",
    help="Redis or RabbitMQ, for tasks that name a queue. Default: $LOADPLAN_BROKER.",
)
@click.option(
    "--lease",
    "lease_s",
    default=f"{ServeOptions.lease_s:g}s",
    metavar="DURATION",
    callback=read_duration,
    help="How long the tasks of a worker or a leader that is cut off may go on.",
)
def serve(**options: Any) -> None:
    """Run the long-lived engine: it fires schedules, recovers from crashes, and serves the dashboard."""
    # Tasks inherit the environment, and must not get these passwords.
    for variable in ("LOADPLAN_STORE", "LOADPLAN_BROKER"):
        os.environ.pop(variable, None)
    raise SystemExit(launch.serve(ServeOptions(home=find_home(), **options)))
