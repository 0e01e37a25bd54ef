"""The engine is killed, or its store fails, just before and just after each commit of story.yaml."""

import multiprocessing
import signal
from collections import Counter
from contextlib import closing

import pytest

from loadplan_machines.core.journal import decode_events
from loadplan_server.store import open_store
from tests.recovery.story import RUN, Fault, line_for, live
from tests.support.project import PATIENCE_S

pytestmark = pytest.mark.timeout(900)

# Forking spares each life the imports, but this process may have gRPC's threads.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "pytest",
        "loadplan_server.api.runs",
        "loadplan_server.api.pipelines",
        "loadplan_machines.language.loader",
        "loadplan_machines.language.expressions",
    ]
)

WORK = ["read", "copy", "copy", "copy", "both/flaky", "gate", "publish"]
UNDOABLE = ("read", "copy", "gate", "publish")
ONCE_AN_ATTEMPT = ("tidy", "gate/@exception/page", "@finally/close")
UNDO = "/@undo/back"


def exit_of_life(folder, fault, way_on):
    process = FORKS.Process(target=live, args=(folder, fault, way_on))
    process.start()
    process.join(PATIENCE_S)
    has_hung = process.is_alive()
    process.kill()
    process.join()
    assert not has_hung, f"it hangs in {folder}"
    return process.exitcode


class History:
    """What the store says happened, beside what the tasks say."""

    def __init__(self, folder):
        with closing(open_store(folder)) as store:
            self.events = [
                event for entry in store.events_after(0, 0, 10**6) for event in decode_events(entry)
            ]
        self.committed = (folder / "committed").read_text().splitlines()
        self.ledger = (folder / "ledger").read_text().split()
        self.steps = [event for event in self.events if event.machine == "step"]
        # A try is named after the event that starts it, and the step's next change ends it.
        self.ends = {}
        open_tries = {}
        for event in self.steps:
            if event.from_state == event.to_state:
                continue
            if try_id := open_tries.pop((event.run, event.step), None):
                self.ends[try_id] = event
            if event.to_state == "running" and event.step.endswith((*WORK, *ONCE_AN_ATTEMPT, UNDO)):
                open_tries[event.run, event.step] = f"{event.run}.{event.seq}"
        assert not open_tries
        self.successes = [end for end in self.ends.values() if end.to_state == "succeeded"]

    def check(self):
        self.events_are_gapless_and_as_committed()
        self.only_recorded_tries_ran_and_none_twice()
        self.each_piece_of_work_succeeded_once()
        self.no_failure_passed_for_success()
        self.each_record_was_undone_once_newest_first()

    def events_are_gapless_and_as_committed(self):
        assert [event.seq for event in self.events] == list(range(1, len(self.events) + 1))
        assert list(map(line_for, self.events)) == self.committed
        states = {}
        for event in self.events:
            key = event.machine, event.pipeline, event.run, event.step
            assert event.from_state == states.get(key, "pending" if event.machine == "step" else "")
            states[key] = event.to_state

    def only_recorded_tries_ran_and_none_twice(self):
        assert len(set(self.ledger)) == len(self.ledger)
        assert set(self.ledger) <= set(self.ends)
        assert {name for name, end in self.ends.items() if end.to_state == "succeeded"} <= set(self.ledger)

    def each_piece_of_work_succeeded_once(self):
        assert [end.step for end in self.successes if end.step in WORK] == WORK
        done = set()
        for end in self.ends.values():
            key = end.run, end.step, end.attempt if end.step in ONCE_AN_ATTEMPT else 0
            assert key not in done, f"{end.step} ran again"
            if end.to_state == "succeeded" and not end.step.endswith(UNDO):
                done.add(key)
        forward = [end.step for end in self.successes if not end.step.endswith(UNDO)]
        assert (forward[-1], forward[forward.index("publish") :].count("tidy")) == ("@finally/close", 1)

    def no_failure_passed_for_success(self):
        states = {}
        for event in self.events:
            if event.machine == "step":
                states.setdefault(event.run, {})[event.step] = event.to_state
            elif event.to_state == "succeeded":
                assert not {"failed", "stopped", "running", "waiting"} & set(states[event.run].values())
        ends = {event.run: event.to_state for event in self.events if event.machine == "run"}
        assert Counter(ends.values()) == {"rolled_back": 4}

    def each_record_was_undone_once_newest_first(self):
        made = [
            (event.run, event.step)
            for event in self.steps
            if (event.step in UNDOABLE and event.trigger == "succeed")
            or (event.step == "gate" and event.trigger in ("fail", "stop"))
        ]
        undone = [(end.run, end.step.removesuffix(UNDO)) for end in self.successes if end.step.endswith(UNDO)]
        assert undone == made[::-1]

    def count(self, trigger):
        return sum(
            event.trigger == trigger and event.machine == "run" and event.run == RUN for event in self.events
        )


def commits_in(folder):
    """The last sequence number of each."""
    return (folder / "commits").read_text().split()


def histories(tmp_path, *, is_written, is_fatal, way_on=""):
    """One checked history for each commit of a life without faults."""
    assert exit_of_life(tmp_path, None, way_on) == 0
    commits = commits_in(tmp_path)
    for commit in range(1, len(commits) + 1):
        folder = tmp_path / str(commit)
        folder.mkdir()
        status = exit_of_life(folder, Fault(commit, is_written, is_fatal), way_on)
        assert commits_in(folder)[:commit] == commits[:commit]
        if is_fatal:
            assert status == -signal.SIGKILL
            status = exit_of_life(folder, None, way_on)
        assert status == 0, folder
        history = History(folder)
        history.check()
        yield history


@pytest.mark.parametrize("is_written", [False, True], ids=["before", "after"])
def test_a_server_that_is_killed_at_any_commit_carries_on(tmp_path, is_written):
    found = list(histories(tmp_path, is_written=is_written, is_fatal=True))
    interrupted = {
        end.step for history in found for end in history.ends.values() if end.reason == "interrupted"
    }
    assert interrupted == {*UNDOABLE, *ONCE_AN_ATTEMPT, *(step + UNDO for step in UNDOABLE)}


@pytest.mark.parametrize("way_on", ["ResumeRun", "RestartRun"])
def test_without_a_server_a_run_that_is_killed_at_any_commit_goes_on_when_asked(tmp_path, way_on):
    found = list(histories(tmp_path, is_written=True, is_fatal=True, way_on=way_on))
    assert sum(history.count("suspend") for history in found) > 20


@pytest.mark.parametrize("is_written", [False, True], ids=["lost", "written all the same"])
def test_a_commit_that_fails_at_any_point_interrupts_and_repeats_nothing(tmp_path, is_written):
    for history in histories(tmp_path, is_written=is_written, is_fatal=False):
        assert sorted(history.ledger) == sorted(history.ends)
        assert not [event for event in history.events if event.reason == "interrupted"]
        assert [history.count(trigger) for trigger in ("suspend", "restart", "roll_back")] == [0, 1, 2]
