"""Bearer tokens. The store holds their hashes; the one secret on disk is the owner's copy in the home."""

import asyncio
import os
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from loadplan.v1.access_pb2 import ROLE_ADMIN, ROLE_UNSPECIFIED, Role
from loadplan_machines.errors import AlreadyExists, ArchiveError, Invalid, NotFound, WrongState, suggestion
from loadplan_server.api.access import Access
from loadplan_server.api.caller import Caller
from loadplan_server.api.statuses import Unauthenticated

if TYPE_CHECKING:
    from loadplan_machines.core.core import Core
    from loadplan_server.engine.engine import Commit, Engine

RECORD_KIND = "token"
OWNER = "owner"
# With no colon and only ASCII, a name cannot pass for "local:USER", nor look like another token's.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,63}")
RESERVED_NAMES = ("schedule",)


class Token(msgspec.Struct, frozen=True):
    name: str
    role: int
    digest: str
    created_at: float
    request_id: str


def digest(secret: str) -> str:
    """A secret is 256 random bits, so a fast hash is enough, and the time of a look-up tells nothing."""
    return sha256(secret.encode(errors="replace")).hexdigest()


def bearer_digest(authorization: str) -> str:
    scheme, _, secret = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated("this needs a token, sent as the header 'authorization: Bearer TOKEN'")
    return digest(secret.strip())


class Tokens:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._writing = asyncio.Lock()
        self.by_name: dict[str, Token] = {}
        self.accesses: dict[str, Access] = {}
        self._is_in_doubt = False
        self._read_store()
        engine.listeners.append(self._on_commit)

    async def create(self, name: str, role: int, request_id: str) -> str:
        if not NAME.fullmatch(name):
            raise Invalid("a token's name is an ASCII letter or digit, then up to 63 more or any of '_.@+-'")
        if name.lower() in RESERVED_NAMES:
            raise Invalid(f"the name '{name}' is the engine's own")
        if role == ROLE_UNSPECIFIED or role not in Role.values():
            raise Invalid("a token needs a role: viewer, operator, admin or worker")
        secret = _new_secret()
        token = Token(name, role, digest(secret), time.time(), request_id)

        def check_free() -> None:
            if name in self.by_name:
                raise AlreadyExists(
                    f"there is already a token named '{name}'; revoke it, or pick another name"
                )

        def check_unclaimed() -> None:
            earlier = self.by_name.get(name)
            if not earlier or (earlier.request_id, earlier.role) != (request_id, role):
                raise WrongState("this request was carried out before, and its token has been revoked since")

        if not await self._write(name, token, check_free, request_id):
            # The first reply was lost, and its secret with it.
            await self._write(name, token, check_unclaimed)
        return secret

    async def revoke(self, name: str, request_id: str) -> None:
        def check_known() -> None:
            if name not in self.by_name:
                raise NotFound(f"there is no token named '{name}'{suggestion(name, self.by_name)}")

        await self._write(name, None, check_known, request_id)

    async def provide_for_owner(self, file: Path) -> None:
        """See that the file holds a valid token, by making a new admin's if it does not."""
        if file.exists() and digest(file.read_text(errors="replace").strip()) in self.accesses:
            return
        # A token whose copy is gone may still be in use elsewhere, so it is left alone.
        names = (OWNER if number == 1 else f"{OWNER}-{number}" for number in count(1))
        name = next(name for name in names if name not in self.by_name)
        secret = _new_secret()
        # The file comes first: a crash in between leaves no token that nobody holds.
        file.unlink(missing_ok=True)
        with open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as copy:
            print(secret, file=copy)
        await self._write(name, Token(name, ROLE_ADMIN, digest(secret), time.time(), ""), lambda: None)

    async def _write(
        self, name: str, token: Token | None, check: Callable[[], None], request_id: str = ""
    ) -> bool:
        """Store or delete a token if `check` does not refuse. False means that the request is a repeat."""
        is_new = False
        call = asyncio.current_task()

        def change(core: Core) -> str:
            nonlocal is_new
            check()
            core.journal.put(RECORD_KIND, name, msgspec.json.encode(token) if token else None)
            is_new = True
            return name

        async def commit() -> None:
            async with self._writing:
                await self._engine.submit(change, request_id)
                if not is_new:
                    return
                if earlier := self.by_name.get(name):
                    # Whoever revokes their own token still hears that it worked.
                    self.accesses[earlier.digest].calls.discard(call)
                    self._dismiss(earlier)
                if token:
                    self._admit(token)

        # Memory must follow the store even if the caller hangs up.
        await asyncio.shield(commit())
        return is_new

    def _on_commit(self, commit: Commit) -> None:
        """A commit that was reported as failed may have been made all the same."""
        self._is_in_doubt |= commit.follows_trouble
        if self._is_in_doubt:
            with suppress(ArchiveError):  # The next commit brings another try.
                self._read_store()
                self._is_in_doubt = False

    def _read_store(self) -> None:
        records = self._engine.store.records(RECORD_KIND).values()
        stored = {msgspec.json.decode(record, type=Token) for record in records}
        known = set(self.by_name.values())
        for token in known - stored:
            self._dismiss(token)
        for token in stored - known:
            self._admit(token)

    def _dismiss(self, token: Token) -> None:
        del self.by_name[token.name]
        self.accesses.pop(token.digest).end(Unauthenticated(f"the token '{token.name}' has been revoked"))

    def _admit(self, token: Token) -> None:
        self.by_name[token.name] = token
        self.accesses[token.digest] = Access(Caller(token.name, token.role))


def _new_secret() -> str:
    # The prefix lets scanners find a leaked token, and keeps it from starting like an option.
    return f"lp_{secrets.token_urlsafe(32)}"
