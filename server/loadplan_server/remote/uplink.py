"""A worker's calls to whichever server leads."""

import asyncio
import logging
import time
from typing import Any

import grpc
from google.protobuf.message import Message

from loadplan import errors
from loadplan.addresses import parse_addresses
from loadplan.link import NETWORK_OPTIONS, Link
from loadplan.session import authorization, read_tls_root
from loadplan.status import error_of
from loadplan.transports import AsyncioTransport

PAUSE_S = 0.1
# A job holds the variables that its templates read.
_OPTIONS = (*NETWORK_OPTIONS, ("grpc.max_receive_message_length", -1))

log = logging.getLogger(__name__)


class Uplink:
    def __init__(self, servers: str, token: str, tls_root: str | None) -> None:
        root, transport = read_tls_root(tls_root), AsyncioTransport()
        self.timeout_s = 5.0
        self._metadata = authorization(token)
        self._addresses = parse_addresses(servers, has_tls_root=bool(root))
        self._links = [
            Link(transport.open(target, _OPTIONS, tls=tls, tls_root=root)) for target, tls in self._addresses
        ]
        self._current = 0
        self._failures = 0

    async def attempt[Reply: Message](
        self, request: Any, reply_type: type[Reply], timeout_s: float
    ) -> Reply | None:
        """None if the server did not serve it; the next attempt then goes to another. Raises a refusal."""
        at = self._current
        try:
            stub = self._links[at].stub(request, reply_type)
            reply: Reply = await stub(request, timeout=timeout_s, metadata=self._metadata)
        except grpc.RpcError as failure:
            error = error_of(failure)
            if isinstance(error, errors.Refused | errors.InvalidInput):
                raise error from None
            if at == self._current:  # Of many calls that fail together, only the first moves on.
                self._move_on(error)
            await asyncio.sleep(PAUSE_S)
            return None
        if self._failures >= len(self._links):
            log.info("reached the server", extra={"server": self._addresses[at].target})
        self._current, self._failures = at, 0
        return reply

    async def call[Reply: Message](self, request: Any, reply_type: type[Reply]) -> tuple[Reply, float]:
        """Try until a server answers. Gives also the moment at which the answered request was sent."""
        timeout_s = self.timeout_s
        while True:
            sent_at = time.monotonic()
            if (reply := await self.attempt(request, reply_type, timeout_s)) is not None:
                return reply, sent_at
            if time.monotonic() - sent_at >= timeout_s:
                timeout_s *= 2  # The message may be large and the network slow.

    async def close(self) -> None:
        for link in self._links:
            await link.channel.close()

    def _move_on(self, error: Exception) -> None:
        self._failures += 1
        if self._failures == len(self._links):
            servers = ", ".join(address.target for address in self._addresses)
            log.warning("no server leads at %s; still trying: %s", servers, error)
        self._current = (self._current + 1) % len(self._links)
