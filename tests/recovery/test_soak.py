"""A short soak, and proof that its audit notices each thing that it looks for."""

import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from scripts import soak


def test_a_short_soak_finds_no_fault():
    done = subprocess.run([sys.executable, soak.__file__, "--kills", "6"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^steps interrupted +[1-9]", done.stdout, re.MULTILINE)


def events(*changes):
    """Each change is "TRIGGER STATE", of the step "a" unless it is a restart, and perhaps a reason."""
    made = []
    for seq, change in enumerate(changes, 1):
        trigger, state, *note = change.split(" ", 2)
        machine, step = ("run", "") if trigger == "restart" else ("step", "a")
        fields = {"machine": machine, "step": step, "trigger": trigger, "state": state, "note": "".join(note)}
        made.append(SimpleNamespace(seq=seq, run="r", parent_run="", from_state="", **fields))
    return made


RESTARTED = ("start running", "fail failed", "restart queued", "start running", "succeed succeeded")


@pytest.mark.parametrize(
    ("changes", "ledger", "fault"),
    [
        (RESTARTED, "r.1 begin, r.4 begin, r.4 end", None),
        (RESTARTED, "r.1 begin, r.4 begin, r.1 beat, r.4 end", "alive after the next"),
        (RESTARTED, "r.1 begin, r.1 begin, r.4 begin, r.4 end", "ran 2 times"),
        (RESTARTED, "r.1 begin, r.4 begin, r.4 end, r.9 begin", "no start on record"),
        (RESTARTED, "r.1 begin, r.4 begin", "without reaching its end"),
        (("start running", "fail failed", "start running"), "r.1 begin, r.3 begin", "unasked"),
        (("start running", "succeed succeeded", *RESTARTED[2:4]), "r.1 begin, r.1 end", "unasked"),
    ],
)
def test_the_audit_notices_a_task_that_went_wrong(changes, ledger, fault):
    found = list(soak.task_faults(events(*changes), [line.split() for line in ledger.split(",")]))
    assert [fault in text for text in found] == ([True] if fault else []), found


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        (["restart queued a command 0"], None),
        (["restart queued"], "accepted and lost"),
        (["restart queued a command 0"] * 2, "acted 2 times"),
        (["restart queued a command 0", "restart queued a command 1"], "more than was accepted"),
        (["restart failed a command 0"], "is failed"),
    ],
)
def test_the_audit_notices_a_command_that_went_wrong(changes, fault):
    lane = SimpleNamespace(accepted={"a command 0": "restart"}, ends={"r": "queued"})
    found = list(soak.command_faults(events(*changes), [lane]))
    assert [fault in text for text in found] == ([True] if fault else []), found
