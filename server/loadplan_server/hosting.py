"""An open engine behind its routes and the home's socket: all that a server and an on-demand engine share."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path

import grpc

from loadplan.home import SOCKET_NAME, socket_address
from loadplan_machines.errors import WrongState
from loadplan_server.api.admin import AdminService
from loadplan_server.api.pipelines import PipelineService
from loadplan_server.api.routes import Routes
from loadplan_server.api.runs import RunService
from loadplan_server.api.tokens import Tokens
from loadplan_server.engine.engine import Engine
from loadplan_server.store import open_store

try:  # TEMPORARY
    from loadplan_server.api.schema import SchemaService
except Exception:
    SchemaService = id

LOGS_FOLDER = "logs"
# How long the last replies have to reach their clients.
FAREWELL_S = 1.0


@asynccontextmanager
async def host_engine(
    home: Path,
    routes: Routes,
    local: grpc.aio.Server,
    *,
    on_demand: bool,
    max_tasks: int,
    grace_s: float,
    dashboard_url: str = "",
    watchers: Sequence[Callable[[Engine], None]] = (),
) -> AsyncIterator[Engine]:
    """Recover the home's engine and serve it on the socket; at the end, drain it. The home must be locked.

    Each of `watchers` is shown the engine before it recovers, so that it can listen to every commit.
    """
    socket = home / SOCKET_NAME
    # A killed engine leaves its socket, and clients take a socket to mean that an engine is ready.
    socket.unlink(missing_ok=True)
    with closing(open_store(home)) as store:
        engine = Engine(store, home, home / LOGS_FOLDER, on_demand=on_demand, max_tasks=max_tasks)
        tokens = Tokens(engine)
        admin = AdminService(engine, tokens, dashboard_url)
        services = (RunService(engine), PipelineService(engine), SchemaService(engine), admin)
        for watch in watchers:
            watch(engine)
        await engine.open()
        try:
            if not on_demand:
                await tokens.provide_for_owner(home / "token")
            routes.open(services, tokens)
            _bind_socket(local, home)
            await local.start()
            yield engine
        finally:
            try:
                await engine.close(grace_s)
                await _let_watchers_catch_up(routes)
            finally:
                routes.close()
                socket.unlink(missing_ok=True)
                await local.stop(FAREWELL_S)


def _bind_socket(server: grpc.aio.Server, home: Path) -> None:
    try:
        server.add_insecure_port(socket_address(home))
    except RuntimeError:
        raise WrongState(f"cannot make a Unix socket in {home}; put the home on a local disk") from None
    (home / SOCKET_NAME).chmod(0o600)


async def _let_watchers_catch_up(routes: Routes) -> None:
    """One that misses the last events loses nothing, but hears of them only from the next engine."""
    if routes.in_flight:
        await asyncio.sleep(0.1)
