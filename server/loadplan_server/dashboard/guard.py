"""Keeps other web sites out.

A page elsewhere can make a browser send requests here: directly, which the Origin header reveals, or by
pointing its own DNS name at this address, which the Host header reveals.
"""

import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loadplan_machines.errors import Forbidden
from loadplan_server.dashboard.wire import refusal_response

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:]+))(?::[0-9]{1,5})?")
DEFAULT_PORTS = {"http": ":80", "https": ":443"}

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, host: str, public_url: str) -> None:
        self._app = app
        public = urlsplit(public_url.lower())
        self._names = {*LOOPBACK_NAMES, host.strip("[]").lower(), public.hostname}
        self._public_origin = public_url and (
            f"{public.scheme}://{public.netloc.removesuffix(DEFAULT_PORTS.get(public.scheme, ''))}"
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                # Files may be kept if they are checked on each use, so that an upgrade shows at once.
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        objection = self._objection(scope)
        app = refusal_response(Forbidden(objection)) if objection else self._app
        await app(scope, receive, send_guarded)

    def _objection(self, scope: Scope) -> str:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        # Any port will do, as an SSH tunnel changes it.
        parts = HOST_HEADER.fullmatch(host)
        if not parts or (parts[1] or parts[2]) not in (*self._names, scope["server"][0]):
            return f"this server does not answer to '{host}'; if it should, start it with --public-url"
        origin = headers.get("origin")
        if origin is not None and origin not in (f"{scope['scheme']}://{host}", self._public_origin or None):
            return f"pages from '{origin}' may not call this server; a proxy's address needs --public-url"
        return ""
