"""Where the journal, the pipelines and the tokens are kept."""

from pathlib import Path

from loadplan_machines.errors import WrongState
from loadplan_server.store.sqlite import STORE_NAME, SqliteStore
from loadplan_server.store.store import Store

__all__ = ["Store", "note_store_elsewhere", "open_store", "require_own_store"]

# Without this file, a command that found no server would start an engine on an empty SQLite store.
ELSEWHERE_NAME = "store.elsewhere"


def open_store(home: Path) -> Store:
    require_own_store(home)
    return SqliteStore(home / STORE_NAME)


def note_store_elsewhere(home: Path, name: str) -> None:
    (home / ELSEWHERE_NAME).write_text(f"{name}\n")


def require_own_store(home: Path) -> None:
    if (note := home / ELSEWHERE_NAME).exists():
        raise WrongState(
            f"the store of {home} is in {note.read_text().strip()}; start its server with"
            f" `loadplan serve --store URL`, or name one with --server. To use SQLite here, delete {note}"
        )
