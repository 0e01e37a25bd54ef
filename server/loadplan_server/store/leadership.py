"""Which of the servers that share a PostgreSQL store leads.

The leader holds an advisory lock on the session that it commits through, and counts up `beat`. When the beat
stops, a standby tries the lock, which is free if the leader has died. A leader that is frozen or cut off
keeps its session, so after a longer silence the standby ends that. No two machines' clocks are compared.

Whoever gets the lock takes the next epoch, which every commit checks.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager

from loadplan_machines.errors import ArchiveError, WrongState
from loadplan_server.service_urls import public_form
from loadplan_server.store.postgres import PostgresStore
from loadplan_server.store.postgres_session import SCHEMA, Failure, Session
from loadplan_server.store.store import FORMAT, check_format, schema

BEAT_S = 0.5
POLL_S = 0.2
# A leader that lost only its connection, as when the database restarts, has this long to get the lock back.
HEAD_START_S = 1.5
# Of a lease. The rest is for the standby to take over, and for the workers to find it, before tasks die.
SILENCE_SHARE = 1 / 3

_LOCKS = int.from_bytes(b"LdPl")
_LEADING, _CREATING = 1, 2
_TRY_LOCK = f"select pg_try_advisory_lock({_LOCKS}, {_LEADING})"
_END_HOLDER = (
    "select pg_terminate_backend(pid) from pg_locks where locktype = 'advisory' and granted"
    f" and (classid, objid, objsubid) = ({_LOCKS}, {_LEADING}, 2)"
    " and database = (select oid from pg_database where datname = current_database())"
)
# `origin` holds its own row's transaction and table. A dump that is restored gives it others.
_NEW_ORIGIN = "txid_current() % 4294967296 || '/' || 'origin'::regclass::oid"
_IS_RESTORED = "select stamp <> xmin::text || '/' || tableoid from origin"
_TABLES = [
    *schema("bigint", 'text collate "C"', "bytea"),
    "create table leader"
    " (format integer not null, epoch bigint not null, beat bigint not null, address text not null)",
    f"insert into leader values ({FORMAT}, 0, 0, '')",
    "create table origin (stamp text not null)",
    f"insert into origin values ({_NEW_ORIGIN})",
]

log = logging.getLogger(__name__)


class Leadership:
    def __init__(self, url: str, lease_s: float) -> None:
        """Reach the database, and make the tables if they are not there."""
        self.name = public_form(url)
        self._url = url
        self.silence_s = lease_s * SILENCE_SHARE
        try:
            self._session = Session(url, self.silence_s)
            with _closing_on_error(self._session):
                self._create_tables()
                self._check_format()
        except Failure as failure:
            raise WrongState(f"cannot open the store {self.name}: {failure}") from None
        self._last_beat: tuple[int, int] | None = None
        self._heard_at = 0.0

    def _create_tables(self) -> None:
        session = self._session
        session.query(f"select 1 from pg_advisory_lock({_LOCKS}, {_CREATING})")
        [(has_schema, has_tables)] = session.query(
            f"select to_regnamespace('{SCHEMA}') is not null, to_regclass('{SCHEMA}.leader') is not null"
        )
        if not has_tables:
            steps = _TABLES if has_schema else [f"create schema {SCHEMA}", *_TABLES]
            session.query(f"do $$ begin {'; '.join(steps)}; end $$")
        session.query(f"select pg_advisory_unlock({_LOCKS}, {_CREATING})")

    def _check_format(self) -> None:
        [(version,)] = self._session.query("select format from leader")
        check_format(self.name, version)

    # Standing by

    async def win(self, address: str, on_standby: Callable[[str], Awaitable[None]]) -> PostgresStore:
        """Wait to lead. Meanwhile `on_standby` is given the address of each leader that is seen alive."""
        self._last_beat, complaint = None, ""
        while True:
            try:
                store, leader = await asyncio.to_thread(self._contend, address)
            except (Failure, ArchiveError) as failure:
                self._last_beat = None
                if complaint != (complaint := str(failure)):
                    log.warning("cannot reach the store %s: %s", self.name, complaint)
            else:
                if store:
                    return store
                if leader:
                    await on_standby(leader)
                complaint = ""
            await asyncio.sleep(POLL_S)

    def _contend(self, address: str) -> tuple[PostgresStore | None, str]:
        """The store if this server leads now. Else the leader's address, if it has just been heard."""
        if not self._session.is_open:
            self._session = Session(self._url, self.silence_s)
        with _closing_on_error(self._session) as session:
            self._check_format()
            [(epoch, beat, leader)] = session.query("select epoch, beat, address from leader")
            is_alive = self._last_beat not in (None, (epoch, beat))
            if self._last_beat != (epoch, beat):
                self._last_beat, self._heard_at = (epoch, beat), time.monotonic()
            silent_s = time.monotonic() - self._heard_at
            if (not leader or silent_s > HEAD_START_S) and session.query(_TRY_LOCK) == [(True,)]:
                return self._take_over(session, address), ""
            if silent_s > max(self.silence_s, HEAD_START_S):
                log.warning("ending the session of a silent leader", extra={"leader": leader})
                session.query(
                    f"{_END_HOLDER} and (select (epoch, beat) = (?, ?) from leader)", *self._last_beat
                )
            return None, leader if is_alive else ""

    def _take_over(self, session: Session, address: str) -> PostgresStore:
        [(epoch,)] = session.query(
            "update leader set epoch = epoch + 1, address = ? returning epoch", address
        )
        store = PostgresStore(self.name, session, epoch, self.silence_s)
        if session.query(_IS_RESTORED) == [(True,)]:
            log.warning("the store was restored from a dump, so its live runs stay suspended")
            store.note_restore()
            session.query(f"update origin set stamp = {_NEW_ORIGIN}")
        return store

    # Leading

    async def keep(self, store: PostgresStore) -> AsyncIterator[None]:
        """Beat, and connect again if the database was away. Yields after each try, until the term ends."""
        is_away = False
        while True:
            try:
                if not store.session.is_open:
                    if not (session := await asyncio.to_thread(self._rejoin, store)):
                        return
                    store.session = session
                    if store.has_lost_commits():
                        log.error("the database has lost commits, so the live runs are suspended")
                        store.note_restore()
                        session.close()  # Nothing that the engine remembers may be written on top.
                        return
                store.beat()
            except (Failure, ArchiveError) as error:
                if not is_away:
                    log.warning("lost the store: %s", error)
                is_away = True
            else:
                if is_away:
                    log.info("the store is back")
                is_away = False
            yield
            await asyncio.sleep(POLL_S if is_away else BEAT_S)

    def _rejoin(self, store: PostgresStore) -> Session | None:
        with _closing_on_error(Session(self._url, self.silence_s)) as session:
            # Once the old session is gone, so is any doubt about its last commit.
            session.query(f"{_END_HOLDER} and pid = ?", store.session.backend_pid)
            is_locked = session.query(_TRY_LOCK) == [(True,)]
            if session.query("select epoch from leader") != [(store.epoch,)]:
                session.close()
                return None
            if not is_locked:
                raise Failure("another session has the leader's lock")
            return session


@contextmanager
def _closing_on_error(session: Session) -> Iterator[Session]:
    """So that a lock is never held by a server that does not lead."""
    try:
        yield session
    except BaseException:
        session.close()
        raise
