"""Schedules on a real server, whose wall clock the test sets."""

import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.api.wire import Wire, refusal, source
from tests.support.project import Server, until

TICK = datetime(2031, 3, 5, 2, tzinfo=UTC)
HOUR, SECOND = timedelta(hours=1), timedelta(seconds=1)

WITH_OUR_CLOCK = """
import pathlib, sys, time
from loadplan_cli.main import main
clock = pathlib.Path(sys.argv.pop(1))
time.time = lambda: float(clock.read_text())
main()
"""


def hourly(name, catch_up="latest"):
    return f"""
name: {name}
vars: {{mode: full}}
schedule: {{cron: "@hourly", catch_up: {catch_up}, vars: {{mode: delta}}}}
steps: [{{shell: "echo {{{{ run.scheduled_at }}}} {{{{ vars.mode }}}} >> {name}.ledger"}}]
"""


class Timekeeper:
    def __init__(self, project):
        self._project, self._clock = project, project.folder / "clock"
        self.process = None

    def serve(self, moment):
        """Kill the server, if there is one, and start another at this moment."""
        self.kill()
        self._set(moment)
        log, ports = self._project.folder / "serve.log", ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        with log.open("w") as out:
            command = [sys.executable, "-c", WITH_OUR_CLOCK, self._clock, "serve", *ports]
            self.process = subprocess.Popen(command, env=self._project.env, stdout=out, stderr=out)
        Server(self.process, log)
        self.wire = Wire.socket(self._project.home)

    def kill(self):
        if self.process:
            self.process.send_signal(signal.SIGKILL)
            self.process.wait()

    def apply(self, text):
        self.wire.ApplyPipelines(source=source(text, self._project.folder))

    def move_to(self, moment):
        self._set(moment)
        self.apply("{name: nudge, steps: [{sleep: 0}]}")  # Any command makes the engine look at its clock.

    def _set(self, moment):
        self._project.write("next-clock", str(moment.timestamp())).replace(self._clock)

    def fired(self, name):
        return [run.schedule_time.ToDatetime(UTC) for run in reversed(self.wire.ListRuns(pipeline=name).runs)]


@pytest.fixture
def keeper(project):
    made = Timekeeper(project)
    made.serve(TICK - SECOND)
    yield made
    made.kill()


def test_a_server_killed_just_after_a_tick_never_fires_it_again_even_if_the_clock_goes_back(keeper):
    keeper.apply(hourly("load", "all"))
    keeper.move_to(TICK)
    keeper.serve(TICK + SECOND)
    assert keeper.fired("load") == [TICK]

    keeper.serve(TICK - SECOND)
    keeper.apply(hourly("witness"))
    keeper.move_to(TICK + SECOND)
    assert (keeper.fired("witness"), keeper.fired("load")) == ([TICK], [TICK])
    keeper.move_to(TICK + HOUR)
    assert keeper.fired("load") == [TICK, TICK + HOUR]


def test_what_fell_due_while_the_server_was_dead_is_caught_up_once_and_the_rest_is_recorded(keeper):
    for catch_up in ("all", "latest", "none"):
        keeper.apply(hourly(catch_up, catch_up))
    due = [TICK, TICK + HOUR, TICK + 2 * HOUR]
    for _ in range(2):
        keeper.serve(TICK + 2.5 * HOUR)
        assert [keeper.fired(name) for name in ("all", "latest", "none")] == [due, due[-1:], []]
        events = [event for batch in keeper.wire.WatchEvents(stored_only=True) for event in batch.events]
        missed = [event.pipeline for event in events if event.trigger == "miss"]
        assert sorted(missed) == ["latest"] * 2 + ["none"] * 3


def test_a_backfill_runs_each_instant_once_and_in_order_across_a_crash(project, keeper):
    keeper.apply(hourly("load"))
    keeper.wire.PausePipeline(name="load")
    span = {"name": "load", "start": "2031-03-01T00:00", "end": "2031-03-01T03:00"}
    assert len(keeper.wire.BackfillPipeline(**span, dry_run=True).instants) == 4
    refusal("INVALID_ARGUMENT", lambda: keeper.wire.BackfillPipeline(**span, vars={"moed": '"x"'}))
    assert keeper.fired("load") == []

    request = span | {"vars": {"mode": '"repair"'}, "request_id": "once"}
    runs = keeper.wire.BackfillPipeline(**request).runs
    keeper.serve(TICK - SECOND)
    assert keeper.wire.BackfillPipeline(**request).runs == runs
    keeper.wire.ResumePipeline(name="load")
    until(lambda: len(keeper.wire.ListRuns(states=["succeeded"]).runs) == 4)
    lines = (project.folder / "load.ledger").read_text().splitlines()
    assert lines == [f"2031-03-01T0{hour}:00:00+00:00 repair" for hour in range(4)]
