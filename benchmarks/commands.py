"""How long a person waits for the command line."""

import asyncio
import os
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.harness import LOADPLAN, report, run_each, scaled, serving, write_pipeline
from loadplan import AsyncClient, Client

TIMES = 7


def command_s(*arguments: str, home: str = "home", pause_s: float = 0) -> float:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LOADPLAN_")}
    environment["LOADPLAN_HOME"] = str(Path(home).resolve())
    times = []
    for _ in range(TIMES):
        began = time.perf_counter()
        subprocess.run([LOADPLAN, *arguments], env=environment, capture_output=True, check=True)
        times.append(time.perf_counter() - began)
        time.sleep(pause_s)  # for an on-demand engine to be gone
    return statistics.median(times)


def start_up() -> None:
    report("loadplan --help", f"{command_s('--help'):.2f} s")
    file = write_pipeline("one", [{"shell": "true"}])
    report("run of one step, with no server", f"{command_s('run', str(file), pause_s=0.5):.2f} s")
    with serving():
        report("status, with a server", f"{command_s('status'):.2f} s")


def large_pipeline() -> None:
    count = scaled(10_000)
    lines = [f"  - name: step{n}\n    python: time:monotonic\n" for n in range(count - 1)]
    Path("large.yaml").write_text(
        f"name: large\nrestart: all_children\nsteps:\n{''.join(lines)}  - fail: at last\n"
    )
    report(f"{count:,} steps: validate", f"{command_s('validate', 'large.yaml'):.2f} s")
    with serving() as server, Client(home=server.home) as client:
        client.apply("large.yaml")
        small = client.run(write_pipeline("small", [{"fail": "at once"}])).id
        large = client.run("large").id
        for command in (["status"], ["status", "--json"], ["restart", "--dry-run"]):
            beyond_s = command_s(*command, large) - command_s(*command, small)
            report(f"{count:,} steps: {' '.join(command)}, beyond start-up", f"{beyond_s:.2f} s")


async def _fill(home: Path, count: int) -> None:
    async def one_lane(client: AsyncClient, runs: int) -> None:
        for _ in range(runs):
            await client.run("tiny")

    async with AsyncClient(home=home) as client:
        await client.apply(write_pipeline("tiny", [{"set": {"n": n}} for n in range(3)]))
        await asyncio.gather(*(one_lane(client, len(range(lane, count, 50))) for lane in range(50)))


def large_store() -> None:
    count, figures = scaled(100_000), {}
    for home, runs in (("few", 1), ("many", count)):
        with serving(home=home) as server:
            asyncio.run(_fill(server.home, runs))
            figures[home] = {name: command_s(name, home=home) for name in ("runs", "status")}
        figures[home]["status, starting an engine"] = command_s("status", home=home, pause_s=0.5)
    for name, many_s in figures["many"].items():
        report(
            f"{count:,} ended runs: {name}",
            f"{many_s:.2f} s, {many_s / figures['few'][name]:.2f} times one run's",
        )


if __name__ == "__main__":
    run_each(start_up, large_pipeline, large_store)
