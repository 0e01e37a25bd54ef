"""A real server whose home is a small tmpfs, in a mount namespace of its own."""

import contextlib
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from loadplan import Client
from tests.api.wire import Wire, refusal, source
from tests.support.needs import missing
from tests.support.project import LOADPLAN, Server, until

PIPELINES = """
name: load
steps:
  - {name: first, shell: "echo first >> ledger; echo said before"}
  - name: second
    shell: "echo second >> ledger; until test -e go; do sleep 0.02; done; seq 20000 >&2; echo 42; : > over"
    output: answer
  - {name: third, shell: "echo third {{ vars.answer }} >> ledger"}
---
name: later
steps: [{name: ask, approval: "Go on?"}, {shell: "echo later >> ledger"}]
---
name: ballast
steps: [{set: {done: true}}]
"""


class SmallDisk:
    def __init__(self, project, processes):
        self._project, self._processes = project, processes
        project.home.mkdir()
        script = 'mount -t tmpfs -o size=8m,mode=700 tmpfs "$0" && cd "$0" && echo mounted && read -r _'
        self._holder = self._start(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", script, project.home],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._holder.stdout.readline():
            missing("this user cannot mount a tmpfs in a namespace")
        self.home = Path(f"/proc/{self._holder.pid}/cwd")
        inside = ["nsenter", f"--target={self._holder.pid}", "--user", "--mount", "--preserve-credentials"]
        self._loadplan = [*inside, LOADPLAN]

    def _start(self, command, **options):
        process = self._processes.enter_context(subprocess.Popen(command, env=self._project.env, **options))
        self._processes.callback(process.kill)
        return process

    def serve(self):
        log = self._project.folder / "serve.log"
        ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        with log.open("w") as out:
            self.server = Server(self._start([*self._loadplan, "serve", *ports], stdout=out, stderr=out), log)
        token = (self.home / "token").read_text().strip()
        self.wire = Wire.tcp(self.server.grpc, token)
        self.client = self._processes.enter_context(Client(self.server.grpc, token=token))

    def cli(self, *args):
        return subprocess.run([*self._loadplan, *args], env=self._project.env, capture_output=True, text=True)

    def take_all_room(self):
        with contextlib.suppress(OSError), (self.home / "filler").open("wb", buffering=0) as filler:
            while filler.write(bytes(4096)):
                pass

    def fill(self):
        """Also use up what the store had set aside. Gives the runs that it accepted meanwhile."""
        self.take_all_room()
        accepted = []
        while not (error := (call := self.wire.begin("StartRun", pipeline="ballast")).exception()):
            accepted.append(call.result().run.id)
        assert (error.code().name, "disk is full" in error.details()) == ("UNAVAILABLE", True), error
        return accepted

    def make_room(self):
        (self.home / "filler").unlink()


@pytest.fixture
def disk(project):
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        missing("unshare and nsenter are not installed")
    with contextlib.ExitStack() as processes:
        made = SmallDisk(project, processes)
        made.serve()
        made.wire.ApplyPipelines(source=source(PIPELINES, project.folder))
        made.client.start("load", id="r")
        until(lambda: "second" in ledger(project))
        yield made


def ledger(project):
    path = project.folder / "ledger"
    return path.read_text().splitlines() if path.exists() else []


def is_gapless(client):
    seqs = [event.seq for event in client.events()]
    return seqs == list(range(1, len(seqs) + 1))


def test_a_full_disk_refuses_commands_holds_outcomes_and_loses_nothing(project, disk):
    client, accepted = disk.client, disk.fill()
    project.write("go")
    until((project.folder / "over").exists)

    assert client.get("r").state == "running"
    assert [step.state for step in client.steps("r")] == ["succeeded", "running", "pending"]
    assert [part.data for part in client.logs("r", "first")] == [b"said before\n"]
    assert is_gapless(client)
    refusal("UNAVAILABLE", lambda: disk.wire.StartRun(pipeline="ballast", id="refused"))
    refusal("UNAVAILABLE", lambda: disk.wire.StopRun(run="r", now=True))
    refusal("UNAVAILABLE", lambda: disk.wire.SkipSteps(run="r", steps=["third"]))
    assert ledger(project) == ["first", "second"]

    disk.make_room()
    run = client.wait("r")
    assert (run.state, run.attempt, ledger(project)) == ("succeeded", 1, ["first", "second", "third 42"])
    assert {run.id: run.state for run in client.runs()} == dict.fromkeys(["r", *accepted], "succeeded")
    assert is_gapless(client)


def test_a_server_that_is_started_on_a_full_disk_can_be_read_and_goes_on_when_there_is_room(project, disk):
    accepted = disk.fill()
    disk.server.end(signal.SIGKILL)
    disk.serve()
    client = disk.client
    assert {run.id for run in client.runs()} == {"r", *accepted}

    disk.make_room()
    assert client.wait("r").failure.reason == "interrupted"
    project.write("go")
    client.restart("r")
    assert (client.wait("r").state, ledger(project)) == (
        "succeeded",
        ["first", "second", "second", "third 42"],
    )
    assert is_gapless(client)


def test_with_no_engine_a_command_names_the_full_disk_and_works_when_there_is_room(project, disk):
    project.write("go")
    disk.client.wait("r")
    disk.server.end()
    disk.take_all_room()
    refused = disk.cli("runs")
    assert (refused.returncode, "is full" in refused.stderr) == (4, True), refused.stderr
    disk.make_room()
    assert "succeeded" in disk.cli("runs").stdout


def test_an_on_demand_engine_stays_with_its_run_until_there_is_room(project, disk):
    project.write("go")
    disk.client.wait("r")
    disk.server.end()
    disk.cli("run", "later", "--id", "later", "--detach")
    shutil.copy(disk.home / "engine.lock", project.home)  # So that the project ends this engine if need be.
    disk.wire = Wire.tcp(f"unix:{disk.home}/engine.sock")
    disk.fill()
    assert disk.wire.GetRun(run="later").run.state == "running"
    disk.make_room()
    disk.cli("approve", "later", "ask")
    assert (disk.cli("watch", "later").returncode, ledger(project)[-1]) == (0, "later")
