"""StartRuns, by bare gRPC."""

import queue

import grpc
import pytest

from loadplan.v1 import run_service_pb2 as api
from loadplan.v1.run_service_pb2_grpc import RunServiceStub
from loadplan_server.api.messages import INLINE_VARS_CHARS
from loadplan_server.api.start_stream import MAX_STARTS_IN_MESSAGE
from tests.api.wire import refusal, source
from tests.support.project import PATIENCE_S, until

PIPELINES = f"""
name: quick
vars: {{n: 0}}
steps: {{set: {{twice: '{{{{ 2 * vars.n }}}}'}}}}
---
name: gated
steps: [{{name: gate, approval: Go?}}]
---
name: wide
vars: {{text: {"x" * (INLINE_VARS_CHARS - 100)}}}
steps: {{set: {{done: true}}}}
"""


@pytest.fixture(scope="module", autouse=True)
def pipelines(shared):
    shared.admin.ApplyPipelines(source=source(PIPELINES))


class Stream:
    def __init__(self, wire):
        self._messages = queue.Queue()
        requests = iter(self._messages.get, None)
        replies = RunServiceStub(wire.channel).StartRuns(requests, metadata=wire.headers, timeout=PATIENCE_S)
        self.results = (result for reply in replies for result in reply.results)

    def send(self, *starts):
        self._messages.put(api.StartRunsRequest(starts=starts))
        return self

    def rest(self):
        self._messages.put(None)
        return {result.request_id: result for result in self.results}


def start(request_id, pipeline="quick", **fields):
    return {"request_id": request_id, "pipeline": pipeline, "wait": True, **fields}


def test_each_start_succeeds_or_is_refused_on_its_own(shared):
    starts = [start("good", vars={"n": "4"}), start("unknown", "quik"), start("bad", vars={"n": '"x"'})]
    results = Stream(shared.admin).send(*starts).rest()
    assert (results["good"].run.state, results["good"].run.vars["twice"]) == ("succeeded", "8")
    assert results["good"].error_code == 0
    for fields, code in zip(starts[1:], ["NOT_FOUND", "INVALID_ARGUMENT"], strict=True):
        result, error = (
            results[fields["request_id"]],
            refusal(code, shared.admin.begin("StartRun", **fields).result),
        )
        assert (result.error_code, result.error_message) == (error.code().value[0], error.details())
        assert not result.HasField("run")


def test_a_run_that_waits_holds_up_no_other_and_is_answered_after_the_caller_has_closed(shared):
    stream = Stream(shared.admin).send(start("slow", "gated", id="slow")).send(start("fast"))
    assert next(stream.results).request_id == "fast"
    stream.send(start("unwaited", "gated", wait=False))
    assert not next(stream.results).run.ended
    shared.admin.ResolveApproval(run="slow", step="gate", approve=True)
    assert stream.rest()["slow"].run.state == "succeeded"


def test_a_request_acts_once_whichever_way_it_comes(shared):
    stream = Stream(shared.admin).send(start("same"), start("same"))
    ids = {next(stream.results).run.id, next(stream.results).run.id}
    assert ids == {shared.admin.StartRun(**start("same")).run.id}
    assert not stream.rest()


def test_large_results_are_spread_over_messages_that_any_client_takes(shared):
    results = Stream(shared.admin).send(*(start(f"wide-{n}", "wide") for n in range(40))).rest()
    assert [len(result.run.vars["text"]) for result in results.values()] == [INLINE_VARS_CHARS - 98] * 40


def test_a_message_past_the_limit_starts_nothing(shared):
    starts = [start(f"many-{n}", id=f"many-{n}") for n in range(MAX_STARTS_IN_MESSAGE + 1)]
    assert "at most 100" in refusal("RESOURCE_EXHAUSTED", Stream(shared.admin).send(*starts).rest).details()
    refusal("NOT_FOUND", lambda: shared.admin.GetRun(run="many-0"))
    assert len(Stream(shared.admin).send(*starts[1:]).rest()) == MAX_STARTS_IN_MESSAGE


def test_an_operator_is_the_actor_and_cannot_run_a_file(shared):
    operator = shared.admin.using(shared.admin.new_token("olga", "operator"))
    own = start("own", "", source=source("name: own\nsteps: [{shell: id}]"))
    results = Stream(operator).send(own, start("hers")).rest()
    assert results["own"].error_code == grpc.StatusCode.PERMISSION_DENIED.value[0]
    assert results["hers"].run.actor == "olga"


def test_revoking_the_token_ends_the_stream_and_not_its_runs(shared):
    stream = Stream(shared.admin.using(shared.admin.new_token("leaver", "operator")))
    stream.send(start("left", "gated", id="left"))
    until(lambda: "left" in [run.id for run in shared.admin.ListRuns(pipeline="gated").runs])
    shared.admin.RevokeToken(name="leaver")
    refusal("UNAUTHENTICATED", stream.rest)
    assert shared.admin.GetRun(run="left").run.state == "running"
