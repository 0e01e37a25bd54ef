"""`loadplan worker`: a process that takes the tries of some queues until a signal ends it."""

import asyncio
import logging
import os
import secrets
import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from loadplan.home import make_home
from loadplan_machines.errors import WrongState
from loadplan_server.engine.performer import KILL_S
from loadplan_server.lock import Lock
from loadplan_server.process import run_process
from loadplan_server.remote.uplink import Uplink
from loadplan_server.remote.worker import RemoteWorker
from loadplan_server.server_log import json_log
from loadplan_server.service_urls import check_broker_url
from loadplan_server.workers.lease import Fence
lazy from loadplan_server.remote.consumer import Consumer

log = logging.getLogger(__name__)


class WorkerOptions(NamedTuple):
    home: Path
    broker: str
    servers: str
    token: str
    tls_root: str | None
    queues: Sequence[str]
    concurrency: int
    workdir: Path
    grace_s: float


def run_worker(options: WorkerOptions) -> None:
    check_broker_url(options.broker)
    make_home(options.home)
    with _own_folder(options.home) as folder, json_log():
        run_process(lambda stop: _work(options, folder, stop))


@contextmanager
def _own_folder(home: Path) -> Iterator[Path]:
    """The first that no other worker of this home has, so that a restarted one finds what it left."""
    for number in count(1):
        folder = home / "remote" / str(number)
        folder.mkdir(parents=True, exist_ok=True)
        with Lock(folder / "lock") as lock:
            if lock.take():
                yield folder
                return


async def _work(options: WorkerOptions, folder: Path, stop: asyncio.Event) -> None:
    name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
    async with AsyncExitStack() as stack:
        uplink = Uplink(options.servers, options.token, options.tls_root)
        stack.push_async_callback(uplink.close)
        fence = stack.enter_context(closing(Fence(folder / "fence")))
        worker = RemoteWorker(name, uplink, options.home, folder, options.workdir, fence)
        await worker.pool.open()
        stack.push_async_callback(worker.pool.close)
        shutil.rmtree(worker.logs, ignore_errors=True)
        consumer = Consumer(options.broker, options.queues, options.concurrency, name, worker.perform)

        async def consume() -> None:
            # A worker that cannot claim would only keep messages from those that can.
            await worker.is_connected.wait()
            consumer.start()
            await consumer.is_ready.wait()
            print(f"ready worker={name} queues={','.join(options.queues)}", flush=True)

        renewing, starting, failed, stopped = tasks = [
            asyncio.ensure_future(work)
            for work in (worker.renew_leases(), consume(), consumer.has_ended.wait(), stop.wait())
        ]
        for task in tasks:
            stack.callback(task.cancel)
        await asyncio.wait([renewing, failed, stopped], return_when=asyncio.FIRST_COMPLETED)
        has_failed = failed.done()
        starting.cancel()
        consumer.stop()
        log.info("worker stopping; a second signal ends it at once", extra={"grace_s": options.grace_s})
        await _drain(worker, 0 if renewing.done() else options.grace_s)
        if renewing.done():
            renewing.result()
        if has_failed:
            raise WrongState("the worker cannot take messages from the broker; the line above says why")


async def _drain(worker: RemoteWorker, grace_s: float) -> None:
    worker.is_draining = True
    for patience_s in (grace_s, KILL_S):
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                while not worker.is_idle:
                    await asyncio.sleep(0.02)
        worker.abort_all("its worker was stopped while it ran; its outcome is unknown")
