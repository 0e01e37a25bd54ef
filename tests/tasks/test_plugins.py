"""The package of docs/how-to/write-a-task-kind.md, built, installed and used."""

import re
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.support.needs import ROOT


def example(language):
    page = (ROOT / "docs/how-to/write-a-task-kind.md").read_text()
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


@pytest.fixture
def installed(project):
    """The environment in which the package is installed."""
    source = project.write("source/pyproject.toml", example("toml")).parent
    project.write("source/loadplan_lines/__init__.py", example("python"))
    [wheel] = WheelBuilder(str(source)).build(directory=str(source / "dist"), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(project.folder / "site")
    return {"PYTHONPATH": str(project.folder / "site")}


def test_a_kind_from_another_package_validates_runs_and_fails_as_any_other(project, installed):
    project.write("p.yaml", example("yaml"))
    assert "count_lines" in project.cli("validate", "p.yaml", exit=2).stderr
    project.cli("validate", "p.yaml", env=installed)
    project.write("orders.csv", "id\n")
    failed = project.cli("run", "p.yaml", "--id", "r", env=installed, exit=1)
    assert "orders.csv has fewer than 2 lines" in failed.stdout + failed.stderr
    project.write("orders.csv", "id\n1\n2\n")
    project.cli("restart", "r", env=installed)
    assert project.status("r")["vars"] == {"lines": 3}


def test_a_kind_that_the_worker_lacks_is_named(rig):
    assert "no installed package provides the task kind 'absent'" in rig.error({"absent": 1})
