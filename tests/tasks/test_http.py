import gzip
import socket
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support.project import until

JSON = {"Content-Type": "application/json"}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(
            SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        )
        status, headers, body = self.server.routes.get(self.path, (200, {}, b"ok"))
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *args):
        pass


@pytest.fixture
def serve():
    servers = []

    def start(routes=None, context=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.routes, server.seen = routes or {}, []
        server.url = f"http{'s' if context else ''}://127.0.0.1:{server.server_port}"
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_values_stay_data_in_the_path_the_query_and_the_body(rig, serve):
    server = serve()
    request = {
        "url": "{{ vars.base }}/t/{{ vars.v }}?a=1",
        "query": {"q": "{{ vars.v }}", "n": [1, True], "absent": None},
        "headers": {"X-Who": "Zoë"},
        "json": {"v": "{{ vars.v }}", "sum": "{{ vars.sum }}"},
    }
    rig.output({"http": request}, vars={"base": server.url, "v": 'a/b&c="d"', "sum": Decimal("1.10")})
    [seen] = server.seen
    assert (seen.method, seen.headers["Content-Type"]) == ("POST", "application/json")
    assert seen.path == "/t/a%2Fb%26c%3D%22d%22?a=1&q=a%2Fb%26c%3D%22d%22&n=1&n=true"
    assert seen.body == b'{"v": "a/b&c=\\"d\\"", "sum": 1.10}'
    assert seen.headers["X-Who"].encode("latin-1").decode() == "Zoë"


@pytest.mark.parametrize(
    ("headers", "body", "output"),
    [
        (JSON, b'\xef\xbb\xbf{"id": 9007199254740993}', {"id": 9007199254740993}),
        (JSON, b"", None),
        (JSON | {"Content-Encoding": "gzip"}, gzip.compress(b"[1]", mtime=0), [1]),
        ({"Content-Type": "text/plain; charset=latin-1"}, b"[1] \xe9", "[1] é"),
    ],
)
def test_the_output_is_the_body_parsed_if_it_is_json(rig, serve, headers, body, output):
    assert rig.output({"http": {"url": serve({"/": (200, headers, body)}).url}}) == output


def test_an_unexpected_status_fails_with_what_the_server_said(rig, serve):
    url = serve({"/": (404, {}, b"no such\nbatch")}).url
    assert rig.error({"http": {"url": url}}) == f"GET {url} was answered 404 Not Found: no such batch"
    assert rig.output({"http": {"url": url, "expect": [200, 404]}}) == "no such\nbatch"
    assert "200 OK" in rig.error({"http": {"url": f"{url}/other", "expect": 201}})


@pytest.mark.parametrize(
    "keys",
    [
        {"headers": {"X-A": "{{ vars.v }}"}},
        {"headers": {"{{ vars.v }}": "a"}},
        {"method": "{{ vars.v }}"},
        {"url": "{{ vars.url }}"},
    ],
    ids=str,
)
def test_a_line_break_adds_no_header(rig, serve, keys):
    server, value = serve(), "a\r\nX-Added: yes"
    outcome = rig.run({"http": {"url": server.url} | keys}, vars={"v": value, "url": f"{server.url}/{value}"})
    assert (outcome.status, outcome.launched, server.seen) == ("failed", False, [])


def test_a_redirect_to_another_server_does_not_take_the_headers_along(rig, serve):
    other = serve()
    first = serve({"/": (302, {"Location": "/next"}, b""), "/next": (302, {"Location": other.url}, b"")})
    assert rig.output({"http": {"url": first.url, "headers": {"X-Api-Key": "k"}}}) == "ok"
    assert [seen.headers["X-Api-Key"] for seen in first.seen + other.seen] == ["k", "k", None]


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_neither_drops_posted_data_nor_gives_it_away(rig, serve, status):
    other = serve()
    first = serve({"/": (status, {"Location": other.url}, b"")})
    assert "not followed" in rig.error({"http": {"url": first.url, "body": "rows"}})
    assert not other.seen


def test_a_loop_of_redirects_ends(rig, serve):
    assert "more than 10" in rig.error({"http": {"url": serve({"/": (302, {"Location": "/"}, b"")}).url}})


def test_an_answer_that_breaks_off_fails(rig, serve):
    url = serve({"/": (200, {"Content-Length": 100}, b"half")}).url
    assert "failed" in rig.error({"http": {"url": url}}, output=False)


def test_a_body_that_unpacks_past_the_limit_is_refused(rig, serve):
    url = serve({"/": (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(40 * 2**20), 1))}).url
    assert "32 MiB" in rig.error({"http": {"url": url}})


def test_a_certificate_is_verified(rig, serve, tls):
    args = {"http": {"url": serve(context=tls.context).url}}
    assert "CERTIFICATE_VERIFY_FAILED" in rig.error(args)
    assert rig.output(args, env=tls.trusting) == "ok"


def test_a_password_and_a_secret_are_used_and_not_shown(rig, serve):
    server = serve({"/?key=a%20b%2Fc": (401, {}, b"bad key a b/c")})
    request = {"url": server.url.replace("//", "//etl:hunter2@"), "query": {"key": "{{ secrets.KEY }}"}}
    outcome = rig.run({"http": request}, env={"LOADPLAN_SECRET_KEY": "a b/c"})
    assert server.seen[0].headers["Authorization"] == "Basic ZXRsOmh1bnRlcjI="
    assert "401" in outcome.error
    assert not any(
        text in outcome.error + outcome.command + rig.log() for text in ("hunter2", "b/c", "b%2Fc")
    )


def test_a_request_that_gets_no_answer_can_be_aborted(rig):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        try_id = rig.start({"http": {"url": f"http://127.0.0.1:{silent.getsockname()[1]}"}})
        with silent.accept()[0] as connection:
            until(lambda: connection.recv(1000))
            rig.abort(try_id)
            assert rig.outcome(try_id).status == "aborted"
