"""A server whose store is in PostgreSQL: it stands by until it leads, and again if it is replaced."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import TYPE_CHECKING, Any

from loadplan_machines.errors import ArchiveError, Unavailable
from loadplan_server.engine.engine import Engine
from loadplan_server.store import note_store_elsewhere
from loadplan_server.store.leadership import BEAT_S, Leadership
from loadplan_server.store.postgres import PostgresStore
from loadplan_server.store.sqlite import STORE_NAME
from loadplan_server.workers.lease import Fence

if TYPE_CHECKING:
    from loadplan_server.server import Server

REQUEST_PATIENCE_S = 5
_NOT_HERE = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"This loadplan server is standing by. The one that leads has the dashboard.\n"
)

log = logging.getLogger(__name__)


async def lead_in_turn(server: Server, stop: asyncio.Event) -> None:
    options = server.options
    leadership = Leadership(options.store, options.lease_s)
    note_store_elsewhere(options.home, leadership.name)
    if (options.home / STORE_NAME).exists():
        log.warning("the runs, pipelines and tokens of the home's SQLite store are not in PostgreSQL")
    with closing(Fence(options.home / "fence")) as fence:
        while store := await _unless_stopped(_stand_by(server, leadership), stop):
            try:
                with closing(store):
                    await _lead(server, leadership, store, fence, stop)
            except (ArchiveError, Unavailable) as error:
                log.warning("no longer leading: %s", error)
                await asyncio.sleep(BEAT_S)


async def _unless_stopped[Result](work: Coroutine[Any, Any, Result], stop: asyncio.Event) -> Result | None:
    working, stopping = asyncio.create_task(work), asyncio.create_task(stop.wait())
    await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    stopping.cancel()
    return None if working.cancel() else working.result()


async def _stand_by(server: Server, leadership: Leadership) -> PostgresStore:
    known = ""
    server.routes.why_closed = "this server is standing by"

    async def note_leader(address: str) -> None:
        nonlocal known
        if known != address:
            known = address
            server.routes.why_closed = (
                f"this server is standing by, and {address} leads; name it with --server"
            )
            log.info("standing by", extra={"leader": address})
            await server.announce()

    async with _turning_browsers_away(server):
        return await leadership.win(server.network.grpc_name, note_leader)


async def _lead(
    server: Server, leadership: Leadership, store: PostgresStore, fence: Fence, stop: asyncio.Event
) -> None:
    engine: Engine | None = None

    async def keep_the_lead() -> None:
        was_leading = True
        async for _ in leadership.keep(store):
            fence.move(store.led_at + server.options.lease_s)
            is_leading = time.monotonic() - store.led_at < leadership.silence_s
            if engine and is_leading != was_leading and not stop.is_set():
                was_leading = is_leading
                await server.health.report(is_serving=is_leading)
                if not is_leading:
                    # A standby may lead by now, so clients must not be kept waiting here.
                    await engine.check_store()

    store.beat()
    fence.move(store.led_at + server.options.lease_s)
    async with AsyncExitStack() as stack:
        keeping = asyncio.create_task(keep_the_lead())
        stack.callback(keeping.cancel)
        engine = await stack.enter_async_context(server.lead(store, fence))
        log.info("leading", extra={"epoch": store.epoch})
        stopping = asyncio.create_task(stop.wait())
        stack.callback(stopping.cancel)
        await asyncio.wait([keeping, stopping], return_when=asyncio.FIRST_COMPLETED)
        if keeping.done():
            keeping.result()
            raise Unavailable("its term has ended")


@asynccontextmanager
async def _turning_browsers_away(server: Server) -> AsyncIterator[None]:
    """A load balancer that checks the HTTP port then passes the standby over."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), REQUEST_PATIENCE_S)
            writer.write(_NOT_HERE)

    tls = None
    if server.options.tls_cert:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(server.options.tls_cert, server.options.tls_key)
    with closing(await asyncio.start_server(answer, sock=server.listener.dup(), ssl=tls)):
        yield
