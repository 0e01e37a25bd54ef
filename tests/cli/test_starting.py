"""Finding or starting an engine."""

import json
import socket
import subprocess
import sys

import pytest

from tests.support.project import Project

ONE_STEP = "name: p\nsteps: {shell: echo $WHO >> trace}"


def test_commands_that_race_to_start_the_engine_all_run_once(project):
    project.write("p.yaml", ONE_STEP)
    racers = [project.spawn("run", "p.yaml", env={"WHO": who}, stdout=subprocess.DEVNULL) for who in "abcd"]
    assert [racer.wait() for racer in racers] == [0] * 4
    assert sorted((project.folder / "trace").read_text().split()) == list("abcd")


@pytest.mark.parametrize("name", ["my café, 100%", "a long name " * 12])
def test_a_home_is_made_and_found_in_a_folder_of_any_name(tmp_path, name):
    project = Project(tmp_path / name)
    del project.env["LOADPLAN_HOME"]
    project.write("below/mon café.yaml", ONE_STEP)
    project.cli("run", "below/mon café.yaml", "--id", "r")
    assert (project.folder / ".loadplan").stat().st_mode & 0o777 == 0o700
    project.folder /= "below"
    assert project.status("r")["state"] == "succeeded"


def test_a_users_module_cannot_stand_in_for_one_of_the_engines(project):
    for name in ("loadplan_server.py", "json.py", "home/json.py"):
        project.write(name, "raise SystemExit('the wrong module')")
    project.cli("runs")


def test_an_engine_that_cannot_start_is_quoted(project):
    project.write("p.yaml", ONE_STEP)
    project.cli("run", "p.yaml")
    project.cli("backup", "copy")
    project.cli("restore", "copy")  # This waits for the engine to exit.
    for file in project.home.glob("*.sqlite*"):
        file.write_text("this is not a database" * 100)
    message = project.cli("status", exit=4).stderr
    assert message.startswith("error: the engine could not start: ")
    assert (str(project.home) in message, "Traceback" in message) == (True, False)


def test_a_server_that_is_not_there_gives_status_4_and_no_home(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert address in project.cli("--server", address, "runs", exit=4).stderr
    assert not project.home.exists()


def test_a_remote_command_needs_a_token_and_suggests_commands_for_the_same_server(nightly):
    server = nightly.serve()
    nightly.cli("runs", "--server", server.grpc, exit=3)
    token = {"LOADPLAN_TOKEN": nightly.token}
    screen = nightly.cli(
        "run", "nightly.yaml", "--id", "r", "--server", server.grpc, env=token, exit=1
    ).stderr
    assert "its environment" in screen
    assert f"loadplan restart r --server {server.grpc}" in screen


def test_a_token_names_the_actor_on_the_homes_engine_until_it_is_revoked(project, one_engine):
    project.write("p.yaml", "name: p\nsteps: {name: gate, approval: Go?, approvers: [ada]}")
    ada = {"LOADPLAN_TOKEN": project.cli("token", "create", "ada", "--role", "operator").stdout.strip()}
    run = project.cli("run", "p.yaml", "--detach").stdout.strip()
    project.cli("approve", run, "gate", exit=3)
    project.cli("approve", run, "gate", env=ada)
    assert "by ada" in project.cli("events", run).stdout
    assert [token["role"] for token in json.loads(project.cli("token", "list", "--json").stdout)] == [
        "operator"
    ]
    project.cli("token", "revoke", "ada")
    assert "unset $LOADPLAN_TOKEN" in project.cli("runs", env=ada, exit=3).stderr


def test_a_token_variable_that_holds_no_token_neither_stops_a_local_run_nor_reaches_it(project):
    project.write("p.yaml", "name: p\nsteps: {shell: test -z $LOADPLAN_TOKEN}")
    project.cli("run", "p.yaml", env={"LOADPLAN_TOKEN": "changeme"})


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        (["--help"], {"grpc", "google", "rich", "pydantic"}),
        (["runs"], {"rich", "pydantic", "yaml", "msgspec"}),
    ],
)
def test_a_command_imports_only_what_it_needs(project, command, unwanted):
    code = "import sys; from loadplan_cli.main import main; main(); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", code, *command], env=project.env, capture_output=True, text=True
    )
    assert set(done.stderr.split()) & {"click", *unwanted} == {"click"}
