"""What a task kind is given. A kind is a function `run(task: Task) -> output`."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from loadplan_machines.errors import Invalid, suggestion
from loadplan_machines.language import templates, values
from loadplan_machines.language.masking import url_passwords
from loadplan_server.workers.job import Job
from loadplan_server.workers.secrets import Secrets, TaskSecrets
from loadplan_server.workers.shells import Shells

MAX_OUTPUT_BYTES = 32 * 2**20


class TaskError(Exception):
    """A failure whose message is enough: no traceback is logged."""


def too_large() -> TaskError:
    return TaskError(f"its output is larger than the limit of {MAX_OUTPUT_BYTES // 2**20} MiB")


class Aborted(BaseException):
    """Unwinds a task that is being aborted. It is no `Exception`, so that `except Exception` lets it by."""


class Host(Protocol):
    """What a task needs of the worker that runs it."""

    secrets: Secrets
    shells: Shells
    spent: bool  # set to have the worker, and all that its tasks left running, ended after this task

    @property
    def aborted(self) -> bool: ...
    def log(self, stream: int, chunk: bytes) -> bytes: ...
    def hide(self, text: str) -> None: ...
    def ask(self, topic: str, payload: bytes) -> bytes: ...
    def importing(self) -> AbstractContextManager[None]: ...
    def on_abort(self, callback: Callable[[], object]) -> AbstractContextManager[None]: ...


class Task:
    """One try of one step."""

    launched = False
    command: str | Callable[[], str] = ""

    def __init__(self, job: Job, host: Host) -> None:
        self.job = job
        self.host = host
        self.args = job.args  # as written: templates are not rendered
        self.wants_output = job.wants_output

    @property
    def workdir(self) -> Path:
        """The pipeline's folder, which is also the current directory."""
        return Path(self.job.workdir)

    @cached_property
    def secrets(self) -> TaskSecrets:
        return TaskSecrets(self.host.secrets, self.job.connections, self.host.hide)

    @cached_property
    def context(self) -> dict[str, Any]:
        """What templates read: `env`, `secrets`, and those of `vars`, `item`, `error`, `run` they name."""
        sent = values.unpack(self.job.context) if self.job.context else {}
        return {"vars": {}, **sent, "env": os.environ, "secrets": self.secrets}

    def render(self, value: Any) -> Any:
        """Fill in the templates of a text, list or map. A template that stands alone keeps its type."""
        return templates.render(value, self.context)

    def render_text(self, value: Any) -> str:
        return values.to_text(self.render(value))

    def render_url(self, template: str) -> str:
        """A URL with its values percent-encoded. Its password is masked from now on."""
        url = templates.render_url(template, self.context)
        for password in url_passwords(url):
            self.secrets.hide(password)
        return url

    def connection(self, name: str | None) -> str:
        """The URL of a named connection, or of the only one, or of a URL given in place of a name."""
        known = self.job.connections
        if name is None:
            if not known:
                raise TaskError("this step needs a connection, and the pipeline has none")
            if len(known) > 1:
                raise TaskError(f"say which connection to use: {', '.join(known)}")
            [name] = known
        if name in known:
            return self.render_url(known[name])
        given = self.render_url(name)
        if given in known:
            return self.render_url(known[given])
        if "://" not in given:
            raise TaskError(f"there is no connection '{given}'{suggestion(given, known)}")
        return given

    def packed(self, output: Any) -> bytes:
        """An output in its stored form, or a refusal. A kind that commits asks this before it does."""
        output = values.plain(output)
        data = values.pack(output)
        if len(data) > MAX_OUTPUT_BYTES:
            raise too_large()
        if name := self.secrets.found_in(data):
            raise TaskError(f"its output holds the secret {name}, and outputs are stored")
        if self.job.output_type:
            try:
                values.read_as(self.job.output_type, output)
            except Invalid as error:
                raise TaskError(f"its output does not fit its variable: {error}") from None
        return data

    def log(self, text: str) -> None:
        """Add a line to the step's log."""
        print(text.removesuffix("\n"), file=sys.stderr)

    def launch(self, command: str | Callable[[], str] = "") -> None:
        """Say that the user's work is about to begin. `command`, or what it gives, is shown on a failure."""
        if self.host.aborted:
            raise Aborted
        self.launched = True
        self.command = command

    def on_abort(self, callback: Callable[[], object]) -> AbstractContextManager[None]:
        """While inside, an abort calls `callback` from another thread, and again each second.

        A task that has used this is never interrupted at an arbitrary point, so one that commits and returns
        has succeeded. Any other is interrupted by `Aborted`. Both are killed if they outlast the grace.
        """
        return self.host.on_abort(callback)

    def ask(self, topic: str, payload: bytes) -> bytes:
        """Put a request to the engine, and wait for the answer. A refusal is raised as `TaskError`."""
        return self.host.ask(topic, payload)
