import pytest


@pytest.fixture
def plan(example):
    project = example("load-plan")
    project.serve()  # spares each command the start of an engine
    return project


def taken(project, name):
    """The lines of a log since it was last taken."""
    log = project.folder / "out" / name
    lines = log.read_text().split()
    log.unlink()
    return lines


def test_each_restart_type_repeats_what_it_should(plan):
    # The job that fails, and those that a restart then begins with.
    repeats = {
        "snapshot": ["lock", "snapshot"],
        "lines": ["headers", "lines"],
        "products": ["products"],
        "orders-merge": ["orders-check", "orders-load", "orders-merge"],
        "shipments-merge": ["shipments-check", "shipments-merge"],
        "returns-merge": ["returns-merge"],
    }
    for job in repeats:
        plan.write(f"out/{job}.broken")
    plan.cli("run", "pipeline.yaml", "--id", "r", exit=1)
    for job, expected in repeats.items():
        assert job in taken(plan, "jobs.log")
        (plan.folder / f"out/{job}.broken").unlink()
        plan.cli("restart", "r", exit=int(job != "returns-merge"))
        ran = (plan.folder / "out/jobs.log").read_text().split()
        assert sorted(ran[: len(expected)]) == expected
        assert job not in ran[len(expected) :]
    assert taken(plan, "failures.log") == ["dimensions/products"]


def test_an_ignored_step_and_one_failed_feed_are_warnings(plan):
    plan.write("out/statistics.broken")
    plan.write("out/weather.broken")
    plan.cli("run", "pipeline.yaml", "--id", "r", "--var", "load_type=full")
    assert plan.status("r")["warnings"] == 2
    assert taken(plan, "failures.log") == ["statistics"]
    assert {"empty-facts", "find-changes", "keep-facts"} & set(taken(plan, "jobs.log")) == {"empty-facts"}


def test_two_failed_feeds_fail_the_load(plan):
    plan.write("out/rates.broken")
    plan.write("out/weather.broken")
    plan.cli("run", "pipeline.yaml", exit=1)
    assert plan.states()["feeds"] == "failed"
