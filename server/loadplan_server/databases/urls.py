"""From a URL to an open database. A driver is imported only when its URL is met."""

import re
from importlib import import_module
from importlib.util import find_spec

lazy from sqlalchemy import URL, make_url
lazy from sqlalchemy.exc import ArgumentError

from loadplan_machines.language.dialects import backend_of
from loadplan_server.databases.database import Database, DatabaseError

# By backend: the module here that speaks to it, the driver that this needs, and the extra that has it.
_KINDS = {
    "sqlite": ("sqlite", "sqlite3", ""),
    "postgresql": ("postgres", "psycopg", "postgres"),
    "mysql": ("mysql", "pymysql", "mysql"),
}
_OTHER = ("other", "sqlalchemy", "")
_SCHEME = re.compile(r"(\w+)(?:\+\w+)?://")


def connect(url: str, *, must_exist: bool = False) -> Database:
    """Open a database, for use in a `with`. Unless `must_exist`, a missing SQLite file is made."""
    url = url.strip()
    scheme = _SCHEME.match(url)
    if not scheme:
        raise DatabaseError("a connection is a URL, such as sqlite:///file.db or postgresql://user@host/name")
    module, driver, extra = _KINDS.get(backend_of(url), _OTHER)
    if not find_spec(driver):
        raise DatabaseError(
            f"{scheme[1]} needs the driver {driver}: install loadplan with its extra [{extra}]"
        )
    database: Database = import_module(f"{__package__}.{module}").open_database(url, must_exist)
    return database


def server_url(text: str) -> URL:
    try:
        url = make_url(text)
    except ArgumentError, ValueError:
        url = None
    # The parser's own message, or the driver's about such a host, would show a part of the password.
    if url is None or "@" in (url.host or ""):
        raise DatabaseError(
            "the connection's URL is not of the form scheme://user:password@host:port/name; "
            "an @ in a password is written %40"
        )
    return url
