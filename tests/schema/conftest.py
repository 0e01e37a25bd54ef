import pytest

from tests.schema.lab import Lab
from tests.support.databases import KINDS
from tests.support.project import Project


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    """One server for all the tests that do not kill it. Each test has a sync of its own."""
    project = Project(tmp_path_factory.mktemp("served"))
    project.serve()
    with project.client() as client:
        yield client
    project.close()


@pytest.fixture
def new_lab(served, new_database, tmp_path):
    def make(source="sqlite", target="sqlite", **keys):
        return Lab(served, tmp_path, new_database(source), new_database(target), **keys)

    return make


@pytest.fixture(params=KINDS)
def lab(request, new_lab):
    """A source and a target of one kind."""
    return new_lab(request.param, request.param)


@pytest.fixture(params=[(source, target) for source in KINDS for target in KINDS], ids="-to-".join)
def across(request, new_lab):
    return new_lab(*request.param)
