"""`loadplan serve`."""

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
def serve(**options: Any) -> None:
    """Run the long-lived engine: it fires schedules, recovers from crashes, and serves the dashboard."""
    raise SystemExit(launch.serve(ServeOptions(home=find_home(), **options)))
