"""StartRuns: many starts over one stream.

gRPC spends more on a call than the engine does on a short run, and hands calls over one at a time. Starts
that arrive in one message share that cost, and their commits.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable

from loadplan.v1 import run_service_pb2 as pb
from loadplan_machines.core.tree import Run
from loadplan_machines.errors import Exhausted
from loadplan_server.api.caller import Caller
from loadplan_server.api.messages import fill_run
from loadplan_server.api.statuses import DEFAULT_ERROR_BYTES, refusal_for, status_of

MAX_STARTS_IN_MESSAGE = 100
# A reply is closed at this size. With one more run it is still well under gRPC's 4 MiB.
FULL_REPLY_BYTES = 2**20


class StartStream:
    def __init__(self, start: Callable[[pb.StartRunRequest, Caller], Awaitable[Run]], caller: Caller) -> None:
        self._start, self._caller = start, caller
        self._starting: set[asyncio.Task[None]] = set()
        self._replies: deque[pb.StartRunsResponse] = deque()
        self._room_bytes = 0  # in the last reply
        self._has_news = asyncio.Event()
        self._is_caught_up = asyncio.Event()

    async def serve(
        self, requests: AsyncIterator[pb.StartRunsRequest]
    ) -> AsyncIterator[pb.StartRunsResponse]:
        reader = asyncio.create_task(self._read(requests))
        reader.add_done_callback(lambda _: self._has_news.set())
        try:
            while True:
                while self._replies:
                    yield self._replies.popleft()
                if reader.done():
                    await reader
                    return
                self._is_caught_up.set()
                self._has_news.clear()
                await self._has_news.wait()
        finally:
            for task in (reader, *self._starting):
                task.cancel()

    async def _read(self, requests: AsyncIterator[pb.StartRunsRequest]) -> None:
        async for request in requests:
            if len(request.starts) > MAX_STARTS_IN_MESSAGE:
                raise Exhausted(f"a message may have at most {MAX_STARTS_IN_MESSAGE} starts")
            for start in request.starts:
                task = asyncio.create_task(self._answer(start), eager_start=True)
                self._starting.add(task)
                task.add_done_callback(self._starting.discard)
            # Their commit goes first. And a client that does not read is not read, so no replies pile up.
            await asyncio.sleep(0)
            await self._is_caught_up.wait()
        await asyncio.gather(*self._starting)

    async def _answer(self, start: pb.StartRunRequest) -> None:
        try:
            run = await self._start(start, self._caller)
        except Exception as error:
            status = status_of(refusal_for(error, "StartRuns", self._caller), DEFAULT_ERROR_BYTES)
            result = self._new_result(start)
            result.error_code, result.error_message = status.code, status.message
        else:
            result = self._new_result(start)
            fill_run(result.run, run)
        self._room_bytes -= result.ByteSize()

    def _new_result(self, start: pb.StartRunRequest) -> pb.StartResult:
        if not self._replies or self._room_bytes < 0:
            self._replies.append(pb.StartRunsResponse())
            self._room_bytes = FULL_REPLY_BYTES
            self._is_caught_up.clear()
            self._has_news.set()
        return self._replies[-1].results.add(request_id=start.request_id)
