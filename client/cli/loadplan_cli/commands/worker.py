"""`loadplan worker`."""

import os
from pathlib import Path
from typing import Any

import click

from loadplan.home import find_home
from loadplan_cli.options import connection_flags, read_duration
from loadplan_server.options import DEFAULT_GRACE_S
lazy from loadplan_server.remote.launch import WorkerOptions, run_worker

DEFAULT_CONCURRENCY = 8
MAX_CONCURRENCY = 1024


@click.command(context_settings={"show_default": True})
@click.option(
    "--broker",
    required=True,
    envvar="LOADPLAN_BROKER",
    metavar="URL",
    help="Redis or RabbitMQ, as the server has it. Default: $LOADPLAN_BROKER.",
)
@click.option(
    "--server",
    metavar="HOST:PORT",
    help="The server and its standbys, with commas. Default: $LOADPLAN_SERVER.",
)
@click.option("--tls-root", metavar="FILE", help="Trust these certificates. Default: $LOADPLAN_TLS_ROOT.")
@click.option("--queue", "queues", required=True, multiple=True, metavar="NAME", help="May be repeated.")
@click.option(
    "--concurrency",
    default=DEFAULT_CONCURRENCY,
    type=click.IntRange(1, MAX_CONCURRENCY),
    metavar="N",
    help="Tasks at once.",
)
@click.option(
    "--workdir",
    default=".",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    metavar="DIR",
    help="Where tasks run, in place of their pipeline's folder.",
)
@click.option(
    "--grace",
    "grace_s",
    default=f"{DEFAULT_GRACE_S:g}s",
    metavar="DURATION",
    callback=read_duration,
    help="After SIGTERM, how long running tasks have to end.",
)
def worker(server: str | None, tls_root: str | None, **options: Any) -> None:
    """Run the tasks of some queues, for a server elsewhere. $LOADPLAN_TOKEN holds a worker's token."""
    servers = connection_flags().get("--server") or os.environ.get("LOADPLAN_SERVER")
    if not servers:
        raise click.UsageError("name the server with --server HOST:PORT or $LOADPLAN_SERVER")
    if not (token := os.environ.get("LOADPLAN_TOKEN")):
        raise click.UsageError(
            "set $LOADPLAN_TOKEN to a token from `loadplan token create NAME --role worker`"
        )
    if not all(name.strip() and "," not in name for name in options["queues"]):
        raise click.UsageError("--queue takes one name; repeat it for several")
    # Tasks inherit the environment, and must not get its password.
    os.environ.pop("LOADPLAN_BROKER", None)
    tls_root = tls_root or os.environ.get("LOADPLAN_TLS_ROOT")
    run_worker(WorkerOptions(home=find_home(), servers=servers, token=token, tls_root=tls_root, **options))
