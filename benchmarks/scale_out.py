"""Time loadplan on PostgreSQL beside DBOS on the same server, and a task through Celery beside a bare one.

    python -m benchmarks.scale_out [on_postgres] [through_celery]

It starts its own PostgreSQL and Redis, as the tests do. DBOS runs in $PEERS_DIR/dbos/bin/python, which is
installed on first use.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.harness import LOADPLAN, ROOT, background, report, run_each, scaled, serving, write_pipeline
from benchmarks.peers.compare import ROUNDS, measure
from benchmarks.peers.workloads import WORKLOADS
from loadplan import Client
from tests.support.brokers import RedisServer
from tests.support.databases import PostgresServer
from tests.support.project import free_port

CONCURRENCY = 8
SAMPLES = 5


def on_postgres() -> None:
    with PostgresServer(durable=True) as server:
        for name in ("chain", "fanout", "runs"):
            rounds = [
                (
                    measure("loadplan", name, "--store", server.create_database()),
                    measure("dbos", name, server.create_database()),
                )
                for _ in range(ROUNDS)
            ]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            figures = f"loadplan {ours:,.0f}, dbos {theirs:,.0f}: {ours / theirs:.2f} times as fast"
            report(f"{name} on PostgreSQL, {WORKLOADS[name].unit}", figures)


def _start_workers(stack: ExitStack) -> Client:
    """A Redis, a bare Celery worker, and a server with its worker."""
    broker = os.environ["BARE_BROKER"] = stack.enter_context(RedisServer()).url
    address = f"127.0.0.1:{free_port()}"
    home = stack.enter_context(serving("--broker", broker, "--listen", address)).home
    client = stack.enter_context(Client(home=home))
    token = client.create_token("worker", "worker")
    environment = os.environ | {"LOADPLAN_HOME": str(home), "LOADPLAN_TOKEN": token, "PYTHONPATH": str(ROOT)}
    log = stack.enter_context(Path("workers.log").open("w"))  # noqa: SIM115
    for command in (
        [LOADPLAN, "worker", "--broker", broker, "--server", address, "--queue", "q"],
        [sys.executable, "-m", "celery", "--app", "benchmarks.bare_celery", "worker"],
    ):
        stack.enter_context(
            background([*command, "--concurrency", str(CONCURRENCY)], env=environment, stdout=log, stderr=log)
        )
    return client


def _ms_each(work: Callable[[], object], count: int) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000 / count


def through_celery() -> None:
    """Each task is sent, performed, and its end is heard. The bare one's result goes through Redis."""
    with ExitStack() as stack:
        client, count = _start_workers(stack), scaled(300)
        from celery import group

        from benchmarks.bare_celery import nothing

        def run(pipeline: str) -> None:
            assert client.run(pipeline).state == "succeeded"

        Path("jobs.py").write_text("def nothing(): pass")
        steps = [{"name": f"step{number}", "python": "jobs:nothing", "queue": "q"} for number in range(count)]
        shapes: dict[str, tuple[list[object], Callable[[], object]]] = {
            "in turn": ([*steps], lambda: [nothing.delay().get() for _ in range(count)]),
            "at once": ([{"parallel": steps}], lambda: group(nothing.s() for _ in range(count))().get()),
        }
        for shape, (tree, bare) in shapes.items():
            client.apply(write_pipeline(name := shape.replace(" ", "-"), tree))
            works = partial(run, name), bare
            # The first sample warms up.
            samples = [[_ms_each(work, count) for work in works] for _ in range(SAMPLES + 1)][1:]
            ours, theirs = map(statistics.median, zip(*samples, strict=True))
            figures = f"loadplan {ours:.2f}, bare Celery {theirs:.2f}: {ours / theirs:.2f} times the cost"
            report(f"tasks through Celery, {shape}, ms each", figures)


if __name__ == "__main__":
    run_each(on_postgres, through_celery)
