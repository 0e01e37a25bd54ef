"""One gRPC channel, and the methods on it."""

from functools import cache
from typing import Any, NamedTuple

from google.protobuf.message import Message

from loadplan.transports import Options
from loadplan.v1.run_service_pb2 import StartRunsRequest, StartRunsResponse
lazy from loadplan.start_stream import StartStream

# A file's mistakes travel in the trailers. The engine cuts them to 8 KiB unless it is told that we take more.
MAX_ERROR_BYTES = 4 << 20
MAX_TRAILER_BYTES = MAX_ERROR_BYTES + (64 << 10)
LONG_ERRORS_HEADER = ("loadplan-error-bytes", str(MAX_ERROR_BYTES))

CONNECT_TIMEOUT_S = 5

COMMON_OPTIONS: Options = (
    # gRPC would send even loopback calls to $http_proxy.
    ("grpc.enable_http_proxy", 0),
    # Or a new client would inherit the back-off of an old one.
    ("grpc.use_local_subchannel_pool", 1),
    # The session does the retrying.
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_metadata_size", MAX_TRAILER_BYTES),
    ("grpc.absolute_max_metadata_size", MAX_TRAILER_BYTES),
)
SOCKET_OPTIONS: Options = (
    *COMMON_OPTIONS,
    ("grpc.max_reconnect_backoff_ms", 100),
    ("grpc.default_authority", "localhost"),
)
NETWORK_OPTIONS: Options = (
    *COMMON_OPTIONS,
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", CONNECT_TIMEOUT_S * 1000),
    # Without pings, a call to a machine that has vanished would wait for ever.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
)


_SHAPES = {False: "unary", True: "stream"}


class Method(NamedTuple):
    path: str
    shape: str  # the name of the channel's function that makes its stub
    takes_request_id: bool
    takes_environment: bool
    takes_source: bool


@cache
def method_of(request_type: Any) -> Method:
    """Each RPC has a request type of its own, in its service's file."""
    request = request_type.DESCRIPTOR
    (method,) = (
        method
        for service in request.file.services_by_name.values()
        for method in service.methods
        if method.input_type is request
    )
    return Method(
        f"/{method.containing_service.full_name}/{method.name}",
        f"{_SHAPES[method.client_streaming]}_{_SHAPES[method.server_streaming]}",
        "request_id" in request.fields_by_name,
        "environment" in request.fields_by_name,
        "source" in request.fields_by_name,
    )


class Link:
    """It stays open as long as its session: closing a channel would cancel other callers' calls on it."""

    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self._stubs: dict[type[Message], Any] = {}
        self._starts: StartStream | None = None

    def starts(self, metadata: Any) -> StartStream:
        """Only for a channel of asyncio."""
        if not (self._starts and self._starts.is_open):
            stub = self.stub(StartRunsRequest(), StartRunsResponse)
            self._starts = StartStream(stub, metadata)
        return self._starts

    def stub(self, request: Message, reply_type: type[Message]) -> Any:
        request_type: Any = type(request)
        if request_type not in self._stubs:
            method = method_of(request_type)
            self._stubs[request_type] = getattr(self.channel, method.shape)(
                method.path, request_type.SerializeToString, reply_type.FromString, _registered_method=True
            )
        return self._stubs[request_type]
