"""How each kind of database is read and changed."""

from importlib import import_module

from loadplan_server.schema.dialects.base import Dialect

_MODULES = {
    "sqlite": "sqlite",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
}


def dialect_of(url: str) -> Dialect:
    """The dialect that a URL names. This does not connect."""
    backend = url.strip().partition("://")[0].partition("+")[0].lower()
    if backend not in _MODULES:
        return Dialect(backend)
    dialect: Dialect = import_module(f"{__package__}.{_MODULES[backend]}").DIALECT(_MODULES[backend])
    return dialect
