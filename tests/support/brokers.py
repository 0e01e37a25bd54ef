"""Real brokers for the tests, each in a temporary folder and on a free port of one address."""

import importlib.util
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.needs import missing
from tests.support.project import PATIENCE_S, free_port, until

PASSWORD = "broker-pa55word"


class Broker:
    """`with RedisServer() as broker:` gives a running broker, at `broker.url`."""

    def __init__(self, host="127.0.0.1", inside=()):
        """`inside` is what runs a command in the network namespace that has `host`."""
        if not importlib.util.find_spec("celery"):
            missing("the extra celery is not installed")
        self.program = self._find_program() or missing(f"{type(self).__name__} is not installed")
        self.host, self.port, self._inside = host, free_port(), inside
        self.folder = Path(tempfile.mkdtemp(prefix="loadplan-broker-"))
        self.log = self.folder / "broker.log"
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        # Should pytest itself be killed, the pipe closes and the broker's whole group ends too.
        guarded = ["sh", "-c", '"$@" </dev/null & read _; kill -KILL 0', "sh", *map(str, self._command())]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self._inside, *guarded],
                cwd=self.folder,
                env=os.environ | self._environment(),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        until(self._is_listening, "the broker listens")

    def stop(self):
        if self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate(timeout=PATIENCE_S)
            self.process = None
            until(lambda: not self._is_listening(), "the broker is gone")

    def _is_listening(self):
        probe = [*self._inside, "bash", "-c", f"</dev/tcp/{self.host}/{self.port}"]
        return subprocess.run(probe, stderr=subprocess.DEVNULL).returncode == 0

    def _environment(self):
        return {}


class RedisServer(Broker):
    """It saves nothing, so a restart loses every message."""

    options = ()

    @property
    def url(self):
        return f"redis://:{PASSWORD}@{self.host}:{self.port}/0"

    def client(self):
        import redis

        return redis.Redis.from_url(self.url)

    def _find_program(self):
        return shutil.which("redis-server")

    def _command(self):
        where = ["--bind", self.host, "--port", self.port]
        return [self.program, *where, "--requirepass", PASSWORD, "--save", "", *self.options]


class RabbitServer(Broker):
    @property
    def url(self):
        return f"amqp://loadplan:{PASSWORD}@{self.host}:{self.port}//"

    def _find_program(self):
        # Debian's script on the PATH insists on the system's own user and folders.
        return shutil.which("rabbitmq-server", path=f"/usr/lib/rabbitmq/bin{os.pathsep}{os.environ['PATH']}")

    def _command(self):
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {self.host}:{self.port}\ndefault_user = loadplan\ndefault_pass = {PASSWORD}\n"
            "distribution.listener.interface = 127.0.0.1\n"
        )
        (self.folder / "plugins").write_text("[].")
        # Erlang's name server would otherwise detach itself, and outlive the test.
        return ["sh", "-c", 'epmd & exec "$0"', self.program]

    def _environment(self):
        return {
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-start_epmd false +S 1",
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder / "logs"),
            "RABBITMQ_NODENAME": "loadplan-test@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
        }
