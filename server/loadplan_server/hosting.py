"""An open engine behind its routes and the home's socket: all that a server and an on-demand engine share."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import grpc

from loadplan.home import SOCKET_NAME, socket_address
from loadplan_machines.errors import WrongState
from loadplan_server.api.admin import AdminService
from loadplan_server.api.pipelines import PipelineService
from loadplan_server.api.routes import Routes
from loadplan_server.api.runs import RunService
from loadplan_server.api.schema import SchemaService
from loadplan_server.api.tokens import Tokens
from loadplan_server.api.workers import WorkerService
from loadplan_server.engine.engine import Engine

LOGS_FOLDER = "logs"
# How long the last replies have to reach their clients.
FAREWELL_S = 1.0


@asynccontextmanager
async def host_engine(
    engine: Engine, routes: Routes, grace_s: float, dashboard_url: str = ""
) -> AsyncIterator[None]:
    """Recover an engine and serve it; at the end, drain it. After an error its tasks get no grace."""
    tokens = Tokens(engine)
    services = (
        RunService(engine),
        PipelineService(engine),
        SchemaService(engine),
        WorkerService(engine),
        AdminService(engine, tokens, dashboard_url),
    )
    await engine.open()
    try:
        if not engine.on_demand:
            await tokens.provide_for_owner(engine.home / "token")
        routes.open(services, tokens)
        yield
    except BaseException:
        routes.close()
        await engine.close(0)
        raise
    try:
        await engine.close(grace_s)
        await _let_watchers_catch_up(routes)
    finally:
        routes.close()


@asynccontextmanager
async def home_socket(home: Path, server: grpc.aio.Server) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Gives the function that starts to listen. The home must be locked."""
    socket = home / SOCKET_NAME

    async def listen() -> None:
        try:
            server.add_insecure_port(socket_address(home))
        except RuntimeError:
            raise WrongState(f"cannot make a Unix socket in {home}; put the home on a local disk") from None
        socket.chmod(0o600)
        await server.start()

    # A killed engine leaves its socket, and clients take a socket to mean that an engine is ready.
    socket.unlink(missing_ok=True)
    try:
        yield listen
    finally:
        socket.unlink(missing_ok=True)
        await server.stop(FAREWELL_S)


async def _let_watchers_catch_up(routes: Routes) -> None:
    """One that misses the last events loses nothing, but hears of them only from the next engine."""
    if routes.in_flight:
        await asyncio.sleep(0.1)
