"""AdminService: the engine itself, its tokens and its store."""

import asyncio
import logging
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import TYPE_CHECKING

from loadplan.v1 import admin_service_pb2 as pb
from loadplan.v1.access_pb2 import Role
from loadplan_machines.errors import Invalid
from loadplan_server import __version__
from loadplan_server.api.caller import Caller, role_name
from loadplan_server.api.paging import page_size
from loadplan_server.api.tokens import Tokens
lazy from loadplan_server.engine.maintenance import backup, prune

if TYPE_CHECKING:
    from loadplan_server.engine.engine import Engine

MAX_TOKENS_IN_PAGE = 1_000

log = logging.getLogger(__name__)


class AdminService:
    def __init__(self, engine: Engine, tokens: Tokens, dashboard_url: str) -> None:
        self._engine = engine
        self._tokens = tokens
        self._dashboard_url = dashboard_url

    async def DescribeEngine(
        self, request: pb.DescribeEngineRequest, caller: Caller
    ) -> pb.DescribeEngineResponse:
        return pb.DescribeEngineResponse(engine=self._describe(caller))

    async def Attach(self, request: pb.AttachRequest, caller: Caller) -> AsyncIterator[pb.AttachResponse]:
        yield pb.AttachResponse(engine=self._describe(caller))
        await asyncio.Event().wait()

    async def CreateToken(self, request: pb.CreateTokenRequest, caller: Caller) -> pb.CreateTokenResponse:
        secret = await self._tokens.create(request.name, request.role, request.request_id)
        log.info(
            "token created",
            extra={"token": request.name, "role": role_name(request.role), "actor": caller.name},
        )
        return pb.CreateTokenResponse(secret=secret)

    async def ListTokens(self, request: pb.ListTokensRequest, caller: Caller) -> pb.ListTokensResponse:
        size = page_size(request.page_size, MAX_TOKENS_IN_PAGE, MAX_TOKENS_IN_PAGE)
        names = sorted(name for name in self._tokens.by_name if name > request.page_token)
        response = pb.ListTokensResponse(next_page_token=names[size - 1] if len(names) > size else "")
        for name in names[:size]:
            token = self._tokens.by_name[name]
            listed = response.tokens.add(name=name, role=Role.ValueType(token.role))
            listed.create_time.FromNanoseconds(int(token.created_at * 1e9))
        return response

    async def RevokeToken(self, request: pb.RevokeTokenRequest, caller: Caller) -> pb.RevokeTokenResponse:
        await self._tokens.revoke(request.name, request.request_id)
        log.info("token revoked", extra={"token": request.name, "actor": caller.name})
        return pb.RevokeTokenResponse()

    async def BackupStore(
        self, request: pb.BackupStoreRequest, caller: Caller
    ) -> AsyncIterator[pb.BackupStoreResponse]:
        async with aclosing(backup(self._engine)) as parts:
            async for data in parts:
                yield pb.BackupStoreResponse(data=data)

    async def PruneRuns(self, request: pb.PruneRunsRequest, caller: Caller) -> pb.PruneRunsResponse:
        if not 0 <= request.older_than_seconds < math.inf:
            raise Invalid("older_than_seconds must be a number from 0 up")
        if request.dry_run:
            return pb.PruneRunsResponse(runs=await prune(self._engine, request.older_than_seconds, True))
        # The first call fixes the moment, so a repeat cannot take runs that have ended since.
        cutoff = str(time.time() - request.older_than_seconds)
        cutoff = await self._engine.submit(lambda _core: cutoff, request.request_id)
        runs = await prune(self._engine, time.time() - float(cutoff), False)
        log.info("runs pruned", extra={"runs": runs, "actor": caller.name})
        return pb.PruneRunsResponse(runs=runs)

    def _describe(self, caller: Caller) -> pb.Engine:
        return pb.Engine(
            version=__version__,
            on_demand=self._engine.on_demand,
            actor=caller.name,
            role=Role.ValueType(caller.role),
            dashboard_url=self._dashboard_url,
            pid=os.getpid(),
        )
