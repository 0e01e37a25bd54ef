"""What a client is told when a call goes wrong."""

import asyncio
import random
from contextlib import closing

import grpc
import pytest
from google.rpc.error_details_pb2 import BadRequest, ErrorInfo, PreconditionFailure

from loadplan.errors import InvalidInput
from loadplan.home import socket_address
from loadplan_machines.errors import FilesNeeded, InvalidFile, Mistake, NotFound
from loadplan_server.api.routes import MAX_REQUEST_BYTES, Routes
from loadplan_server.api.tokens import Tokens
from loadplan_server.api.transport import Gate, grpc_server
from loadplan_server.engine.engine import Engine
from loadplan_server.store import open_store
from tests.api.wire import Wire, answer, detail, refusal, source

# gRPC's default refuses trailers past 8 KiB only now and then.
STRICT = [("grpc.max_metadata_size", 8192), ("grpc.absolute_max_metadata_size", 8192)]


def faulty_file(mistakes):
    return source("name: bad\nsteps:\n" + "- {shell: ls, retyr: 1}\n" * mistakes)


def test_mistakes_come_with_their_places(shared):
    error = refusal("INVALID_ARGUMENT", lambda: shared.admin.ApplyPipelines(source=faulty_file(2)))
    violations = detail(error, BadRequest).field_violations
    assert [violation.field for violation in violations] == ["p.yaml:3", "p.yaml:4"]
    assert "retry" in violations[0].description
    assert error.details().splitlines() == [f"{each.field}: {each.description}" for each in violations]
    assert detail(error, ErrorInfo) == ErrorInfo(reason="INVALID_FILE", domain="loadplan")


def test_many_mistakes_give_those_that_fit_and_a_count(shared):
    wire = Wire.tcp(shared.server.grpc, shared.project.token, STRICT)
    error = refusal("INVALID_ARGUMENT", lambda: wire.ApplyPipelines(source=faulty_file(150)))
    shown = len(detail(error, BadRequest).field_violations)
    assert shown >= 20
    assert error.details().endswith(f"and {150 - shown} more mistakes")
    assert detail(error, ErrorInfo).metadata["omitted"] == str(150 - shown)


def test_our_own_client_gets_every_mistake(shared):
    file = shared.project.write("bad.yaml", faulty_file(150)["files"]["p.yaml"].decode())
    with shared.project.client() as client, pytest.raises(InvalidInput) as caught:
        client.apply(file)
    assert len(caught.value.mistakes) == 150


def test_the_engine_asks_for_the_files_that_a_source_refers_to(shared):
    file = source("name: q\nconnections: {db: 'sqlite:///db'}\nsteps: [{sql_file: sql/a.sql}]")
    error = refusal("FAILED_PRECONDITION", lambda: shared.admin.ApplyPipelines(source=file))
    assert [(each.type, each.subject) for each in detail(error, PreconditionFailure).violations] == [
        ("FILE", "sql/a.sql")
    ]
    file["files"]["sql/a.sql"] = b"select 1"
    assert shared.admin.ApplyPipelines(source=file).changed == ["q"]


def test_a_state_that_forbids_a_command_is_a_failed_precondition(shared):
    run = shared.admin.StartRun(source=source("name: done\nsteps: [{set: {a: 1}}]"), wait=True).run
    error = refusal("FAILED_PRECONDITION", lambda: shared.admin.PauseRun(run=run.id))
    assert detail(error, ErrorInfo).reason == "WRONG_STATE"


def test_bytes_that_are_no_request_are_invalid(shared):
    call = shared.admin.channel.unary_unary("/loadplan.v1.RunService/GetRun")
    error = refusal("INVALID_ARGUMENT", lambda: call(b"\xff\xff", metadata=shared.admin.headers))
    assert "GetRunRequest" in error.details()


def test_a_request_past_the_size_limit_is_refused_and_one_below_it_is_read(shared):
    def send(size):
        return shared.admin.begin("ListTokens", page_token="x" * size).result

    assert not send(MAX_REQUEST_BYTES - 100)().tokens
    assert str(MAX_REQUEST_BYTES) in refusal("RESOURCE_EXHAUSTED", send(MAX_REQUEST_BYTES)).details()


def test_a_burst_of_calls_is_served_in_full(shared):
    calls = [shared.admin.begin("DescribeEngine") for _ in range(4_000)]
    assert {call.code() for call in calls} == {grpc.StatusCode.OK}


class RunService:
    """A service whose one method raises whatever it is given."""

    error = None

    async def GetRun(self, request, caller):
        raise self.error


def with_faulty_service(home, test):
    async def serve():
        service, routes = RunService(), Routes()
        with closing(open_store(home)) as store:
            routes.open([service], Tokens(Engine(store, home, home, on_demand=True, max_tasks=1)))
        server = grpc_server(Gate(routes, is_socket=True))
        server.add_insecure_port(socket_address(home))
        await server.start()
        try:
            await asyncio.to_thread(test, Wire.tcp(socket_address(home), options=STRICT), service, routes)
        finally:
            await server.stop(0)

    asyncio.run(serve())


def test_a_bug_is_internal_and_its_text_goes_only_to_the_log(tmp_path, caplog):
    def test(wire, service, _routes):
        service.error = KeyError("private")
        assert "private" not in refusal("INTERNAL", wire.GetRun).details()

    with_faulty_service(tmp_path, test)
    assert "KeyError: 'private'" in caplog.text


def test_a_method_with_no_handler_or_no_role_is_closed(tmp_path):
    def test(wire, _service, routes):
        routes.table["loadplan.v1.RunService/GetRun"].role = 0
        assert (answer(wire, "ListRuns"), answer(wire, "GetRun")) == ("UNIMPLEMENTED", "PERMISSION_DENIED")

    with_faulty_service(tmp_path, test)


def test_an_error_of_any_length_and_script_reaches_the_client(tmp_path):
    rng = random.Random(1)

    def text(longest):
        letters = rng.choice(["abc ", "%\n", "é\N{SNOWMAN}\N{PILE OF POO}", "a\udc80"])
        return "".join(rng.choices(letters, k=rng.randint(1, longest)))

    def test(wire, service, _routes):
        for _ in range(20):
            service.error = NotFound(text(20_000))
            assert len(refusal("NOT_FOUND", wire.GetRun).details()) >= min(300, len(str(service.error)))
            service.error = InvalidFile(Mistake(text(30), 1, text(5_000)) for _ in range(rng.randint(1, 50)))
            assert detail(refusal("INVALID_ARGUMENT", wire.GetRun), BadRequest).field_violations
            service.error = FilesNeeded(text(200) for _ in range(rng.randint(1, 500)))
            assert detail(refusal("FAILED_PRECONDITION", wire.GetRun), PreconditionFailure).violations

    with_faulty_service(tmp_path, test)


@pytest.mark.parametrize("method", ["StopRun", "PausePipeline", "DiscardSchemaRun"])
def test_a_long_note_is_refused_and_never_cut(shared, method):
    error = refusal("INVALID_ARGUMENT", lambda: getattr(shared.admin, method)(note="x" * 2001))
    assert "2,000 characters" in error.details()


@pytest.mark.parametrize("method", ["ListRuns", "ListPipelines", "ListSchemaRuns", "ListTokens"])
def test_a_negative_page_size_is_refused(shared, method):
    refusal("INVALID_ARGUMENT", lambda: getattr(shared.admin, method)(page_size=-1))
