"""Messages and refusals as HTTP bodies."""

import asyncio
from functools import partial
from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message
from grpc import StatusCode
from starlette.requests import Request
from starlette.responses import Response

from loadplan_machines.errors import Invalid, Refusal
from loadplan_server.api.statuses import code_of, status_of

# Conversion is pure Python, and a larger message would hold up the engine's loop for many milliseconds.
LARGE_MESSAGE_BYTES = 32 * 1024

# The mapping that google.rpc.Code documents.
HTTP_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
}


class TooLarge(Invalid):
    """A request's body is past its limit."""


async def read_body(request: Request, limit_bytes: int) -> bytes:
    body = bytearray()
    declared_bytes = int(request.headers.get("content-length", 0))
    if declared_bytes <= limit_bytes:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit_bytes:
                break
    if max(declared_bytes, len(body)) > limit_bytes:
        raise TooLarge(f"the request's body is larger than {limit_bytes:,} bytes, which is the limit")
    return bytes(body)


def parse_message(body: bytes, kind: type[Message]) -> Message:
    try:
        fields = msgspec.json.decode(body or b"{}", type=dict[str, Any])
        return json_format.ParseDict(fields, kind())
    except (msgspec.DecodeError, json_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise Invalid(f"the body is not a {kind.DESCRIPTOR.name} in JSON: {error}") from None


async def message_json(message: Message) -> bytes:
    convert = partial(json_format.MessageToDict, message, always_print_fields_with_no_presence=True)
    is_large = message.ByteSize() > LARGE_MESSAGE_BYTES
    return msgspec.json.encode(await asyncio.to_thread(convert) if is_large else convert())


def refusal_json(refusal: Refusal) -> bytes:
    status = json_format.MessageToDict(status_of(refusal))
    return msgspec.json.encode(status | {"code": code_of(refusal).name})


def json_response(body: bytes, status: int = 200) -> Response:
    return Response(body, status, media_type="application/json")


def refusal_response(refusal: Refusal) -> Response:
    status = 413 if isinstance(refusal, TooLarge) else HTTP_STATUSES.get(code_of(refusal), 500)
    response = json_response(refusal_json(refusal), status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
