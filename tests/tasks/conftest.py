import ssl
from types import SimpleNamespace

import pytest
import trustme

from tests.workers.rig import rig  # noqa: F401


@pytest.fixture
def tls(tmp_path):
    """A server's context for loopback, and the environment in which a task trusts it."""
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    return SimpleNamespace(context=context, trusting={"SSL_CERT_FILE": str(tmp_path / "authority.pem")})
