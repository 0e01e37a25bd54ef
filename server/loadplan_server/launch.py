"""The ways to take a home: as a server, as an on-demand engine, or to restore a backup.

Each locks the home before it reads the store, and unlocks it last. The engine is imported only once the
lock is held, so that losing a race for it costs next to nothing.
"""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from loadplan.home import make_home
from loadplan_machines.errors import ArchiveError, Invalid, Refusal, WrongState
from loadplan_server.lock import ENGINE_LOCK, SERVER_LOCK, Lock
from loadplan_server.options import SHORTEST_LEASE_S, ServeOptions
lazy from loadplan_server.network import Network
lazy from loadplan_server.on_demand import run_until_idle
lazy from loadplan_server.process import run_process
lazy from loadplan_server.server import run_server
lazy from loadplan_server.service_urls import check_broker_url, check_store_url
lazy from loadplan_server.store import backup, require_own_store

__all__ = ["ServeOptions", "restore", "run_on_demand", "serve"]

EXIT_BAD_INPUT = 2
EXIT_REFUSED = 3
# The engine that the last command started may still be on its way out.
RESTORE_PATIENCE_S = 3.0


def serve(options: ServeOptions) -> int:
    """Run a server until a signal ends it, and give the exit status."""
    return _exit_status(lambda: _serve(replace(options, home=options.home.absolute())))


def run_on_demand(home: Path) -> int:
    """Run an engine until it has nothing to do, unless the home has one, and give the exit status."""
    return _exit_status(lambda: _run_on_demand(home.absolute()))


def restore(home: Path, file: Path) -> None:
    make_home(home)
    require_own_store(home)
    with Lock(home / ENGINE_LOCK) as lock:
        deadline = time.monotonic() + RESTORE_PATIENCE_S
        while not lock.take():
            if time.monotonic() > deadline:
                raise WrongState(f"an engine ({lock.holder}) is using {home}; stop it before you restore")
            time.sleep(0.05)
        backup.restore(home, file)


def _serve(options: ServeOptions) -> None:
    network = Network.of(options)
    _check_scale_out(options)
    home = options.home
    make_home(home)
    with Lock(home / SERVER_LOCK) as server_lock, Lock(home / ENGINE_LOCK) as lock:
        if not server_lock.take():
            raise WrongState(f"a server ({server_lock.holder}) is already running on {home}")
        if not lock.take():
            print(
                f"waiting for the on-demand engine ({lock.holder}) to finish its runs and lose its clients",
                file=sys.stderr,
                flush=True,
            )
            lock.take(wait=True)
        run_process(partial(run_server, options, network))


def _check_scale_out(options: ServeOptions) -> None:
    if options.lease_s < SHORTEST_LEASE_S:
        raise Invalid(f"--lease must be at least {SHORTEST_LEASE_S:g}s")
    if options.store or options.broker:
        for url, check in (options.store, check_store_url), (options.broker, check_broker_url):
            if url:
                check(url)
    if options.logs:
        if not options.store:
            # An on-demand engine on the same store would look for them in the home.
            raise Invalid("--logs goes with --store; for other logs, make `logs` in the home a symbolic link")
        options.logs.mkdir(0o700, parents=True, exist_ok=True)


def _run_on_demand(home: Path) -> None:
    make_home(home)
    with Lock(home / ENGINE_LOCK) as lock:
        if lock.take():
            # It may outlive the folder of the command that started it.
            os.chdir(home)
            run_process(partial(run_until_idle, home))


def _exit_status(work: Callable[[], None]) -> int:
    try:
        work()
    except (Refusal, ArchiveError, OSError) as error:
        print(error, file=sys.stderr)
        return EXIT_BAD_INPUT if isinstance(error, Invalid) else EXIT_REFUSED
    return 0
