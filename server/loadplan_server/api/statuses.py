"""How a refusal is told to a client: a standard code, a message, and `google.rpc` details."""

import logging
import re
from bisect import bisect_right
from urllib.parse import quote

from grpc import StatusCode
lazy from google.rpc import error_details_pb2 as details
lazy from google.rpc.status_pb2 import Status

from loadplan_machines import errors
from loadplan_machines.errors import ArchiveError, FilesNeeded, InvalidFile, Refusal, Unavailable
from loadplan_server.api.caller import Caller

# gRPC libraries drop a reply whose trailers pass 8 KiB, unless their user has raised that.
DEFAULT_ERROR_BYTES = 8 * 1024
MAX_ERROR_BYTES = 4 * 1024 * 1024
# The other trailers, and the 32 bytes that HTTP/2 counts for each.
FRAMING_BYTES = 512
# Where each part of a list would pass the limit alone, at least the first must fit.
MAX_PART_CHARACTERS = 300
UNESCAPED_IN_TRAILERS = bytes(range(0x20, 0x7F)).replace(b"%", b"")

log = logging.getLogger(__name__)


class Unauthenticated(Refusal):
    """The caller has no valid token."""


class Unimplemented(Refusal):
    """This engine does not offer the method."""


class Internal(Refusal):
    """A bug. Unlike after other refusals, the request may have had an effect."""


CODES: dict[type, StatusCode] = {
    errors.Invalid: StatusCode.INVALID_ARGUMENT,
    errors.NotFound: StatusCode.NOT_FOUND,
    errors.AlreadyExists: StatusCode.ALREADY_EXISTS,
    errors.Forbidden: StatusCode.PERMISSION_DENIED,
    errors.OutOfRange: StatusCode.OUT_OF_RANGE,
    errors.Exhausted: StatusCode.RESOURCE_EXHAUSTED,
    errors.Unavailable: StatusCode.UNAVAILABLE,
    Unauthenticated: StatusCode.UNAUTHENTICATED,
    Unimplemented: StatusCode.UNIMPLEMENTED,
    Internal: StatusCode.INTERNAL,
    Refusal: StatusCode.FAILED_PRECONDITION,
}


def refusal_for(error: Exception, method: str, caller: Caller) -> Refusal:
    """What to tell the caller of a method that raised this."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ArchiveError):
        return Unavailable(str(error))
    log.error("a call failed", exc_info=error, extra={"method": method, "actor": caller.name})
    # The error's text stays in the log, as it may quote what this caller may not see.
    return Internal(f"the engine hit a bug ({type(error).__name__}); its log has the details")


def code_of(refusal: Refusal) -> StatusCode:
    return next(CODES[kind] for kind in type(refusal).__mro__ if kind in CODES)


def status_of(refusal: Refusal, room_bytes: int = MAX_ERROR_BYTES) -> Status:
    """The refusal in full, or as much of it as fits in trailers of this size."""
    parts = _count_parts(refusal)
    whole = _status(refusal, parts, None)
    if _trailer_bytes(whole) <= room_bytes:
        return whole

    def size_with(count: int) -> int:
        return _trailer_bytes(_status(refusal, count, MAX_PART_CHARACTERS))

    fitting = bisect_right(range(1, min(parts, room_bytes) + 1), room_bytes, key=size_with)
    return _status(refusal, fitting, MAX_PART_CHARACTERS)


def _count_parts(refusal: Refusal) -> int:
    if isinstance(refusal, InvalidFile):
        return len(refusal.mistakes)
    if isinstance(refusal, FilesNeeded):
        return len(refusal.paths)
    return len(str(refusal))


def _status(refusal: Refusal, count: int, width: int | None) -> Status:
    """The refusal with its first `count` mistakes, paths or characters, each mistake cut to `width`."""
    status = Status(code=code_of(refusal).value[0])
    omitted = _count_parts(refusal) - count
    if isinstance(refusal, InvalidFile):
        shown = [(_text(each.place), _text(each.message, width)) for each in refusal.mistakes[:count]]
        lines = [f"{place}: {message}" for place, message in shown]
        if omitted:
            lines.append(f"... and {omitted} more mistake{'s' * (omitted > 1)}")
        status.message = "\n".join(lines)
        violations = [{"field": place, "description": message} for place, message in shown]
        status.details.add().Pack(details.BadRequest(field_violations=violations))
    elif isinstance(refusal, FilesNeeded):
        status.message = _text(str(refusal), MAX_PART_CHARACTERS)
        violations = [{"type": "FILE", "subject": _text(path)} for path in refusal.paths[:count]]
        status.details.add().Pack(details.PreconditionFailure(violations=violations))
    else:
        status.message = _text(str(refusal), count)
    reason = re.sub(r"\B(?=[A-Z])", "_", type(refusal).__name__).upper()
    metadata = {"omitted": str(omitted)} if omitted else {}
    status.details.add().Pack(details.ErrorInfo(reason=reason, domain="loadplan", metadata=metadata))
    return status


def _text(text: str, width: int | None = None) -> str:
    if width is not None and len(text) > width:
        text = f"{text[:width]}..."
    # Protobuf refuses the lone surrogates that stand for undecodable bytes in a file's name.
    return text.encode(errors="replace").decode()


def _trailer_bytes(status: Status) -> int:
    """The message travels percent-encoded, and again inside the status, which travels in base64."""
    escaped = quote(status.message, safe=UNESCAPED_IN_TRAILERS)
    return FRAMING_BYTES + len(escaped) + int(status.ByteSize()) * 4 // 3
