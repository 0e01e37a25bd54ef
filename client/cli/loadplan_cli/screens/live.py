"""Follows a run on a terminal, as a tree that is redrawn in place."""

import sys
import threading
import time
from contextlib import suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from loadplan import Client, LoadplanError, Run
from loadplan_cli.output import Line, Span, render
from loadplan_cli.screens.advice import decisions, open_approvals
from loadplan_cli.screens.tally import Tally
from loadplan_cli.screens.tree import Tree, headline
from loadplan_cli.screens.words import Commands

FRAME_S = 0.2
LONGEST_FRAME_S = 2.0
# A busy engine is asked less often, so that looking at a run takes only this share of its time.
MAX_SHARE_OF_TIME = 0.1
MAX_APPROVALS_SHOWN = 2


def follow_live(client: Client, run: Run) -> None:
    """The events say which steps to show. The picture is read from the engine, a screenful at a time."""
    tally, command, has_ended = Tally(), Commands(), threading.Event()
    tree = Tree(client, tally)
    console = Console(file=sys.stdout)

    def frame() -> Text:
        now = client.get(run.id)
        ended = tally.ended_in(run.id, "")
        head = [
            *headline(now),
            Span(f"  {ended:,} top-level steps ended" if ended > console.height else "", "dim"),
        ]
        foot: list[Line] = [
            ["  ", Span(text, "bold")]
            for approval in open_approvals(client, now)[:MAX_APPROVALS_SHOWN]
            for text, _ in decisions(command, *approval)
        ]
        lines = [head, *tree.lines(run.id, max(4, console.height - len(foot) - 2)), *foot]
        return Text.from_ansi(render(lines, sys.stdout).rstrip(), no_wrap=True, overflow="ellipsis")

    def paint() -> None:
        pause_s = 0.0
        while not has_ended.wait(pause_s):
            began = time.monotonic()
            # If the engine is really gone, the watch says so.
            with suppress(LoadplanError):
                picture = frame()
                if not has_ended.is_set():
                    live.update(picture, refresh=True)
            pause_s = max(FRAME_S, min(LONGEST_FRAME_S, (time.monotonic() - began) / MAX_SHARE_OF_TIME))

    with Live(console=console, auto_refresh=False, transient=True, vertical_overflow="crop") as live:
        threading.Thread(target=paint, name="loadplan-painter", daemon=True).start()
        try:
            for event in client.watch(run.id):
                tally.note(event)
        finally:
            has_ended.set()
