"""loadplan: `serve` with its defaults, and the asyncio client. Further arguments go to `serve`."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.harness import serving, write_pipeline
from benchmarks.peers import workloads
from loadplan import AsyncClient


def steps_of(shape: str, count: int) -> list[dict[str, object]]:
    task = {"shell": workloads.SHELL_STEP} if shape == "shell" else {"python": f"{workloads.__name__}:step"}
    steps: list[dict[str, object]] = [{"name": f"step{number}", **task} for number in range(count)]
    return (
        [{"parallel": steps, "max_parallel": workloads.FANOUT_WIDTH}, {**task}]
        if shape == "fanout"
        else steps
    )


@asynccontextmanager
async def system() -> AsyncIterator[workloads.Perform]:
    applied = set()
    with serving(*sys.argv[2:]) as server:
        async with AsyncClient(home=server.home) as client:

            async def perform(shape: str, count: int) -> None:
                name = f"{shape}{count}"
                if name not in applied:
                    await client.apply(write_pipeline(name, steps_of(shape, count)))
                    applied.add(name)
                assert (await client.run(name)).state == "succeeded"

            yield perform


if __name__ == "__main__":
    workloads.main(system)
