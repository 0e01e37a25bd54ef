"""A real server, driven through its HTTP bridge, and a real browser."""

import itertools
import json
import shutil
import textwrap
import uuid
from base64 import b64encode
from contextlib import contextmanager

import httpx

from tests.support.project import PATIENCE_S, until

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def open_browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=CHROMIUM_FLAGS)


def server_sent_events(response):
    """Each event of a response, as its name and its data."""
    lines = (line for line in response.iter_lines() if line and not line.startswith(":"))
    for name in lines:
        yield name.removeprefix("event: "), json.loads(next(lines).removeprefix("data: "))


class Site:
    def __init__(self, project, *serve_args):
        self.project = project
        self.server = project.serve(*serve_args)
        self.url = f"http://{self.server.http}"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=PATIENCE_S)
        self._numbers = itertools.count(1)

    def close(self):
        self.http.close()
        self.project.close()

    def start_again(self):
        self.server = self.project.serve("--http", self.server.http)

    def bearer(self, token=None):
        return {"Authorization": f"Bearer {token or self.project.token}"}

    def post(self, method, token=None, **request):
        return self.http.post(f"/api/loadplan.v1.{method}", json=request, headers=self.bearer(token))

    def stream(self, method, token=None, **request):
        return self.http.stream(
            "POST", f"/api/loadplan.v1.{method}", json=request, headers=self.bearer(token)
        )

    def call(self, method, **request):
        response = self.post(method, **request)
        assert response.is_success, response.text
        return response.json()

    def change(self, method, **request):
        return self.call(method, requestId=str(uuid.uuid4()), **request)

    def token(self, role, name=None):
        name = name or f"{role}-{next(self._numbers)}"
        return self.change("AdminService/CreateToken", name=name, role=f"ROLE_{role.upper()}")["secret"]

    def ticket(self, token=None):
        return self.http.post("/session/tickets", headers=self.bearer(token)).json()["ticket"]

    def source(self, name, text):
        files = {"file.yaml": b64encode(f"name: {name}\n{textwrap.dedent(text)}".encode()).decode()}
        return {"path": "file.yaml", "folder": str(self.project.folder), "files": files}

    def apply(self, text, name=None):
        """Apply a pipeline that has no `name` line, and give its name."""
        name = name or f"pipeline-{next(self._numbers)}"
        self.change("PipelineService/ApplyPipelines", source=self.source(name, text))
        return name

    def start(self, text, name=None, **request):
        """Apply a pipeline and start it, and give the run's id."""
        return self.change("RunService/StartRun", pipeline=self.apply(text, name), **request)["run"]["id"]

    def finish(self, text, name=None, **request):
        return self.start(text, name, wait=True, **request)

    def run(self, run):
        return self.call("RunService/GetRun", run=run)["run"]

    def step(self, run, path):
        return self.call("RunService/ListSteps", run=run, paths=[path])["steps"][0]

    def reaches(self, run, state):
        until(lambda: self.run(run)["state"] == state, f"the run is {state}")

    def events(self, run):
        with self.stream("RunService/WatchEvents", run=run, storedOnly=True) as response:
            return [event for _, data in server_sent_events(response) for event in data.get("events", [])]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def confirm(page, verb):
    press(page.get_by_role("dialog"), verb)
    page.get_by_role("dialog").wait_for(state="detached")


def state(page):
    return page.locator(".heading .badge").first


def offered(page):
    return page.locator("main .actions button")
