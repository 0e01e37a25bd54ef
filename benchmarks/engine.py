"""The engine at size and at rest. It reads /proc, so it needs Linux."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import percentile, report, run_each, scaled, serving, write_pipeline
from loadplan import AsyncClient, Client

NOTHING = {"python": "time:monotonic"}


def megabytes(pid: int, field: str = "VmRSS") -> float:
    [line] = [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field)]
    return int(line.split()[1]) * 1024 / 1e6


def family(pid: int) -> list[int]:
    children = [
        int(c) for file in Path(f"/proc/{pid}/task").glob("*/children") for c in file.read_text().split()
    ]
    return [pid, *(member for child in children for member in family(child))]


def cpu_s(pid: int) -> float:
    return (
        sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def write_loop(name: str, count: int, task: dict[str, object]) -> Path:
    return write_pipeline(
        name, [{"name": "loop", "for_each": f"{{{{ range({count}) | list }}}}", "do": task}]
    )


def timed_run(client: Client, name: str) -> float:
    began = time.perf_counter()
    assert client.run(name).state == "succeeded"
    return time.perf_counter() - began


def large_loop() -> None:
    count = scaled(100_000)
    with serving() as server, Client(home=server.home) as client, ThreadPoolExecutor(1) as thread:
        for name, items in (("small", 1000), ("large", count)):
            client.apply(write_loop(name, items, NOTHING))
        other = client.run("small").id
        small_s = percentile([timed_run(client, "small") for _ in range(5)], 0.5) / 1000
        large, answers_s = thread.submit(timed_run, client, "large"), []
        while not large.done():
            asked = time.perf_counter()
            client.get(other)
            answers_s.append(time.perf_counter() - asked)
            time.sleep(0.02)
        large_s = large.result() / count
        what = f"loop of {count:,}:"
        report(
            f"{what} time for an item", f"{large_s * 1e6:.0f} µs, {large_s / small_s:.2f} times that at 1,000"
        )
        report(f"{what} the engine's peak memory", f"{megabytes(server.process.pid, 'VmHWM'):.0f} MB")
        report(f"{what} GetRun on another run, p99", f"{percentile(answers_s, 0.99) * 1000:.0f} ms")

        began, events = time.perf_counter(), sum(1 for _ in client.events())
        report(
            f"replay of {events:,} events to the Python client",
            f"{events / (time.perf_counter() - began):,.0f}/s",
        )
        time.sleep(25)
        resident = sum(map(megabytes, family(server.process.pid)))
        report("idle server 25 s after that, all its processes", f"{resident:.0f} MB")


def restart_in_a_large_loop() -> None:
    count = scaled(100_000)
    Path("flaky.py").write_text(
        "import os\n\ndef work(item):\n"
        "    if os.path.exists('mended'):\n        print(item, file=open('repeated', 'a'))\n"
        f"    else:\n        assert item % {count // 10}\n"
    )
    with serving() as server, Client(home=server.home) as client:
        run = client.run(write_loop("flaky", count, {"python": "flaky:work", "with": {"item": "{{ item }}"}}))
        Path("mended").touch()
        began = time.perf_counter()
        client.restart(run.id)
        assert (run.state, client.wait(run.id).state) == ("failed", "succeeded")
        repeated = len(Path("repeated").read_text().split())
        report(
            f"loop of {count:,}, 10 fail: restart",
            f"{repeated} items ran, in {time.perf_counter() - began:.1f} s",
        )


def waiting_runs() -> None:
    count = scaled(1000)
    with serving() as server, Client(home=server.home) as client:
        time.sleep(2)
        report("idle server, all its processes", f"{sum(map(megabytes, family(server.process.pid))):.0f} MB")
        client.apply(write_pipeline("nap", [{"sleep": "1h"}]))
        for _ in range(count):
            client.start("nap")
        time.sleep(2)
        before = cpu_s(server.process.pid)
        time.sleep(10)
        report(
            f"{count:,} runs that wait on timers",
            f"{(cpu_s(server.process.pid) - before) * 10:.2f}% of a core",
        )
    began = time.perf_counter()
    with serving() as server, Client(home=server.home) as client:
        assert len(client.runs(states=["running"], limit=count)) == count
        report(
            f"{count:,} runs: from launch after SIGKILL to all running",
            f"{time.perf_counter() - began:.2f} s",
        )


async def _delays_s(home: Path, *, with_stalled: bool) -> list[float]:
    delays: list[float] = []

    async def watch(client: AsyncClient) -> None:
        async for event in client.events(follow=True, replay=False):
            delays.append(time.time() - event.time.timestamp())
            if event.machine == "run" and event.state == "succeeded":
                return

    async with AsyncClient(home=home) as client, AsyncClient(home=home) as stalled:
        # A sleep is three events, so this makes 200 a second.
        await client.apply(write_pipeline("ticks", [{"sleep": 0.015}] * 500))
        unread = stalled.events(follow=True)
        if with_stalled:
            await anext(unread)
        watchers = asyncio.gather(*(watch(client) for _ in range(100)))
        await asyncio.sleep(0.5)
        await client.start("ticks")
        await watchers
        await unread.aclose()
    return delays


def watchers() -> None:
    with serving() as server:
        for with_stalled in (False, True):
            delay_s = percentile(asyncio.run(_delays_s(server.home, with_stalled=with_stalled)), 0.99)
            report(
                f"200 events/s to 100 watchers{' and a stalled one' * with_stalled}, p99",
                f"{delay_s * 1000:.1f} ms",
            )


if __name__ == "__main__":
    run_each(large_loop, restart_in_a_large_loop, waiting_runs, watchers)
