"""All that differs between the blocking client and the asyncio one.

Everything above this module is written once, as coroutines. On the blocking transport they never suspend,
so `loadplan.blocking` can run them without an event loop.

gRPC is imported late, so that it loads while a newly launched engine does.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any
lazy import asyncio

lazy import grpc

type Options = Sequence[tuple[str, int | str]]

CLOSE_PATIENCE_S = 0.5


class Transport(ABC):
    # A blocking stream needs two more threads, and passing a start through them costs more than a call.
    streams_starts = False

    def open(self, target: str, options: Options, *, tls: bool, tls_root: bytes | None) -> Any:
        api = self._api()
        if tls:
            return api.secure_channel(target, grpc.ssl_channel_credentials(tls_root), options)
        return api.insecure_channel(target, options)

    @abstractmethod
    def _api(self) -> Any:
        """The module whose channels this transport uses."""

    @abstractmethod
    async def close(self, channel: Any) -> None: ...

    @abstractmethod
    async def result(self, outcome: Any) -> Any:
        """The value of what a unary method has returned."""

    @abstractmethod
    async def read(self, call: Any) -> Any:
        """A stream's next message, or None at its end."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    def exclusively(self) -> AbstractAsyncContextManager[None]:
        """Keeps out the client's other threads or tasks."""


class BlockingTransport(Transport):
    def __init__(self) -> None:
        self._lock = threading.Lock()

    def _api(self) -> Any:
        return grpc

    async def close(self, channel: Any) -> None:
        # gRPC cancels every call and then waits for it: for ever, if Ctrl-C came while it was beginning one.
        closing = threading.Thread(target=channel.close, name="loadplan-close", daemon=True)
        closing.start()
        closing.join(CLOSE_PATIENCE_S)

    async def result(self, outcome: Any) -> Any:
        return outcome

    async def read(self, call: Any) -> Any:
        return next(call, None)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    @asynccontextmanager
    async def exclusively(self) -> AsyncIterator[None]:
        with self._lock:
            yield


class AsyncioTransport(Transport):
    streams_starts = True

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    def _api(self) -> Any:
        return grpc.aio

    async def close(self, channel: Any) -> None:
        await channel.close()

    async def result(self, outcome: Any) -> Any:
        return await outcome

    async def read(self, call: Any) -> Any:
        return await call.read() or None  # Only EOF is false.

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def exclusively(self) -> AbstractAsyncContextManager[None]:
        return self._lock
