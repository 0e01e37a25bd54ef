"""The engine that a client starts when there is no server. It lives while it has a live run or a call."""

import asyncio
from contextlib import closing
from pathlib import Path

from loadplan_server.api.routes import Routes
from loadplan_server.api.transport import Gate, grpc_server
from loadplan_server.engine.engine import Engine
from loadplan_server.hosting import LOGS_FOLDER, home_socket, host_engine
from loadplan_server.options import DEFAULT_GRACE_S, DEFAULT_MAX_TASKS
from loadplan_server.server_log import json_log
from loadplan_server.store import open_store

FIRST_CALL_PATIENCE_S = 5.0


async def run_until_idle(home: Path, stop: asyncio.Event) -> None:
    routes = Routes()
    local = grpc_server(Gate(routes, is_socket=True))
    with json_log(), closing(open_store(home)) as store:
        engine = Engine(store, home, home / LOGS_FOLDER, on_demand=True, max_tasks=DEFAULT_MAX_TASKS)
        async with home_socket(home, local) as listen, host_engine(engine, routes, DEFAULT_GRACE_S):
            await listen()

            def stop_if_idle() -> None:
                if not routes.in_flight and not engine.has_live_runs:
                    # In the same turn of the loop, so that no call slips in between the look and the exit.
                    routes.close()
                    stop.set()

            routes.on_idle = stop_if_idle
            engine.listeners.append(lambda _commit: stop_if_idle())
            # The clock covers a starter that never calls, and work that ends with no commit and no reply.
            while not stop.is_set():
                try:
                    await asyncio.wait_for(stop.wait(), FIRST_CALL_PATIENCE_S)
                except TimeoutError:
                    stop_if_idle()
