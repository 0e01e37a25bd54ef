"""The store in PostgreSQL, as the server that leads has it. `leadership` opens it, and keeps it connected."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from loadplan_machines.core.journal import Batch
from loadplan_machines.errors import ArchiveError
from loadplan_server.store.postgres_session import Failure, Session
from loadplan_server.store.store import Statement, Store

# Under another epoch this divides by zero, which undoes the transaction with no second round trip.
# The share lock makes a successor wait for a commit that has passed it.
_FENCE = "select 1 / count(*) from (select from leader where epoch = ? for share) as mine"
_DIVISION_BY_ZERO = "22012"
_READ_ONLY = "25006"


class PostgresStore(Store):
    def __init__(self, name: str, session: Session, epoch: int, silence_s: float) -> None:
        """`session` holds the leader's lock. A leader that writes nothing for `silence_s` may be replaced."""
        super().__init__()
        self.name = name
        self.session = session
        self.epoch = epoch
        self.led_at = 0.0  # on the monotonic clock: the last moment at which it is known to have led
        self._silence_s = silence_s
        self._committed_seq = 0
        self._last_failure = "it is closed"

    def beat(self) -> None:
        """Show the standbys that the leader is alive."""
        self._write([("update leader set beat = beat + 1", [()])])

    def commit(self, batch: Batch) -> None:
        super().commit(batch)
        if batch.entries:
            self._committed_seq = batch.entries[-1].seq

    def has_lost_commits(self) -> bool:
        """As it may have after a failover to an asynchronous replica."""
        return self.find_end() < self._committed_seq

    def _read(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._open_session().query(query, *parameters)
        except Failure as failure:
            raise self._error("read", failure) from None

    def _write(self, statements: Sequence[Statement]) -> None:
        began = time.monotonic()
        try:
            self._open_session().run([(_FENCE, [(self.epoch,)]), *statements])
        except Failure as failure:
            if failure.sqlstate in (_DIVISION_BY_ZERO, _READ_ONLY):
                self.session.close()
            cause = "another server leads now" if failure.sqlstate == _DIVISION_BY_ZERO else failure
            raise self._error("write to", cause) from None
        self.led_at = began
        if time.monotonic() - began > self._silence_s:
            # This process may have been frozen and replaced meanwhile, so the commit's effects must wait.
            raise self._error("write to", f"a commit took longer than {self._silence_s:.3g} s")

    def _open_session(self) -> Session:
        if not self.session.is_open:
            raise Failure(self._last_failure)
        return self.session

    def _error(self, verb: str, cause: object) -> ArchiveError:
        self._last_failure = str(cause)
        return ArchiveError(f"cannot {verb} the store {self.name}: {cause}")

    def close(self) -> None:
        """Resign, so that a standby need not wait to see whether this server comes back."""
        with suppress(ArchiveError):
            self._write([("update leader set address = ''", [()])])
        self.session.close()
