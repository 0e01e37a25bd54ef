"""The asyncio client's starts, sent over one StartRuns stream. Those made together share a message."""

import asyncio
from collections import deque
from typing import Any

import grpc

from loadplan.v1 import run_service_pb2 as api

# The engine's limit. With starts of at most this size, a message also stays under gRPC's usual 4 MiB.
MAX_STARTS_IN_MESSAGE = 100
MAX_START_BYTES = 32 * 1024
# An open stream counts against its token's limit, and proxies cut silent ones.
IDLE_S = 5

type Answer = asyncio.Future[api.StartResult | None]
_CODES = {code.value[0]: code for code in grpc.StatusCode}


class StartStream:
    def __init__(self, stub: Any, metadata: Any) -> None:
        self.is_open = True
        self._loop = asyncio.get_running_loop()
        self._unsent: deque[tuple[api.StartRunRequest, Answer]] = deque()
        self._has_unsent = asyncio.Event()
        self._awaited: dict[str, Answer] = {}
        self._call = stub(metadata=metadata)
        self._tasks = [asyncio.create_task(self._write()), asyncio.create_task(self._read())]
        for task in self._tasks:
            task.add_done_callback(self._close)
        self._idle_timer = self._loop.call_later(IDLE_S, self._close_if_idle)

    async def start(self, request: api.StartRunRequest) -> api.StartRunResponse | None:
        """Raises a refusal as StartRun would. None if the stream cannot say: then ask StartRun itself."""
        if request.ByteSize() > MAX_START_BYTES:
            return None
        answer = self._awaited[request.request_id] = self._loop.create_future()
        self._unsent.append((request, answer))
        self._has_unsent.set()
        try:
            result = await answer
        finally:
            del self._awaited[request.request_id]
        if result and result.error_code:
            none = grpc.aio.Metadata()
            raise grpc.aio.AioRpcError(_CODES[result.error_code], none, none, result.error_message)
        return api.StartRunResponse(run=result.run) if result else None

    async def _write(self) -> None:
        await self._call.wait_for_connection()
        while await self._has_unsent.wait():
            message = api.StartRunsRequest()
            while self._unsent and len(message.starts) < MAX_STARTS_IN_MESSAGE:
                request, answer = self._unsent.popleft()
                if not answer.cancelled():
                    message.starts.append(request)
            if not self._unsent:
                self._has_unsent.clear()
            await self._call.write(message)

    async def _read(self) -> None:
        while reply := await self._call.read():  # Only EOF is false.
            for result in reply.results:
                if (answer := self._awaited.get(result.request_id)) and not answer.done():
                    answer.set_result(result)

    def _close_if_idle(self) -> None:
        if self._awaited:
            self._idle_timer = self._loop.call_later(IDLE_S, self._close_if_idle)
        else:
            self._close()

    def _close(self, ended: asyncio.Task[None] | None = None) -> None:
        """Why it ended is not passed on, as gRPC puts INTERNAL in place of the cause when a write fails."""
        if ended and not ended.cancelled():
            ended.exception()
        self.is_open = False
        self._idle_timer.cancel()
        self._call.cancel()
        for task in self._tasks:
            task.cancel()
        for answer in self._awaited.values():
            if not answer.done():
                answer.set_result(None)
