"""Time loadplan beside its two fastest durable peers, which are installed on first use."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import venv
from pathlib import Path

from benchmarks.harness import ROOT, report
from benchmarks.peers.workloads import WORKLOADS

PEERS_DIR = Path(os.environ.get("PEERS_DIR") or Path.home() / ".cache/loadplan-peers")
PACKAGES = {
    "dbos": ["dbos==3.9.0", "sqlalchemy==2.1.10"],
    "restate": ["restate-sdk==1.5.5", "granian==3.0.0", "uvloop==0.24.0", "aiohttp==3.14.5"],
}
RESTATE_SERVER = "@restatedev/restate-server@1.8.1"
# Restate's server asks GitHub for its newest release whatever its settings, so it gets loopback alone.
OFFLINE = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'PATH=$PATH:/sbin ip link set lo up && exec "$@"',
    "sh",
]
ROUNDS = 3


def python_with(peer: str) -> Path:
    """The interpreter of a peer's own environment."""
    folder = PEERS_DIR / peer
    python = folder / "bin/python"
    if not python.exists():
        try:
            venv.create(folder, with_pip=True)
            subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES[peer]], check=True)
            if peer == "restate":
                install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder / "server"]
                subprocess.run([*install, RESTATE_SERVER], check=True)
        except BaseException:
            shutil.rmtree(folder)
            raise
    return python


def measure(system: str, workload: str, *arguments: str) -> float:
    python = sys.executable if system == "loadplan" else python_with(system)
    command = [python, "-m", f"benchmarks.peers.on_{system}", workload, *arguments]
    if system == "restate":
        command = [*OFFLINE, *command]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT), "DO_NOT_TRACK": "1"})
    return float(json.loads(output.splitlines()[-1]))


def main() -> None:
    peers = ["dbos", "restate"] if shutil.which("npm") and shutil.which("unshare") else ["dbos"]
    if "restate" not in peers:
        print("Restate is left out: it needs npm, and Linux's unshare")
    for name, workload in WORKLOADS.items():
        # The systems take turns, so that a slow minute of the machine falls on all of them.
        rounds = [{system: measure(system, name) for system in ["loadplan", *peers]} for _ in range(ROUNDS)]
        figures = {system: statistics.median(each[system] for each in rounds) for system in rounds[0]}
        ours, theirs = figures["loadplan"], [figures[peer] for peer in peers]
        ratio = min(theirs) / ours if workload.unit == "ms" else ours / max(theirs)
        listed = ", ".join(f"{system} {value:,.{2 * (value < 100)}f}" for system, value in figures.items())
        report(f"{name}, {workload.unit}", f"{listed}: {ratio:.2f} times as fast as the better peer")


if __name__ == "__main__":
    main()
