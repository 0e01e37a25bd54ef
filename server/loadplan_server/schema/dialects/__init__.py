"""How each kind of database is read and changed."""

from importlib import import_module

from loadplan_machines.language.dialects import DIALECTS, backend_of
from loadplan_server.schema.dialects.base import Dialect


def dialect_of(url: str) -> Dialect:
    """The dialect that a URL names. This does not connect."""
    backend = backend_of(url)
    if backend not in DIALECTS:
        return Dialect(backend)
    dialect: Dialect = import_module(f"{__package__}.{backend}").DIALECT(backend)
    return dialect
