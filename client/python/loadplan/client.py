"""The two clients. They share every operation, and differ only in their transport."""

from typing import Self

from loadplan.admin import Admin
from loadplan.blocking import Blocking, blocking, blocking_stream, complete
from loadplan.pipelines import Pipelines
from loadplan.schema import AsyncSchema, Schema
from loadplan.session import PATIENCE_S, Session, StrPath
from loadplan.steering import Steering
from loadplan.transports import AsyncioTransport, BlockingTransport


class Operations(Steering, Pipelines, Admin):
    def __init__(self, session: Session) -> None:
        self._session = session
        self.schema = AsyncSchema(session)

    async def close(self) -> None:
        """Let go of the engine. Runs go on; an on-demand engine exits when it has none."""
        await self._session.close()


class AsyncClient(Operations):
    """`Client` for asyncio: the same arguments and methods, with `await` and `async for`."""

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        home: StrPath | None = None,
        tls_root: StrPath | None = None,
        patience_s: float = PATIENCE_S,
    ) -> None:
        super().__init__(Session(AsyncioTransport(), address, token, home, tls_root, patience_s))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Client(Blocking[Operations]):
    """A connection to an engine, made at the first call. Threads may share it.

    address     HOST:PORT, or several with commas; default $LOADPLAN_SERVER. With none it is the home's
                engine, which is started if need be.
    token       default $LOADPLAN_TOKEN. The home's engine needs none, but takes the actor's name from it.
    home        default $LOADPLAN_HOME, else the nearest `.loadplan`.
    tls_root    a PEM file of the certificates to trust; default $LOADPLAN_TLS_ROOT, else the public ones.
    patience_s  how long a call goes on trying after it has lost the engine.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        home: StrPath | None = None,
        tls_root: StrPath | None = None,
        patience_s: float = PATIENCE_S,
    ) -> None:
        super().__init__(Operations(Session(BlockingTransport(), address, token, home, tls_root, patience_s)))
        self.schema = Schema(self._operations.schema)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        complete(self._operations.close())

    close = blocking(Operations.close)

    start = blocking(Operations.start)
    run = blocking(Operations.run)
    restart = blocking(Operations.restart)
    rollback = blocking(Operations.rollback)
    skip = blocking(Operations.skip)
    unskip = blocking(Operations.unskip)
    stop = blocking(Operations.stop)
    pause = blocking(Operations.pause)
    resume = blocking(Operations.resume)
    approve = blocking(Operations.approve)
    reject = blocking(Operations.reject)

    get = blocking(Operations.get)
    wait = blocking(Operations.wait)
    runs = blocking(Operations.runs)
    steps = blocking(Operations.steps)
    report = blocking(Operations.report)
    watch = blocking_stream(Operations.watch)
    events = blocking_stream(Operations.events)
    logs = blocking_stream(Operations.logs)

    apply = blocking(Operations.apply)
    validate = blocking(Operations.validate)
    pipelines = blocking(Operations.pipelines)
    pipeline = blocking(Operations.pipeline)
    pause_pipeline = blocking(Operations.pause_pipeline)
    resume_pipeline = blocking(Operations.resume_pipeline)
    retire_pipeline = blocking(Operations.retire_pipeline)
    backfill = blocking(Operations.backfill)
    state_machines = blocking(Operations.state_machines)

    engine = blocking(Operations.engine)
    create_token = blocking(Operations.create_token)
    tokens = blocking(Operations.tokens)
    revoke_token = blocking(Operations.revoke_token)
    backup = blocking(Operations.backup)
    prune = blocking(Operations.prune)
