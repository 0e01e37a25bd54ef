"""The scenarios and some random histories take every row of the tables, so that no row is dead."""

import inspect
from importlib import import_module

from loadplan_machines.tables.pipeline import PIPELINE
from loadplan_machines.tables.run import RUN
from loadplan_machines.tables.step import STEP
from tests.core.test_random_histories import MOVES, History
from tests.support.simulation import Simulation

SCENARIO_MODULES = ("flow", "restart", "children", "rollback", "limits_and_schedules")


def scenarios():
    for name in SCENARIO_MODULES:
        for function in vars(import_module(f"tests.core.test_{name}")).values():
            is_test = inspect.isfunction(function) and function.__name__.startswith("test_")
            if is_test and list(inspect.signature(function).parameters) == ["sim"]:
                yield function


def test_every_row_is_taken_and_no_other(tmp_path_factory):
    events = []
    for scenario in scenarios():
        sim = Simulation(tmp_path_factory.mktemp("scenario"))
        scenario(sim)
        events += sim.events
    for seed in range(10):
        history = History(tmp_path_factory.mktemp("history"), seed)
        for _ in range(MOVES):
            history.move()
        events += history.sim.events
    taken = {(e.machine, e.trigger, e.from_state, e.to_state) for e in events if e.trigger != "create"}
    assert taken == {(machine.name, *row) for machine in (STEP, RUN, PIPELINE) for row in machine.table}
