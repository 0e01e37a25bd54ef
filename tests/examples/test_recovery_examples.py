import subprocess
import sys

from tests.support.databases import query


def test_the_script_restarts_and_skips_until_the_run_succeeds(example):
    project = example("scripted-restart")
    shown = subprocess.check_output(
        [sys.executable, "restart.py"], cwd=project.folder, env=project.env, text=True
    )
    assert [line for line in shown.splitlines() if line.startswith("attempt")] == [
        "attempt 1 failed at load",
        "attempt 2 failed at refresh-cubes",
        "attempt 3 succeeded",
    ]
    assert "keep extract" in shown
    assert project.states()["refresh-cubes"] == "skipped"


def test_a_rollback_restores_the_prices_and_removes_the_list(example):
    project = example("rollback")

    def outcome():
        prices = query(f"sqlite:///{project.folder}/out/shop.db", "select cents from prices order by 1")
        return prices, len(list(project.folder.glob("out/prices-*.csv")))

    project.cli("run", "pipeline.yaml", exit=1)
    project.cli("rollback", "last", "--dry-run")
    assert outcome() == ([(139,), (1259,)], 1)
    project.cli("rollback", "last")
    assert outcome() == ([(99,), (899,)], 0)
    project.cli("run", "pipeline.yaml", "--var", "percent=5")
    assert outcome() == ([(104,), (944,)], 1)
