"""The thin Python client of loadplan.

Its names are lazy: the server imports `loadplan.home` and the stubs, and needs none of them.
"""

lazy from loadplan.client import AsyncClient, Client
lazy from loadplan.errors import LoadplanError
lazy from loadplan.results import Event, Run, Step

__all__ = ["AsyncClient", "Client", "Event", "LoadplanError", "Run", "Step"]
