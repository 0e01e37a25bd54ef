"""The thin Python client of loadplan.

Names are imported when first used: the server imports `loadplan.home` and the stubs, and needs none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loadplan.client import AsyncClient, Client
    from loadplan.errors import LoadplanError
    from loadplan.results import Event, Run, Step

__all__ = ["AsyncClient", "Client", "Event", "LoadplanError", "Run", "Step"]

_MODULES = {
    "AsyncClient": "client",
    "Client": "client",
    "LoadplanError": "errors",
    "Event": "results",
    "Run": "results",
    "Step": "results",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'loadplan' has no attribute '{name}'")
    return getattr(import_module(f"loadplan.{_MODULES[name]}"), name)
