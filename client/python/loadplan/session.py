"""Makes calls so that they survive an engine's restart: it retries, and a repeated request acts once."""

import math
import os
import re
import time
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from typing import Any, cast

from google.protobuf.message import Message
lazy import grpc

from loadplan.addresses import parse_addresses
from loadplan.endpoints import Endpoint, HomeEngine, Metadata, Servers
from loadplan.errors import InvalidInput, LoadplanError, Unauthenticated, Unreachable
from loadplan.home import find_home
from loadplan.link import CONNECT_TIMEOUT_S, LONG_ERRORS_HEADER, Link, method_of
from loadplan.status import error_of
from loadplan.transports import Transport
from loadplan.v1.run_service_pb2 import StartRunResponse

type StrPath = str | os.PathLike[str]

CLOSED = "the client is closed"
TOKEN_PREFIX = "lp_"

PATIENCE_S = 30.0
FIRST_PAUSE_S = 0.01
LONGEST_PAUSE_S = 0.25

# gRPC has one code for a server that was never there, and for one that cut a call off or is standing by.
_NO_CONNECTION = re.compile("failed to connect|errors resolving|DNS resolution failed")


class Outage:
    """The failures that one call has met in a row."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.pause_s = FIRST_PAUSE_S


class Session:
    def __init__(
        self,
        transport: Transport,
        address: str | None,
        token: str | None,
        home: StrPath | None,
        tls_root: StrPath | None,
        patience_s: float,
    ) -> None:
        self._transport = transport
        self._patience_s = patience_s
        inherited = os.environ.get("LOADPLAN_TOKEN", "").strip()
        self._has_answered = False
        self._closed = False
        self.sleep = transport.sleep
        self._endpoint: Endpoint
        if address and home:
            raise InvalidInput("give a server's address or a home, not both")
        if not home and (address := address or os.environ.get("LOADPLAN_SERVER")):
            self._metadata = authorization(inherited if token is None else token)
            root = read_tls_root(tls_root or os.environ.get("LOADPLAN_TLS_ROOT"))
            self._endpoint = Servers(transport, parse_addresses(address, has_tls_root=bool(root)), root)
        else:
            # The socket needs no token, so a variable that holds something else must not be in the way.
            inherited = inherited if inherited.startswith(TOKEN_PREFIX) else ""
            self._metadata = authorization(inherited if token is None else token)
            self._endpoint = HomeEngine(transport, Path(home or find_home()).absolute(), self._metadata)

    @property
    def is_remote(self) -> bool:
        return isinstance(self._endpoint, Servers)

    async def call[Reply: Message](
        self, request: Any, reply_type: type[Reply], timeout_s: float | None = None
    ) -> Reply:
        """Make the unary call that takes this type of request."""
        method = method_of(request.__class__)
        if method.takes_request_id:
            request.request_id = os.urandom(16).hex()
        has_source = method.takes_source and request.HasField("source")
        metadata = (*self._metadata, LONG_ERRORS_HEADER) if has_source else self._metadata
        # The errors about a file have details, which only a call of its own carries.
        is_for_stream = self._transport.streams_starts and reply_type is StartRunResponse and not has_source
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        outage = None
        while True:
            link, sent = None, math.inf
            try:
                link = await self._link()
                if method.takes_environment:
                    request.environment.clear()
                    if self._endpoint.on_demand:
                        request.environment.update(_environment())
                sent = time.monotonic()
                left_s = None if deadline is None else deadline - sent
                reply: Any = await link.starts(metadata).start(request) if is_for_stream else None
                reply = reply or await self._transport.result(
                    link.stub(request, reply_type)(request, timeout=left_s, metadata=metadata)
                )
            except Exception as failure:
                # A call that was held this long had reached an engine: any earlier outage was over.
                if outage is None or time.monotonic() - sent > CONNECT_TIMEOUT_S + 1:
                    outage = Outage()
                await self._recover(failure, link, outage)
            else:
                self._has_answered = True
                return cast(Reply, reply)

    async def pages[Reply: Message](self, request: Any, reply_type: type[Reply]) -> AsyncGenerator[Reply]:
        """Each reply of a paged call."""
        while True:
            reply: Any = await self.call(request, reply_type)
            yield reply
            if not reply.next_page_token:
                return
            request.page_token = reply.next_page_token

    async def stream[Reply: Message](
        self, request: Message, reply_type: type[Reply], on_cut: Callable[[], object] = lambda: None
    ) -> AsyncGenerator[Reply]:
        """Each message of a stream. After a cut, `request` is sent again as it then stands."""
        outage = None
        while True:
            link = call = None
            try:
                link = await self._link()
                call = link.stub(request, reply_type)(request, metadata=self._metadata)
                while (reply := await self._transport.read(call)) is not None:
                    self._has_answered, outage = True, None
                    yield reply
                return
            except Exception as failure:
                outage = outage or Outage()
                await self._recover(failure, link, outage)
                on_cut()
            finally:
                if call is not None:
                    call.cancel()

    async def close(self) -> None:
        self._closed = True
        await self._endpoint.close()

    async def _link(self) -> Link:
        if self._closed:
            raise LoadplanError(CLOSED)
        return await self._endpoint.link()

    async def _recover(self, failure: Exception, link: Link | None, outage: Outage) -> None:
        """Pause before the next try, or raise if there should be none."""
        if self._closed:  # Perhaps by another thread, in the middle of this call.
            raise LoadplanError(CLOSED) from None
        if not isinstance(failure, grpc.RpcError):
            raise failure
        error = error_of(failure)
        self._has_answered |= not _NO_CONNECTION.search(str(error))
        if isinstance(error, Unauthenticated) and not self.is_remote:
            hint = "This is the home's engine, which needs none: unset $LOADPLAN_TOKEN, or name the server"
            raise Unauthenticated(f"{error}. {hint}") from None
        if not isinstance(error, Unreachable):
            raise error from None
        patience_s = self._patience_s
        if not self._has_answered:
            patience_s = min(patience_s, self._endpoint.first_contact_s)
        if time.monotonic() - outage.began >= patience_s:
            raise Unreachable(f"cannot reach the engine {self._endpoint.description}: {error}") from None
        self._endpoint.failed(link)
        await self.sleep(outage.pause_s)
        outage.pause_s = min(2 * outage.pause_s, LONGEST_PAUSE_S)


def authorization(token: str) -> Metadata:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidInput("the token has characters that no token has")
    return (("authorization", f"Bearer {token}"),) if token else ()


def read_tls_root(path: StrPath | None) -> bytes | None:
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise InvalidInput(f"{path}: cannot read the root certificate: {error.strerror}") from None


def _environment() -> dict[str, str]:
    """This process's environment, less the variables that are not UTF-8, which protobuf cannot carry."""
    return {name: value for name, value in os.environ.items() if _is_unicode(name + value)}


def _is_unicode(text: str) -> bool:
    return text.isascii() or text.encode(errors="ignore").decode() == text
