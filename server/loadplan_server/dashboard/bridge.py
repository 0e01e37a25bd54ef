"""Answers one call of any method: with JSON, or for a stream with server-sent events.

It knows no method by name. Roles, revocation and limits are those of the table that gRPC uses too.
"""

import asyncio
from collections.abc import AsyncIterator

from google.protobuf.message import Message
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from loadplan_machines.errors import Refusal
from loadplan_server.api.access import Access
from loadplan_server.api.routes import Route, Routes
from loadplan_server.dashboard.wire import json_response, message_json, refusal_json, refusal_response

# Proxies close a connection that has been silent for a minute or so.
KEEP_ALIVE_S = 15
STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]


async def _stream_of(only: Message) -> AsyncIterator[Message]:
    yield only


class EventStream:
    """Its head is sent only with its first line, so that a refusal before that gets its own HTTP status."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.begun = False

    async def message(self, message: Message) -> None:
        await self._write(b"event: message\ndata: %s\n\n" % await message_json(message))
        # Writing does not yield while the socket has room, and a long replay must not hold up the engine.
        await asyncio.sleep(0)

    async def keep_alive(self) -> None:
        await self._write(b": keep-alive\n\n")

    async def end(self, refusal: Refusal | None = None) -> None:
        last = (
            b"event: error\ndata: %s\n\n" % refusal_json(refusal) if refusal else b"event: end\ndata: {}\n\n"
        )
        await self._write(last, more=False)

    async def _write(self, data: bytes, more: bool = True) -> None:
        if not self.begun:
            self.begun = True
            await self._send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
        await self._send({"type": "http.response.body", "body": data, "more_body": more})


class BridgedCall(Response):
    """The call is made as the response is sent, and cancelled if the client leaves."""

    def __init__(self, routes: Routes, route: Route, request: Message, access: Access) -> None:
        self._routes = routes
        self._route = route
        self._request = request
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        events = EventStream(send)
        call = asyncio.create_task(self._call(events))
        # The body has been read, so the only message left is the one that says the client has gone.
        departure = asyncio.ensure_future(receive())
        try:
            while True:
                done, _ = await asyncio.wait(
                    (call, departure), timeout=KEEP_ALIVE_S, return_when=asyncio.FIRST_COMPLETED
                )
                if done:
                    break
                if self._route.streaming:
                    await events.keep_alive()
        finally:
            call.cancel()
            departure.cancel()
        if call not in done:
            return
        outcome = call.result()
        if isinstance(outcome, Message):
            await json_response(await message_json(outcome))(scope, receive, send)
        elif outcome and not events.begun:
            await refusal_response(outcome)(scope, receive, send)
        else:
            await events.end(outcome)

    async def _call(self, events: EventStream) -> Message | Refusal | None:
        try:
            if not self._route.streaming:
                return await self._routes.call(self._route, self._request, self._access)
            request = _stream_of(self._request) if self._route.takes_stream else self._request
            await self._routes.stream(self._route, request, self._access, events.message)
        except Refusal as refusal:
            return refusal
        return None
