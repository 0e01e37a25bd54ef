"""Runs the database tasks in this process, on real databases. test_through_the_engine.py uses workers."""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from loadplan_machines.language.values import pack
from loadplan_server.tasks import registry
from loadplan_server.tasks.task import Task
from loadplan_server.workers.job import Job
from loadplan_server.workers.secrets import Secrets


def run_task(kind, args, connections, variables=None, wants_output=True):
    job = Job(
        try_id="try",
        run_id="run",
        step=kind,
        attempt=1,
        generation=1,
        kind=kind,
        args=args,
        context=pack({"vars": variables or {}}),
        connections=connections,
        workdir=".",
        wants_output=wants_output,
        log="",
    )
    host = SimpleNamespace(
        secrets=Secrets({}, Path()),
        aborted=False,
        hide=lambda text: None,
        on_abort=lambda callback: contextlib.nullcontext(),
    )
    return registry.find(kind)(Task(job, host))


@pytest.fixture(autouse=True)
def _in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sql():
    def run(url, script, vars=None, wants_output=True, **keys):
        return run_task("sql", {"sql": script, **keys}, {"db": url}, vars, wants_output)

    return run


@pytest.fixture
def copy():
    def run(source, target, vars=None, **keys):
        given = {"from": "source", "to": "target", "into": "t", **keys}
        return run_task("copy", {"copy": given}, {"source": source, "target": target}, vars)

    return run


@pytest.fixture
def load(tmp_path):
    """Copy a CSV file with this content into the table t."""

    def run(url, content, **keys):
        (tmp_path / "in.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return run_task("copy", {"copy": {"csv": "in.csv", "into": "t", **keys}}, {"db": url})

    return run
