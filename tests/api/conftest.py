from types import SimpleNamespace

import pytest

from tests.api.wire import Wire
from tests.support.project import Project


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One server for a file's tests, with a wire to it as its owner, and one with no token."""
    project = Project(tmp_path_factory.mktemp("shared"))
    try:
        server = project.serve()
        stranger = Wire.tcp(server.grpc)
        with stranger.channel:
            yield SimpleNamespace(
                project=project, server=server, stranger=stranger, admin=stranger.using(project.token)
            )
    finally:
        project.close()
