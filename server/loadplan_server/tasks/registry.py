"""The task kinds that run in workers: the built-in ones, and those of other packages."""

from collections.abc import Callable, Collection
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any
lazy from importlib.metadata import EntryPoints, entry_points

from loadplan_machines.errors import NotFound

if TYPE_CHECKING:
    from loadplan_server.tasks.task import Task

ENTRY_POINT_GROUP = "loadplan.tasks"

BUILT_IN = {
    "shell": "loadplan_server.tasks.shell:run",
    "python": "loadplan_server.tasks.python:run",
    "sql": "loadplan_server.tasks.sql:run",
    "sql_file": "loadplan_server.tasks.sql:run",
    "copy": "loadplan_server.tasks.copy:run",
    "http": "loadplan_server.tasks.http:run",
    "email": "loadplan_server.tasks.email:run",
    "file": "loadplan_server.tasks.file:run",
    "report": "loadplan_server.tasks.report:run",
    "schema_run": "loadplan_server.schema.task:run",
}


def plugin_kinds() -> Collection[str]:
    """The kinds that other installed packages add."""
    return _plugins().names - BUILT_IN.keys()


@cache
def find(kind: str) -> Callable[[Task], Any]:
    """Import a kind's function. No package can replace a built-in kind."""
    if kind not in BUILT_IN and kind not in plugin_kinds():
        raise NotFound(f"no installed package provides the task kind '{kind}'")
    run: Callable[[Task], Any] = resolve_name(BUILT_IN[kind]) if kind in BUILT_IN else _plugins()[kind].load()
    return run


def _plugins() -> EntryPoints:
    return entry_points(group=ENTRY_POINT_GROUP)
