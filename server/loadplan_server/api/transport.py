"""The routes on gRPC. There are no interceptors, which would add a task to every call."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError, Message

from loadplan_machines.errors import Invalid, Refusal
from loadplan_server.api.access import Access
from loadplan_server.api.routes import MAX_REQUEST_BYTES, Route, Routes
from loadplan_server.api.statuses import DEFAULT_ERROR_BYTES, MAX_ERROR_BYTES, code_of, status_of
from loadplan_server.api.tokens import bearer_digest

type Context = grpc.aio.ServicerContext[Any, bytes]

# A client that has raised its limit on trailers says so with this header.
ERROR_ROOM_HEADER = "loadplan-error-bytes"
MAX_PENDING_CALLS = 100_000

OPTIONS = (
    # Or a second server would bind the same port, and take half of the connections.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # By default gRPC cancels calls at random once 1,000 wait to be accepted, as in a burst of starts.
    ("grpc.server.max_pending_requests", MAX_PENDING_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", MAX_PENDING_CALLS),
    # Clients may ping to notice a dead engine, and we ping to free the streams of a dead client.
    ("grpc.http2.min_ping_interval_without_data_ms", 4_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.keepalive_time_ms", 300_000),
    ("grpc.enable_channelz", 0),
)


class Gate(grpc.GenericRpcHandler):
    """Admits a call by its headers, so that a stranger's request is never read."""

    def __init__(self, routes: Routes, *, is_socket: bool) -> None:
        self._routes = routes
        self._is_socket = is_socket
        self._by_path = {f"/{name}": route for name, route in routes.table.items()}

    def add(self, route: Route) -> None:
        """Serve a method of gRPC's own."""
        self._by_path[f"/{route.name}"] = route

    def service(
        self, handler_call_details: grpc.HandlerCallDetails
    ) -> grpc.RpcMethodHandler[Any, Any] | None:
        route = self._by_path.get(handler_call_details.method)
        if not route:
            return None
        try:
            access = self._authenticate(dict(handler_call_details.invocation_metadata).get("authorization"))
            access.caller.require(route.role)
        except Refusal as refusal:
            self._routes.answers[route.name, code_of(refusal).name] += 1
            return grpc.stream_stream_rpc_method_handler(partial(_turn_away, refusal))
        if not route.streaming:
            return grpc.unary_unary_rpc_method_handler(partial(self._call, route, access))
        if route.takes_stream:
            return grpc.stream_stream_rpc_method_handler(partial(self._stream, route, access))
        return grpc.unary_stream_rpc_method_handler(partial(self._stream, route, access))

    def _authenticate(self, authorization: str | bytes | None) -> Access:
        if authorization is None and self._is_socket:
            return self._routes.owner()
        return self._routes.authenticate(bearer_digest(str(authorization or "")))

    async def _call(self, route: Route, access: Access, data: bytes, context: Context) -> bytes:
        try:
            return (await self._routes.call(route, _parse(route, data), access)).SerializeToString()
        except Refusal as refusal:
            await _abort(refusal, context)

    async def _stream(self, route: Route, access: Access, data: Any, context: Context) -> None:
        try:
            request = (
                (_parse(route, each) async for each in data) if route.takes_stream else _parse(route, data)
            )
            await self._routes.stream(route, request, access, _sender(context))
        except Refusal as refusal:
            await _abort(refusal, context)


def grpc_server(gate: Gate) -> grpc.aio.Server:
    return grpc.aio.server(handlers=[gate], options=OPTIONS)


def _parse(route: Route, data: bytes) -> Message:
    try:
        return route.request_type.FromString(data)
    except DecodeError:
        raise Invalid(f"the request is not a {route.request_type.DESCRIPTOR.full_name}") from None


def _sender(context: Context) -> Callable[[Message], Awaitable[None]]:
    async def send(message: Message) -> None:
        try:
            await context.write(message.SerializeToString())
        except grpc.aio.BaseError:
            # The client left while we wrote, before gRPC had cancelled this task.
            raise asyncio.CancelledError from None

    return send


async def _turn_away(refusal: Refusal, _requests: object, context: Context) -> None:
    await _abort(refusal, context)


async def _abort(refusal: Refusal, context: Context) -> NoReturn:
    offered = str(dict(context.invocation_metadata() or ()).get(ERROR_ROOM_HEADER, ""))
    room_bytes = int(offered) if offered.isdecimal() and len(offered) < 20 else 0
    status = status_of(refusal, min(max(room_bytes, DEFAULT_ERROR_BYTES), MAX_ERROR_BYTES))
    trailers = (("grpc-status-details-bin", status.SerializeToString()),)
    await context.abort(code_of(refusal), status.message, trailers)
