"""The asyncio client's starts share a stream, and behave as calls of their own would."""

import asyncio
import signal

import httpx
import pytest

from loadplan import AsyncClient, errors, start_stream
from tests.support.project import free_port, until

PIPELINES = """
name: echo
vars: {text: ""}
steps: {set: {seen: "{{ vars.text }}"}}
---
name: gated
steps: [{name: gate, approval: Go?}]
"""


@pytest.fixture
def server(project):
    made = project.serve("--listen", f"127.0.0.1:{free_port()}")
    project.cli("apply", project.write("p.yaml", PIPELINES))
    return made


@pytest.fixture
def with_client(project, server):
    def run(use, token=None):
        async def main():
            async with AsyncClient(server.grpc, token=token or project.token) as client:
                return await use(client)

        return asyncio.run(main())

    return run


def metrics(project, server):
    headers = {"authorization": f"Bearer {project.token}"}
    return httpx.get(f"http://{server.http}/metrics", headers=headers, trust_env=False).text


async def waiting_at_the_gate(client):
    run = asyncio.create_task(client.run("gated"))
    while not await client.runs(pipeline="gated"):
        pass
    return run


def test_each_of_many_starts_gets_its_own_run_or_error(project, server, with_client):
    async def use(client):
        runs = [client.run("echo" if n % 50 else "eho", vars={"text": str(n)}) for n in range(250)]
        return await asyncio.gather(*runs, return_exceptions=True)

    for n, result in enumerate(with_client(use)):
        if n % 50:
            assert result.vars["seen"] == str(n)
        else:
            assert isinstance(result, errors.NotFound)
            assert "echo" in str(result)
    assert 'RunService/StartRun"' not in metrics(project, server)


def test_a_start_too_large_for_the_stream_works_all_the_same(with_client):
    text = "x" * 10 * start_stream.MAX_START_BYTES
    assert with_client(lambda client: client.run("echo", vars={"text": text})).vars["seen"] == text


def test_a_token_that_may_not_start_is_told_why(project, with_client):
    viewer = project.cli("token", "create", "vera", "--role", "viewer").stdout
    for token, kind in (viewer, errors.PermissionDenied), ("lp_wrong", errors.Unauthenticated):
        with pytest.raises(kind):
            with_client(lambda client: client.start("echo"), token)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_start_outlives_its_server_and_makes_one_run(project, server, with_client, number):
    async def use(client):
        run = await waiting_at_the_gate(client)
        await asyncio.to_thread(server.end, number)
        await asyncio.to_thread(project.serve, "--listen", server.grpc)
        assert (await client.run("echo")).state == "succeeded"
        [only] = await client.runs(pipeline="gated")
        await client.approve(only.id, "gate")
        return await run, only

    ended, only = with_client(use)
    assert (ended.id, ended.state) == (only.id, "succeeded")


def test_cancelling_one_start_leaves_its_run_and_the_others_alone(with_client):
    async def use(client):
        (await waiting_at_the_gate(client)).cancel()
        unsent = asyncio.create_task(client.start("gated"))
        await asyncio.sleep(0)
        unsent.cancel()
        await client.approve("last", "gate")
        assert (await client.run("echo")).state == "succeeded"
        return await client.runs(pipeline="gated")

    assert [run.state for run in with_client(use)] == ["succeeded"]


def test_closing_the_client_ends_a_start_that_waits(with_client):
    async def use(client):
        run = await waiting_at_the_gate(client)
        await client.close()
        await run

    with pytest.raises(errors.LoadplanError, match="closed"):
        with_client(use)


def test_an_idle_stream_is_closed_and_the_next_start_opens_another(project, server, with_client, monkeypatch):
    monkeypatch.setattr(start_stream, "IDLE_S", 0.01)

    async def use(client):
        await client.run("echo")
        await asyncio.to_thread(until, lambda: "loadplan_open_calls 0.0" in metrics(project, server))
        return await client.run("echo")

    assert with_client(use).state == "succeeded"
