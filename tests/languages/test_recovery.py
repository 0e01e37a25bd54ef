"""Each language starts a run, streams its events, skips the failed step, restarts and rolls back."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.needs import ROOT, missing
from tests.support.project import PATIENCE_S

NIGHTLY = """
name: nightly
steps:
  - {name: load, shell: echo load >> trace, undo: {shell: echo unload >> trace}}
  - {name: publish, fail: the cube is down}
  - {name: tidy, shell: echo tidy >> trace}
"""


@pytest.fixture
def server(project):
    project.write("nightly.yaml", NIGHTLY)
    made = project.serve()
    project.env["LOADPLAN_TOKEN"] = project.token
    return made


def output_of(project, *command):
    options = {"cwd": project.folder, "env": project.env, "text": True, "timeout": PATIENCE_S}
    return subprocess.check_output(command, **options)


def check_story(project, printed):
    """The lines printed are the run's stored events, and the work was done once and undone."""
    with project.client() as client:
        events = list(client.events("last"))
    assert printed == [f"{event.seq} {event.step or event.machine} {event.state}" for event in events]
    story = [line.partition(" ")[2] for line in printed]
    turns = [
        "publish failed",
        "run failed",
        "publish skipped",
        "run succeeded",
        "load undone",
        "run rolled_back",
    ]
    assert [turn for turn in story if turn in turns] == turns
    assert (project.folder / "trace").read_text().split() == ["load", "tidy", "unload"]


def test_typescript_recovers_a_run(project, server, typescript):
    example = typescript / "dist" / "examples" / "recover.js"
    check_story(project, output_of(project, "node", example, server.grpc, "nightly.yaml").splitlines())


def test_go_recovers_a_run(project, server):
    tools = ("go", "protoc", "protoc-gen-go", "protoc-gen-go-grpc")
    if not (all(map(shutil.which, tools)) and Path("/usr/share/gocode/src/google.golang.org/grpc").exists()):
        missing("needs the Debian packages that examples/go/build.sh names")
    program = project.folder / "recover"
    subprocess.run([ROOT / "examples" / "go" / "build.sh", program], check=True)
    project.cli("apply", "nightly.yaml")
    check_story(project, output_of(project, program, server.grpc, "nightly").splitlines())


def test_grpcurl_recovers_a_run_by_reflection_alone_as_the_manual_shows(project, server):
    if not shutil.which("grpcurl"):
        missing("needs grpcurl on PATH")
    project.cli("apply", "nightly.yaml")
    script = manual_example("## grpcurl", "sh").replace("127.0.0.1:7420", server.grpc)
    output = output_of(project, "bash", "-e", "-c", script)

    replies = [json.loads(text) for text in re.findall(r"^\{$.*?^\}$", output, re.MULTILINE | re.DOTALL)]
    # Each of its watches replays the run from the start.
    events = {int(event["seq"]): event for reply in replies for event in reply.get("events", [])}
    lines = [
        f"{seq} {event.get('step', event['machine'])} {event['to_state']}" for seq, event in events.items()
    ]
    check_story(project, lines)


def test_the_manuals_typescript_runs(project, server, node):
    project.write("nightly.yaml", NIGHTLY + "vars: {day: {type: date}}\n")
    script = manual_example("## TypeScript", "ts").replace("127.0.0.1:7420", server.grpc)
    assert "publish failed" in output_of(project, *node(script))
    assert project.status()["vars"] == {"day": "2027-01-02"}
    assert project.states() == {"load": "succeeded", "publish": "skipped", "tidy": "succeeded"}


def manual_example(heading, language):
    section = (ROOT / "docs" / "how-to" / "other-languages.md").read_text().partition(heading)[2]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]
