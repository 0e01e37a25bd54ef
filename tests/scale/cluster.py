"""Servers and workers as real processes, each with a home of its own."""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from loadplan import Client
from tests.support.project import LOADPLAN, PATIENCE_S, free_port, is_alive, until

LEASE_S = 6

# The first try waits for ever, with a child. A later one notes whether either of them is still alive.
FIRST_TRY_HANGS = """
if [ -f "$SHARED/pids" ]; then
  for pid in $(cat "$SHARED/pids"); do ps -o stat= -p $pid | grep -v Z >> "$SHARED/overlap" || true; done
  echo "again on $NODE" >> "$SHARED/trace"
else
  trap '' TERM
  sleep 600 &
  echo "first on $NODE" >> "$SHARED/trace"
  echo $$ $! > "$SHARED/pids"
  wait
fi
"""
UNTIL_GO = """
echo "began $LOADPLAN_TRY_ID" >> "$SHARED/trace"; echo before
until [ -f "$SHARED/go" ]; do sleep 0.05; done
echo after
"""


class Node:
    def __init__(self, cluster, name, arguments, env, inside):
        self.name = name
        self.home = cluster.folder / name / "home"
        self.workdir = cluster.folder / name
        self.workdir.mkdir(exist_ok=True)
        self.log = self.workdir / "output"
        self._command = [*inside, LOADPLAN, *map(str, arguments)]
        shared = {"LOADPLAN_HOME": str(self.home), "NODE": name, "SHARED": str(cluster.folder)}
        self._env = cluster.project.env | shared | env
        self.start()

    def start(self):
        with self.log.open("w") as out:
            self.process = subprocess.Popen(
                self._command,
                cwd=self.workdir,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
            )
        return self

    def until_it_says(self, pattern):
        def says():
            has_ended = self.process.poll() is not None
            found = re.search(pattern, self.log.read_text())
            assert found or not has_ended, self.log.read_text()
            return found

        return until(says, f"{self.name} says {pattern}")

    def ready(self):
        self.until_it_says("listening grpc|ready worker")
        return self

    def send(self, number):
        self.process.send_signal(number)

    def end(self, number=signal.SIGKILL):
        self.send(number)
        return self.process.wait(PATIENCE_S)

    def is_serving(self):
        with grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)]) as channel:
            reply = health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(), timeout=PATIENCE_S
            )
        return reply.status == reply.SERVING


class Cluster(ExitStack):
    def __init__(self, project):
        super().__init__()
        self.project = project
        self.folder = project.folder
        self.broker = None
        self.servers = []
        self._worker_token = ""

    def _start(self, name, arguments, env, inside):
        node = Node(self, name, arguments, env or {}, inside)
        self.callback(lambda: print(f"--- {name}\n{node.log.read_text()}"))
        self.callback(node.end)
        return node

    def serve(self, *flags, host="127.0.0.1", env=None, inside=()):
        """The first server's owner is `self.client`, which goes to any of them."""
        address, http = f"{host}:{free_port()}", f"127.0.0.1:{free_port()}"
        arguments = ["serve", "--listen", address, "--http", http, "--lease", f"{LEASE_S}s", *flags]
        if self.broker:
            arguments += ["--broker", self.broker.url]
        server = self._start(f"server-{len(self.servers) + 1}", arguments, env, inside).ready()
        server.address, server.http = address, http
        self.servers.append(server)
        self.token = (self.servers[0].home / "token").read_text().strip()
        self.client = self.enter_context(
            Client(home=server.home) if inside else Client(self.addresses, token=self.token)
        )
        return server

    @property
    def addresses(self):
        return ",".join(f"http://{server.address}" for server in self.servers)

    @property
    def worker_token(self):
        self._worker_token = self._worker_token or self.client.create_token("workers", "worker")
        return self._worker_token

    def worker(self, name, *flags, queue="q", env=None, inside=()):
        arguments = ["worker", "--server", self.addresses, "--queue", queue, *flags]
        own = {"LOADPLAN_TOKEN": self.worker_token, "LOADPLAN_BROKER": self.broker.url}
        return self._start(name, arguments, own | (env or {}), inside)

    def start(self, *steps, **keys):
        name = f"p{os.urandom(4).hex()}"
        file = self.project.write(f"{name}.yaml", json.dumps({"name": name, "steps": steps, **keys}))
        return self.client.start(file).id

    def wait(self, run):
        return self.client.wait(run, timeout_s=PATIENCE_S)

    def step(self, run, path="shell"):
        [step] = self.client.steps(run, paths=[path])
        return step

    def log(self, run):
        return b"".join(part.data for part in self.client.logs(run)).decode()

    def lines(self, name="trace"):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def go(self):
        (self.folder / "go").touch()

    def hanging_pids(self):
        pids = [int(pid) for pid in until(lambda: self.lines("pids"), "the first try hangs")[0].split()]
        self.callback(lambda: [os.kill(pid, signal.SIGKILL) for pid in pids if is_alive(pid)])
        return pids

    def alive_when_it_ends(self, run, pids):
        """The processes that are alive at the event with which the first try ends, and that event."""
        ends = (event for event in self.client.watch(run) if event.step and event.from_state == "running")
        event = next(event for event in ends if event.to_state != "running")
        return list(filter(is_alive, pids)), event
