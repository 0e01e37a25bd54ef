"""The dialects of SQL that pipelines are written in, and the URLs that lead to each."""

DIALECTS = ("sqlite", "postgresql", "mysql")
_OTHER_NAMES = {"postgres": "postgresql", "mariadb": "mysql"}


def backend_of(url: str) -> str:
    """The kind of database that a URL's scheme names, whatever its driver: one of DIALECTS, or another."""
    scheme = url.strip().partition("://")[0].partition("+")[0].lower()
    return _OTHER_NAMES.get(scheme, scheme)
