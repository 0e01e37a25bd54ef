"""Where a session's next call goes: to one of several servers, or to whichever engine has the home."""

import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from loadplan.addresses import Address
from loadplan.errors import Unreachable
from loadplan.home import socket_address
from loadplan.launcher import LOG_NAME, Launcher, is_listening
from loadplan.link import NETWORK_OPTIONS, SOCKET_OPTIONS, Link
from loadplan.transports import Transport
from loadplan.v1.admin_service_pb2 import AttachRequest, AttachResponse

type Metadata = tuple[tuple[str, str], ...]

# A mistyped address should fail soon, but a standby needs a few seconds to take over.
FIRST_CONTACT_S = 2
FIRST_CONTACT_WITH_STANDBY_S = 10

ENGINE_START_S = 60
SOCKET_POLL_S = 0.005

# A server that went away is probably being restarted, and an on-demand engine would be in its way.
SERVER_RETURN_S = 10


class Endpoint(ABC):
    description: str
    first_contact_s: float = float("inf")
    on_demand = False

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._links: dict[str, Link] = {}

    @abstractmethod
    async def link(self) -> Link:
        """The link to call on now."""

    @abstractmethod
    def failed(self, link: Link | None) -> None:
        """Hear that a call found no engine there."""

    async def close(self) -> None:
        while self._links:
            await self._transport.close(self._links.popitem()[1].channel)


class Servers(Endpoint):
    def __init__(self, transport: Transport, addresses: list[Address], tls_root: bytes | None) -> None:
        super().__init__(transport)
        self._addresses = addresses
        self._tls_root = tls_root
        self._current = 0
        self.description = f"at {', '.join(address.target for address in addresses)}"
        self.first_contact_s = FIRST_CONTACT_WITH_STANDBY_S if len(addresses) > 1 else FIRST_CONTACT_S

    async def link(self) -> Link:
        target, tls = self._addresses[self._current]
        if target not in self._links:
            async with self._transport.exclusively():
                if target not in self._links:
                    channel = self._transport.open(target, NETWORK_OPTIONS, tls=tls, tls_root=self._tls_root)
                    self._links[target] = Link(channel)
        return self._links[target]

    def failed(self, link: Link | None) -> None:
        # Of many calls that fail together, only the first moves on.
        if link is self._links.get(self._addresses[self._current].target):
            self._current = (self._current + 1) % len(self._addresses)


class HomeEngine(Endpoint):
    """The Attach stream keeps an on-demand engine alive, and its end tells that the engine has gone."""

    def __init__(self, transport: Transport, home: Path, metadata: Metadata) -> None:
        super().__init__(transport)
        self._home = home
        self._metadata = metadata
        self._launcher = Launcher(home)
        self._attached: tuple[Link, Any] | None = None
        self._launch_after = 0.0
        self.description = f"in {home}"

    async def link(self) -> Link:
        if self._attached and not self._attached[1].done():
            return self._attached[0]
        async with self._transport.exclusively():
            if self._attached and self._attached[1].done():
                self._attached = None
                self._launch_after = 0 if self.on_demand else time.monotonic() + SERVER_RETURN_S
            self._attached = self._attached or await self._attach()
            return self._attached[0]

    def failed(self, link: Link | None) -> None:
        """If the engine has gone, the Attach stream ends too."""

    async def _attach(self) -> tuple[Link, Any]:
        listening = self._listens_or_launch()
        # The channel is made now, to load gRPC while the engine starts. It connects at its first call.
        target = socket_address(self._home)
        if target not in self._links:
            self._links[target] = Link(self._transport.open(target, SOCKET_OPTIONS, tls=False, tls_root=None))
        deadline = time.monotonic() + ENGINE_START_S
        while not listening:
            if time.monotonic() > deadline:
                raise Unreachable(f"no engine answered in {ENGINE_START_S} s; see {self._home / LOG_NAME}")
            await self._transport.sleep(SOCKET_POLL_S)
            listening = self._listens_or_launch()
        link, request = self._links[target], AttachRequest()
        call = link.stub(request, AttachResponse)(request, metadata=self._metadata)
        if greeting := await self._transport.read(call):
            self.on_demand = greeting.engine.on_demand
        self._launcher.forget()
        return link, call

    def _listens_or_launch(self) -> bool:
        if is_listening(self._home):
            return True
        if time.monotonic() >= self._launch_after:
            self._launcher.ensure_started()
        return False
