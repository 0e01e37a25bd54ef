"""The task `schema_run`: a step of a user's pipeline, or the step that the engine starts for a command."""

from pathlib import Path
from typing import Any

from msgspec import msgpack

from loadplan_server.schema.execute import execute, settle
from loadplan_server.schema.load import Load
from loadplan_server.schema.process import process
from loadplan_server.schema.records import TOPIC, Assignment, Begin, Next, Take
from loadplan_server.schema.work import Work, read_sync_file
from loadplan_server.tasks.task import Task


def run(task: Task) -> dict[str, Any] | None:
    arguments = task.args["schema_run"]
    if not arguments:
        taken = task.ask(TOPIC, msgpack.encode(Take()))
        _do(Work(task, msgpack.decode(taken, type=Assignment)))
        return None

    sync = read_sync_file(Path(task.render_text(arguments["sync"])))
    answer = Next(None)
    while True:
        begin = Begin(sync, arguments["type"], answer.done, answer.id)
        answer = msgpack.decode(task.ask(TOPIC, msgpack.encode(begin)), type=Next)
        if answer.assignment is None:
            return {"id": answer.id, "status": answer.status}
        rows = _do(Work(task, answer.assignment))
        if rows is not None:
            return {"id": answer.id, "status": "Completed", "rows": rows}


def _do(work: Work) -> int | None:
    """Give a load's count of rows."""
    match work.assignment.action:
        case "load":
            return Load(work).run()
        case "process":
            process(work)
        case "execute":
            execute(work)
        case "settle":
            settle(work, work.run.error)
    return None
