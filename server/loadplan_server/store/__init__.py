"""Where the journal, the pipelines and the tokens are kept."""

from pathlib import Path

from loadplan_server.store.sqlite import STORE_NAME, SqliteStore
from loadplan_server.store.store import Store

__all__ = ["Store", "open_store"]


def open_store(home: Path) -> Store:
    return SqliteStore(home / STORE_NAME)
