"""The home's lock, and how engines come and go."""

import os
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from loadplan_server.lock import ENGINE_LOCK, Lock
from tests.api.wire import Wire, refusal, source
from tests.support.project import PATIENCE_S, Server, is_alive, until

FREE_PORTS = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
UNTIL_GO = """
name: p
steps:
  - {name: a, shell: 'echo $$ > pid.new; mv pid.new pid; until [ -e go ]; do sleep 0.02; done'}
  - {name: b, shell: touch b}
"""


@pytest.fixture
def on_demand(project):
    processes = []

    def start(*python_options, **options):
        command = [sys.executable, *python_options, "-m", "loadplan_server", project.home]
        processes.append(subprocess.Popen(command, env=project.env, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def connect(project):
    until((project.home / "engine.sock").exists, "the socket is there")
    return Wire.socket(project.home)


def start_task(project, wire):
    """Start a run, and give the process id of its first task, which runs until the file `go` exists."""
    wire.StartRun(source=source(UNTIL_GO, project.folder), id="r", environment=project.env)
    until((project.folder / "pid").exists, "the task has started")
    return int((project.folder / "pid").read_text())


def test_a_server_prints_one_line_and_leaves_the_home_free(project):
    process = project.spawn("serve", *FREE_PORTS, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline().startswith("listening grpc=127.0.0.1:")
    engine = Wire.socket(project.home).DescribeEngine().engine
    assert (engine.pid, engine.on_demand, engine.version) == (process.pid, False, version("loadplan"))
    assert (project.home / ENGINE_LOCK).read_text().split() == [str(process.pid)]
    process.send_signal(signal.SIGINT)
    assert (process.stdout.read(), process.wait()) == ("", 0)
    assert not (project.home / "engine.sock").exists()


def test_a_second_server_is_refused_and_an_on_demand_engine_gives_way(project, on_demand):
    first = project.serve()
    assert f"process {first.process.pid}" in project.cli("serve", *FREE_PORTS, exit=3).stderr
    assert on_demand().wait(PATIENCE_S) == 0
    assert Wire.socket(project.home).DescribeEngine().engine.pid == first.process.pid


def test_a_server_waits_for_an_on_demand_engine_and_says_so(project, on_demand):
    engine = on_demand()
    attached = connect(project).Attach()
    assert next(attached).engine.on_demand
    log = project.folder / "serve.log"
    with log.open("w") as out:
        process = project.spawn("serve", *FREE_PORTS, stdout=out, stderr=out)
    until(lambda: f"waiting for the on-demand engine (process {engine.pid})" in log.read_text())
    project.cli("serve", *FREE_PORTS, exit=3)
    assert "listening" not in log.read_text()

    attached.cancel()
    assert engine.wait(PATIENCE_S) == 0
    assert not Wire.tcp(Server(process, log).grpc, project.token).DescribeEngine().engine.on_demand


def test_an_on_demand_engine_outlives_its_client_until_the_run_ends(project, on_demand):
    engine = on_demand()
    wire = connect(project)
    start_task(project, wire)
    assert wire.GetRun(run="r").run.state == "running"
    wire.channel.close()
    project.write("go")
    assert engine.wait(PATIENCE_S) == 0
    assert (project.folder / "b").exists()
    assert not (project.home / "engine.sock").exists()
    assert not (project.home / "token").exists()


def test_an_on_demand_engine_that_nobody_calls_exits_having_loaded_no_server(project, on_demand):
    engine = on_demand("-X", "importtime", stderr=subprocess.PIPE, text=True)
    imported = {line.rpartition("|")[2].strip() for line in engine.stderr}
    assert engine.wait() == 0
    assert "grpc" in imported
    assert not imported & {
        "starlette",
        "uvicorn",
        "prometheus_client",
        "grpc_reflection.v1alpha",
        "sqlalchemy",
    }


def test_clients_that_race_with_engines_starting_and_exiting_each_act_once(project):
    script = """
from loadplan import Client
for _ in range(4):
    with Client() as client:
        assert client.run("p").state == "succeeded"
"""
    project.cli("apply", project.write("p.yaml", "name: p\nsteps: [{set: {a: 1}}]"))
    racers = [subprocess.Popen([sys.executable, "-c", script], env=project.env) for _ in range(3)]
    assert [racer.wait(2 * PATIENCE_S) for racer in racers] == [0] * 3
    with project.client() as client:
        assert len(client.runs()) == 12
    assert (project.home / "engine.log").read_text() == ""


def test_a_killed_servers_tasks_do_not_keep_its_lock(project):
    server = project.serve()
    task = start_task(project, Wire.socket(project.home))
    worker = int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(task)]))
    # Frozen, it cannot notice the engine's death and exit.
    os.kill(worker, signal.SIGSTOP)
    try:
        server.end(signal.SIGKILL)
        with Lock(project.home / ENGINE_LOCK) as lock:
            assert lock.take()
    finally:
        os.kill(worker, signal.SIGCONT)
    assert Wire.tcp(project.serve().grpc, project.token).WaitRun(run="r").run.failure.reason == "interrupted"


def test_a_draining_server_can_be_watched_and_starts_nothing(project):
    server = project.serve()
    wire = Wire.tcp(server.grpc, project.token)
    start_task(project, wire)
    health = HealthStub(wire.channel).Watch(HealthCheckRequest())
    assert next(health).status == HealthCheckResponse.SERVING
    server.process.terminate()
    assert next(health).status == HealthCheckResponse.NOT_SERVING

    watch = wire.WatchEvents(live_only=True)
    next(watch)
    project.write("go")
    events = []
    refusal("UNAVAILABLE", lambda: events.extend(event for batch in watch for event in batch.events))
    assert ("a", "succeeded") in [(event.step, event.to_state) for event in events]
    assert server.process.wait(PATIENCE_S) == 0
    assert not (project.folder / "b").exists()


def test_a_task_that_outlasts_the_grace_is_interrupted(project):
    server = project.serve("--grace", "100ms")
    task = start_task(project, Wire.socket(project.home))
    assert server.end() == 0
    assert not is_alive(task)
    assert Wire.tcp(project.serve().grpc, project.token).WaitRun(run="r").run.failure.reason == "interrupted"


def test_a_second_signal_ends_the_server_at_once(project):
    server = project.serve("--grace", "1h")
    task = start_task(project, Wire.socket(project.home))
    server.process.terminate()
    until(lambda: "server stopping" in server.log.read_text())
    assert server.end() == -signal.SIGTERM
    until(lambda: not is_alive(task), "the task died with its engine")


def test_a_task_gets_the_servers_environment_and_none_of_its_settings(project):
    project.serve(env={"MARK": "server"})
    file = source("name: p\nsteps: [{shell: 'echo $MARK $GRPC_VERBOSITY', output: seen}]")
    run = Wire.socket(project.home).StartRun(source=file, environment={"MARK": "client"}, wait=True).run
    assert run.vars["seen"] == '"server"'


def test_a_home_with_a_long_and_odd_path_is_served(project):
    project.home = project.folder / ("données, 100% " * 9) / "home"
    project.env["LOADPLAN_HOME"] = str(project.home)
    server = project.serve()
    assert connect(project).DescribeEngine().engine.pid == server.process.pid
