"""Kill a loaded server and its workers at random moments, then check that nothing was lost or doubled.

It works in a temporary folder, and signals only the server that it started and that server's descendants.
The seed fixes the victims, the pauses and the commands; where they land is up to the machine.
"""

import argparse
import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loadplan import Client
from loadplan.errors import WrongState
from loadplan.results import Event

PATIENCE_S = 120
LONGEST_PAUSE_S = 0.8
# The nursery is the process that forks the workers, and ends their tasks when the server dies.
VICTIMS = {"server": 8, "worker": 8, "nursery": 2, "server and nursery": 2}
RETRIED = "again"

# A try leaves a process behind that goes on writing, so one that outlives its try shows in the ledger.
WORK = """\
note() { echo "$LOADPLAN_TRY_ID $1" >> ledger; }
note begin
(for _ in $(seq 1200); do sleep 0.05; note beat; done) &
sleep "$1"
note end
"""

PIPELINES = f"""\
name: load
finally: {{shell: &quick 'bash "$PWD/work.sh" 0'}}
steps:
  - {{name: read, shell: *quick, undo: {{shell: *quick}}}}
  - {{name: aside, call: part, mode: async, restart: failed_task}}
  - {{name: parts, for_each: [1, 2], do: {{call: part, restart: failed_task}}}}
  - {{name: {RETRIED}, shell: 'bash "$PWD/work.sh" 0.15', retry: {{times: 3, interrupted: true}}}}
  - {{name: extra, shell: *quick}}
  - {{name: ask, approval: "Publish?"}}
  - {{name: publish, shell: *quick}}
---
name: part
steps: {{name: copy, shell: 'bash "$PWD/work.sh" 0.08', undo: {{shell: 'bash "$PWD/work.sh" 0'}}}}
"""


class Process(NamedTuple):
    pid: int
    parent: int
    command: str


def processes() -> list[Process]:
    listing = subprocess.check_output(["ps", "-axww", "-o", "pid=,ppid=,stat=,args="], errors="replace")
    rows = (line.split(None, 3) for line in listing.splitlines())
    return [
        Process(int(pid), int(parent), command) for pid, parent, state, command in rows if state[0] != "Z"
    ]


def wait_for(condition: Callable[[], object], patience_s: float = PATIENCE_S) -> bool:
    deadline = time.monotonic() + patience_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


class Server:
    def __init__(self, folder: Path) -> None:
        self.home, self._log = folder / "home", folder / "server.log"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.start()

    def start(self) -> None:
        command = [str(Path(sys.executable).with_name("loadplan")), "serve", "--listen", self.address]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LOADPLAN_")}
        with self._log.open("a") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [*command, "--http", "127.0.0.1:0"],
                env=environment | {"LOADPLAN_HOME": str(self.home)},
                stdout=log,
                stderr=log,
            )

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            return b"listening grpc=" in self._log.read_bytes()[self._log_start :]

        if not wait_for(lambda: is_ready() or self.process.poll() is not None) or not is_ready():
            raise RuntimeError(f"the server did not start; see {self._log}")

    def kill(self, victim: str, dice: random.Random) -> bool:
        """Tell whether there was such a process."""
        found, choice = processes(), dice.random()
        nurseries = [process.pid for process in found if process.parent == self.process.pid]
        workers = [process.pid for process in found if process.parent in nurseries]
        if victim != "server" and not workers:
            return False
        pids = [self.process.pid] if "server" in victim else []
        pids += nurseries if "nursery" in victim else []
        try:
            for pid in pids or [workers[int(choice * len(workers))]]:
                os.kill(pid, signal.SIGKILL)
        except ProcessLookupError:
            if "server" not in victim:
                return False
        if "server" in victim:
            self.process.wait()
            self.start()
        return True


class Lane:
    """An operator who sees one run after another to its end, and remembers each command that was accepted."""

    def __init__(self, client: Client, name: str, seed: int, over: threading.Event) -> None:
        self._client, self._name, self._over = client, name, over
        self._dice = random.Random(f"{seed} {name}")
        self.ends: dict[str, str] = {}
        self.accepted: dict[str, str] = {}  # each command's trigger, by its unique reason
        self.is_abandoned = False

    def work(self) -> None:
        while not self._over.is_set():
            run = self._client.start("load", id=f"{self._name}-{len(self.ends)}").id
            self.ends[run] = self._dice.choice(["succeeded", "rolled_back"])
            match self._dice.randrange(4):
                case 0:
                    self._send("skip", self._client.skip, run, "extra")
                case 1:
                    self._send("pause", self._client.pause, run)
                    self._send("resume", self._client.resume, run)
                case 2:
                    self._send("stop", self._client.stop, run, now=True)
            self._see_through(run)

    def _see_through(self, run_id: str) -> None:
        client = self._client
        while not self.is_abandoned and (run := client.get(run_id)).state != self.ends[run_id]:
            if run.approvals:
                self._send("succeed", client.approve, run_id, "ask")
            elif run.state in ("failed", "stopped"):
                self._send("restart", client.restart, run_id)
            elif run.state in ("succeeded", "rollback_failed"):
                self._send("roll_back", client.rollback, run_id)
            else:
                time.sleep(0.05)

    def _send(self, trigger: str, method: Callable[..., object], *arguments: str, **options: bool) -> None:
        reason = f"{self._name} command {len(self.accepted)}"
        with suppress(WrongState):  # The run has moved on. Had the command acted, the audit would find it.
            method(*arguments, reason=reason, **options)
            self.accepted[reason] = trigger


def command_faults(events: list[Event], lanes: list[Lane]) -> Iterator[str]:
    if [event.seq for event in events] != list(range(1, len(events) + 1)):
        yield "the events have a gap"
    accepted = {pair for lane in lanes for pair in lane.accepted.items()}
    ends = {run: state for lane in lanes for run, state in lane.ends.items()}
    acted = Counter(
        (event.note, event.trigger) for event in events if event.run in ends and " command " in event.note
    )
    yield from (f"'{reason}' ({trigger}) was accepted and lost" for reason, trigger in accepted - set(acted))
    for (reason, trigger), count in acted.items():
        if count > 1 or (reason, trigger) not in accepted:
            yield f"'{reason}' ({trigger}) acted {count} times, which is more than was accepted"
    states = {event.run: event.state for event in events if event.machine == "run" and not event.parent_run}
    for run in states.keys() | ends.keys():
        if states.get(run) != ends.get(run):
            yield f"run {run} is {states.get(run)}, and not {ends.get(run)}"


def task_faults(events: list[Event], ledger: list[list[str]]) -> Iterator[str]:
    starts = {f"{event.run}.{event.seq}": event for event in events if event.state == "running"}
    begun = Counter(try_id for try_id, what in ledger if what == "begin")
    ended = {try_id for try_id, what in ledger if what == "end"}
    yield from (f"try {try_id} ran {count} times" for try_id, count in begun.items() if count > 1)
    yield from (f"try {try_id} ran with no start on record" for try_id in begun.keys() - starts.keys())

    newest: dict[tuple[str, str], int] = {}
    for start in (starts[try_id] for try_id, _ in ledger if try_id in starts):
        if start.seq < newest.setdefault((start.run, start.step), start.seq):
            yield f"try {start.run}.{start.seq} of {start.step} was alive after the next had begun"
        newest[start.run, start.step] = max(start.seq, newest[start.run, start.step])

    # A restart or a rollback is the only way to ask for a task again, and then only if it did not succeed.
    asked: Counter[str] = Counter()
    last: dict[tuple[str, str], tuple[str, int]] = {}
    succeeded = set()
    for event in events:
        key, is_final = (event.run, event.step), event.step.startswith("@finally")
        asked[event.run] += event.trigger in ("restart", "roll_back")
        if key not in newest:
            continue
        if event.state == "running" and event.from_state != "running":
            is_unasked = key in last and last[key][1] == asked[event.run] and event.step != RETRIED
            if is_unasked or (key in succeeded and not is_final):
                yield f"{event.step} of run {event.run} ran again unasked, at event {event.seq}"
            last[key] = f"{event.run}.{event.seq}", asked[event.run]
        elif event.trigger == "succeed":
            succeeded.add(key)
            if last[key][0] not in ended:
                yield f"try {last[key][0]} succeeded without reaching its end"


def strike(server: Server, options: argparse.Namespace) -> Counter[str]:
    dice, kills = random.Random(options.seed), Counter[str]()
    deadline = time.monotonic() + options.minutes * 60
    while kills.total() < options.kills and time.monotonic() < deadline:
        [victim] = dice.choices(list(VICTIMS), list(VICTIMS.values()))
        # Some servers are killed while they are still starting or recovering.
        if victim != "server" or dice.random() < 0.8:
            server.wait_until_ready()
        time.sleep(dice.uniform(0, LONGEST_PAUSE_S))
        kills[victim] += server.kill(victim, dice)
    return kills


def soak(folder: Path, server: Server, options: argparse.Namespace) -> tuple[dict[str, object], list[str]]:
    began, over = time.monotonic(), threading.Event()
    (folder / "work.sh").write_text(WORK)
    (folder / "load.yaml").write_text(PIPELINES)
    server.wait_until_ready()
    token = (server.home / "token").read_text().strip()
    with (
        Client(server.address, token=token, patience_s=PATIENCE_S) as client,
        ThreadPoolExecutor(options.lanes) as threads,
    ):
        client.apply(folder / "load.yaml")
        lanes = [Lane(client, f"lane{number}", options.seed, over) for number in range(options.lanes)]
        futures = [threads.submit(lane.work) for lane in lanes]
        try:
            kills = strike(server, options)
            over.set()
            wait_for(lambda: all(future.done() for future in futures))
        finally:
            over.set()
            for lane in lanes:
                lane.is_abandoned = True
        faults = [f"a lane failed: {future.exception()!r}" for future in futures if future.exception()]
        events = list(client.events())

    def leftovers() -> list[Process]:
        return [process for process in processes() if str(folder) in process.command]

    server.process.terminate()
    if status := server.process.wait(PATIENCE_S):
        faults.append(f"the last server exited with status {status}")
    wait_for(lambda: not leftovers(), 5)
    ledger = [line.split() for line in (folder / "ledger").read_text().splitlines()]
    faults += dict.fromkeys(itertools.chain(command_faults(events, lanes), task_faults(events, ledger)))
    faults += [f"process {process.pid} is left: {process.command}" for process in leftovers()]
    if kills.total() < options.kills:
        faults.append(f"time ran out after {kills.total()} kills")
    figures: dict[str, object] = {
        "seed": options.seed,
        "seconds": round(time.monotonic() - began),
        "kills": f"{kills.total()} ({', '.join(f'{victim} {kills[victim]}' for victim in VICTIMS)})",
        "runs": sum(event.machine == "run" and event.trigger == "create" for event in events),
        "commands accepted": sum(len(lane.ends) + len(lane.accepted) for lane in lanes),
        "tries": sum(what == "begin" for _, what in ledger),
        "steps interrupted": sum(
            event.machine == "step" and event.reason == "interrupted" for event in events
        ),
        "events": len(events),
        "faults": len(faults),
    }
    return figures, faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--minutes", type=float, default=15, help="give up killing after this long")
    parser.add_argument("--lanes", type=int, default=4, help="runs at once")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="loadplan-soak-")).resolve()
    server = Server(folder)
    try:
        figures, faults = soak(folder, server, options)
    finally:
        server.process.kill()
    print(*(f"{name:<18} {value}" for name, value in figures.items()), *faults, sep="\n")
    if faults:
        print(f"The store, the ledger and the server's log are kept in {folder}.")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
