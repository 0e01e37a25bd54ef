"""Past a limit the refusal names it, and the server, with its memory capped, goes on with other runs."""

import resource
import sys

import pytest

from loadplan.errors import Exhausted
from loadplan_machines.core.groups import MAX_LOOP_ITEMS
from loadplan_machines.core.records import MAX_VALUE_BYTES
from loadplan_server.api.routes import MAX_REQUEST_BYTES
from tests.support.project import until

MEMORY_BYTES = 1536 * 2**20

PIPELINES = """
name: neighbour
steps: [{name: ask, approval: "Go on?"}, {shell: "true"}]
---
name: loop
vars: {items: {type: integer}}
steps:
  - {for_each: "{{ range(vars.items) | list }}", max_parallel: 1, do: {name: ask, approval: "Go on?"}}
---
name: grow
vars: {text: {type: string}}
steps:
  - set: {twice: ["{{ vars.text }}", "{{ vars.text }}"]}
"""


@pytest.fixture
def client(project):
    server = project.serve()
    if sys.platform == "linux":
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    with project.client() as connected:
        connected.apply(project.write("p.yaml", PIPELINES))
        connected.start("neighbour", id="neighbour")
        yield connected
        connected.approve("neighbour", "ask")
        assert (connected.wait("neighbour").state, server.process.poll()) == ("succeeded", None)


def test_a_loop_may_have_as_many_items_as_the_limit_and_no_more(client):
    failure = client.run("loop", vars={"items": MAX_LOOP_ITEMS + 1}).failure
    assert f"the limit is {MAX_LOOP_ITEMS:,}" in failure.message
    client.start("loop", id="full", vars={"items": MAX_LOOP_ITEMS})
    until(lambda: client.get("full").approvals)


def test_a_variable_that_grows_past_the_limit_fails_its_step(client):
    run = client.run("grow", vars={"text": "x" * (MAX_VALUE_BYTES // 2)})
    assert f"limit of {MAX_VALUE_BYTES // 2**20} MiB" in run.failure.message
    assert list(run.vars) == ["text"]


def test_a_request_past_the_limit_is_refused_and_starts_nothing(client):
    with pytest.raises(Exhausted, match=f"{MAX_REQUEST_BYTES}|{MAX_REQUEST_BYTES // 2**20} MiB"):
        client.start("grow", vars={"text": "x" * MAX_REQUEST_BYTES})
    assert client.runs(pipeline="grow") == []
