import pytest

from tests.scale.cluster import Cluster
from tests.support.brokers import RedisServer


@pytest.fixture
def bare_cluster(project):
    with Cluster(project) as made:
        yield made


@pytest.fixture
def cluster(bare_cluster):
    """With a Redis of its own, and nothing else started."""
    bare_cluster.broker = bare_cluster.enter_context(RedisServer())
    return bare_cluster
