"""Restate: its server with one partition, which is its best on few cores, and a Granian worker."""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import restate

from benchmarks.harness import background
from benchmarks.peers import workloads

service = restate.Service("peer")


async def step() -> None:
    workloads.step()


async def shell_step() -> None:
    workloads.shell_step()


@service.handler()
async def perform(context: restate.Context, request: tuple[str, int]) -> None:
    shape, count = request
    while shape == "fanout" and (width := min(count, workloads.FANOUT_WIDTH)):
        await restate.gather(*[context.run_typed("step", step) for _ in range(width)])
        count -= width
    for _ in range(1 if shape == "fanout" else count):
        await context.run_typed("step", shell_step if shape == "shell" else step)


app = restate.app([service])


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@asynccontextmanager
async def system() -> AsyncIterator[workloads.Perform]:
    import aiohttp

    node, admin, ingress, worker = (_free_port() for _ in range(4))
    settings = {
        "BIND_IP": "127.0.0.1",
        "BIND_PORT": node,
        "ADVERTISED_HOST": "127.0.0.1",
        "ADMIN__BIND_PORT": admin,
        "INGRESS__BIND_PORT": ingress,
        "LISTEN_MODE": "tcp",
        "DEFAULT_NUM_PARTITIONS": 1,
        "DISABLE_TELEMETRY": "true",
        "LOG_FILTER": "error",
    }
    os.environ.update({f"RESTATE_{name}": str(value) for name, value in settings.items()})
    [server] = Path(sys.prefix).glob("server/node_modules/@restatedev/restate-server-*/bin/restate-server")
    options = f"--interface asginl --http 2 --loop uvloop --no-ws --log-level error --port {worker}"
    granian = [Path(sys.prefix, "bin/granian"), *options.split(), "benchmarks.peers.on_restate:app"]
    with background([server, "--no-logo"]), background(granian):
        async with aiohttp.ClientSession(raise_for_status=True) as session:

            async def post(url: str, body: object) -> None:
                async with session.post(url, json=body) as reply:
                    await reply.read()

            handler = f"http://127.0.0.1:{ingress}/peer/perform"
            async with asyncio.timeout(60):
                while True:
                    try:
                        await post(
                            f"http://127.0.0.1:{admin}/deployments", {"uri": f"http://127.0.0.1:{worker}"}
                        )
                        await post(handler, ("chain", 0))
                        break
                    except aiohttp.ClientError:
                        await asyncio.sleep(0.05)
            yield lambda shape, count: post(handler, (shape, count))


if __name__ == "__main__":
    import uvloop

    workloads.main(system, uvloop.new_event_loop)
