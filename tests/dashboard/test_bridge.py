import json
import re
import signal
import ssl
import subprocess
from base64 import b64decode

import httpx
import pytest
import trustme

from loadplan_server.api.routes import Routes
from loadplan_server.dashboard.app import KEY_HEADER, MAX_BODY_BYTES
from tests.dashboard.support import Site, server_sent_events
from tests.support.needs import ROOT
from tests.support.project import until

DESCRIBE = "/api/loadplan.v1.AdminService/DescribeEngine"


def sign_in(site, **proof):
    """The headers of a browser that has signed in."""
    response = httpx.post(f"{site.url}/session", json=proof, trust_env=False)
    assert response.is_success, response.text
    return {"Cookie": response.headers["set-cookie"].split(";")[0], KEY_HEADER: response.json()["key"]}


def status_with(site, headers):
    return site.http.post(DESCRIBE, headers=headers).status_code


def test_a_call_gives_protobuf_json_with_its_default_values(site):
    run = site.run(site.finish("steps: [{set: {big: 12345678901234567890}}]"))
    assert (run["state"], run["warnings"], run["approvals"]) == ("succeeded", 0, [])
    assert run["vars"] == {"big": "12345678901234567890"}


@pytest.mark.parametrize("name", Routes().table)
def test_no_method_answers_without_a_valid_token(site, name):
    for headers in ({}, site.bearer("wrong")):
        response = site.http.post(f"/api/{name}", headers=headers)
        assert (response.status_code, response.json()["code"]) == (401, "UNAUTHENTICATED")


def test_a_role_is_enforced_as_over_grpc(site):
    response = site.post("RunService/StopRun", site.token("viewer"), run="last")
    assert (response.status_code, response.json()["code"]) == (403, "PERMISSION_DENIED")


def test_a_refusal_keeps_its_details(site):
    response = site.post("PipelineService/ValidatePipelines", source=site.source("bad", "steps: [{shel: x}]"))
    assert (response.status_code, response.json()["code"]) == (400, "INVALID_ARGUMENT")
    assert response.json()["details"][0]["fieldViolations"][0]["field"] == "file.yaml:2"


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[]",
        b"null",
        b'{"run": "\xff"}',
        b'{"rnu": "x"}',
        b'{"run": 5}',
        b'{"run": "\\ud800"}',
        b'{"attempt": 1e99}',
        b'{"attempt": {}}',
        b'{"run":' + b"[" * 100_000,
    ],
    ids=lambda body: repr(body[:20]),
)
def test_a_malformed_body_is_refused_as_invalid(site, body):
    response = site.http.post("/api/loadplan.v1.RunService/GetRun", content=body, headers=site.bearer())
    assert response.status_code == 400
    assert "GetRunRequest" in response.json()["message"]


def test_a_misspelt_method_gets_a_suggestion(site):
    response = site.post("RunService/GetRnu")
    assert response.status_code == 404
    assert "did you mean 'loadplan.v1.RunService/GetRun'" in response.json()["message"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_is_refused_by_name(site, chunked):
    def post(size):
        body = b"{}".ljust(size)
        return site.http.post(DESCRIBE, content=iter([body]) if chunked else body, headers=site.bearer())

    assert post(MAX_BODY_BYTES).status_code == 200
    refused = post(MAX_BODY_BYTES + 1)
    assert refused.status_code == 413
    assert f"{MAX_BODY_BYTES:,} bytes" in refused.json()["message"]


def test_a_stream_sends_its_messages_and_then_says_that_it_has_ended(site):
    run = site.finish("steps: [{shell: echo héllo}]")
    with site.stream("RunService/StreamLogs", run=run) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        *messages, last = server_sent_events(response)
    assert b"".join(b64decode(data["data"]) for _, data in messages).decode() == "héllo\n"
    assert last == ("end", {})


def test_a_method_that_takes_a_stream_gets_the_body_as_its_only_message(site):
    with site.stream("RunService/StartRuns", starts=[{"requestId": "a", "pipeline": "absent"}]) as response:
        (_, reply), last = server_sent_events(response)
    assert [(result["requestId"], result["errorCode"]) for result in reply["results"]] == [("a", 5)]
    assert last == ("end", {})


def test_a_stream_that_is_refused_at_once_has_the_refusals_status(site):
    assert site.post("RunService/WatchEvents", run="no-such-run").status_code == 404


def test_revoking_a_token_ends_its_streams_and_its_sessions(site):
    token = site.token("viewer", "leaver")
    session = sign_in(site, token=token)
    with site.stream("RunService/WatchEvents", token, liveOnly=True) as response:
        site.change("AdminService/RevokeToken", name="leaver")
        name, data = list(server_sent_events(response))[-1]
    assert (name, data["code"]) == ("error", "UNAUTHENTICATED")
    assert status_with(site, session) == 401


def test_a_stream_is_cancelled_when_its_client_leaves(site):
    def cancelled():
        lines = site.http.get("/metrics", headers=site.bearer()).text.splitlines()
        return [line for line in lines if "Attach" in line and "CANCELLED" in line]

    with site.stream("AdminService/Attach") as response:
        assert not cancelled()
        assert response.status_code == 200
    until(cancelled, "the stream is cancelled")


def test_metrics_need_a_viewers_token(site):
    assert site.http.get("/metrics").status_code == 401
    assert site.http.get("/metrics", headers=site.bearer(site.token("worker"))).status_code == 403
    assert "# TYPE" in site.http.get("/metrics", headers=site.bearer(site.token("viewer"))).text


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.example"},
        {"Host": "localhost.elsewhere.example:7421"},
        {"Host": "localhost:80@elsewhere.example"},
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": ""},
    ],
    ids=str,
)
def test_another_host_or_origin_is_refused_even_with_a_token(site, headers):
    assert status_with(site, site.bearer() | headers) == 403
    assert site.http.get("/", headers=headers).status_code == 403


@pytest.mark.parametrize("host", ["localhost:8080", "LOCALHOST", "[::1]:9000"])
def test_a_tunnel_may_change_the_port(site, host):
    assert status_with(site, site.bearer() | {"Host": host, "Origin": f"http://{host.lower()}"}) == 200


def test_the_public_url_is_accepted_from_a_proxy_and_gets_a_secure_cookie(project):
    site = Site(project, "--public-url", "https://loads.example:443/plan")
    origin = {"Origin": "https://loads.example"}
    for host in ({}, {"Host": "loads.example"}):
        response = site.http.post("/session", json={"token": project.token}, headers=origin | host)
        assert "; Secure" in response.headers["set-cookie"]
    assert status_with(site, site.bearer() | {"Origin": "http://loads.example"}) == 403
    site.close()


def test_the_dashboard_is_served_over_tls(project):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(project.folder / "cert.pem")
    certificate.private_key_pem.write_to_path(project.folder / "key.pem")
    trust = ssl.create_default_context()
    authority.configure_trust(trust)
    url = f"https://{project.serve('--tls-cert', 'cert.pem', '--tls-key', 'key.pem').http}"
    response = httpx.post(
        f"{url}/session",
        json={"token": project.token},
        headers={"Origin": url},
        verify=trust,
        trust_env=False,
    )
    assert "; Secure" in response.headers["set-cookie"]


def test_pages_forbid_inline_scripts_other_sources_and_frames(site):
    response = site.http.get("/")
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert site.post("AdminService/DescribeEngine").headers["cache-control"] == "no-store"


def test_only_the_dashboards_own_files_are_served(site):
    assert site.http.get("/main.js").headers["content-type"].startswith("text/javascript")
    assert site.http.get("/%2e%2e/app.py").status_code == 404


def test_the_cookie_is_hidden_from_scripts_and_other_sites_and_is_not_the_token(site):
    response = httpx.post(f"{site.url}/session", json={"token": site.project.token}, trust_env=False)
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=strict" in cookie
    assert site.project.token not in cookie + response.text


def test_neither_half_of_a_session_works_alone(site):
    session = sign_in(site, token=site.project.token)
    assert status_with(site, session) == 200
    assert [status_with(site, {name: value}) for name, value in session.items()] == [401, 401]


def test_a_ticket_works_once_and_a_session_cannot_get_one(site):
    ticket = site.ticket()
    session = sign_in(site, ticket=ticket)
    assert site.http.post("/session", json={"ticket": ticket}).status_code == 401
    assert site.http.post("/session/tickets", headers=session).status_code == 401
    assert status_with(site, site.bearer(ticket)) == 401


@pytest.mark.parametrize(
    ("body", "status"),
    [({}, 401), ({"token": "wrong"}, 401), ({"token": 5}, 400), ({"token": "x" * 5000}, 413)],
)
def test_a_bad_sign_in_sets_no_cookie(site, body, status):
    response = site.http.post("/session", json=body)
    assert (response.status_code, response.headers.get("set-cookie")) == (status, None)


def test_a_session_outlives_a_restart_unless_it_was_signed_out(own_site):
    kept, ended = (sign_in(own_site, token=own_site.project.token) for _ in range(2))
    assert own_site.http.delete("/session", headers=ended).status_code == 204
    assert status_with(own_site, ended) == 401
    own_site.server.end(signal.SIGKILL)
    own_site.start_again()
    assert [status_with(own_site, session) for session in (kept, ended)] == [200, 401]


def test_a_shutdown_tells_open_streams_to_come_back(own_site):
    with own_site.stream("RunService/WatchEvents", liveOnly=True) as response:
        assert own_site.server.end() == 0
        name, data = list(server_sent_events(response))[-1]
    assert (name, data["code"]) == ("error", "UNAVAILABLE")
    assert "Traceback" not in own_site.server.log.read_text()


def test_the_examples_in_the_reference_work(site):
    site.apply("vars: {day: {type: date}}\nsteps: [{sleep: 0}]", "nightly")
    examples = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/reference/http-bridge.md").read_text(), re.S)
    script = "".join(examples).replace("http://127.0.0.1:7421", site.url)
    environment = site.project.env | {"LOADPLAN_TOKEN": site.project.token, "no_proxy": "*"}
    output = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True).stdout
    started, _ = json.JSONDecoder().raw_decode(output)
    assert started["run"]["vars"] == {"day": '"2027-01-02"'}
    assert '"toState":"succeeded"' in output
    assert output.endswith("event: end\ndata: {}\n\n")
