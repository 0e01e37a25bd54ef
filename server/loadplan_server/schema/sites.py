"""A sync's three databases, opened when they are first needed."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from loadplan_machines.schema.catalog import Catalog, SchemaError
from loadplan_machines.schema.names import Namespace
from loadplan_machines.schema.sync import Sync
from loadplan_server.databases import DatabaseError, connect
from loadplan_server.databases.urls import server_url
from loadplan_server.schema.dialects import dialect_of
from loadplan_server.schema.dialects.base import Dialect
from loadplan_server.schema.live import Live

type OnAbort = Callable[[Callable[[], object]], AbstractContextManager[None]]
_PREFIX_ROOM = 24  # of a sync's name in the prefix, which has to leave room for a table's


class Sites(ExitStack):
    def __init__(self, sync: Sync, url_of: Callable[[str], str], on_abort: OnAbort) -> None:
        """`url_of` gives the URL of "source", "target" or "staging"."""
        super().__init__()
        self.sync, self._url_of, self._on_abort = sync, url_of, on_abort

    @cached_property
    def source(self) -> Live:
        return self._open("source")

    @cached_property
    def target(self) -> Live:
        target = self._open("target")
        target.dialect.lock(target.database, self.sync.name)
        return target

    @cached_property
    def staging(self) -> Live:
        return self._open("staging") if self.staging_apart else self.target

    @cached_property
    def staging_dialect(self) -> Dialect:
        """Staging need not be there until its scripts are applied."""
        return dialect_of(self._url_of("staging")) if self.staging_apart else self.target.dialect

    @cached_property
    def staging_apart(self) -> bool:
        return bool(self.sync.staging) and _address(self._url_of("staging")) != _address(
            self._url_of("target")
        )

    @cached_property
    def prefix(self) -> str:
        """What the names of the sync's staging objects start with when they are in the target."""
        short = Namespace(self.target.dialect.traits._replace(max_name=_PREFIX_ROOM, counts_bytes=True))
        return f"stg_{short.claim_table(self.sync.name.replace('-', '_'))}__"

    def destinations(self) -> set[str]:
        """The dialects of the target and of staging."""
        return {
            dialect_of(self._url_of(role)).name for role in ("target", "staging") if getattr(self.sync, role)
        }

    def place(self, role: str) -> str:
        """A digest of the database's name. It outlasts a move to another host or folder."""
        if role == "staging" and not self.staging_apart:
            return ""
        dialect, *_, name = _address(self._url_of(role))
        return hashlib.sha256(f"{dialect} {Path(name).name}".encode()).hexdigest()[:16]

    def read_target(self) -> Catalog:
        return self.target.reflect(lambda name: not name.startswith(self.prefix))

    def _open(self, role: str) -> Live:
        url = self._url_of(role)
        try:
            database = self.enter_context(connect(url, must_exist=role == "source"))
            live = self.enter_context(closing(Live(database, dialect_of(url))))
            self.enter_context(self._on_abort(database.cancel))
            live.run(live.dialect.prelude if role != "source" else ())
        except DatabaseError as error:
            raise SchemaError(f"cannot open the {role}: {error}") from None
        return live


def _address(url: str) -> tuple[str, str, str]:
    dialect = dialect_of(url).name
    if dialect == "sqlite":
        return dialect, "", str(Path(unquote(url.partition(":///")[2].partition("?")[0])).resolve())
    parsed = server_url(url)
    return dialect, f"{parsed.host} {parsed.port} {parsed.query.get('options')}", parsed.database or ""
