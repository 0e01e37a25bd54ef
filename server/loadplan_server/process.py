"""What an engine asks of its process: an event loop, signals, and room for open files."""

import asyncio
import gc
import os
import resource
import signal
from collections.abc import Awaitable, Callable

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# Each worker and connection takes a few, and macOS starts a process with 256. This is its ceiling.
OPEN_FILES = 10_240
# Python's 700 would trace a large run's steps again and again while they are created.
# The middle generation is collected often, as its pause grows with what has piled up in it.
COLLECTION_THRESHOLDS = (10_000, 1, 25)


def run_process(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run `main`, whose event is set by the first stop signal. A second one ends the process at once."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < OPEN_FILES:
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    if "GRPC_VERBOSITY" not in os.environ:
        # Or gRPC logs every failed handshake. This does not show in `os.environ`, which tasks get.
        os.putenv("GRPC_VERBOSITY", "ERROR")
    gc.freeze()
    gc.set_threshold(*COLLECTION_THRESHOLDS)
    asyncio.run(_with_signals(main))


async def _with_signals(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()

    def on_signal() -> None:
        stop.set()
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, on_signal)
    await main(stop)
