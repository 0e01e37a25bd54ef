"""The JSON forms of the client's results."""

from functools import cache
from typing import Any

from loadplan import Client, Run
from loadplan.views import Field, View
from loadplan_cli.output import print_json


@cache
def _fields(kind: Any) -> list[str]:
    inherited = (item for base in reversed(kind.__mro__) for item in vars(base).items())
    return [name for name, attribute in inherited if isinstance(attribute, Field)]


def document(view: View[Any]) -> dict[str, Any]:
    """Each of its fields, with null for empty text."""
    kind: Any = type(view)
    return {name: None if (value := getattr(view, name)) == "" else value for name in _fields(kind)}


def run_summary(run: Run) -> dict[str, Any]:
    return document(run) | {"failure": run.failure and run.failure._asdict()}


def print_run(client: Client, run: Run, *, attempt: int = 0, **more: Any) -> None:
    steps = [document(step) for step in client.steps(run.id, attempt=attempt)]
    print_json(run_summary(run) | more | {"vars": run.vars, "steps": steps})
