"""Turns a failed gRPC call into one of the client's errors."""

from typing import Any

lazy import grpc
lazy from google.rpc import error_details_pb2, status_pb2

from loadplan import errors

_KINDS: dict[str, type[errors.LoadplanError]] = {
    "INVALID_ARGUMENT": errors.InvalidInput,
    "NOT_FOUND": errors.NotFound,
    "ALREADY_EXISTS": errors.AlreadyExists,
    "FAILED_PRECONDITION": errors.WrongState,
    "ABORTED": errors.WrongState,
    "UNAUTHENTICATED": errors.Unauthenticated,
    "PERMISSION_DENIED": errors.PermissionDenied,
    "OUT_OF_RANGE": errors.OutOfRange,
    "RESOURCE_EXHAUSTED": errors.Exhausted,
    "DEADLINE_EXCEEDED": errors.Timeout,
    "UNAVAILABLE": errors.Unreachable,
    # What the calls in flight get from a server that stops.
    "CANCELLED": errors.Unreachable,
}


def error_of(failure: grpc.RpcError) -> errors.LoadplanError:
    code, message = failure.code().name, failure.details() or ""
    kind = _KINDS.get(code)
    if kind is None:
        return errors.EngineError(f"the engine failed ({code}): {message}")
    if kind is errors.InvalidInput:
        found = _violations(failure, "BadRequest", "field_violations")
        return errors.InvalidInput(message, (errors.Mistake(one.field, one.description) for one in found))
    if kind is errors.WrongState:
        found = _violations(failure, "PreconditionFailure", "violations")
        if paths := [one.subject for one in found if one.type == "FILE"]:
            return errors.FilesNeeded(message, paths)
    return kind(message)


def _violations(failure: grpc.RpcError, detail_type: str, field: str) -> list[Any]:
    trailers: Any = failure.trailing_metadata() or ()
    encoded = dict(tuple(trailers)).get("grpc-status-details-bin", b"")
    detail = getattr(error_details_pb2, detail_type)()
    for packed in status_pb2.Status.FromString(encoded).details:
        if packed.Unpack(detail):
            break
    return list(getattr(detail, field))
