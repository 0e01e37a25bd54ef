"""Browser sessions, and the one-time tickets that open them.

A session stands for a token, and is worth nothing once that is revoked. The browser holds it in two
halves. Scripts cannot read the cookie, but browsers send it to every port of the host, where another
user may be listening; the key is kept in the page's own storage, which only this port's pages can read.
The store has only a hash of the two, so a session outlives a restart and a backup gives none away.
"""

import secrets
import time
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from loadplan_server.api.statuses import Unauthenticated
from loadplan_server.api.tokens import digest

if TYPE_CHECKING:
    from loadplan_machines.core.core import Core
    from loadplan_server.engine.engine import Engine

RECORD_KIND = "session"
SESSION_S = 30 * 24 * 3600
TICKET_S = 120
# Of sessions, and likewise of tickets. Past it, the token's oldest gives way.
MAX_PER_TOKEN = 100


class Grant(msgspec.Struct, frozen=True):
    token_digest: str
    expires_at: float


class Halves(NamedTuple):
    cookie: str
    key: str

    @property
    def digest(self) -> str:
        return digest(f"{self.cookie} {self.key}")


def _outdated(grants: dict[str, Grant], token_digest: str) -> set[str]:
    """The grants that have expired, or must make room for another of this token's."""
    now = time.time()
    own = [name for name, grant in grants.items() if grant.token_digest == token_digest]
    own.sort(key=lambda name: grants[name].expires_at, reverse=True)
    return {name for name, grant in grants.items() if grant.expires_at <= now}.union(own[MAX_PER_TOKEN - 1 :])


class Sessions:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tickets: dict[str, Grant] = {}
        records = engine.store.records(RECORD_KIND)
        self._sessions = {name: msgspec.json.decode(record, type=Grant) for name, record in records.items()}

    def issue_ticket(self, token_digest: str) -> str:
        for name in _outdated(self._tickets, token_digest):
            del self._tickets[name]
        ticket = secrets.token_urlsafe(32)
        self._tickets[digest(ticket)] = Grant(token_digest, time.time() + TICKET_S)
        return ticket

    def redeem_ticket(self, ticket: str) -> str:
        """The digest of the token that it was issued to."""
        grant = self._tickets.pop(digest(ticket), None)
        if not grant or grant.expires_at <= time.time():
            raise Unauthenticated("this link has been used, or is too old; run `loadplan dashboard` again")
        return grant.token_digest

    async def open(self, token_digest: str) -> Halves:
        halves = Halves(secrets.token_urlsafe(32), secrets.token_urlsafe(32))
        changes: dict[str, Grant | None] = dict.fromkeys(_outdated(self._sessions, token_digest))
        await self._write(changes | {halves.digest: Grant(token_digest, time.time() + SESSION_S)})
        return halves

    async def close(self, halves: Halves) -> None:
        if halves.digest in self._sessions:
            await self._write({halves.digest: None})

    def token_digest(self, halves: Halves) -> str:
        grant = self._sessions.get(halves.digest)
        if not grant or grant.expires_at <= time.time():
            raise Unauthenticated("sign in, or send a token as the header 'Authorization: Bearer TOKEN'")
        return grant.token_digest

    async def _write(self, changes: dict[str, Grant | None]) -> None:
        def change(core: Core) -> str:
            for name, grant in changes.items():
                core.journal.put(RECORD_KIND, name, msgspec.json.encode(grant) if grant else None)
            return ""

        await self._engine.submit(change)
        for name, grant in changes.items():
            if grant:
                self._sessions[name] = grant
            else:
                self._sessions.pop(name, None)
