"""What the tasks that talk to servers share."""

import os
import ssl
from functools import lru_cache

CONNECT_TIMEOUT_S = 30


def tls_context() -> ssl.SSLContext:
    """Verifies servers against the system's authorities, or those of $SSL_CERT_FILE and $SSL_CERT_DIR."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(1)
def _tls_context(*variables: str | None) -> ssl.SSLContext:
    """Loading the authorities is slow. OpenSSL reads the variables itself: here they are the cache's key."""
    return ssl.create_default_context()
