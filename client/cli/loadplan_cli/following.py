"""Follows a run to its end, shows how it ended, and passes Ctrl-C and SIGTERM on to it."""

import shutil
import signal
import sys
import threading
from collections.abc import Iterable
from queue import SimpleQueue
from typing import Any

from loadplan import Client, LoadplanError, Run
from loadplan.errors import WrongState
from loadplan_cli import exits
from loadplan_cli.documents import print_run
from loadplan_cli.output import Line, Span, is_terminal, render, tell, tell_lines, write
from loadplan_cli.screens.advice import Advice
from loadplan_cli.screens.progress import progress_lines
from loadplan_cli.screens.tree import Tree, headline
lazy from loadplan_cli.screens.live import follow_live


class Stopper:
    """Ctrl-C asks the run to stop, a second one or SIGTERM to stop now, and a third leaves it to itself.

    It listens from before the run is asked for, so that no signal can leave a run going unseen.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._interrupts = 0
        # A handler may have interrupted a call of the client, so it cannot make one. This queue is safe.
        self._requests: SimpleQueue[tuple[bool, str]] = SimpleQueue()
        signal.signal(signal.SIGINT, self._on_interrupt)
        signal.signal(signal.SIGTERM, lambda *_: self._requests.put((True, "SIGTERM")))

    def aim_at(self, run: Run) -> None:
        threading.Thread(target=self._relay, args=(run.id,), name="loadplan-stopper", daemon=True).start()

    def _on_interrupt(self, *_: object) -> None:
        self._interrupts += 1
        if self._interrupts > 2:
            raise KeyboardInterrupt
        self._requests.put((self._interrupts == 2, "Ctrl-C"))

    def _relay(self, run: str) -> None:
        while True:
            now, cause = self._requests.get()
            try:
                self._client.stop(run, now=now, reason=cause)
            except WrongState:  # It has just ended.
                continue
            except LoadplanError as error:
                tell(Span("could not stop the run: ", "red"), str(error))
                continue
            if now:
                tell(Span("Aborting the running tasks.", "yellow"))
            else:
                tell(Span("Stopping when the running tasks end. Ctrl-C again aborts them.", "yellow"))


def follow(client: Client, run: Run, *, after: int | None, as_json: bool) -> Run:
    """Show the run's progress from the event after `after`, and return it once it has come to rest."""
    stream = sys.stderr if as_json else sys.stdout

    def show(lines: Iterable[Line]) -> None:
        # The exit status must still be the run's if the reader of a pipe has had enough.
        write(stream, render(lines, stream), vital=False)

    is_live = not as_json and is_terminal(stream)
    if not is_live and not at_rest(run):
        show([headline(run)])
    while True:
        if not is_live:
            for lines in progress_lines(client, run, after):
                show(lines)
        elif not at_rest(run):
            follow_live(client, run)
        run = client.get(run.id)
        if at_rest(run):
            break
        after = run.seq  # Somebody has restarted it already.
    show([headline(run)])
    if is_live:
        show(Tree(client).lines(run.id, max(10, shutil.get_terminal_size().lines)))
    return run


def conclude(client: Client, run: Run, *, as_asked: bool, as_json: bool, **more: Any) -> None:
    """End the command with the run's last screen and its exit status."""
    if not as_asked:
        tell_lines(Advice(client, run).lines())
    if as_json:
        print_run(client, run, **more)
    if not as_asked:
        raise SystemExit(exits.ENDED_OTHERWISE)


def at_rest(run: Run) -> bool:
    return run.ended or run.state == "suspended"
