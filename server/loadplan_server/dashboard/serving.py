"""Runs uvicorn as a guest on the engine's loop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn

from loadplan_server.api.routes import Routes
from loadplan_server.dashboard.app import build_app
from loadplan_server.dashboard.guard import Guard
from loadplan_server.dashboard.sessions import Sessions

if TYPE_CHECKING:
    from loadplan_server.engine.engine import Engine

LAST_REPLIES_S = 1


@asynccontextmanager
async def serve_http(
    routes: Routes,
    engine: Engine,
    metrics: Callable[[], tuple[bytes, str]],
    listener: socket.socket,
    *,
    host: str,
    public_url: str = "",
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
) -> AsyncIterator[None]:
    """Serve on a bound socket until the block ends. `metrics` gives a body and its content type."""
    config = uvicorn.Config(
        Guard(build_app(routes, Sessions(engine), metrics), host, public_url),
        http="h11",
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        ssl_certfile=tls_cert,
        ssl_keyfile=tls_key,
    )
    # `Server.serve` would take over the signals, and wake ten times a second to see if one has come.
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    try:
        yield
    finally:
        await _close(server)


async def _close(server: uvicorn.Server) -> None:
    """Let replies finish, briefly, and then hang up: each request takes that as its client leaving."""
    for listening in server.servers:
        listening.close()
    requests = server.server_state.tasks
    if requests:
        await asyncio.wait(requests, timeout=LAST_REPLIES_S)
    for connection in list(server.server_state.connections):
        connection.transport.abort()
    if requests:
        await asyncio.wait(requests, timeout=LAST_REPLIES_S)
