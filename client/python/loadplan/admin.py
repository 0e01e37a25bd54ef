"""The operations on the engine itself: its tokens and its store."""

import os
from contextlib import aclosing
from datetime import timedelta
from pathlib import Path
lazy from tempfile import mkstemp

from loadplan.errors import InvalidInput
from loadplan.results import Engine, Token
from loadplan.session import Session, StrPath
from loadplan.v1 import admin_service_pb2 as api

ROLES = ("viewer", "operator", "admin", "worker")


class Admin:
    _session: Session

    async def engine(self) -> Engine:
        """What kind of engine this is, and who we are to it."""
        return Engine(
            (await self._session.call(api.DescribeEngineRequest(), api.DescribeEngineResponse)).engine
        )

    async def create_token(self, name: str, role: str) -> str:
        """Make a bearer token and return it. It cannot be read again."""
        if role not in ROLES:
            raise InvalidInput(f"'{role}' is not a role; the roles are {', '.join(ROLES)}")
        request = api.CreateTokenRequest(name=name, role=f"ROLE_{role.upper()}")  # type: ignore[arg-type]
        return (await self._session.call(request, api.CreateTokenResponse)).secret

    async def tokens(self) -> list[Token]:
        """The tokens, by name, without their secrets."""
        pages = self._session.pages(api.ListTokensRequest(), api.ListTokensResponse)
        return [Token(token) async for page in pages for token in page.tokens]

    async def revoke_token(self, name: str) -> None:
        """Delete a token, and end the streams that were opened with it."""
        await self._session.call(api.RevokeTokenRequest(name=name), api.RevokeTokenResponse)

    async def backup(self, file: StrPath) -> int:
        """Copy the store to a file that only its owner can read, whole or not at all. Returns its size."""
        path = Path(file)
        descriptor, partial = mkstemp(dir=path.parent, prefix=".loadplan-backup-")
        try:
            with open(descriptor, "wb") as copy:
                parts = self._session.stream(
                    api.BackupStoreRequest(), api.BackupStoreResponse, lambda: copy.truncate(copy.seek(0))
                )
                async with aclosing(parts):
                    async for part in parts:
                        copy.write(part.data)
                copy.flush()
                os.fsync(descriptor)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        return path.stat().st_size

    async def prune(self, older_than: timedelta, *, dry_run: bool = False) -> int:
        """Remove the runs that ended so long ago, with their events and logs. Returns how many."""
        request = api.PruneRunsRequest(older_than_seconds=older_than.total_seconds(), dry_run=dry_run)
        return (await self._session.call(request, api.PruneRunsResponse)).runs
