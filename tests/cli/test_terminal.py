"""The commands on a real terminal."""

import contextlib
import os
import pty
import re
import termios
import threading

from tests.support.project import PATIENCE_S, until

ROWS, COLUMNS = 24, 100


class Terminal:
    def __init__(self, project, *command):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (ROWS, COLUMNS))
        env = {"TERM": "xterm", "NO_COLOR": "", "LINES": str(ROWS), "COLUMNS": str(COLUMNS)}
        self.process = project.spawn(*command, env=env, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        self.raw = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with contextlib.suppress(OSError):  # Linux's way to say that the other end has closed.
            while data := os.read(self._ours, 65536):
                self.raw += data
        os.close(self._ours)

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]|\r", "", self.raw.decode(errors="replace"))

    def shows(self, pattern):
        return until(lambda: re.search(pattern, self.text), f"the terminal shows {pattern}")

    def wait(self):
        status = self.process.wait(PATIENCE_S)
        self._reader.join(PATIENCE_S)
        return status


def test_the_live_tree_shows_running_and_pending_steps_and_gives_the_cursor_back(slow):
    terminal = Terminal(slow, "run", "slow.yaml")
    terminal.shows(r"running +first .*\n +pending +second")
    slow.write("go")
    assert terminal.wait() == 0
    assert re.search(r"succeeded +first .*\n +succeeded +second .*\n$", terminal.text)
    assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l") >= 0


def test_a_terminated_watch_gives_the_cursor_back_and_leaves_the_run_alone(slow):
    slow.cli("run", "slow.yaml", "--detach")
    terminal = Terminal(slow, "watch")
    terminal.shows("running +first")
    terminal.process.terminate()
    assert terminal.wait() == 143
    assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l") >= 0
    assert slow.status()["state"] == "running"


def test_a_large_run_shows_only_what_runs_and_what_failed(project):
    project.write(
        "p.yaml",
        """
        name: p
        steps:
          - name: each
            for_each: "{{ range(500) | list }}"
            do:
              - {name: bad, when: item == 123, fail: row 123 is bad}
              - {name: slow, when: item == 400, shell: "until test -e go; do sleep 0.02; done"}
        """,
    )
    terminal = Terminal(project, "run", "p.yaml")
    terminal.shows(
        r"each .*499 of 500 ended.*\n.* 400 .*\n +running +slow .*\n +failed +each/123/bad .*row 123 is bad"
    )
    project.write("go")
    assert terminal.wait() == 1
    last_screen = terminal.text.rpartition("Run ")[2]
    assert len(last_screen.splitlines()) < ROWS
    assert "Step     each/123/bad" in last_screen


def test_users_text_cannot_act_on_the_terminal(project, one_engine):
    project.write(
        "p.yaml",
        r"""
        name: p
        steps:
          - {name: "[bold]a", shell: "printf '\\033]0;title\\007'; sleep 0.3"}
          - {name: b, fail: "\e]0;title\a"}
        """,
    )
    for command in ("run p.yaml", "status", "logs", "events", "runs", "report"):
        terminal = Terminal(project, *command.split())
        terminal.wait()
        assert b"\x1b]" not in terminal.raw, command
        assert "0;title" in terminal.text, command
        assert command == "runs" or "[bold]a" in terminal.text, command


def test_an_approval_deep_in_child_runs_shows_its_commands_live_and_in_status(project):
    project.write(
        "p.yaml",
        """
        {name: p, steps: {call: middle}}
        ---
        {name: middle, steps: {call: leaf}}
        ---
        {name: leaf, steps: {name: gate, approval: Publish}}
        """,
    )
    terminal = Terminal(project, "run", "p.yaml")
    command = terminal.shows(r"loadplan (approve \w+ gate)")[1]
    assert command in project.cli("status").stdout
    project.cli(*command.split())
    assert terminal.wait() == 0
