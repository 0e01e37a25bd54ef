"""One connection to PostgreSQL, on which a whole transaction takes one round trip and no wait is endless.

The engine commits on its event loop, so this drives libpq's pipeline mode itself: psycopg's cursors would
wait for ever on a database that hangs, and cost more than the database does.
"""

import re
import select
from collections.abc import Sequence
from itertools import count
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from loadplan_machines.errors import Invalid
from loadplan_server.store.store import Statement

# Not "loadplan": PostgreSQL would put there the tables that a user of that name creates.
SCHEMA = "loadplan_store"

_DEFAULTS = {
    "connect_timeout": "5",
    "fallback_application_name": "loadplan",
    # Of several hosts, the one that is the primary now.
    "target_session_attrs": "read-write",
}
_SETTINGS = {
    "search_path": SCHEMA,
    # Every query has its index. A plan that was made for an empty table would go on scanning a full one.
    "enable_seqscan": "off",
    "jit": "off",
    "default_transaction_isolation": "read committed",
}
_INSIST_ON_SYNC = (
    "select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'"
)


class Failure(Exception):
    """The database turned a statement down or, if there is no `sqlstate`, the connection is lost."""

    def __init__(self, cause: object, sqlstate: str = "") -> None:
        super().__init__(" ".join(str(cause).split()))
        self.sqlstate = sqlstate


class Session:
    """Not for two threads at once."""

    def __init__(self, url: str, patience_s: float) -> None:
        try:
            options: dict[str, Any] = {**_DEFAULTS, **conninfo_to_dict(url), "client_encoding": "utf8"}
        except psycopg.Error, UnicodeError:
            # The parser's message would quote the password.
            raise Invalid("--store has an unknown option, or a % that is not written %25") from None
        try:
            self._connection = psycopg.connect(autocommit=True, **options)
        except psycopg.Error as error:
            raise Failure(error) from None
        self._libpq = self._connection.pgconn
        self._libpq.enter_pipeline_mode()
        self._patience_s = patience_s
        self._loader = Transformer(self._connection)
        self._names: dict[str, bytes] = {}
        self._poll = select.poll()
        self.backend_pid = self._libpq.backend_pid
        self.run([("select set_config(?, ?, false)", list(_SETTINGS.items())), (_INSIST_ON_SYNC, [()])])

    @property
    def is_open(self) -> bool:
        return not self._connection.closed

    def close(self) -> None:
        self._connection.close()

    def query(self, text: str, *parameters: Any) -> list[Any]:
        self._loader.set_pgresult(result := self.run([(text, [parameters])]))
        return self._loader.load_rows(0, result.ntuples, tuple)

    def run(self, statements: Sequence[Statement]) -> PGresult:
        """Execute these as one transaction, and give the last one's result."""
        try:
            names = [self._names.get(text) or self._prepare(text) for text, _ in statements]
            send = self._libpq.send_query_prepared
            for name, (_, rows) in zip(names, statements, strict=True):
                for row in rows:
                    formats = [type(value) is bytes for value in row]
                    send(name, list(map(_encode, row)), formats, Format.BINARY)
            return self._sync()
        except psycopg.Error as error:
            self.close()
            raise Failure(error) from None

    def _prepare(self, text: str) -> bytes:
        name, numbers = b"s%d" % len(self._names), count(1)
        self._libpq.send_prepare(name, re.sub(r"\?", lambda _: f"${next(numbers)}", text).encode())
        self._sync()
        self._names[text] = name
        return name

    def _sync(self) -> PGresult:
        libpq = self._libpq
        libpq.pipeline_sync()
        while libpq.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        last = refusal = None
        try:
            while True:
                while libpq.is_busy():
                    self._wait(select.POLLIN)
                result = libpq.get_result()
                if result is None:
                    # It parts one statement's results from the next's. On a lost connection none follow.
                    _ = libpq.socket
                elif result.status == ExecStatus.PIPELINE_SYNC:
                    break
                elif result.status == ExecStatus.FATAL_ERROR:
                    refusal = refusal or psycopg.errors.error_from_result(result)
                else:
                    last = result
        except psycopg.Error as error:
            raise refusal or error from None
        if refusal:
            raise Failure(refusal.diag.message_primary or refusal, refusal.sqlstate or "")
        assert last
        return last

    def _wait(self, events: int) -> None:
        self._poll.register(self._libpq.socket, events)
        if not self._poll.poll(self._patience_s * 1000):
            raise psycopg.OperationalError(f"it has not answered for {self._patience_s:.3g} s")
        self._libpq.consume_input()


def _encode(value: Any) -> bytes | None:
    if value is None or type(value) is bytes:
        return value
    # PostgreSQL's text has no NUL, and libpq would cut the value short there.
    return str(value).replace("\0", "\N{REPLACEMENT CHARACTER}").encode()
