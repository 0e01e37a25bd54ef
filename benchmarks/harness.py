"""What the benchmarks share. The peers import it too, so it needs only the standard library."""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
LOADPLAN = Path(sys.executable).with_name("loadplan")


class Server(NamedTuple):
    process: subprocess.Popen[bytes]
    home: Path


def report(what: str, figure: str) -> None:
    print(f"{what:<58} {figure}", flush=True)


def write_pipeline(name: str, steps: Sequence[object], **keys: object) -> Path:
    file = Path(f"{name}.yaml")
    file.write_text(json.dumps({"name": name, "steps": steps, **keys}))
    return file


@contextmanager
def background(command: Sequence[str | Path], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    options = {"stdin": subprocess.DEVNULL, "stdout": sys.stderr, "start_new_session": True, **options}
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def serving(*arguments: str, home: str = "home") -> Iterator[Server]:
    """A server on a home in the current folder. It ends by SIGKILL."""
    folder = Path(home).resolve()
    command = [LOADPLAN, "serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", *arguments]
    environment = os.environ | {"LOADPLAN_HOME": str(folder), "PYTHONPATH": str(ROOT)}
    with (
        open("serve.log", "ab") as log,
        background(command, env=environment, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        assert process.stdout
        if not process.stdout.readline().startswith(b"listening"):
            sys.exit(Path("serve.log").read_text())
        yield Server(process, folder)


def run_each(*benchmarks: Callable[[], object]) -> None:
    """Run those whose names the command line gives, or all, each in a fresh folder."""
    for benchmark in benchmarks:
        if not sys.argv[1:] or benchmark.__name__ in sys.argv[1:]:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
                benchmark()


def scaled(count: int) -> int:
    return round(count * float(os.environ.get("SCALE", 1)))


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]
