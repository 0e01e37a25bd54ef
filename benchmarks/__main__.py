"""Run the benchmarks that the command line names, or all of them. Each runs in a process of its own."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import ROOT, report

BENCHMARKS = ("peers.compare", "engine", "commands", "copy_rows", "schema_runs", "dashboard", "scale_out")


def sync_time_s() -> float:
    """Of one page that is overwritten, as in a commit."""
    with tempfile.TemporaryFile() as file:
        times = []
        for _ in range(500):
            began = time.perf_counter()
            os.pwrite(file.fileno(), bytes(4096), 0)
            os.fsync(file.fileno())
            times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> int:
    chosen = [name for name in BENCHMARKS if not sys.argv[1:] or name.partition(".")[0] in sys.argv[1:]]
    if not chosen:
        sys.exit(f"the benchmarks are: {', '.join(name.partition('.')[0] for name in BENCHMARKS)}")
    report(f"{os.cpu_count()} cores; one sync in {tempfile.gettempdir()}", f"{sync_time_s() * 1000:.2f} ms")
    return max(subprocess.call([sys.executable, "-m", f"benchmarks.{name}"], cwd=ROOT) for name in chosen)


if __name__ == "__main__":
    sys.exit(main())
