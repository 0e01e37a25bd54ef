"""What takes too long, or too many sign-ins, to show against a server."""

import asyncio
import time

import pytest

from loadplan_server.api.statuses import Unauthenticated
from loadplan_server.dashboard.sessions import MAX_PER_TOKEN, RECORD_KIND, SESSION_S, TICKET_S, Sessions
from loadplan_server.engine.engine import Engine
from loadplan_server.store import open_store


def with_sessions(home, check):
    async def main():
        engine = Engine(open_store(home), home, home / "logs", on_demand=True, max_tasks=1)
        await engine.open()
        try:
            await check(Sessions(engine), engine.store)
        finally:
            await engine.close(0)
            engine.store.close()

    asyncio.run(main())


def pass_time(monkeypatch, seconds):
    later = time.time() + seconds
    monkeypatch.setattr(time, "time", lambda: later)


def test_a_ticket_expires(tmp_path, monkeypatch):
    async def check(sessions, _):
        used_in_time, used_late = sessions.issue_ticket("token"), sessions.issue_ticket("token")
        pass_time(monkeypatch, TICKET_S - 10)
        assert sessions.redeem_ticket(used_in_time) == "token"
        pass_time(monkeypatch, 10)
        with pytest.raises(Unauthenticated, match="too old"):
            sessions.redeem_ticket(used_late)

    with_sessions(tmp_path, check)


def test_a_session_expires_and_is_then_cleared_from_the_store(tmp_path, monkeypatch):
    async def check(sessions, store):
        old = await sessions.open("token")
        pass_time(monkeypatch, SESSION_S)
        with pytest.raises(Unauthenticated):
            sessions.token_digest(old)
        new = await sessions.open("another")
        assert list(store.records(RECORD_KIND)) == [new.digest]

    with_sessions(tmp_path, check)


def test_a_tokens_oldest_session_gives_way_and_no_other_tokens(tmp_path):
    async def check(sessions, _):
        bystander = await sessions.open("bystander")
        oldest, second, *_ = [await sessions.open("busy") for _ in range(MAX_PER_TOKEN + 1)]
        assert [sessions.token_digest(each) for each in (bystander, second)] == ["bystander", "busy"]
        with pytest.raises(Unauthenticated):
            sessions.token_digest(oldest)

    with_sessions(tmp_path, check)
