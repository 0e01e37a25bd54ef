"""What each address answers. Only the dashboard's own files, which hold no data, are open to all."""

import mimetypes
from collections.abc import Callable
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from loadplan.v1.access_pb2 import ROLE_VIEWER
from loadplan_machines.errors import Invalid, NotFound, Refusal, suggestion
from loadplan_server.api.access import Access
from loadplan_server.api.routes import Routes
from loadplan_server.api.tokens import bearer_digest, digest
from loadplan_server.dashboard.bridge import BridgedCall
from loadplan_server.dashboard.sessions import SESSION_S, Halves, Sessions
from loadplan_server.dashboard.wire import json_response, parse_message, read_body, refusal_response

STATIC_FILES = Path(__file__).with_name("static")
KEY_HEADER = "Loadplan-Session-Key"
# Lower than gRPC's limit: JSON is parsed on the engine's loop, into many times its size.
MAX_BODY_BYTES = 8 * 1024 * 1024
MAX_SIGN_IN_BYTES = 4096


class SignIn(msgspec.Struct, forbid_unknown_fields=True):
    token: str = ""
    ticket: str = ""


def _cookie_name(request: Request) -> str:
    """Servers on one host share their cookies, so the port keeps them apart."""
    return f"loadplan_session_{request.scope['server'][1]}"


def _halves(request: Request) -> Halves:
    return Halves(request.cookies.get(_cookie_name(request), ""), request.headers.get(KEY_HEADER, ""))


def _set_cookie(request: Request, response: Response, value: str, max_age_s: int) -> Response:
    # Behind a proxy, only the page's origin tells that the browser uses TLS.
    secure = request.headers.get("origin", request.scope["scheme"]).startswith("https")
    response.set_cookie(
        _cookie_name(request), value, max_age_s, secure=secure, httponly=True, samesite="strict"
    )
    return response


def build_app(routes: Routes, sessions: Sessions, metrics: Callable[[], tuple[bytes, str]]) -> Starlette:
    def authenticate(request: Request) -> Access:
        if header := request.headers.get("authorization"):
            return routes.authenticate(bearer_digest(header))
        return routes.authenticate(sessions.token_digest(_halves(request)))

    def require_viewer(token_digest: str) -> str:
        routes.authenticate(token_digest).caller.require(ROLE_VIEWER)
        return token_digest

    async def call(request: Request) -> Response:
        access = authenticate(request)
        name = request.path_params["method"]
        if not (route := routes.table.get(name)):
            raise NotFound(f"there is no method '{name}'{suggestion(name, routes.table)}")
        message = parse_message(await read_body(request, MAX_BODY_BYTES), route.request_type)
        return BridgedCall(routes, route, message, access)

    async def issue_ticket(request: Request) -> Response:
        # A session cannot ask for one, or it could outlive itself.
        token_digest = require_viewer(bearer_digest(request.headers.get("authorization", "")))
        return json_response(msgspec.json.encode({"ticket": sessions.issue_ticket(token_digest)}))

    async def sign_in(request: Request) -> Response:
        try:
            proof = msgspec.json.decode(await read_body(request, MAX_SIGN_IN_BYTES), type=SignIn)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Invalid(f"send a JSON object with a token or a ticket: {error}") from None
        token_digest = sessions.redeem_ticket(proof.ticket) if proof.ticket else digest(proof.token)
        halves = await sessions.open(require_viewer(token_digest))
        response = json_response(msgspec.json.encode({"key": halves.key}))
        return _set_cookie(request, response, halves.cookie, SESSION_S)

    async def sign_out(request: Request) -> Response:
        await sessions.close(_halves(request))
        return _set_cookie(request, Response(status_code=204), "", 0)

    async def scrape(request: Request) -> Response:
        authenticate(request).caller.require(ROLE_VIEWER)
        body, content_type = metrics()
        return Response(body, headers={"Content-Type": content_type})

    async def refuse(_: Request, refusal: Exception) -> Response:
        return refusal_response(
            refusal if isinstance(refusal, Refusal) else Invalid("the body was cut short")
        )

    # Browsers refuse a module of any other type, whatever this machine's own table says.
    mimetypes.add_type("text/javascript", ".js")
    return Starlette(
        routes=[
            Route("/api/{method:path}", call, methods=["POST"]),
            Route("/session/tickets", issue_ticket, methods=["POST"]),
            Route("/session", sign_in, methods=["POST"]),
            Route("/session", sign_out, methods=["DELETE"]),
            Route("/metrics", scrape),
            Mount("/", StaticFiles(directory=STATIC_FILES, html=True)),
        ],
        exception_handlers={Refusal: refuse, ClientDisconnect: refuse},
    )
