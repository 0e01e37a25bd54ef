"""`loadplan serve`: the long-lived engine, with its TCP ports, dashboard, metrics and log."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import grpc

from loadplan_server.api.discovery import Health, add_reflection
from loadplan_server.api.routes import Routes
from loadplan_server.api.transport import Gate, grpc_server
from loadplan_server.engine.engine import Engine
from loadplan_server.hosting import FAREWELL_S, LOGS_FOLDER, home_socket, host_engine
from loadplan_server.monitoring import Metrics, log_outcomes
from loadplan_server.network import Network
from loadplan_server.options import ServeOptions
from loadplan_server.server_log import JsonLog, json_log
from loadplan_server.store import Store, open_store
lazy from loadplan_server.dashboard import serve_http
lazy from loadplan_server.engine.maintenance import retain
lazy from loadplan_server.standby import lead_in_turn

if TYPE_CHECKING:
    from loadplan_server.workers.lease import Fence

log = logging.getLogger(__name__)


async def run_server(options: ServeOptions, network: Network, stop: asyncio.Event) -> None:
    routes = Routes()
    health = Health()
    await health.report(is_serving=False)
    local, remote = (_grpc_server(routes, health, is_socket=is_socket) for is_socket in (True, False))
    async with AsyncExitStack() as stack:
        outcomes = stack.enter_context(json_log())

        # The ports come first: recovery starts tasks, which a server that cannot listen must not do.
        listener = stack.enter_context(network.http.bind())
        network = network._replace(
            http=network.http._replace(port=listener.getsockname()[1]),
            grpc=network.grpc._replace(port=_bind_grpc(remote, network)),
        )
        await remote.start()
        stack.push_async_callback(remote.stop, FAREWELL_S)
        listen_at_home = await stack.enter_async_context(home_socket(options.home, local))
        server = Server(options, network, routes, health, listener, outcomes, listen_at_home)
        if options.store:
            await lead_in_turn(server, stop)
        else:
            with closing(open_store(options.home)) as store:
                async with server.lead(store):
                    await stop.wait()


@dataclass
class Server:
    """What outlasts an engine. A server that shares its store has a new one each time that it leads."""

    options: ServeOptions
    network: Network
    routes: Routes
    health: Health
    listener: socket.socket
    outcomes: JsonLog
    listen_at_home: Callable[[], Awaitable[None]]
    is_announced: bool = False

    async def announce(self) -> None:
        if not self.is_announced:
            self.is_announced = True
            await self.listen_at_home()
            print(f"listening grpc={self.network.grpc.address} http={self.network.http.address}", flush=True)
            log.info("server started", extra={"pid": os.getpid(), "home": self.options.home})

    @asynccontextmanager
    async def lead(self, store: Store, fence: Fence | None = None) -> AsyncIterator[Engine]:
        options, network, routes = self.options, self.network, self.routes
        engine = Engine(
            store,
            options.home,
            options.logs or options.home / LOGS_FOLDER,
            on_demand=False,
            max_tasks=options.max_tasks,
            broker_url=options.broker,
            lease_s=options.lease_s,
            fence=fence,
        )
        metrics = Metrics(routes)
        metrics.watch(engine)
        log_outcomes(self.outcomes, engine)
        async with AsyncExitStack() as stack:
            # Left after the engine, so that the dashboard shows its draining.
            until_drained = await stack.enter_async_context(AsyncExitStack())
            await stack.enter_async_context(
                host_engine(engine, routes, options.grace_s, network.dashboard_url)
            )
            listener = until_drained.enter_context(self.listener.dup())
            _start(until_drained, _serve_dashboard(routes, engine, metrics, listener, options, network))
            if options.retain_s is not None:
                _start(stack, retain(engine, options.retain_s))

            await self.health.report(is_serving=True)
            stack.push_async_callback(self.health.report, is_serving=False)
            await self.announce()
            yield engine
            log.info("server stopping; a second signal ends it at once", extra={"grace_s": options.grace_s})


def _grpc_server(routes: Routes, health: Health, *, is_socket: bool) -> grpc.aio.Server:
    gate = Gate(routes, is_socket=is_socket)
    add_reflection(gate)
    server = grpc_server(gate)
    health.add_to(server)
    return server


def _bind_grpc(server: grpc.aio.Server, network: Network) -> int:
    # gRPC does not tell why it cannot bind, and a plain socket does.
    network.grpc.bind().close()
    try:
        if not network.tls:
            return server.add_insecure_port(network.grpc.numeric_address)
        credentials = grpc.ssl_server_credentials([(network.tls.key, network.tls.certificates)])
        return server.add_secure_port(network.grpc.numeric_address, credentials)
    except RuntimeError:
        raise network.grpc.unusable("gRPC refused the address or the certificate") from None


async def _serve_dashboard(
    routes: Routes,
    engine: Engine,
    metrics: Metrics,
    listener: socket.socket,
    options: ServeOptions,
    network: Network,
) -> None:
    """Load the web server when its first visitor comes. Until then it would only cost memory."""
    loop = asyncio.get_running_loop()
    visited = asyncio.Event()
    loop.add_reader(listener, visited.set)
    try:
        await visited.wait()
    finally:
        loop.remove_reader(listener)
    await asyncio.to_thread(import_module, "loadplan_server.dashboard")
    async with serve_http(
        routes,
        engine,
        metrics.render,
        listener,
        host=network.http.host,
        public_url=network.public_url,
        tls_cert=options.tls_cert,
        tls_key=options.tls_key,
    ):
        await loop.create_future()


def _start(stack: AsyncExitStack, work: Coroutine[Any, Any, None]) -> None:
    """Do work in the background until the stack is left. Its failure is logged, and the runs go on."""

    def report(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            log.error("a part of the server failed", exc_info=task.exception())

    task = asyncio.create_task(work)
    task.add_done_callback(report)
    stack.push_async_callback(asyncio.wait, [task])
    stack.callback(task.cancel)
