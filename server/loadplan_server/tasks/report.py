"""`report`: writes the execution report of this run and its children so far."""

import json
from pathlib import Path

from loadplan_server.reports import render_report
from loadplan_server.tasks.paths import one_path, plain_os_errors, replacing
from loadplan_server.tasks.task import Task


def run(task: Task) -> None:
    path = Path(one_path(task, task.args["report"]))
    report = render_report(json.loads(task.ask("report", b"")), path.suffix)
    task.launch(f"report {path}")
    with plain_os_errors(), replacing(path) as file:
        file.write(report)
    task.log(f"wrote {path}")
