"""The workloads, and how one system is timed on them.

A system is an async context manager that yields `run(shape, steps)`, which performs one run and waits for
its result. A shape is "chain", "fanout" or "shell". This file needs only the standard library, as each peer
imports it in an environment of its own.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, chdir
from functools import cache
from pathlib import Path
from typing import NamedTuple

type Perform = Callable[[str, int], Awaitable[object]]
type System = Callable[[], AbstractAsyncContextManager[Perform]]

FANOUT_WIDTH = 64
SAMPLES = 5


class Workload(NamedTuple):
    shape: str
    steps: int
    runs: int
    in_flight: int
    unit: str

    def scaled(self, scale: float) -> Workload:
        field = "steps" if self.runs == 1 else "runs"
        return self._replace(**{field: max(round(getattr(self, field) * scale), 2)})


WORKLOADS = {
    "chain": Workload("chain", 200, 1, 1, "steps/s"),
    "fanout": Workload("fanout", 1000, 1, 1, "steps/s"),
    "runs": Workload("chain", 3, 300, 32, "runs/s"),
    "latency": Workload("chain", 1, 100, 1, "ms"),
    "shell": Workload("shell", 100, 1, 1, "steps/s"),
}


@cache
def _count_file() -> int:
    return os.open(os.environ["STEP_COUNT_FILE"], os.O_WRONLY | os.O_APPEND)


def step() -> None:
    """All that a step does: leave a byte, so that the steps that ran can be counted."""
    os.write(_count_file(), b"x")


SHELL_STEP = 'printf x >> "$STEP_COUNT_FILE"'


def shell_step() -> None:
    subprocess.run(SHELL_STEP, shell=True, check=True)


async def _time_once(perform: Perform, workload: Workload) -> float:
    counted = Path(os.environ["STEP_COUNT_FILE"])
    counted.write_bytes(b"")
    left, waits_s = workload.runs, []

    async def keep_one_in_flight() -> None:
        nonlocal left
        while left:
            left -= 1
            asked = time.perf_counter()
            await perform(workload.shape, workload.steps)
            waits_s.append(time.perf_counter() - asked)

    began = time.perf_counter()
    await asyncio.gather(*(keep_one_in_flight() for _ in range(workload.in_flight)))
    elapsed_s = time.perf_counter() - began
    due = workload.runs * (workload.steps + (workload.shape == "fanout"))
    if counted.stat().st_size != due:
        sys.exit(f"{counted.stat().st_size} steps ran in place of {due}")
    if workload.unit == "ms":
        return statistics.median(waits_s) * 1000
    return (workload.steps if workload.runs == 1 else workload.runs) / elapsed_s


async def _time(system: System, workload: Workload) -> float:
    async with system() as perform:
        await _time_once(perform, workload)  # to warm up
        return statistics.median([await _time_once(perform, workload) for _ in range(SAMPLES)])


def main(system: System, new_loop: Callable[[], asyncio.AbstractEventLoop] | None = None) -> None:
    """Time the workload that the command line names, in a fresh folder, and print the median."""
    workload = WORKLOADS[sys.argv[1]].scaled(float(os.environ.get("SCALE", 1)))
    in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        tempfile.NamedTemporaryFile(dir=in_memory) as counted,
        chdir(folder),
    ):
        os.environ["STEP_COUNT_FILE"] = counted.name
        print(json.dumps(asyncio.run(_time(system, workload), loop_factory=new_loop)))
