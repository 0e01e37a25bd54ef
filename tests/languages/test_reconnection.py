"""A watcher that is cut off while thousands of events pass and the server restarts."""

import signal
import subprocess
import sys

import pytest

from tests.support.project import PATIENCE_S, until

PIPELINE = f"""
name: p
steps:
  - {{name: first, approval: Begin}}
  - {{for_each: {list(range(1_300))}, do: {{set: {{a: 1}}}}}}
  - {{name: last, approval: End}}
"""
TYPESCRIPT = """
import { Client } from "loadplan";
const client = new Client(process.argv[2], { patienceMs: 120_000 });
for await (const event of client.watch({ run: "r" })) console.log(event.seq, event.toState);
client.close();
"""
PYTHON = """
import sys
from loadplan import Client
with Client(sys.argv[1], patience_s=120) as client:
    for event in client.watch("r"):
        print(event.seq, event.state, flush=True)
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda number: number.name)
@pytest.mark.parametrize("language", ["typescript", "python"])
def test_a_watcher_gets_exactly_the_stored_sequence(project, request, language, ending):
    command = (
        [sys.executable, "-c", PYTHON]
        if language == "python"
        else request.getfixturevalue("node")(TYPESCRIPT)
    )
    server = project.serve()
    project.cli("run", project.write("p.yaml", PIPELINE), "--id", "r", "--detach")
    seen = project.folder / "seen"
    with seen.open("w") as out:
        watcher = subprocess.Popen(
            [*command, server.grpc], env=project.env | {"LOADPLAN_TOKEN": project.token}, stdout=out
        )
    request.addfinalizer(watcher.kill)
    until(lambda: "waiting" in seen.read_text(), "the watcher has caught up")

    # On another port the server goes on without the watcher, which keeps trying the first.
    server.end(ending)
    elsewhere = project.serve()
    with project.client() as client:
        client.approve("r", "first")
        until(lambda: "last" in client.get("r").approvals)
    elsewhere.end(signal.SIGKILL)
    before = len(seen.read_text().splitlines())

    project.serve("--listen", server.grpc)
    with project.client() as client:
        client.approve("r", "last")
        assert watcher.wait(PATIENCE_S) == 0
        stored = [f"{event.seq} {event.state}" for event in client.events("r")]
    assert seen.read_text().splitlines() == stored
    assert len(stored) - before > 5_000
