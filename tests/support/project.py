"""A temporary folder with its own home, driven through the real command."""

import contextlib
import itertools
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

PATIENCE_S = 60
LOADPLAN = str(Path(sys.executable).parent / "loadplan")
_PORTS = itertools.cycle(random.sample(range(10_000, 32_000), 5000))


def until(condition, what="the condition"):
    """Wait for a true value, and return it."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.02)
    return value


def free_port():
    """Below the range of outgoing connections, one of which could take it before a server has."""
    while True:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", next(_PORTS))) as probe:
            return probe.getsockname()[1]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


class Server:
    def __init__(self, process, log):
        self.process = process
        self.log = log

        def ready():
            assert process.poll() is None, log.read_text()
            return re.search(r"listening grpc=(\S+) http=(\S+)", log.read_text())

        self.grpc, self.http = until(ready, "the server is listening").groups()

    def end(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE_S)


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("LOADPLAN_")}
        self.env["LOADPLAN_HOME"] = str(self.home)
        self.env["PATH"] = f"{Path(LOADPLAN).parent}{os.pathsep}{os.environ['PATH']}"
        self._processes = []

    def write(self, name, text=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def cli(self, *args, exit=0, env=None):
        """Run a command to its end, and check its exit status unless `exit` is None."""
        done = subprocess.run(
            [LOADPLAN, *map(str, args)],
            cwd=self.folder,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert exit in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def spawn(self, *args, env=None, **options):
        """Start a command that the end of the test kills."""
        process = subprocess.Popen(
            [LOADPLAN, *map(str, args)],
            cwd=self.folder,
            env=self.env | (env or {}),
            **{"stdin": subprocess.DEVNULL, **options},
        )
        self._processes.append(process)
        return process

    def serve(self, *args, env=None):
        """Start a server on free ports, unless the arguments name others."""
        log = self.folder / f"serve-{len(self._processes)}.log"
        with log.open("w") as out:
            ports = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
            return Server(self.spawn("serve", *ports, *args, env=env, stdout=out, stderr=out), log)

    def status(self, run="last", *args):
        return json.loads(self.cli("status", run, "--json", *args).stdout)

    def states(self, run="last"):
        return {step["path"]: step["state"] for step in self.status(run)["steps"]}

    def client(self):
        from loadplan import Client

        return Client(home=self.home)

    @property
    def token(self):
        return (self.home / "token").read_text().strip()

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()
        # An on-demand engine with a live run would outlive the test. The lock names it while it runs.
        with contextlib.suppress(OSError, ValueError):
            pid = int((self.home / "engine.lock").read_text().split()[0])
            command = subprocess.run(["ps", "-ww", "-o", "args=", "-p", str(pid)], capture_output=True).stdout
            if os.fsencode(self.home) in command:
                os.kill(pid, signal.SIGKILL)


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    yield made
    made.close()
