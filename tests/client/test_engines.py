"""The clients on real engines."""

import asyncio
import inspect
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trustme

from loadplan import AsyncClient, Client, errors
from loadplan.schema import AsyncSchema, Schema
from tests.support.needs import ROOT
from tests.support.project import PATIENCE_S, free_port, is_alive, until

QUICK = "name: quick\nvars: {n: 0}\nsteps: {set: {twice: '{{ 2 * vars.n }}'}}"
GATED = "name: gated\nsteps: [{name: gate, approval: Go?}, {name: after, set: {done: true}}]"


def free_address():
    return f"127.0.0.1:{free_port()}"


def test_both_clients_have_the_same_methods():
    def methods(kind):
        names = (name for name in dir(kind) if not name.startswith("_"))
        return {name: inspect.signature(getattr(kind, name)).parameters for name in names}

    assert methods(Client) == methods(AsyncClient)
    assert methods(Schema) == methods(AsyncSchema)


def test_the_client_imports_nothing_of_the_engine_or_the_command_line(project):
    code = (
        "import sys, loadplan; loadplan.Client().runs(); print(*{name.split('.')[0] for name in sys.modules})"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], env=project.env, capture_output=True, text=True, check=True
    )
    unwanted = {"loadplan_machines", "loadplan_server", "loadplan_cli", "yaml", "pydantic", "click", "rich"}
    assert set(done.stdout.split()) & {"grpc", *unwanted} == {"grpc"}


def test_an_on_demand_engine_stays_for_its_client_and_then_exits(project):
    with project.client() as client:
        pid = client.engine().pid
        project.cli("runs")
        assert client.engine().pid == pid
    until(lambda: not is_alive(pid), "the engine has exited")
    with pytest.raises(errors.LoadplanError, match="closed"):
        client.runs()


def test_clients_in_quick_succession_survive_each_engines_exit(project):
    file = project.write("quick.yaml", QUICK)
    for n in range(3):
        with project.client() as client:
            assert client.run(file, vars={"n": n}).vars == {"n": n, "twice": 2 * n}


def test_threads_share_one_client_from_its_first_call(project):
    file = project.write("quick.yaml", QUICK)
    with project.client() as client, ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda n: client.run(file, vars={"n": n}), range(16)))
    assert [run.vars["twice"] for run in runs] == list(range(0, 32, 2))


def test_the_asyncio_client_runs_watches_and_is_cancelled_like_any_task(project):
    async def main():
        async with AsyncClient(home=project.home) as client:
            run = await client.start(project.write("gated.yaml", GATED))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.wait(run.id), 0.05)
            with pytest.raises(errors.Timeout):
                await client.wait(run.id, timeout_s=0.05)
            async for event in client.watch(run.id):
                if event.state == "waiting":
                    await client.approve(run.id, "gate")
            with pytest.raises(errors.WrongState):
                await client.pause(run.id)
            return event

    last = asyncio.run(main())
    assert (last.machine, last.state) == ("run", "succeeded")


def test_tasks_get_the_environment_of_the_call_and_not_of_the_engines_start(project, monkeypatch):
    file = project.write("p.yaml", "name: p\nsteps: {shell: echo $WHO, output: who}")
    with project.client() as client:
        client.engine()
        monkeypatch.setenv("WHO", "later")
        monkeypatch.setenv("NOT_TEXT", "\udcff")
        assert client.run(file).vars == {"who": "later"}


def test_a_value_larger_than_any_reply_arrives_whole(project):
    file = project.write("p.yaml", "name: p\nvars: {wide: ''}\nsteps: {set: {done: true}}")
    with project.client() as client:
        assert client.run(file, vars={"wide": "é" * 3_000_000}).vars["wide"] == "é" * 3_000_000


def test_every_mistake_of_a_very_wrong_file_arrives(project):
    file = project.write("p.yaml", "name: p\nsteps:\n" + "- {shell: x, timeuot: 1}\n" * 150)
    with project.client() as client, pytest.raises(errors.InvalidInput) as raised:
        client.apply(file)
    assert [mistake.place for mistake in raised.value.mistakes] == [
        f"{file}:{line}" for line in range(3, 153)
    ]


@pytest.mark.parametrize("over_tcp", [False, True])
def test_a_watch_sees_the_stored_sequence_across_a_servers_crash(project, over_tcp):
    address = free_address()
    server = project.serve("--listen", address)
    with Client(address, token=project.token) if over_tcp else project.client() as client:
        run = client.start(project.write("gated.yaml", GATED))
        seen = []
        with ThreadPoolExecutor(1) as pool:
            watching = pool.submit(lambda: [seen.append(event) for event in client.watch(run.id)])
            until(lambda: seen and seen[-1].state == "waiting")
            server.end(signal.SIGKILL)
            project.serve("--listen", address)
            client.approve(run.id, "gate")
            watching.result()
        assert seen == list(client.events(run.id))
        assert seen[-1].state == "succeeded"


def test_a_dead_address_is_passed_over_and_a_proxy_is_ignored(project, monkeypatch):
    server = project.serve()
    monkeypatch.setenv("http_proxy", f"http://{free_address()}")
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("LOADPLAN_SERVER", f"{free_address()},{server.grpc}")
    monkeypatch.setenv("LOADPLAN_TOKEN", project.token)
    with Client() as client:
        assert client.engine().role == "admin"


def test_tls_is_checked_against_the_given_root(project):
    authority, pem, root = trustme.CA(), project.folder / "server.pem", project.folder / "root.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(root)
    server = project.serve("--tls-cert", pem, "--tls-key", pem)
    with Client(server.grpc, token=project.token, tls_root=root) as client:
        assert client.runs() == []
    with Client(f"https://{server.grpc}", patience_s=0) as client, pytest.raises(errors.Unreachable):
        client.runs()


def test_the_examples_of_the_manual_work(project):
    blocks = Path(ROOT, "docs/reference/python-client.md").read_text().split("```")[1::2]
    project.write("nightly.yaml", blocks[0].removeprefix("yaml"))
    code = "".join(block.removeprefix("python") for block in blocks[1:])
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "publish failed\n" in done.stdout
    assert "day" in done.stdout.splitlines()[-1]


def test_the_manual_names_every_method():
    page = Path(ROOT, "docs/reference/python-client.md").read_text()
    assert [
        name for name in dir(Client) + dir(Schema) if not name.startswith("_") and f"`{name}(" not in page
    ] == []


def test_a_program_that_is_interrupted_while_grpc_begins_a_call_still_exits(project):
    program = """
        import grpc._channel, signal, sys
        from loadplan import Client

        grpc._channel._run_channel_spin_thread = lambda _: signal.default_int_handler(signal.SIGINT, None)
        try:
            with Client(sys.argv[1], token=sys.argv[2]) as client:
                list(client.events())
        except KeyboardInterrupt:
            sys.exit(130)
    """
    command = [sys.executable, project.write("program.py", program), project.serve().grpc, project.token]
    assert subprocess.run(command, timeout=PATIENCE_S).returncode == 130
