"""`python`: a function of the user's, called in the worker."""

import importlib
import sys
from operator import attrgetter
from types import CoroutineType, GeneratorType
from typing import Any
lazy import asyncio

from loadplan_machines.errors import suggestion
from loadplan_machines.language.values import to_json
from loadplan_server.tasks.task import Aborted, Task, TaskError


def _find(task: Task, target: str) -> Any:
    module_name, _, name = target.partition(":")
    module = sys.modules.get(module_name)
    if module is None:
        importlib.invalidate_caches()  # An earlier step may have written it.
        try:
            with task.host.importing():
                module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            raise TaskError(f"there is no module '{module_name}', in {task.workdir} or installed") from None
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise TaskError(f"module '{module_name}' has no '{name}'{suggestion(name, dir(module))}") from None


def run(task: Task) -> Any:
    target = task.args["python"]
    if "{{" in target:
        target = task.render_text(target)
    arguments = task.render(task.args["with"]) if task.args.get("with") else {}
    function = _find(task, target)
    task.launch(
        lambda: f"{target}({', '.join(f'{name}={to_json(value)}' for name, value in arguments.items())})"
    )
    try:
        result = function(**arguments)
        if isinstance(result, CoroutineType):
            result = asyncio.run(result)
        if isinstance(result, GeneratorType):
            result = list(result)  # Else its body would never run.
    except SystemExit as ending:
        if ending.code:
            raise TaskError(f"it called sys.exit({ending.code!r})") from None
        result = None
    if task.host.aborted:
        raise Aborted  # It caught the abort, and may have returned half-way.
    return result
