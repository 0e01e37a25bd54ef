"""The one way in to the services, for gRPC and for the dashboard's bridge alike.

The table is read from the protos' descriptors. A method is refused to everyone until it states a
`required_role`, and does nothing until a service has a method of its name.
"""

import asyncio
import os
import pwd
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

import loadplan.v1
from loadplan.v1.access_pb2 import ROLE_ADMIN, required_role
from loadplan_machines.errors import Exhausted, Unavailable
from loadplan_server.api.access import Access
from loadplan_server.api.caller import Caller
from loadplan_server.api.statuses import Unauthenticated, Unimplemented, code_of, refusal_for
from loadplan_server.api.tokens import Tokens

MAX_REQUEST_BYTES = 64 * 1024 * 1024
# For each token, so that one client's leak cannot lock the others out.
MAX_STREAMS = 2_000


@dataclass(slots=True)
class Route:
    name: str
    role: int
    request_type: type[Message]
    response_type: type[Message]
    streaming: bool
    takes_stream: bool
    handler: Callable[[Any, Caller], Any] | None = None

    @classmethod
    def of(cls, method: MethodDescriptor) -> Route:
        return cls(
            f"{method.containing_service.full_name}/{method.name}",
            method.GetOptions().Extensions[required_role],
            GetMessageClass(method.input_type),
            GetMessageClass(method.output_type),
            method.server_streaming,
            method.client_streaming,
        )


def service_descriptors() -> list[ServiceDescriptor]:
    names = [module.name for module in iter_modules(loadplan.v1.__path__) if module.name.endswith("_pb2")]
    files = [import_module(f"loadplan.v1.{name}").DESCRIPTOR for name in names]
    return [service for file in files for service in file.services_by_name.values()]


class Routes:
    """Calls get UNAVAILABLE until `open` and after `close`, so a port can listen with no engine."""

    def __init__(self) -> None:
        routes = [Route.of(method) for service in service_descriptors() for method in service.methods]
        self.table = {route.name: route for route in routes}
        self.answers: Counter[tuple[str, str]] = Counter()
        self.in_flight = 0
        self.why_closed = "the engine is not serving"
        self.on_idle: Callable[[], None] = lambda: None
        self._tokens: Tokens | None = None
        self._owner = _owner()

    def open(self, services: Iterable[object], tokens: Tokens) -> None:
        """Each service is an instance of a class that is named as in the protos."""
        by_name = {f"loadplan.v1.{type(service).__name__}": service for service in services}
        for name, route in self.table.items():
            service, _, method = name.partition("/")
            route.handler = getattr(by_name.get(service), method, None)
        self._tokens = tokens
        self._owner = _owner()

    def close(self) -> None:
        if self._tokens:
            for access in (self._owner, *self._tokens.accesses.values()):
                access.end(Unavailable("the engine is shutting down"))
        self._tokens = None

    def authenticate(self, digest: str) -> Access:
        if access := self._open_tokens().accesses.get(digest):
            return access
        raise Unauthenticated("this engine does not know the token; it may have been revoked")

    def owner(self) -> Access:
        """The access of whoever can open the home's socket."""
        self._open_tokens()
        return self._owner

    async def call(self, route: Route, request: Message, access: Access) -> Message:
        reply: Message = await self._serve(route, access, lambda handler: handler(request, access.caller))
        return reply

    async def stream(
        self, route: Route, request: Any, access: Access, send: Callable[[Message], Awaitable[None]]
    ) -> None:
        """The next message is made only once `send` has taken the last, so nothing piles up here."""

        async def pump(handler: Callable[[Any, Caller], Any]) -> None:
            if access.streams >= MAX_STREAMS:
                raise Exhausted(f"'{access.caller.name}' has {MAX_STREAMS} streams open, which is the limit")
            access.streams += 1
            try:
                async with aclosing(handler(request, access.caller)) as messages:
                    async for message in messages:
                        await send(message)
            finally:
                access.streams -= 1

        await self._serve(route, access, pump)

    async def _serve[Result](
        self, route: Route, access: Access, work: Callable[[Callable[..., Any]], Awaitable[Result]]
    ) -> Result:
        task = asyncio.current_task()
        assert task
        answer = "OK"
        access.calls.add(task)
        self.in_flight += 1
        try:
            if access.ended:
                raise access.ended.with_traceback(None)
            access.caller.require(route.role)
            if not route.handler:
                raise Unimplemented(f"this engine does not offer {route.name}")
            return await work(route.handler)
        except asyncio.CancelledError:
            if not access.ended or task.uncancel():
                answer = "CANCELLED"
                raise
            answer = code_of(access.ended).name
            raise access.ended.with_traceback(None) from None
        except Exception as error:
            refusal = refusal_for(error, route.name, access.caller)
            answer = code_of(refusal).name
            raise refusal from None
        finally:
            self.answers[route.name, answer] += 1
            access.calls.discard(task)
            self.in_flight -= 1
            if not self.in_flight:
                self.on_idle()

    def _open_tokens(self) -> Tokens:
        if not self._tokens:
            raise Unavailable(self.why_closed)
        return self._tokens


def _owner() -> Access:
    try:
        user = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # Containers often run under an id that has no name.
        user = str(os.geteuid())
    return Access(Caller(f"local:{user}", ROLE_ADMIN))
