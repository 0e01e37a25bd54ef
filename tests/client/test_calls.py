"""Retries, failover, errors, paging and streams, against scripted replies."""

from datetime import date
from decimal import Decimal

import grpc
import pytest
from google.rpc import error_details_pb2 as details

from loadplan import Client, errors
from loadplan.v1 import admin_service_pb2 as admin_api
from loadplan.v1 import pipeline_service_pb2 as pipeline_api
from loadplan.v1 import run_service_pb2 as api
from loadplan.v1.event_pb2 import Event
from loadplan.v1.run_pb2 import PlannedStep, Run, Step
from tests.client.scripted import Script

LEADER, STANDBY = "127.0.0.1:1", "127.0.0.1:2"


@pytest.fixture
def script(monkeypatch):
    made = Script(LEADER, STANDBY)
    monkeypatch.setattr(grpc, "insecure_channel", made.channel)
    return made


@pytest.fixture
def client(script):
    with Client(LEADER, token="sesame") as made:
        yield made


def events(history, *numbers, cursor=None):
    batch = [Event(seq=number, to_state="running") for number in numbers]
    return api.WatchEventsResponse(events=batch, seq=cursor or numbers[-1], history=history)


def files_needed(call, *paths):
    violations = [details.PreconditionFailure.Violation(type="FILE", subject=path) for path in paths]
    call.end("FAILED_PRECONDITION", "send more", details.PreconditionFailure(violations=violations))


def test_run_is_one_call_with_the_token_and_without_the_environment(script, client):
    result = script.meanwhile(client.run, "nightly")
    call = script.take("StartRun")
    call.reply(api.StartRunResponse(run=Run(id="r", state="failed")))
    assert (result.result().id, result.result().state) == ("r", "failed")
    assert call.request.wait
    assert not call.request.environment
    assert call.metadata["authorization"] == "Bearer sesame"


@pytest.mark.parametrize("code", ["UNAVAILABLE", "CANCELLED"])
def test_a_lost_call_is_sent_again_with_the_same_request_id(script, client, code):
    result = script.meanwhile(client.stop, "r")
    first = script.take("StopRun")
    first.end(code)
    second = script.take("StopRun")
    second.reply(api.StopRunResponse(run=Run(state="stopping")))
    assert result.result().state == "stopping"
    assert first.request.request_id == second.request.request_id != ""

    script.meanwhile(client.stop, "r")
    third = script.take("StopRun")
    third.reply(api.StopRunResponse())
    assert third.request.request_id != first.request.request_id


def test_the_client_moves_to_the_next_address_and_stays_there(script):
    client = Client(f"{LEADER}, {STANDBY}")
    result = script.meanwhile(lambda: [client.get("a").id, client.get("b").id])
    script.take("GetRun", LEADER).end("UNAVAILABLE")
    for _ in range(2):
        call = script.take("GetRun", STANDBY)
        call.reply(api.GetRunResponse(run=Run(id=call.request.run)))
    assert result.result() == ["a", "b"]


def test_the_client_gives_up_when_its_patience_has_run_out(script):
    result = script.meanwhile(Client(LEADER, patience_s=0).get, "r")
    script.take("GetRun").end("UNAVAILABLE", "the disk is full")
    with pytest.raises(errors.Unreachable, match=f"{LEADER}.*the disk is full"):
        result.result()


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("INVALID_ARGUMENT", errors.InvalidInput),
        ("NOT_FOUND", errors.NotFound),
        ("ALREADY_EXISTS", errors.AlreadyExists),
        ("FAILED_PRECONDITION", errors.WrongState),
        ("UNAUTHENTICATED", errors.Unauthenticated),
        ("PERMISSION_DENIED", errors.PermissionDenied),
        ("OUT_OF_RANGE", errors.OutOfRange),
        ("RESOURCE_EXHAUSTED", errors.Exhausted),
        ("INTERNAL", errors.EngineError),
    ],
)
def test_each_status_code_raises_its_own_error_without_a_retry(script, client, code, kind):
    result = script.meanwhile(client.pause, "r")
    script.take("PauseRun").end(code, "the reason")
    with pytest.raises(kind, match="the reason"):
        result.result()


def test_the_mistakes_of_a_file_come_with_their_places(script, client, tmp_path):
    (tmp_path / "p.yaml").write_text("name: p")
    result = script.meanwhile(client.apply, tmp_path / "p.yaml")
    violation = details.BadRequest.FieldViolation(field="p.yaml:4", description="unknown key")
    script.take("ApplyPipelines").end(
        "INVALID_ARGUMENT", "x", details.BadRequest(field_violations=[violation])
    )
    assert result.exception().mistakes == [("p.yaml:4", "unknown key")]


def test_variables_keep_every_digit_in_both_directions(script, client):
    values = {"big": 2**63 + 1, "deep": {"rates": [Decimal("1.10")]}, "day": date(2027, 1, 2), "code": "007"}
    result = script.meanwhile(client.start, "p", vars=values)
    call = script.take("StartRun")
    call.reply(api.StartRunResponse(run=Run(vars=call.request.vars)))
    assert call.request.vars["deep"] == '{"rates": [1.10]}'
    assert result.result().vars == values | {"day": "2027-01-02"}


@pytest.mark.parametrize("value", [object(), float("nan"), Decimal("Infinity"), b"bytes"])
def test_a_value_that_json_cannot_hold_is_refused_before_any_call(client, value):
    with pytest.raises(errors.InvalidInput):
        client.start("p", vars={"x": [value]})


def test_a_variable_too_large_for_the_reply_is_fetched_in_parts(script, client):
    result = script.meanwhile(client.get, "r")
    script.take("GetRun").reply(api.GetRunResponse(run=Run(id="r", omitted_vars=["wide"])))
    text = '"é"'.encode()
    script.take("GetVariable").reply(api.GetVariableResponse(json=text[:2], next_page_token="2"))
    script.take("GetVariable").reply(api.GetVariableResponse(json=text[2:]))
    assert result.result().vars == {"wide": "é"}


def test_all_pages_of_last_are_read_from_one_run(script, client):
    result = script.meanwhile(client.steps, "last")
    script.take("GetRun").reply(api.GetRunResponse(run=Run(id="r7")))
    script.take("ListSteps").reply(api.ListStepsResponse(steps=[Step(path="a")], next_page_token="next"))
    second = script.take("ListSteps")
    second.reply(api.ListStepsResponse(steps=[Step(path="b")]))
    assert [step.path for step in result.result()] == ["a", "b"]
    assert (second.request.run, second.request.page_token) == ("r7", "next")


def test_a_long_restart_plan_is_returned_whole(script, client):
    result = script.meanwhile(client.restart, "r", skip="publish")
    script.take("GetRun").reply(api.GetRunResponse(run=Run(id="r")))
    call = script.take("RestartRun")
    call.reply(api.RestartRunResponse(steps=[PlannedStep(path="a")], next_page_token="more"))
    script.take("ListPlan").reply(api.ListPlanResponse(steps=[PlannedStep(path="b")]))
    assert [step.path for step in result.result().plan] == ["a", "b"]
    assert call.request.skip == ["publish"]


def test_a_watch_that_is_cut_off_goes_on_from_its_last_bookmark(script, client):
    result = script.meanwhile(lambda: [(event.seq, event.history) for event in client.watch("r")])
    first = script.take("WatchEvents")
    first.send(events("h", 1, 2))
    first.send(events("h", cursor=7))
    first.end("UNAVAILABLE")
    second = script.take("WatchEvents")
    second.send(events("h", 9))
    second.end()
    assert result.result() == [(1, "h"), (2, "h"), (9, "h")]
    assert not first.request.HasField("after_seq")
    assert (second.request.after_seq, second.request.history) == (7, "h")


def test_a_live_only_watch_misses_nothing_that_happens_while_it_reconnects(script, client):
    result = script.meanwhile(lambda: list(client.events(follow=True, replay=False)))
    first = script.take("WatchEvents")
    first.send(events("h", cursor=40))
    first.end("UNAVAILABLE")
    second = script.take("WatchEvents")
    second.end("OUT_OF_RANGE", "restored")
    assert isinstance(result.exception(), errors.OutOfRange)
    assert (first.request.live_only, second.request.live_only, second.request.after_seq) == (True, False, 40)


def test_leaving_a_watch_early_cancels_its_stream(script, client):
    def first_event():
        for event in client.watch("r"):
            return event.seq
        return None

    result = script.meanwhile(first_event)
    call = script.take("WatchEvents")
    call.send(events("h", 1, 2))
    assert result.result() == 1
    call.rpc.cancelled()


def test_a_log_that_is_cut_off_repeats_no_byte(script, client):
    result = script.meanwhile(lambda: [(part.try_id, part.data) for part in client.logs("r", follow=True)])
    first = script.take("StreamLogs")
    first.send(api.StreamLogsResponse(try_id="a", data=b"one "))
    first.send(api.StreamLogsResponse(try_id="b", data=b"x"))
    first.end("UNAVAILABLE")
    second = script.take("StreamLogs")
    for try_id, data in [("a", b"on"), ("a", b"e two"), ("b", b"x"), ("b", b"y"), ("a", b"!")]:
        second.send(api.StreamLogsResponse(try_id=try_id, data=data))
    second.end()
    assert result.result() == [("a", b"one "), ("b", b"x"), ("a", b"two"), ("b", b"y"), ("a", b"!")]


def test_a_backup_that_is_cut_off_starts_afresh(script, client, tmp_path):
    result = script.meanwhile(client.backup, tmp_path / "copy")
    for data, code in [(b"a long beginning", "UNAVAILABLE"), (b"whole", "OK")]:
        call = script.take("BackupStore")
        call.send(admin_api.BackupStoreResponse(data=data))
        call.end(code)
    assert result.result() == 5
    assert (tmp_path / "copy").read_bytes() == b"whole"
    assert (tmp_path / "copy").stat().st_mode & 0o777 == 0o600


def test_a_failed_backup_leaves_the_older_one_alone(script, client, tmp_path):
    (tmp_path / "copy").write_text("older")
    result = script.meanwhile(client.backup, tmp_path / "copy")
    call = script.take("BackupStore")
    call.send(admin_api.BackupStoreResponse(data=b"half"))
    call.end("INTERNAL")
    assert isinstance(result.exception(), errors.EngineError)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"copy": "older"}


@pytest.mark.parametrize(
    ("written", "asked", "encoding"),
    [
        ("sql_file: sql/a.sql", "sql/a.sql", "utf-8"),
        ("{sql_file: ./sql/a.sql}", "sql/a.sql", "utf-8-sig"),
        ("sql_file: sql/my café.sql", "sql/my café.sql", "utf-16"),
        ('sql_file: "sql/caf\\xE9 \\ud83d\\ude00.sql"', "sql/café \N{GRINNING FACE}.sql", "utf-8"),
        ("sql_file: 'sql/it''s\n    long.sql'", "sql/it's long.sql", "utf-8"),
        ("workdir: sql # there\nsql_file: ./a b.sql", "sql/a b.sql", "utf-8"),
        ('{"workdir": "sql/deep", "sql_file": "../a.sql"}', "sql/a.sql", "utf-8"),
        ("call: refresh-cubes\r\n", "refresh-cubes.yaml", "utf-8"),
    ],
)
def test_the_files_that_the_yaml_names_are_sent_when_asked_for(
    script, client, tmp_path, written, asked, encoding
):
    (tmp_path / "p.yaml").write_bytes(f"call: gone\n{written}".encode(encoding))
    (tmp_path / "sql").mkdir()
    (tmp_path / asked).write_text("content")
    result = script.meanwhile(client.validate, tmp_path / "p.yaml")
    files_needed(script.take("ValidatePipelines"), asked, "gone.yaml")
    second = script.take("ValidatePipelines")
    second.reply(pipeline_api.ValidatePipelinesResponse(names=["p"]))
    assert result.result() == ["p"]
    assert (second.request.source.files[asked], second.request.source.absent) == (b"content", ["gone.yaml"])


@pytest.mark.parametrize("asked", ["notes.txt", "a.sql", "sql/a.sq", "../sql/a.sql", "sql/a.sql.yaml"])
def test_a_file_that_the_yaml_does_not_name_is_never_sent(script, client, tmp_path, asked):
    (tmp_path / "p.yaml").write_text("sql_file: sql/a.sql")
    result = script.meanwhile(client.validate, tmp_path / "p.yaml")
    files_needed(script.take("ValidatePipelines"), asked)
    with pytest.raises(errors.EngineError, match="does not name"):
        result.result()


@pytest.mark.parametrize(("text", "is_sent"), [("name: p\nsteps: []", True), ("password: x", False)])
def test_a_restart_sends_a_server_the_file_that_it_names_only_if_it_is_a_pipeline(
    script, client, tmp_path, text, is_sent
):
    (tmp_path / "p.yaml").write_text(text)
    script.meanwhile(client.restart, "r")
    script.take("GetRun").reply(api.GetRunResponse(run=Run(id="r", file=str(tmp_path / "p.yaml"))))
    call = script.take("RestartRun")
    call.reply(api.RestartRunResponse())
    assert call.request.HasField("source") == is_sent
